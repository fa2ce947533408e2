"""Show a run's progress in the terminal, in its folder and in Prefect."""

import contextvars
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import cast
from uuid import UUID

import httpx
from prefect import get_client, runtime
from prefect.artifacts import create_progress_artifact, update_progress_artifact

from benchgate.infra.prefect import announce, flow_runs, hooks
from benchgate.session.execution import Execution
from benchgate.session.progress import Snapshot
from benchgate.util import files, money
from benchgate.util.logs import log
from benchgate.util.markup import count

PAUSED = "Paused in Prefect."
UPDATE_SECONDS = 10
LAST_UPDATE_SECONDS = 3


def snapshot(execution: Execution) -> Snapshot:
    plan, now = execution.approval.plan, execution.progress.current
    return Snapshot(
        stage=now.stage,
        planned=now.planned,
        finished=now.finished,
        passed=now.passed,
        errored=now.errored,
        seconds_left=now.seconds_left,
        spend_usd=money.usd(execution.spent),
        projected_usd=money.usd(execution.progress.projected),
        ceiling_usd=money.usd(plan.budget.ceiling),
        simulated=plan.notes.simulated,
    )


def _warn_if_short(execution: Execution) -> bool:
    """Warn if the ceiling will not do at this pace, and say whether it did."""
    plan, projected = execution.approval.plan, execution.progress.current.projected
    if not projected or projected <= plan.budget.ceiling:
        return False
    enough = money.rounded_up(1.1 * projected / money.MICRO + (plan.notes.headroom_usd or 0))
    text = (
        f"At this pace the run will cost about {money.about(projected / money.MICRO)}, so it will stop at "
        f"its ceiling of {money.show(plan.budget.ceiling)}. No finished trial is lost there. "
        f"To continue then: {execution.run.resume_command} --ceiling {enough:.10g}"
    )
    log.warning(text)
    announce.announce(execution.run, plan, "will reach its ceiling", text, flow_runs.run_link())
    return True


@contextmanager
def published(execution: Execution) -> Iterator[None]:
    """Publish progress until the block ends, and stop the run if Prefect cancels or pauses it.

    There are two threads, so that a Prefect server that hangs holds up neither the terminal nor the run.
    """
    done, cli = threading.Event(), hooks.current()

    def locally() -> None:
        last, warned = None, False
        while not done.wait(0.5):
            cli.on_progress(now := snapshot(execution))
            warned = warned or _warn_if_short(execution)
            if now != last:
                with suppress(OSError):
                    files.write_json(execution.run.progress_file, last := now)

    def in_prefect() -> None:
        artifact, shown = None, None
        is_last = False
        due = 0.0
        while not is_last:
            is_last = done.wait(2)
            now = snapshot(execution)
            text = (
                f"{now['finished']} of {count(now['planned'], 'trial')}; "
                f"{money.show_usd(now['spend_usd'])} of {money.show_usd(now['ceiling_usd'])}"
            )
            with suppress(httpx.HTTPError, RuntimeError), get_client(sync_client=True) as client:
                state = None if is_last else client.read_flow_run(runtime.flow_run.id).state
                if state and (state.is_cancelling() or state.is_cancelled()):
                    execution.stop_signal.request("user", "Cancelled in Prefect.")
                if state and state.is_paused():
                    execution.stop_signal.request("user", PAUSED)
                if text != shown and (is_last or time.monotonic() >= due):
                    artifact = artifact or cast(UUID, create_progress_artifact(0, description=text))
                    update_progress_artifact(artifact, 100 * now["finished"] / max(now["planned"], 1), text)
                    shown = text
                    due = time.monotonic() + UPDATE_SECONDS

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
        threads[1].join(LAST_UPDATE_SECONDS)
        cli.on_progress(None)
