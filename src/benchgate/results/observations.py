"""A small record of what one run saw of each route, for estimates and for watching a route over time.

A run keeps it beside its report. It can always be made again, and no ceiling or approval rests on it.
"""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NotRequired, TypedDict, cast

from benchgate.errors import BadInput
from benchgate.results import compare, pairs
from benchgate.results.outcomes import Collect, Outcome, RouteResults, Study
from benchgate.runs import approval, registry
from benchgate.runs.folder import Run
from benchgate.util import files, money

FILE = "observations.json"


class TaskSeen(TypedDict):
    """The fresh trials of one task that no fault decided."""

    scores: list[float]
    costs: list[float]
    """In dollars, where they are known."""
    seconds: list[float]
    checksum: NotRequired[str | None]


class Observation(TypedDict):
    run: str
    at: str | None
    group: str
    name: str
    benchmark: str | None
    agent: str | None
    entry: str | None
    simulated: bool
    complete: bool
    margin_points: float
    setup: dict[str, str]
    tasks: dict[str, TaskSeen]
    trials: int
    faults: int
    """Of its `trials`, those that a fault of the route decided, even if a rerun replaced them."""
    unknown: int
    """Those that a fault decided, and that no rerun replaced."""
    prompt_tokens: int
    cached_tokens: int
    output_tokens: int
    model_mix: dict[str, int]
    classifier: str | None
    cache_subsidy: NotRequired[float]
    """What the trials saved by reading each other's cache, as a share of what they cost."""
    repeated: NotRequired[bool]
    """Whether the run repeated its tasks until it was settled."""
    is_measured: NotRequired[bool]
    """False if every trial errored, or was decided by a fault."""


def of_study(study: Study, run: str, at: str | None) -> list[Observation]:
    return [_of_route(arm, study, run, at) for arm in study.arms if study.own.scored]


def _of_route(arm: RouteResults, study: Study, run: str, at: str | None) -> Observation:
    """Observe one route. Reused results are no new evidence, so they are left out."""
    fresh = [] if arm.reused else [outcome for outcome in arm.with_reruns if not outcome.stored]
    tokens = (arm.traffic.get("tokens") if fresh else None) or {}
    tasks = {name: _seen(trials) for name, trials in pairs.by_task(arm).items() if fresh and not arm.unscored}
    return Observation(
        run=run,
        at=at,
        group=arm.group,
        name=arm.name,
        benchmark=arm.benchmark,
        agent=arm.agent,
        entry=arm.entry,
        simulated=study.simulated,
        complete=arm.complete is not False,
        margin_points=study.margin_points,
        setup=arm.setup,
        tasks={name: seen for name, seen in tasks.items() if seen["scores"]},
        trials=len(fresh),
        faults=sum(outcome.fault in ("route", "unknown") for outcome in fresh),
        unknown=sum(bool(outcome.fault and not outcome.rerun) for outcome in fresh),
        prompt_tokens=sum(tokens.get(kind, 0) for kind in ("input", "cache_read", "cache_write")),
        cached_tokens=tokens.get("cache_read", 0),
        output_tokens=tokens.get("output", 0) + tokens.get("reasoning", 0),
        model_mix=arm.traffic.get("model_mix", {}) if fresh else {},
        classifier=arm.classifier if fresh else None,
        cache_subsidy=_subsidy_share(fresh),
        repeated=arm.shares_cache,
        is_measured=not compare.nothing_measured(arm),
    )


def _subsidy_share(trials: list[Outcome]) -> float:
    priced = [(o.cache_subsidy[0], o.cost.value) for o in trials if o.cache_subsidy and o.cost.value]
    return sum(saved for saved, _ in priced) / sum(cost for _, cost in priced) if priced else 0


def _seen(trials: list[Outcome]) -> TaskSeen:
    known = [outcome for outcome in trials if not outcome.fault and not outcome.stored]
    return TaskSeen(
        scores=[outcome.score for outcome in known],
        costs=[o.cost.value / money.MICRO for o in known if o.cost.value is not None],
        seconds=[round(o.seconds, 1) for o in known if o.seconds is not None],
        checksum=next((outcome.checksum for outcome in known), None),
    )


def keep(run: Run, study: Study) -> None:
    routes = of_study(study, run.id, run.recorded().get("created_at"))
    files.write_lines(run.report / FILE, [{"routes": routes}])


def of_run(run: Run, collect: Collect) -> list[Observation]:
    """Read a reported run's observations, or make them if its release kept none."""
    with suppress(BadInput):
        for _, row in files.read_lines(run.report / FILE):
            routes = cast(list[Observation], row["routes"])
            return [route | {"run": run.id} for route in routes]  # its folder may have been renamed
    if (run.report / "report.json").exists():
        with suppress(BadInput):
            return of_study(collect(run), run.id, run.recorded().get("created_at"))
    return []


def recent(output: Path, workload: str, collect: Collect, most: int = 10) -> Iterator[Observation]:
    """Yield the observations of a workload's last runs under an output folder, the newest first."""
    for run in reversed(registry.under(output)):
        with suppress(BadInput):
            if (
                most
                and (run.report / "report.json").exists()
                and approval.latest_plan(run).workload == workload
            ):
                most -= 1
                yield from of_run(run, collect)
