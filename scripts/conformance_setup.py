"""Install what `make conformance` tests against: BitRouter, Compose, agents, Chromium, and a small model.

Each step is skipped when its result is already there. Without an image registry, the base image is
bootstrapped from Debian's packages, which needs root.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import quant_setup
from sandbox_setup import complaint, docker, install

from benchgate.harbor import agent_packages, sandbox
from benchgate.harbor.terms import Agent
from benchgate.router import binary
from benchgate.simulator import tasks
from benchgate.util import files

AGENTS_IMAGE = "benchgate-agents:1"
HOST_IMAGE = "benchgate-host:1"
AGENT_WHEELS = ("openai-codex-cli-bin==0.169.0", "claude-agent-sdk==0.2.205")
AGENT_VERSIONS = {"codex": "0.169.0", "claude-code": "2.1.358", "mini-swe-agent": "2.4.6"}
DOCKER_CONFIG = files.cache() / "tools" / "docker-config"
"""Holds Compose on a machine that lacks it. The tests use it when it exists."""


def run(*command: str | Path) -> None:
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def compose() -> None:
    if subprocess.run(["docker", "compose", "version"], capture_output=True).returncode == 0:
        return
    plugin, prefix = DOCKER_CONFIG / "cli-plugins" / "docker-compose", files.cache() / "tools" / "compose"
    if not plugin.exists():
        if not shutil.which("micromamba"):
            sys.exit("Docker Compose is missing. Install it: https://docs.docker.com/compose/install/")
        run("micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", "docker-compose=5.5.1")
        plugin.parent.mkdir(parents=True, exist_ok=True)
        plugin.symlink_to(prefix / "bin" / "docker-compose")
    os.environ["DOCKER_CONFIG"] = str(DOCKER_CONFIG)


def seaweedfs() -> None:
    """The S3 server that the tests of the store use."""
    prefix = files.cache() / "tools" / "seaweedfs"
    if shutil.which("weed") or (prefix / "bin" / "weed").exists():
        return
    if not shutil.which("micromamba"):
        sys.exit("SeaweedFS is missing. Put `weed` on PATH: https://github.com/seaweedfs/seaweedfs")
    run("micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", "seaweedfs=4.18")


def base_image() -> None:
    if not (problem := complaint(docker)):
        return
    if not shutil.which("debootstrap") and not install("debootstrap"):
        sys.exit(problem)
    sources = "".join(path.read_text() for path in Path("/etc/apt").glob("sources.list.d/debian.sources"))
    mirror = re.findall(r"(?m)^URIs: (\S+)", sources)[:1]
    with tempfile.TemporaryDirectory() as scratch:
        run(
            "debootstrap",
            "--variant=minbase",
            "--include=tmux,procps,ca-certificates",
            "bookworm",
            f"{scratch}/root",
            *mirror,
        )
        run("tar", "-cf", f"{scratch}/root.tar", "-C", f"{scratch}/root", ".")
        run("docker", "import", "--change", "WORKDIR /app", f"{scratch}/root.tar", tasks.IMAGE)


def agents_image() -> None:
    if sandbox.has_image(AGENTS_IMAGE):
        return
    machine = {"arm64": "aarch64"}.get(os.uname().machine, os.uname().machine)
    with tempfile.TemporaryDirectory() as context:
        run(
            "uv",
            "pip",
            "install",
            "-q",
            "--python",
            sys.executable,
            "--python-platform",
            f"{machine}-manylinux_2_36",
            "--no-deps",
            "--target",
            context,
            *AGENT_WHEELS,
        )
        Path(context, "Dockerfile").write_text(
            f"FROM {tasks.IMAGE}\n"
            "COPY claude_agent_sdk/_bundled/claude /usr/local/bin/\n"
            "COPY codex_cli_bin /usr/local/lib/codex\n"
            "RUN ln -s ../lib/codex/bin/codex /usr/local/bin/\n"
            "ENV CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1 DISABLE_AUTOUPDATER=1\n"
        )
        run("docker", "build", "-q", "-t", AGENTS_IMAGE, context)


def agent_folders() -> None:
    """Fetch the agents as a run would. uv gets its Pythons from GitHub, so conda-forge's stands in."""
    with tempfile.TemporaryDirectory() as scratch:
        if not list(files.cache().glob("tools/agents/mini-swe-agent-*/bin")) and shutil.which("micromamba"):
            os.environ["UV_PYTHON_DOWNLOADS_JSON_URL"] = str(python_listing(Path(scratch)))
        for name, version in AGENT_VERSIONS.items():
            agent_packages.fetch(Agent(name=name, version=version, protocol="chat", in_sandbox=True))


def python_listing(folder: Path) -> Path:
    major, minor = sys.version_info[:2]
    run(
        "micromamba", "create", "-qy", "-p", folder / "python", "-c", "conda-forge", f"python={major}.{minor}"
    )
    with tarfile.open(folder / "python.tar.gz", "w:gz", compresslevel=1) as archive:
        archive.add(folder / "python", "python")
    build = {
        "name": "cpython",
        "arch": {"family": os.uname().machine},
        "os": "linux",
        "libc": "gnu",
        "major": major,
        "minor": minor,
        "patch": 0,
        "url": (folder / "python.tar.gz").as_uri(),
    }
    (listing := folder / "listing.json").write_text(json.dumps({"stand-in": build}))
    return listing


def host_image() -> None:
    """Plays an EC2 instance: the router's host, or a sandbox."""
    if sandbox.has_image(HOST_IMAGE):
        return
    packages = "awscli openssh-server openssl python3 socat sudo"
    with tempfile.TemporaryDirectory() as context:
        Path(context, "Dockerfile").write_text(
            f"FROM {tasks.IMAGE}\n"
            f"RUN apt-get update -qq && apt-get install -qqy --no-install-recommends {packages}\n"
        )
        run("docker", "build", "-q", "--network=host", "-t", HOST_IMAGE, context)


def main() -> None:
    programs = {
        "chromium": "chromium",
        "bwrap": "bubblewrap",
        "tmux": "tmux",
        "pg_config": "postgresql",
        "make": "make",
        "ssh": "openssh-client",
    }
    missing = [package for program, package in programs.items() if not shutil.which(program)]
    if missing and not install(*missing):
        sys.exit(f"Install these first: {' '.join(missing)}")
    compose()
    seaweedfs()
    base_image()
    agents_image()
    agent_folders()
    host_image()
    quant_setup.main()
    run(
        "uv",
        "run",
        "-q",
        Path(__file__).with_name("local_model_setup.py"),
        files.cache() / "tools" / "local-model",
    )
    for release in sys.argv[1:]:
        if not binary.find(release=release):
            binary.install(release).run()
    if not (found := binary.find()):
        print(f"Installing {binary.install().what}.", file=sys.stderr)
        binary.install().run()
    elif found.version != binary.PINNED:
        sys.exit(
            f"{found.command[0]} is BitRouter {found.version}. "
            f"Take it off PATH to test against {binary.PINNED}."
        )


if __name__ == "__main__":
    main()
