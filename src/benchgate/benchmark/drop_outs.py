"""Let a race go on without a candidate whose provider fails."""

from collections.abc import Callable

from benchgate.benchmark import looks, recovery
from benchgate.benchmark.events import DroppedOut
from benchgate.benchmark.terms import HarborTerms
from benchgate.halt import Halt
from benchgate.harbor.terms import Cell
from benchgate.results.designs import still_running
from benchgate.session.live import Session
from benchgate.util.logs import log


def without_failing_candidates(session: Session, cell: Cell, work: Callable[[], None]) -> None:
    """Do `work`, which must continue where it was stopped."""
    while True:
        try:
            return recovery.through_outages(session, cell, work)
        except Halt as halt:
            if not _drop_out(session, cell, halt):
                raise


def _drop_out(session: Session, cell: Cell, halt: Halt) -> bool:
    """Drop the route that caused the halt, if another candidate is still running and the baseline answers.

    Without the last one, the race would end in `keep` although that candidate had lost nothing.
    """
    run = session.run
    terms = HarborTerms.of(session.approval.plan, run)
    jobs = terms.jobs_of(cell)
    route = next((job.route for job in jobs if job.name == halt.job), None)
    dropped = looks.until_settled(terms, cell, run).dropped
    candidates = [name for name in terms.route_names[1:] if name not in dropped]
    if not (terms.until and terms.until.race and halt.is_failure_of_a_route):
        return False
    running = still_running(candidates, looks.taken(run, cell))
    if len(running) < 2 or route not in running:
        return False

    # Another candidate that has failed as well will fail again, and drop out in its turn.
    session.stop_signal.release_jobs([job.name for job in jobs if job.route in candidates])
    of_baseline = next(job for job in jobs if job.route == terms.baseline.name)
    if session.stop_signal.halt or recovery.probe_route(session, terms, cell, of_baseline):
        return False
    its_jobs = [job for job in jobs if job.route == route]
    text = f"{route} dropped out of the race. {halt}"
    run.events.append(
        DroppedOut(text=text, jobs=[job.model_copy(update={"dropped": True}) for job in its_jobs])
    )
    log.warning(text)
    return True
