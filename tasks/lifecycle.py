"""The stages that every workload shares: opening a run, watching it, cleaning up and reporting."""

import base64
import contextvars
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import cast
from uuid import UUID

import httpx
import structlog
from prefect import get_client, runtime
from prefect.artifacts import create_markdown_artifact, create_progress_artifact, update_progress_artifact
from prefect.exceptions import Pause

from benchgate import __version__
from benchgate.benchmark import official
from benchgate.errors import BenchgateError, NotApproved
from benchgate.halt import Cause, Halt, StopSignal
from benchgate.infra.aws import planning
from benchgate.infra.prefect import announce, hooks, internals
from benchgate.infra.prefect.decorators import stage
from benchgate.lifecycle import finish_run
from benchgate.lifecycle.resume_plan import SET_BY_INSTALLS
from benchgate.operations import sources
from benchgate.report import charts, render
from benchgate.results.outcomes import Study
from benchgate.runs import installs, registry
from benchgate.runs.approval import Approval, is_claimed, latest_plan, was_paused
from benchgate.runs.folder import Run
from benchgate.runs.plan import Plan
from benchgate.session.live import Session
from benchgate.tasks import gate
from benchgate.util import files, money
from benchgate.util.files import Json
from benchgate.util.userfiles import read_text

PAUSED = "Paused in Prefect."
HANDOVER_SECONDS = 90

log = structlog.get_logger()


@stage("Inspect and plan")
def inspect(make: Callable[[], Plan]) -> Plan:
    """The command line has made its plan already, while Prefect was starting."""
    plan = hooks.current().plan or make()
    official.refuse_if_failing(plan)
    return plan


@stage("Install")
def install(session: Session, resolve: Callable[[], Plan]) -> None:
    """What an install reveals may change the terms, and new terms need a new approval."""
    installs.carry_out(session.approval)
    if changed := resolve().changes_since(session.approval.plan, ignore=(*SET_BY_INSTALLS, "resume")):
        lead = "The install is done, and shows that the terms differ. Nothing was spent. Plan again:"
        raise NotApproved("\n  ".join([lead, *changed]))


def open_run(spec: Path, plan: Plan) -> Run:
    """A suspended or retried flow run finds its own folder again."""
    flow_run = runtime.flow_run.id
    run = next(
        (run for run in registry.under(plan.output) if run.recorded().get("flow_run") == flow_run), None
    )
    if not run:
        gate.refuse_if_asked_elsewhere(plan.output)
        run = Run(plan.output / (hooks.current().run_id or registry.new_id()))
        run.update(
            state="waiting", version=__version__, spec=str(spec), flow_run=flow_run, created_at=files.now()
        )
    if not run.approvals.exists():
        files.write_text(run.spec, read_text(spec))
    run.register()
    return run


def paused_run() -> Run | None:
    """The run that this flow run was carrying when it was suspended, if Resume has started it again."""
    flow_run = runtime.flow_run.id
    for run in registry.known() if runtime.deployment.id else ():
        deadline = time.monotonic() + HANDOVER_SECONDS
        while is_claimed(run, flow_run) and run.is_owned() and time.monotonic() < deadline:
            run.stop_request.touch()  # Resume came before the first process had stopped
            time.sleep(0.2)
        if was_paused(run, flow_run):
            return run
    return None


@contextmanager
def spending(approval: Approval) -> Iterator[Session]:
    """However the block ends: stop everything, write the report, and record how it went."""
    run, stop_signal = approval.run, StopSignal()
    session, failure = Session(approval, stop_signal), None
    planning.attach(session)
    with stop_signal.on_signals():
        try:
            try:
                run.reserve_ending()
                with _progress(session):
                    yield session
            except BenchgateError as error:
                failure = error
            except OSError as error:
                failure = BenchgateError(f"{error.strerror or error}: {error.filename or run.folder}")
            with suppress(OSError):  # a full disk must not hide why the run stopped
                clean_up(session)
            internals.disconnect_if_server_is_gone()
            failure = write_report(run, collect(run), failure or planning.left_behind(run))
        except BaseException as error:  # a fault of ours, or Prefect refusing to run any more stages
            with suppress(OSError):
                session.close()
            cause: Cause = "harness" if isinstance(error, Exception) else "user"
            study = sources.of_run(run)
            done = bool(study.arms) and all(arm.complete for arm in study.arms)
            reason = PAUSED if isinstance(error, Pause) else f"It ended on {type(error).__name__}."
            _, failure = finish_run.record(run, study, failure or (None if done else Halt(cause, reason)))
            raise
        finally:
            if failure and run.recorded()["state"] == "running":
                with suppress(OSError):
                    run.record_ending(
                        stop_signal.halt if stop_signal.is_urgent and stop_signal.halt else failure
                    )
    if failure:
        raise failure


@stage("Clean up")
def clean_up(session: Session) -> None:
    session.close()


@stage("Collect the evidence")
def collect(run: Run) -> Study:
    return sources.of_run(run)


@stage("Write the report")
def write_report(run: Run, study: Study, failure: BenchgateError | None) -> BenchgateError | None:
    figures, failure = finish_run.record(run, study, failure)
    title, _, rest = render.as_markdown(figures).partition("\n## ")
    chart = (
        charts.score_against_cost(figures)
        .replace("currentColor", "#7b8494")
        .replace("<svg ", '<svg width="560" ')
    )
    picture = (
        f"![Score against cost](data:image/svg+xml;base64,{base64.b64encode(chart.encode()).decode()})\n"
        * bool(chart and study.own.scored)
    )
    with suppress(httpx.HTTPError, RuntimeError):  # the folder is the record; Prefect's copy is a view
        create_markdown_artifact(f"{title}\n{picture}\n## {rest}", key="report", description=f"Run {run.id}")
    event, text = ("stopped", str(failure)) if failure else ("finished", figures["headline"])
    flags = [flag for row in figures["history"] if row["run"] == run.id for flag in row["flags"]]
    announce.announce(run, latest_plan(run), event, "\n".join([text, *flags]), gate.run_link())
    return failure


def snapshot(session: Session) -> Json:
    totals, ceiling = session.ledger and session.ledger.totals, session.approval.plan.budget.ceiling
    simulated = bool(session.approval.plan.notes.get("simulated"))
    return asdict(session.progress) | {
        "spend_usd": money.usd(totals.spent if totals else 0),
        "ceiling_usd": money.usd(ceiling),
        "simulated": simulated,
    }


@contextmanager
def _progress(session: Session) -> Iterator[None]:
    """Two threads, so that a Prefect server that hangs holds up neither the terminal nor the run."""
    done, beside = threading.Event(), hooks.current()

    def locally() -> None:
        last = None
        while not done.wait(0.5):
            beside.on_progress(now := snapshot(session))
            if now != last:
                with suppress(OSError):
                    files.write_json(session.run.progress_file, last := now)

    def in_prefect() -> None:
        artifact, shown = None, None
        while not done.wait(2):
            now = snapshot(session)
            text = (
                f"{now['finished']} of {now['planned']} trials; "
                f"{money.show_usd(now['spend_usd'])} of {money.show_usd(now['ceiling_usd'])}"
            )
            with suppress(httpx.HTTPError, RuntimeError), get_client(sync_client=True) as client:
                state = client.read_flow_run(runtime.flow_run.id).state
                if state and (state.is_cancelling() or state.is_cancelled()):
                    session.stop_signal.request("user", "Cancelled in Prefect.")
                if state and state.is_paused():
                    session.stop_signal.request("user", PAUSED)
                if text != shown:
                    artifact = artifact or cast(UUID, create_progress_artifact(0, description=text))
                    update_progress_artifact(
                        artifact, 100 * now["finished"] / max(now["planned"], 1), description=(shown := text)
                    )

    threads = [
        threading.Thread(target=contextvars.copy_context().run, args=(loop,), daemon=True)
        for loop in (locally, in_prefect)
    ]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        done.set()
        threads[0].join()
        beside.on_progress(None)
