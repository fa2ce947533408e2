"""What the designs cost, and how often they are wrong, in seeded runs of the product's own code.

python benchmarks/settle.py ../shared/data/rewards
"""

import heapq
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import fmean

import numpy as np
import targets
import worlds
from experiment import Experiment
from targets import Figure
from worlds import Array, World

from benchgate.results import allocation, compare, designs, economics, stored_baseline
from benchgate.results.figures import Action, Comparison
from benchgate.results.until_settled import UntilSettled

MARGIN = 0.05
DOLLARS = "${:,.0f}"
PASSES = ("no-worse", "better")
FALSE_NO_WORSE = 0.028
FALSE_CHEAPER = 0.04


def runs(
    folder: Path, kind: str, differences: list[float], count: float, usd: list[float] | None = None
) -> Iterator[World]:
    random = np.random.default_rng([*kind.encode(), round(1000 * abs(differences[0]))])
    return (worlds.world(worlds.read(folder), kind, differences, random, usd) for _ in range(round(count)))


def until_settled(world: World, noise: dict[str, float] | None = None, slots: int = 4) -> Experiment:
    design = UntilSettled(
        world.tasks, 1, MARGIN, is_race=len(world.rates) > 2, noise=noise or {}, concurrency=slots
    )
    return Experiment(world, design).start()


def plain(world: World) -> Experiment:
    return Experiment(world, designs.FixedAttempts(world.tasks, 1)).start()


@dataclass(frozen=True)
class End:
    action: Action
    pair: Comparison
    """That of the route which the recommendation is about."""
    spent: float
    any_passes: bool

    @classmethod
    def of(cls, experiment: Experiment) -> "End":
        report = experiment.report()
        advice = report["recommendation"]
        assert advice
        pairs = {pair["route"]: pair for pair in report["comparisons"]}
        any_passes = any(pair["verdict"] in PASSES for pair in pairs.values())
        return cls(advice["action"], pairs[advice["about"]], experiment.spent, any_passes)


def share_of(ends: list[End], action: Action) -> float:
    return fmean(end.action == action for end in ends)


def mean_cost(case: str, ends: list[End], most: float | None = None) -> Figure:
    return Figure(f"{case}: mean cost", fmean(end.spent for end in ends), None, most, DOLLARS)


def false_no_worse(case: str, ends: Iterable[End]) -> Figure:
    return Figure(
        f"5 points weaker, {case}: false `no-worse`", fmean(e.any_passes for e in ends), None, FALSE_NO_WORSE
    )


def equal(folder: Path, share: float) -> Iterator[Figure]:
    ends = [End.of(until_settled(world)) for world in runs(folder, "router", [0], 3000 * share)]
    case = 'Equal routes, a third cheaper, "router"'
    yield Figure(f"{case}: `ship`", share_of(ends, "ship"), 0.79)
    yield mean_cost(case, ends, 2500)
    yield Figure(f"{case}: `keep`", share_of(ends, "keep"), None, 0.12)
    wrong = fmean(end.pair["verdict"] in ("better", "worse") for end in ends)
    yield Figure(f"{case}: false `better` or `worse`", wrong, None, FALSE_NO_WORSE)

    costs = np.outer([worlds.BASELINE_USD, worlds.ROUTE_USD], worlds.read(folder).costs)
    design = UntilSettled([str(task) for task in range(costs.shape[1])], 1, MARGIN)
    planned = costs.sum() + design.forecast(costs, np.ones(costs.shape, dtype=np.int64)).mean
    ratio = planned / fmean(end.spent for end in ends)
    yield Figure(f"{case}: the plan's expected cost, over the mean cost", ratio, 0.8, 1.25, "{:.2f}")


def steered(folder: Path, share: float) -> Iterator[Figure]:
    ends = []
    for world in runs(folder, "router", [0], 2000 * share):
        earlier = world.random.binomial(5, world.rates[0]).tolist()
        noise = [allocation.expected_noise([1] * passes + [0] * (5 - passes)) for passes in earlier]
        ends.append(End.of(until_settled(world, dict(zip(world.tasks, noise, strict=True)))))
    case = "The same, steered by five earlier trials of each task"
    yield Figure(f"{case}: `ship`", share_of(ends, "ship"), 0.79)
    yield mean_cost(case, ends, 2300)


def joint(folder: Path, share: float) -> Iterator[Figure]:
    ends = [End.of(until_settled(world)) for world in runs(folder, "joint", [0], 1500 * share)]
    yield Figure('Equal routes, a third cheaper, "joint": `ship`', share_of(ends, "ship"), 0.76)
    yield mean_cost('Equal routes, a third cheaper, "joint"', ends)


def a_tenth_cheaper(folder: Path, share: float) -> Iterator[Figure]:
    first = []
    then = []
    for world in runs(folder, "router", [0], 600 * share, [0.9 * worlds.BASELINE_USD]):
        experiment = until_settled(world)
        first.append(End.of(experiment))
        if first[-1].any_passes and first[-1].action == "measure-more":
            then.append(End.of(experiment.settle()))
    yield Figure("Equal routes, a tenth cheaper: `keep`", share_of(first, "keep"), None, 0.12)
    yield Figure("The same, no worse with an unclear saving, then `settle`: `ship`", share_of(then, "ship"))


def continued(folder: Path, share: float) -> Iterator[Figure]:
    """A plain run comes first, and the user settles it if the report says to."""
    ends = []
    for world in runs(folder, "router", [0], 1500 * share):
        experiment = plain(world)
        end = End.of(experiment)
        ends.append(End.of(experiment.settle()) if end.action == "measure-more" else end)
    yield Figure("A plain run, then `settle`: `ship`", share_of(ends, "ship"))
    yield mean_cost("A plain run, then `settle`", ends, 2600)


def weaker(folder: Path, share: float) -> Iterator[Figure]:
    for points in (10, 20):
        ends = [End.of(until_settled(w)) for w in runs(folder, "router", [-points / 100], 500 * share)]
        yield Figure(f"A route {points} points weaker: `keep`", share_of(ends, "keep"))
        yield mean_cost(f"A route {points} points weaker", ends)


def at_the_margin(kind: str, folder: Path, share: float) -> Iterator[Figure]:
    ends = (End.of(until_settled(world)) for world in runs(folder, kind, [-MARGIN], 3000 * share))
    yield false_no_worse(f'"{kind}"', ends)


def with_faults(folder: Path, share: float) -> Iterator[Figure]:
    def ends(difference: float, count: float) -> list[End]:
        some = runs(folder, "router", [difference], count * share)
        return [End.of(until_settled(replace(world, faults=0.05))) for world in some]

    yield false_no_worse("faults on 5% of both routes", ends(-MARGIN, 2000))
    equal_routes = ends(0, 400)
    yield Figure("Equal routes, with those faults: `ship`", share_of(equal_routes, "ship"))
    yield Figure(
        "Equal routes, with those faults: `fix-the-run`", share_of(equal_routes, "fix-the-run"), None, 0
    )


def _after_each_attempt(world: World, attempts: int) -> Iterator[list[compare.Pair]]:
    """Yield what `compare --scope these-tasks` reads after each further attempt."""
    trials = [route.outcomes for route in world.results(attempts)]
    for made in range(1, attempts + 1):
        baseline, other = (worlds.route(row, trials[row][: made * len(world.tasks)]) for row in (0, 1))
        yield compare.paired(baseline, [other], "reward-kept", "these-tasks")


def looks_often(folder: Path, share: float) -> Iterator[Figure]:
    """The user stops at the first look that gives what they hope for."""
    passed = [
        any(compare.qualities(pairs, MARGIN)[0].passes for pairs in _after_each_attempt(world, 15))
        for world in runs(folder, "router", [-MARGIN], 3000 * share)
    ]
    case = "a look after each of 15 attempts"
    yield Figure(f"5 points weaker, {case}: false `no-worse`", fmean(passed), None, FALSE_NO_WORSE)
    cheaper = [
        any(
            compare.judge(pairs, MARGIN)[0]["cost_verdict"] == "cheaper"
            for pairs in _after_each_attempt(world, 15)
        )
        for world in runs(folder, "model", [0], 600 * share, [worlds.BASELINE_USD])
    ]
    yield Figure(f"Equal cost, {case}: false `cheaper`", fmean(cheaper), None, FALSE_CHEAPER)


def _goes_on(world: World, slots: int = 4) -> End:
    """Settle again after each pause, for up to 20 looks."""
    experiment = until_settled(world, slots=slots)
    while len(experiment.taken) < allocation.MOST_LOOKS:
        looks = len(experiment.taken)
        if len(experiment.settle().taken) <= looks + 1:
            break
    return End.of(experiment)


def goes_on(folder: Path, share: float) -> Iterator[Figure]:
    yield false_no_worse(
        "`settle` after each pause", map(_goes_on, runs(folder, "router", [-MARGIN], 2000 * share))
    )
    ends = map(_goes_on, runs(folder, "model", [0], 400 * share, [worlds.BASELINE_USD]))
    cheaper = fmean(end.pair["cost_verdict"] == "cheaper" for end in ends)
    yield Figure("Equal cost, `settle` after each pause: false `cheaper`", cheaper, None, FALSE_CHEAPER)


def stored(folder: Path, share: float) -> Iterator[Figure]:
    """Six stored trials of each task are evidence, as `reuse_days` asks."""

    def experiments(difference: float, count: float, usd: float = worlds.ROUTE_USD) -> Iterator[Experiment]:
        for number, world in enumerate(runs(folder, "router", [difference], count * share, [usd])):
            earlier = [replace(outcome, origin="earlier") for outcome in world.results(6)[0].outcomes]
            fresh = stored_baseline.fresh_trials(world.tasks, world.tasks, 1, str(number))
            yield Experiment(world, UntilSettled(world.tasks, 1, MARGIN)).start(earlier, fresh)

    def with_its_cost_settled(experiment: Experiment) -> End:
        end = End.of(experiment)
        return End.of(experiment.settle()) if end.any_passes and end.action == "measure-more" else end

    first, then = zip(
        *((End.of(one), with_its_cost_settled(one)) for one in experiments(0, 400)), strict=True
    )
    case = "Equal routes, six stored trials of each task"
    yield Figure(f"{case}: `no-worse`", fmean(end.any_passes for end in first))
    yield Figure(f"{case}: `ship`", share_of(list(first), "ship"))
    yield mean_cost(case, list(first))
    yield Figure("The same, then `settle` for an unclear saving: `ship`", share_of(list(then), "ship"), 0.76)
    yield mean_cost("The same, then `settle` for an unclear saving", list(then))
    yield false_no_worse("six stored trials of each task", map(End.of, experiments(-MARGIN, 2000)))
    equal_cost = map(with_its_cost_settled, experiments(0, 400, worlds.BASELINE_USD))
    cheaper = fmean(end.pair["cost_verdict"] == "cheaper" for end in equal_cost)
    yield Figure("Equal cost, stored trials, then `settle`: false `cheaper`", cheaper, None, FALSE_CHEAPER)


def race(folder: Path, share: float) -> Iterator[Figure]:
    """Eight candidates. The cheaper a weak one is, the weaker."""
    prices = [worlds.BASELINE_USD * part for part in (0.67, 0.6, 0.55, 0.5, 0.4, 0.3, 0.2, 0.1)]
    differences = [0, -0.08, -0.08, -0.1, -0.12, -0.15, -0.2, -0.3]
    ends = [
        End.of(until_settled(world)) for world in runs(folder, "router", differences, 600 * share, prices)
    ]
    found = fmean(end.action == "ship" and end.pair["route"] == "1" for end in ends)
    yield Figure("Eight candidates, one good: it ships", found, 0.76)
    yield mean_cost("Eight candidates, one good", ends, 6000)
    all_weak = runs(folder, "router", [-MARGIN] * 8, 600 * share, prices)
    yield false_no_worse("any of eight candidates", (End.of(until_settled(world)) for world in all_weak))


def winners_saving(folder: Path, share: float) -> Iterator[Figure]:
    some = runs(folder, "router", [0] * 12, 90 * share, [0.75 * worlds.BASELINE_USD] * 12)
    winners = [end.pair for end in (End.of(until_settled(world)) for world in some) if end.action == "ship"]
    case = "The winner of 12 equal candidates that save 25%"
    yield Figure(f"{case}: its saving in the run", fmean(pair["saving"] or 0 for pair in winners))
    yield Figure(
        f"{case}: the saving promised", fmean(pair["expected_saving"] or 0 for pair in winners), None, 0.26
    )


def pays(folder: Path, share: float) -> Iterator[Figure]:
    """A solved task is worth $16, and the plan expects a third to be saved."""
    value = 16
    margin = economics.margin_points(worlds.BASELINE_USD - worlds.ROUTE_USD, value) / 100

    def ends(difference: float, usd: float, count: float) -> list[End]:
        experiments = (
            Experiment(world, UntilSettled(world.tasks, 1, margin, task_value_usd=value), margin, value)
            for world in runs(folder, "router", [difference], count * share, [usd])
        )
        return [End.of(experiment.start()) for experiment in experiments]

    equal_routes = ends(0, worlds.ROUTE_USD, 2000)
    yield Figure("`task_value_usd: 16`, equal routes: `ship`", share_of(equal_routes, "ship"), 0.8)
    yield mean_cost("`task_value_usd: 16`, equal routes", equal_routes)
    for part, case in ((1, "as planned"), (0.5, "half of the planned one")):
        saved = part * (worlds.BASELINE_USD - worlds.ROUTE_USD)
        shipped = share_of(ends(-saved / value, worlds.BASELINE_USD - saved, 2000), "ship")
        yield Figure(
            f"A route that loses all that it saves, its saving {case}: `ship`", shipped, None, FALSE_NO_WORSE
        )


def rounds(folder: Path, share: float) -> Iterator[Figure]:
    """The claim is about similar tasks, so each run draws its tasks from the world's."""

    def experiments(difference: float, count: float) -> Iterator[Experiment]:
        for world in runs(folder, "router", [difference], count * share):
            drawn = world.random.integers(len(world.tasks), size=len(world.tasks))
            sample = replace(world, rates=world.rates[:, drawn], costs=world.costs[:, drawn])
            yield Experiment(sample, designs.Rounds(designs.deal(world.tasks, 4, seed=0), 1, MARGIN)).start()

    yield false_no_worse("`rounds: 4`", map(End.of, experiments(-MARGIN, 2000)))
    for points in (0, 10, 20, 30):
        ran = fmean(len(one.trials[1]) / len(one.world.tasks) for one in experiments(-points / 100, 300))
        yield Figure(f"`rounds: 4`, a route {points} points weaker: trials saved", 1 - ran)


def _makespan(seconds: Array, slots: int) -> float:
    ends = [0.0] * slots
    for duration in seconds.tolist():
        heapq.heapreplace(ends, ends[0] + duration)
    return max(ends)


def waiting(folder: Path, share: float) -> Iterator[Figure]:
    """Time the looks against the same trials in one job. A trial's length follows its cost."""
    start_seconds = 10
    seconds_per_dollar = 370 / np.array([worlds.BASELINE_USD, worlds.ROUTE_USD])
    for slots in (4, 8, 16, 32):
        experiments = [until_settled(w, slots=slots) for w in runs(folder, "router", [0], 200 * share)]
        with_looks = 0.0
        in_one_job = 0.0
        for experiment in experiments:
            lengths = [
                np.array([outcome.cost.low for outcome in trials]) / 1e6 * rate
                for trials, rate in zip(experiment.trials, seconds_per_dollar, strict=True)
            ]
            looks = [np.array([outcome.look for outcome in trials]) for trials in experiment.trials]
            for look in range(1, len(experiment.taken) + 1):
                jobs = (side[seen == look] for side, seen in zip(lengths, looks, strict=True))
                with_looks += start_seconds + max(_makespan(job, slots) for job in jobs)
            shuffled = map(experiment.world.random.permutation, lengths)
            in_one_job += start_seconds + max(_makespan(job, slots) for job in shuffled)
        lost = 1 - in_one_job / with_looks
        yield Figure(
            f"Time lost at the looks, {slots} trials at once", lost, None, 0.15 if slots <= 8 else 0.25
        )


def wide(folder: Path, share: float) -> Iterator[Figure]:
    """With 32 trials at once the looks are larger, and the boundaries nearer."""

    def ends(kind: str, difference: float, count: float) -> list[End]:
        return [End.of(until_settled(w, slots=32)) for w in runs(folder, kind, [difference], count * share)]

    equal_routes = ends("router", 0, 1500)
    yield Figure("Equal routes, 32 trials at once: `ship`", share_of(equal_routes, "ship"), 0.76)
    yield mean_cost("Equal routes, 32 trials at once", equal_routes)
    for kind in ("router", "hidden", "flaky"):
        yield false_no_worse(f'"{kind}", 32 trials at once', ends(kind, -MARGIN, 2000))
    going_on = (_goes_on(world, 32) for world in runs(folder, "router", [-MARGIN], 600 * share))
    yield false_no_worse("32 trials at once, `settle` after each pause", going_on)


KINDS = ("twin", "router", "model", "joint", "quiet", "broken", "hidden", "fixed", "flaky", "fractional")
STUDIES: list[targets.Study] = [
    equal,
    steered,
    joint,
    a_tenth_cheaper,
    continued,
    weaker,
    *(partial(at_the_margin, kind) for kind in KINDS),
    with_faults,
    looks_often,
    goes_on,
    stored,
    race,
    winners_saving,
    pays,
    rounds,
    waiting,
    wide,
]

if __name__ == "__main__":
    targets.main(STUDIES, __doc__)
