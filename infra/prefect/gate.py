"""The gate: one Prefect pause, which the terminal, `--approve`, `benchgate approve` and the UI all answer."""

import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from typing import Literal, cast
from uuid import UUID

from prefect import get_run_logger, runtime
from prefect.artifacts import create_markdown_artifact
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.responses import SetStateStatus
from prefect.exceptions import FlowPauseTimeout, Pause, PrefectHTTPStatusError
from prefect.flow_runs import pause_flow_run, suspend_flow_run
from prefect.input import RunInput
from prefect.settings import get_current_settings
from prefect.states import Cancelled
from pydantic import Field, ValidationError

from benchgate.errors import BenchgateError, NotApproved
from benchgate.infra.prefect import announce, events, flow_runs, hooks, server
from benchgate.infra.prefect.flow_runs import run_link
from benchgate.runs import approval, plan_view, registry
from benchgate.runs.approval import Approval
from benchgate.runs.folder import Question, Run, ended
from benchgate.runs.plan import Plan
from benchgate.store.location import folder_of, is_url
from benchgate.util import files, money
from benchgate.util.logs import log
from benchgate.util.markup import markdown


class GateAnswer(RunInput):
    # Every field has a default, so an empty form resumes the flow. Only the plan's code approves it.
    code: str = Field(default="", description="To approve, type the six characters shown above.")
    decision: Literal["approve", "reject"] = Field(
        default="approve", description="To end the run instead, choose reject."
    )
    approver: str = Field(default="", description="Your name, for the record. Nothing checks it.")

    @property
    def by(self) -> str:
        return self.approver.strip() or "someone in the Prefect UI"


@contextmanager
def passed(
    run: Run,
    plan: Plan,
    resolve: Callable[[], Plan],
    *,
    until: datetime | None = None,
    in_advance: Callable[[Plan], str | None] = lambda _: None,
) -> Iterator[Approval]:
    """Own the run's folder, ask, and yield the approval.

    `resolve` makes the plan afresh, just before spending. `until` replaces the plan's own deadline
    for an answer, and `in_advance` names a person who has given it already.
    """
    hooks.current().on_run(run)
    flow_runs.name_flow_run(run)
    flow_runs.remember_location(run)
    approval.refuse_if_claimed(run, runtime.flow_run.id)
    if plan.action == "resume":
        registry.refuse_copy(run)
    with run.owned():
        if (waiting := run.question()) and waiting["flow_run"] != runtime.flow_run.id:
            raise NotApproved(f"Run {run.id} is waiting for another answer. `benchgate reject` ends that.")
        try:
            approver = None if run.question_file.exists() else in_advance(plan)
            was_in_advance = bool(approver)
            if approver:
                approved = plan  # resolved a moment ago, by this same process
                _publish(run, plan)
            else:
                approved, approver = _until_answered(run, plan, resolve, until)
            granted = approval.claim(
                run,
                approved,
                flow_run=runtime.flow_run.id,
                approver=approver,
                in_advance=was_in_advance,
                first_use_only=hooks.current().first_use_only,
            )
        except Pause:
            raise
        except BaseException as error:
            if not approval.history(run):
                if isinstance(error, BenchgateError):
                    run.update(**ended(error.exit_code, str(error)))
                else:
                    run.update(**ended(NotApproved.exit_code, "Its process ended at the gate."))
            run.question_file.unlink(missing_ok=True)
            raise
        run.stop_request.unlink(missing_ok=True)
        if approved.action != "publish":
            run.update(state="running", exit_code=None, reason=None)
        run.question_file.unlink(missing_ok=True)
        run.save()
        log.info("Approved", digest=approved.digest[:12], by=approver)
        events.emit(
            "run.approved",
            run,
            f"Approved by {approver}, for up to {money.show(approved.budget.ceiling)}.",
            digest=approved.digest,
            approver=approver,
            ceiling_usd=money.usd(approved.budget.ceiling),
        )
        yield granted


def _until_answered(
    run: Run, plan: Plan, resolve: Callable[[], Plan], until: datetime | None
) -> tuple[Plan, str]:
    # A suspended flow starts again from the top, and finds here the question that it had asked.
    question = run.last_question()
    if not question or question["asker"] != _asker():
        question = _ask(
            run, plan, number=0, remarks=[], expires_at=until.astimezone(UTC).isoformat() if until else None
        )
    while True:
        shown = Plan.model_validate(question["plan"])
        answer = _wait(run, question, shown)
        if answer and answer.decision == "reject":
            raise NotApproved(_rejection(answer))
        if not answer or not shown.answers_to(answer.code):
            plan, remarks = shown, ["That is not this plan's code, so nothing was approved."]
        else:
            try:
                plan = resolve()
            except BenchgateError as error:
                reason = f"The plan that was approved no longer holds, so nothing was spent. {error}"
                announce.announce(run, shown, "could not be planned", reason, run_link())
                raise NotApproved(reason) from None
            if plan.digest == shown.digest:
                return shown.model_copy(update={"terms": plan.terms}), answer.by  # with this machine's paths
            remarks = [
                "The terms changed after the plan was shown, so nothing was spent:",
                *plan.changes_since(shown),
            ]
            if not question["suspended"]:
                raise NotApproved("\n  ".join(remarks))
        question = _ask(
            run, plan, number=question["number"] + 1, remarks=remarks, expires_at=question["expires_at"]
        )


def _rejection(answer: GateAnswer) -> str:
    return f"Rejected by {answer.by}. Nothing was spent."


def _asker() -> str:
    """Identify this try of the flow run.

    A retry raises the run count, so it never finds the answer that an earlier try was given.
    """
    return f"{runtime.flow_run.id}-{runtime.flow_run.run_count}"


def _publish(run: Run, plan: Plan) -> str:
    """Put the plan in the run's folder and in Prefect, and return its link."""
    text = plan_view.as_markdown(plan)
    if plan.action == "run":
        files.write_json(run.plan, plan.as_json())
        files.write_text(run.plan.with_suffix(".md"), text)
    artifact = create_markdown_artifact(text, key="plan", description=f"Digest {plan.digest}")
    return flow_runs.ui_link(f"artifacts/artifact/{artifact}")


def _ask(run: Run, plan: Plan, *, number: int, remarks: list[str], expires_at: str | None) -> Question:
    question: Question = {
        "asker": _asker(),
        "number": number,
        "key": f"gate-{runtime.flow_run.run_count}-{len(approval.history(run))}-{number}",
        "api_url": str(get_current_settings().api.url),
        "flow_run": runtime.flow_run.id,
        "suspended": runtime.deployment.id is not None,
        "expires_at": expires_at
        or (datetime.now(UTC) + timedelta(seconds=plan.approval_timeout_sec)).isoformat(),
        "remarks": remarks,
        "plan": plan.as_json(),
        "plan_link": _publish(run, plan),
        "run_link": run_link(),
        "run_dir": run.location,
        "request": f"The spec {registry.spec_of(run).name}, started by {flow_runs.requester()}.",
    }
    files.write_json(run.question_file, question)
    run.save()
    flow_runs.share_question(question)
    hooks.current().on_question(run, question)
    get_run_logger().info(f"Waiting for approval. {_where_to_answer(run, 'at the top of this page')}")
    lines = [*remarks, f"{plan.title}, for up to {money.show(plan.budget.ceiling)}."]
    lines.append(question["request"])
    lines += [f"Warning: {warning}" for warning in plan.warnings]
    lines.append(_where_to_answer(run, "on the page below"))
    events.emit("run.waiting", run, "\n".join(lines), digest=plan.digest)
    announce.announce(run, plan, "needs approval", "\n".join(lines), run_link())
    return question


def _where_to_answer(run: Run, page: str) -> str:
    command = f"run `benchgate approve {run.id}` on {socket.gethostname()}"
    if run.working_copy:
        command = f"run `{run.command('approve')}`"
    if not server.has_ui():
        return f"To answer, {command}."
    return f"To answer, open the three-dot menu {page}, choose Resume and type the code. Or {command}."


def _wait(run: Run, question: Question, shown: Plan) -> GateAnswer | None:
    """Wait for the answer. A deployed run suspends and holds no process. Any other can only pause."""
    description = plan_view.dialog(shown, link=question["plan_link"], remarks=question["remarks"])
    if "request" in question:
        description = f"{markdown(question['request'])}\n\n{description}"
    form = GateAnswer.with_initial_data(description=description)
    seconds = max(
        round((datetime.fromisoformat(question["expires_at"]) - datetime.now(UTC)).total_seconds()), 1
    )
    try:
        if question["suspended"]:
            return suspend_flow_run(wait_for_input=form, timeout=seconds, key=question["key"])
        poll = cast(int, 0.1 if hooks.current().answered else 1)  # Prefect only sleeps for it
        return pause_flow_run(wait_for_input=form, timeout=seconds, poll_interval=poll, key=question["key"])
    except FlowPauseTimeout:
        announce.announce(run, shown, "expired", "Nobody answered in time.", run_link())
        raise NotApproved("Nobody answered in time. Nothing was spent.") from None
    except ValidationError:  # also when the run was forced to Running with no answer
        return None


def answer(question: Question, given: GateAnswer) -> None:
    """Answer the pause from any thread or process. Of several answers at once, Prefect takes one."""
    api = get_current_settings().api
    auth, key = (secret.get_secret_value() if secret else None for secret in (api.auth_string, api.key))
    folder = Run(folder_of(question["run_dir"]))
    run = folder if folder.exists else None  # whoever answers may have only the server's address
    deadline = time.monotonic() + 60
    with SyncPrefectClient(_api_url(question), auth_string=auth, api_key=key) as client:
        while time.monotonic() < deadline:
            flow_run = client.read_flow_run(UUID(question["flow_run"]))
            state = flow_run.state
            if state and state.is_paused() and state.state_details.pause_key == question["key"]:
                keys = state.state_details.run_input_keyset or {}
                try:  # the form is saved just after the state turns
                    client.read_flow_run_input(flow_run.id, keys["schema"])
                except PrefectHTTPStatusError:
                    time.sleep(0.1)
                    continue
                if run and question["suspended"] and given.decision == "reject":
                    _decline(client, run, question, _rejection(given))
                    return
                result = client.resume_flow_run(flow_run.id, run_input=given.model_dump())
                if result.status == SetStateStatus.ACCEPT:
                    return
                break
            if state and state.is_final():  # cancelled or expired, with no process to tidy up
                if run:
                    flow_runs.withdraw_question(run, question["key"])
                break
            if question["key"] in (flow_run.empirical_policy.pause_keys or ()):
                break
            time.sleep(0.1)
    raise NotApproved(
        "The run is no longer asking this question: it has expired, or someone else has answered."
    )


def _api_url(question: Question) -> str:
    """For a run in a bucket, prefer this machine's address of the server. The worker's may be private."""
    own = get_current_settings().api.url
    return own if own and question["suspended"] and is_url(question["run_dir"]) else question["api_url"]


def _decline(client: SyncPrefectClient, run: Run, question: Question, reason: str) -> None:
    """End a suspended run here and now. Resuming it would need a worker, and a spec that still plans."""
    with run.owned(patience=30):  # the process that asked may still be on its way out
        if not run.is_asking(question):
            raise NotApproved("Someone else has answered this question.")
        client.set_flow_run_state(question["flow_run"], Cancelled(name="Declined", message=reason))
        if not approval.history(run):
            run.update(**ended(NotApproved.exit_code, reason))
        run.question_file.unlink()
