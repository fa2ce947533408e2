"""What a plan says about its design: the claim, the looks, and what they will cost."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from benchgate.benchmark import looks, steering
from benchgate.benchmark.estimate import START_SECONDS, RunEstimate
from benchgate.benchmark.reuse.stored import Choice
from benchgate.benchmark.terms import HarborTerms
from benchgate.harbor.terms import Cell
from benchgate.meter import ledger
from benchgate.results import accounting, allocation, compare, economics
from benchgate.results.allocation import Forecast
from benchgate.results.designs import bare_name
from benchgate.results.estimates import Range
from benchgate.results.outcomes import RouteResults
from benchgate.results.settling import Counts, Floats
from benchgate.results.until_settled import UntilSettled
from benchgate.runs.folder import Run
from benchgate.runs.plan import Plan, Row
from benchgate.util import money
from benchgate.util.markup import count

OTHER_MARGINS = (3, 5, 8, 10)
WEAKER = 0.2


@dataclass(frozen=True)
class _FirstLook:
    design: UntilSettled
    costs: Floats
    made: Counts


def _later(firsts: list[_FirstLook], difference: float = 0, *, in_trials: bool = False) -> Forecast:
    """Forecast the later looks of all the cells, in dollars or in trials."""
    return Forecast.total(
        first.design.forecast(
            first.costs,
            first.made,
            difference=difference,
            amounts=np.ones_like(first.costs) if in_trials else None,
        )
        for first in firsts
    )


def _claim(terms: HarborTerms) -> Row:
    tasks = count(len(terms.cells[0].benchmark.tasks), "task") if len(terms.cells) == 1 else "tasks"
    text = (
        f"Whether each route is within {count(terms.margin_points, 'point')} of {terms.route_names[0]} "
        f"on these {tasks} (scope: these-tasks). A route stops at a verdict, or pauses when the evidence "
        f"leans against it, after at most {allocation.MOST_LOOKS} further looks. "
        "A trial that a fault decided is rerun once."
    )
    if terms.until and terms.until.race:
        text += (
            " A candidate whose provider fails drops out, if the baseline still answers a one-line request."
        )
    return Row("scope", "Settles", text)


def whole(
    terms: HarborTerms, first: RunEstimate, stored: list[Choice], output: Path
) -> tuple[RunEstimate, list[Row]]:
    """Extend the estimate of the first look to the whole run, and describe the looks."""
    if not first.dollars or not first.dollars.likely or not all(cell.benchmark.tasks for cell in terms.cells):
        return first, [_claim(terms)]
    firsts = [_planned(terms, cell, first, stored, output) for cell in terms.cells]
    now = first.dollars.likely
    equal = _later(firsts)
    trials_now = sum(job.trials for job in terms.jobs)
    trials = _later(firsts, in_trials=True)

    def dollars(later: float) -> str:
        assert first.dollars
        return _between(first.dollars * ((now + later) / now))

    text = (
        f"The first look costs {_between(first.dollars)}. If the routes are equal, expect "
        f"{count(round(trials_now + trials.mean), 'trial')} in all, for {dollars(equal.mean)}. One such "
        "run in twenty "
        f"takes over {round(trials_now + trials.high):,}, for {dollars(equal.high)}. Routes that are "
        f"{100 * WEAKER:g} points weaker cost {dollars(_later(firsts, -WEAKER).mean)}."
    )
    others = []
    for margin in OTHER_MARGINS:
        if margin != terms.margin_points and not terms.task_value_usd:
            at_margin = [replace(one, design=replace(one.design, margin=margin / 100)) for one in firsts]
            others.append(f"{margin} points, {(now + _later(at_margin).mean) / (now + equal.mean):.1f}x")
    if others:
        text += f" At other margins, equal routes cost: {'; '.join(others)}."

    def extended(of_first: Range, scale: float, later: Forecast) -> Range:
        likely = of_first.likely * (1 + later.mean / scale)
        return Range(of_first.low, likely, of_first.high * (1 + later.high / scale))

    estimate = replace(
        first,
        dollars=extended(first.dollars, now, equal),
        seconds=extended(first.seconds, trials_now, trials) + START_SECONDS * equal.looks,
        looks=1 + equal.looks,
    )
    return estimate, [_claim(terms), Row("cost", "Looks", text)]


def _between(dollars: Range) -> str:
    return f"{money.about(dollars.low)} to {money.about(dollars.high)}"


def _planned(
    terms: HarborTerms, cell: Cell, first: RunEstimate, stored: list[Choice], output: Path
) -> _FirstLook:
    costs = allocation.planning_costs(first.task_costs(cell))
    made = np.full(costs.shape, cell.attempts)
    for choice in stored:
        if choice.job.cell == cell.name and choice.trials:
            trials = [*(choice.job.tasks or ()), *(outcome.selector for outcome in choice.trials)]
            have = Counter(map(bare_name, trials))
            made[0] = [have[bare_name(task.name)] for task in cell.benchmark.tasks]
    design = replace(looks.until_settled(terms, cell), noise=steering.expected_noise(terms, cell, output))
    return _FirstLook(design, costs, made)


def continued(
    plan: Plan,
    run: Run,
    terms: HarborTerms,
    routes: list[RouteResults],
    going_on: set[tuple[str, str]],
    headroom: int,
) -> Plan:
    """Describe the plan that goes on with a run, by what its own trials have cost.

    `going_on` has the cell and the name of each route that gets more trials.
    """
    plan.title = f"Settle {run.id}: {count(plan.trials, 'trial')} at the next look"
    if plan.notes.simulated:
        plan.title += " (simulated models)"
    plan.estimate = None
    plan.rows.insert(2, _claim(terms))
    later = Forecast.total(_of_routes_that_go_on(terms, routes, going_on))
    if not later.mean:
        return plan
    spent = ledger.Totals.of(ledger.read(run.ledger)).committed
    enough = money.rounded_up(accounting.ROOM_TO_SPARE * later.high + (spent + headroom) / money.MICRO)
    plan.suggested_ceiling_usd = enough
    text = f"About {money.about(later.mean)} more, and seldom over {money.about(later.high)}."
    plan.rows.insert(2, Row("estimate", "Estimate", text))
    if plan.budget.ceiling - spent < later.high * money.MICRO:
        plan.warnings.insert(
            0, f"The ceiling may end it before it is settled. --ceiling {enough:.10g} would do."
        )
    return plan


def _of_routes_that_go_on(
    terms: HarborTerms, routes: list[RouteResults], going_on: set[tuple[str, str]]
) -> Iterator[Forecast]:
    margin = terms.margin_points / 100
    for cell in terms.cells:
        baseline, *others = (route for route in routes if route.group == cell.name)
        pairs = compare.paired(baseline, others, "reward-kept", "these-tasks", terms.task_value_usd)
        for pair, judged in zip(pairs, compare.judge(pairs, margin), strict=True):
            if (cell.name, pair.other.name) in going_on and (
                forecast := economics.cost_to_settle(pair, judged, margin, len(pairs))
            ):
                yield forecast


def of_rounds(cell: Cell) -> Iterator[Row]:
    if not cell.rounds:
        return
    done = ", ".join(map(str, np.cumsum([len(tasks) for tasks in cell.rounds])))
    yield Row(
        "setup",
        "Rounds",
        f"It looks after these numbers of tasks: {done}. A route stops early at a verdict, or when it has "
        "clearly lost more than the margin. It is then judged on a sample, and has no score.",
    )
