"""The arguments and options that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

from benchgate.errors import BadInput
from benchgate.runs import registry
from benchgate.util import money, secrets


def _run_ids() -> list[str]:
    return [run.id for run in reversed(registry.known())]


SpecFile = Annotated[Path, typer.Argument(metavar="SPEC", help="A spec file.")]
RunName = Annotated[str, typer.Argument(metavar="RUN", help="A run's id or folder.", autocompletion=_run_ids)]
Approve = Annotated[str | None, typer.Option(metavar="DIGEST", help="Approve the plan that has this digest.")]
Wait = Annotated[
    bool, typer.Option("--wait", help="Do not ask here; wait for `benchgate approve` or the UI.")
]
IncludePrivate = Annotated[
    bool, typer.Option("--include-private", help="Allow the trials of tasks that hold your private code.")
]
Secrets = Annotated[
    list[str] | None,
    typer.Option(metavar="REFERENCE", help="Also search for this secret, as env:NAME or file:PATH."),
]


def dollars(option: str, text: str | None) -> float | None:
    return None if text is None else money.from_option(option, text)


def secret_reference(option: str, text: str) -> str:
    try:
        return secrets.check_reference(text)
    except ValueError as error:
        raise BadInput(f"{option}: {error}.") from None
