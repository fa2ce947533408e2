"""The shape of `history --json`: alarms, the user's own changes, and pooled verdicts."""

from typing import Literal, TypedDict

from benchgate.results.figures import HistoryRow, Verdict

type Signal = Literal["score", "cost", "faults", "cache", "model-mix", "classifier", "stopped", "missed"]


class Alarm(TypedDict):
    route: str
    """The spec's name, for `stopped` and `missed`."""
    group: str
    signal: Signal
    since: str
    """The run at which it began, if there is one. For a sweep that is `missed`, when that was due."""
    raised: str
    ended: str | None
    accepted: bool
    tasks: list[str]
    text: str


class Change(TypedDict):
    """A change that the user made, and the first run after it against those before."""

    route: str
    group: str
    run: str
    what: list[str]
    difference: float | None
    interval: list[float] | None
    cost_ratio: float | None
    text: str


class Pooled(TypedDict):
    """What the runs since the last change show together."""

    route: str
    group: str
    baseline: str
    runs: int
    verdict: Verdict
    since: str | None
    difference: float
    loss_ruled_out: float
    text: str


class Timeline(TypedDict):
    alarms: list[Alarm]
    past_alarms: list[Alarm]
    changes: list[Change]
    pooled: list[Pooled]


class History(Timeline):
    history: list[HistoryRow]
    page: str | None
