"""The commands that act on a run from another terminal."""

import time
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from benchgate.cli import output, trusting
from benchgate.cli.output import AsJson, RunName
from benchgate.errors import BadInput, BenchgateError, NotApproved
from benchgate.util.markup import count
from benchgate.util.users import user

if TYPE_CHECKING:
    from benchgate.infra.prefect.lookup import ServerRun
    from benchgate.runs.folder import Question, Run
    from benchgate.util.files import Json

Name = Annotated[str | None, typer.Option("--name", help="Who is answering. By default, your user name.")]
STOP_SECONDS = 90


def _status(run: "Run") -> "Json":
    from benchgate.lifecycle import run_status
    from benchgate.util import files

    facts, question = run_status.of(run), run.question()
    live = facts["state"] == "running" and run.progress_file.exists()
    return {
        **facts,
        "digest": question and question["plan"]["digest"],
        "progress": files.read_json(run.progress_file) if live else None,
        "sandboxes_left": [] if facts["state"] in ("running", "completed", "ready") else _sandboxes(run),
        "left_in_aws": facts["state"] != "running" and _left_in_aws(run),
    }


def _left_in_aws(run: "Run") -> bool:
    if not run.aws.is_dir():
        return False
    from benchgate.aws import journal

    return bool(journal.unremoved(run))


def _sandboxes(run: "Run") -> list[str]:
    from benchgate.harbor import leftovers

    return leftovers.find(run)


def _print(run: "Run", *, as_json: bool, answered: str | None = None) -> None:
    """Print a run's status. `answered` says what an answer did, where the run's state does not show it."""
    from benchgate.util.money import show_usd

    facts = _status(run)
    if as_json:
        output.emit(facts)
        return
    if answered:
        output.result(answered)
        return
    lines = [f"{run.id}: {facts['state']}. {facts['reason'] or ''}", f"Folder: {run.location}"]
    if facts["progress"]:
        from benchgate.cli import progress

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


def status(
    name: Annotated[
        str | None, typer.Argument(metavar="[RUN]", help="A run's id, folder or URL; or a spec or an output.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show one run, or list them all.

    Example: benchgate status
    """
    from benchgate.runs import registry
    from benchgate.util.money import show_usd

    runs = _runs_in(name) if name else registry.known()
    if name and runs is None:
        _show(_find(name), as_json=as_json)
        return
    facts = list(_statuses(runs or []))
    if not name:
        from benchgate.cli import on_server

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


def _show(run: "Run | ServerRun", *, as_json: bool) -> None:
    from benchgate.runs.folder import Run

    if isinstance(run, Run):
        _print(run, as_json=as_json)
    else:
        from benchgate.cli import on_server

        on_server.show(run, as_json=as_json)


def _statuses(runs: "list[Run]") -> Iterator["Json"]:
    from benchgate.store.base import StoreError

    for run in runs:
        try:
            yield _status(run)
        except StoreError as error:  # one bucket must not hide the other runs
            output.say(f"Run {run.id} is left out. {error}", level="warning")


def _runs_in(name: str) -> "list[Run] | None":
    """List the runs of a spec, or under an output folder or bucket. For any other name, return None."""
    from benchgate.runs import registry
    from benchgate.runs.folder import Run
    from benchgate.store import location

    path = location.folder_of(name)
    if path.is_file():
        from benchgate.operations import specs

        return registry.runs_of(specs.named(path))
    return None if Run(path).exists else registry.under(path) or None


def _find(name: str) -> "Run | ServerRun":
    """Find a run's own record, or else what Prefect shows of it."""
    from benchgate.runs import registry
    from benchgate.runs.mirrored_files import Part
    from benchgate.store.base import StoreError

    try:
        return registry.find(name, Part.SUMMARY)
    except (BadInput, StoreError):
        from benchgate.cli import on_server

        if run := on_server.find(name):
            return run
        raise


def _question(run: "Run") -> "Question":
    if not (question := run.question()):
        raise NotApproved(f"Run {run.id} is not waiting for an answer. It is {run.state()['state']}.")
    return question


def _until_taken(run: "Run", question: "Question") -> None:
    """Wait until the run has taken the answer.

    A paused flow takes its answer within moments. A suspended one must wait for a worker.
    """
    deadline = time.monotonic() + (0 if question["suspended"] else 60)
    while time.monotonic() < deadline and run.is_asking(question):
        time.sleep(0.1)


def approve(
    name: RunName,
    digest: Annotated[
        str | None,
        typer.Argument(metavar="[DIGEST]", help="Without it, the plan is shown and you are asked."),
    ] = None,
    digest_option: Annotated[str | None, typer.Option("--digest", "--approve", hidden=True)] = None,
    standing: Annotated[
        bool, typer.Option("--standing", help="RUN is a spec: approve its digest for scheduled sweeps.")
    ] = False,
    runs_allowed: Annotated[
        int | None, typer.Option("--runs", min=1, help="With --standing: how many runs.")
    ] = None,
    total: Annotated[
        str | None, typer.Option(metavar="DOLLARS", help="With --standing: the most for all of them.")
    ] = None,
    until: Annotated[
        datetime | None, typer.Option(formats=["%Y-%m-%d"], help="With --standing: the last day, in UTC.")
    ] = None,
    approver: Name = None,
    as_json: AsJson = False,
) -> None:
    """Approve a run that is waiting at the gate, or a sweep in advance.

    Example: benchgate approve 20261225-120000-3f9a1c 5d41402abc4b
    """
    from benchgate.cli import on_server
    from benchgate.runs.folder import Run

    code = digest or digest_option
    if standing:
        if not (code and runs_allowed and total and until):
            raise BadInput(
                "A standing approval needs a spec, its digest (from "
                "`benchgate plan`), --runs, --total and --until."
            )
        _stand(Path(name), code, runs_allowed, total, until, approver or user(), as_json=as_json)
        return
    run = _find(name)
    if isinstance(run, Run):
        _approve(run, code, approver, as_json=as_json)
    else:
        on_server.answer(run, code=code, reject=False, approver=approver or user(), as_json=as_json)


def _approve(run: "Run", code: str | None, approver: str | None, *, as_json: bool) -> None:
    from benchgate.cli import asking
    from benchgate.runs import approval
    from benchgate.runs.plan import Plan

    answered = None
    try:
        question, before = _question(run), len(approval.history(run))
        if code and not Plan.model_validate(question["plan"]).answers_to(code):
            raise NotApproved(
                "That is not the digest of this plan, so the run still waits. "
                f"`benchgate approve {run.id}` shows the plan."
            )
        if code:
            asking.send(question, code=code, approver=approver or user())
        elif not asking.is_terminal():
            raise NotApproved(
                f"There is no terminal to ask in. Read {run.plan.with_suffix('.md')}, and give its digest."
            )
        elif not asking.ask(run, question | {"number": 0}, approver=approver):
            raise NotApproved("Not approved here.")
        _until_taken(run, question)
        if not question["suspended"] and len(approval.history(run)) == before:
            raise NotApproved(run.state()["reason"] or "The run did not take the approval.")
        if question["suspended"]:
            answered = f"{run.id}: approved. A worker will start it. Follow it: benchgate status {run.id}"
    finally:
        _print(run, as_json=as_json, answered=answered)


def _stand(
    spec: Path, digest: str, runs: int, total: str, until: datetime, approver: str, *, as_json: bool
) -> None:
    from benchgate.infra import plans
    from benchgate.lifecycle import standing
    from benchgate.operations import specs
    from benchgate.util import money

    trusting.confirm(spec, trusted=False)
    dollars, plan = money.from_option("--total", total), plans.for_run(spec.absolute(), dry_run=False)
    if not plan.answers_to(digest):
        raise NotApproved(f"That is not the digest of this plan. Read it again: benchgate plan {spec}")
    granted = standing.grant(
        specs.named(spec), plan, runs=runs, total=money.micro(dollars), until=until.date(), approver=approver
    )
    if as_json:
        output.emit(granted)
    else:
        output.result(
            f"Sweeps of {plan.digest[:12]} may run {count(runs, 'time')}, "
            f"for {money.show_usd(dollars)} in all, until {until.date()}."
        )


def reject(name: RunName, approver: Name = None, as_json: AsJson = False) -> None:
    """Reject a run that is waiting at the gate.

    Example: benchgate reject 20261225-120000-3f9a1c
    """
    from benchgate.cli import asking, on_server
    from benchgate.runs.folder import Run

    run = _find(name)
    if not isinstance(run, Run):
        on_server.answer(run, code=None, reject=True, approver=approver or user(), as_json=as_json)
        return
    answered = None
    try:
        asking.send(question := _question(run), code=None, approver=approver or user())
        _until_taken(run, question)
        if (action := question["plan"]["action"]) != "run":
            answered = f"{run.id}: the plan to {action} it was rejected. The run is as it was."
    finally:
        _print(run, as_json=as_json, answered=answered)


def stop(name: RunName, as_json: AsJson = False) -> None:
    """Stop a run so that it can be resumed, and remove any sandbox that it left.

    Example: benchgate stop 20261225-120000-3f9a1c
    """
    from benchgate.cli import on_server
    from benchgate.harbor import leftovers
    from benchgate.runs.folder import Run
    from benchgate.store import lease

    run = _find(name)
    if run.question():
        reject(name, as_json=as_json)
        return
    if not isinstance(run, Run):
        on_server.stop(run, STOP_SECONDS, as_json=as_json)
        return
    deadline = time.monotonic() + STOP_SECONDS + (lease.seconds() if run.working_copy else 0)
    while run.is_owned():
        run.request_stop()
        if time.monotonic() > deadline:
            raise BenchgateError(
                f"Run {run.id} has been asked to stop, and has not yet. See `benchgate status`."
            )
        time.sleep(0.2)
    with run.owned(), run.children_gone():
        for project in leftovers.remove(run):
            output.say(f"Removed the sandbox {project}.")
    _print(run, as_json=as_json)


def _is_resumable(run: "Run") -> bool:
    from benchgate import workloads
    from benchgate.lifecycle import run_status

    plan = run_status.last_spending_plan(run)
    return plan is not None and workloads.get(plan.workload).resumable
