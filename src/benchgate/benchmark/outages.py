"""The signs of trouble that no single call shows: a router that has frozen, and trials that keep breaking."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from benchgate.benchmark.events import TrialsBroke
from benchgate.benchmark.terms import HarborTerms
from benchgate.meter.stops import OUTAGE_SECONDS
from benchgate.results import faults
from benchgate.results.outcomes import Outcome
from benchgate.router.upstream import Connection
from benchgate.session.live import Session
from benchgate.util.markup import some

BLIP_SECONDS = 90.0
"""Longer than a per-minute quota lasts. A stop makes every trial under way start again."""
ERRORS_IN_A_ROW = 5
HEALTH_CHECK_SECONDS = 5.0


def blip_seconds(terms: HarborTerms) -> float:
    """Return how long failures may last before Harbor is stopped.

    An official run cannot rerun a trial, so it stops before Terminus 2 gives up, which takes 39 s.
    """
    if terms.recover and terms.recover.after_seconds:
        return terms.recover.after_seconds
    return OUTAGE_SECONDS if terms.intent == "official" else BLIP_SECONDS


@contextmanager
def watching_routers(session: Session, connections: list[Connection], seconds: float) -> Iterator[None]:
    """Stop the run if a router answers neither a call nor a health check for this long.

    A silent call alone proves nothing, since a model may think for a quarter of an hour.
    """
    done = threading.Event()
    by_url = {connection.url: connection for connection in connections}

    def answered() -> int:
        return session.ledger.totals.cash + session.ledger.totals.notional

    def watch(url: str) -> None:
        alive_at, before = time.monotonic(), answered()
        while not done.wait(min(HEALTH_CHECK_SECONDS, seconds)):
            if by_url[url].is_up() or (len(by_url) == 1 and answered() != before):
                alive_at, before = time.monotonic(), answered()
            elif (silence := time.monotonic() - alive_at) >= seconds and not done.is_set():
                text = f"The {by_url[url].peer.label} at {url} has not answered for {silence:.0f} s."
                session.stop_signal.request("router", text, outage=True)
                return

    for url in by_url:
        threading.Thread(target=watch, args=(url,), name="health", daemon=True).start()
    try:
        yield
    finally:
        done.set()


class BrokenTrials:
    """Stops the run when a job's trials keep breaking, and marks those trials so that they can be rerun."""

    def __init__(self, session: Session, blip_seconds: float) -> None:
        self._session, self._blip_seconds = session, blip_seconds
        self._streaks: dict[str, list[Outcome]] = defaultdict(list)
        self._began: dict[str, float] = {}
        self._refused_tasks: dict[str, set[str]] = defaultdict(set)

    def add(self, job: str, outcome: Outcome, sessions: set[str]) -> None:
        refusal = next(filter(None, map(self._session.refusals.get, sessions)), None)
        refusal = refusal or faults.refusal_of_error(outcome.error or "", outcome.message)
        self._count_refusal(job, outcome, by_router=refusal == "router" and not outcome.passed)
        streak = self._streaks[job]
        if refusal or not outcome.error or (outcome.valid and not outcome.fault):
            streak.clear()
            return
        if not streak:
            self._began[job] = time.monotonic()
        streak.append(outcome)
        is_outage = 2 * sum(broken.fault == "route" for broken in streak) > len(streak)
        is_blip = is_outage and time.monotonic() - self._began[job] < self._blip_seconds
        if len(streak) < ERRORS_IN_A_ROW or is_blip:
            return
        last = f"{outcome.error} (see {outcome.link})"  # its message may quote the agent's commands
        text = f"{len(streak)} trials of {job} broke in a row, the last with {last}."
        self._session.stop_signal.for_job(job).request("errors", text, outage=is_outage)
        self._session.run.events.append(TrialsBroke(text=text, trials=[broken.trial for broken in streak]))
        streak.clear()

    def _count_refusal(self, job: str, outcome: Outcome, *, by_router: bool) -> None:
        """Count tasks, since the attempts at one task may follow each other."""
        tasks = self._refused_tasks[job]
        if not by_router:
            tasks.clear()
            return
        tasks.add(outcome.task)
        if len(tasks) >= ERRORS_IN_A_ROW:
            self._session.stop_signal.for_job(job).request(
                "incompatible",
                f"The router refused the requests of {job} on {len(tasks)} tasks in a row: "
                f"{some(sorted(tasks))}. "
                f"They count as failed. See {outcome.link}. A resume goes on with the other trials.",
            )
            tasks.clear()
