"""How a baseline's stored trials stand in for new ones, and when they are set aside."""

import random
from collections.abc import Collection

import numpy as np

from benchgate.results import settling, stats, trials
from benchgate.results.trials import Trials

FRESH_TASKS = 44
"""Enough for a verdict on cost, with a few to spare for faults."""
DRIFT_ALPHA = 0.02
COST_DRIFT = 1.25
"""A cost has drifted if it clearly differs, and by more than this factor."""


def fresh_trials(tasks: list[str], stored: Collection[str], attempts: int, seed: str) -> list[str]:
    """Name the task of each trial that the baseline still runs for the first look.

    Those are a random sample of the tasks, which no result has a say in, and all that have no stored trial.
    """
    sample = set(random.Random(seed).sample(sorted(tasks), min(FRESH_TASKS, len(tasks))))
    each = 2 if len(tasks) < 2 * stats.FEWEST_FOR_RATIO else 1
    counts = {task: (each if task in sample else 0) if task in stored else attempts for task in tasks}
    return [task for task, times in counts.items() for _ in range(times)]


def drift(stored: Trials, fresh: Trials) -> str | None:
    """Say how the fresh trials differ from the stored ones of the same tasks, if they do."""
    moved = settling.estimate(trials.tally([stored, fresh], [stored.rewards, fresh.rewards]))
    if moved.p_value < DRIFT_ALPHA:
        return f"its score has moved by {100 * moved.difference:+.0f} points"
    costs = np.array([stored.mean_costs(), fresh.mean_costs()])
    before, now = costs[:, np.isfinite(costs).all(axis=0)]
    if (
        len(now) >= stats.FEWEST_FOR_RATIO
        and before.sum()
        and not 1 / COST_DRIFT <= (ratio := now.sum() / before.sum()) <= COST_DRIFT
    ):
        low, high = stats.ratio_interval(before, now, DRIFT_ALPHA)
        if not low <= 1 <= high:
            return f"its cost has moved by {ratio - 1:+.0%}"
    return None
