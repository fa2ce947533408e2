"""The shape of a report's JSON, from which every other form of the report is made.

Scores and differences are fractions, and what is unknown is None.
"""

from typing import Literal, TypedDict

from benchgate.meter.ledger import Spend

type Rule = Literal["reward-kept", "errors-zeroed"]
type Verdict = Literal["better", "no-worse", "worse", "inconclusive", "not-comparable"]
type CostVerdict = Literal["cheaper", "dearer", "unclear", "unknown"]
type Scope = Literal["similar-tasks", "these-tasks"]
"""What a verdict is about: any tasks like those that ran, or those very tasks."""
type Obstacle = Literal["not-comparable", "unscored", "unfinished", "errored", "faults", "too-low"]
"""What kept a comparison from a verdict, other than too little evidence."""
type Ending = Literal["verdict", "paused", "unlikely", "dearer", "last-look", "unfit", "dropped"]
"""Why a route took no part in later looks."""
type Action = Literal["ship", "keep", "measure-more", "fix-the-run"]
type CostKind = Literal[
    "released", "billed", "computed", "upper-bound", "agent-estimate", "stated", "range", "unknown"
]


class TrialCounts(TypedDict):
    planned: int | None
    finished: int
    passed: int | None
    failed: int | None
    errored: int
    unfinished: int
    fault_decided: int


class Score(TypedDict):
    reward_kept: float | None
    errors_zeroed: float | None
    harbor_mean: float | None
    with_reruns: float | None
    by_task: float | None
    at_most: float | None
    interval: list[float] | None
    standard_error: float | None
    pass_at_k: dict[str, float]
    pass_hat_k: dict[str, float]
    """pass^k: the share of tasks at which all of k attempts pass."""


class Amount(TypedDict):
    usd: float | None
    kind: CostKind
    low_usd: float | None
    high_usd: float | None


class CostFigures(Amount):
    per_task_usd: float | None
    monthly_usd: float | None
    per_solved_usd: float | None
    known_kind: CostKind
    unknown_trials: int
    dearest_share: float | None


class Latency(TypedDict):
    median: float
    p95: int


class Join(TypedDict):
    requests: int
    with_record: int
    with_trial: int
    with_equal_cost: int


class Traffic(TypedDict, total=False):
    """A route's requests, as far as they are known. The last four need the router's records."""

    requests: int
    failed_requests: int
    tokens: dict[str, int] | None
    cache_share: float | None
    latency_ms: Latency | None
    notional_usd: float | None
    model_mix: dict[str, int]
    fallbacks: int | None
    tiers: dict[str, int]
    join: Join


class Faults(TypedDict):
    requests: int | None
    failed_requests: int | None
    trials: int
    decided_trials: int
    rate: float | None
    unknown_trials: int
    retries: int
    """Failed attempts that the harness replaced. What ended them is unknown, and so the rate is too."""


class ReusedFrom(TypedDict):
    source: str
    ended: str | None


class Sample(TypedDict):
    tasks: int
    of: int
    mean: float | None


class Seconds(TypedDict):
    median: float
    p90: float


class Slice(TypedDict):
    """A route's results on the tasks that share one label."""

    label: str
    tasks: int
    score: float
    per_task_usd: float | None


class RouteFigures(TypedDict):
    name: str
    group: str
    benchmark: str | None
    agent: str | None
    entry: str | None
    complete: bool | None
    measured: bool
    unscored: str | None
    needs_gold: bool
    tasks: int
    trials: TrialCounts
    score: Score
    cost: CostFigures
    traffic: Traffic
    faults: Faults
    errors: dict[str, int]
    damaged: list[str]
    reused: ReusedFrom | None
    sample: Sample | None
    on_frontier: bool | None
    seconds: Seconds | None
    stored_trials: int
    """How many of its trials an earlier run paid for."""
    model_switches: int | None
    """How often a trial's next request was served by another model."""
    cost_by_tier: dict[str, float]
    breakdown: dict[str, list[Slice]]
    """By the tasks' own `difficulty` and `category`."""


class Difference(TypedDict):
    """The difference is that of the known trials. Its interval and p hold whatever the unknown ones are."""

    shared_tasks: int
    known_tasks: int
    unknown_trials: int
    wins: int
    losses: int
    difference: float | None
    interval: list[float] | None
    level: float | None
    p_value: float | None
    p_value_unadjusted: float | None
    p_exact: bool | None


class Saving(TypedDict):
    """A saving is a fraction of the baseline's cost."""

    saving: float | None
    saving_bounds: list[float | None] | None
    saving_interval: list[float] | None
    cost_verdict: CostVerdict
    cost_reason: str | None
    cost_tasks: int


class StageFigures(TypedDict):
    round: int
    rounds: int
    alpha: float
    all_tasks: int
    repeats: bool
    looked: bool
    ending: Ending | None


class Judgement(Difference, Saving):
    scope: Scope
    similar_tasks_interval: list[float] | None
    """Beside a claim about these tasks: the interval for any tasks like them."""
    obstacle: Obstacle | None
    baseline: str
    route: str
    group: str
    left_out: dict[str, list[str]]
    paired_despite_checksums: dict[str, list[str]]
    """The tasks that are of the `same_revision`, and those that the reader chose to pair `by_name`."""
    unequal_settings: list[str]
    unequal_names: list[str]
    """The names of those settings."""
    same_model: str | None
    stage: StageFigures | None
    stored_dates: dict[str, str]
    """For each side whose evidence has stored trials: when those ran."""
    net_gain_usd: float | None
    """What the route gains on a task, by its saving and its score at `task_value_usd`."""
    pays: bool | None
    """Whether that gain is shown to be above 0."""
    verdict: Verdict
    reason: str | None


class SavingParts(TypedDict):
    """Fractions of the baseline's cost, which add up to the saving."""

    price: float
    tokens: float
    cache: float
    decision_model: float


class Consumption(TypedDict):
    """What a route used for a mean task. Rates are dollars for a million tokens, over all of its models."""

    input_tokens: float
    output_tokens: float
    cached_share: float
    input_rate: float
    cache_read_rate: float
    output_rate: float
    decision_model_usd: float


class CostFactors(TypedDict):
    """Ratios of the route's cost to the baseline's, whose product is 1 less the saving."""

    price: float
    tokens: float
    cache: float
    decision_model: float
    baseline: Consumption
    route: Consumption


class Economics(TypedDict):
    loss_ruled_out: float | None
    break_even_usd: float | None
    """The route pays for what it may lose, if a solved task is worth less than this."""
    per_solved_verdict: CostVerdict
    reliability: Literal["no-worse", "unclear", "worse"]
    settle_usd: float | None
    settle_high_usd: float | None
    """One run in twenty would cost more to settle."""
    settle_most_usd: float | None
    expected_saving: float | None
    """The saving, less what a route gains by luck in being chosen from several close ones."""
    monthly_saving_usd: float | None
    saving_parts: SavingParts | None
    cost_factors: CostFactors | None


class Comparison(Judgement, Economics):
    sentence: str


class Recommendation(TypedDict):
    action: Action
    route: str | None
    """The one to ship, to keep or to measure further."""
    reason: str
    """All of the advice, as a paragraph."""
    config: str | None
    about: str
    """The route that the advice weighs against the baseline."""
    why: str
    """What the advice rests on, besides that route's saving and score. It may be empty."""
    next_step: str


class RunSpend(Spend):
    ceiling_usd: float | None
    smoke_usd: float | None
    discarded_usd: float | None


class MatrixSpend(RunSpend):
    judge_usd: float | None
    analyst_usd: float | None
    search_usd: float | None


class HistoryRow(TypedDict):
    run: str
    group: str
    name: str
    score: float | None
    cost: CostFigures
    complete: bool | None
    reused: ReusedFrom | None
    unknown_trials: int
    simulated: bool
    flags: list[str]


class ProvenanceRow(TypedDict):
    label: str
    text: str


class TableFigures(TypedDict):
    title: str
    head: list[str]
    rows: list[list[str]]
    note: str


class Report(TypedDict):
    """A workload may add keys of its own, such as `matrix` and `quant`."""

    title: str
    recommendation: Recommendation | None
    """None where nothing is compared."""
    headline: str
    what_if: bool
    tasks_per_month: int | None
    usd_per_month: float | None
    """Today's bill, which is taken to be the baseline's."""
    ceiling_to_finish_usd: float | None
    """For a run that has not finished: a ceiling that would let it."""
    simulated: bool
    margin_points: float
    margin_post_hoc: bool
    rule: Rule
    routes: list[RouteFigures]
    comparisons: list[Comparison]
    spend: RunSpend | None
    history: list[HistoryRow]
    provenance: list[ProvenanceRow]
    limits: list[str]
    scored: bool
    resumable: bool
    tables: list[TableFigures]


class WrittenReport(Report):
    report: str | None
    """The path of the page, if one was written."""
    excerpts: str | None
