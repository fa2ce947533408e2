"""The argument that names a run."""

from typing import Annotated

import typer

from benchgate.runs import registry


def _run_ids() -> list[str]:
    return [run.id for run in reversed(registry.known())]


RunName = Annotated[str, typer.Argument(metavar="RUN", help="A run's id or folder.", autocompletion=_run_ids)]
