"""The command that shows where routes lost, and what they did."""

from typing import Annotated

import typer

from benchgate.cli import output
from benchgate.cli.output import AsJson
from benchgate.errors import BadInput
from benchgate.operations import sources
from benchgate.report import explanation
from benchgate.trajectories import losses, view


def explain(
    source: Annotated[str, typer.Argument(metavar="RUN", help="A run's id or folder, or any Harbor job.")],
    task: Annotated[
        str | None, typer.Argument(metavar="[TASK]", help="Lay this task's trials side by side.")
    ] = None,
    baseline: Annotated[
        str | None, typer.Option(metavar="DIR", help="A job or run from elsewhere to hold it against.")
    ] = None,
    trial: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Show this attempt. May be repeated.")
    ] = None,
    full: Annotated[bool, typer.Option("--full", help="Shorten no command or output.")] = False,
    as_json: AsJson = False,
) -> None:
    """Group each route's losses by what was recorded, or show one task step by step.

    Example: benchgate explain 20261225-120000-3f9a1c sort-numbers
    """
    if task is None and (trial or full):
        raise BadInput("--trial and --full are for one task's steps. Name the task.")
    names = [baseline, source] if baseline else [source]
    studies = [
        sources.read_for_task(name, task) if task and not baseline else sources.read(name) for name in names
    ]
    for name, study in zip(names, studies, strict=True):
        if not study.own.scored:
            raise BadInput(
                f"{name} is not scored task by task, so there are no losses or steps to explain. "
                "`benchgate report` shows what it holds."
            )
    study = sources.side_by_side(names) if baseline else studies[0]
    explained = losses.explain(study) if task is None else view.explain(study, task, trial or [])
    if as_json:
        output.emit(explained)
    else:
        output.show(explanation.losses(explained) if task is None else explanation.task(explained, full=full))
