"""Carry out `until: settled`: at each look, stop the routes that are settled and add jobs for the rest."""

from dataclasses import replace
from statistics import fmean

import numpy as np

from benchgate.benchmark.events import Look, StoredSetAside, TrialsStored
from benchgate.benchmark.jobs import Job, bare_name
from benchgate.benchmark.terms import HarborTerms
from benchgate.harbor.terms import Cell
from benchgate.results import compare, economics, settling, stored_baseline
from benchgate.results.endings import describe_ending
from benchgate.results.figures import Ending, Judgement
from benchgate.results.outcomes import Outcome, RouteResults, Stage
from benchgate.results.pairs import Pair
from benchgate.results.settling import Counts, Floats, Tally
from benchgate.runs.folder import Run


def design(terms: HarborTerms, cell: Cell) -> settling.Design:
    assert terms.until
    tasks, routes = len(cell.benchmark.tasks), len(terms.routers.routes) - 1
    return settling.design(
        tasks, cell.attempts, terms.margin_points / 100, routes, continued=terms.until.continued
    )


def taken(run: Run, cell: Cell) -> list[Look]:
    return [look for look in run.events.of(Look) if look.cell == cell.name]


def is_open(run: Run, terms: HarborTerms, cell: Cell) -> bool:
    """Say whether the cell has a look still to take."""
    return bool(terms.until) and not any(
        terms.routers.routes[0].name in look.stopped for look in taken(run, cell)
    )


def staged(arm: RouteResults, looks: list[Look], plan: settling.Design, cell: Cell) -> RouteResults:
    """Mark a route with the last look in which it took part."""
    last = next((look for look in looks if arm.name in look.stopped), looks[-1] if looks else None)
    number, ending = (last.round, last.endings.get(arm.name)) if last else (1, None)
    stage = Stage(
        number,
        plan.looks,
        plan.alphas[number - 1],
        len(cell.benchmark.tasks),
        repeats=True,
        looked=bool(last),
        ending=ending,
    )
    return replace(arm, stage=stage, harbor_mean=None)


def decide(
    run: Run, terms: HarborTerms, cell: Cell, arms: list[RouteResults]
) -> Look | StoredSetAside | None:
    """Work out the next decision, from the trials of finished jobs. Nothing is recorded.

    There is none while no route can be judged, so that the run can be mended and resumed.
    """
    before, plan = taken(run, cell), design(terms, cell)
    number, ended = len(before) + 1, {name for look in before for name in look.stopped}
    if number == 1 and (drifted := _drift(run, terms, cell, arms[0])):
        return drifted
    now = [Look(text="", cell=cell.name, round=number, stopped=[])]
    baseline, *running = (staged(arm, now, plan, cell) for arm in arms if arm.name not in ended)
    pairs = compare.paired(baseline, running, "reward-kept", "these-tasks")
    judged = compare.judge(pairs, plan.margin)
    endings = {
        pair.other.name: ending
        for pair, judgement in zip(pairs, judged, strict=True)
        if (ending := _ending(plan, number, pair, judgement))
    }
    if list(endings.values()) == ["unfit"] * len(running):
        return None
    if terms.until and terms.until.race:
        for name in _outpriced(cell, arms, judged, endings):
            endings.setdefault(name, "dearer")
    going_on = [arm for arm in running if arm.name not in endings]
    verdicts = (_in_words(judgement, endings.get(judgement["route"])) for judgement in judged)
    return Look(
        text=f"After look {number} of {plan.looks}: {'; '.join(verdicts)}",
        cell=cell.name,
        round=number,
        stopped=[*endings, *([] if going_on else [baseline.name])],
        endings=endings,
        jobs=_jobs(run, terms, cell, arms, going_on, number + 1) if going_on else [],
    )


def _in_words(judged: Judgement, ending: Ending | None) -> str:
    if ending and ending != "verdict":
        return f"{judged['route']} {describe_ending(ending)}"
    text = f"{judged['route']} is {judged['verdict']}"
    if not ending and judged["verdict"] in ("better", "no-worse"):
        text += ", and goes on until its cost can be judged"
    return text


def _ending(plan: settling.Design, number: int, pair: Pair, judged: Judgement) -> Ending | None:
    if judged["obstacle"] not in (None, "faults") or (judged["obstacle"] and not pair.is_mostly_known):
        return "unfit"
    return settling.ending(
        plan, number, judged["verdict"], pair.estimate(for_route=True), len(pair.other.outcomes)
    )


def _by_task(cell: Cell, outcomes: list[Outcome]) -> list[list[Outcome]]:
    """Group the trials that count, in the order of the cell's tasks."""
    tasks: dict[str, list[Outcome]] = {bare_name(task.name): [] for task in cell.benchmark.tasks}
    for outcome in outcomes:
        tasks.get(bare_name(outcome.selector), []).append(outcome.latest)
    return list(tasks.values())


def _mean_costs(cell: Cell, outcomes: list[Outcome]) -> Floats:
    return np.array([economics.mean_cost(trials) for trials in _by_task(cell, outcomes)])


def _outpriced(
    cell: Cell, arms: list[RouteResults], judged: list[Judgement], endings: dict[str, Ending]
) -> list[str]:
    """Name the routes that are clearly dearer than the baseline, or than one that is shown to be no worse."""
    baseline = arms[0]
    settled = [arm for arm in arms[1:] if arm.stage and arm.stage.ending == "verdict"]
    passes = {j["route"] for j in judged if endings.get(j["route"]) == "verdict" and j["verdict"] != "worse"}
    passes |= {arm.name for arm in settled if not _is_worse(baseline, arm)}
    costs = {arm.name: _mean_costs(cell, arm.outcomes) for arm in arms}
    return [
        j["route"]
        for j in judged
        if any(
            settling.is_clearly_dearer(costs[j["route"]], costs[name]) for name in (baseline.name, *passes)
        )
    ]


def _is_worse(baseline: RouteResults, settled: RouteResults) -> bool:
    (pair,) = compare.paired(baseline, [settled], "reward-kept", "these-tasks")
    assert settled.stage
    return pair.estimate(for_route=True).interval(settled.stage.alpha)[1] < 0


def _first_job(run: Run, terms: HarborTerms, cell: Cell, route: str) -> Job:
    jobs = [*terms.jobs, *(event.job for event in run.events.of(TrialsStored))]
    return next(job for job in jobs if (job.cell, job.route) == (cell.name, route))


def costs_and_attempts(cell: Cell, arms: list[RouteResults]) -> tuple[Floats, Counts]:
    """Return each task's cost at the first look, by which attempts are shared out, and the attempts made."""
    seen = np.array([_mean_costs(cell, [o for o in arm.outcomes if o.look == 1]) for arm in arms])
    made = np.array([[len(trials) for trials in _by_task(cell, arm.outcomes)] for arm in arms])
    return settling.planning_costs(seen), made


def _jobs(
    run: Run,
    terms: HarborTerms,
    cell: Cell,
    arms: list[RouteResults],
    going_on: list[RouteResults],
    look: int,
) -> list[Job]:
    """Make the jobs of a look. The slow tasks come first, so that nobody waits long for the last trial."""
    rows = [0, *(n for n, arm in enumerate(arms) if any(arm.name == other.name for other in going_on))]
    costs, made = costs_and_attempts(cell, arms)
    more = settling.attempts_for(design(terms, cell), look, costs[rows], made[rows]) - made[rows]
    everything = _by_task(cell, [outcome for arm in arms for outcome in arm.outcomes])
    seconds = [fmean([o.seconds or 0 for o in trials] or [0]) for trials in everything]
    order = sorted(range(len(seconds)), key=lambda task: -seconds[task])
    return [
        _first_job(run, terms, cell, arms[row].name).for_look(look, tasks)
        for row, counts in zip(rows, more, strict=True)
        if (tasks := [cell.benchmark.tasks[task].name for task in order for _ in range(counts[task])])
    ]


def _drift(run: Run, terms: HarborTerms, cell: Cell, baseline: RouteResults) -> StoredSetAside | None:
    """Hold the baseline's fresh trials against its stored ones."""
    stored, fresh = (
        _by_task(cell, [o for o in baseline.outcomes if o.stored == side and not o.latest.fault])
        for side in (True, False)
    )
    both = [(then, now) for then, now in zip(stored, fresh, strict=True) if then and now]
    if not both or baseline.reused:
        return None
    sides = list(zip(*both, strict=True))
    scores = Tally.of([[[o.score for o in trials] for trials in side] for side in sides])
    costs = np.array([[economics.mean_cost(trials) for trials in side] for side in sides])
    if not (how := stored_baseline.drift(scores, costs)):
        return None
    ran = _by_task(cell, [o for o in baseline.outcomes if not o.stored])
    missing = [
        task.name for task, own in zip(cell.benchmark.tasks, ran, strict=True) if not own
    ] * cell.attempts
    return StoredSetAside(
        text=f"The stored trials of {baseline.name} were set aside, since {how}.",
        job=_first_job(run, terms, cell, baseline.name).for_look(1, missing),
    )
