"""Act on a run through Prefect alone, where this machine cannot see the run's own record."""

import time
from typing import TYPE_CHECKING

from benchgate.cli import asking, output
from benchgate.errors import BenchgateError, NotApproved
from benchgate.infra.prefect import server
from benchgate.meter.ledger import UNSEEN
from benchgate.runs.folder import STATES
from benchgate.runs.plan import Plan
from benchgate.util.files import Json

if TYPE_CHECKING:
    from benchgate.infra.prefect.lookup import ServerRun


def find(name: str) -> "ServerRun | None":
    if "/" in name or not server.is_shared():
        return None
    server.connect()()
    from benchgate.infra.prefect import lookup

    return lookup.find(name)


def listed() -> list[Json]:
    """List the server's runs with the keys of `status`, less what would take a request for each."""
    if not server.is_shared():
        return []
    try:
        server.connect()()
        from benchgate.infra.prefect import lookup

        return [_status(run) for run in lookup.listed()]
    except BenchgateError as error:
        output.say(f"Only this machine's runs are listed. {error}", level="warning")
        return []


def _status(run: "ServerRun") -> Json:
    return {
        "run_id": run.id,
        "run_dir": run.location,
        "state": run.state,
        "reason": run.reason,
        "exit_code": next((code for code, state in STATES.items() if state == run.state), None),
        **UNSEEN,
        "ceiling_usd": None,
        "report": None,
        "digest": None,
        "progress": None,
        "sandboxes_left": [],
        "left_in_aws": None,
    }


def show(run: "ServerRun", *, as_json: bool) -> None:
    question = run.question()
    text = run.latest_text()
    if as_json:
        digest = question and question["plan"]["digest"]
        output.emit(_status(run) | {"digest": digest, "link": run.link, "text": text})
        return
    lines = [
        f"{run.id}: {run.state}. {run.reason or ''}",
        f"Its record, which is out of reach: {run.location}",
    ]
    if question:
        lines.append(f"To read the plan and answer: benchgate approve {run.id}")
    output.result("\n".join(filter(None, [*lines, run.link, text])))


def answer(run: "ServerRun", *, code: str | None, reject: bool, approver: str, as_json: bool) -> None:
    question = run.question()
    if not question:
        raise NotApproved(f"Run {run.id} is not waiting for an answer. It is {run.state}.")
    if code and not Plan.model_validate(question["plan"]).answers_to(code):
        raise NotApproved("That is not the digest of this plan, so the run still waits.")
    if reject:
        asking.send(question, code=None, approver=approver)
    else:
        asking.approve(run, question, code=code, approver=approver, plan_place=question["plan_link"])
    if as_json:
        show(run.again(), as_json=True)
    else:
        output.result(
            f"{run.id}: {'rejected' if reject else 'approved'}. Follow it: benchgate status {run.id}"
        )


def stop(run: "ServerRun", seconds: float, *, as_json: bool) -> None:
    if run.state == "running":
        run.cancel()
    deadline = time.monotonic() + seconds
    while run.state == "running":
        if time.monotonic() > deadline:
            raise BenchgateError(f"Run {run.id} has been asked to stop, and has not yet. See {run.link}")
        time.sleep(1)
        run = run.again()
    show(run, as_json=as_json)
