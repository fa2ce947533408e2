"""Keep a large run's results task by task, so that one task can be explained without reading them all."""

import shutil
from contextlib import suppress
from dataclasses import replace

from pydantic import TypeAdapter, ValidationError

from benchgate import __version__
from benchgate.errors import BadInput
from benchgate.results import pairs
from benchgate.results.outcomes import RouteResults, Study
from benchgate.runs.folder import Run
from benchgate.util import files

FEWEST_CALLS = 30_000
"""A smaller run is read quickly enough."""


def _stamp(run: Run) -> list[object]:
    sources = [run.ledger, run.events.path, run.router / "records.jsonl", *sorted(run.jobs.glob("*"))]
    return [__version__, *files.stamp(*sources)]


def keep(run: Run, study: Study) -> None:
    shutil.rmtree(folder := run.cache / "tasks", ignore_errors=True)
    if study.trajectories or sum(arm.traffic.get("requests", 0) for arm in study.arms) < FEWEST_CALLS:
        return
    tasks: dict[str, list[RouteResults]] = {}
    for number, arm in enumerate(study.arms):
        for outcome in arm.outcomes:
            name = pairs.short_name(outcome.task)
            tasks[name] = tasks.get(name) or [replace(one, outcomes=[], checksums={}) for one in study.arms]
            tasks[name][number].outcomes.append(outcome)
    codec = TypeAdapter(list[RouteResults])
    for name, arms in tasks.items():
        files.write_text(folder / f"{files.digest(name)}.json", codec.dump_json(arms).decode())
    summary = {"stamp": _stamp(run), "title": study.title, "simulated": study.simulated}
    files.write_json(folder / "study.json", summary)


def read(run: Run, task: str) -> Study | None:
    """Return a study of just this task, if the run is as it was when that was kept."""
    folder = run.cache / "tasks"
    with suppress(BadInput, OSError, ValidationError):
        if (kept := files.read_json(folder / "study.json"))["stamp"] == _stamp(run):
            text = (folder / f"{files.digest(task)}.json").read_bytes()
            arms = TypeAdapter(list[RouteResults]).validate_json(text)
            return Study(kept["title"], arms, simulated=kept["simulated"], root=run.folder)
    return None
