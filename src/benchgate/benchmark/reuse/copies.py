"""A run's own copy of the earlier results that it reuses."""

from dataclasses import replace
from datetime import datetime, timedelta
from functools import cache
from pathlib import Path

from pydantic import TypeAdapter

from benchgate.benchmark.terms import Reused
from benchgate.results import caching
from benchgate.results.outcomes import RouteResults
from benchgate.runs import migrations
from benchgate.runs.folder import Run
from benchgate.util import files
from benchgate.util.markup import count


@cache
def _codec() -> TypeAdapter[RouteResults]:
    return TypeAdapter(RouteResults)


def _copy(run: Run, cell: str, route: str) -> Path:
    return run.reused / f"{files.digest([cell, route])[:12]}.json"


def read(run: Run, cell: str, route: str) -> RouteResults:
    """Read the run's copy. It has no outcomes, if the run stopped before it had copied them."""
    path = _copy(run, cell, route)
    if not path.exists():
        return RouteResults(route, planned=1, group=cell)
    arm = _codec().validate_python(migrations.reused_results(files.read_json(path)["arm"]))
    for outcome in arm.with_reruns:
        outcome.look = 1
        outcome.checksum = None  # its task was checked by its content, less stray files that Harbor counts
    caching.add_subsidies(outcome for outcome in arm.with_reruns if outcome.cache_subsidy is None)
    return replace(arm, name=route, group=cell, position=None)


def read_whole(run: Run, item: Reused) -> RouteResults:
    """Read results that stand in for all of a route's."""
    arm = read(run, item.cell, item.route)
    arm.reused = {"source": item.source, "ended": item.ended.isoformat() if item.ended else None}
    for outcome in arm.with_reruns:
        outcome.origin = item.source
    return arm


def in_words(item: Reused, now: datetime) -> str:
    age = f"{age_in_words(now - item.ended)} old" if item.ended else "of unknown age"
    return (
        f"the results of {item.source}, {age}. The two sides did not run at the same time, "
        "so a model, provider or price that has changed since is part of the difference."
    )


def age_in_words(span: timedelta) -> str:
    minutes = max(int(span.total_seconds() // 60), 1)
    if minutes < 120:
        return count(minutes, "minute")
    return count(minutes // 60, "hour") if minutes < 48 * 60 else count(minutes // (24 * 60), "day")


def is_kept(run: Run, cell: str, route: str) -> bool:
    return _copy(run, cell, route).exists()


def keep(run: Run, cell: str, route: str, results: RouteResults) -> None:
    files.write_json(_copy(run, cell, route), {"arm": _codec().dump_python(results, mode="json")})
