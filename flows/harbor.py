"""Run a Harbor benchmark through BitRouter. These flows also carry any other workload that has `stages`."""

from functools import partial
from pathlib import Path

from benchgate.benchmark import rounds
from benchgate.benchmark.terms import HarborTerms
from benchgate.flows import gated
from benchgate.halt import Halt
from benchgate.infra import plans
from benchgate.infra.prefect import schedules
from benchgate.infra.prefect.decorators import workflow
from benchgate.lifecycle import standing
from benchgate.runs import registry
from benchgate.session.live import Session
from benchgate.tasks import gate, harbor, lifecycle


@workflow("benchgate-run")
def run(spec: str) -> str:
    """Plan a score, a comparison or a sweep, ask once, and run it.

    Args:
        spec: The absolute path of a spec file.
    """
    return gated.start(spec)


@workflow("benchgate-sweep")
def sweep(spec: str) -> str:
    """A run for a schedule: one at a time, never replayed, and open to a standing approval.

    Args:
        spec: The absolute path of a spec file.
    """
    if paused := lifecycle.paused_run():
        return gated.resume(paused)
    path, due = Path(spec).expanduser().absolute(), schedules.next_due()
    with schedules.reporting_failure(path):
        plan = gated.inspect(partial(plans.for_run, path))
    with schedules.alone(path, plan):
        folder = lifecycle.open_run(path, plan)
    resolve = partial(plans.for_run, path, dry_run=False)
    with gate.passed(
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
) -> str:
    """Show what remains of a run, ask, and continue it on the same folder and ledger.

    Args:
        run: The run's folder or id.
        ceiling_usd: A new ceiling for the whole run.
        requests: A new limit on requests, for unpriced models.
        tokens: A new limit on tokens, for unpriced models.
        rerun_faults: Also repeat the trials that an infrastructure fault decided.
    """
    return gated.resume(
        lifecycle.paused_run() or registry.find(run), ceiling_usd, requests, tokens, rerun_faults
    )


def stages(session: Session) -> None:
    terms, failures = HarborTerms.of(session.approval.plan), []
    if terms.installs:
        harbor.check(session)
    harbor.prepare(session)
    for cell in terms.cells:
        session.stop_signal.check()
        try:
            harbor.smoke(session, cell)
            harbor.trials(session, cell)
            for number in rounds.due(session.run, terms, cell):
                harbor.round_and_look(session, cell, number)
        except Halt as halt:
            if halt.ends_everything:
                raise
            failures.append(halt)
        session.stop_signal.release()
        session.stop_signal.release_outages()  # if one goes on, the next cell's smoke meets it
    if failures:
        raise failures[0]
