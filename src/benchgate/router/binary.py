"""Find, question and install the BitRouter executable."""

import json
import shutil
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from benchgate.errors import BadInput
from benchgate.runs.installs import Install
from benchgate.util import files, processes
from benchgate.util.files import Json
from benchgate.util.trees import dig

PINNED = "1.0.0-alpha.35"
LENIENT = "1.0.0-alpha.33"
"""The last release that drops what it cannot translate, where later ones refuse the request."""
type Release = Literal["1.0.0-alpha.35", "1.0.0-alpha.33"]


class Binary(BaseModel):
    command: list[str]
    source: str
    version: str
    revision: str | None = None

    def ask(self, *args: str | Path, env: Mapping[str, str] | None = None, timeout: float = 60) -> Json:
        """Run a subcommand and return its JSON, or raise with the router's own complaint."""
        return answer(processes.run([*self.command, *args], env=env, timeout=timeout))


def answer(result: subprocess.CompletedProcess[str]) -> Json:
    try:
        data = json.loads(result.stdout)
    except ValueError:
        data = None
    if isinstance(data, dict) and result.returncode == 0:
        return data
    if isinstance(text := dig(data, "error", "message"), str):  # its other lines quote the config
        raise BadInput(processes.output_tail(text.partition("\n")[0]))
    message = dig(data, "errors") or dig(data, "error")
    raise BadInput(processes.output_tail(json.dumps(message) if message else result.stdout + result.stderr))


def _installed(release: str) -> Path:
    return files.cache() / "tools" / f"bitrouter-{release}"


def find(command: list[str] | None = None, release: str | None = None) -> Binary | None:
    """Find the named executable, else `bro` or the older `bitrouter` on PATH, else the one that we built.

    With a `release`, no other is taken.
    """
    if command:
        named = _identify(command, "named in the spec")
        if release not in (None, named.version):
            raise BadInput(
                f"`endpoint.command` is BitRouter {named.version}, but `endpoint.release` is {release}."
            )
        return named
    for path in filter(None, map(shutil.which, ("bro", "bitrouter"))):
        on_path = _identify([path], "on PATH")
        if release in (None, on_path.version):
            return on_path
    ours = _installed(release or PINNED) / "bin" / "bro"
    return _identify([str(ours)], "installed by benchgate") if ours.is_file() else None


def _identify(command: list[str], source: str) -> Binary:
    failure = f"BitRouter ({command[0]}, {source}) does not run"
    message = processes.output([*command, "--version"], failure).split()
    binary = Binary(command=command, source=source, version=message[-1] if message else "unknown")
    with suppress(BadInput):  # older releases have no such command
        binary.revision = binary.ask("build-info").get("source_revision")
    return binary


def install(release: str = PINNED) -> Install:
    if not shutil.which("cargo"):
        raise BadInput(
            f"No executable of BitRouter {release} (`bro` or `bitrouter`) is on PATH, "
            "and there is no `cargo` to build one. "
            "Name yours as `endpoint.command`, or install Rust from https://rustup.rs."
        )
    command = ["cargo", "install", "bitrouter", "--version", release, "--locked", "--debug"]
    return Install(
        what=f"BitRouter {release}, an alpha release, built with cargo (about 10 minutes and 5 GB of memory)",
        folder=_installed(release),
        commands=[[*command, "--root", str(_installed(release))]],
        env={"CARGO_PROFILE_DEV_DEBUG": "0", "CARGO_INCREMENTAL": "0"},
    )
