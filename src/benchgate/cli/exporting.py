"""The command that takes a run out of its folder."""

from pathlib import Path
from typing import Annotated

import typer

from benchgate.cli import output
from benchgate.cli.output import AsJson, RunName
from benchgate.errors import GuardStop


def export(
    name: RunName,
    target: Annotated[
        Path | None, typer.Option("--output", metavar="FILE", help="By default RUN.tar.gz.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Write an audited, checksummed bundle that someone else can verify and report on.

    Example: benchgate export 20261225-120000-3f9a1c
    """
    from benchgate import runs
    from benchgate.infra import references  # noqa: F401 (adds the readers for blocks and AWS)
    from benchgate.publishing import bundle

    run = runs.find(name)
    path = (target or Path(f"{run.id}.tar.gz")).expanduser().absolute()
    try:
        checksum = bundle.export(run, path)
    except GuardStop as refusal:
        if as_json:
            output.emit({"bundle": None, "reason": str(refusal)})
        raise
    if as_json:
        output.emit({"bundle": str(path), "sha256": checksum})
    else:
        output.result(f"{checksum}  {path}")
