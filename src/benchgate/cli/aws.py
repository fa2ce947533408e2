"""Commands for what runs need and leave in AWS."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from benchgate.cli import output
from benchgate.cli.output import AsJson, RunName
from benchgate.errors import BadInput, BenchgateError

if TYPE_CHECKING:
    from benchgate.files import Json
    from benchgate.infra.aws.cleanup import Left
    from benchgate.runs import Run

app = typer.Typer(
    help="Print IAM policies, and find or remove what runs have in AWS.\n\nExample: benchgate aws status",
    no_args_is_help=True,
    rich_markup_mode=None,
)


@app.command()
def policy(
    spec: Annotated[Path, typer.Argument(metavar="SPEC", help="A spec that uses AWS.")],
    identity: Annotated[
        str | None, typer.Option("--for", help="Print one policy alone: operator, instance or controller.")
    ] = None,
) -> None:
    """Print the least-privilege IAM policies for a spec, without calling AWS.

    Example: benchgate aws policy spec.yaml --for operator
    """
    from benchgate.tasks import plans

    documents = plans.aws_policies(spec.expanduser().absolute())
    if identity and identity not in documents:
        raise BadInput(f"--for {identity}: this spec has a policy for {' and '.join(documents)} only.")
    output.emit(documents[identity] if identity else documents)


def _described(run: "Run", item: "Left") -> "Json":
    from benchgate import money

    entry = item.entry
    return {
        "run_id": run.id,
        "kind": entry.kind,
        "ids": item.ids,
        "account": entry.authority.account,
        "region": entry.authority.region,
        "since": entry.at,
        "kept": entry.kept,
        "hourly_usd": money.usd(item.hourly),
        "error": item.error,
        **{key: entry.facts[key] for key in ("deadline", "source", "purpose") if key in entry.facts},
    }


def _print(rows: "list[Json]", *, as_json: bool, **more: object) -> None:
    from benchgate import money

    costs = [row["hourly_usd"] for row in rows]
    total = None if None in costs else round(sum(costs), 6)
    if as_json:
        output.emit({**more, "resources": rows, "hourly_usd": total})
        return
    for row in rows:
        words = [
            f"{row['run_id']}: {row['kind']} {', '.join(row['ids'])} in {row['account']} {row['region']}"
        ]
        words += [f"{money.show_usd(row['hourly_usd'])} an hour"] * (row["hourly_usd"] != 0)
        words += [f"{key} {row[key]}" for key in ("deadline", "source", "error") if row.get(key)]
        output.result("; ".join(words))
    output.result(f"In all, {money.show_usd(total)} an hour." if rows else "Nothing is left in AWS.")


@app.command()
def status(
    name: Annotated[str | None, typer.Argument(metavar="[RUN]", help="By default, every run.")] = None,
    as_json: AsJson = False,
) -> None:
    """Ask AWS what runs still have there, and what it costs an hour.

    Example: benchgate aws status
    """
    from benchgate import runs
    from benchgate.aws import journal

    rows = []
    for run in [runs.find(name)] if name else runs.known():
        if journal.unremoved(run):
            from benchgate.infra.aws import cleanup

            rows += [_described(run, item) for item in cleanup.status(run)]
    _print(rows, as_json=as_json)
    if any(row["error"] for row in rows):
        raise BenchgateError("AWS could not be asked about all of these, so some may be gone.")


@app.command()
def destroy(
    name: RunName,
    without_records: Annotated[
        bool,
        typer.Option("--without-records", help="Remove a host even if its last records cannot be fetched."),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Fetch a run's last records, and remove all that it recorded in AWS.

    Example: benchgate aws destroy 20261225-120000-3f9a1c
    """
    from benchgate import runs
    from benchgate.aws import journal

    run = runs.find(name)
    removed: list[str] = []
    left: list[Left] = []
    if journal.entries(run):
        from benchgate.infra.aws import deploy

        removed, left = deploy.destroy(run, with_records=not without_records)
    for id in removed:
        output.say(f"Removed {id}.")
    _print([_described(run, item) for item in left], as_json=as_json, run_id=run.id, removed=removed)
    if left:
        raise BenchgateError("These could not be removed. Correct the cause, and run this again.")
