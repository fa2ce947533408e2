"""Label a run's Docker sandboxes, and find and remove those that a hard kill leaves behind."""

import json
import re
from pathlib import Path

from benchgate.runs.folder import Run
from benchgate.util import files, processes

LABEL = "benchgate.run"
_PROJECT = "com.docker.compose.project"
_VERIFIER = "__verifier__"


def overlay(run: Run) -> Path:
    """Write the labels by which this run's containers can be found.

    Harbor locks the file, so it is written once.
    """
    path, labels = run.harbor / "overlay.yaml", {"labels": {LABEL: run.id}}
    if not path.exists():
        content = {
            "services": {"main": {**labels, "stop_grace_period": "0s"}},
            "networks": {"default": labels},
        }
        files.write_text(path, json.dumps(content, indent=2) + "\n")
    return path


def _list(kind: str, label: str, column: str = "{{.ID}}") -> list[str]:
    stopped_too = ["--all"] if kind == "container" else []
    argv = ["docker", kind, "ls", *stopped_too, "--filter", f"label={label}", "--format", column]
    return processes.run(argv, timeout=20).stdout.split()


def find(run: Run) -> list[str]:
    """Return the Compose projects of this run that still have a container or a network."""
    if not (run.harbor / "overlay.yaml").exists():
        return []
    project = '{{.Label "com.docker.compose.project"}}'
    kinds = ("container", "network")
    labelled = {name for kind in kinds for name in _list(kind, f"{LABEL}={run.id}", project)}
    every = {name for kind in kinds for name in _list(kind, _PROJECT, project)}
    return sorted(labelled | _verifiers(run, every))


def _verifiers(run: Run, projects: set[str]) -> set[str]:
    """Pick the projects of this run's separate verifiers.

    These get no overlay, but have their trial's name.
    """
    verifiers = {name for name in projects if _VERIFIER in name}
    if not verifiers:
        return set()
    trials = (*run.jobs.glob("*/*/"), *run.smoke.glob("*/jobs/*/*/"), *run.set_aside.glob("*/*/"))
    names = {_letters(trial.name) for trial in trials}
    return {name for name in verifiers if _letters(name.rpartition(_VERIFIER)[0]) in names}


def _letters(name: str) -> str:
    """Keep what Harbor and Compose leave of a name."""
    return re.sub(r"[^a-z0-9]", "", name.lower()).lstrip("0")


def remove(run: Run) -> list[str]:
    """Remove this run's sandboxes, with a task's other services, after saving their logs."""
    projects = find(run)
    for project in projects:
        label = f"{_PROJECT}={project}"
        for container in _list("container", label):
            saved = run.set_aside / "sandboxes" / project
            saved.mkdir(parents=True, exist_ok=True)
            processes.run(["docker", "cp", f"{container}:/logs", saved])
            processes.run(["docker", "rm", "--force", "--volumes", container])
        for network in _list("network", label):
            processes.run(["docker", "network", "rm", network])
    return projects
