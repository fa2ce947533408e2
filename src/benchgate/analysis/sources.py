"""Recognise what a path holds, and read it as a study."""

from dataclasses import replace
from pathlib import Path
from typing import cast

from benchgate import approval, runs, workloads
from benchgate.analysis import harborjobs, tables
from benchgate.analysis.outcomes import Study
from benchgate.errors import BadInput
from benchgate.files import Json
from benchgate.runs import Run


def of_run(run: Run) -> Study:
    study: Study = workloads.part(approval.latest_plan(run).workload, "collect", "study")(run)
    return study


def with_state(study: Study, run_id: str, state: Json) -> Study:
    row = ("Run", f"{run_id}, {state['state']}" + (f": {state['reason']}" if state.get("reason") else ""))
    return replace(study, provenance=[row, *study.provenance])


def read(name: str) -> Study:
    """A run by id or folder, one of its jobs, any Harbor job, an evidence folder or a reward table."""
    path = Path(name).expanduser().resolve()
    if not path.exists() and "/" not in name and any(run.id == name for run in runs.known()):
        path = runs.find(name).folder
    if (run := Run(path)).exists:
        return with_state(of_run(run), run.id, run.state())
    if path.parent.name == "jobs" and (run := Run(path.parents[1])).exists:
        study = of_run(run)
        if arms := [
            arm for arm in study.arms if any(Path(o.link or "").is_relative_to(path) for o in arm.outcomes)
        ]:
            return replace(study, arms=arms, root=None, spend=None, timeline={})
    if path.is_file():
        for workload in workloads.names():
            if (reader := workloads.optional(workload, "collect", "read")) and (own := reader(path)):
                return cast(Study, own)
        arms = [tables.read_rewards(path)]
    elif not path.is_dir():
        raise BadInput(f"{path} does not exist.")
    elif (path / tables.OUTCOMES).is_file():
        arms = [tables.read_evidence(path)]
    elif harborjobs.is_job(path):
        arms = harborjobs.read(path)
    else:
        inside = [
            item.name
            for item in sorted(path.glob("*/"))
            if Run(item).exists or (item / tables.OUTCOMES).exists() or harborjobs.is_job(item)
        ]
        hint = f" Name one of the folders in it, such as {path / inside[-1]}." if inside else ""
        raise BadInput(f"{path} is not a run, a Harbor job or a BitRouter evidence folder.{hint}")
    return Study(title=arms[0].benchmark or path.name, arms=arms, provenance=[("Source", str(path))])


def side_by_side(names: list[str]) -> Study:
    """Every route of every source, against the first."""
    studies = [read(name) for name in names]
    for study, name in zip(studies, names, strict=True):
        if not study.own.scored:
            raise BadInput(f"{name} has no scores to compare task by task. See `benchgate report`.")
    if len(studies) == 1:
        return studies[0]
    labelled = [(arm, study, name) for study, name in zip(studies, names, strict=True) for arm in study.arms]
    taken = [arm.name for arm, _, _ in labelled]
    arms = [
        replace(arm, group="", name=arm.name if taken.count(arm.name) == 1 else f"{arm.name} ({number})")
        for number, (arm, _, _) in enumerate(labelled, 1)
    ]
    return Study(
        title=" against ".join([", ".join(arm.name for arm in arms[1:]), arms[0].name]),
        arms=arms,
        simulated=any(study.simulated for study in studies),
        provenance=[
            (arm.name, str(Path(name).absolute())) for arm, (_, _, name) in zip(arms, labelled, strict=True)
        ],
        limits=list(
            dict.fromkeys(
                [
                    *["benchgate did not run these side by side, under one plan."]
                    * (len({str(study.provenance[:2]) for study in studies}) > 1),
                    *(limit for study in studies for limit in study.limits),
                ]
            )
        ),
    )


def comparison(names: list[str], margin_points: float | None) -> Study:
    study = side_by_side(names)
    if len(study.arms) < 2:
        raise BadInput("A comparison needs a baseline and at least one other route.")
    if margin_points is None or margin_points == study.margin_points:
        return study
    return replace(study, margin_points=margin_points, post_hoc=True)
