"""How far a run has come, for the terminal, `status` and Prefect."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypedDict

TRIALS_TO_PROJECT = 5


@dataclass(frozen=True)
class Progress:
    stage: str = "Preparing"
    planned: int = 0
    finished: int = 0
    passed: int = 0
    errored: int = 0
    seconds_left: float | None = None
    projected: int | None = None
    """What the run will have cost when its planned trials are done, in micro-dollars."""


class Snapshot(TypedDict):
    """A run's progress and spend at one moment, as `status --json` shows them."""

    stage: str
    planned: int
    finished: int
    passed: int
    errored: int
    seconds_left: float | None
    spend_usd: float | None
    projected_usd: float | None
    ceiling_usd: float | None
    simulated: bool


class ProgressTracker:
    """One thread at a time may write. Any thread may read `current`."""

    def __init__(self, planned: int, spent: Callable[[], int]) -> None:
        self.current, self._spent = Progress(planned=planned), spent
        self._first_count: tuple[float, int] | None = None
        self._first_finish: tuple[int, int] | None = None

    def begin(self, stage: str) -> None:
        """Start a stage, whose pace is measured afresh."""
        self.current, self._first_count = replace(self.current, stage=stage, seconds_left=None), None
        self._first_finish = None

    def count(self, *, finished: int, passed: int, errored: int = 0, planned: int | None = None) -> None:
        """Set the run's totals, and project the time left from the pace since this stage's first count."""
        now, planned = time.monotonic(), self.current.planned if planned is None else planned
        began, before = self._first_count = self._first_count or (now, finished)
        left = (planned - finished) * (now - began) / (finished - before) if finished > before else None
        projected = (
            self._project(finished, planned)
            if finished > max(before, self.current.finished)
            else self.current.projected
        )
        self.current = Progress(self.current.stage, planned, finished, passed, errored, left, projected)

    @property
    def projected(self) -> int | None:
        """The last projection, or what has been spent since, if that is more."""
        return self.current.projected and max(self.current.projected, self._spent())

    def _project(self, finished: int, planned: int) -> int | None:
        """Project the final cost from the spend since the stage's first finished trial.

        The trials that were then under way have spent about as much as those that are now.
        """
        spent_then, finished_then = self._first_finish = self._first_finish or (self._spent(), finished)
        if finished - finished_then < TRIALS_TO_PROJECT:
            return None
        each = (self._spent() - spent_then) / (finished - finished_then)
        return round(self._spent() + each * (planned - finished))

    def add(self, *, passed: bool, errored: bool) -> None:
        """Count one more finished trial."""
        now = self.current
        self.count(finished=now.finished + 1, passed=now.passed + passed, errored=now.errored + errored)
