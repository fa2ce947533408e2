"""What a Harbor plan will cost, and how long it will take."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import numpy as np

from benchgate.benchmark import conditions, study
from benchgate.benchmark.jobs import Job
from benchgate.benchmark.terms import HarborTerms
from benchgate.harbor.cells import CellInspection
from benchgate.harbor.terms import Cell
from benchgate.results import estimates, observations
from benchgate.results.estimates import Profile, Range
from benchgate.results.observations import Observation
from benchgate.results.pairs import short_name
from benchgate.results.settling import Floats
from benchgate.util.markup import count
from benchgate.util.trees import dig

START_SECONDS = Range(10, 60, 300)
"""Starting the router and Harbor, and the smoke."""


@dataclass(frozen=True)
class Forecast:
    """What one route's trials in one cell are likely to take."""

    costs: dict[str, list[float]]
    seconds: dict[str, list[float]]
    """Those of its own earlier trials, by task."""
    trial_cost: Range | None
    trial_seconds: Range
    """For a route with no earlier trials."""
    basis: str
    cache_subsidy: float = 0
    """The share by which the earlier trials would have been dearer, had they not read each other's cache."""

    def cost_of(self, attempts: Counter[str]) -> Range | None:
        if self.costs:
            paid = estimates.of_history(self.costs, attempts)
            return Range(paid.low, paid.likely, paid.high * (1 + self.cache_subsidy))
        return self.trial_cost * attempts.total() if self.trial_cost else None

    def seconds_of(self, attempts: Counter[str]) -> Range:
        return (
            estimates.of_history(self.seconds, attempts)
            if self.seconds
            else self.trial_seconds * attempts.total()
        )

    def task_cost(self, task: str) -> float:
        likely = self.cost_of(Counter([short_name(task)]))
        return likely.likely if likely else 0


@dataclass(frozen=True)
class RunEstimate:
    dollars: Range | None
    seconds: Range
    forecasts: dict[tuple[str, str], Forecast]
    """By cell and route."""
    disagreement: float | None
    looks: float = 1

    @property
    def basis(self) -> str:
        return "; and from ".join(dict.fromkeys(forecast.basis for forecast in self.forecasts.values()))

    def task_costs(self, cell: Cell) -> Floats:
        """Return the likely dollars of each task, with a row for each route that runs."""
        routes = [forecast for (name, _), forecast in self.forecasts.items() if name == cell.name]
        return np.array([[route.task_cost(task.name) for task in cell.benchmark.tasks] for route in routes])

    @property
    def is_measured(self) -> bool:
        return all(forecast.costs for forecast in self.forecasts.values())


def of(terms: HarborTerms, inspections: list[CellInspection], output: Path) -> RunEstimate:
    """Estimate the jobs of the terms, from the runs under `output` where it has any that are alike."""
    seen = [
        one
        for one in observations.recent(output, "harbor", study.of)
        if one["simulated"] == terms.routers.simulated
    ]
    dollars: Range | None = estimates.NOTHING
    seconds, forecasts = estimates.NOTHING, {}
    for inspection in inspections:
        cell, each = inspection.cell, []
        for route in dict.fromkeys(job.route for job in terms.jobs_of(cell)):
            forecast = forecasts[cell.name, route] = _forecast(terms, inspection, route, seen)
            attempts = sum(
                (_attempts(cell, job) for job in terms.jobs_of(cell) if job.route == route), Counter[str]()
            )
            cost = forecast.cost_of(attempts)
            dollars = dollars + cost if dollars and cost else None
            each.append(forecast.seconds_of(attempts) * (1 / max(min(cell.concurrency, attempts.total()), 1)))
        if terms.order == "parallel":
            each = [max(each, key=lambda own: own.high, default=estimates.NOTHING)]
        seconds = sum(each, seconds + START_SECONDS)
    return RunEstimate(dollars, seconds, forecasts, estimates.disagreement(seen))


def _attempts(cell: Cell, job: Job) -> Counter[str]:
    names = [task.name for task in cell.benchmark.tasks]
    return Counter(map(short_name, names * cell.attempts if job.tasks is None else job.tasks))


def _forecast(
    terms: HarborTerms, inspection: CellInspection, route: str, seen: list[Observation]
) -> Forecast:
    cell = inspection.cell.as_run_by(route)
    setup = conditions.setup(terms, cell, route)
    alike = [
        one for one in seen if (one["benchmark"], one["agent"]) == (cell.benchmark.name, cell.agent.name)
    ]
    own = [
        one
        for one in alike
        if all(one["setup"].get(part) == setup[part] for part in ("config", "prices", "agent"))
    ]
    profile, basis = _profile(terms, inspection, alike)
    if costs := estimates.by_task(own, "costs"):
        basis = f"{count(sum(map(len, costs.values())), 'earlier trial')} of {route}"
    return Forecast(
        costs,
        estimates.by_task(own, "seconds"),
        estimates.of_profile(profile, terms.routers.route(route).reach),
        Range.between(profile.seconds / 2, profile.seconds * 3),
        basis,
        max((one.get("cache_subsidy", 0) for one in own), default=0),
    )


def _profile(terms: HarborTerms, inspection: CellInspection, alike: list[Observation]) -> tuple[Profile, str]:
    if profile := estimates.profile_of(alike):
        return profile, "the tokens of your earlier runs, at this plan's prices"
    if terms.routers.simulated:
        return estimates.SIMULATED_AGENT, "the tokens of a simulated agent"
    longest = estimates.REAL_TIMEOUT_SECONDS
    timeouts = [dig(task.settings, "agent", "timeout_sec") or longest for task in inspection.tasks]
    share, usual = fmean(min(timeout / longest, 1) for timeout in timeouts or [longest]), estimates.REAL_AGENT
    profile = Profile(
        *(
            share * amount
            for amount in (usual.requests, usual.prompt_tokens, usual.output_tokens, usual.seconds)
        )
    )
    return profile, (
        f"a guess of {profile.prompt_tokens / 1000:,.0f}k prompt and {profile.output_tokens / 1000:,.1f}k "
        "output tokens a trial, as Codex used on Terminal-Bench, scaled to the tasks' timeouts"
    )
