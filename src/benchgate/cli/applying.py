"""The command that puts a run's winning route into the user's own config."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from benchgate.cli import output
from benchgate.cli.output import AsJson
from benchgate.operations import apply as applying
from benchgate.router import change
from benchgate.runs import registry


def apply(
    source: Annotated[str, typer.Argument(metavar="RUN", help="A run's id or folder, or its ship/ folder.")],
    undo: Annotated[bool, typer.Option("--undo", help="Take the change back.")] = False,
    config: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The config to edit. By default, the one that the run read."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Make the winning route's change in your routing config, and keep your other edits.

    It refuses if the change no longer fits. It leaves the running router alone, and prints the command
    that reloads or restarts it.

    Example: benchgate apply 20261225-120000-3f9a1c
    """
    ship = Path(source).expanduser()
    if ship.name != "ship" and not (ship / change.FILE_NAME).is_file():
        ship = registry.find(source).ship
    result = applying.undo(ship, config) if undo else applying.apply(ship, config)
    then = ["bro", result.change.then, "-c", str(result.change.config)]
    if as_json:
        output.emit({"route": result.change.route, "written": list(map(str, result.written)), "then": then})
    elif result.written:
        output.result("\n".join(f"Changed {path}" for path in result.written))
        output.result(f"To put it into effect: {shlex.join(then)}")
    else:
        state = "does not have" if undo else "already has"
        output.result(f"{result.change.config} {state} the change, so nothing was written.")
