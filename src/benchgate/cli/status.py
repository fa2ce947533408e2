"""Show a run, or list runs."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from benchgate import workloads
from benchgate.aws import journal
from benchgate.cli import on_server, output, progress
from benchgate.cli.output import AsJson
from benchgate.errors import BadInput
from benchgate.harbor import leftovers
from benchgate.lifecycle import run_status
from benchgate.operations import specs
from benchgate.runs import registry
from benchgate.runs.folder import Run
from benchgate.runs.mirrored_files import STATE, Part
from benchgate.store import location
from benchgate.store.base import StoreError
from benchgate.util import files
from benchgate.util.files import Json
from benchgate.util.money import show_usd

if TYPE_CHECKING:
    from benchgate.infra.prefect.lookup import ServerRun


def _status(run: Run) -> Json:
    facts, question = run_status.of(run), run.question()
    live = facts["state"] == "running" and run.progress_file.exists()
    return {
        **facts,
        "digest": question and question["plan"]["digest"],
        "progress": files.read_json(run.progress_file) if live else None,
        "sandboxes_left": [] if facts["state"] in ("running", "completed", "ready") else leftovers.find(run),
        "left_in_aws": facts["state"] != "running" and run.aws.is_dir() and bool(journal.unremoved(run)),
    }


def print_status(run: Run, *, as_json: bool, answered: str | None = None) -> None:
    """Print a run's status. `answered` says what an answer did, where the run's state does not show it."""
    facts = _status(run)
    if as_json:
        output.emit(facts)
        return
    if answered:
        output.result(answered)
        return
    lines = [f"{run.id}: {facts['state']}. {facts['reason'] or ''}", f"Folder: {run.location}"]
    if facts["progress"]:
        lines.append(progress.words(facts["progress"]))
    elif facts["ceiling_usd"] is not None:
        lines.append(f"Spent: {show_usd(facts['spend_usd'])} of {show_usd(facts['ceiling_usd'])}")
    if facts["report"]:
        lines.append(f"Report: {facts['report']}")
    if facts["digest"]:
        lines.append(f"To read the plan and answer: benchgate approve {run.short_name}")
    lines += [
        f"Sandbox left behind: {name}. `benchgate stop {run.short_name}` removes it."
        for name in facts["sandboxes_left"]
    ]
    if facts["left_in_aws"]:
        lines.append(f"It may still have resources in AWS: benchgate aws status {run.short_name}")
    if facts["state"] in ("crashed", "interrupted", "stopped", "failed") and _is_resumable(run):
        lines.append(f"To continue: {run.resume_command}")
    output.result("\n".join(lines))


def _is_resumable(run: Run) -> bool:
    plan = run_status.last_spending_plan(run)
    return plan is not None and workloads.get(plan.workload).resumable


def status(
    name: Annotated[
        str | None, typer.Argument(metavar="[RUN]", help="A run's id, folder or URL; or a spec or an output.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show one run, or list them all.

    Example: benchgate status
    """
    runs = _runs_in(name) if name else registry.known()
    if name and runs is None:
        found = find(name)
        if isinstance(found, Run):
            print_status(found, as_json=as_json)
        else:
            on_server.show(found, as_json=as_json)
        return
    facts = list(_statuses(runs or []))
    if not name:
        own = {run["run_id"] for run in facts}
        facts += [run for run in on_server.listed() if run["run_id"] not in own]
        facts.sort(key=lambda run: run["run_id"])
    if as_json:
        output.emit({"runs": facts})
        return
    for run in facts:
        left = f"  sandboxes left: {len(run['sandboxes_left'])}" if run["sandboxes_left"] else ""
        if run["left_in_aws"]:
            left += "  may have resources in AWS"
        output.result(
            f"{run['run_id']}  {run['state']:<11}  {show_usd(run['spend_usd']):>10}  {run['run_dir']}{left}"
        )
    if not facts:
        output.say("No runs yet. Try `benchgate demo`.")


def _statuses(runs: list[Run]) -> Iterator[Json]:
    for run in runs:
        try:
            yield _status(run)
        except StoreError as error:  # one bucket must not hide the other runs
            output.say(f"Run {run.id} is left out. {error}", level="warning")


def _runs_in(name: str) -> list[Run] | None:
    """List the runs of a spec, or under an output folder or bucket. For any other name, return None."""
    path = location.folder_of(name)
    if path.is_file():
        return registry.runs_of(specs.named(path))
    if Run(path).exists or (location.is_url(name) and location.store_of(path).read(STATE)):
        return None
    return registry.under(path) or None


def find(name: str) -> "Run | ServerRun":
    """Find a run's own record, or else what Prefect shows of it."""
    try:
        return registry.find(name, Part.SUMMARY)
    except (BadInput, StoreError):
        if run := on_server.find(name):
            return run
        raise
