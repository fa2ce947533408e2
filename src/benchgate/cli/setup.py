"""The commands that come before a first run."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from benchgate.cli import output, trusting
from benchgate.cli.output import AsJson
from benchgate.errors import BadInput, BenchgateError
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
    """Ask the five choices, and write a commented spec.

    Example: benchgate init --from jobs/2026-12-01__09-30-00
    """
    from benchgate.operations import init as starter
    from benchgate.util import files

    if path.exists():
        raise BadInput(f"{path} already exists. Name another file.")

    def ask(question: str, default: str | None) -> str | None:
        output.say(question + (f" [{default}]" if default else "") + ": ", end="")
        try:
            return input().strip() or default
        except EOFError:
            output.say("")
            return default

    text, missing = starter.interview(ask, path.absolute().parent, job)
    files.write_text(path, text, exclusive=True)
    output.result(
        f"Wrote {path}. "
        + (f"Fill in {', '.join(missing)}, then" if missing else "Next")
        + f": benchgate plan {path}"
    )


def schema(
    workload: Annotated[
        str | None, typer.Option(help="Only this workload's. By default, all of them.")
    ] = None,
) -> None:
    """Print the spec's JSON Schema, for editors.

    Example: benchgate schema > benchgate.schema.json
    """
    from benchgate.operations import schema as specschema

    output.emit(specschema.of([workload] if workload else None))


def doctor(
    spec: Annotated[Path | None, typer.Argument(metavar="[SPEC]", help="Also inspect this spec.")] = None,
    trust_commands: trusting.TrustCommands = False,
    as_json: AsJson = False,
) -> None:
    """Show what is installed and reachable. Changes nothing.

    Example: benchgate doctor benchgate.yaml
    """
    from benchgate.harbor import launcher, sandbox
    from benchgate.infra import plans
    from benchgate.infra.prefect import server
    from benchgate.router import binary
    from benchgate.util.trees import dig

    if spec:
        trusting.confirm(spec, trusted=trust_commands)
    named = plans.load(spec).model_dump() if spec else {}

    def harbor(*question: str) -> str:
        found, install = launcher.find(dig(named, "harbor", "command"))
        if install:
            raise BadInput(f"A plan would install {install.what}.")
        return (
            ", ".join(launcher.ask(found, *question, "--json"))
            if question
            else f"{found.version}, {found.source}"
        )

    def router() -> str:
        if not (found := binary.find(dig(named, "endpoint", "command"))):
            raise BadInput("Not on PATH. Only `launch: local` needs it, and its plan proposes the install.")
        return f"{found.version}, {found.source} ({found.command[0]})"

    def prefect() -> str:
        url = os.environ.get("PREFECT_API_URL") or (server.served() or {}).get("api_url")
        if url and not server.is_up(url):
            raise BadInput(f"Nothing answers at {url}.")
        return url or server.cloud_login() or "none is running; each run starts its own"

    def planned(path: Path) -> str:
        plan = plans.for_run(path.absolute())
        return "\n".join(f"{label}: {text}" for label, text in plan.notes.provenance)

    checks: dict[str, Callable[[], str]] = {
        "Harbor": harbor,
        "Agents": lambda: harbor("agent", "list"),
        "Environments": lambda: harbor("environment", "list") + ", local",
        "Docker": sandbox.check_docker,
        "Local sandbox": sandbox.check_local,
        "BitRouter": router,
        "Prefect server": prefect,
    }
    if spec:
        checks["Spec"] = lambda: planned(spec)
    findings = []
    for name, check in checks.items():
        try:
            findings.append({"name": name, "ok": True, "detail": check()})
        except BenchgateError as error:
            findings.append({"name": name, "ok": False, "detail": str(error)})
    if as_json:
        output.emit({"findings": findings})
    else:
        from rich.table import Table

        table = Table.grid(padding=(0, 2))
        for finding in findings:
            table.add_row("ok" if finding["ok"] else "--", str(finding["name"]), plain(finding["detail"]))
        output.show(table)
    if spec and not findings[-1]["ok"]:
        raise typer.Exit(2)
