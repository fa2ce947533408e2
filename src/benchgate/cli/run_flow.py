"""Run a flow in this process: give it a Prefect server, answer its gate, and print how it ended."""

import os
import sys
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, cast

import typer

from benchgate.cli import asking, output, progress
from benchgate.errors import BadInput, BenchgateError, NotApproved
from benchgate.halt import Halt
from benchgate.infra import plans
from benchgate.infra.prefect import hooks, server
from benchgate.lifecycle import run_status
from benchgate.operations.specs import load
from benchgate.report import render
from benchgate.results import history
from benchgate.results.figures import Report
from benchgate.runs import approval, plan_view
from benchgate.runs.folder import STATES, Question, Run
from benchgate.runs.plan import Plan
from benchgate.store.base import StoreError
from benchgate.util import money
from benchgate.util.users import user

_REPORT_ONLY = ("format", "title", "rule", "spend", "history", "provenance", "tables", "scored", "resumable")


@dataclass(frozen=True)
class Answering:
    """How the gate will be answered: in the terminal, unless one of these says otherwise."""

    digest: str | None = None
    again: bool = False
    wait: bool = False
    free: bool = False
    """The demo's own plan, which costs nothing."""
    in_advance: bool = False
    """An upload that was approved with its run."""


@dataclass
class FlowResult:
    run: Run | None = None
    plan: Plan | None = None
    error: BenchgateError | None = None


def through_gate(
    make_plan: Callable[[], Plan],
    start_flow: Callable[[], Any],
    how: Answering,
    *,
    run: Run | None = None,
    run_id: str | None = None,
) -> FlowResult:
    """Make the plan while the server starts, and run the flow. Only a `BadInput` is raised."""
    result = FlowResult(run)
    if "--debug" not in sys.argv:
        os.environ["PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL"] = "CRITICAL"
    try:
        wait_for_server = server.connect()
        result.plan = make_plan()
        check_digest(result.plan, how)
        wait_for_server()
        _run_to_its_end(start_flow, result, how, run_id)
    except BadInput:
        raise
    except BenchgateError as error:
        result.error = error
    except Exception as error:
        if "--debug" in sys.argv:
            raise
        result.error = BenchgateError(f"Unexpected {type(error).__name__}: {error}")
    return result


def offer(
    run: Run, plan: Plan, start_flow: Callable[[], Any], how: Answering, *, as_json: bool
) -> BenchgateError | None:
    """Take a plan to resume or upload a run through the gate, and return the error that ended it.

    If nobody can answer, the plan is only shown.
    """
    if how.digest or how.wait or how.in_advance or asking.is_terminal():
        return through_gate(lambda: plan, start_flow, how, run=run).error
    output.show(plan_view.terminal(plan), stderr=as_json)
    action = "resumed" if plan.action == "resume" else "uploaded"
    return NotApproved(f"Nothing was {action}. To approve this, add: --approve {plan.digest[:12]}")


def _run_to_its_end(
    start_flow: Callable[[], Any], result: FlowResult, how: Answering, run_id: str | None
) -> None:
    """Run the flow with our hooks, and raise the error that ended it."""
    from benchgate.infra.prefect import internals  # it imports Prefect, which needs the server's address

    def on_run(run: Run) -> None:
        result.run = run

    def on_question(run: Run, question: Question) -> None:
        threading.Thread(target=_answer, args=(run, question, how), daemon=True).start()

    endings: list[Exception | None] = []
    own = hooks.CliHooks(
        plan=result.plan,
        run_id=run_id,
        first_use_only=bool(how.digest) and not how.again,
        answered=bool(how.digest or how.free),
        on_run=on_run,
        on_question=on_question,
        on_progress=progress.Display(),
        on_event=lambda text, level, facts: output.say(text, level=level, facts=facts),
        on_end=endings.append,
    )
    try:
        with hooks.installed(own):
            start_flow()
    except Exception:
        if not endings:  # once the flow has ended, only Prefect's bookkeeping can have failed
            raise
    finally:
        internals.flush()
    if not endings:
        raise BenchgateError("Prefect ended the flow before it was done.")
    if error := endings[-1]:
        raise error


def flow(workload: str, action: str) -> Any:
    from benchgate.flows import catalog  # it imports Prefect, which must wait for the server's address

    return catalog.flow(workload, action)


def run_spec(spec: Path, how: Answering, *, as_json: bool, run_id: str | None = None) -> None:
    def start_flow() -> None:
        flow(load(spec).workload, "run")(str(spec), return_state=True)

    # Whoever has a digest has had its plan, and with it the harness's dry run.
    make_plan = partial(plans.for_run, spec, dry_run=how.digest is None)
    result = through_gate(make_plan, start_flow, how, run_id=run_id)
    finish(result.run, result.plan, result.error, as_json=as_json)


def check_digest(plan: Plan, how: Answering) -> None:
    if how.digest is None:
        return
    if not plan.answers_to(how.digest):
        raise NotApproved(
            "That is not the digest of this plan: something has changed "
            "since it was made. Nothing was spent. Read the plan again."
        )
    if not how.again:
        approval.refuse_if_spent(plan)


def _answer(run: Run, question: Question, how: Answering) -> None:
    plan = Plan.model_validate(question["plan"])
    try:
        if not (how.digest or how.free or how.wait):
            asking.ask(run, question)
            return
        if not question["number"]:
            output.show(plan_view.terminal(plan), stderr=True)
        if how.wait:
            output.say(f"Waiting for: benchgate approve {run.id} {plan.digest[:12]}")
        elif how.free:
            output.say("There is no terminal to ask, so the demo approves its own free plan.")
            asking.send(question, code=plan.digest, approver="the demo")
        else:
            asking.send(question, code=how.digest, approver=user())
    except Exception as error:
        output.fail(error)


def finish(run: Run | None, plan: Plan | None, error: BenchgateError | None, *, as_json: bool) -> None:
    """Print how the run ended, and exit with its code."""
    ending = _ending(run, plan, error)
    has_report = run and ending["report"] and not isinstance(error, NotApproved)
    figures = history.stored_report(run) if run and has_report else None
    if as_json:
        output.emit({**{k: v for k, v in (figures or {}).items() if k not in _REPORT_ONLY}, **ending})
    elif figures:
        if history.is_current(figures):
            output.show(render.terminal(figures))
        output.result(f"\nReport: {ending['report']}")
    if ending["state"] == "ready":
        output.say(str(ending["reason"]))
    if error:
        output.fail(error)
    if run and figures and error:
        output.say(f"Spent: {money.show_usd(ending['spend_usd'])}." + _next_step(run, figures, error))
    raise typer.Exit(ending["exit_code"])


def _known_of(run: Run | None) -> Mapping[str, object]:
    if not (run and run.exists):
        return {"run_id": None, "run_dir": None, "spend_usd": 0, "report": None}
    try:
        return run_status.of(run)
    except StoreError:  # which must not hide why the run ended
        return {"run_id": run.id, "run_dir": run.location, "spend_usd": None, "report": None}


def _ending(run: Run | None, plan: Plan | None, error: BenchgateError | None) -> run_status.Ending:
    code = error.exit_code if error else 0
    ending = cast(run_status.Ending, {**_known_of(run), "exit_code": code, "digest": plan and plan.digest})
    if error or ending.get("state") != "ready":
        ending["state"], ending["reason"] = STATES[code], str(error) if error else None
    if plan and plan.terms.resume:
        ending["remaining"] = plan.terms.resume.remaining if isinstance(error, NotApproved) else None
    return ending


def _next_step(run: Run, figures: Report, error: BenchgateError) -> str:
    if not figures.get("resumable", True):
        return ""
    if isinstance(error, Halt) and error.cause == "ceiling" and figures["spend"]:
        ceiling = figures["spend"]["ceiling_usd"] or 0
        enough = max(figures.get("ceiling_to_finish_usd") or 0, money.rounded_up(1.25 * ceiling))
        return f" To continue: {run.resume_command} --ceiling {enough:.10g}"
    if figures.get("ceiling_to_finish_usd") or any(not route["complete"] for route in figures["routes"]):
        return f" To continue: {run.resume_command}"
    if any(route.get("faults", {}).get("unknown_trials") for route in figures["routes"]):
        return f" To repeat the trials that faults decided: {run.resume_command} --rerun-faults"
    return ""
