"""Recognise what a path holds, and read it as a study."""

import math
from collections import Counter
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import get_args

from pydantic import ValidationError

from benchgate import workloads
from benchgate.errors import BadInput, Unresolved, suggest
from benchgate.lifecycle import task_cache
from benchgate.results import accounting, duplicates, pairs, rewards, what_if
from benchgate.results.figures import Scope
from benchgate.results.outcomes import Collect, RouteResults, Study
from benchgate.results.readers import formats, unknown
from benchgate.results.readers.source import ReadOptions, Source
from benchgate.runs import registry
from benchgate.runs.folder import Run
from benchgate.spec.fields import Section
from benchgate.spec.prices import Price
from benchgate.spec.validation import explain
from benchgate.util.markup import count, some
from benchgate.util.userfiles import Document, read_yaml


def of_run(run: Run) -> Study:
    run.fetch()
    return workloads.of(run).collect(run)


def read_for_task(name: str, task: str) -> Study:
    """Read at least one task's results."""
    return task_cache.read(Run(registry.locate(name)), task) or read(name)


def read(name: str, collect: Collect = of_run, options: ReadOptions | None = None) -> Study:
    """Read a run by id or folder, one of its jobs, or whatever a reader in `formats` recognises."""
    path = registry.locate(name)
    if (run := Run(path)).exists:
        return accounting.with_state(collect(run), run.id, run.state())
    if path.parent.name == "jobs" and (run := Run(path.parents[1])).exists:
        study = collect(run)
        if arms := [
            arm for arm in study.arms if any(Path(o.link or "").is_relative_to(path) for o in arm.outcomes)
        ]:
            return replace(study, arms=arms, root=None, spend=None, timeline={})
    if not path.exists():
        raise BadInput(f"{path} does not exist.")
    return _read_elsewhere(Source(path, options or ReadOptions()))


def _read_elsewhere(source: Source) -> Study:
    """Read results that no run of ours made."""
    try:
        arms = formats.read(source)
        if not arms:
            raise unknown.refusal(source)
    except BadInput:
        if study := _of_a_workload(source.path):
            return study
        raise
    for arm in arms:
        arm.source = str(source.path)
    rewards.choose(arms, None)
    merged = duplicates.merge_task_names(arms)
    _count_missing_tasks(arms)
    title = arms[0].benchmark or source.path.name
    return Study(title=title, arms=arms, provenance=[("Source", str(source.path))], limits=merged)


def _of_a_workload(path: Path) -> Study | None:
    """Read a file in a workload's own format. This loads every workload, so it is tried last."""
    if not path.is_file():
        return None
    return next(filter(None, (workloads.get(name).read(path) for name in workloads.TABLE)), None)


def side_by_side(names: list[str], options: ReadOptions | None = None) -> Study:
    """Compare every route of every source, against the first."""
    runs: dict[Path, Study] = {}

    def read_once(run: Run) -> Study:
        runs[run.folder] = runs.get(run.folder) or of_run(run)
        return runs[run.folder]

    studies = [read(name, read_once, options) for name in names]
    for study, name in zip(studies, names, strict=True):
        if not study.own.scored:
            raise BadInput(f"{name} has no scores to compare task by task. See `benchgate report`.")
    if len(studies) == 1:
        return studies[0]
    arms = [replace(_without_looks(arm), group="") for study in studies for arm in study.arms]
    paths = [
        str(Path(name).absolute()) for study, name in zip(studies, names, strict=True) for _ in study.arms
    ]
    taken = Counter(arm.name for arm in arms)
    for number, arm in enumerate(arms, 1):
        if taken[arm.name] > 1:
            arm.name += f" ({number})"
    planned = {study.reward for study in studies} - {None}
    reward = planned.pop() if len(planned) == 1 else None
    rewards.choose(arms, reward)
    merged = duplicates.merge_task_names(arms)
    _count_missing_tasks(arms)
    limits = [limit for study in studies for limit in study.limits] + merged
    if len({str(study.provenance[:2]) for study in studies}) > 1:
        limits.insert(0, "benchgate did not run these side by side, under one plan.")
    return Study(
        title=_title(arms),
        arms=arms,
        reward=reward,
        simulated=any(study.simulated for study in studies),
        provenance=[(arm.name, path) for arm, path in zip(arms, paths, strict=True)],
        limits=list(dict.fromkeys(limits)),
    )


def _title(arms: list[RouteResults]) -> str:
    return f"{', '.join(arm.name for arm in arms[1:])} against {arms[0].name}"


def _count_missing_tasks(arms: list[RouteResults]) -> None:
    """Count the tasks that each route lacks.

    A table that lacks some of another route's tasks is incomplete: they may be the ones that it failed.
    """
    if len(arms) == 1 or all(arm.knows_its_tasks for arm in arms):
        return
    columns = [set(pairs.task_names(arm, *arms)) for arm in arms]
    for arm, own in zip(arms, columns, strict=True):
        missing = {task for other in columns if not own.isdisjoint(other) for task in other - own}
        if missing and not arm.knows_its_tasks:
            arm.planned = max(arm.planned or 0, len(arm.outcomes) + len(missing))
            notes = [note for note in arm.notes if not note.startswith("It lacks ")]
            arm.notes = [*notes, f"It lacks {count(len(missing), 'task')} that another route has."]


@dataclass(frozen=True, kw_only=True)
class Choices:
    """What a reader may choose after the results exist."""

    reward: str | None = None
    baseline: str | None = None
    margin_points: float | None = None
    scope: Scope | None = None
    tasks_per_month: int | None = None
    usd_per_month: float | None = None
    prices: Path | None = None
    pair_by_name: bool = False


def chosen(study: Study, choices: Choices) -> Study:
    """Return the study as the reader wants it. Whatever departs from its plan is marked."""
    if choices.reward and choices.reward != study.reward:
        study = _with_reward(study, choices.reward)
    if choices.baseline:
        study = _with_baseline(study, choices.baseline)
    if choices.pair_by_name:
        study = replace(study, arms=[replace(arm, pair_by_name=True) for arm in study.arms], as_planned=False)
    if choices.margin_points not in (None, study.margin_points):
        study = replace(study, margin_points=choices.margin_points or 0, post_hoc=True, as_planned=False)
    if choices.scope and choices.scope != study.scope:
        if choices.scope not in get_args(Scope.__value__):
            raise BadInput(f"The scope is `similar-tasks` or `these-tasks`, not `{choices.scope}`.")
        limits = (
            [*study.limits, "The scope was chosen after the results existed."] if study.root else study.limits
        )
        study = replace(study, scope=choices.scope, limits=limits, as_planned=False)
    study = _with_volume(study, choices.tasks_per_month, choices.usd_per_month)
    return what_if.priced(study, _read_prices(choices.prices)) if choices.prices else study


def _with_volume(study: Study, tasks: int | None, dollars: float | None) -> Study:
    if tasks is None and dollars is None:
        return study
    if tasks is not None and dollars is not None:
        raise BadInput("Give a month's volume in tasks or in dollars, not in both.")
    if tasks is not None and tasks < 1:
        raise BadInput("The tasks per month must be at least 1.")
    if dollars is not None and not 0 < dollars < math.inf:
        raise BadInput("The dollars per month must be more than 0.")
    return replace(study, tasks_per_month=tasks, usd_per_month=dollars)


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
    arms = [_without_looks(arm) for arm in arms]
    return replace(
        study, arms=arms, title=title, as_planned=False, usd_per_month=None
    )  # another route's bill


def _without_looks(arm: RouteResults) -> RouteResults:
    """Forget the looks of a repeated run, which were about its own baseline."""
    return replace(arm, position=None) if arm.position and arm.position.repeats else arm


def _named(arms: list[RouteResults], name: str) -> RouteResults:
    """Find a route by its name, or else by a word of it or its model, where only one has that."""
    result = [arm for arm in arms if arm.name == name]
    result = result or [arm for arm in arms if name in (arm.entry, *arm.name.split())]
    if len(result) != 1:
        names = [arm.name for arm in result or arms]
        raise BadInput(f"--baseline: `{name}` must name one of: {some(names, 12)}.{suggest(name, names)}")
    return result[0]


def comparison(names: list[str], choices: Choices, options: ReadOptions | None = None) -> Study:
    study = chosen(side_by_side(names, options), choices)
    if len(study.arms) < 2:
        raise BadInput("A comparison needs a baseline and at least one other route.")
    return study
