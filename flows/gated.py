"""The stages of a run, in order. Nothing before the gate has an effect, and all after it need approval."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchgate import workloads
from benchgate.errors import BadInput
from benchgate.infra import plans
from benchgate.infra.prefect import flow_runs, gate, internals, schedules, supervision
from benchgate.lifecycle.resume_plan import ResumeOptions
from benchgate.runs import installs
from benchgate.runs.approval import Approval
from benchgate.runs.folder import Run
from benchgate.runs.plan import Plan
from benchgate.session.execution import Execution
from benchgate.tasks import stages


def start(spec: str) -> str:
    """Plan a spec, ask, and run it."""
    if paused := flow_runs.paused_run():
        return resume(paused, ResumeOptions())
    path = Path(spec).expanduser().absolute()
    with schedules.reporting_failure(path):
        plan = inspect(partial(plans.for_run, path))
    resolve = partial(plans.for_run, path, dry_run=False)
    with gate.passed(flow_runs.open_run(path, plan), plan, resolve) as approval:
        return carry_out(approval, resolve)


def carry_out(approval: Approval, resolve: Callable[[], Plan]) -> str:
    """Run an approved plan. `resolve` makes the plan again."""
    with supervision.supervised(approval) as execution:
        with supervision.spending(execution):
            if installs.named_by(approval.plan):
                stages.install(approval, resolve)
            run_trials(execution)
        finish(execution)
    return f"The report is {approval.run.report / 'report.html'}"


def run_trials(execution: Execution) -> None:
    for part in stages.prepare(execution):
        with execution.independent_part():
            stages.smoke(part)
            for batch in part.batches:
                stages.trials(batch)
            while part.needs_a_look() and (more := stages.look(part)):
                stages.trials(more)


def finish(execution: Execution) -> None:
    stages.clean_up(execution)
    internals.disconnect_if_server_is_gone()
    study = stages.collect(execution.run)
    stages.report(execution, study)


def resume(run: Run, options: ResumeOptions) -> str:
    """Show what remains of the run, ask, and continue."""
    resolve = partial(plans.for_resume, run, options)
    with gate.passed(run, inspect(resolve), resolve) as approval:
        return carry_out(approval, resolve)


def inspect(make: Callable[[], Plan]) -> Plan:
    """Make the plan, and refuse one whose workload has flows of its own."""
    plan = stages.inspect(make)
    if not workloads.get(plan.workload).prepare:
        raise BadInput(
            f"A {plan.workload} run has gates of its own, so this flow cannot carry it. "
            f"Use `{plan.workload}-{plan.action}`."
        )
    return plan
