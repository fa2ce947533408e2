"""What a plan says about the differences that its comparison can find."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from benchgate.benchmark import looks
from benchgate.benchmark.estimate import RunEstimate
from benchgate.benchmark.terms import HarborTerms
from benchgate.harbor.terms import Cell
from benchgate.results import allocation, stats
from benchgate.runs.plan import Budget, Row
from benchgate.util import money
from benchgate.util.markup import count

WIDEST_MARGIN = 20


def _compared(terms: HarborTerms) -> list[Cell]:
    """Return the cells whose comparison is to be decided by this one look."""
    is_plain = terms.intent == "comparison" and not (terms.until or terms.rotate)
    return [cell for cell in terms.cells if cell.benchmark.tasks and is_plain]


def _detectable(cell: Cell, estimate: RunEstimate) -> float:
    rate = estimate.disagreement or stats.DISCORDANT
    return min(stats.detectable(len(cell.benchmark.tasks), cell.attempts, rate), 1)


def rows(terms: HarborTerms, budget: Budget, estimate: RunEstimate) -> Iterator[Row]:
    rate = estimate.disagreement or stats.DISCORDANT
    whose = "your earlier runs" if estimate.disagreement else "real runs"
    for cell in _compared(terms):
        tasks = stats.needed(terms.margin_points / 100, cell.attempts, rate)
        text = (
            f"This run can detect about {100 * _detectable(cell, estimate):.0f} points, if the routes "
            f"disagree on {rate:.0%} of the tasks as in {whose}. The margin of {terms.margin_points:g} "
            f"needs {f'about {tasks:,}' if tasks else 'unlimited'} tasks."
        )
        if margin := _margin_within(terms, cell, budget, estimate):
            text += (
                f" With `until: settled`, this ceiling could settle {count(margin, 'point')} on these tasks."
            )
        yield Row("power", "Power", text)


def _margin_within(terms: HarborTerms, cell: Cell, budget: Budget, estimate: RunEstimate) -> int | None:
    """Find the narrowest margin, in points, that the cell's share of the ceiling would settle."""
    costs = estimate.task_costs(cell)
    if not estimate.dollars or len(costs) < 2 or len(cell.benchmark.tasks) < 2:
        return None
    costs = allocation.planning_costs(costs)
    made = np.full(costs.shape, cell.attempts)
    left = budget.ceiling / money.MICRO / len(terms.cells) - float((costs * made).sum())
    design = looks.until_settled(terms, cell)

    def is_affordable(points: int) -> bool:
        return replace(design, margin=points / 100).forecast(costs, made).high <= left

    margins = range(1, WIDEST_MARGIN + 1)
    narrowest = bisect_left(margins, True, key=is_affordable)
    return margins[narrowest] if narrowest < len(margins) else None


def warnings(terms: HarborTerms, estimate: RunEstimate) -> Iterator[str]:
    for cell in _compared(terms):
        if _detectable(cell, estimate) > terms.margin_points / 100:
            yield (
                f"{count(len(cell.benchmark.tasks), 'task')} cannot show that two close routes are within "
                f"{terms.margin_points:g} points. Expect `measure-more` unless they differ widely."
            )
