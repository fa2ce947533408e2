"""How often a recommendation, a break-even value or an estimate is wrong, in seeded runs.

python benchmarks/decisions.py ../shared/data/rewards
"""

import csv
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean

import numpy as np
import targets
import worlds
from settle import MARGIN, runs
from targets import Figure

from benchgate.results import estimates, summary
from benchgate.results.figures import Report
from benchgate.results.outcomes import Study


def _report(world: worlds.World) -> Report:
    return summary.summarize(Study("simulated", world.results()))


def break_even(folder: Path, share: float) -> Iterator[Figure]:
    """A value is too high if the route would not pay at it. It always pays where quality is equal."""
    values = [
        _report(world)["comparisons"][0]["break_even_usd"]
        for world in runs(folder, "router", [0], 1000 * share)
    ]
    yield Figure(
        "Equal quality, a third less cost: a break-even value is given", fmean(map(bool, values)), 0.9
    )
    for kind, loss in (("router", MARGIN), ("model", MARGIN), ("router", 2 * MARGIN)):
        reports = [_report(world) for world in runs(folder, kind, [-loss], 2000 * share)]
        true_value, case = (
            (worlds.BASELINE_USD - worlds.ROUTE_USD) / loss,
            f'{100 * loss:g} points weaker, "{kind}"',
        )
        too_high = fmean((report["comparisons"][0]["break_even_usd"] or 0) > true_value for report in reports)
        yield Figure(f"{case}: the break-even value is too high", too_high, None, 0.03)
        shipped = fmean(
            bool(r["recommendation"] and r["recommendation"]["action"] == "ship") for r in reports
        )
        yield Figure(f"{case}: false `ship`", shipped, None, 0.028)


def twins(folder: Path, share: float) -> Iterator[Figure]:
    reports = [_report(world) for world in runs(folder, "twin", [0], 2000 * share, [worlds.BASELINE_USD])]
    cheaper = fmean(report["comparisons"][0]["per_solved_verdict"] == "cheaper" for report in reports)
    yield Figure("Equal routes: false `cheaper` per solved task", cheaper, None, 0.04)


def coverage(folder: Path, share: float) -> Iterator[Figure]:
    """Hold out one real attempt of each task, and estimate its total from the others."""
    costs, random = defaultdict(list), np.random.default_rng(0)
    for row in csv.DictReader((folder / "tb2.1-deepseek-v4-flash-costs.csv").read_text().splitlines()):
        costs[row["task_name"]].append(float(row["cost_usd"]))
    for tasks, earlier in ((89, 1), (89, 4), (12, 1)):
        held = []
        for _ in range(round(1000 * share)):
            chosen = {
                name: random.permutation(costs[name]).tolist()
                for name in random.choice(list(costs), tasks, False)
            }
            told = estimates.of_history(
                {name: own[1 : 1 + earlier] for name, own in chosen.items()}, dict.fromkeys(chosen, 1)
            )
            held.append(told.low <= sum(own[0] for own in chosen.values()) <= told.high)
        yield Figure(
            f"The estimate holds the real cost: {tasks} tasks, with {earlier} earlier of each",
            fmean(held),
            0.9,
        )


STUDIES: list[targets.Study] = [break_even, twins, coverage]

if __name__ == "__main__":
    targets.main(STUDIES, __doc__)
