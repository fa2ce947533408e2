"""The rows that every workload yields, and from which all statistics are made."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from benchgate.meter.ledger import Call
from benchgate.meter.pricing import Rates
from benchgate.results.figures import CostKind, Ending, ReusedFrom, Rule, RunSpend, Scope, Traffic
from benchgate.util.files import Json

if TYPE_CHECKING:
    from benchgate.runs.folder import Run

type Subsidy = tuple[int, int | None]
"""The least and the most, in micro-dollars. The most is None where nothing bounds it."""


@dataclass(frozen=True, slots=True)
class Cost:
    """Micro-dollars, between `low` and `high`. No `high` means unknown."""

    low: int = 0
    high: int | None = None
    kind: CostKind = "unknown"

    @property
    def value(self) -> int | None:
        return None if self.kind == "range" else self.high

    @staticmethod
    def total(costs: list["Cost"]) -> "Cost":
        """Add costs up. A sum is as uncertain as its least certain part."""
        order = ("billed", "computed", "upper-bound", "agent-estimate", "stated", "range", "unknown")
        kinds = {cost.kind for cost in costs if cost.high != 0}
        kind = max(kinds, key=order.index, default=costs[0].kind if costs else "unknown")
        high = None if kind == "unknown" else sum([cost.high or 0 for cost in costs])
        return Cost(sum([cost.low for cost in costs]), high, kind)


@dataclass(slots=True)  # a frozen one is slower to make, and a run has one for each call
class Request:
    """A call, with what the router recorded of it."""

    call: Call
    cost: Cost
    recorded: bool = False
    """Whether the served model is the router's own record, and not just the reply's word."""
    decision: Json | None = None
    passed_over: tuple[str, ...] | None = None
    """The targets ahead of the one that served it: empty for no fallback, None for unknown."""
    rates: Rates | None = None
    """The list price of the model that served it."""
    decision_cost: int = 0
    """The part of its cost that went to the router's decision model."""


@dataclass(slots=True)
class Outcome:
    """One finished trial."""

    task: str
    trial: str
    reward: float | None
    checksum: str | None = None
    error: str | None = None
    message: str = ""
    valid: bool = True
    """False where Harbor leaves the trial out of its own mean."""
    fault: str | None = None
    """Who decided it, if not the agent: the `route` (router or provider), or `ours` (meter, host,
    sandbox). Its score is then unknown, until a rerun replaces it.
    """
    cost: Cost = Cost()
    requests: int | None = None
    started: datetime | None = None
    ended: datetime | None = None
    link: str | None = None
    """The path of its trajectory or its folder."""
    selector: str = ""
    """The task's name in the harness's own filters."""
    rerun: "Outcome | None" = None
    calls: list[Request] | None = None
    """Its requests in order, the failed ones too. None where they are unknown."""
    late_fault: str | None = None
    """A fault that decided nothing, since the trial passed in spite of it."""
    rewards: dict[str, float] | None = None
    """All that its verifier gave, by key. A table has no keys."""
    dataset: str = ""
    tokens: int | None = None
    """By the agent's own count."""
    cache_subsidy: Subsidy | None = None
    """What it saved by reading more from a cache than it had itself sent."""
    look: int = 1
    """The first look that saw it, in a run that repeats its tasks."""
    origin: str | None = None
    """The earlier run or job that paid for it, if this run did not."""
    trial_id: str | None = None
    regrade_of: str | None = None
    """The id, or else the name, of the trial whose work it graded again."""
    revision: str | None = None
    """The commit and path of its task. Checkouts of one revision can have different checksums."""

    @property
    def stored(self) -> bool:
        return self.origin is not None

    @property
    def seconds(self) -> float | None:
        return (self.ended - self.started).total_seconds() if self.started and self.ended else None

    @property
    def ended_on(self) -> str | None:
        return self.fault or self.late_fault

    def end_on(self, fault: str | None) -> None:
        self.fault, self.late_fault = (None, fault) if self.passed else (fault, None)

    @property
    def score(self) -> float:
        return self.reward or 0.0

    def score_under(self, rule: Rule) -> float:
        return 0.0 if self.error and rule == "errors-zeroed" else self.score

    @property
    def passed(self) -> bool:
        return self.score >= 1

    @property
    def latest(self) -> "Outcome":
        return self.rerun.latest if self.rerun else self


@dataclass(frozen=True)
class LookPosition:
    """How far a route got in a run with looks."""

    look: int
    looks: int
    all_tasks: int
    repeats: bool = False
    """Whether later looks add attempts, and not tasks."""
    looked: bool = True
    """False until the first look has been taken."""
    ending: Ending | None = None
    alpha: float | None = None
    """The error rate of its interval, where an earlier release fixed one."""

    @property
    def is_sample(self) -> bool:
        return not self.repeats and self.look < self.looks


@dataclass(frozen=True)
class Bill:
    """Tokens and their list price in micro-dollars, as input, cache reads, cache writes and output."""

    tokens: list[float]
    listed: list[float]
    total: float
    """What was paid for them, with the decision model."""
    decision_model: float = 0


@dataclass
class RouteResults:
    """One route's trials."""

    name: str
    outcomes: list[Outcome] = field(default_factory=list)
    planned: int | None = None
    unfinished: int = 0
    damaged: list[str] = field(default_factory=list)
    cost: Cost = Cost()
    cost_by_task: bool = False
    """Whether a savings claim may rest on the outcomes' costs."""
    group: str = ""
    """Arms are compared within a group."""
    benchmark: str | None = None
    versions: dict[str, str] = field(default_factory=dict)
    """Each registry dataset's version."""
    agent: str | None = None
    entry: str | None = None
    settings: dict[str, str] = field(default_factory=dict)
    """What must be equal for a difference to be the route's."""
    lists_options: bool = False
    """Whether `settings` has all of the agent's options, so that one which it lacks was unset."""
    labels: dict[str, str] = field(default_factory=dict)
    """The options that only name one run of the route."""
    retries: int = 0
    """The failed attempts that its harness replaced, and did not keep."""
    cost_gap: str | None = None
    """Why the costs in its harness's files are only lower bounds, if they are."""
    cost_doubt: str | None = None
    """Why new work may not cost what its trials did, if that is known."""
    pair_by_name: bool = False
    """Whether the reader has said that tasks of one name are one task, whatever their checksums."""
    harbor_mean: float | None = None
    traffic: Traffic = field(default_factory=lambda: Traffic())
    """Requests, tokens, model mix and the join's coverage, as far as they are known."""
    notes: list[str] = field(default_factory=list)
    checksums: dict[str, str] = field(default_factory=dict)
    """SHA-256 of each file that was read."""
    position: LookPosition | None = None
    trials_a_look: float = 0
    """What each later look added to it, if its run repeated the tasks."""
    reused: ReusedFrom | None = None
    """For results that this run did not pay for: their `source`, and when they `ended`."""
    source: str = ""
    """Equal for arms that ran together."""
    knows_its_tasks: bool = True
    """False where nothing says which tasks it was to run, so that only another arm shows what it lacks."""
    unscored: str | None = None
    """Why its rewards give no score, if they give none."""
    needs_gold: bool = False
    """Whether the grader chose among its answers, or told it when to stop."""
    rerun_command: str | None = None
    """What repeats the trials that faults decided."""
    bill: Bill | None = None
    """Set where only the totals are known, and not each trial's requests."""
    setup: dict[str, str] = field(default_factory=dict)
    """A digest of each thing that its user chooses: the `config`, `prices`, `agent` and `tasks`."""
    classifier: str | None = None
    """The version of the decision model that classed most of its requests."""

    @property
    def with_reruns(self) -> list[Outcome]:
        """Every trial that was run, the replaced ones too."""
        result = list(self.outcomes)
        for outcome in result:
            if outcome.rerun:
                result.append(outcome.rerun)
        return result

    @property
    def cost_kinds(self) -> set[CostKind]:
        return {outcome.cost.kind for outcome in self.outcomes}

    @property
    def has_dropped_out(self) -> bool:
        return bool(self.position and self.position.ending == "dropped")

    @property
    def is_sample(self) -> bool:
        return bool(self.position and self.position.is_sample)

    @property
    def why_cost_is_unknown(self) -> str | None:
        """The gap in its harness's costs, unless its requests were metered, which closes that gap."""
        return None if self.traffic else self.cost_gap

    @property
    def shares_cache(self) -> bool:
        """Whether its run repeated the tasks until it was settled, so that attempts read each other's cache.

        Its trials still show that where it is compared with another baseline, and so has no position.
        """
        if self.position:
            return self.position.repeats
        return any(outcome.look > 1 for outcome in self.outcomes)

    @property
    def complete(self) -> bool | None:
        if self.planned is None:
            return False if self.unfinished or self.damaged else None
        return len(self.outcomes) >= self.planned

    def add_reruns(self, repeated: dict[str, str], reruns: list[Outcome]) -> None:
        """Attach each rerun to the trial that it repeats. `repeated` maps each faulted trial to its task."""
        waiting = [o.latest for o in self.outcomes if o.latest.trial in repeated]
        for rerun in reruns:
            if original := next((o for o in waiting if o.selector == rerun.selector and not o.rerun), None):
                original.rerun, rerun.look = rerun, original.look
        if self.cost_by_task:
            self.cost = Cost.total([outcome.latest.cost for outcome in self.outcomes])


@dataclass(frozen=True)
class Table:
    title: str
    head: list[str]
    rows: list[list[str]]
    note: str = ""


@dataclass
class WorkloadSection:
    """What a workload adds to the shared report."""

    headline: str | None = None
    tables: list[Table] = field(default_factory=list)
    charts: dict[str, str] = field(default_factory=dict)
    """SVG by title, with all text already escaped."""
    data: Json = field(default_factory=dict)
    """More keys for the report's JSON."""
    scored: bool = True
    """False where mean scores and paired verdicts would mislead, so none are shown."""
    ready: str = ""
    """Set when the flow has done its part, and the next needs an approval of its own: what to do now."""
    resumable: bool = True


@dataclass(frozen=True)
class NextSteps:
    """How the run behind a study can go on."""

    resume_command: str
    settle_command: str | None = None
    headroom_usd: float = 0
    suggested_ceiling_usd: float | None = None


@dataclass(frozen=True)
class HandOver:
    config: str | None
    """The path of the config to ship."""
    sentence: str


@dataclass
class Study:
    """All that a report is made from. The first arm of each group is its baseline."""

    title: str
    arms: list[RouteResults]
    margin_points: float = 5
    task_value_usd: float | None = None
    """What a solved task is worth. A route then ships only if it is shown to pay."""
    post_hoc: bool = False
    reward: str | None = None
    """The key of the reward that is scored, where one was chosen."""
    as_planned: bool = True
    """False once a reader has chosen another margin, reward or baseline."""
    simulated: bool = False
    provenance: list[tuple[str, str]] = field(default_factory=list)
    limits: list[str] = field(default_factory=list)
    spend: RunSpend | None = None
    timeline: dict[str, list[tuple[float, float]]] = field(default_factory=dict)
    """For each job: seconds since the first call, and dollars so far."""
    configs: Json = field(default_factory=dict)
    root: Path | None = None
    """The run folder, where there is one."""
    trajectories: Callable[[set[str]], Mapping[str, object]] | None = None
    """Reads the trajectories of the named trials, where they have no folders of their own."""
    own: WorkloadSection = field(default_factory=WorkloadSection)
    scope: Scope = "similar-tasks"
    tasks_per_month: int | None = None
    usd_per_month: float | None = None
    """Today's bill, which is taken to be the baseline's. It stands in place of `tasks_per_month`."""
    what_if: bool = False
    """Whether its costs were worked out again at other prices."""
    task_labels: dict[str, dict[str, str]] = field(default_factory=dict)
    """Each task's `difficulty` and `category`, by its name without an organisation."""
    next_steps: NextSteps | None = None
    handed_over: dict[str, HandOver] = field(default_factory=dict)
    hand_over: Callable[[list[RouteResults]], HandOver] | None = None
    """Writes the config of a route into the run's folder, given its results in each group."""
    withdraw_hand_over: Callable[[], None] | None = None


type Collect = Callable[["Run"], Study]
"""Reads a run's folder. Each workload has its own."""
