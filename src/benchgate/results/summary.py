"""A study's figures and sentences, as the one JSON object from which every form of the report is made."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import asdict
from itertools import groupby
from statistics import fmean
from typing import cast

from benchgate.results import (
    accounting,
    compare,
    descriptions,
    economics,
    faults,
    limits,
    pairs,
    recommendation,
    sentences,
    stats,
)
from benchgate.results.figures import (
    Comparison,
    CostFigures,
    Faults,
    Report,
    RouteFigures,
    Rule,
    Score,
    TableFigures,
    TrialCounts,
)
from benchgate.results.outcomes import Cost, Outcome, RouteResults, Study
from benchgate.util import money

COST_KINDS = {
    "billed": "billed",
    "computed": "computed from a price table",
    "upper-bound": "an upper bound from a price table",
    "range": "a range",
    "agent-estimate": "the agent's own estimate",
    "stated": "as the table states it",
    "unknown": "unknown",
}
FAULT_WORDS = {
    "route": "(router or provider fault)",
    "ours": "(host or meter fault)",
    "unknown": "(never graded)",
}
RULE_WORDS = {
    "reward-kept": (
        "Every finished trial counts, a missing reward is 0, and an errored trial keeps its reward."
    ),
    "errors-zeroed": "Every finished trial counts, and an errored trial or a missing reward is 0.",
}


def groups(study: Study) -> list[list[RouteResults]]:
    return [list(arms) for _, arms in groupby(study.arms, key=lambda arm: arm.group)]


def summarize(study: Study, rule: Rule = "reward-kept") -> Report:
    routes, comparisons = list[RouteFigures](), list[Comparison]()
    for arms in groups(study):
        volume = economics.monthly_tasks(study, arms[0])
        own = [_route(arm, study, rule, volume) for arm in arms]
        for route in own:
            route["on_frontier"] = _on_frontier(route, own)
        routes += own
        if study.own.scored:
            comparisons += _comparisons(study, arms, own, rule, volume)
    ceiling = accounting.ceiling_to_finish(study, routes, comparisons)
    report: Report = {
        "title": study.title,
        "recommendation": recommendation.of(study, routes, comparisons, ceiling),
        "headline": sentences.headline(study, routes, comparisons),
        "simulated": study.simulated,
        "what_if": study.what_if,
        "margin_points": study.margin_points,
        "margin_post_hoc": study.post_hoc,
        "tasks_per_month": study.tasks_per_month,
        "usd_per_month": study.usd_per_month,
        "rule": rule,
        "routes": routes,
        "comparisons": comparisons,
        "spend": study.spend,
        "ceiling_to_finish_usd": ceiling,
        "history": [],
        "provenance": [{"label": label, "text": text} for label, text in study.provenance],
        "limits": limits.of(study, comparisons),
        "scored": study.own.scored,
        "resumable": study.own.resumable,
        "tables": [cast(TableFigures, asdict(table)) for table in study.own.tables],
    }
    return cast(Report, {**report, **study.own.data})


def _comparisons(
    study: Study, arms: list[RouteResults], routes: list[RouteFigures], rule: Rule, volume: float | None
) -> Iterator[Comparison]:
    margin = study.margin_points / 100
    paired = compare.paired(arms[0], arms[1:], rule, study.scope, study.task_value_usd)
    judgements = compare.judge(paired, margin)
    for pair, judged in zip(paired, judgements, strict=True):
        in_money = economics.of(pair, judged, margin=margin, rivals=judgements, tasks_per_month=volume)
        comparison: Comparison = {**judged, **in_money, "sentence": ""}
        comparison["sentence"] = sentences.of_pair(comparison, routes, study.margin_points)
        yield comparison


def _route(arm: RouteResults, study: Study, rule: Rule, volume: float | None) -> RouteFigures:
    score_of = compare.RULES[rule]
    by_task = pairs.by_task(arm)
    tasks = list(by_task.values())
    counted = [outcome.latest for outcome in arm.outcomes]
    route: RouteFigures = {
        "name": arm.name,
        "group": arm.group,
        "benchmark": arm.benchmark,
        "agent": arm.agent,
        "entry": arm.entry,
        "complete": arm.complete,
        "measured": not compare.nothing_measured(arm),
        "unscored": arm.unscored,
        "needs_gold": arm.needs_gold,
        "tasks": len(tasks),
        "trials": _trials(arm, counted),
        "score": _score(arm, tasks, score_of),
        "cost": _cost(arm, tasks, score_of, volume),
        "traffic": arm.traffic,
        "faults": _faults(arm),
        "errors": dict(Counter(_cause(o) for o in arm.with_reruns if o.error or o.fault).most_common()),
        "damaged": arm.damaged,
        "reused": arm.reused,
        "sample": None,
        "on_frontier": None,
        "seconds": descriptions.seconds(by_task),
        "stored_trials": sum(outcome.stored for outcome in arm.outcomes),
        "model_switches": descriptions.model_switches(arm),
        "cost_by_tier": descriptions.cost_by_tier(arm),
        "breakdown": {},
    }
    if study.task_labels and not arm.unscored:
        route["breakdown"] = descriptions.breakdown(by_task, study.task_labels, score_of)
    if arm.position and arm.is_sample:
        route["sample"] = {
            "tasks": len(tasks),
            "of": arm.position.all_tasks,
            "mean": route["score"]["by_task"],
        }
    if arm.is_sample or arm.unscored:
        route["score"] = cast(Score, dict.fromkeys(route["score"]) | {"pass_at_k": {}, "pass_hat_k": {}})
    return route


def _cause(outcome: Outcome) -> str:
    return " ".join(filter(None, [outcome.error, outcome.fault and FAULT_WORDS.get(outcome.fault)]))


def _trials(arm: RouteResults, counted: list[Outcome]) -> TrialCounts:
    passed = sum(o.passed and not o.error for o in counted)
    errored = sum(bool(o.error) for o in counted)
    unfinished = arm.unfinished + len(arm.damaged) if arm.planned is None else arm.planned - len(counted)
    return {
        "planned": arm.planned,
        "finished": len(counted),
        "passed": None if arm.unscored else passed,
        "failed": None if arm.unscored else len(counted) - passed - errored,
        "errored": errored,
        "unfinished": max(unfinished, 0),
        "fault_decided": sum(bool(o.fault) for o in arm.outcomes),
    }


def _score(arm: RouteResults, tasks: list[list[Outcome]], score_of: Callable[[Outcome], float]) -> Score:
    """Score a route. The first three figures leave out reruns, as Harbor and a leaderboard do."""
    outcomes = arm.outcomes
    scores = [[score_of(o) for o in attempts] for attempts in tasks]
    means = hoped = list(map(fmean, scores))
    if any(o.fault for attempts in tasks for o in attempts):
        hoped = [fmean([max(score_of(o), 1) if o.fault else score_of(o) for o in task]) for task in tasks]
    tallies = Counter([(len(task), len([score for score in task if score >= 1])) for task in scores])
    return {
        "reward_kept": fmean([o.score for o in outcomes]) if outcomes else None,
        "errors_zeroed": fmean(list(map(compare.RULES["errors-zeroed"], outcomes))) if outcomes else None,
        "harbor_mean": arm.harbor_mean,
        "with_reruns": fmean(o.latest.score for o in outcomes) if any(o.rerun for o in outcomes) else None,
        "by_task": fmean(means) if means else None,
        "at_most": fmean(hoped) if hoped else None,
        "interval": list(stats.score_interval(means)) if means else None,
        "standard_error": stats.standard_error(means),
        "pass_at_k": _by_k(stats.pass_at, tallies),
        "pass_hat_k": _by_k(stats.pass_hat, tallies),
    }


def _by_k(chance: Callable[[int, int, int], float], tallies: Counter[tuple[int, int]]) -> dict[str, float]:
    """Average a chance over the tasks, which `tallies` counts by their attempts and passes."""
    fewest = min((attempts for attempts, _ in tallies), default=0)
    return {
        str(k): fmean([chance(k, *tally) for tally in tallies], list(tallies.values()))
        for k in sorted({1, 2, 3, 4, 5, 10, fewest})
        if 0 < k <= fewest
    }


def _cost(
    arm: RouteResults, tasks: list[list[Outcome]], score_of: Callable[[Outcome], float], monthly: float | None
) -> CostFigures:
    total, counted = arm.cost, [outcome for trials in tasks for outcome in trials]
    each, in_use = economics.per_task(arm), economics.per_new_task(arm) if monthly else None
    solved = sum(score_of(outcome) >= 1 for outcome in counted)
    per_solved = total.value / money.MICRO / solved if total.value is not None and solved else None
    if per_solved and each and len(set(map(len, tasks))) > 1:  # each task weighs the same
        per_solved = each / fmean(fmean(score_of(outcome) >= 1 for outcome in trials) for trials in tasks)
    known = [outcome.cost for outcome in counted if outcome.cost.high is not None]
    dearest = max((cost.value or 0 for cost in known), default=0)
    return {
        "usd": money.usd(total.value),
        "kind": total.kind,
        "low_usd": money.usd(total.low),
        "high_usd": money.usd(total.high),
        "per_task_usd": each,
        "monthly_usd": in_use * monthly if monthly and in_use is not None else None,
        "per_solved_usd": per_solved,
        "known_kind": Cost.total(known).kind,
        "unknown_trials": len(counted) - len(known),
        "dearest_share": dearest / total.value if total.value and len(known) == len(counted) else None,
    }


def _faults(arm: RouteResults) -> Faults:
    """Count a route's faults, over all that it ran. A rerun mends a trial, but not this record."""
    trials = arm.with_reruns
    calls = [request.call for outcome in trials for request in outcome.calls or []]
    seen = any(outcome.calls is not None for outcome in trials)
    decided = sum(bool(outcome.fault) for outcome in trials)
    return {
        "requests": len(calls) if seen else None,
        "failed_requests": sum(bool(faults.of_call(call) or call.kind == "released") for call in calls)
        if seen
        else None,
        "trials": len(trials),
        "decided_trials": decided,
        "rate": decided / len(trials) if trials and not arm.retries else None,
        "unknown_trials": sum(bool(outcome.latest.fault) for outcome in arm.outcomes),
        "retries": arm.retries,
    }


def _on_frontier(route: RouteFigures, routes: list[RouteFigures]) -> bool | None:
    """Say whether no other route is at least as good and as cheap, by point estimates."""

    def point(item: RouteFigures) -> tuple[float, float] | None:
        score, cost = item["score"]["by_task"], item["cost"]["per_task_usd"]
        in_doubt = item["complete"] is False or item["faults"]["unknown_trials"]
        return None if score is None or cost is None or in_doubt else (score, -cost)

    if not (own := point(route)):
        return None
    return not any((p := point(other)) and p != own and p[0] >= own[0] and p[1] >= own[1] for other in routes)


def points(fraction: float) -> str:
    return f"{100 * fraction:+.1f}"
