"""Give each route its two verdicts against the baseline. See docs/comparisons.md."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from statistics import fmean
from typing import cast

from benchgate.results import faults, savings, stats
from benchgate.results.figures import Comparison, Difference, Rule, StageFigures, Verdict
from benchgate.results.outcomes import Outcome, RouteResults
from benchgate.results.pairs import Pair
from benchgate.util.markup import count

RULES: dict[Rule, Callable[[Outcome], float]] = {
    "reward-kept": lambda outcome: outcome.score,
    "errors-zeroed": lambda outcome: 0.0 if outcome.error else outcome.score,
}


@dataclass(frozen=True)
class _Test:
    """One way of scoring a pair's tasks, tested."""

    differences: list[float]
    alpha: float
    p_value: float
    p_unadjusted: float
    p_exact: bool

    def verdict(self, margin: float) -> Verdict:
        return stats.verdict(self.differences, self.alpha, self.p_value, margin)

    @property
    def interval(self) -> stats.Interval:
        return stats.difference_interval(self.differences, self.alpha)


def against(
    baseline: RouteResults, others: list[RouteResults], margin: float, rule: Rule
) -> list[Comparison]:
    pairs = [Pair(baseline, other, RULES[rule]) for other in others]
    ends = [pair.ends() for pair in pairs]
    worst = _tests(others, [against_route for against_route, _ in ends])
    has_unknown = any(pair.unknown_trials for pair in pairs)
    best = _tests(others, [for_route for _, for_route in ends]) if has_unknown else worst
    return [_judge(*row, margin) for row in zip(pairs, worst, best, strict=True)]


def _tests(routes: list[RouteResults], differences: list[list[float]]) -> list[_Test]:
    flips = [stats.sign_flip(own) for own in differences]
    holm = stats.holm([p for p, _ in flips])
    tests = []
    for route, own, (p, exact), adjusted in zip(routes, differences, flips, holm, strict=True):
        if route.stage:  # its look's share of alpha allows for the other routes already
            tests.append(_Test(own, route.stage.alpha, min(p * stats.ALPHA / route.stage.alpha, 1), p, exact))
        else:
            tests.append(_Test(own, stats.ALPHA / len(routes), adjusted, p, exact))
    return tests


def _judge(pair: Pair, worst: _Test, best: _Test, margin: float) -> Comparison:
    verdict, reason = _verdict(pair, worst, best, margin)
    saving, unequal, stage = savings.judge(pair, worst.alpha), _unequal(pair), pair.other.stage
    if not pair.refusal and (withheld := _unfit(pair) or _too_low(pair, verdict, margin)):
        verdict, reason = "inconclusive", withheld
        if saving["cost_verdict"] != "unknown":
            saving["cost_verdict"] = "unclear"
    return {
        **_figures(pair, worst, best),
        **saving,
        "baseline": pair.baseline.name,
        "route": pair.other.name,
        "group": pair.baseline.group,
        "left_out": pair.left_out,
        "unequal_settings": list(unequal.values()),
        "unequal_names": list(unequal),
        "same_model": _same_model(pair),
        "stage": cast(StageFigures, asdict(stage)) if stage else None,
        "verdict": verdict,
        "reason": reason,
        "sentence": "",
    }


def _verdict(pair: Pair, worst: _Test, best: _Test, margin: float) -> tuple[Verdict, str | None]:
    """Give the verdict that holds however the unknown trials would go, or else say why there is none."""
    if pair.refusal:
        return "not-comparable", pair.refusal
    if _unfit(pair):
        return "inconclusive", None
    verdicts = {worst.verdict(margin), best.verdict(margin)}
    if verdicts == {"better", "no-worse"}:
        return "no-worse", None
    if len(verdicts) > 1:
        return "inconclusive", f"it turns on {count(pair.unknown_trials, 'trial')} that a fault decided"
    return verdicts.pop(), None


def _too_low(pair: Pair, verdict: Verdict, margin: float) -> str | None:
    known = [pair.rule(o) for ours, _ in pair.shared for o in ours if not pair.is_unknown(o)]
    if verdict in ("better", "worse") or not known or pair.score_range[0] < 0 or fmean(known) >= 2 * margin:
        return None
    return (
        f"{pair.baseline.name} scored {fmean(known):.1%}, under twice the margin, "
        "so even a route that solves little or nothing would be within it"
    )


def _unfit(pair: Pair) -> str | None:
    """Say why these arms can have no verdict of either kind, whatever their scores."""
    if unscored := pair.baseline.unscored or pair.other.unscored:
        return unscored
    if short := [arm.name for arm in pair.arms if arm.complete is False]:
        return f"{' and '.join(short)} did not finish, and a route cut short gets no winner"
    if empty := [arm.name for arm in pair.arms if nothing_measured(arm)]:
        return f"every trial of {' and '.join(empty)} errored"
    return None


def nothing_measured(arm: RouteResults) -> bool:
    """Say whether no trial of the route is a measurement.

    A trial that timed out and was graded is a measurement. One that broke is not.
    """
    latest = [outcome.latest for outcome in arm.outcomes]
    return all(
        o.fault or (o.error and (not o.valid or o.reward is None or o.error != faults.TIMEOUT))
        for o in latest
    ) and not any(o.passed for o in latest)


def _figures(pair: Pair, worst: _Test, best: _Test) -> Difference:
    known = [] if pair.baseline.unscored or pair.other.unscored else pair.known_differences
    either_way = sum(worst.differences) < 0 < sum(best.differences)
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
        "level": 1 - worst.alpha if known else None,
        "p_value": p_value if known else None,
        "p_value_unadjusted": p_unadjusted if known else None,
        "p_exact": worst.p_exact and best.p_exact if known else None,
    }


def _unequal(pair: Pair) -> dict[str, str]:
    """Describe each setting that differs, by its name."""
    ours, theirs = pair.baseline.settings, pair.other.settings
    unequal = {
        name: f"{name}: {ours[name]} against {theirs[name]}"
        for name in ours
        if theirs.get(name, ours[name]) != ours[name]
    }
    if pair.baseline.complete and pair.other.complete and any(len(a) != len(b) for a, b in pair.shared):
        unequal["attempts"] = "attempts differ"
    return unequal


def _same_model(pair: Pair) -> str | None:
    """Return the model that served every call of both, by the router's records."""
    ours, theirs = (list(arm.traffic.get("model_mix") or ()) for arm in pair.arms)
    return ours[0] if len(ours) == 1 and ours == theirs else None
