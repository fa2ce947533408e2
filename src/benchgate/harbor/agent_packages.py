"""Get an agent once from its makers' package on PyPI, for all sandboxes. These then need no internet."""

import io
import os
import platform
import re
import shutil
import sys
import tarfile
import tempfile
from bisect import bisect_left
from functools import cache
from pathlib import Path
from urllib.parse import urljoin

import httpx
from filelock import FileLock
from packaging.version import Version

from benchgate.errors import BadInput
from benchgate.harbor.terms import Agent
from benchgate.util import files, processes

PACKAGES = {
    "codex": "openai-codex-cli-bin",
    "claude-code": "claude-agent-sdk",
    "mini-swe-agent": "mini-swe-agent",
}
EXECUTABLES = {"codex": "codex", "claude-code": "claude", "mini-swe-agent": "mini-swe-agent"}
MOUNT = "/opt/benchgate-agent"
"""Where a sandbox sees the agent's folder."""
_PROGRAMS = {
    "codex": f"{MOUNT}/packages/codex_cli_bin/bin/codex",
    "claude-code": f"{MOUNT}/packages/claude_agent_sdk/_bundled/claude",
    "mini-swe-agent": f"{MOUNT}/python/bin/python3 -I {MOUNT}/mini.py",
}
_MINI = f"""\
import os
import sys

os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = os.environ["LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS"] = "True"
sys.path.insert(0, "{MOUNT}/packages")
from minisweagent.run.mini import app

app()
"""
"""A script, since PYTHONPATH would also reach the commands that the agent runs."""
_WITH_MINI = ("litellm[mcp]", "orjson", "fastapi")
"""As Harbor installs it."""
_LOADERS = {"x86_64": "/lib64/ld-linux-x86-64.so.2", "aarch64": "/lib/ld-linux-aarch64.so.1"}
_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
_INDEX_VARIABLES = ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "PIP_INDEX_URL")


def _machine() -> str:
    return platform.machine().replace("arm64", "aarch64")


def is_packaged(agent: Agent) -> bool:
    return agent.name in PACKAGES and _machine() in _LOADERS and bool(re.fullmatch(r"[\d.]+", agent.version))


def fetch(agent: Agent) -> Path:
    """Return the folder that holds the agent for Linux, with its command in `bin`.

    It is kept for later runs.
    """
    folder = files.cache() / "tools" / "agents" / f"{agent.name}-{agent.version}"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                draft = Path(scratch, "agent")
                _install(agent, draft)
                draft.rename(folder)
    return folder


def _install(agent: Agent, folder: Path) -> None:
    version = _sdk_holding(agent.version) if agent.name == "claude-code" else agent.version
    wanted = [f"{PACKAGES[agent.name]}=={version}"]
    if agent.name == "mini-swe-agent":
        wanted += [*_WITH_MINI, "--compile-bytecode"]
        _install_python(folder)
        files.write_text(folder / "mini.py", _MINI)
    else:
        wanted.append("--no-deps")
    for_linux = ["--python", sys.executable, "--python-platform", f"{_machine()}-manylinux_2_28"]
    target = folder / "packages"
    _uv(agent.name, "pip", "install", *for_linux, "--only-binary=:all:", "--target", target, *wanted)
    command = folder / "bin" / EXECUTABLES[agent.name]
    files.write_text(command, _script(agent))
    command.chmod(0o755)


def _script(agent: Agent) -> str:
    """Write the agent's command. Where an image cannot load ours, as on Alpine, Harbor installs its own."""
    return (
        "#!/bin/sh\n"
        f'[ -e {_LOADERS[_machine()]} ] || exec /usr/local/bin/{EXECUTABLES[agent.name]} "$@"\n'
        f'exec {_PROGRAMS[agent.name]} "$@"\n'
    )


def _install_python(folder: Path) -> None:
    """Add a Python that needs nothing of the task's image."""
    build = f"cpython-{_PYTHON}-linux-{_machine()}-gnu"
    scratch = folder / "pythons"
    _uv("a Python for mini-swe-agent", "python", "install", "--no-bin", "--install-dir", scratch, build)
    installed = next(path for path in scratch.glob("cpython-*") if not path.is_symlink())
    installed.rename(folder / "python")
    shutil.rmtree(scratch)


def _uv(what: str, *arguments: str | Path) -> None:
    env = processes.installer_env()
    if index := _own_index():
        env["UV_DEFAULT_INDEX"] = index
    command = [sys.executable, "-m", "uv", "--quiet", *arguments]
    processes.output(command, f"Cannot get {what}", env=env, timeout=1800)


def _own_index() -> str | None:
    return next((os.environ[name] for name in _INDEX_VARIABLES if os.environ.get(name)), None)


def _sdk_holding(claude_code: str) -> str:
    """Find a release of the SDK that bundles this Claude Code.

    Only each release's small source says which.
    """
    page = f"{(_own_index() or 'https://pypi.org/simple').rstrip('/')}/{PACKAGES['claude-code']}/"
    links = re.findall(r'href="([^"#]*-([\d.]+)\.tar\.gz)[#"]', _get(page).text)
    sources = {Version(version): urljoin(page, link) for link, version in links}
    releases = sorted(sources)

    @cache
    def bundled(release: Version) -> Version:
        with tarfile.open(fileobj=io.BytesIO(_get(sources[release]).content)) as source:
            names = [name for name in source.getnames() if name.endswith("/_cli_version.py")]
            file = source.extractfile(names[0]) if names else None
            found = re.search(rb'"(\d[\d.]+)"', file.read()) if file else None
        return Version(found[1].decode() if found else "0")

    position = bisect_left(releases, Version(claude_code), key=bundled)
    if position < len(releases) and bundled(releases[position]) == Version(claude_code):
        return str(releases[position])
    nearest = " and ".join(str(bundled(release)) for release in releases[max(position - 1, 0) : position + 1])
    raise BadInput(f"Cannot get claude-code: no package holds {claude_code}. The nearest hold {nearest}")


def _get(url: str) -> httpx.Response:
    try:
        reply = httpx.get(url, headers={"accept": "text/html"}, follow_redirects=True, timeout=60)
        return reply.raise_for_status()
    except httpx.HTTPError as error:
        raise BadInput(f"Cannot get claude-code from the package index: {type(error).__name__}") from None
