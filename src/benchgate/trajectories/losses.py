"""Where each route lost and what it spent most on, by recorded facts alone."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean

from benchgate.results import compare, summary
from benchgate.results.figures import Judgement
from benchgate.results.outcomes import Cost, Outcome, RouteResults, Study
from benchgate.results.pairs import Tasks, by_task
from benchgate.trajectories import facts, pairing, view
from benchgate.util.files import Json

DEAREST = 10
UNKNOWN = "unknown"


@dataclass
class _Seen:
    task: str
    facts: list[str]
    tiers: Counter[str]
    models: Counter[str]


def explain(study: Study) -> Json:
    routes = []
    for baseline, *others in summary.groups(study):
        pairs = compare.against(baseline, others, study.margin_points / 100, "reward-kept", study.scope)
        routes.append(_route(baseline, None, None))
        routes += [_route(arm, baseline, pair) for arm, pair in zip(others, pairs, strict=True)]
    return {"title": study.title, "simulated": study.simulated, "routes": routes}


def _mean(outcomes: list[Outcome]) -> float:
    return fmean(outcome.score for outcome in outcomes)


def _comparable(
    baseline: RouteResults | None, arm: RouteResults, pair: Judgement | None, tasks: Tasks
) -> Tasks:
    """Return the baseline's trials of those tasks on which the two can be compared."""
    if not baseline or not pair or pair["verdict"] == "not-comparable":
        return {}
    changed = set(pair["left_out"]["different_checksum"])
    return {
        task: own for task, own in by_task(baseline, arm).items() if task in tasks and task not in changed
    }


def _route(arm: RouteResults, baseline: RouteResults | None, pair: Judgement | None) -> Json:
    """Group a route's losses. A loss is a task with a lower mean than the baseline's, or else than a pass."""
    tasks = by_task(arm, baseline or arm)
    theirs = _comparable(baseline, arm, pair, tasks)
    bars = {task: _mean(own) for task, own in theirs.items()} or dict.fromkeys(tasks, 1.0)
    gaps = {task: gap for task, bar in bars.items() if (gap := bar - _mean(tasks[task])) > 1e-12}
    lost: list[_Seen] = []
    rest: list[_Seen] = []
    for task in sorted(tasks, key=lambda task: (-gaps.get(task, 0), task)):
        for outcome in tasks[task]:
            (lost if task in gaps and outcome.score < bars[task] else rest).append(_seen(task, outcome))
    return {
        "name": arm.name,
        "group": arm.group,
        "baseline": baseline.name if baseline and theirs else None,
        "not_comparable": pair["reason"] if pair and not theirs else None,
        "complete": arm.complete,
        "sample": arm.is_sample,
        "reused": arm.reused,
        "tasks": len(bars),
        "lost_tasks": list(dict.fromkeys(seen.task for seen in lost)),
        "lost_trials": len(lost),
        "other_trials": len(rest),
        "by_fact": _grouped(lost, rest),
        "by_tier": _shares(lost, rest, lambda seen: seen.tiers),
        "by_model": _shares(lost, rest, lambda seen: seen.models),
        "joined": any(outcome.calls is not None for outcome in arm.outcomes),
        **_dearest(tasks, theirs),
    }


def _seen(task: str, outcome: Outcome) -> _Seen:
    trajectory = view.trajectory_of(outcome)
    seen = _Seen(task, facts.of(outcome, trajectory), Counter(), Counter())
    requests = outcome.calls or []
    if steps := [step for step in trajectory.own_steps if step.llm_call_count != 0]:
        served = [(item.request, item.step.model_name) for item in pairing.pair(steps, requests)[0]]
    else:  # with no trajectory, each answer stands for a step
        served = [(request, None) for request in requests if pairing.is_answered(request)]
    for request, claimed in served:
        model = request.call.served if request else claimed if outcome.calls is None else None
        provider = request and request.call.provider
        seen.models[f"{provider}:{model}" if provider and model else model or UNKNOWN] += 1
        seen.tiers[str((request and request.decision and request.decision["selected_tier"]) or UNKNOWN)] += 1
    return seen


def _members(trials: list[_Seen]) -> Json:
    return {"trials": len(trials), "tasks": list(dict.fromkeys(seen.task for seen in trials))}


def _grouped(lost: list[_Seen], rest: list[_Seen]) -> list[Json]:
    return [
        {"fact": fact, **_members(having), "other_trials": sum(fact in seen.facts for seen in rest)}
        for fact in facts.WORDS
        if (having := [seen for seen in lost if fact in seen.facts])
    ]


def _shares(lost: list[_Seen], rest: list[_Seen], steps: Callable[[_Seen], Counter[str]]) -> list[Json]:
    """Return each tier's or model's share of the steps, and the lost trials that it mostly served."""
    in_lost = sum(map(steps, lost), Counter[str]())
    in_rest = sum(map(steps, rest), Counter[str]())
    names = [name for name, _ in (in_lost + in_rest).most_common()]
    return [
        {
            "name": name,
            "share_in_lost": in_lost[name] / in_lost.total() if in_lost else None,
            "share_in_other": in_rest[name] / in_rest.total() if in_rest else None,
            **_members([seen for seen in lost if 2 * steps(seen)[name] > steps(seen).total()]),
        }
        for name in names
        if names != [UNKNOWN]
    ]


def _dearest(tasks: Tasks, theirs: Tasks) -> Json:
    costs = {task: Cost.total([outcome.cost for outcome in own]) for task, own in tasks.items()}
    baseline = {task: Cost.total([outcome.cost for outcome in own]) for task, own in theirs.items()}
    known = {task: cost.high for task, cost in costs.items() if cost.high is not None}
    total = sum(known.values())
    exact = len(known) == len(costs) and all(cost.value is not None for cost in costs.values())
    return {
        "tasks_of_unknown_cost": len(costs) - len(known),
        "dearest": [
            {
                "task": task,
                "trials": len(tasks[task]),
                "score": _mean(tasks[task]),
                "cost": view.cost_json(costs[task]),
                "share": known[task] / total if exact else None,
                "baseline_cost": view.cost_json(baseline[task]) if task in baseline else None,
            }
            for task in sorted(known, key=lambda task: (-known[task], task))[:DEAREST]
            if known[task]
        ],
    }
