"""Play a run that repeats its tasks until it is settled, on made-up trials.

A plan uses it for its expected cost, and `make verdicts` for the method's error rates.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from benchgate.results import sequential, settling
from benchgate.results.figures import Ending, Verdict
from benchgate.results.settling import Counts, Design, Floats, Tally

type Trials = Callable[[Counts], tuple[Tally, Floats]]
"""Runs this many trials of each route and task, and returns their scores and their summed costs."""


@dataclass
class Played:
    scores: Tally
    spent: float = 0
    verdicts: dict[int, Verdict] = field(default_factory=dict)
    endings: dict[int, Ending] = field(default_factory=dict)
    bought: list[Counts] = field(default_factory=list)
    """The trials of each look."""


def play(plan: Design, trials: Trials, first: tuple[Tally, Floats], *, racing: bool = False) -> Played:
    """Take the looks, from the first one's scores and mean costs. Only later trials count as spent."""
    played, means = Played(first[0]), first[1]
    costs, running = settling.planning_costs(means), list(range(1, len(means)))
    dollars = means * played.scores.counts
    for look in range(1, plan.looks + 1):
        if look > 1:
            rows, more = [0, *running], np.zeros_like(played.scores.counts)
            made = played.scores.counts[rows]
            more[rows] = settling.attempts_for(plan, look, costs[rows], made) - made
            scores, paid = trials(more)
            played.scores, played.spent, dollars = (
                played.scores + scores,
                played.spent + paid.sum(),
                dollars + paid,
            )
            played.bought.append(more)
        _look(plan, look, played, running, dollars / played.scores.counts if racing else None)
        if not (running := [route for route in running if route not in played.endings]):
            break
    return played


def _look(plan: Design, look: int, played: Played, running: list[int], costs: Floats | None) -> None:
    for route in running:
        estimate = settling.estimate(played.scores.pair(route))
        verdict = played.verdicts[route] = estimate.verdict(plan.alphas[look - 1], plan.margin)
        if ending := settling.ending(plan, look, verdict, estimate, played.scores.counts[route].sum()):
            played.endings[route] = ending
    if costs is None:
        return
    shown = [0, *(route for route in played.endings if played.verdicts[route] in ("better", "no-worse"))]
    for route in set(running) - set(played.endings):
        if any(settling.is_clearly_dearer(costs[route], costs[other]) for other in shown):
            played.endings[route] = "dearer"


def expected_cost(plan: Design, costs: Floats, made: Counts, weaker_by: float, draws: int = 24) -> float:
    """Average what the later looks cost, over seeded runs whose routes are this much weaker."""
    random, total = np.random.default_rng(0), 0.0
    for _ in range(draws):
        rates = np.tile(random.beta(*sequential.PLANNING_RATES, costs.shape[1]), (len(costs), 1))
        rates[1:] *= max(1 - weaker_by / max(rates[0].mean(), 1e-9), 0)

        def trials(more: Counts, rates: Floats = rates) -> tuple[Tally, Floats]:
            passes = random.binomial(more, rates).astype(float)
            return Tally(more, passes, passes), more * costs

        total += play(plan, trials, (trials(made)[0], costs)).spent
    return total / draws
