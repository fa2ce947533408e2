"""Which smokes a run has passed. One that passed is not paid for again."""

from collections.abc import Iterable

from benchgate.runs.events import Smoke
from benchgate.runs.folder import Run
from benchgate.util.logs import log


def still_needed(run: Run, jobs: Iterable[str]) -> list[str]:
    passed = {event.job for event in run.events.of(Smoke) if event.passed}
    return [job for job in jobs if job not in passed]


def record(run: Run, job: str, failure: str | None, requests: int) -> str:
    """Record how a smoke ended, and return that as a sentence."""
    text = f"The smoke of {job} " + (f"failed: {failure}" if failure else "passed")
    run.events.append(Smoke(text=text, job=job, passed=not failure, requests=requests))
    if not failure:
        log.info("Smoke passed", job=job, requests=requests)
    return text
