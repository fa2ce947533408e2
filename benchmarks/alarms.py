"""How often an alarm is false, and how soon a real change raises one, on the real 89-task tables.

python benchmarks/alarms.py ../shared/data/rewards

A night takes one of each task's five real attempts, with its real cost. Faults, the cache and the model mix
vary too, so that every signal can raise a false alarm.
"""

import csv
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np
import targets
from settle import MARGIN, runs
from targets import Figure
from worlds import Array, Random

from benchgate.results import alarms, timeline
from benchgate.results.history_figures import Timeline
from benchgate.results.observations import Observation, TaskSeen
from benchgate.results.route_runs import Packer, RouteRun

TABLES = ("tb2.0-capy-gpt-5.5.rewards.csv", "tb2.1-mini-swe-agent-deepseek-v4-flash.rewards.csv")
FAULT_RATE = 0.01
SCORE_WANDER = 0.016
COST_WANDER = 0.07
"""The standard deviations of what a whole night shares."""
SHIPPED_ATTEMPTS = 5


@cache
def _column(path: Path, name: str) -> Array:
    """Read five attempts of each task. One that is missing or unscored counts as 0."""
    tasks = defaultdict(list)
    for row in csv.DictReader(path.read_text().splitlines()):
        tasks[row["task_name"]].append(float(row[name] or 0))
    return np.array([np.resize(tasks[task], 5) for task in sorted(tasks)])


def observed(
    night: int,
    tasks: Array,
    scores: Array,
    costs: Array,
    random: Random,
    name: str = "route",
    fault_rate: float = FAULT_RATE,
) -> Observation:
    struck, tokens = random.random(len(scores)) < fault_rate, 1e6 * costs
    cheap = random.beta(2, 1, len(scores))
    seen = defaultdict(lambda: TaskSeen(scores=[], costs=[], seconds=[]))
    for task, score, cost in zip(
        *(column[~struck].tolist() for column in (tasks, scores, costs)), strict=True
    ):
        seen[str(task)]["scores"].append(score)
        seen[str(task)]["costs"].append(cost)
    return Observation(
        run=str(night),
        at=f"{night:03}",
        group="",
        name=name,
        benchmark=None,
        agent=None,
        entry=None,
        simulated=True,
        complete=True,
        margin_points=100 * MARGIN,
        setup={},
        tasks=seen,
        trials=len(scores),
        faults=int(struck.sum()),
        unknown=int(struck.sum()),
        prompt_tokens=int(tokens.sum()),
        cached_tokens=int(tokens @ random.beta(9, 1, len(scores))),
        output_tokens=0,
        model_mix={"cheap": int(tokens @ cheap), "strong": int(tokens @ (1 - cheap))},
        classifier="1",
    )


@dataclass(frozen=True)
class Story:
    """What happens to a route after its first week, or after the run that justified shipping it."""

    nights: int
    drop: float = 0
    dearer: float = 1
    dearest_add: float = 0
    """What the dearest tenth of the tasks add to the bill, as a share of it."""
    wanders: bool = False
    is_shipped: bool = False


def _shifted(scores: Array, shift: float, mean: float, random: Random) -> Array:
    """Turn passes into failures, or the reverse, so that the mean moves by `shift`."""
    turned = random.random(len(scores)) < abs(shift) / (mean if shift < 0 else 1 - mean)
    return np.where(turned, float(shift > 0), scores)


def _price_factors(costs: Array, story: Story) -> Array:
    usual = costs.mean(axis=1)
    is_dear = usual >= np.sort(usual)[-round(len(usual) / 10)]
    return story.dearer * (1 + is_dear * story.dearest_add * usual.sum() / usual[is_dear].sum())


def history(folder: Path, table: str, story: Story, random: Random) -> Timeline:
    rewards = _column(folder / table, "reward")
    costs = _column(folder / "tb2.1-deepseek-v4-flash-costs.csv", "cost_usd")
    factors = _price_factors(costs, story)
    packer = Packer()

    def run(number: int, attempts: int, *, is_later: bool) -> RouteRun:
        tasks = np.repeat(np.arange(len(rewards)), attempts)
        attempt = random.integers(5, size=len(tasks))
        shift = story.wanders * random.normal(0, SCORE_WANDER) - is_later * story.drop
        scores = _shifted(rewards[tasks, attempt], shift, rewards.mean(), random)
        paid = (
            costs[tasks, attempt]
            * factors[tasks] ** is_later
            * random.lognormal(0, story.wanders * COST_WANDER)
        )
        return packer.pack(observed(number, tasks, scores, paid, random))

    reference = [run(0, SHIPPED_ATTEMPTS, is_later=False)] if story.is_shipped else []
    usual = 0 if story.is_shipped else alarms.REFERENCE_RUNS
    seen = [run(night, 1, is_later=night > usual) for night in range(1, usual + story.nights + 1)]
    return timeline.build(seen, reference=reference)


class Case(NamedTuple):
    words: str
    story: Story
    signal: str | None
    """None for any signal, in a story where every alarm is false."""
    target: float | None
    histories: int


CASES = [
    Case("nothing changes, and any alarm comes in 30 nights", Story(30), None, 0.05, 3000),
    Case("the same, with wander", Story(30, wanders=True), None, 0.1, 3000),
    Case("a drop of 5 points is found within 14 nights", Story(14, drop=0.05), "score", 0.8, 3000),
    Case("a drop of 10 points is found within 3 nights", Story(3, drop=0.1), "score", 0.8, 1500),
    Case("cost up by a quarter is found within 3 nights", Story(3, dearer=1.25), "cost", 0.9, 1000),
    Case("the same, with wander, within 14 nights", Story(14, dearer=1.25, wanders=True), "cost", None, 1000),
    Case(
        "the dearest tenth raise the bill by a quarter, found within 14 nights",
        Story(14, dearest_add=0.25),
        "cost",
        0.9,
        1000,
    ),
    Case("just shipped, and any alarm comes in 30 nights", Story(30, is_shipped=True), None, 0.05, 2000),
    Case("the same, with wander", Story(30, is_shipped=True, wanders=True), None, 0.1, 2000),
    Case(
        "just shipped, and a drop of 10 points is found within 14 nights",
        Story(14, drop=0.1, is_shipped=True),
        "score",
        0.8,
        1000,
    ),
]


def on_table(table: str, folder: Path, share: float) -> Iterator[Figure]:
    for seed, case in enumerate(CASES):
        random = np.random.default_rng(seed)
        made = (history(folder, table, case.story, random) for _ in range(round(case.histories * share)))
        rate = fmean(
            any(case.signal in (None, alarm["signal"]) for alarm in (*one["alarms"], *one["past_alarms"]))
            for one in made
        )
        words = f"{table.partition('-')[0]}: {case.words}"
        yield Figure(words, rate, case.target) if case.signal else Figure(words, rate, None, case.target)


def pooled(folder: Path, share: float) -> Iterator[Figure]:
    """The verdict is read after each night, and counts if it is ever given."""
    for difference, case, most in ((-MARGIN, "5 points weaker: false", 0.028), (0, "equal routes:", None)):
        given = []
        for world in runs(folder, "router", [difference], (1000 if most else 200) * share):
            seen = []
            packer = Packer()
            tasks = np.arange(world.rates.shape[1])
            for night in range(30):
                scores, costs = np.reshape(world.draw(np.arange(world.rates.size)), (2, *world.rates.shape))
                seen.append(
                    [
                        packer.pack(
                            observed(night, tasks, scores[row], costs[row], world.random, str(row), 0)
                        )
                        for row in (0, 1)
                    ]
                )
            given.append(any(look.is_shown for look in timeline.pooled_looks(seen, 1)))
        yield Figure(f"30 nights pooled, {case} `no-worse`", fmean(given), None, most)


STUDIES: list[targets.Study] = [*(partial(on_table, table) for table in TABLES), pooled]

if __name__ == "__main__":
    targets.main(STUDIES, __doc__)
