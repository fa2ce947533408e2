"""Tie the current Prefect flow run to its run folder, and link to it."""

import json
import socket
import time
from contextlib import suppress
from pathlib import Path

import httpx
from prefect import get_client, runtime
from prefect.client.schemas.objects import FlowRun
from prefect.context import FlowRunContext
from prefect.exceptions import PrefectHTTPStatusError
from prefect.settings import get_current_settings

from benchgate import workloads
from benchgate.errors import BadInput, BenchgateError
from benchgate.infra.prefect import announce, hooks, server
from benchgate.operations import specs
from benchgate.runs import registry
from benchgate.runs.approval import is_claimed, was_paused
from benchgate.runs.folder import Question, Run
from benchgate.runs.mirrored_files import Part
from benchgate.runs.plan import Plan
from benchgate.store import location
from benchgate.store.base import Busy
from benchgate.util import files
from benchgate.util.userfiles import yaml_text
from benchgate.util.users import user
from benchgate.util.yaml_edit import without_comments

HANDOVER_SECONDS = 90
TAG = "benchgate"
LOCATION_LABEL = "benchgate.run"


def current() -> FlowRun | None:
    context = FlowRunContext.get()
    return context.flow_run if context else None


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
    """Give the flow run the id by which commands and notifications know the run, and tags to filter by."""
    tags = {*runtime.flow_run.tags, TAG}
    if run.exists:
        tags.add(f"spec:{registry.spec_of(run).name}")
    with suppress(httpx.HTTPError), get_client(sync_client=True) as client:
        client.update_flow_run(runtime.flow_run.id, name=run.id, tags=sorted(tags))


def remember_location(run: Run) -> None:
    """Note on the flow run where its run is, for any command and for whichever worker starts it again."""
    with get_client(sync_client=True) as client:
        client.update_flow_run_labels(runtime.flow_run.id, {LOCATION_LABEL: run.location})


def question_key(pause_key: str) -> str:
    return f"benchgate-question-{pause_key}"


def share_question(question: Question) -> None:
    """Put the question on the flow run, for someone who cannot see the run's folder."""
    with suppress(PrefectHTTPStatusError), get_client(sync_client=True) as client:
        client.create_flow_run_input(runtime.flow_run.id, question_key(question["key"]), json.dumps(question))


def requester() -> str:
    """Say who started the flow run, as far as anything knows."""
    flow_run = current()
    if not flow_run or not flow_run.deployment_id:
        return f"{user()} on {socket.gethostname()}"
    deployment = f"the deployment {runtime.deployment.name}"
    if flow_run.auto_scheduled:
        return f"the schedule of {deployment}"
    known = flow_run.created_by and flow_run.created_by.display_value
    return f"{known or 'someone'}, through {deployment}"


def _remembered_folder() -> Path | None:
    if not runtime.deployment.id:
        return None
    with get_client(sync_client=True) as client:
        place = client.read_flow_run(runtime.flow_run.id).labels.get(LOCATION_LABEL)
    return location.folder_of(str(place)) if place else None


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


def _refuse_folder_that_will_be_lost(output: Path) -> None:
    """A deployed run's record, and its spec's limits, must outlive its process."""
    flow_run = current()
    pool = flow_run and flow_run.work_pool_name
    if not pool or location.address_of(output):
        return
    with get_client(sync_client=True) as client:
        kind = client.read_work_pool(pool).type
    if is_thrown_away(output, kind):
        raise BadInput(
            f"`output`: {output} is thrown away with this run's {kind} job, so neither an approval nor a "
            "limit would hold. Use s3://BUCKET/PREFIX, or a folder on a volume that outlives the job."
        )


def is_thrown_away(output: Path, pool_type: str) -> bool:
    """Say whether a folder is on a container's own disk, or in the scratch folder of a process worker."""
    if pool_type == "process":
        return any(part.startswith("tmp") and part.endswith("prefect") for part in output.parts)
    nearest = next(path for path in (output, *output.parents) if path.exists())
    return nearest.stat().st_dev == Path("/").stat().st_dev


def open_run(path: Path, plan: Plan, *, is_sweep: bool = False) -> Run:
    """Make the run's folder. A suspended or retried flow run finds its own again."""
    run = earlier_run(plan.output)
    if not run:
        flow_run = current()
        if flow_run and flow_run.empirical_policy.pause_keys:
            raise _out_of_sight(plan.output)  # it has asked already
        run = Run(plan.output / (hooks.current().run_id or registry.new_id()))
        try:
            _refuse_folder_that_will_be_lost(plan.output)
            with run.owned():
                run.update(**registry.first_state(specs.named(path), runtime.flow_run.id, is_sweep=is_sweep))
        except BenchgateError as error:
            announce.announce(run, plan, "could not be planned", f"{error} Nothing was spent.", run_link())
            raise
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
