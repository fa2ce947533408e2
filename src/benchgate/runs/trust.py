"""A spec's own commands run only once the user has trusted them.

Planning runs them, to ask their versions, so the gate comes too late to protect against them.
"""

import os
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from benchgate.errors import BadInput
from benchgate.runs import approval, registry
from benchgate.runs.folder import Run
from benchgate.util import files
from benchgate.util.trees import Place, dotted

VARIABLE = "BENCHGATE_TRUST_COMMANDS"
"""`--trust-commands` sets it to 1, so that a detached run and a worker inherit the choice."""


@dataclass(frozen=True)
class Command:
    setting: str
    argv: list[str]

    def __str__(self) -> str:
        """Show the command on one line, with nothing that a terminal would hide."""
        text = f"{self.setting}: {shlex.join(self.argv)}"
        return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


class Untrusted(BadInput):
    def __init__(self, source: Path, commands: list[Command]) -> None:
        super().__init__(
            f"{describe(source, commands)}\nNone of them was run. If you trust them, say yes to "
            "`benchgate plan` in a terminal on this machine, which is remembered. "
            f"In a script, add --trust-commands or set {VARIABLE}=1."
        )


def describe(source: Path, commands: list[Command]) -> str:
    return "\n  ".join([f"{source} runs these commands on this machine, as you:", *map(str, commands)])


def commands_in(section: object, place: Place = ()) -> Iterator[Command]:
    """Yield each `command` setting of a spec, at any depth, and the Makefile of a benchmark's `checkout`."""
    if isinstance(section, BaseModel):
        for name, value in section:
            if name == "command" and value:
                yield Command(dotted((*place, name)), list(value))
            elif name == "checkout" and value:
                yield Command(dotted((*place, name)), ["make", "-C", str(value)])
            else:
                yield from commands_in(value, (*place, name))
    elif isinstance(section, dict | list):
        for key, value in section.items() if isinstance(section, dict) else enumerate(section):
            yield from commands_in(value, (*place, key))


def untrusted(commands: list[Command]) -> list[Command]:
    if os.environ.get(VARIABLE) == "1":
        return []
    return [command for command in commands if not _record(command).exists()]


def require(source: Path, commands: list[Command]) -> None:
    if unknown := untrusted(commands):
        raise Untrusted(source, unknown)


def remember(command: Command) -> None:
    files.write_json(_record(command), {"command": command.argv, "at": files.now()})


def is_own(run: Run) -> bool:
    """Say whether this user started the run and it was approved.

    A folder that somebody sent is not their own.
    """
    started_here = any(known.folder.resolve() == run.folder.resolve() for known in registry.known())
    return started_here and bool(approval.history(run))


def _record(command: Command) -> Path:
    return files.home() / "trusted" / f"{files.digest(command.argv)}.json"
