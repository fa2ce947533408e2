"""What a plan says about `until: settled`: its claim, its looks, and their expected and largest cost."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from benchgate.benchmark import looks
from benchgate.benchmark.estimate import RunEstimate
from benchgate.benchmark.jobs import bare_name
from benchgate.benchmark.stored_trials import Choice
from benchgate.benchmark.terms import HarborTerms
from benchgate.harbor.terms import Cell
from benchgate.meter import ledger
from benchgate.results import accounting, settling, settling_model
from benchgate.results.estimates import Range
from benchgate.results.outcomes import RouteResults
from benchgate.results.settling import Counts, Floats
from benchgate.runs.folder import Run
from benchgate.runs.plan import Plan, Row
from benchgate.util import money
from benchgate.util.markup import count

OTHER_MARGINS = (3, 5, 8, 10)


@dataclass(frozen=True)
class _FirstLook:
    cell: Cell
    costs: Floats
    made: Counts


def _later(terms: HarborTerms, firsts: list[_FirstLook], weaker_by: float | None = None) -> float:
    """Price the later looks: on average for routes that are this much weaker, or else at their most."""
    return sum(
        settling.cost_to_last_look(looks.design(terms, first.cell), first.costs, first.made)
        if weaker_by is None
        else settling_model.expected_cost(looks.design(terms, first.cell), first.costs, first.made, weaker_by)
        for first in firsts
    )


def _claim(terms: HarborTerms) -> Row:
    cell = terms.cells[0]
    tasks = count(len(cell.benchmark.tasks), "task") if len(terms.cells) == 1 else "tasks"
    return Row(
        "scope",
        "Settles",
        f"Whether each route is within {terms.margin_points:g} points of {terms.routers.routes[0].name} "
        f"on these {tasks} (scope: these-tasks). It takes up to {looks.design(terms, cell).looks} looks, "
        "and a route stops at a verdict or when none is likely. A trial that a fault decided is rerun once.",
    )


def whole(terms: HarborTerms, first: RunEstimate, stored: list[Choice]) -> tuple[RunEstimate, list[Row]]:
    """Extend the estimate of the first look to the whole run, and describe the looks."""
    if not first.dollars or not first.dollars.likely:
        return first, [_claim(terms)]
    firsts, now = [_planned(terms, cell, first, stored) for cell in terms.cells], first.dollars.likely
    equal, weaker, most = (now + _later(terms, firsts, loss) for loss in (0, 0.2, None))
    others = []
    for margin in (margin for margin in OTHER_MARGINS if margin != terms.margin_points):
        other = terms.model_copy(update={"margin_points": margin})
        if all(looks.design(other, cell).has_power for cell in terms.cells):
            later = _later(other, firsts)
            usual = money.about(now + settling.MEAN_SHARE * later)
            others.append(f"{margin} points, {usual} and at most {money.about(now + later)}")
    text = (
        f"Expect about {money.about(equal)} if the routes are equal, and {money.about(weaker)} if they are "
        f"20 points weaker. All the looks would cost about {money.about(most)}."
    )
    text += f" At other margins: {'; '.join(others)}." if others else ""

    def extended(own: Range) -> Range:
        return Range(own.low, own.likely * equal / now, own.high * most / now)

    estimate = replace(first, dollars=extended(first.dollars), seconds=extended(first.seconds))
    return estimate, [_claim(terms), Row("cost", "Looks", text)]


def _planned(terms: HarborTerms, cell: Cell, first: RunEstimate, stored: list[Choice]) -> _FirstLook:
    names = [task.name for task in cell.benchmark.tasks]
    costs = [
        [first.forecasts[cell.name, route.name].task_cost(name) for name in names]
        for route in terms.routers.routes
    ]
    made = np.full((len(costs), len(names)), cell.attempts)
    for choice in (choice for choice in stored if choice.job.cell == cell.name and choice.trials):
        trials = [*(choice.job.tasks or ()), *(outcome.selector for outcome in choice.trials)]
        have = Counter(bare_name(name) for name in trials)
        made[0] = [have[bare_name(name)] for name in names]
    return _FirstLook(cell, settling.planning_costs(np.array(costs)), made)


def continued(plan: Plan, run: Run, terms: HarborTerms, arms: list[RouteResults], headroom: int) -> Plan:
    """Describe the plan that continues a finished run, with what its own trials have cost."""
    firsts = [
        _FirstLook(cell, *looks.costs_and_attempts(cell, [arm for arm in arms if arm.group == cell.name]))
        for cell in terms.cells
    ]
    plan.title = f"Settle {run.id}: {count(plan.trials, 'trial')} at the next look" + (
        " (simulated models)" if plan.notes.simulated else ""
    )
    plan.estimate, rows = None, [_claim(terms)]
    if plan.trials and all(arm.cost.value for arm in arms):
        most, spent = _later(terms, firsts), ledger.Totals.of(ledger.read(run.ledger)).committed
        enough = money.rounded_up(accounting.ROOM_TO_SPARE * most + (spent + headroom) / money.MICRO)
        plan.suggested_ceiling_usd = enough
        rows.insert(
            0,
            Row(
                "estimate",
                "Estimate",
                f"About {money.about(settling.MEAN_SHARE * most)} more if the routes are equal, and "
                f"{money.about(most)} for all the looks.",
            ),
        )
        if plan.budget.ceiling - spent < most * money.MICRO:
            plan.warnings.insert(
                0, f"The ceiling may end it before it is settled. --ceiling {enough:.10g} would do."
            )
    plan.rows[2:2] = rows
    return plan
