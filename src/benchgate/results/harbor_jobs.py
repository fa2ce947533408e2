"""Read any Harbor job folder, from late 2025 to today, in whatever state it was left."""

import json
import os
import re
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from benchgate.results import faults, harbor_trials
from benchgate.results.harbor_trials import DAMAGE, as_count, as_number, load
from benchgate.results.outcomes import Cost, Outcome, RouteResults
from benchgate.util import secrets, trees
from benchgate.util.files import Json
from benchgate.util.markup import count
from benchgate.util.trees import dig

_OF_THE_AGENT = ("kwargs", "env", "skills", "mcp_servers")
_ADDRESS = re.compile(r"(?i)url|api.base|header|^env")


@dataclass(frozen=True)
class _Agent:
    """One entry of a job's `agents`. Each is a route of its own."""

    name: str
    model: str | None
    options: tuple[tuple[str, str], ...]

    @classmethod
    def of(cls, entry: Any) -> "_Agent":
        options = trees.leaves({part: dig(entry, part) for part in _OF_THE_AGENT})
        return cls(
            str(dig(entry, "name") or dig(entry, "import_path") or ""),
            str(model) if (model := dig(entry, "model_name")) else None,
            tuple(
                sorted(
                    (trees.dotted(place).removeprefix("kwargs."), json.dumps(value).strip('"'))
                    for place, value in options
                    if value is not None and not secrets.is_secret_field(place)
                )
            ),
        )

    @property
    def shown_options(self) -> list[str]:
        return [f"{name}={value[:40]}" for name, value in self.options if not _ADDRESS.search(name)]


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def finished(trial: Path) -> Outcome | None:
    """Return the trial's outcome, unless it was cancelled or has no readable result."""
    try:
        return harbor_trials.outcome(load(trial / "result.json"), str(trial))
    except DAMAGE:
        return None


def _has_job_files(folder: Path) -> bool:
    with suppress(*DAMAGE):
        if "n_total_trials" in load(folder / "result.json"):
            return True
    with suppress(*DAMAGE):
        return bool({"agents", "job_name", "datasets"} & set(load(folder / "config.json")))
    return False


def is_job(folder: Path) -> bool:
    if _has_job_files(folder):
        return True
    return any(folder.glob("*/result.json")) and not (
        any(folder.glob("*/*/trial.log")) or any(map(_has_job_files, folder.glob("*/")))
    )


def job_around(path: Path) -> Path | None:
    """Return the job that holds this trial's folder, or this file of a trial or of the job."""
    return next((folder for folder in path.parents[:3] if _is_job_of(folder, path)), None)


def _is_job_of(folder: Path, path: Path) -> bool:
    if path.parent == folder and path.is_file():
        return _has_job_files(folder)
    trial = folder / path.relative_to(folder).parts[0]
    with suppress(*DAMAGE):
        return "task_name" in load(trial / "result.json")
    return _has_job_files(folder)


def read(job: Path) -> list[RouteResults]:
    """Read one arm for each of the job's agents, in the order of its config."""
    return list(_read(job).values())


def read_shards(folder: Path) -> list[RouteResults]:
    """Read the jobs in a folder as one, if they are all of the same agents and models. Otherwise nothing."""
    jobs = [_read(job) for job in sorted(folder.glob("*/")) if is_job(job)]
    shards = [
        {(agent.name, agent.model, *agent.shown_options): arm for agent, arm in job.items()} for job in jobs
    ]
    started = [shard for shard in shards if any(arm.outcomes for arm in shard.values())]
    if not started or any(
        shard.keys() != started[0].keys() and (shard in started or len(shard) != len(started[0]))
        for shard in shards
    ):
        return []
    if any(len(shard) < len(job) for shard, job in zip(shards, jobs, strict=True)):
        return []
    merged = []
    for position, (key, first) in enumerate(started[0].items()):
        parts = [shard.get(key) or list(shard.values())[position] for shard in shards]
        merged.append(_merged(first.name if len(started[0]) > 1 else folder.name, first, parts))
    return merged


def _merged(name: str, first: RouteResults, parts: list[RouteResults]) -> RouteResults:
    planned = [part.planned for part in parts if part.planned is not None]
    arm = replace(
        first,
        name=name,
        outcomes=[outcome for part in parts for outcome in part.outcomes],
        planned=sum(planned) if len(planned) == len(parts) else None,
        knows_its_tasks=False,
        unfinished=sum(part.unfinished for part in parts),
        damaged=[item for part in parts for item in part.damaged],
        checksums={path: digest for part in parts for path, digest in part.checksums.items()},
        versions={dataset: version for part in parts for dataset, version in part.versions.items()},
        notes=_merged_notes(first, parts),
        harbor_mean=None,
        rerun_command=" && ".join(part.rerun_command for part in parts if part.rerun_command) or None,
    )
    _total(arm)
    return arm


def _merged_notes(first: RouteResults, parts: list[RouteResults]) -> list[str]:
    notes = [f"Its {count(len(parts), 'job')} are read as one.", *(n for part in parts for n in part.notes)]
    if any(
        part.settings != first.settings or part.versions != first.versions for part in parts if part.outcomes
    ):
        notes.append("Its jobs differ in their settings or datasets.")
    return list(dict.fromkeys(notes))


def _versions(config: Json) -> dict[str, str]:
    return {
        str(dataset["name"]): str(version)
        for dataset in _listed(config.get("datasets"))
        if dig(dataset, "name") and (version := dataset.get("ref") or dataset.get("version"))
    }


def _read(job: Path) -> dict[_Agent, RouteResults]:
    whole = RouteResults(name=job.name)
    summary, config, lock = (
        _optional(job / name, whole) for name in ("result.json", "config.json", "lock.json")
    )
    entries = _listed(config.get("agents")) or [dig(trial, "agent") for trial in _listed(lock.get("trials"))]
    listed = Counter(_Agent.of(entry) for entry in entries)
    arms = _arms(_results(job, summary, whole), listed)
    if len(arms) > 1 and not listed:
        whole.notes.append(
            "No config gives the order of the job's agents. Choose the baseline with --baseline."
        )
    planned = as_count(summary.get("n_total_trials")) or len(_listed(lock.get("trials"))) or None
    concurrency = as_count(
        lock.get("n_concurrent_trials")
        or config.get("n_concurrent_trials")
        or dig(config, "orchestrator", "n_concurrent_trials")
    )
    shares = listed if listed.keys() == arms.keys() else Counter(arms.keys())
    for (agent, arm), name in zip(arms.items(), _names(arms), strict=True):
        arm.name = name if len(arms) > 1 else job.name
        arm.planned = planned and planned * shares[agent] // shares.total()
        arm.knows_its_tasks = planned is not None
        arm.unfinished, arm.damaged, arm.checksums = whole.unfinished, whole.damaged, whole.checksums
        arm.notes = list(whole.notes)
        arm.versions = _versions(config)
        if concurrency:
            arm.settings["concurrency"] = str(concurrency)
        _total(arm)
        arm.rerun_command = _rerun_command(job, arm)
    if isinstance(evals := dig(summary, "stats", "evals"), dict) and len(arms) == len(evals) == 1:
        metrics = dig(*evals.values(), "metrics", 0)
        mean = dig(metrics, "mean")
        arm.harbor_mean = as_number(dig(metrics, "reward") if mean is None else mean)
    return arms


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
        for result in _listed(summary.get("trial_results")):
            with suppress(*DAMAGE):
                yield from finished(result, None)


def _arms(results: Iterable[tuple[Json, Outcome]], listed: Counter[_Agent]) -> dict[_Agent, RouteResults]:
    """Group the trials by agent.

    A listed agent with no finished trial keeps its place, so that no other becomes the baseline.
    """
    by_agent: dict[_Agent, RouteResults] = {}
    known: dict[str, tuple[_Agent, _Agent]] = {}  # thousands of trials describe the same agent
    for result, outcome in results:
        entry, info = dig(result, "config", "agent"), result.get("agent_info")
        if (key := repr((entry, info))) not in known:
            own = _Agent.of(entry)
            own = replace(
                own,
                name=own.name or str(dig(info, "name") or ""),
                model=own.model or dig(info, "model_info", "name"),
            )
            known[key] = own, _entry_of(own, list(listed))
        own, agent = known[key]
        if agent not in by_agent:
            by_agent[agent] = RouteResults("", agent=dig(result, "agent_info", "name"), entry=own.model)
            by_agent[agent].benchmark = result.get("source")
            with suppress(*DAMAGE):
                by_agent[agent].settings = harbor_trials.settings(result)
        by_agent[agent].outcomes.append(outcome)
    absent = [agent for agent in listed if agent not in by_agent][: max(len(listed) - len(by_agent), 0)]
    by_agent |= {agent: RouteResults("", agent=agent.name or None, entry=agent.model) for agent in absent}
    unlisted = sorted(by_agent.keys() - listed.keys(), key=repr)
    ordered = {agent: by_agent[agent] for agent in (*listed, *unlisted) if agent in by_agent}
    return ordered or {_Agent("", None, ()): RouteResults("")}


def _entry_of(own: _Agent, listed: list[_Agent]) -> _Agent:
    """Return the job's entry for a trial's agent. Harbor may have added options of its own to the trial's."""
    same_model = [entry for entry in listed if entry.model == own.model]
    same_agent = [entry for entry in same_model if entry.name == own.name]
    fitting = [entry for entry in same_agent if set(entry.options) <= set(own.options)]
    if fitting:
        return max(fitting, key=lambda entry: len(entry.options))
    if len(same_agent) == 1 or (len(same_model) == 1 and len(listed) > 1):
        return (same_agent or same_model)[0]
    return replace(own, options=()) if len(listed) == 1 else own


def _names(arms: dict[_Agent, RouteResults]) -> list[str]:
    """Name each route by its agent and model. Where two are alike, add their options, and then a number."""
    plain = {agent: " ".join(filter(None, [arm.agent, arm.entry])) or "agent" for agent, arm in arms.items()}
    names = []
    for agent, name in plain.items():
        common = set.intersection(*(set(other.shown_options) for other in arms if plain[other] == name))
        names.append(" ".join([name, *(option for option in agent.shown_options if option not in common)]))
    return [name if names.count(name) == 1 else f"{name} ({n})" for n, name in enumerate(names, 1)]


def _total(arm: RouteResults) -> None:
    faults.mark_idle(arm.outcomes)
    arm.cost = Cost.total([outcome.cost for outcome in arm.outcomes])
    arm.cost_by_task = any(outcome.cost.high is not None for outcome in arm.outcomes)


def _rerun_command(job: Path, arm: RouteResults) -> str | None:
    """Make the command that repeats faulted trials. Harbor repeats trials by the type of their error."""
    if not (errors := sorted({outcome.error for outcome in arm.outcomes if outcome.fault and outcome.error})):
        return None
    filters = [word for error in (*errors, "CancelledError") for word in ("-f", error)]
    return shlex.join(["harbor", "job", "resume", "-p", str(job), *filters])


def _optional(path: Path, arm: RouteResults) -> Json:
    try:
        return load(path, arm.checksums)
    except FileNotFoundError:
        return {}
    except DAMAGE as error:
        arm.notes.append(
            f"The job's own {path.name} cannot be read ({error}), so the trials' files were used alone."
        )
        return {}
