"""How far a run has come, for the terminal, `status` and Prefect."""

import time
from dataclasses import dataclass, replace
from typing import TypedDict


@dataclass(frozen=True)
class Progress:
    stage: str = "Preparing"
    planned: int = 0
    finished: int = 0
    passed: int = 0
    errored: int = 0
    seconds_left: float | None = None


class Snapshot(TypedDict):
    """A run's progress and spend at one moment, as `status --json` shows them."""

    stage: str
    planned: int
    finished: int
    passed: int
    errored: int
    seconds_left: float | None
    spend_usd: float | None
    ceiling_usd: float | None
    simulated: bool


class ProgressTracker:
    """One thread at a time may write. Any thread may read `current`."""

    def __init__(self, planned: int) -> None:
        self.current = Progress(planned=planned)
        self._first_count: tuple[float, int] | None = None

    def begin(self, stage: str) -> None:
        """Start a stage, whose pace is measured afresh."""
        self.current, self._first_count = replace(self.current, stage=stage, seconds_left=None), None

    def count(self, *, finished: int, passed: int, errored: int = 0, planned: int | None = None) -> None:
        """Set the run's totals, and project the time left from the pace since this stage's first count."""
        now, planned = time.monotonic(), self.current.planned if planned is None else planned
        began, before = self._first_count = self._first_count or (now, finished)
        left = (planned - finished) * (now - began) / (finished - before) if finished > before else None
        self.current = Progress(self.current.stage, planned, finished, passed, errored, left)

    def add(self, *, passed: bool, errored: bool) -> None:
        """Count one more finished trial."""
        now = self.current
        self.count(finished=now.finished + 1, passed=now.passed + passed, errored=now.errored + errored)
