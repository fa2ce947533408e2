"""Give each route its two verdicts against the baseline. See docs/reference/methods.md."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from statistics import fmean
from typing import cast

from benchgate.results import agent_options, faults, savings, stats
from benchgate.results.figures import Difference, Judgement, Obstacle, Rule, Scope, StageFigures, Verdict
from benchgate.results.outcomes import Outcome, RouteResults
from benchgate.results.pairs import Pair, as_of
from benchgate.util.markup import count

RULES: dict[Rule, Callable[[Outcome], float]] = {
    "reward-kept": lambda outcome: outcome.score,
    "errors-zeroed": lambda outcome: 0.0 if outcome.error else outcome.score,
}


@dataclass(frozen=True)
class _Test:
    """One way of scoring a pair's unknown trials, tested."""

    difference: float = 0
    interval: stats.Interval = (0, 0)
    verdict: Verdict = "inconclusive"
    p_value: float = 1
    p_unadjusted: float = 1
    p_exact: bool | None = None


def against(
    baseline: RouteResults,
    others: list[RouteResults],
    margin: float,
    rule: Rule,
    scope: Scope = "similar-tasks",
) -> list[Judgement]:
    return judge(paired(baseline, others, rule, scope), margin)


def paired(baseline: RouteResults, others: list[RouteResults], rule: Rule, scope: Scope) -> list[Pair]:
    """Pair each route with the baseline, as the route's last look saw the two."""
    pairs = []
    for other in others:
        arms = baseline, other
        if (stage := other.stage) and stage.repeats and stage.looked:
            arms = as_of(baseline, stage.round), as_of(other, stage.round)
        pairs.append(Pair(*arms, RULES[rule], scope))
    return pairs


def judge(pairs: list[Pair], margin: float) -> list[Judgement]:
    """Judge routes that share a baseline, with one error rate for them all."""
    worst = _tests(pairs, margin, for_route=False)
    best = _tests(pairs, margin, for_route=True) if any(pair.unknown_trials for pair in pairs) else worst
    return [_judge(*row, margin, len(pairs)) for row in zip(pairs, worst, best, strict=True)]


def alpha_of(pair: Pair, routes: int) -> float:
    """Return the pair's two-sided error rate. That of a look allows for the other routes already."""
    return pair.other.stage.alpha if pair.other.stage else stats.ALPHA / routes


def _tests(pairs: list[Pair], margin: float, *, for_route: bool) -> list[_Test]:
    differences = [pair.differences(for_route=for_route) for pair in pairs]
    flips = [
        stats.sign_flip(own) if pair.scope == "similar-tasks" else (1.0, True)
        for pair, own in zip(pairs, differences, strict=True)
    ]
    tests = []
    for pair, own, (p, exact), holm in zip(
        pairs, differences, flips, stats.holm([p for p, _ in flips]), strict=True
    ):
        alpha = alpha_of(pair, len(pairs))
        if not own:
            tests.append(_Test())
        elif pair.scope == "these-tasks":
            estimate = pair.estimate(for_route=for_route)
            interval, verdict, p = estimate.interval(alpha), estimate.verdict(alpha, margin), estimate.p_value
            tests.append(_Test(estimate.difference, interval, verdict, min(p * stats.ALPHA / alpha, 1), p))
        else:
            adjusted = min(p * stats.ALPHA / alpha, 1) if pair.other.stage else holm
            interval, verdict = (
                stats.difference_interval(own, alpha),
                stats.verdict(own, alpha, adjusted, margin),
            )
            tests.append(_Test(fmean(own), interval, verdict, adjusted, p, exact))
    return tests


def _judge(pair: Pair, worst: _Test, best: _Test, margin: float, routes: int) -> Judgement:
    alpha, unequal, stage = alpha_of(pair, routes), _unequal(pair), pair.other.stage
    verdict, obstacle, reason = _verdict(pair, {worst.verdict, best.verdict}, margin)
    saving = savings.judge(pair, stats.ALPHA / routes if pair.is_repeated else alpha)
    if obstacle not in (None, "faults", "not-comparable") and saving["cost_verdict"] != "unknown":
        saving["cost_verdict"] = "unclear"
    difference = _difference(pair, worst, best, alpha)
    return {
        **difference,
        **saving,
        "scope": pair.scope,
        "similar_tasks_interval": _similar(pair, routes)
        if difference["interval"] and pair.scope == "these-tasks"
        else None,
        "baseline": pair.baseline.name,
        "route": pair.other.name,
        "group": pair.baseline.group,
        "left_out": pair.left_out,
        "paired_despite_checksums": pair.paired_despite_checksums,
        "unequal_settings": list(unequal.values()),
        "unequal_names": list(unequal),
        "same_model": _same_model(pair),
        "stage": cast(StageFigures, asdict(stage)) if stage else None,
        "verdict": verdict,
        "obstacle": obstacle,
        "reason": reason,
    }


def _verdict(
    pair: Pair, verdicts: set[Verdict], margin: float
) -> tuple[Verdict, Obstacle | None, str | None]:
    """Give the verdict that holds however the unknown trials would go, or else say what is in the way."""
    if pair.refusal:
        return "not-comparable", "not-comparable", pair.refusal
    if unfit := _unfit(pair):
        return "inconclusive", *unfit
    if verdicts not in ({"better"}, {"worse"}) and (too_low := _too_low(pair, margin)):
        return "inconclusive", "too-low", too_low
    if verdicts == {"better", "no-worse"}:
        return "no-worse", None, None
    if len(verdicts) > 1:
        return (
            "inconclusive",
            "faults",
            f"it turns on {count(pair.unknown_trials, 'trial')} that a fault decided",
        )
    verdict = verdicts.pop()
    return verdict, "faults" if verdict == "inconclusive" and not pair.is_mostly_known else None, None


def _too_low(pair: Pair, margin: float) -> str | None:
    known = [pair.rule(o) for ours, _ in pair.shared for o in ours if not pair.is_unknown(o)]
    if not known or pair.score_range[0] < 0 or fmean(known) >= 2 * margin:
        return None
    return (
        f"{pair.baseline.name} scored {fmean(known):.1%}, under twice the margin, "
        "so even a route that solves little or nothing would be within it"
    )


def _unfit(pair: Pair) -> tuple[Obstacle, str] | None:
    """Say why these arms can have no verdict of either kind, whatever their scores."""
    if unscored := pair.baseline.unscored or pair.other.unscored:
        return "unscored", unscored
    if short := [arm.name for arm in pair.arms if arm.complete is False]:
        return "unfinished", f"{' and '.join(short)} did not finish, and a route cut short gets no winner"
    if empty := [arm.name for arm in pair.arms if nothing_measured(arm)]:
        return "errored", f"every trial of {' and '.join(empty)} errored"
    return None


def nothing_measured(arm: RouteResults) -> bool:
    """Say whether no trial of the route is a measurement. One that timed out and was graded is."""
    latest = [outcome.latest for outcome in arm.outcomes]
    return all(
        o.fault or (o.error and (not o.valid or o.reward is None or o.error != faults.TIMEOUT))
        for o in latest
    ) and not any(o.passed for o in latest)


def _difference(pair: Pair, worst: _Test, best: _Test, alpha: float) -> Difference:
    known = [] if pair.baseline.unscored or pair.other.unscored else pair.known_differences
    either_way = worst.difference < 0 < best.difference
    p_value = 1.0 if either_way else max(worst.p_value, best.p_value)
    p_unadjusted = 1.0 if either_way else max(worst.p_unadjusted, best.p_unadjusted)
    return {
        "shared_tasks": len(pair.shared),
        "known_tasks": len(known),
        "unknown_trials": pair.unknown_trials,
        "wins": sum(value > 1e-12 for value in known),
        "losses": sum(value < -1e-12 for value in known),
        "difference": fmean(known) if known else None,
        "interval": [worst.interval[0], best.interval[1]] if known else None,
        "level": 1 - alpha if known else None,
        "p_value": p_value if known else None,
        "p_value_unadjusted": p_unadjusted if known else None,
        "p_exact": worst.p_exact and best.p_exact if known else None,
    }


def _similar(pair: Pair, routes: int) -> list[float]:
    worst, best = (
        stats.difference_interval(pair.differences(for_route=side), stats.ALPHA / routes)
        for side in (False, True)
    )
    return [worst[0], best[1]]


def _unequal(pair: Pair) -> dict[str, str]:
    """Describe each setting that differs, by its name."""
    unequal = agent_options.unequal(pair.baseline, pair.other)
    if pair.other.pair_by_name and (pair.other_benchmark or pair.paired_despite_checksums["by_name"]):
        why = pair.other_benchmark or "their checksums differ"
        unequal["tasks (paired by name)"] = f"tasks: paired by name alone, although {why}"
    whole = pair.baseline.complete and pair.other.complete
    if whole and not pair.is_repeated and any(len(a) != len(b) for a, b in pair.shared):
        unequal["attempts"] = "attempts differ"
    return unequal


def _same_model(pair: Pair) -> str | None:
    """Name the model that served every call of both, by the router's records."""
    ours, theirs = (list(arm.traffic.get("model_mix") or ()) for arm in pair.arms)
    return ours[0] if len(ours) == 1 and ours == theirs else None
