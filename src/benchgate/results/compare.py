"""Give each route its two verdicts against the baseline. See docs/reference/methods.md."""

from dataclasses import dataclass
from statistics import fmean

from benchgate.results import agent_options, faults, savings, stats
from benchgate.results.figures import Difference, Judgement, Obstacle, Rule, Scope, StageFigures, Verdict
from benchgate.results.outcomes import LookPosition, Outcome, RouteResults
from benchgate.results.pairs import Pair, as_of
from benchgate.results.stopping_rule import StoppingRule, step_of_a_user, verdict_of
from benchgate.util.markup import count

COST_LOOKS = 5
"""A cost that may be looked at again has this many times less error at each look."""
SAMPLE_SHARE = 0.1
"""A verdict on a sample leaves the rest of the error rate to the verdict on all the tasks."""


@dataclass(frozen=True)
class _Test:
    """One way of scoring a pair's unknown trials, tested."""

    difference: float = 0
    interval: stats.Interval = (0, 0)
    verdict: Verdict = "inconclusive"
    p_value: float = 1
    p_unadjusted: float = 1
    p_exact: bool | None = None


@dataclass(frozen=True)
class Quality:
    """The verdict on a pair's scores. It holds however the unknown trials would go."""

    verdict: Verdict
    obstacle: Obstacle | None
    reason: str | None
    pays: bool | None
    worst: _Test
    best: _Test

    @property
    def passes(self) -> bool:
        return self.verdict in ("better", "no-worse") and self.pays is not False


def against(
    baseline: RouteResults,
    others: list[RouteResults],
    margin: float,
    rule: Rule,
    scope: Scope = "similar-tasks",
) -> list[Judgement]:
    return judge(paired(baseline, others, rule, scope), margin)


def paired(
    baseline: RouteResults,
    others: list[RouteResults],
    rule: Rule,
    scope: Scope,
    task_value_usd: float | None = None,
) -> list[Pair]:
    """Pair each route with the baseline, as the route's last look saw the two."""
    pairs = []
    for other in others:
        arms = baseline, other
        position = other.position
        if position and position.repeats and position.looked:
            arms = as_of(baseline, position.look), as_of(other, position.look)
        pairs.append(Pair(*arms, rule, scope, task_value_usd))
    return pairs


def qualities(pairs: list[Pair], margin: float) -> list[Quality]:
    """Judge the scores of routes that share a baseline, with one error rate for them all."""
    worst = _tests(pairs, margin, for_route=False)
    best = _tests(pairs, margin, for_route=True) if any(pair.unknown_trials for pair in pairs) else worst
    return [
        Quality(
            *_verdict(pair, {low.verdict, high.verdict}, margin), _pays(pair, margin, len(pairs)), low, high
        )
        for pair, low, high in zip(pairs, worst, best, strict=True)
    ]


def judge(pairs: list[Pair], margin: float) -> list[Judgement]:
    return [
        _judge(pair, quality, len(pairs))
        for pair, quality in zip(pairs, qualities(pairs, margin), strict=True)
    ]


def alpha_of(pair: Pair, routes: int) -> float:
    """Return the pair's two-sided error rate."""
    return _fixed_alpha(pair) or stats.ALPHA / routes


def cost_alpha(pair: Pair, routes: int) -> float:
    """Return the error rate of a cost verdict. More attempts may follow one about these tasks."""
    if pair.scope == "similar-tasks":
        return alpha_of(pair, routes)
    return stats.ALPHA / routes / (1 if _fixed_alpha(pair) else COST_LOOKS)


def _fixed_alpha(pair: Pair) -> float | None:
    return pair.other.position.alpha if pair.other.position else None


def stopping_rule(pair: Pair, margin: float, routes: int) -> StoppingRule | None:
    """Return the rule for results that more trials may follow. Others are judged once."""
    if _fixed_alpha(pair):
        return None
    if pair.scope == "similar-tasks":
        return StoppingRule(margin, routes, share=SAMPLE_SHARE) if pair.other.is_sample else None
    if pair.shares_cache:
        return StoppingRule(margin, routes, pair.step(margin))
    return StoppingRule(margin, routes, step_of_a_user(margin, max(pair.shared_tasks, 1)))


def _pays(pair: Pair, margin: float, routes: int) -> bool | None:
    if not pair.task_value_usd:
        return None
    gain = pair.net_gain(for_route=False)
    if not gain:
        return False
    rule = stopping_rule(pair, margin, routes)
    low, _ = rule.interval(gain) if rule else gain.interval(alpha_of(pair, routes))
    return low > 0


def _tests(pairs: list[Pair], margin: float, *, for_route: bool) -> list[_Test]:
    no_test = 1.0, True
    flips = [
        stats.sign_flip(pair.differences(for_route=for_route)) if pair.scope == "similar-tasks" else no_test
        for pair in pairs
    ]
    tests = []
    for pair, (p, exact), holm in zip(pairs, flips, stats.holm([p for p, _ in flips]), strict=True):
        alpha = alpha_of(pair, len(pairs))
        if not pair.shared_tasks:
            tests.append(_Test())
        elif (rule := stopping_rule(pair, margin, len(pairs))) or pair.scope == "these-tasks":
            estimate = pair.estimate(for_route=for_route)
            interval = rule.interval(estimate) if rule else estimate.interval(alpha)
            adjusted = rule.p_value(estimate) if rule else min(estimate.p_value * stats.ALPHA / alpha, 1)
            verdict = verdict_of(interval, margin)
            tests.append(_Test(estimate.difference, interval, verdict, adjusted, estimate.p_value))
        else:
            differences = pair.differences(for_route=for_route)
            adjusted = min(p * stats.ALPHA / alpha, 1) if _fixed_alpha(pair) else holm
            interval = stats.difference_interval(differences, alpha)
            verdict = stats.verdict(differences, alpha, adjusted, margin)
            tests.append(_Test(fmean(differences), interval, verdict, adjusted, p, exact))
    return tests


def _judge(pair: Pair, quality: Quality, routes: int) -> Judgement:
    alpha = alpha_of(pair, routes)
    unequal = _unequal(pair)
    saving = savings.judge(pair, cost_alpha(pair, routes))
    if quality.obstacle not in (None, "faults", "not-comparable") and saving["cost_verdict"] != "unknown":
        saving["cost_verdict"] = "unclear"
    difference = _difference(pair, quality.worst, quality.best, alpha)
    gain = pair.net_gain(for_route=False)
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
        "stage": _stage(pair.other.position, alpha) if pair.other.position else None,
        "stored_dates": {arm.name: dates for arm in pair.arms if (dates := _stored_dates(arm))},
        "net_gain_usd": gain.difference * pair.task_value_usd if gain and pair.task_value_usd else None,
        "pays": quality.pays,
        "verdict": quality.verdict,
        "obstacle": quality.obstacle,
        "reason": quality.reason,
    }


def _stage(position: LookPosition, alpha: float) -> StageFigures:
    return StageFigures(
        round=position.look,
        rounds=position.looks,
        alpha=alpha,
        all_tasks=position.all_tasks,
        repeats=position.repeats,
        looked=position.looked,
        ending=position.ending,
    )


def _stored_dates(arm: RouteResults) -> str | None:
    stored = [outcome for outcome in arm.outcomes if outcome.stored]
    if not stored:
        return None
    days = sorted({outcome.ended.date().isoformat() for outcome in stored if outcome.ended})
    if len(days) > 1:
        return f"{days[0]} to {days[-1]}"
    return days[0] if days else "an unknown date"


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
    if len(verdicts) > 1 and pair.faults_were_rerun and pair.is_mostly_known:
        return "inconclusive", None, None
    if len(verdicts) > 1:
        unknown = count(pair.unknown_trials, "trial")
        return "inconclusive", "faults", f"it turns on {unknown} that a fault decided"
    verdict = verdicts.pop()
    return verdict, "faults" if verdict == "inconclusive" and not pair.is_mostly_known else None, None


def _too_low(pair: Pair, margin: float) -> str | None:
    score = stats.known_mean(pair.known_scores[0])
    if score is None or pair.score_range[0] < 0 or score >= 2 * margin:
        return None
    return (
        f"{pair.baseline.name} scored {score:.1%}, under twice the margin, "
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
    return not any(_is_measurement(outcome.latest) for outcome in arm.outcomes)


def _is_measurement(outcome: Outcome) -> bool:
    is_graded_timeout = outcome.error == faults.TIMEOUT and outcome.valid and outcome.reward is not None
    return outcome.passed or (not outcome.fault and (not outcome.error or is_graded_timeout))


def _difference(pair: Pair, worst: _Test, best: _Test, alpha: float) -> Difference:
    known = [] if pair.baseline.unscored or pair.other.unscored else pair.known_differences
    least, most = pair.score_range
    either_way = worst.difference < 0 < best.difference
    p_value = 1.0 if either_way else max(worst.p_value, best.p_value)
    p_unadjusted = 1.0 if either_way else max(worst.p_unadjusted, best.p_unadjusted)
    return {
        "shared_tasks": pair.shared_tasks,
        "known_tasks": len(known),
        "unknown_trials": pair.unknown_trials,
        "wins": sum(value > 1e-12 for value in known),
        "losses": sum(value < -1e-12 for value in known),
        "difference": fmean(known) if known else None,
        "interval": [max(worst.interval[0], least - most), min(best.interval[1], most - least)]
        if known
        else None,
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
    ours, theirs = pair.shared
    if whole and not pair.is_repeated and (ours.attempts != theirs.attempts).any():
        unequal["attempts"] = "attempts differ"
    return unequal


def _same_model(pair: Pair) -> str | None:
    """Name the model that served every call of both, by the router's records."""
    ours, theirs = (list(arm.traffic.get("model_mix") or ()) for arm in pair.arms)
    return ours[0] if len(ours) == 1 and ours == theirs else None
