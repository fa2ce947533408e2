"""Looking at a comparison after each round, at an error rate that is split over the looks in advance.

The split is Lan and DeMets's alpha spending (1983), with Kim and DeMets's power function (1987): by the
time that a share t of the tasks is done, alpha * t^2 has been spent. See docs/spending-less.md.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from benchgate.results import stats

POWER = 2
PLANNING_RATES = (0.385, 0.165)
"""For planning: tasks' pass rates are Beta, with a mean of 70% and 15% of tasks differing by chance."""
_STEP = 0.01
_GRID = np.arange(-500, 501) * _STEP

type Rates = NDArray[np.float64]


@dataclass(frozen=True)
class Look:
    tasks: int
    """How many are done by then."""
    alpha: float
    """The nominal, two-sided error rate of this look's interval."""


def schedule(sizes: Sequence[int], routes: float) -> list[Look]:
    """Return a look after each round of these sizes, for `routes` routes against one baseline.

    Follows the density of the running total over the paths that have not yet crossed a boundary, and
    puts each boundary where the paths beyond it use up that look's share.
    """
    done = np.cumsum([0, *sizes])
    alpha, looks = stats.ALPHA / routes, []
    mass = np.where(_GRID == 0, 1.0, 0.0)
    for tasks, (before, now) in zip(done[1:], pairwise(done / done[-1]), strict=True):
        step = np.exp(-(_GRID**2) / (2 * (now - before)))
        mass = np.convolve(mass, step / step.sum(), mode="same")
        beyond = 2 * np.cumsum(mass[::-1])
        bound = np.interp(alpha * (now**POWER - before**POWER), beyond, _GRID[::-1] - _STEP / 2)
        mass *= np.clip((bound - np.abs(_GRID)) / _STEP + 0.5, 0, 1)
        looks.append(Look(int(tasks), math.erfc(bound / math.sqrt(2 * now))))
    return looks


def _verdict(differences: Sequence[float], look: Look, margin: float) -> str:
    """Give a look's verdict. `better` is `no-worse` too, and either ends the question."""
    return stats.verdict(differences, look.alpha, 1, margin)


def can_reach_a_verdict(differences: Sequence[float], later: Sequence[Look], margin: float) -> bool:
    """Say whether any results of the remaining tasks would give one. The best case has them all alike."""
    span = max(1.0, *map(abs, differences))
    return any(
        _verdict([*differences, *[each] * (look.tasks - len(differences))], look, margin) != "inconclusive"
        for each in (span * step / 10 for step in range(-10, 11))
        for look in reversed(later)
    )


def play(differences: Sequence[float], looks: Sequence[Look], margin: float) -> tuple[str, int]:
    """Return the verdict on which a run with these results would end, and the tasks that it would pay for."""
    for number, look in enumerate(looks, 1):
        seen = differences[: look.tasks]
        verdict = _verdict(seen, look, margin)
        if verdict != "inconclusive" or not can_reach_a_verdict(seen, looks[number:], margin):
            break
    return verdict, look.tasks


def simulate(
    rates: Rates,
    weaken: Callable[[Rates, np.random.Generator], Rates],
    looks: Sequence[Look],
    *,
    attempts: int,
    margin: float,
    draws: int,
) -> tuple[dict[str, float], float]:
    """Return the share of seeded runs that end on each verdict, and the mean share of trials saved."""
    random, tasks = np.random.default_rng(0), looks[-1].tasks
    base = random.choice(rates, (draws, tasks))
    ours, theirs = (random.binomial(attempts, side) / attempts for side in (base, weaken(base, random)))
    verdicts, paid = zip(*(play(row, looks, margin) for row in (theirs - ours).tolist()), strict=True)
    shares = {name: verdicts.count(name) / draws for name in ("no-worse", "worse", "inconclusive")}
    return shares, 1 - sum(paid) / (draws * tasks)


def evenly_weaker(rates: Rates, by: float) -> Callable[[Rates, np.random.Generator], Rates]:
    return lambda base, _: base * (1 - by / rates.mean())


def expected_saving(looks: Sequence[Look], weaker_by: float, *, attempts: int, margin: float) -> float:
    rates = np.random.default_rng(0).beta(*PLANNING_RATES, 2000)
    draws = max(20, min(200, 20_000 // looks[-1].tasks))
    return simulate(
        rates, evenly_weaker(rates, weaker_by), looks, attempts=attempts, margin=margin, draws=draws
    )[1]
