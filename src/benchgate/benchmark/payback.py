"""Whether a comparison is worth its price: the planned saving, the margin that it buys, and its time."""

import math
from collections.abc import Iterator

import numpy as np

from benchgate.benchmark.estimate import START_SECONDS, RunEstimate
from benchgate.benchmark.spec import Volume
from benchgate.benchmark.terms import HarborTerms
from benchgate.errors import BadInput
from benchgate.results import economics
from benchgate.results.stopping_rule import step_of_a_run
from benchgate.runs.plan import Row
from benchgate.util import money
from benchgate.util.markup import count

LONGEST_PAYBACK_DAYS = 365
"""Models and prices change before then."""
MORE_AT_ONCE = 4
_DAYS_IN_A_MONTH = 30


def _cheapest(terms: HarborTerms, estimate: RunEstimate) -> tuple[str, float, float] | None:
    """Return the route that is planned to cost least, with a task's dollars on the baseline and on it."""
    if not estimate.dollars or not all(cell.benchmark.tasks for cell in terms.cells):
        return None
    baseline, *others = terms.route_names
    if not others or any(
        (cell.name, name) not in estimate.forecasts for cell in terms.cells for name in terms.route_names
    ):
        return None
    costs = np.mean([estimate.task_costs(cell).mean(axis=1) for cell in terms.cells], axis=0)
    by_route = dict(zip(terms.route_names, costs.tolist(), strict=True))
    route = min(others, key=by_route.__getitem__)
    return route, by_route[baseline], by_route[route]


def margin_points(terms: HarborTerms, estimate: RunEstimate, task_value_usd: float) -> float:
    """Return the loss of score at which the planned saving would be used up."""
    cheapest = _cheapest(terms, estimate)
    if not cheapest:
        raise BadInput(
            "`task_value_usd` needs a price for every route, and a `model` for each. Or set `margin_points`."
        )
    route, before, after = cheapest
    points = economics.margin_points(before - after, task_value_usd)
    if not points:
        raise BadInput(
            f"{route} is planned to cost {money.show_usd(after)} a task, against {money.show_usd(before)}. "
            f"At `task_value_usd: {task_value_usd:g}` that pays for no loss that could be measured. "
            "Try a cheaper route, or set `margin_points` in its place."
        )
    return points


def rows(terms: HarborTerms, first: RunEstimate, whole: RunEstimate, volume: Volume | None) -> Iterator[Row]:
    """Describe a comparison. `first` is the estimate of its first look."""
    if terms.intent != "comparison" or terms.rotate:
        return
    if terms.task_value_usd:
        yield Row(
            "scope",
            "Margin",
            f"{count(terms.margin_points, 'point')}: the loss that the planned saving pays for, if a "
            "solved task "
            f"is worth {money.show_usd(terms.task_value_usd)}. "
            "A route ships only if its measured saving is also shown to outweigh its loss.",
        )
    if (cheapest := _cheapest(terms, first)) and whole.dollars:
        yield Row("cost", "Pays back", _payback(*cheapest, whole.dollars.likely, volume))
    if time := _time_to_an_answer(terms, whole):
        yield Row("estimate", "Time", time)


def _payback(route: str, before: float, after: float, price: float, volume: Volume | None) -> str:
    if after >= before:
        return "Never, by the estimate: no route is planned to cost less than the baseline."
    tasks = math.ceil(price / (before - after))
    text = (
        f"If {route} ships and saves the planned {1 - after / before:.0%}, the likeliest cost of measuring, "
        f"{money.about(price)}, is paid back after about {count(tasks, 'task')}"
    )
    if not volume:
        return f"{text}. With `volume`, the plan says when that is."
    monthly = volume.tasks_per_month or (volume.usd_per_month or 0) / before
    days = math.ceil(_DAYS_IN_A_MONTH * tasks / monthly)
    if days > LONGEST_PAYBACK_DAYS:
        return f"Never, in practice. {text}, which takes {days / 365:,.1f} years at your volume."
    return f"{text}, which takes {count(days, 'day')} at your volume."


def _time_to_an_answer(terms: HarborTerms, estimate: RunEstimate) -> str | None:
    hours = estimate.seconds.likely / 3600
    if hours < 1:
        return None
    cell = terms.cells[0]
    text = (
        f"Likeliest, {hours:,.1f} hours to an answer, with {count(cell.concurrency, 'trial')} of a route "
        "at once."
    )
    more = min(MORE_AT_ONCE * cell.concurrency, len(cell.benchmark.tasks) * cell.attempts)
    if more > cell.concurrency:
        starting = START_SECONDS.likely * estimate.looks / 3600
        shorter = starting + (hours - starting) * cell.concurrency / more
        text += (
            f" With `concurrency: {more}` it is {shorter:,.1f} at best, if the machine and the providers "
            "keep up."
        )
        margin = terms.margin_points / 100
        if terms.until and step_of_a_run(margin, more) > step_of_a_run(margin, cell.concurrency):
            text += " Its looks are then larger, which costs a little more."
    return text
