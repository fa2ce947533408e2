"""Commands for what runs need and leave in AWS."""

from pathlib import Path
from typing import Annotated

import typer

from benchgate.aws.journal import Scope
from benchgate.cli import output
from benchgate.cli.output import AsJson
from benchgate.errors import BadInput, BenchgateError
from benchgate.infra import plans
from benchgate.infra.aws import leftovers, planning
from benchgate.infra.aws.cleanup import Left
from benchgate.runs import registry
from benchgate.util import money
from benchgate.util.files import Json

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
    documents = plans.aws_policies(spec.expanduser().absolute())
    if identity and identity not in documents:
        raise BadInput(f"--for {identity}: this spec has a policy for {' and '.join(documents)} only.")
    output.emit(documents[identity] if identity else documents)


def _described(item: Left) -> Json:
    entry = item.entry
    return {
        "run_id": item.run_id or None,
        "kind": entry.kind,
        "ids": item.ids,
        "account": entry.authority.account,
        "region": entry.authority.region,
        "since": entry.at or None,
        "kept": entry.kept,
        "hourly_usd": money.usd(item.hourly),
        "error": item.error,
        **{key: entry.facts[key] for key in ("deadline", "source", "purpose") if key in entry.facts},
    }


def _line(row: Json) -> str:
    what = (
        f"{row['run_id']}: {row['kind']} {', '.join(row['ids'])}"
        if row["run_id"]
        else f"Unknown: {row['kind']}"
    )
    words = [f"{what} in {row['account']} {row['region']}"]
    if row["hourly_usd"] != 0:
        words.append(f"{money.show_usd(row['hourly_usd'])} an hour")
    words += [f"{key} {row[key]}" for key in ("deadline", "source") if row.get(key)]
    return "; ".join(words) + (f". {row['error']}" if row["error"] else "")


def _print(left: list[Left], scopes: list[Scope], *, as_json: bool, of: str = "", **more: object) -> None:
    """Print what is in AWS. `of` names the runs that were asked about, where not all were."""
    rows = [_described(item) for item in left]
    places = list(dict.fromkeys((scope.authority.account, scope.authority.region) for scope in scopes))
    costs = [row["hourly_usd"] for row in rows]
    total = None if None in costs or not places else round(sum(costs), 6)
    if as_json:
        searched = [{"account": account, "region": region} for account, region in places]
        output.emit({**more, "asked": searched, "resources": rows, "hourly_usd": total})
    elif not places:
        output.result(
            f"AWS was not asked, since {of or 'this machine'} has no record of using it. "
            "`benchgate aws status SPEC` asks a spec's account."
        )
    elif rows:
        output.result("\n".join([*map(_line, rows), f"In all, {money.show_usd(total)} an hour."]))
    else:
        asked_of = ", ".join(f"{account} {region}" for account, region in places)
        output.result(f"Nothing is left in AWS{f' of {of}' if of else ''} (asked by tag: {asked_of}).")


def _spec(name: str | None) -> Path | None:
    path = Path(name or "").expanduser().absolute()
    return path if name and (path.is_file() or path.suffix in (".yaml", ".yml", ".json")) else None


@app.command()
def status(
    name: Annotated[
        str | None,
        typer.Argument(
            metavar="[RUN | SPEC]",
            help="One run, or all in a spec's accounts. By default, all in those that runs here have used.",
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Ask AWS what runs still have there, and what it costs an hour.

    Example: benchgate aws status spec.yaml
    """
    spec = _spec(name)
    run = registry.find(name) if name and not spec else None
    local = [run] if run else registry.known()
    if spec:
        scopes, settled = planning.scopes(plans.load(spec)), False
    else:
        used = [(own, own_scopes) for own in reversed(local) if (own_scopes := leftovers.scopes_of(own))]
        scopes = [scope for _, own_scopes in used for scope in own_scopes]
        settled = all(leftovers.is_settled(own) for own, _ in used)
    left = leftovers.status(scopes, local, only=run.id if run else None, settled=settled)
    _print(left, scopes, as_json=as_json, of=f"run {run.id}" if run else "")
    if any(item.error for item in left):
        raise BenchgateError("AWS could not be asked about everything, so more may be left.")


@app.command()
def destroy(
    name: Annotated[
        str,
        typer.Argument(
            metavar="RUN | SPEC", help="A run's id or folder; or its spec, if the folder is lost."
        ),
    ],
    run_ids: Annotated[
        list[str] | None,
        typer.Option("--run", metavar="ID", help="With a spec: remove this run's things, and no other's."),
    ] = None,
    without_records: Annotated[
        bool,
        typer.Option("--without-records", help="Remove a host even if its last records cannot be fetched."),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Remove all that a run, or the runs of a spec, left in AWS. A host's last records are fetched first.

    Example: benchgate aws destroy 20261225-120000-3f9a1c
    """
    run_id, named, with_records = None, run_ids or [], not without_records
    if spec := _spec(name):
        scopes = planning.scopes(loaded := plans.load(spec))
        outcome = leftovers.destroy_for_spec(scopes, spec, loaded.output, named, with_records=with_records)
    elif named:
        raise BadInput("--run goes with a spec, to say which of the runs in its account to remove.")
    else:
        run = registry.find(name)
        run_id, named, scopes = run.id, [run.id], leftovers.scopes_of(run)
        outcome = leftovers.destroy_run(run, with_records=with_records) if scopes else leftovers.Outcome()
    for id in outcome.removed:
        output.say(f"Removed {id}.")
    of = f"run {' or '.join(named)}" if named else ""
    _print(outcome.left, scopes, as_json=as_json, of=of, run_id=run_id, removed=outcome.removed)
    if outcome.left:
        raise BenchgateError("These were not removed. Correct the cause, and run this again.")
