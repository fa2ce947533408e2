"""Run a Harbor benchmark through BitRouter, or continue such a run."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchgate import runs
from benchgate.halt import Halt
from benchgate.harbor.terms import Terms
from benchgate.plan import Plan
from benchgate.tasks import gate, harbor, lifecycle, plans
from benchgate.tasks.define import workflow


@workflow("benchgate-run")
def run(spec: str) -> str:
    """Plan a score, a comparison or a sweep, ask once, and run it.

    Args:
        spec: The absolute path of a spec file.
    """
    path = Path(spec).expanduser().absolute()
    plan = harbor.inspect(partial(plans.for_run, path))
    return _carry_out(lifecycle.open_run(path, plan), plan, partial(plans.for_run, path, dry_run=False))


@workflow("benchgate-resume")
def resume(
    run: str,
    ceiling_usd: float | None = None,
    requests: int | None = None,
    tokens: int | None = None,
    rerun_faults: bool = False,
) -> str:
    """Show what remains of a run, ask, and continue it on the same folder and ledger.

    Args:
        run: The run's folder or id.
        ceiling_usd: A new ceiling for the whole run.
        requests: A new limit on requests, for unpriced models.
        tokens: A new limit on tokens, for unpriced models.
        rerun_faults: Also repeat the trials that an infrastructure fault decided.
    """
    found = runs.find(run)
    resolve = partial(plans.for_resume, found, ceiling_usd, requests, tokens, rerun_faults)
    return _carry_out(found, harbor.inspect(resolve), resolve)


def _carry_out(run: runs.Run, plan: Plan, resolve: Callable[[], Plan]) -> str:
    with gate.passed(run, plan, resolve) as approval, lifecycle.spending(approval) as session:
        terms, failures = Terms.of(approval.plan), []
        if terms.installs:
            harbor.install(session, resolve)
        harbor.prepare(session)
        for cell in terms.cells:
            session.brake.check()
            try:
                harbor.smoke(session, cell)
                harbor.trials(session, cell)
            except Halt as halt:
                if halt.ends_everything:
                    raise
                failures.append(halt)
                session.brake.release()
        if failures:
            raise failures[0]
    return f"The report is {run.report / 'report.html'}"
