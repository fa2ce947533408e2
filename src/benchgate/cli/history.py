"""The command that shows routes over time."""

from pathlib import Path
from typing import Annotated

import typer

from benchgate.cli import output
from benchgate.cli.output import AsJson
from benchgate.operations import history as histories
from benchgate.report import history_page, render, tables

ROWS_SHOWN = 20


def history(
    names: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[SOURCE...]",
            help="A spec, or a folder of runs or jobs; or runs, jobs or reward tables, oldest first.",
        ),
    ] = None,
    folder: Annotated[
        Path | None,
        typer.Option("--output", metavar="DIR", help="Write history.html, with its charts, here."),
    ] = None,
    accept: Annotated[
        bool, typer.Option("--accept", help="End the alarms, and take the new level as usual.")
    ] = False,
    fail_on_alarm: Annotated[
        bool, typer.Option("--fail-on-alarm", help="Exit 1 while there is an alarm.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Show score and cost over time, with alarms and your own changes.

    Example: benchgate history nightly.yaml --output site
    """
    made = histories.read(names or ["runs"], page_folder=folder, accept=accept)
    if as_json:
        output.emit(made)
    else:
        for table in (tables.over_time(made["history"][-ROWS_SHOWN:]), history_page.events(made)):
            if table.rows:
                output.show(render.table(table))
        if made["page"]:
            output.say(f"The charts are in {made['page']}")
        elif made["history"]:
            output.say("--output DIR writes the charts.")
    raise typer.Exit(1 if fail_on_alarm and made["alarms"] else 0)
