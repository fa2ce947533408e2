"""Put benchmarks of questions to a matrix of cells, or continue such a run."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchgate import runs
from benchgate.approval import Approval
from benchgate.plan import Plan
from benchgate.tasks import gate, lifecycle, matrix, plans
from benchgate.tasks.define import workflow


@workflow("benchgate-matrix")
def run(spec: str) -> str:
    """Plan a matrix, ask once, and run it.

    Args:
        spec: The absolute path of a spec file.
    """
    path = Path(spec).expanduser().absolute()
    resolve = partial(plans.for_run, path)
    plan = lifecycle.inspect(resolve)
    with gate.passed(lifecycle.open_run(path, plan), plan, resolve) as approval:
        return _carry_out(approval, resolve)


@workflow("benchgate-matrix-resume")
def resume(
    run: str,
    ceiling_usd: float | None = None,
    requests: int | None = None,
    tokens: int | None = None,
    rerun_faults: bool = False,
) -> str:
    """Show what remains of a matrix, ask, and continue it on the same folder and ledger.

    Args:
        run: The run's folder or id.
        ceiling_usd: A new ceiling for the whole run.
        requests: A new limit on requests, for unpriced models.
        tokens: A new limit on tokens, for unpriced models.
        rerun_faults: Also repeat the trials that an infrastructure fault decided.
    """
    found = runs.find(run)
    resolve = partial(plans.for_resume, found, ceiling_usd, requests, tokens, rerun_faults)
    with gate.passed(found, lifecycle.inspect(resolve), resolve) as approval:
        return _carry_out(approval, resolve)


def _carry_out(approval: Approval, resolve: Callable[[], Plan]) -> str:
    with lifecycle.spending(approval) as session:
        if approval.plan.terms["installs"]:
            lifecycle.install(session, resolve)
        matrix.prepare(session)
        matrix.smoke(session)
        matrix.trials(session)
    return f"The report is {approval.run.report / 'report.html'}"
