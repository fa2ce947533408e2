"""Offer a control: a weaker route, whose loss would show that the tasks can tell routes apart."""

import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean

from benchgate.benchmark import study
from benchgate.benchmark.estimate import RunEstimate
from benchgate.benchmark.terms import HarborTerms
from benchgate.harbor import mined_tasks
from benchgate.harbor.cells import CellInspection
from benchgate.meter.pricing import Reach, Target
from benchgate.results import easy_tasks, estimates, observations
from benchgate.results.pairs import short_name
from benchgate.router import reach
from benchgate.runs.plan import Row
from benchgate.util import money

_WHY = 'If every route passes nearly every task, "no worse" may only mean that the tasks are easy.'


def rows(
    terms: HarborTerms, inspections: list[CellInspection], estimate: RunEstimate, output: Path
) -> Iterator[Row]:
    """The row is a detail, unless there is a reason to think that the tasks are easy."""
    if terms.intent != "comparison":
        return
    text = f"{_WHY} {_offer(terms, estimate)}"
    if any(_may_be_easy(terms, inspection, output) for inspection in inspections):
        yield Row("power", "Control", text)
    else:
        yield Row("detail", "Control", text)


def _may_be_easy(terms: HarborTerms, inspection: CellInspection, output: Path) -> bool:
    """Go by earlier runs. Without any, only mined tasks are in doubt, since no model has tried them."""
    scores = [
        fmean(fmean(task["scores"]) for task in seen["tasks"].values())
        for seen in observations.recent(output, "harbor", study.of)
        if seen["tasks"]
        and seen["benchmark"] == inspection.cell.benchmark.name
        and seen["simulated"] == terms.routers.simulated
    ]
    if scores:
        return min(scores) >= easy_tasks.NEARLY_ALL
    return any(map(mined_tasks.image_of, inspection.tasks))


def _offer(terms: HarborTerms, estimate: RunEstimate) -> str:
    offers = _priced_models(terms)
    if not offers:
        return "To check, add a route to a model that you know to be weaker."
    cheapest = min(offers, key=lambda target: _trial_cost(_alone(target)))
    for route in terms.routers.routes:
        if {target.model for target in route.reach.serving} == {cheapest.model}:
            return (
                f"{route.name} already has the cheapest model that this plan knows. "
                "Unless it is found worse, add a route to a model that you know to be weaker."
            )
    offer = f"The cheapest control is {cheapest.model} alone: {offers[cheapest]}"
    dollars = _cost(terms, estimate, cheapest)
    if dollars is None:
        return f"{offer}."
    return f"{offer}, for about {money.about(dollars)} more."


def _priced_models(terms: HarborTerms) -> dict[Target, str]:
    """Return the priced models of the routes' upstreams, each with how to add a route to it."""
    offers = {}
    for route in terms.routers.routes:
        if route.api:
            for target in (*route.reach.serving, *(route.reach.helpers or ())):
                offers[target] = f"copy the route {route.name}, with `model: {target.model}`"
            continue
        targets = route.reach.serving
        config = terms.routers.routing_of(route).config
        if config:
            for name in reach.others(config, route.reach):
                targets += reach.of_config(config, name).serving
        for target in targets:
            offers[target] = f"add `control: {json.dumps(target.name)}` to `routes`"
    return {target: offer for target, offer in offers.items() if target.rates}


def _alone(target: Target) -> Reach:
    return Reach(chains=((target,),))


def _trial_cost(reachable: Reach) -> float:
    cost = estimates.of_profile(estimates.REAL_AGENT, reachable)
    return cost.likely if cost else 0


def _cost(terms: HarborTerms, estimate: RunEstimate, control: Target) -> float | None:
    """Price the control's first trials as the baseline's, at the control's rates."""
    baseline = terms.baseline
    if not _trial_cost(baseline.reach):
        return None
    total = 0.0
    for cell in terms.cells:
        forecast = estimate.forecasts.get((cell.name, baseline.name))
        attempts = Counter({short_name(task.name): cell.attempts for task in cell.benchmark.tasks})
        cost = forecast and forecast.cost_of(attempts)
        if not cost:
            return None
        total += cost.likely
    return total * _trial_cost(_alone(control)) / _trial_cost(baseline.reach)
