"""Find, question and install the BitRouter executable."""

import json
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path

from pydantic import BaseModel

from benchgate.errors import BadInput
from benchgate.runs.installs import Install
from benchgate.util import files, processes
from benchgate.util.files import Json
from benchgate.util.trees import dig

PINNED = "1.0.0-alpha.35"


class Binary(BaseModel):
    command: list[str]
    source: str
    version: str
    revision: str | None = None

    def ask(self, *args: str | Path, env: Mapping[str, str] | None = None) -> Json:
        """Run a subcommand and return its JSON, or raise with the router's own complaint."""
        return answer(processes.run([*self.command, *args], env=env, timeout=60))


def answer(result: subprocess.CompletedProcess[str]) -> Json:
    try:
        data = json.loads(result.stdout)
    except ValueError:
        data = None
    if isinstance(data, dict) and result.returncode == 0:
        return data
    message = dig(data, "errors") or dig(data, "error")
    raise BadInput(processes.output_tail(json.dumps(message) if message else result.stdout + result.stderr))


def _installed() -> Path:
    return files.cache() / "tools" / f"bitrouter-{PINNED}"


def find(command: list[str] | None = None) -> Binary | None:
    """Find the named executable, else `bro` or the older `bitrouter` on PATH, else the one that we built."""
    if command:
        return _identify(command, "named in the spec")
    for name in ("bro", "bitrouter"):
        if path := shutil.which(name):
            return _identify([path], "on PATH")
    ours = _installed() / "bin" / "bro"
    return _identify([str(ours)], "installed by benchgate") if ours.is_file() else None


def _identify(command: list[str], source: str) -> Binary:
    message = processes.output(
        [*command, "--version"], f"BitRouter ({command[0]}, {source}) does not run"
    ).split()
    binary = Binary(command=command, source=source, version=message[-1] if message else "unknown")
    try:
        binary.revision = binary.ask("build-info").get("source_revision")
    except BadInput:
        binary.revision = None  # older releases have no such command
    return binary


def install() -> Install:
    if not shutil.which("cargo"):
        raise BadInput(
            "No BitRouter executable (`bro` or `bitrouter`) is on PATH, "
            "and there is no `cargo` to build one. "
            "Name yours as `endpoint.command`, or install Rust from https://rustup.rs."
        )
    stage = ", an alpha release," if "alpha" in PINNED else ""
    command = ["cargo", "install", "bitrouter", "--version", PINNED, "--locked", "--debug"]
    return Install(
        what=f"BitRouter {PINNED}{stage} built with cargo (about 10 minutes and 5 GB of memory)",
        folder=_installed(),
        commands=[[*command, "--root", str(_installed())]],
        env={"CARGO_PROFILE_DEV_DEBUG": "0", "CARGO_INCREMENTAL": "0"},
    )
