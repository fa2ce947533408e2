"""How often benchgate's verdicts are false, in seeded comparisons made from real results.

python benchmarks/verdicts.py ../shared/data/rewards

Each comparison is judged by the function that `benchgate compare` uses. Exits 1 if a rate passes its limit.
"""

import csv
import sys
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from benchgate.results import compare, savings
from benchgate.results.outcomes import Cost, Outcome, RouteResults

MARGIN = 0.05
DRAWS = 2_000
TASKS = (savings.FEWEST_TASKS, 60, 88, 150)
FALSE_NO_WORSE, FALSE_CHEAPER = 0.028, 0.04

type Array = NDArray[np.float64]
type Random = np.random.Generator


@dataclass(frozen=True)
class Tables:
    passes: Array
    attempts: Array
    """Both by submission and task."""
    costs: Array
    """Dollars, by task and attempt."""

    @classmethod
    def read(cls, folder: Path) -> "Tables":
        _, *rows = csv.reader((folder / "tb2.0-leaderboard-counts.csv").read_text().splitlines())
        counts = np.array([[cell.split("/") for cell in row[1:]] for row in rows], dtype=float)
        costs = defaultdict(list)
        for row in csv.DictReader((folder / "tb2.1-deepseek-v4-flash-costs.csv").read_text().splitlines()):
            costs[row["task_name"]].append(float(row["cost_usd"]))
        return cls(counts[..., 0], counts[..., 1], np.array(list(costs.values())))

    @cached_property
    def scores(self) -> Array:
        return (self.passes / self.attempts).mean(axis=1)

    def near_equals(self, random: Random) -> tuple[Array, Array]:
        """The true pass rates of a strong submission, and of another that scores within 5 points of it."""
        scores = self.scores
        first = random.choice(np.flatnonzero(scores > 0.45))
        gaps = np.where(np.arange(len(scores)) == first, np.inf, abs(scores - scores[first]))
        second = random.choice(np.flatnonzero(gaps <= max(0.05, gaps.min())))
        base, other = (
            random.beta(self.passes[who] + 0.25, self.attempts[who] - self.passes[who] + 0.25)
            for who in (first, second)
        )
        return base, other


@dataclass(frozen=True)
class Side:
    """One route's trials, by task and attempt."""

    rewards: Array
    costs: Array | None = None
    faulted: NDArray[np.bool_] | None = None

    def arm(self, name: str) -> RouteResults:
        """A fault leaves what Harbor would: no reward."""
        outcomes = [
            Outcome(f"task-{task}", "", reward)
            for task, row in enumerate(self.rewards.tolist())
            for reward in row
        ]
        for index in np.flatnonzero(self.faulted) if self.faulted is not None else ():
            outcomes[index].reward, outcomes[index].fault = None, "route"
        if self.costs is not None:
            for outcome, amount in zip(outcomes, (self.costs * 1e6).astype(int).tolist(), strict=True):
                outcome.cost = Cost(amount, amount, "computed")
        return RouteResults(name, outcomes, planned=len(outcomes), cost_by_task=self.costs is not None)


type World = Callable[[Tables, int, Random], tuple[Side, Side]]


def _played(base: Array, route: Array, tasks: int, attempts: int, random: Random) -> tuple[Side, Side]:
    drawn = random.integers(len(base), size=tasks)
    ours, theirs = (1.0 * (random.random((tasks, attempts)) < rates[drawn, None]) for rates in (base, route))
    return Side(ours), Side(theirs)


def _with_mean(rates: Array, mean: float) -> Array:
    if mean <= rates.mean():
        return rates * mean / rates.mean()
    return 1 - (1 - rates) * (1 - mean) / (1 - rates.mean())


def mixed(
    tables: Tables, tasks: int, random: Random, *, share: float = 0.3, loss: float = MARGIN, attempts: int = 1
) -> tuple[Side, Side]:
    """`share` of the route's behaviour is another submission's, and it is `loss` weaker in all."""
    base, other = tables.near_equals(random)
    route = _with_mean((1 - share) * base + share * other, base.mean() - loss)
    return _played(base, route, tasks, attempts, random)


def only_loses(tables: Tables, tasks: int, random: Random, *, attempts: int = 1) -> tuple[Side, Side]:
    """Neither side varies, and the route always fails some of the tasks that the baseline always solves."""
    base = np.round(tables.near_equals(random)[0])[random.integers(tables.passes.shape[1], size=tasks)]
    route = base * (random.random(tasks) >= MARGIN / max(base.mean(), MARGIN))
    return Side(np.tile(base[:, None], attempts)), Side(np.tile(route[:, None], attempts))


def solves_nothing(tables: Tables, tasks: int, random: Random) -> tuple[Side, Side]:
    base = _with_mean(tables.near_equals(random)[0], 0.02)
    return _played(base, 0 * base, tasks, 1, random)


def priced(
    tables: Tables,
    tasks: int,
    random: Random,
    *,
    factors: Callable[[int, Random], Array | float] | None = None,
) -> tuple[Side, Side]:
    """Each side's cost of a task is that of one of its real attempts, and the route's is scaled."""
    base = route = Side(np.ones((tasks, 1)))
    drawn = random.integers(len(tables.costs), size=tasks)
    ours, theirs = (tables.costs[drawn, random.integers(tables.costs.shape[1], size=tasks)] for _ in range(2))
    return replace(base, costs=ours), replace(
        route, costs=theirs * (factors(tasks, random) if factors else 1)
    )


def another_model(tasks: int, random: Random) -> Array:
    return random.lognormal(-(0.42**2) / 2, 0.42, tasks)


def escalating(tasks: int, random: Random, *, usual: float) -> Array:
    """Nine tasks in ten cost `usual` times the baseline's, and the tenth uses up all that they saved."""
    return np.where(random.random(tasks) < 0.1, (1 - 0.9 * usual) / 0.1, usual)


def with_faults(world: World, side: int, share: float) -> World:
    """A share of one side's trials never start."""

    def struck(tables: Tables, tasks: int, random: Random) -> tuple[Side, Side]:
        sides = list(world(tables, tasks, random))
        faulted, costs = random.random(sides[side].rewards.size) < share, sides[side].costs
        sides[side] = replace(sides[side], faulted=faulted, costs=None if costs is None else costs * ~faulted)
        return sides[0], sides[1]

    return struck


def with_failing_calls(world: World) -> World:
    """Any call may end a trial of the route, so long trials are lost most. About a fifth of all are."""

    def struck(tables: Tables, tasks: int, random: Random) -> tuple[Side, Side]:
        base, route = world(tables, tasks, random)
        assert route.costs is not None
        lasts = random.exponential(4 * route.costs.mean(), tasks)
        return base, replace(route, faulted=lasts < route.costs, costs=np.minimum(route.costs, lasts))

    return struck


@dataclass(frozen=True)
class Case:
    verdict: str
    truth: str
    world: World
    limit: float | None
    """None where the verdict is true, or where no method can hold a limit."""


def _scaled(factors: Callable[[int, Random], Array | float]) -> World:
    return partial(priced, factors=factors)


CASES = [
    *(
        Case("no-worse", truth, world, FALSE_NO_WORSE)
        for truth, world in {
            "5 points worse: a router": mixed,
            "5 points worse: a router, 5 attempts": partial(mixed, attempts=5),
            "5 points worse: another model": partial(mixed, share=1),
            "5 points worse: it only loses": only_loses,
            "5 points worse: it only loses, 5 attempts": partial(only_loses, attempts=5),
            "5 points worse, faults on 2% of the baseline": with_faults(mixed, 0, 0.02),
            "5 points worse, faults on 20% of the baseline": with_faults(mixed, 0, 0.2),
            "5 points worse, faults on 20% of the route": with_faults(mixed, 1, 0.2),
            "it solves nothing, and the baseline 2%": solves_nothing,
        }.items()
    ),
    *(
        Case("cheaper", truth, world, FALSE_CHEAPER)
        for truth, world in {
            "equal cost": priced,
            "equal cost: another model": _scaled(another_model),
            "equal cost: a tenth of the price, but a tenth of tasks escalate": _scaled(
                partial(escalating, usual=0.1)
            ),
            "equal cost, faults on 30% of the route": with_faults(priced, 1, 0.3),
            "equal cost, faults on 20% of the route, most on long trials": with_failing_calls(priced),
        }.items()
    ),
    Case(
        "cheaper",
        "equal cost: half the price, but a tenth of tasks escalate",
        _scaled(partial(escalating, usual=0.5)),
        None,
    ),
    Case("no-worse", "true: equal quality, 5 attempts", partial(mixed, loss=0, attempts=5), None),
    Case("cheaper", "true: a third less", _scaled(lambda *_: 2 / 3), None),
]


def rate(tables: Tables, case: Case, tasks: int, draws: int = DRAWS) -> float:
    """The share of seeded comparisons that get the case's verdict. `better` counts as `no-worse`."""
    random, given = np.random.default_rng([tasks, *case.truth.encode()]), 0
    for _ in range(draws):
        base, route = case.world(tables, tasks, random)
        (pair,) = compare.against(base.arm("baseline"), [route.arm("route")], MARGIN, "reward-kept")
        if case.verdict == "cheaper":
            given += pair["cost_verdict"] == "cheaper"
        else:
            given += pair["verdict"] in ("no-worse", "better")
    return given / draws


def main() -> None:
    if len(sys.argv) != 2 or not Path(sys.argv[1]).is_dir():
        sys.exit(__doc__)
    tables, failed = Tables.read(Path(sys.argv[1])), []
    print("| Verdict | The route in truth | Limit | " + " | ".join(f"{n} tasks" for n in TASKS) + " |")
    print("|---" * (3 + len(TASKS)) + "|")
    for case in CASES:
        rates = [rate(tables, case, tasks) for tasks in TASKS]
        limit = f"{case.limit:.1%}" if case.limit else "none"
        cells = [f"`{case.verdict}`", case.truth, limit, *(f"{share:.1%}" for share in rates)]
        print("| " + " | ".join(cells) + " |", flush=True)
        if case.limit and max(rates) > case.limit:
            failed.append(case.truth)
    if failed:
        sys.exit(f"Over the limit: {'; '.join(failed)}.")


if __name__ == "__main__":
    main()
