"""The course that flows share: plan, pass the gate, install, and then the workload's own `stages`."""

import importlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import cast

from prefect import runtime
from prefect.exceptions import Pause

from benchgate.errors import BadInput
from benchgate.infra import plans
from benchgate.infra.prefect import schedules
from benchgate.runs.approval import Approval, end_for_pause
from benchgate.runs.folder import Run
from benchgate.runs.plan import Plan
from benchgate.session.live import Session
from benchgate.tasks import gate, lifecycle


def inspect(make: Callable[[], Plan]) -> Plan:
    """A plan of any workload that has `stages`."""
    _stages(plan := lifecycle.inspect(make))
    return plan


def _stages(plan: Plan) -> Callable[[Session], None]:
    if not (found := getattr(importlib.import_module(f"benchgate.flows.{plan.workload}"), "stages", None)):
        raise BadInput(
            f"A {plan.workload} run has gates of its own, so this flow cannot carry it. "
            f"Use `{plan.workload}-{plan.action}`."
        )
    return cast(Callable[[Session], None], found)


def start(spec: str) -> str:
    if paused := lifecycle.paused_run():
        return resume(paused)
    path = Path(spec).expanduser().absolute()
    with schedules.reporting_failure(path):
        plan = inspect(partial(plans.for_run, path))
    resolve = partial(plans.for_run, path, dry_run=False)
    with gate.passed(lifecycle.open_run(path, plan), plan, resolve) as approval:
        return carry_out(approval, resolve)


def resume(
    run: Run,
    ceiling_usd: float | None = None,
    requests: int | None = None,
    tokens: int | None = None,
    rerun_faults: bool = False,
) -> str:
    """Show what remains of the run, ask, and continue."""
    resolve = partial(plans.for_resume, run, ceiling_usd, requests, tokens, rerun_faults)
    with gate.passed(run, inspect(resolve), resolve) as approval:
        return carry_out(approval, resolve)


def carry_out(approval: Approval, resolve: Callable[[], Plan]) -> str:
    try:
        with lifecycle.spending(approval) as session:
            if approval.plan.terms["installs"]:
                lifecycle.install(session, resolve)
            _stages(approval.plan)(session)
    except Pause:  # Resume starts this flow run from the top, and it then asks about what remains
        end_for_pause(approval.run, runtime.flow_run.id)
        raise
    return f"The report is {approval.run.report / 'report.html'}"
