"""Run a flow in this process: give it a Prefect server, answer its gate, and print how it ended."""

import os
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import typer

from benchgate.cli import asking, output, progress
from benchgate.errors import BadInput, BenchgateError, NotApproved
from benchgate.infra import plans
from benchgate.infra.prefect import server
from benchgate.infra.prefect.hooks import CliHooks, attending
from benchgate.lifecycle import run_status
from benchgate.operations.specs import load
from benchgate.runs import approval, plan_view
from benchgate.runs.folder import STATES, Run
from benchgate.runs.plan import Plan
from benchgate.util import files, money
from benchgate.util.files import Json

_REPORT_ONLY = ("format", "title", "rule", "spend", "history", "provenance", "tables", "scored", "resumable")


@dataclass(frozen=True)
class Answering:
    """How the gate will be answered: in the terminal, unless one of these says otherwise."""

    digest: str | None = None
    again: bool = False
    wait: bool = False
    free: bool = False
    """The demo's own plan, which costs nothing."""


def through_gate(
    make_plan: Callable[[], Plan],
    start_flow: Callable[[], Any],
    how: Answering,
    *,
    run: Run | None = None,
    run_id: str | None = None,
) -> CliHooks:
    beside = CliHooks(
        run=run,
        run_id=run_id,
        first_use_only=bool(how.digest) and not how.again,
        answered=bool(how.digest or how.free),
        on_event=lambda text, level, facts: output.say(text, level=level, facts=facts),
        on_progress=progress.Display(),
    )
    beside.on_question = lambda run, question: threading.Thread(
        target=_answer, args=(run, question, how), daemon=True
    ).start()
    if "--debug" not in sys.argv:
        os.environ["PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL"] = "CRITICAL"
    try:
        wait_for_server = server.connect()
        beside.plan = make_plan()
        check_digest(beside.plan, how)
        attending.set(beside)
        wait_for_server()
        try:
            start_flow()
            if not beside.done:
                raise beside.crash or BenchgateError("Prefect ended the flow before it was done.")
        except Exception:
            if not beside.done:  # once the flow is done, only Prefect's bookkeeping can have failed
                raise
        finally:
            _flush_prefect()
    except NotApproved as error:
        beside.error = error
    except BadInput:
        raise
    except Exception as error:
        if "--debug" in sys.argv:
            raise
        beside.error = (
            error
            if isinstance(error, BenchgateError)
            else BenchgateError(f"Unexpected {type(error).__name__}: {error}")
        )
    if isinstance(beside.error, BadInput):
        raise beside.error
    return beside


def flow(workload: str, action: str) -> Any:
    from benchgate.flows import catalog  # it imports Prefect, which must wait for the server's address

    return catalog.flow(workload, action)


def run_spec(spec: Path, how: Answering, *, as_json: bool, run_id: str | None = None) -> None:
    def start_flow() -> None:
        flow(load(spec).workload, "run")(str(spec), return_state=True)

    # Whoever has a digest has had its plan, and with it the harness's dry run.
    make_plan = partial(plans.for_run, spec, dry_run=how.digest is None)
    beside = through_gate(make_plan, start_flow, how, run_id=run_id)
    finish(beside.run, beside.plan, beside.error, as_json=as_json)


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


def _answer(run: Run, question: Json, how: Answering) -> None:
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
            asking.send(question, code=how.digest, approver=asking.user())
    except Exception as error:
        output.fail(error)


def _flush_prefect() -> None:
    from benchgate.infra.prefect import (
        internals,  # it imports Prefect, which must wait for the server's address
    )

    internals.flush()


def finish(run: Run | None, plan: Plan | None, error: BenchgateError | None, *, as_json: bool) -> None:
    from benchgate.lifecycle import finish_run
    from benchgate.report import render

    code = error.exit_code if error else 0
    ending: Json = (
        run_status.of(run)
        if run and run.exists
        else {"run_id": None, "run_dir": None, "spend_usd": 0, "report": None}
    )
    ready = not error and ending.get("state") == finish_run.READY
    ending |= {} if ready else {"state": STATES[code], "reason": error and str(error)}
    ending |= {"exit_code": code, "digest": plan and plan.digest}
    if plan and plan.terms.resume:
        ending["remaining"] = plan.terms.resume.remaining if code == 3 else None
    figures = files.read_json(run.report / "report.json") if run and ending["report"] and code != 3 else None
    if as_json:
        output.emit(
            {key: value for key, value in (figures or {}).items() if key not in _REPORT_ONLY} | ending
        )
    elif figures:
        output.show(render.terminal(figures))
        output.result(f"\nReport: {ending['report']}")
    if ready:
        output.say(ending["reason"])
    if error:
        output.fail(error)
    if run and figures and error:
        output.say(f"Spent: {money.show_usd(ending['spend_usd'])}." + _next_step(run, figures, error))
    raise typer.Exit(code)


def _next_step(run: Run, figures: Json, error: BenchgateError) -> str:
    if not figures.get("resumable", True):
        return ""
    if any(not route["complete"] for route in figures["routes"]):
        return f" To continue: {run.resume_command}" + (
            " --ceiling DOLLARS" if getattr(error, "cause", "") == "ceiling" else ""
        )
    if any(route.get("faults", {}).get("unknown_trials") for route in figures["routes"]):
        return f" To repeat the trials that faults decided: {run.resume_command} --rerun-faults"
    return ""
