"""Pinned installs: proposed in a plan, and carried out only after approval."""

from pathlib import Path

from filelock import FileLock
from pydantic import BaseModel

from benchgate import processes
from benchgate.errors import BenchgateError


class Install(BaseModel):
    what: str
    folder: Path
    commands: list[list[str]]
    env: dict[str, str] = {}


def carry_out(install: Install) -> None:
    """Runs reach this through `Session`, which takes an approval; `make conformance` calls it directly."""
    install.folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{install.folder}.lock"):
        for command in install.commands:
            result = processes.run(command, env=processes.installer_env() | install.env, timeout=3600)
            if result.returncode:
                said = processes.last_words(result.stdout + result.stderr)
                raise BenchgateError(f"Could not install {install.what}: {said}")
