"""The step-by-step views that the grid of `excerpts.html` opens. The page needs no other file.

They hold what agents typed and read, passwords included, so `report.html` has none of them.
"""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from benchgate.report import steps
from benchgate.results.outcomes import Outcome, Study
from benchgate.trajectories import atif, view
from benchgate.trajectories.redaction import Redactor
from benchgate.util.files import Json

FILE = "excerpts.html"
WHOLE_UP_TO = 1_000
"""Trials. A study that is n times as large gets this many over n squared, so that its report stays quick."""
MOST_BYTES = 16 << 20


@dataclass
class Embedded:
    views: list[str] = field(default_factory=list)
    """JSON that is safe inside a script element."""
    numbers: dict[tuple[str, str], int] = field(default_factory=dict)
    """Each view's place, by group and task."""
    is_partial: bool = False
    remarks: list[str] = field(default_factory=list)


def embed(study: Study, tasks: Iterable[tuple[str, str, view.Routes]]) -> Embedded:
    """Embed the steps of as many tasks as fit.

    `tasks` has each one's group, name and trials, with those that matter most first.
    """
    room = WHOLE_UP_TO**3 / max(sum(len(arm.outcomes) for arm in study.arms), 1) ** 2
    chosen, is_partial = [], False
    for group, task, routes in tasks:
        if is_partial := room <= 0:
            break
        own = [outcome for outcomes in routes.values() for outcome in outcomes]
        room -= len(own)
        if any(map(_has_records, own)):
            chosen.append((group, task, routes))
    redact, read = Redactor(study), view.reader(study, [routes for _, _, routes in chosen])
    embedded, bytes_left = Embedded(is_partial=is_partial), MOST_BYTES
    for group, task, routes in chosen:
        if bytes_left <= 0:
            embedded.is_partial = True
            break
        trials = view.trials_of(routes, read, redact)
        if any(trial["steps"] or trial["requests_after"] or _has_files(trial) for trial in trials):
            text = json.dumps(_drawn(task, routes, trials), separators=(",", ":")).replace("<", "\\u003c")
            embedded.numbers[group, task] = len(embedded.views)
            embedded.views.append(text)
            bytes_left -= len(text)
    embedded.remarks = [*steps.unsearched(redact.unchecked), steps.OBSERVED]
    return embedded


def _has_records(outcome: Outcome) -> bool:
    return bool(outcome.calls or (outcome.link and atif.exists(Path(outcome.link))))


def _has_files(trial: Json) -> bool:
    """Say whether a task has a trajectory.

    A trajectory that gave no steps still has its view, which says what is wrong with it.
    """
    return bool(trial["folder"]) and atif.exists(Path(trial["folder"]))


def _drawn(task: str, routes: view.Routes, trials: list[Json]) -> Json:
    """Lay out a task's trials.

    Any trial of the first route may be put beside any other, so each such pair has its difference.
    """
    return {
        "task": task,
        "shown": view.usual(trials),
        "notes": view.notes(routes),
        "differences": {
            f"{a} {b}": [result["step"], result["sentence"]]
            for a, first in enumerate(trials)
            for b, other in enumerate(trials)
            if a != b and first["route"] == trials[0]["route"]
            if other["route"] != first["route"] or trials[-1]["route"] == first["route"]
            for result in [view.difference(first, other)]
        },
        "trials": [
            {
                "route": trial["route"],
                "name": trial["trial"],
                "rerun": trial["rerun"],
                "result": steps.result(trial),
                "unknown": trial["unknown"],
                "steps": [steps.step(step) for step in trial["steps"]],
                "ending": steps.ending(trial),
            }
            for trial in trials
        ],
    }
