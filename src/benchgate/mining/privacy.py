"""Tell the trials that hold private code, so that none is shared unless the user asks."""

import tomllib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from benchgate.errors import GuardStop
from benchgate.runs.folder import Run
from benchgate.util import files
from benchgate.util.markup import count, some
from benchgate.util.trees import dig

ARTIFACT = "/benchgate/private-change.patch"
"""Harbor names it in each trial of a mined task, so the trial is known even when the task has gone."""


def private_trials(trials: Iterable[Path]) -> list[Path]:
    return sorted(trial for trial in trials if _names_the_artifact(trial) or _has_a_private_task(trial))


def private_trials_in(run: Run) -> list[Path]:
    set_aside = (config.parent for config in run.set_aside.rglob("config.json"))
    return private_trials([*run.jobs.glob("*/*/"), *set_aside])


def _names_the_artifact(trial: Path) -> bool:
    with suppress(OSError):
        return ARTIFACT.encode() in files.read_limited(trial / "artifacts" / "manifest.json")
    return False


def _has_a_private_task(trial: Path) -> bool:
    with suppress(OSError, ValueError):
        task = dig(files.parse(files.read_limited(trial / "config.json")), "task", "path")
        if isinstance(task, str):
            settings = tomllib.loads(files.read_limited(Path(task, "task.toml")).decode())
            return dig(settings, "metadata", "private") is True
    return False


def refuse_unless_asked(trials: list[Path], *, include_private: bool) -> None:
    if trials and not include_private:
        tasks = sorted({trial.name.rpartition("__")[0] or trial.name for trial in trials})
        raise GuardStop(
            f"Nothing was shared: your private code is in {count(len(trials), 'trial')} ({some(tasks, 3)}). "
            "To share it all the same, add --include-private."
        )
