"""Give each route its two verdicts against the baseline. See docs/comparisons.md."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from statistics import fmean

from benchgate.results import faults, savings, stats
from benchgate.results.outcomes import Outcome, RouteResults
from benchgate.results.pairs import Pair
from benchgate.util.files import Json
from benchgate.util.markup import count

RULES: dict[str, Callable[[Outcome], float]] = {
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

    def verdict(self, margin: float) -> str:
        return stats.verdict(self.differences, self.alpha, self.p_value, margin)

    @property
    def interval(self) -> stats.Interval:
        return stats.difference_interval(self.differences, self.alpha)


def against(baseline: RouteResults, others: list[RouteResults], margin: float, rule: str) -> list[Json]:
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


def _judge(pair: Pair, worst: _Test, best: _Test, margin: float) -> Json:
    result = _figures(pair, worst, best) | {
        "baseline": pair.baseline.name,
        "route": pair.other.name,
        "group": pair.baseline.group,
        "left_out": pair.left_out,
        "unequal_settings": _unequal(pair),
        "same_model": _same_model(pair),
        "stage": pair.other.stage and asdict(pair.other.stage),
        **savings.judge(pair, worst.alpha),
    }
    if pair.refusal:
        return result | {"verdict": "not-comparable", "reason": pair.refusal}
    if reason := _unfit(pair):
        return _withheld(result, reason)
    verdicts = {worst.verdict(margin), best.verdict(margin)}
    if verdicts == {"better", "no-worse"}:
        verdicts = {"no-worse"}
    if len(verdicts) > 1:
        reason = f"it turns on {count(pair.unknown_trials, 'trial')} that a fault decided"
        result |= {"verdict": "inconclusive", "reason": reason}
    else:
        result |= {"verdict": verdicts.pop(), "reason": None}
    known = [pair.rule(o) for ours, _ in pair.shared for o in ours if not pair.is_unknown(o)]
    too_low = known and pair.score_range[0] >= 0 and fmean(known) < 2 * margin
    if too_low and result["verdict"] not in ("better", "worse"):
        return _withheld(
            result,
            f"{pair.baseline.name} scored {fmean(known):.1%}, under twice the margin, "
            "so even a route that solves little or nothing would be within it",
        )
    return result


def _withheld(result: Json, reason: str) -> Json:
    cost = "unknown" if result["cost_verdict"] == "unknown" else "unclear"
    return result | {"verdict": "inconclusive", "reason": reason, "cost_verdict": cost}


def _unfit(pair: Pair) -> str | None:
    """Why these arms can have no verdict of either kind, whatever their scores."""
    if unscored := pair.baseline.unscored or pair.other.unscored:
        return unscored
    if short := [arm.name for arm in pair.arms if arm.complete is False]:
        return f"{' and '.join(short)} did not finish, and a route cut short gets no winner"
    if empty := [arm.name for arm in pair.arms if nothing_measured(arm)]:
        return f"every trial of {' and '.join(empty)} errored"
    return None


def nothing_measured(arm: RouteResults) -> bool:
    """A trial that timed out and was graded is a measurement. One that broke is not."""
    latest = [outcome.latest for outcome in arm.outcomes]
    return all(
        o.fault or (o.error and (not o.valid or o.reward is None or o.error != faults.TIMEOUT))
        for o in latest
    ) and not any(o.passed for o in latest)


def _figures(pair: Pair, worst: _Test, best: _Test) -> Json:
    """The difference is that of the known trials. Its interval and p hold whatever the unknown ones are."""
    known = [] if pair.baseline.unscored or pair.other.unscored else pair.known_differences
    counts = {
        "shared_tasks": len(pair.shared),
        "known_tasks": len(known),
        "unknown_trials": pair.unknown_trials,
        "wins": sum(value > 1e-12 for value in known),
        "losses": sum(value < -1e-12 for value in known),
    }
    if not known:
        names = ("difference", "interval", "level", "p_value", "p_value_unadjusted", "p_exact")
        return counts | dict.fromkeys(names)
    either_way = sum(worst.differences) < 0 < sum(best.differences)
    return counts | {
        "difference": fmean(known),
        "interval": [worst.interval[0], best.interval[1]],
        "level": 1 - worst.alpha,
        "p_value": 1.0 if either_way else max(worst.p_value, best.p_value),
        "p_value_unadjusted": 1.0 if either_way else max(worst.p_unadjusted, best.p_unadjusted),
        "p_exact": worst.p_exact and best.p_exact,
    }


def _unequal(pair: Pair) -> list[str]:
    ours, theirs = pair.baseline.settings, pair.other.settings
    found = [
        f"{name}: {ours[name]} against {theirs[name]}"
        for name in ours
        if theirs.get(name, ours[name]) != ours[name]
    ]
    if pair.baseline.complete and pair.other.complete and any(len(a) != len(b) for a, b in pair.shared):
        found.append("attempts differ")
    return found


def _same_model(pair: Pair) -> str | None:
    """The model that served every call of both, by the router's records."""
    ours, theirs = (list(arm.traffic.get("model_mix") or ()) for arm in pair.arms)
    return ours[0] if len(ours) == 1 and ours == theirs else None
