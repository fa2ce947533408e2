"""Ask in the terminal whether a spec's own commands may run."""

import os
from pathlib import Path
from typing import Annotated

import typer

from benchgate.cli import asking, output
from benchgate.operations.specs import load
from benchgate.runs import trust
from benchgate.runs.folder import Run

TrustCommands = Annotated[
    bool, typer.Option("--trust-commands", help="Run the spec's own commands without asking.")
]


def confirm(path: Path, *, trusted: bool, base: Path | None = None) -> None:
    """Return once the commands of the spec at `path` may run. A yes is remembered; the flag is not."""
    commands = list(trust.commands_in(load(path, base=base)))
    if trusted:
        os.environ[trust.VARIABLE] = "1"
    if not (unknown := trust.untrusted(commands)):
        return

    if asking.is_terminal():
        output.say(trust.describe(path, unknown))
        output.say("Trust these exact commands, now and later? [yes/no] ", end="")
        if _read_answer() in ("y", "yes"):
            for command in unknown:
                trust.remember(command)
    trust.require(path, commands)


def confirm_run(run: Run, *, trusted: bool) -> None:
    """Ask whether a run's commands may run.

    The user's own run needs no question, since its commands were in the plan that they approved.
    """
    if run.spec.exists() and not trust.is_own(run):
        confirm(run.spec, trusted=trusted, base=Path(run.recorded()["spec"]).parent)


def _read_answer() -> str:
    try:
        return input().strip().lower()
    except EOFError:
        return ""
