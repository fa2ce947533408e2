"""What rounds cost in errors and save in trials, simulated on the pass rates of real runs.

python benchmarks/rounds.py ../shared/data/rewards/*.rewards.csv
"""

import sys
from collections.abc import Callable
from pathlib import Path
from statistics import fmean

import numpy as np

from benchgate.operations import sources
from benchgate.results import pairs, sequential

MARGIN = 0.05
DRAWS = 4_000

type Weaken = Callable[[sequential.Rates, np.random.Generator], sequential.Rates]


def pass_rates(table: Path) -> sequential.Rates:
    tasks = pairs.by_task(sources.read(str(table)).arms[0]).values()
    return np.array([fmean(outcome.score for outcome in attempts) for attempts in tasks])


def broken(rates: sequential.Rates, by: float) -> Weaken:
    """As weak on average as `looks.evenly_weaker`, by always failing a few tasks."""
    return lambda base, random: base * (random.random(base.shape) >= by / rates.mean())


def measure(rates: sequential.Rates, attempts: int, rounds: int, draws: int = DRAWS) -> dict[str, float]:
    planned = sequential.schedule([len(rates[start::rounds]) for start in range(rounds)], routes=1)

    def runs(weaken: Weaken) -> tuple[dict[str, float], float]:
        return sequential.simulate(rates, weaken, planned, attempts=attempts, margin=MARGIN, draws=draws)

    evenly = {points: runs(sequential.evenly_weaker(rates, points / 100)) for points in (0, 5, 10, 20, 30)}
    return {
        "False no-worse": max(evenly[5][0]["no-worse"], runs(broken(rates, MARGIN))[0]["no-worse"]),
        "False worse": evenly[0][0]["worse"],
        **{f"Saved at {points}": evenly[points][1] for points in (0, 10, 20, 30)},
    }


def main() -> None:
    if not (paths := [Path(name) for name in sys.argv[1:]]):
        sys.exit(__doc__)
    rows = [
        {"Table": path.name.partition("-")[0], "Attempts": attempts, "Rounds": rounds}
        | {name: f"{share:.1%}" for name, share in measure(pass_rates(path), attempts, rounds).items()}
        for path in paths
        for attempts in (1, 5)
        for rounds in (4, 8)
    ]
    for cells in (rows[0], ["---"] * len(rows[0]), *(row.values() for row in rows)):
        print("| " + " | ".join(map(str, cells)) + " |")


if __name__ == "__main__":
    main()
