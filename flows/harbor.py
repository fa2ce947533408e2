"""Run a Harbor benchmark through BitRouter. These flows also carry every other workload but Top50."""

from functools import partial
from pathlib import Path

from benchgate.flows import gated
from benchgate.infra import plans
from benchgate.infra.prefect import flow_runs, schedules
from benchgate.infra.prefect import gate as prefect_gate
from benchgate.infra.prefect.decorators import workflow
from benchgate.lifecycle import standing
from benchgate.lifecycle.resume_plan import ResumeOptions


@workflow("benchgate-run")
def run(spec: str) -> str:
    """Plan a score, a comparison or a sweep, ask once, and run it.

    Args:
        spec: The absolute path of a spec file.
    """
    return gated.start(spec)


@workflow("benchgate-sweep")
def sweep(spec: str) -> str:
    """Run a spec as a run for a schedule: one at a time, never replayed, and open to a standing approval.

    Args:
        spec: The absolute path of a spec file.
    """
    if paused := flow_runs.paused_run():
        return gated.resume(paused, ResumeOptions())
    path, due = Path(spec).expanduser().absolute(), schedules.next_due()
    with schedules.reporting_failure(path):
        plan = gated.inspect(partial(plans.for_run, path))
    with schedules.alone(path, plan):
        folder = flow_runs.open_run(path, plan, is_sweep=True)
    resolve = partial(plans.for_run, path, dry_run=False)
    with prefect_gate.passed(
        folder, plan, resolve, until=due, in_advance=partial(standing.debit, folder)
    ) as approval:
        return gated.carry_out(approval, resolve)


@workflow("benchgate-resume")
def resume(
    run: str,
    ceiling_usd: float | None = None,
    requests: int | None = None,
    tokens: int | None = None,
    rerun_faults: bool = False,
    settle: bool = False,
) -> str:
    """Show what remains of a run, ask, and continue it on the same folder and ledger.

    Args:
        run: The run's folder or id.
        ceiling_usd: A new ceiling for the whole run.
        requests: A new limit on requests, for unpriced models.
        tokens: A new limit on tokens, for unpriced models.
        rerun_faults: Also repeat the trials that an infrastructure fault decided.
        settle: Repeat the tasks of a finished comparison until it is settled.
    """
    stopped = flow_runs.paused_run() or flow_runs.run_to_resume(run)
    return gated.resume(stopped, ResumeOptions(ceiling_usd, requests, tokens, rerun_faults, settle))
