"""Tie the current Prefect flow run to its run folder, and link to it."""

import json
import socket
import time
from contextlib import suppress
from pathlib import Path

import httpx
from prefect import get_client, runtime
from prefect.context import FlowRunContext
from prefect.settings import get_current_settings

from benchgate import workloads
from benchgate.errors import BadInput
from benchgate.infra.prefect import hooks, server
from benchgate.operations import specs
from benchgate.runs import registry
from benchgate.runs.approval import is_claimed, was_paused
from benchgate.runs.folder import Run
from benchgate.runs.mirrored_files import Part
from benchgate.runs.plan import Plan
from benchgate.store import location
from benchgate.store.base import Busy
from benchgate.util import files
from benchgate.util.userfiles import yaml_text
from benchgate.util.yaml_edit import without_comments

HANDOVER_SECONDS = 90
_FOLDER_KEY = "benchgate-run-folder"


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


def remember_folder(run: Run) -> None:
    """Note on a deployed flow run where its run is, for whichever worker starts it again."""
    if runtime.deployment.id and not _remembered_folder():
        with get_client(sync_client=True) as client:
            client.create_flow_run_input(runtime.flow_run.id, _FOLDER_KEY, json.dumps(run.location))


def _remembered_folder() -> Path | None:
    if not runtime.deployment.id:
        return None
    with get_client(sync_client=True) as client:
        inputs = client.filter_flow_run_input(runtime.flow_run.id, _FOLDER_KEY, limit=1, exclude_keys=set())
    return location.folder_of(json.loads(inputs[0].value)) if inputs else None


def earlier_run(output: Path | None = None) -> Run | None:
    """Return the run that this flow run had before it was suspended or retried.

    A worker that cannot see that run is refused, since a new one would be paid for again.
    """
    if folder := _remembered_folder():
        run = Run(folder)
        run.fetch(Part.SUMMARY)
        if not run.exists:
            raise _out_of_sight(folder.parent)
        return run
    runs = registry.under(output) if output else []
    return next((run for run in runs if run.recorded().get("flow_run") == runtime.flow_run.id), None)


def _out_of_sight(output: Path) -> BadInput:
    return BadInput(
        f"This worker ({socket.gethostname()}) cannot see the run's folder "
        f"under {location.name_of(output)}. Workers must share a bucket, or a folder at one path."
    )


def open_run(path: Path, plan: Plan, *, is_sweep: bool = False) -> Run:
    """Make the run's folder. A suspended or retried flow run finds its own again."""
    run = earlier_run(plan.output)
    if not run:
        context = FlowRunContext.get()
        if context and context.flow_run and context.flow_run.empirical_policy.pause_keys:
            raise _out_of_sight(plan.output)  # it has asked already
        run = Run(plan.output / (hooks.current().run_id or registry.new_id()))
        with run.owned():
            run.update(**registry.first_state(specs.named(path), runtime.flow_run.id, is_sweep=is_sweep))
    if not run.approvals.exists():
        files.write_text(run.spec, without_comments(yaml_text(path)))  # one may hold a key
    run.register()
    return run


def paused_run() -> Run | None:
    """Return the run that this flow run had when it was suspended, if Resume has started it again."""
    run = earlier_run()
    if not run:
        return None
    flow_run = runtime.flow_run.id
    deadline = time.monotonic() + HANDOVER_SECONDS
    while _has_approval(run, flow_run) and run.is_owned() and time.monotonic() < deadline:
        run.request_stop()  # Resume came before the first process had stopped
        time.sleep(0.2)
    run.fetch()
    if not was_paused(run, flow_run):
        return None
    run.register()
    return run


def _has_approval(run: Run, flow_run: str) -> bool:
    run.fetch(Part.SUMMARY)
    return is_claimed(run, flow_run)


def withdraw_question(run: Run, key: str) -> None:
    """Remove a question that no process is left to close."""
    with suppress(Busy), run.owned():
        question = run.last_question()
        if question and question["key"] == key:
            run.question_file.unlink()


def run_to_resume(name: str) -> Run:
    """Find a run, and clean up after it in case it crashed. The command line has done so before its flow."""
    run = registry.find(name)
    if hooks.is_unattended():
        with run.owned(), run.children_gone():
            workloads.of(run).clean_up_after_crash(run)
    return run
