"""Recognise what a path holds, and read it as a study."""

import shlex
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import get_args

from pydantic import ValidationError

from benchgate import workloads
from benchgate.errors import BadInput, Unresolved, suggest
from benchgate.lifecycle import task_cache
from benchgate.results import accounting, harbor_jobs, pairs, reward_tables, rewards, what_if
from benchgate.results.figures import Scope
from benchgate.results.outcomes import Collect, RouteResults, Study
from benchgate.runs import registry
from benchgate.runs.folder import Run
from benchgate.spec.fields import Section
from benchgate.spec.prices import Price
from benchgate.spec.validation import explain
from benchgate.util.markup import count, some
from benchgate.util.userfiles import Document, read_yaml


def of_run(run: Run) -> Study:
    return workloads.of(run).collect(run)


def _located(name: str) -> Path:
    path = Path(name).expanduser().resolve()
    if not path.exists() and "/" not in name and any(run.id == name for run in registry.known()):
        return registry.find(name).folder
    return path


def read_for_task(name: str, task: str) -> Study:
    """Read at least one task's results."""
    return task_cache.read(Run(_located(name)), task) or read(name)


def read(name: str, collect: Collect = of_run) -> Study:
    """Read a run by id or folder, one of its jobs, any Harbor job, an evidence folder or a reward table."""
    path = _located(name)
    if (run := Run(path)).exists:
        return accounting.with_state(collect(run), run.id, run.state())
    if path.parent.name == "jobs" and (run := Run(path.parents[1])).exists:
        study = collect(run)
        if arms := [
            arm for arm in study.arms if any(Path(o.link or "").is_relative_to(path) for o in arm.outcomes)
        ]:
            return replace(study, arms=arms, root=None, spend=None, timeline={})
    if path.is_file():
        for workload in workloads.TABLE:
            if own := workloads.get(workload).read(path):
                return own
    arms = _arms(path)
    for arm in arms:
        arm.source = str(path)
    rewards.choose(arms, None)
    return Study(title=arms[0].benchmark or path.name, arms=arms, provenance=[("Source", str(path))])


def _arms(path: Path) -> list[RouteResults]:
    if not path.exists():
        raise BadInput(f"{path} does not exist.")
    if (path / reward_tables.OUTCOMES).is_file():
        return [reward_tables.read_evidence(path)]
    if path.is_dir() and harbor_jobs.is_job(path):
        return harbor_jobs.read(path)
    if (path.is_dir() or path.suffix == ".json") and (job := harbor_jobs.job_around(path)):
        raise BadInput(f"{path} is a part of a Harbor job. Name the job itself: {shlex.quote(str(job))}")
    if path.is_file():
        return [reward_tables.read_rewards(path)]
    if shards := harbor_jobs.read_shards(path):
        return shards
    inside = [
        item.name
        for item in sorted(path.glob("*/"))
        if Run(item).exists or (item / reward_tables.OUTCOMES).exists() or harbor_jobs.is_job(item)
    ]
    hint = f" Name one of the folders in it, such as {path / inside[-1]}." if inside else ""
    raise BadInput(f"{path} is not a run, a Harbor job or a BitRouter evidence folder.{hint}")


def side_by_side(names: list[str]) -> Study:
    """Compare every route of every source, against the first."""
    runs: dict[Path, Study] = {}

    def read_once(run: Run) -> Study:
        runs[run.folder] = runs.get(run.folder) or of_run(run)
        return runs[run.folder]

    studies = [read(name, read_once) for name in names]
    for study, name in zip(studies, names, strict=True):
        if not study.own.scored:
            raise BadInput(f"{name} has no scores to compare task by task. See `benchgate report`.")
    if len(studies) == 1:
        return studies[0]
    labelled = [(arm, study, name) for study, name in zip(studies, names, strict=True) for arm in study.arms]
    taken = [arm.name for arm, _, _ in labelled]
    arms = [
        replace(
            _unstaged(arm),
            group="",
            name=arm.name if taken.count(arm.name) == 1 else f"{arm.name} ({number})",
        )
        for number, (arm, _, _) in enumerate(labelled, 1)
    ]
    planned = {study.reward for study in studies} - {None}
    reward = planned.pop() if len(planned) == 1 else None
    rewards.choose(arms, reward)
    _count_missing_tasks(arms)
    return Study(
        title=_title(arms),
        arms=arms,
        reward=reward,
        simulated=any(study.simulated for study in studies),
        provenance=[
            (arm.name, str(Path(name).absolute())) for arm, (_, _, name) in zip(arms, labelled, strict=True)
        ],
        limits=list(
            dict.fromkeys(
                [
                    *(
                        ["benchgate did not run these side by side, under one plan."]
                        if len({str(study.provenance[:2]) for study in studies}) > 1
                        else []
                    ),
                    *(limit for study in studies for limit in study.limits),
                ]
            )
        ),
    )


def _title(arms: list[RouteResults]) -> str:
    return f"{', '.join(arm.name for arm in arms[1:])} against {arms[0].name}"


def _count_missing_tasks(arms: list[RouteResults]) -> None:
    """Count the tasks that each route lacks.

    A table that lacks some of another route's tasks is incomplete: they may be the ones that it failed.
    """
    columns = [pairs.by_task(arm, *arms).keys() for arm in arms]
    for arm, own in zip(arms, columns, strict=True):
        missing = {task for other in columns if own & other for task in other - own}
        if missing and not arm.knows_its_tasks:
            arm.planned = max(arm.planned or 0, len(arm.outcomes) + len(missing))
            arm.notes.append(f"It lacks {count(len(missing), 'task')} that another route has.")


@dataclass(frozen=True, kw_only=True)
class Choices:
    """What a reader may choose after the results exist."""

    reward: str | None = None
    baseline: str | None = None
    margin_points: float | None = None
    scope: Scope | None = None
    tasks_per_month: int | None = None
    prices: Path | None = None


def chosen(study: Study, choices: Choices) -> Study:
    """Return the study as the reader wants it. Whatever departs from its plan is marked."""
    if choices.reward and choices.reward != study.reward:
        study = _with_reward(study, choices.reward)
    if choices.baseline:
        study = _with_baseline(study, choices.baseline)
    if choices.margin_points not in (None, study.margin_points):
        study = replace(study, margin_points=choices.margin_points or 0, post_hoc=True, as_planned=False)
    if choices.scope and choices.scope != study.scope:
        if choices.scope not in get_args(Scope.__value__):
            raise BadInput(f"The scope is `similar-tasks` or `these-tasks`, not `{choices.scope}`.")
        limits = (
            [*study.limits, "The scope was chosen after the results existed."] if study.root else study.limits
        )
        study = replace(study, scope=choices.scope, limits=limits, as_planned=False)
    if choices.tasks_per_month is not None:
        if choices.tasks_per_month < 1:
            raise BadInput("The tasks per month must be at least 1.")
        study = replace(study, tasks_per_month=choices.tasks_per_month)
    return what_if.priced(study, _read_prices(choices.prices)) if choices.prices else study


def _read_prices(path: Path) -> dict[str, Price]:
    """Read the `prices` of a spec, or a file that holds just such a mapping."""
    document = read_yaml(path)
    if "prices" not in document.data:
        lines = {("prices", *place): line for place, line in document.lines.items()}
        document = Document(path, {"prices": document.data}, {("prices",): 1} | lines)
    try:
        prices = _Prices(prices=document.data["prices"] or {}).prices
    except ValidationError as error:
        raise Unresolved(explain(error, document), f"{path} does not hold prices:") from None
    if not prices:
        raise BadInput(f"{path} has no prices. Write them as in a spec: `MODEL: {{input: 3, output: 15}}`.")
    return prices


class _Prices(Section):
    prices: dict[str, Price]


def _with_reward(study: Study, reward: str) -> Study:
    offered = rewards.keys(study.arms) or [rewards.DEFAULT]
    if reward not in offered:
        raise BadInput(
            f"--reward: there is no `{reward}`, only {some(offered, 12)}.{suggest(reward, offered)}"
        )
    rewards.choose(study.arms, reward)
    provenance = [*study.provenance, ("Reward", f"`{reward}`, chosen after the results existed")]
    return replace(study, reward=reward, provenance=provenance, as_planned=False)


def _with_baseline(study: Study, baseline: str) -> Study:
    arms = []
    for _, group in groupby(study.arms, key=lambda arm: arm.group):
        first = _named(own := list(group), baseline)
        arms += [first, *(arm for arm in own if arm is not first)]
    if all(now is before for now, before in zip(arms, study.arms, strict=True)):
        return study
    title = _title(arms) if study.title == _title(study.arms) else study.title
    return replace(study, arms=[_unstaged(arm) for arm in arms], title=title, as_planned=False)


def _unstaged(arm: RouteResults) -> RouteResults:
    """Forget the looks of a repeated run, which were about its own baseline."""
    return replace(arm, stage=None) if arm.stage and arm.stage.repeats else arm


def _named(arms: list[RouteResults], name: str) -> RouteResults:
    """Find a route by its name, or else by a word of it or its model, where only one has that."""
    result = [arm for arm in arms if arm.name == name]
    result = result or [arm for arm in arms if name in (arm.entry, *arm.name.split())]
    if len(result) != 1:
        names = [arm.name for arm in result or arms]
        raise BadInput(f"--baseline: `{name}` must name one of: {some(names, 12)}.{suggest(name, names)}")
    return result[0]


def comparison(names: list[str], choices: Choices) -> Study:
    study = chosen(side_by_side(names), choices)
    if len(study.arms) < 2:
        raise BadInput("A comparison needs a baseline and at least one other route.")
    return study
