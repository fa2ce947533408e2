"""How often an alarm is false, and how soon a real change raises one, on the real 89-task tables.

python benchmarks/alarms.py ../shared/data/rewards

A night takes one of each task's five real attempts, with its real cost. Faults, the cache and the model mix
vary too, so that every signal can raise a false alarm.
"""

import csv
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from statistics import fmean

import numpy as np
import targets
from settle import MARGIN, runs
from targets import Figure
from worlds import Array, Random

from benchgate.results import alarms, timeline
from benchgate.results.observations import Observation, TaskSeen

TABLES = ("tb2.0-capy-gpt-5.5.rewards.csv", "tb2.1-mini-swe-agent-deepseek-v4-flash.rewards.csv")
FAULT_RATE = 0.01


@cache
def _column(path: Path, name: str) -> Array:
    """Read five attempts of each task. One that is missing or unscored counts as 0."""
    tasks = defaultdict(list)
    for row in csv.DictReader(path.read_text().splitlines()):
        tasks[row["task_name"]].append(float(row[name] or 0))
    return np.array([np.resize(tasks[task], 5) for task in sorted(tasks)])


def observed(
    night: int,
    scores: Array,
    costs: Array,
    random: Random,
    name: str = "route",
    fault_rate: float = FAULT_RATE,
) -> Observation:
    struck, tokens = random.random(len(scores)) < fault_rate, 1e6 * costs
    cheap = random.beta(2, 1, len(scores))
    return Observation(
        run=str(night),
        at=None,
        group="",
        name=name,
        benchmark=None,
        agent=None,
        entry=None,
        simulated=True,
        complete=True,
        margin_points=100 * MARGIN,
        setup={},
        tasks={
            str(task): TaskSeen(scores=[score], costs=[cost], seconds=[])
            for task, (score, cost, is_struck) in enumerate(
                zip(scores.tolist(), costs.tolist(), struck.tolist(), strict=True)
            )
            if not is_struck
        },
        trials=len(scores),
        faults=int(struck.sum()),
        unknown=int(struck.sum()),
        prompt_tokens=int(tokens.sum()),
        cached_tokens=int(tokens @ random.beta(9, 1, len(scores))),
        output_tokens=0,
        model_mix={"cheap": int(tokens @ cheap), "strong": int(tokens @ (1 - cheap))},
        classifier="1",
    )


def nights(
    folder: Path, table: str, later: int, random: Random, *, drop: float = 0, dearer: float = 1
) -> list[Observation]:
    rewards, costs = (
        _column(folder / table, "reward"),
        _column(folder / "tb2.1-deepseek-v4-flash-costs.csv", "cost_usd"),
    )
    tasks, result = np.arange(len(rewards)), []
    for night in range(alarms.REFERENCE_RUNS + later):
        attempt, is_later = random.integers(5, size=len(tasks)), night >= alarms.REFERENCE_RUNS
        kept = random.random(len(tasks)) >= (drop / rewards.mean() if is_later else 0)
        result.append(
            observed(
                night,
                rewards[tasks, attempt] * kept,
                costs[tasks, attempt] * (dearer if is_later else 1),
                random,
            )
        )
    return result


def on_table(table: str, folder: Path, share: float) -> Iterator[Figure]:
    random, name = np.random.default_rng(0), table.partition("-")[0]

    def rate(draws: int, signal: str | None, later: int, **change: float) -> float:
        return fmean(
            any(
                signal in (None, alarm["signal"])
                for alarm in alarms.of(nights(folder, table, later, random, **change))
            )
            for _ in range(round(draws * share))
        )

    yield Figure(
        f"{name}: nothing changes, and any alarm comes in 30 nights", rate(3000, None, 30), None, 0.05
    )
    yield Figure(
        f"{name}: a drop of 5 points is found within 14 nights", rate(1500, "score", 14, drop=0.05), 0.8
    )
    yield Figure(
        f"{name}: a drop of 10 points is found within 3 nights", rate(1500, "score", 3, drop=0.1), 0.8
    )
    yield Figure(
        f"{name}: cost up by a quarter is found within 3 nights", rate(1000, "cost", 3, dearer=1.25), 0.9
    )


def pooled(folder: Path, share: float) -> Iterator[Figure]:
    """The verdict is read after each night, and counts if it is ever given."""
    for difference, case, most in ((-MARGIN, "5 points weaker: false", 0.028), (0, "equal routes:", None)):
        given = []
        for world in runs(folder, "router", [difference], (1000 if most else 200) * share):
            seen = []
            for night in range(30):
                scores, costs = world.trials(np.ones(world.rates.shape, dtype=np.int64))
                seen.append(
                    [
                        observed(night, scores.sums[row], costs[row], world.random, str(row), 0)
                        for row in (0, 1)
                    ]
                )
            given.append(any(look.is_shown for look in timeline.pooled_looks(seen, 1)))
        yield Figure(f"30 nights pooled, {case} `no-worse`", fmean(given), None, most)


STUDIES: list[targets.Study] = [*(partial(on_table, table) for table in TABLES), pooled]

if __name__ == "__main__":
    targets.main(STUDIES, __doc__)
