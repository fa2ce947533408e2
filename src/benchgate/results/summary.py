"""A study's figures and sentences, as the one JSON object from which every form of the report is made."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from itertools import groupby
from statistics import fmean
from typing import cast

import numpy as np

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
from benchgate.results.trials import Trials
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
    counted = pairs.trials_of(arm)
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
        "tasks": len(counted.tasks),
        "trials": _trials(arm, counted),
        "score": _score(arm, counted, rule),
        "cost": _cost(arm, counted, rule, volume),
        "traffic": arm.traffic,
        "faults": _faults(arm, counted),
        "errors": dict(Counter(_cause(o) for o in arm.with_reruns if o.error or o.fault).most_common()),
        "damaged": arm.damaged,
        "reused": arm.reused,
        "sample": None,
        "on_frontier": None,
        "seconds": descriptions.seconds(counted),
        "stored_trials": sum(outcome.stored for outcome in arm.outcomes),
        "model_switches": descriptions.model_switches(arm),
        "cost_by_tier": descriptions.cost_by_tier(arm),
        "breakdown": {},
    }
    if study.task_labels and not arm.unscored:
        route["breakdown"] = descriptions.breakdown(counted, study.task_labels, rule)
    if arm.position and arm.is_sample:
        route["sample"] = {
            "tasks": len(counted.tasks),
            "of": arm.position.all_tasks,
            "mean": route["score"]["by_task"],
        }
    if arm.is_sample or arm.unscored:
        route["score"] = cast(Score, dict.fromkeys(route["score"]) | {"pass_at_k": {}, "pass_hat_k": {}})
    return route


def _cause(outcome: Outcome) -> str:
    return " ".join(filter(None, [outcome.error, outcome.fault and FAULT_WORDS.get(outcome.fault)]))


def _trials(arm: RouteResults, counted: Trials) -> TrialCounts:
    finished = len(counted.outcomes)
    passed = int((counted.scores("errors-zeroed") >= 1).sum())
    errored = int(counted.errored.sum())
    unfinished = arm.unfinished + len(arm.damaged) if arm.planned is None else arm.planned - finished
    return {
        "planned": arm.planned,
        "finished": finished,
        "passed": None if arm.unscored else passed,
        "failed": None if arm.unscored else finished - passed - errored,
        "errored": errored,
        "unfinished": max(unfinished, 0),
        "fault_decided": len([o for o in arm.outcomes if o.fault]),
    }


def _score(arm: RouteResults, counted: Trials, rule: Rule) -> Score:
    """Score a route. The first three figures leave out reruns, as Harbor and a leaderboard do."""
    has_reruns = any(outcome.rerun for outcome in arm.outcomes)
    first = replace(counted, outcomes=arm.outcomes) if has_reruns else counted
    scores = counted.scores(rule)
    means = counted.means(scores).tolist()
    hoped = np.where(counted.faulted, np.maximum(scores, 1), scores)
    passes = counted.sums(scores >= 1).astype(int)
    tallies = Counter(zip(counted.attempts.tolist(), passes.tolist(), strict=True))
    return {
        "reward_kept": stats.known_mean(first.scores("reward-kept")),
        "errors_zeroed": stats.known_mean(first.scores("errors-zeroed")),
        "harbor_mean": arm.harbor_mean,
        "with_reruns": stats.known_mean(counted.rewards) if has_reruns else None,
        "by_task": fmean(means) if means else None,
        "at_most": stats.known_mean(counted.means(hoped)),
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


def _cost(arm: RouteResults, counted: Trials, rule: Rule, monthly: float | None) -> CostFigures:
    total = arm.cost
    each = economics.per_task(arm, counted)
    in_use = economics.per_new_task(arm) if monthly else None
    is_solved = counted.scores(rule) >= 1
    solved = int(is_solved.sum())
    per_solved = total.value / money.MICRO / solved if total.value is not None and solved else None
    if per_solved and each and np.ptp(counted.attempts):  # each task weighs the same
        per_solved = each / fmean(counted.means(is_solved))
    known = [outcome.cost for outcome in counted.outcomes if outcome.cost.high is not None]
    unknown = len(counted.outcomes) - len(known)
    dearest = max([cost.value or 0 for cost in known], default=0)
    return {
        "usd": money.usd(total.value),
        "kind": total.kind,
        "low_usd": money.usd(total.low),
        "high_usd": money.usd(total.high),
        "per_task_usd": each,
        "monthly_usd": in_use * monthly if monthly and in_use is not None else None,
        "per_solved_usd": per_solved,
        "known_kind": Cost.total(known).kind,
        "unknown_trials": unknown,
        "dearest_share": dearest / total.value if total.value and not unknown else None,
    }


def _faults(arm: RouteResults, counted: Trials) -> Faults:
    """Count a route's faults, over all that it ran. A rerun mends a trial, but not this record."""
    trials = arm.with_reruns
    seen = [outcome.calls for outcome in trials if outcome.calls is not None]
    calls = [request.call for requests in seen for request in requests]
    failed = sum(bool(faults.of_call(call) or call.kind == "released") for call in calls)
    decided = len([outcome for outcome in trials if outcome.fault])
    return {
        "requests": len(calls) if seen else None,
        "failed_requests": failed if seen else None,
        "trials": len(trials),
        "decided_trials": decided,
        "rate": decided / len(trials) if trials and not arm.retries else None,
        "unknown_trials": int(counted.faulted.sum()),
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
