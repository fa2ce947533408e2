"""Trials of mined tasks are known by their task, or by what Harbor recorded of it."""

import json

import pytest

from benchgate.mining import privacy
from benchgate.runs.folder import Run
from benchgate.util import files


def trial_of(folder, task, settings):
    files.write_text(task / "task.toml", settings)
    files.write_text(folder / "config.json", json.dumps({"task": {"path": str(task)}}))
    return folder


@pytest.mark.parametrize(
    ("settings", "is_private"), [("[metadata]\nprivate = true", True), ("[metadata]\nsize = 'small'", False)]
)
def test_a_trial_is_private_if_its_task_says_so(tmp_path, settings, is_private):
    trial = trial_of(tmp_path / "trial", tmp_path / "task", settings)

    assert bool(privacy.private_trials([trial])) is is_private


def test_a_trial_that_was_set_aside_still_makes_its_run_private(tmp_path):
    run = Run(tmp_path / "run")
    trial = trial_of(
        run.set_aside / "first" / "job" / "trial", tmp_path / "task", "[metadata]\nprivate = true"
    )

    assert privacy.private_trials_in(run) == [trial]
