"""The commands that come before a first run."""

import shlex
from pathlib import Path
from typing import Annotated

import typer
from rich.table import Table

from benchgate.cli import output, trusting
from benchgate.cli.output import AsJson
from benchgate.errors import BadInput
from benchgate.infra import diagnosis
from benchgate.operations import schema as specschema
from benchgate.operations.examples import write
from benchgate.operations.init import interview
from benchgate.util import files
from benchgate.util.markup import plain


def init(
    path: Annotated[Path, typer.Argument(metavar="[SPEC]", help="The file to write.")] = Path(
        "benchgate.yaml"
    ),
    job: Annotated[
        Path | None,
        typer.Option("--from", metavar="JOB", help="Start from a Harbor job folder or job config."),
    ] = None,
) -> None:
    """Ask what you run today and what to try against it, and write a commented spec.

    Example: benchgate init --from jobs/2026-12-01__09-30-00
    """
    if path.exists():
        raise BadInput(f"{path} already exists. Name another file.")

    def ask(question: str, default: str | None) -> str | None:
        output.say(question + (f" [{default}]" if default else "") + ": ", end="")
        try:
            return input().strip() or default
        except EOFError:
            output.say("")
            return default

    draft = interview(ask, path.absolute().parent, job)
    files.write_text(path, draft.text, exclusive=True)
    lead = f"Fill in {', '.join(draft.missing)}, then" if draft.missing else "Next"
    commands = filter(None, [draft.mining, shlex.join(["benchgate", "plan", str(path)])])
    output.result(f"Wrote {path}. {lead}: {' && '.join(commands)}")


def examples(folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where the files go.")]) -> None:
    """Write the tutorial's specs and its sample repository.

    Example: benchgate examples tutorial
    """
    output.result(f"Wrote to {folder}: {', '.join(write(folder.expanduser().absolute()))}.")


def schema(
    workload: Annotated[
        str | None, typer.Option(help="Only this workload's. By default, all of them.")
    ] = None,
) -> None:
    """Print the spec's JSON Schema, for editors.

    Example: benchgate schema > benchgate.schema.json
    """
    output.emit(specschema.of([workload] if workload else None))


def doctor(
    spec: Annotated[Path | None, typer.Argument(metavar="[SPEC]", help="Also inspect this spec.")] = None,
    trust_commands: trusting.TrustCommands = False,
    as_json: AsJson = False,
) -> None:
    """Show what is installed and reachable.

    Example: benchgate doctor benchgate.yaml
    """

    if spec:
        trusting.confirm(spec, trusted=trust_commands)
    findings = diagnosis.findings(spec)
    if as_json:
        output.emit({"findings": findings})
    else:
        table = Table.grid(padding=(0, 2))
        for finding in findings:
            table.add_row("ok" if finding["ok"] else "--", finding["name"], plain(finding["detail"]))
        output.show(table)
    if spec and not findings[-1]["ok"]:
        raise typer.Exit(2)
