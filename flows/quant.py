"""Run a quant campaign, or continue one."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchgate import runs
from benchgate.approval import Approval
from benchgate.plan import Plan
from benchgate.quant import campaign
from benchgate.quant.notebook import Notebook
from benchgate.quant.terms import Terms
from benchgate.tasks import gate, lifecycle, plans, quant
from benchgate.tasks.define import workflow


@workflow("benchgate-quant")
def run(spec: str) -> str:
    """Plan a campaign, ask once, and have each author's strategies written, audited and scored.

    Args:
        spec: The absolute path of a spec file.
    """
    path = Path(spec).expanduser().absolute()
    plan = lifecycle.inspect(partial(plans.for_run, path))
    resolve = partial(plans.for_run, path, dry_run=False)
    with gate.passed(lifecycle.open_run(path, plan), plan, resolve) as approval:
        return _carry_out(approval, resolve)


@workflow("benchgate-quant-resume")
def resume(
    run: str,
    ceiling_usd: float | None = None,
    requests: int | None = None,
    tokens: int | None = None,
    rerun_faults: bool = False,
) -> str:
    """Show what remains of a campaign, ask, and continue it on the same notebook and ledger.

    Args:
        run: The run's folder or id.
        ceiling_usd: A new ceiling for the whole run.
        requests: A new limit on requests, for unpriced models.
        tokens: A new limit on tokens, for unpriced models.
        rerun_faults: Refused, since a campaign never repeats a try.
    """
    found = runs.find(run)
    resolve = partial(plans.for_resume, found, ceiling_usd, requests, tokens, rerun_faults)
    with gate.passed(found, lifecycle.inspect(resolve), resolve) as approval:
        return _carry_out(approval, resolve)


def _carry_out(approval: Approval, resolve: Callable[[], Plan]) -> str:
    with lifecycle.spending(approval) as session:
        terms = Terms.of(approval.plan)
        if terms.installs:
            lifecycle.install(session, resolve)
        arena = quant.baselines(session)
        quant.prepare(session)
        quant.smoke(session)
        for slot in campaign.remaining(terms, Notebook.of(approval.run)):
            session.brake.check()
            quant.candidate(session, arena, slot)
    return f"The report is {approval.run.report / 'report.html'}"
