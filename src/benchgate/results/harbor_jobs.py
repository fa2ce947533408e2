"""Read any Harbor job folder, from late 2025 to today, in whatever state it was left."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from benchgate.results import agent_options, harbor_trials, unrecorded
from benchgate.results.harbor_trials import DAMAGE, as_count, as_number, load
from benchgate.results.outcomes import Outcome, RouteResults
from benchgate.results.readers import totals
from benchgate.util import files
from benchgate.util.files import Json
from benchgate.util.trees import dig

_SUMMARY_START = re.compile(rb'\s*\{[^{\[]*"n_total_trials"')
"""Recognises a job's result without parsing it, since it may hold every trial's."""
_REWRITTEN_BY_HARBOR = ("env.", "skills")


@dataclass(frozen=True)
class _Agent:
    """One entry of a job's `agents`. Each is a route of its own."""

    name: str
    model: str | None
    options: frozenset[tuple[str, str]] = frozenset()

    @property
    def shown_options(self) -> list[str]:
        return [
            f"{name}={value}"
            for name, value in sorted(self.options)
            if not agent_options.is_private(name, value)
        ]


def _agent(entry: Any, info: Any = None) -> _Agent:
    """Read an entry of `agents`. A trial's `agent_info` fills its gaps."""
    name = dig(entry, "name") or dig(entry, "import_path") or dig(info, "name") or ""
    model = dig(entry, "model_name") or dig(info, "model_info", "name")
    return _Agent(str(name), model and str(model), frozenset(harbor_trials.options(entry).items()))


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def finished(trial: Path) -> Outcome | None:
    """Return the trial's outcome, unless it was cancelled or has no readable result."""
    try:
        outcome = harbor_trials.outcome(load(trial / "result.json"), str(trial))
    except DAMAGE:
        return None
    if outcome:
        unrecorded.mark_idle([outcome])
    return outcome


def _has_job_files(folder: Path) -> bool:
    with suppress(*DAMAGE):
        with files.open_regular(folder / "result.json") as file:
            if _SUMMARY_START.match(file.read(4096)):
                return True
        if {"n_total_trials", "trial_results"} & load(folder / "result.json").keys():
            return True
    with suppress(*DAMAGE):
        return bool({"agents", "job_name", "datasets"} & set(load(folder / "config.json")))
    return False


def _is_trial(folder: Path) -> bool:
    with suppress(*DAMAGE):
        return "task_name" in load(folder / "result.json")
    return False


def _subfolders(folder: Path) -> Iterator[Path]:
    with suppress(OSError), os.scandir(folder) as entries:
        yield from (Path(entry) for entry in entries if entry.is_dir() and not entry.name.startswith("."))


def is_job(folder: Path) -> bool:
    """Say whether a folder is a job, by what is in it: people replace a job's own files with theirs."""
    if any(map(_is_trial, _subfolders(folder))):
        return True
    for inner in _subfolders(folder):
        if _has_job_files(inner) or any(map(_is_trial, _subfolders(inner))) or any(inner.glob("*/trial.log")):
            return False
    return _has_job_files(folder) or (any(folder.glob("*/result.json")) and not _is_trial(folder))


def damaged_result(folder: Path) -> str | None:
    """Say what is wrong with the folder's `result.json`, if it has one that cannot be read."""
    try:
        load(folder / "result.json")
    except FileNotFoundError:
        return None
    except DAMAGE as error:
        return f"{folder.name}: result.json cannot be read ({error})"
    return None


def job_around(path: Path) -> Path | None:
    """Return the job that holds this trial's folder, or this file of a trial or of the job."""
    return next((folder for folder in path.parents[:3] if _is_job_of(folder, path)), None)


def _is_job_of(folder: Path, path: Path) -> bool:
    return _has_job_files(folder) or _is_trial(folder / path.relative_to(folder).parts[0])


def read(job: Path) -> list[RouteResults]:
    """Read one route for each of the job's agents, in the order of its config."""
    return [totals.finish(route) for route in read_trials(job)]


def read_trials(job: Path) -> list[RouteResults]:
    """Read those routes, with no totals yet."""
    whole = RouteResults(name=job.name)
    summary = _optional(job / "result.json", whole)
    config = _optional(job / "config.json", whole)
    lock = _optional(job / "lock.json", whole)
    listed = Counter(map(_agent, _entries(job, config, lock)))
    routes = _by_agent(_results(job, summary, whole), list(listed))
    if len(routes) > 1 and not listed:
        whole.notes.append(
            "No config gives the order of the job's agents. Choose the baseline with --baseline."
        )
    planned = as_count(summary.get("n_total_trials")) or len(_listed(lock.get("trials"))) or None
    shares = listed if listed.keys() == routes.keys() else Counter(routes.keys())
    for (agent, route), name in zip(routes.items(), _names(routes), strict=True):
        route.name = name if len(routes) > 1 else job.name
        route.planned = planned and planned * shares[agent] // shares.total()
        route.knows_its_tasks = planned is not None
        route.unfinished = whole.unfinished
        route.damaged = whole.damaged
        route.checksums = whole.checksums
        route.notes += whole.notes
        route.versions = _versions(config)
        route.settings |= _job_settings(config, lock)
        route.retries = as_count(dig(summary, "stats", "n_retries")) or 0
    if isinstance(evals := dig(summary, "stats", "evals"), dict) and len(routes) == len(evals) == 1:
        metrics = dig(*evals.values(), "metrics", 0)
        mean = dig(metrics, "mean")
        route.harbor_mean = as_number(dig(metrics, "reward") if mean is None else mean)
    return list(routes.values())


def _entries(job: Path, config: Json, lock: Json) -> list[Any]:
    """List the job's agents. A regrade's config names one that never ran, so its source is asked instead."""
    sources = _listed(config.get("source_jobs"))
    if not any(dig(source, "action") == "regrade" for source in sources):
        return _listed(config.get("agents")) or [dig(trial, "agent") for trial in _listed(lock.get("trials"))]
    if len(sources) == 1:
        with suppress(*DAMAGE):
            source = load(job.with_name(Path(sources[0]["path"]).name) / "config.json")
            return [] if source.get("source_jobs") else _listed(source.get("agents"))
    return []


def _versions(config: Json) -> dict[str, str]:
    return {
        str(dataset["name"]): str(version)
        for dataset in _listed(config.get("datasets"))
        if dig(dataset, "name") and (version := dataset.get("ref") or dataset.get("version"))
    }


def _job_settings(config: Json, lock: Json) -> dict[str, str]:
    places = [lock, config, config.get("orchestrator")]
    concurrency = next(filter(None, (as_count(dig(place, "n_concurrent_trials")) for place in places)), None)
    retries = next(filter(None, (as_count(dig(place, "retry", "max_retries")) for place in places)), 0)
    settings = {
        "concurrency": concurrency,
        "retries": retries if config or lock else None,
        "Harbor": dig(lock, "harbor", "version"),
    }
    return {name: str(value) for name, value in settings.items() if value is not None}


def _results(job: Path, summary: Json, whole: RouteResults) -> Iterator[tuple[Json, Outcome]]:
    """Yield each finished trial's result and outcome, one at a time. The rest are counted in `whole`."""

    def finished(result: Json, folder: str | None) -> Iterator[tuple[Json, Outcome]]:
        if outcome := harbor_trials.outcome(result, folder):
            yield result, outcome
        else:
            whole.unfinished += 1

    with os.scandir(job) as entries:
        trials = [entry for entry in entries if entry.is_dir() and not entry.name.startswith(".")]
    has_trials = False
    for trial in sorted(trials, key=lambda entry: entry.name):
        try:
            yield from finished(load(f"{trial.path}/result.json", whole.checksums), trial.path)
            has_trials = True
        except FileNotFoundError:
            whole.unfinished += "__" in trial.name or Path(trial, "config.json").exists()
        except DAMAGE as error:
            whole.damaged.append(f"{trial.name}: result.json cannot be read ({error})")
    if not has_trials and not whole.unfinished:
        if not summary and (problem := damaged_result(job)):  # which may have held the trials
            whole.damaged.append(problem)
        for number, result in enumerate(_listed(summary.get("trial_results")), 1):
            try:
                yield from finished(result, None)
            except DAMAGE as error:
                whole.damaged.append(f"Entry {number} of `trial_results` cannot be read ({error})")


def _by_agent(results: Iterable[tuple[Json, Outcome]], listed: list[_Agent]) -> dict[_Agent, RouteResults]:
    """Group the trials by agent.

    A listed agent with no finished trial keeps its place, so that no other becomes the baseline.
    """
    routes: dict[_Agent, RouteResults] = {}
    described: list[tuple[Any, Any]] = []  # thousands of trials describe the same few agents
    owners: list[RouteResults] = []
    for result, outcome in results:
        description = dig(result, "config", "agent"), result.get("agent_info")
        if description not in described:
            agent = _agent(*description)
            route = _route_of(result, agent)
            owner = routes.setdefault(_entry_of(agent, listed), route)
            _note_differences(owner, route)
            described = [description, *described[:30]]
            owners = [owner, *owners[:30]]
        owners[described.index(description)].outcomes.append(outcome)
    absent = [agent for agent in listed if agent not in routes][: max(len(listed) - len(routes), 0)]
    routes |= {agent: RouteResults("", agent=agent.name or None, entry=agent.model) for agent in absent}
    unlisted = sorted(routes.keys() - set(listed), key=lambda a: (a.name, a.model or "", sorted(a.options)))
    ordered = {agent: routes[agent] for agent in (*listed, *unlisted) if agent in routes}
    return ordered or {_Agent("", None): RouteResults("")}


def _route_of(result: Json, agent: _Agent) -> RouteResults:
    """Start a route, from what one of its trials says of it."""
    name = dig(result, "agent_info", "name") or agent.name or None
    route = RouteResults("", agent=name, entry=agent.model, benchmark=result.get("source"))
    with suppress(*DAMAGE):
        route.settings = harbor_trials.settings(result)
    if agent.options or dig(result, "config", "agent"):
        options = {name: value for name, value in sorted(agent.options) if name not in harbor_trials.TIMEOUTS}
        agent_options.describe(route, options)
    return route


def _note_differences(route: RouteResults, other: RouteResults) -> None:
    for name in agent_options.unequal(route, other):
        note = f"Its trials differ in `{name}`."
        if note not in route.notes:
            route.notes.append(note)


def _entry_of(agent: _Agent, listed: list[_Agent]) -> _Agent:
    """Return the job's entry for a trial's agent. Harbor may have added options of its own to the trial's."""
    same_model = [entry for entry in listed if entry.model == agent.model]
    same_agent = [entry for entry in same_model if entry.name == agent.name]
    fitting = [entry for entry in same_agent if entry.options <= agent.options]
    if fitting:
        return max(fitting, key=lambda entry: len(entry.options))
    options = {name: value for name, value in agent.options if not agent_options.is_label(name, value)}
    if len(same_agent) == 1 or (len(same_model) == 1 and len(listed) > 1):
        entry = (same_agent or same_model)[0]
        if not _contradicts(entry, options):
            return entry
    return replace(agent, options=frozenset(options.items()))


def _contradicts(entry: _Agent, options: agent_options.Options) -> bool:
    """Say whether a trial set an option otherwise, as one does that was moved here from another job."""
    return any(
        options.get(name, value) != value
        for name, value in entry.options
        if not name.startswith(_REWRITTEN_BY_HARBOR) and not agent_options.is_address(name)
    )


def _names(routes: dict[_Agent, RouteResults]) -> list[str]:
    """Name each route by its agent and model. Where two are alike, add their options, and then a number."""
    plain = {agent: " ".join(filter(None, [r.agent, r.entry])) or "agent" for agent, r in routes.items()}
    common: dict[str, set[str]] = {}
    for agent, name in plain.items():
        common[name] = common.get(name, set(agent.shown_options)).intersection(agent.shown_options)
    names = [
        " ".join([name, *(option for option in agent.shown_options if option not in common[name])])
        for agent, name in plain.items()
    ]
    uses = Counter(names)
    return [name if uses[name] == 1 else f"{name} ({n})" for n, name in enumerate(names, 1)]


def _optional(path: Path, route: RouteResults) -> Json:
    try:
        return load(path, route.checksums)
    except FileNotFoundError:
        return {}
    except DAMAGE as error:
        route.notes.append(
            f"The job's own {path.name} cannot be read ({error}), so the trials' files were used alone."
        )
        return {}
