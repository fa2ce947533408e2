"""Read results from anywhere as the runs of one history, so that no trial counts twice."""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from benchgate.errors import BadInput
from benchgate.lifecycle import trend
from benchgate.operations import sources
from benchgate.results import harbor_jobs, observations, summary
from benchgate.results.figures import HistoryRow
from benchgate.results.outcomes import Outcome, RouteResults, Study
from benchgate.results.route_runs import Packer, RouteRun
from benchgate.runs.folder import Run
from benchgate.util import files


@dataclass
class Result:
    label: str
    began: datetime | None
    routes: list[RouteRun]
    rows: list[HistoryRow]


def read(names: list[str]) -> list[Result]:
    """Read the sources in the order given, or the jobs of one folder in the order in which they began."""
    jobs = _jobs_in(Path(names[0]).expanduser()) if len(names) == 1 else []
    if jobs:
        results = _read_each(jobs, skip_copies=True)
        times = {result.label: result.began for result in results if result.began}
        if len(times) == len(results):
            results.sort(key=lambda result: times[result.label])
    elif len({Path(name).resolve() for name in names}) < len(names):
        raise BadInput("A source is given twice, which would count its trials as new evidence.")
    else:
        results = _read_each(names, skip_copies=False)
    if all(len(result.rows) == 1 for result in results):
        _as_one_route(results)
    return results


def _jobs_in(folder: Path) -> list[str]:
    """List the folder's Harbor jobs, and its folders that each hold the shards of one."""
    if not folder.is_dir() or Run(folder).exists or Run(folder.parent).exists or harbor_jobs.is_job(folder):
        return []
    return [
        str(inner)
        for inner in sorted(folder.glob("*/"))
        if harbor_jobs.is_job(inner) or any(map(harbor_jobs.is_job, inner.glob("*/")))
    ]


def _read_each(names: list[str], *, skip_copies: bool) -> list[Result]:
    labels = [Path(name).resolve().name for name in names]
    if len(set(labels)) < len(labels):
        labels = names
    packer = Packer()
    first_seen_in: dict[int, str] = {}
    results = []
    for name, label in zip(names, labels, strict=True):
        study = sources.read(name)
        fingerprints = _fingerprints(study)
        if original := next(filter(None, map(first_seen_in.get, fingerprints)), None):
            if skip_copies:
                continue
            raise BadInput(f"{name} repeats trials of {original}, which would count them as new evidence.")
        first_seen_in |= dict.fromkeys(fingerprints, name)
        for arm in study.arms:
            arm.setup = arm.setup or _setup(arm)
        began = min((trial.started for trial in _fresh_trials(study) if trial.started), default=None)
        routes = [packer.pack(one) for one in observations.of_study(study, label, None)]
        results.append(Result(label, began, routes, trend.rows(label, summary.summarize(study))))
    return results


def _fresh_trials(study: Study) -> list[Outcome]:
    return [outcome for arm in study.arms if not arm.reused for outcome in arm.outcomes if not outcome.stored]


def _fingerprints(study: Study) -> list[int]:
    """Return hashes that a copy of these results shares, and another run does not.

    Two honest runs of one route can have the very same rewards, so those alone give none.
    """
    trials = _fresh_trials(study)
    marks: list[object] = [(trial.task, trial.trial, trial.started) for trial in trials if trial.started]
    if study.root:
        marks.append(Run(study.root).origin)
    elif trials and not marks and (len(study.arms) > 1 or len({trial.cost.high for trial in trials}) > 1):
        marks.append(tuple((trial.task, trial.trial, trial.reward, trial.cost) for trial in trials))
    return [hash(mark) for mark in marks]


def _setup(arm: RouteResults) -> dict[str, str]:
    """Digest what results from elsewhere show of their setup."""
    setup = {"config": files.digest(arm.entry), "agent": files.digest(arm.settings)}
    if arm.versions:
        setup["tasks"] = files.digest(arm.versions)
    return setup


def _as_one_route(results: list[Result]) -> None:
    """Take results that each hold one route as runs of the same route, whatever they call it."""
    names = {result.rows[0]["name"] for result in results}
    name = names.pop() if len(names) == 1 else "route"
    for result in results:
        result.rows[0] |= {"name": name, "group": ""}
        for route in result.routes:
            route.name = name
            route.group = ""
