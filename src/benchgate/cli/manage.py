"""The commands that act on a run from another terminal."""

import time
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from benchgate.cli import asking, on_server, output, trusting
from benchgate.cli.arguments import RunName
from benchgate.cli.output import AsJson
from benchgate.cli.status import find, print_status
from benchgate.errors import BadInput, BenchgateError, NotApproved
from benchgate.harbor import leftovers
from benchgate.infra import plans
from benchgate.lifecycle import standing
from benchgate.operations import specs
from benchgate.runs import approval
from benchgate.runs.folder import Question, Run
from benchgate.runs.plan import Plan
from benchgate.store import lease
from benchgate.util import money
from benchgate.util.markup import count
from benchgate.util.users import user

Name = Annotated[str | None, typer.Option("--name", help="Who is answering. By default, your user name.")]
STOP_SECONDS = 90


def _question(run: Run) -> Question:
    if not (question := run.question()):
        raise NotApproved(f"Run {run.id} is not waiting for an answer. It is {run.state()['state']}.")
    return question


def _until_taken(run: Run, question: Question) -> None:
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
    code = digest or digest_option
    if standing:
        if not (code and runs_allowed and total and until):
            raise BadInput(
                "A standing approval needs a spec, its digest (from "
                "`benchgate plan`), --runs, --total and --until."
            )
        _stand(Path(name), code, runs_allowed, total, until, approver or user(), as_json=as_json)
        return
    run = find(name)
    if isinstance(run, Run):
        _approve(run, code, approver or user(), as_json=as_json)
    else:
        on_server.answer(run, code=code, reject=False, approver=approver or user(), as_json=as_json)


def _approve(run: Run, code: str | None, approver: str, *, as_json: bool) -> None:
    answered = None
    try:
        question, before = _question(run), len(approval.history(run))
        if code and not Plan.model_validate(question["plan"]).answers_to(code):
            raise NotApproved(
                "That is not the digest of this plan, so the run still waits. "
                f"`benchgate approve {run.id}` shows the plan."
            )
        plan_file = str(run.plan.with_suffix(".md"))
        asking.approve(run, question, code=code, approver=approver, plan_place=plan_file)
        _until_taken(run, question)
        if not question["suspended"] and len(approval.history(run)) == before:
            raise NotApproved(run.state()["reason"] or "The run did not take the approval.")
        if question["suspended"]:
            answered = f"{run.id}: approved. A worker will start it. Follow it: benchgate status {run.id}"
    finally:
        print_status(run, as_json=as_json, answered=answered)


def _stand(
    spec: Path, digest: str, runs: int, total: str, until: datetime, approver: str, *, as_json: bool
) -> None:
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
    run = find(name)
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
        print_status(run, as_json=as_json, answered=answered)


def stop(name: RunName, as_json: AsJson = False) -> None:
    """Stop a run so that it can be resumed, and remove any sandbox that it left.

    Example: benchgate stop 20261225-120000-3f9a1c
    """
    run = find(name)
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
    print_status(run, as_json=as_json)
