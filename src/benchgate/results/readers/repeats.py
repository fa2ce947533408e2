"""Read several jobs as one: the shards of a benchmark, its repeats, or a job and its regrade."""

import shlex
from collections.abc import Hashable
from dataclasses import replace

from benchgate.errors import BadInput
from benchgate.results import agent_options
from benchgate.results.outcomes import RouteResults
from benchgate.results.readers.source import Source
from benchgate.util.markup import count, some


def merge(source: Source, jobs: dict[str, list[RouteResults]]) -> list[RouteResults]:
    """Merge the jobs' routes. `jobs` has each one's, by its name in the source's folder.

    Jobs of different routes, or that do not say what they ran, are refused unless the user calls them one.
    """
    started = [job for job in jobs.values() if any(route.outcomes for route in job)]
    if not started:
        return next(iter(jobs.values()), [])
    first = started[0]
    if source.options.one_route:
        parts = [route for job in jobs.values() for route in job]
        return [_merged(source.name, parts, list(jobs.values()))]
    keys = [_key(route) for route in first]
    if len(jobs) > 1 and not _are_alike(list(jobs.values()), keys):
        raise _different_routes(source, jobs)
    merged = []
    for position, key in enumerate(keys):
        name = first[position].name if len(first) > 1 else source.name
        parts = [_part(job, key, position) for job in jobs.values()]
        merged.append(_merged(name, parts, list(jobs.values())))
    return merged


def _identity(route: RouteResults) -> dict[str, str]:
    options = {name: value for name, value in route.settings.items() if name.startswith(agent_options.PREFIX)}
    return {"agent": route.agent or "", "model": route.entry or "", **options}


def _key(route: RouteResults) -> Hashable:
    return frozenset(_identity(route).items())


def _are_alike(jobs: list[list[RouteResults]], keys: list[Hashable]) -> bool:
    for job in jobs:
        started = [route for route in job if route.outcomes]
        if len(job) != len(keys) or any(_key(route) not in keys for route in started):
            return False
        if not all(route.settings for route in started):
            return False
    return len(set(keys)) == len(keys)


def _part(job: list[RouteResults], key: Hashable, position: int) -> RouteResults:
    """Find a job's share of a route. One with no finished trial is known only by its place."""
    return next((route for route in job if _key(route) == key), job[position])


def _different_routes(source: Source, jobs: dict[str, list[RouteResults]]) -> BadInput:
    names = agent_options.differing(
        _identity(route) for job in jobs.values() for route in job if route.outcomes
    )
    why = f"differ in {some([f'`{name}`' for name in names])}" if names else "cannot be shown to be one route"
    return BadInput(
        f"{source.path} holds {len(jobs)} results that {why}. "
        f"Name one of the folders in it, such as {source.path / list(jobs)[-1]}, "
        f"or compare them: benchgate compare {shlex.quote(str(source.path))}/*\n"
        "If they are repeats of one route, add --one-route."
    )


def _merged(name: str, parts: list[RouteResults], jobs: list[list[RouteResults]]) -> RouteResults:
    """Merge a route's parts. What did not finish or was retried is known only of each whole job."""
    first = next((part for part in parts if part.outcomes), parts[0])
    if len(parts) == 1:
        return replace(first, name=name, knows_its_tasks=False)
    planned = [part.planned for part in parts if part.planned is not None]
    benchmarks = {part.benchmark for part in parts if part.outcomes}
    return replace(
        first,
        name=name,
        outcomes=[outcome for part in parts for outcome in part.outcomes],
        planned=sum(planned) if len(planned) == len(parts) else None,
        knows_its_tasks=False,
        unfinished=sum(job[0].unfinished for job in jobs),
        retries=sum(job[0].retries for job in jobs),
        damaged=[item for job in jobs for item in job[0].damaged],
        checksums={path: digest for part in parts for path, digest in part.checksums.items()},
        benchmark=first.benchmark if len(benchmarks) == 1 else None,
        versions={dataset: version for part in parts for dataset, version in part.versions.items()},
        notes=_notes(first, parts, len(jobs)),
        harbor_mean=None,
    )


def _notes(first: RouteResults, parts: list[RouteResults], jobs: int) -> list[str]:
    started = [part for part in parts if part.outcomes]
    notes = []
    if len(parts) > 1:
        notes.append(f"Its {count(len(parts), 'job' if len(parts) == jobs else 'route')} are read as one.")
    if models := sorted({part.entry or "none named" for part in started if part.entry != first.entry}):
        notes.append(f"Its jobs differ in the model: {first.entry or 'none named'} against {some(models)}.")
    if labels := agent_options.differing(part.labels for part in started):
        notes.append(
            f"Its jobs differ in {some(labels)}, which is taken for a label and not for another route."
        )
    for part in started:
        notes += [f"Its jobs differ in {text}." for text in agent_options.unequal(first, part).values()]
        notes += [
            f"Its jobs ran different versions of {dataset}."
            for dataset, version in part.versions.items()
            if first.versions.get(dataset, version) != version
        ]
    return list(dict.fromkeys([*notes, *(note for part in parts for note in part.notes)]))
