"""Run a Harbor benchmark through BitRouter, or continue such a run."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchgate import runs, standing
from benchgate.approval import Approval
from benchgate.halt import Halt
from benchgate.harbor import rounds
from benchgate.harbor.terms import Terms
from benchgate.plan import Plan
from benchgate.tasks import gate, harbor, lifecycle, plans, schedule
from benchgate.tasks.define import workflow


@workflow("benchgate-run")
def run(spec: str) -> str:
    """Plan a score, a comparison or a sweep, ask once, and run it.

    Args:
        spec: The absolute path of a spec file.
    """
    path = Path(spec).expanduser().absolute()
    plan = lifecycle.inspect(partial(plans.for_run, path))
    resolve = partial(plans.for_run, path, dry_run=False)
    with gate.passed(lifecycle.open_run(path, plan), plan, resolve) as approval:
        return _carry_out(approval, resolve)


@workflow("benchgate-sweep")
def sweep(spec: str) -> str:
    """A run for a schedule: one at a time, never replayed, and open to a standing approval.

    Args:
        spec: The absolute path of a spec file.
    """
    path, due = Path(spec).expanduser().absolute(), schedule.next_due()
    plan = lifecycle.inspect(partial(plans.for_run, path))
    with schedule.alone(path, plan):
        folder = lifecycle.open_run(path, plan)
    resolve = partial(plans.for_run, path, dry_run=False)
    with gate.passed(
        folder, plan, resolve, until=due, in_advance=partial(standing.debit, folder)
    ) as approval:
        return _carry_out(approval, resolve)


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
    with gate.passed(found, lifecycle.inspect(resolve), resolve) as approval:
        return _carry_out(approval, resolve)


def _carry_out(approval: Approval, resolve: Callable[[], Plan]) -> str:
    with lifecycle.spending(approval) as session:
        terms, failures = Terms.of(approval.plan), []
        if terms.installs:
            lifecycle.install(session, resolve)
            harbor.check(session)
        harbor.prepare(session)
        for cell in terms.cells:
            session.brake.check()
            try:
                harbor.smoke(session, cell)
                harbor.trials(session, cell)
                for number in rounds.due(approval.run, terms, cell):
                    harbor.round_and_look(session, cell, number)
            except Halt as halt:
                if halt.ends_everything:
                    raise
                failures.append(halt)
                session.brake.release()
        if failures:
            raise failures[0]
    return f"The report is {approval.run.report / 'report.html'}"
