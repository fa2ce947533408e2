"""The command that makes tasks from a repository."""

from pathlib import Path
from typing import Annotated

import typer

from benchgate.cli import output
from benchgate.cli.output import AsJson
from benchgate.mining.mine import mine


def tasks(
    repository: Annotated[Path, typer.Argument(metavar="REPO", help="A git repository on this machine.")],
    target: Annotated[Path, typer.Option("--output", metavar="DIR", help="Where the tasks go.")] = Path(
        "tasks"
    ),
    image: Annotated[
        str | None, typer.Option("--image", metavar="IMAGE", help="An image with the project's dependencies.")
    ] = None,
    dockerfile: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Builds such an image, from the repository's files.")
    ] = None,
    test: Annotated[
        str | None,
        typer.Option(metavar="COMMAND", help="Runs the tests. {tests} stands for the changed test files."),
    ] = None,
    changes: Annotated[int, typer.Option(metavar="N", help="How many of the newest changes to read.")] = 200,
    timeout: Annotated[int, typer.Option(metavar="SECONDS", help="For one run of the tests.")] = 300,
    jobs: Annotated[
        int | None, typer.Option(metavar="N", help="Sandboxes at once. By default, one for each core.")
    ] = None,
    keep_flagged: Annotated[
        bool, typer.Option("--keep-flagged", help="Also keep the tasks that were flagged as unfair.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show the environment and the test command, and stop.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Make Harbor tasks from a repository's history, at no cost. Exits 1 if it keeps none.

    Example: benchgate tasks ~/src/shop --output tasks
    """
    mined = mine(
        repository,
        target,
        image=image,
        dockerfile=dockerfile,
        test=test,
        changes=changes,
        timeout=timeout,
        jobs=jobs,
        keep_flagged=keep_flagged,
        dry_run=dry_run,
        say=output.say,
    )
    if as_json:
        output.emit(mined.as_json())
    elif not dry_run:
        output.result(mined.describe())
    raise typer.Exit(0 if mined.tasks or dry_run else 1)
