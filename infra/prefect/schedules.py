"""What a scheduled sweep must know of its schedule, and of the sweeps before it."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx
from prefect import get_client, runtime
from prefect.client.schemas import filters
from prefect.client.schemas.sorting import FlowRunSort
from prefect.exceptions import PrefectException

from benchgate.errors import BadInput, BenchgateError, Skipped
from benchgate.infra.prefect import announce, flow_runs, hooks, missed_sweeps
from benchgate.operations import specs
from benchgate.runs import records, registry
from benchgate.runs.folder import Run, RunState, ended
from benchgate.runs.named_spec import NamedSpec, default_name
from benchgate.runs.plan import Plan
from benchgate.store.base import StoreError
from benchgate.util import files, secrets
from benchgate.util.logs import log
from benchgate.util.userfiles import read_yaml

TOO_LATE = timedelta(hours=1)
OPENING = timedelta(minutes=2)
"""How long a run may take from getting its folder to asking its question."""


def next_due() -> datetime | None:
    """Return when the schedule's next run is due, if the scheduler made this one.

    A missed night is not replayed.
    """
    flow_run = flow_runs.current()
    if not (flow_run and flow_run.auto_scheduled and flow_run.expected_start_time and flow_run.deployment_id):
        return None
    with get_client(sync_client=True) as client:
        later = client.read_flow_runs(
            flow_run_filter=filters.FlowRunFilter(
                deployment_id=filters.FlowRunFilterDeploymentId(any_=[flow_run.deployment_id]),
                expected_start_time=filters.FlowRunFilterExpectedStartTime(
                    after_=flow_run.expected_start_time + timedelta(seconds=1)
                ),
            ),
            sort=FlowRunSort.EXPECTED_START_TIME_ASC,
        )
    due = next((run.expected_start_time for run in later if run.auto_scheduled), None)
    now, answered = datetime.now(UTC), bool(flow_run.empirical_policy.pause_keys)
    if not answered and (now - flow_run.expected_start_time > TOO_LATE or (due and due <= now)):
        raise Skipped(
            f"This run was due at {flow_run.expected_start_time:%Y-%m-%d %H:%M} UTC. "
            "Missed runs are not replayed."
        )
    return due


@contextmanager
def reporting_failure(path: Path) -> Iterator[None]:
    """If planning fails inside this block with nobody at a terminal, record a failed run and announce it."""
    try:
        yield
    except Exception as error:
        if hooks.is_unattended():
            _report_failure(path, error)
        raise


def _report_failure(path: Path, error: Exception) -> None:
    known = isinstance(error, BenchgateError)
    code = error.exit_code if isinstance(error, BenchgateError) else 1
    reason = secrets.redact(str(error) if known else f"Unexpected {type(error).__name__}: {error}")
    fallback = files.home() / "unplanned"
    spec, block = _spec_and_block(path, fallback)
    run = Run(spec.output / registry.new_id())
    with suppress(StoreError):
        run = flow_runs.earlier_run(spec.output) or run
    if run.approvals.exists():  # a retry of a run that has its own ending
        return
    state: RunState = {} if run.exists else registry.first_state(spec, runtime.flow_run.id)
    state |= ended(code, f"It could not be planned. {reason}")
    for folder in (run.folder, fallback / run.id):  # the output folder may be the very problem
        with suppress(OSError, BenchgateError), Run(folder).owned():
            Run(folder).update(**state)
            Run(folder).register()
            run.question_file.unlink(missing_ok=True)
            break
    flow_runs.name_flow_run(run)
    announce.send(
        block, run, "could not be planned", f"{path}: {reason}\nNothing was spent.", flow_runs.run_link()
    )


def _spec_and_block(path: Path, fallback: Path) -> tuple[NamedSpec, str | None]:
    """Return a spec's name, `output` and `notify`, even if the rest of it is wrong.

    For one that is gone or is not YAML, they are those of its last run that had a plan.
    """
    with suppress(BadInput):
        if path.is_file():
            block = read_yaml(path).data.get("notify")
            return specs.named(path), str(block).strip() if block else None
    for run in reversed(registry.known()):
        spec = registry.spec_of(run)
        if spec.path.resolve() == path.resolve() and run.plan.exists():
            return spec, announce.block_of(Plan.read(run.plan))
    return NamedSpec(default_name(path), fallback, path), None


@contextmanager
def alone(path: Path, plan: Plan) -> Iterator[None]:
    """Open a run inside this block, unless another of the same spec is waiting or running."""
    spec = specs.named(path)
    try:
        missed_sweeps.expect_further_runs(spec, announce.block_of(plan))
    except (httpx.HTTPError, PrefectException) as error:
        log.warning(f"Prefect will not notice if this sweep is missed. {error}")
    with records.locked(spec, "sweep"):
        for run in registry.runs_of(spec):
            state = run.state()
            if state.get("flow_run") == runtime.flow_run.id:
                continue
            opening = (
                run.recorded()["state"] == "waiting"
                and not run.plan.exists()
                and datetime.now(UTC) - datetime.fromisoformat(state["created_at"]) < OPENING
            )
            if opening or state["state"] in ("waiting", "running"):
                raise Skipped(
                    f"Run {run.id} of the same spec is still {'starting' if opening else state['state']}."
                )
            if question := run.last_question():  # Prefect calls no hook when a suspended run expires
                link = question["run_link"]
                flow_runs.withdraw_question(run, question["key"])
                announce.announce(run, plan, "expired", "Nobody answered in time. Nothing was spent.", link)
        yield
