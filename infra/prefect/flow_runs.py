"""Tie the current Prefect flow run to its run folder, and link to it."""

import socket
import time
from contextlib import suppress
from pathlib import Path

import httpx
from prefect import get_client, runtime
from prefect.context import FlowRunContext
from prefect.settings import get_current_settings

from benchgate import __version__
from benchgate.errors import BadInput
from benchgate.infra.prefect import hooks, server
from benchgate.runs import registry
from benchgate.runs.approval import is_claimed, was_paused
from benchgate.runs.folder import Run
from benchgate.runs.plan import Plan
from benchgate.util import files
from benchgate.util.userfiles import read_text

HANDOVER_SECONDS = 90


def ui_link(page: str) -> str:
    """Empty where the server has no UI."""
    if not server.has_ui():
        return ""
    settings = get_current_settings()
    root = (settings.ui_url or "").rstrip("/")
    return f"{root}/{page}" if server.is_cloud(settings.api.url or "") else f"{root}/v2/{page}"


def run_link() -> str:
    return ui_link(f"runs/flow-run/{runtime.flow_run.id}")


def name_flow_run(run: Run) -> None:
    """Give the flow run the id by which the command line, the folder and notifications know the run."""
    if runtime.flow_run.name != run.id:
        with suppress(httpx.HTTPError), get_client(sync_client=True) as client:
            client.set_flow_run_name(runtime.flow_run.id, run.id)


def refuse_if_asked_elsewhere(folder: Path) -> None:
    """Refuse a worker that cannot see the run.

    A flow run that has already asked, and finds no trace of it, is on a worker with another disk.
    """
    context = FlowRunContext.get()
    if context and context.flow_run and context.flow_run.empirical_policy.pause_keys:
        raise BadInput(
            f"This worker ({socket.gethostname()}) cannot see the run's folder "
            f"under {folder}. Every worker must have that folder at the same path."
        )


def open_run(spec: Path, plan: Plan) -> Run:
    """Make the run's folder. A suspended or retried flow run finds its own again."""
    flow_run = runtime.flow_run.id
    run = next(
        (run for run in registry.under(plan.output) if run.recorded().get("flow_run") == flow_run), None
    )
    if not run:
        refuse_if_asked_elsewhere(plan.output)
        run = Run(plan.output / (hooks.current().run_id or registry.new_id()))
        run.update(
            state="waiting", version=__version__, spec=str(spec), flow_run=flow_run, created_at=files.now()
        )
    if not run.approvals.exists():
        files.write_text(run.spec, read_text(spec))
    run.register()
    return run


def paused_run() -> Run | None:
    """Return the run that this flow run had when it was suspended, if Resume has started it again."""
    flow_run = runtime.flow_run.id
    for run in registry.known() if runtime.deployment.id else ():
        deadline = time.monotonic() + HANDOVER_SECONDS
        while is_claimed(run, flow_run) and run.is_owned() and time.monotonic() < deadline:
            run.stop_request.touch()  # Resume came before the first process had stopped
            time.sleep(0.2)
        if was_paused(run, flow_run):
            return run
    return None
