"""The table of readers. To read another harness's results, write a module like these, and add a line."""

from collections.abc import Callable
from dataclasses import dataclass

from benchgate.results import harbor_jobs
from benchgate.results.outcomes import RouteResults
from benchgate.results.readers import (
    evidence,
    inspect_logs,
    repeats,
    swe_bench,
    tables,
    terminal_bench,
    totals,
)
from benchgate.results.readers.source import Source
from benchgate.util.markup import some


@dataclass(frozen=True)
class Reader:
    recognises: Callable[[Source], bool]
    read: Callable[[Source], list[RouteResults]]
    """Returns each route's trials, the baseline's first. `totals.finish` does the rest."""


READERS = (
    Reader(evidence.recognises, evidence.read),
    Reader(
        lambda source: source.path.is_dir() and harbor_jobs.is_job(source.path),
        lambda source: harbor_jobs.read_trials(source.path),
    ),
    Reader(inspect_logs.recognises, inspect_logs.read),
    Reader(terminal_bench.recognises, terminal_bench.read),
    Reader(swe_bench.recognises, swe_bench.read),
    Reader(tables.recognises, tables.read),
)
"""The first that recognises a source reads it."""


def read(source: Source) -> list[RouteResults]:
    """Read a source, or a folder of the shards or repeats of one run. Return nothing for any other."""
    routes = _read_one(source)
    if len(routes) > 1 and source.options.one_route:
        routes = repeats.merge(source, {source.name: routes})
    if not routes and source.path.is_dir():
        routes = _read_folders(source)
    return [totals.finish(route) for route in routes]


def _read_folders(source: Source) -> list[RouteResults]:
    jobs = {}
    others = []
    for folder in sorted(source.path.glob("[!.]*/")):
        if routes := _read_one(Source(folder, source.options)):
            jobs[folder.name] = routes
        else:
            others.append(folder)
    merged = repeats.merge(source, jobs)
    damaged = [problem for folder in others if (problem := harbor_jobs.damaged_result(folder))]
    for route in merged:
        if others:
            route.notes.append(f"These folders hold no results: {some([folder.name for folder in others])}.")
        if damaged:  # it may have been a job, of any number of trials
            route.damaged = [*route.damaged, *damaged]
            route.planned = None
    return merged


def _read_one(source: Source) -> list[RouteResults]:
    for reader in READERS:
        if reader.recognises(source):
            return reader.read(source)
    return []
