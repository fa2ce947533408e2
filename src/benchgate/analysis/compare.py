"""Pair routes with their baseline by task, and give the two verdicts."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict, dataclass
from statistics import fmean

from benchgate.analysis import stats
from benchgate.analysis.outcomes import Arm, Outcome
from benchgate.files import Json
from benchgate.markup import count

RULES: dict[str, Callable[[Outcome], float]] = {
    "reward-kept": lambda outcome: outcome.score,
    "errors-zeroed": lambda outcome: 0.0 if outcome.error else outcome.score,
}
FEWEST_FOR_COST = 5
"""With fewer tasks, even a saving on every one of them is too likely by chance."""

type Tasks = dict[str, list[Outcome]]


def by_task(arm: Arm) -> Tasks:
    """Names lose their organisation where that is unambiguous.

    A trial that we broke gives way to its rerun.
    """
    names = {outcome.task for outcome in arm.outcomes}
    short = {name: re.sub(r"^[\w.-]+/(?=[\w.-]+$)", "", name) for name in names}
    if len(set(short.values())) < len(names):
        short = {name: name for name in names}
    tasks = defaultdict(list)
    for outcome in arm.outcomes:
        tasks[short[outcome.task]].append(outcome.latest if outcome.fault == "ours" else outcome)
    return dict(tasks)


@dataclass
class _Pair:
    baseline: Arm
    other: Arm
    rule: Callable[[Outcome], float]

    def __post_init__(self) -> None:
        ours, theirs = by_task(self.baseline), by_task(self.other)
        both = sorted(ours.keys() & theirs.keys())
        changed = {task for task in both if len({o.checksum for o in ours[task] + theirs[task]} - {None}) > 1}
        self.left_out = {
            "only_in_baseline": sorted(ours.keys() - theirs.keys()),
            "only_in_route": sorted(theirs.keys() - ours.keys()),
            "different_checksum": sorted(changed),
        }
        if self.other.is_sample:  # the baseline went on for another route
            self.left_out["only_in_baseline"] = []
        self.refusal = self._refusal(len(both), len(changed))
        self.shared = (
            [] if self.refusal else [(ours[task], theirs[task]) for task in both if task not in changed]
        )

    def _refusal(self, both: int, changed: int) -> str | None:
        ours, theirs = self.baseline.versions, self.other.versions
        for name in ours.keys() & theirs.keys():
            if ours[name] != theirs[name] and ours[name].startswith("sha256:") == theirs[name].startswith(
                "sha256:"
            ):
                return f"they ran different versions of {name}"
        if ours and theirs and not ours.keys() & theirs.keys():
            return "they ran different benchmarks"
        if 2 * changed > both:
            return (
                f"{changed} of their {both} common tasks have different checksums, "
                "so these are different benchmark versions"
            )
        return None if both else "they have no finished task in common"

    def differences(self, our_faults_for_route: bool | None = None) -> list[float]:
        """Given a side, the trials that our own faults decided are scored in that side's favour."""

        def mean(outcomes: list[Outcome], is_route: bool) -> float:
            if our_faults_for_route is None:
                return fmean(map(self.rule, outcomes))
            return fmean(
                float(is_route == our_faults_for_route) if o.fault == "ours" else self.rule(o)
                for o in outcomes
            )

        return [mean(theirs, True) - mean(ours, False) for ours, theirs in self.shared]

    @property
    def our_faults(self) -> int:
        return sum(outcome.fault == "ours" for sides in self.shared for side in sides for outcome in side)


def against(baseline: Arm, others: list[Arm], margin: float, rule: str) -> list[Json]:
    pairs = [_Pair(baseline, other, RULES[rule]) for other in others]
    alphas = [other.stage.alpha if other.stage else stats.ALPHA / len(others) for other in others]

    def test(side: bool | None) -> list[Json]:
        found = [pair.differences(side) for pair in pairs]
        flips = [stats.sign_flip(differences) for differences in found]
        adjusted = stats.holm([p for p, _ in flips])
        for index, other in enumerate(others):
            if other.stage:  # its look's share of alpha allows for the other routes already
                adjusted[index] = min(flips[index][0] * stats.ALPHA / other.stage.alpha, 1)
        return [_figures(*row, margin) for row in zip(found, alphas, flips, adjusted, strict=True)]

    results = test(None)
    extremes = [test(side) for side in (False, True)] if any(pair.our_faults for pair in pairs) else []
    for index, (pair, result) in enumerate(zip(pairs, results, strict=True)):
        verdicts = {result["verdict"], *(extreme[index]["verdict"] for extreme in extremes)}
        result |= {
            "baseline": baseline.name,
            "route": pair.other.name,
            "group": baseline.group,
            "left_out": pair.left_out,
        }
        result |= {"reason": None, "unequal_settings": _unequal(pair), **_cost(pair, alphas[index])}
        result["stage"] = pair.other.stage and asdict(pair.other.stage)
        arms = (baseline, pair.other)
        if pair.refusal:
            result |= {"verdict": "not-comparable", "reason": pair.refusal}
        elif short := [arm.name for arm in arms if arm.complete is False]:
            result |= {
                "verdict": "inconclusive",
                "reason": f"{' and '.join(short)} did not finish, and a route cut short gets no winner",
            }
            result["cost_verdict"] = "unknown" if result["cost_verdict"] == "unknown" else "unclear"
        elif empty := [arm.name for arm in arms if nothing_measured(arm)]:
            result |= {
                "verdict": "inconclusive",
                "cost_verdict": "unknown",
                "reason": f"every trial of {' and '.join(empty)} errored",
            }
        elif verdicts == {"better", "no-worse"}:
            result["verdict"] = "no-worse"
        elif len(verdicts) > 1:
            result |= {
                "verdict": "inconclusive",
                "reason": (
                    f"the verdict turns on {count(pair.our_faults, 'trial')} "
                    "that a fault of the host or the meter decided"
                ),
            }
    return results


def differences(baseline: Arm, other: Arm, rule: str = "reward-kept") -> list[float]:
    return _Pair(baseline, other, RULES[rule]).differences()


def nothing_measured(arm: Arm) -> bool:
    """A trial that timed out and was graded is a measurement. One that broke is not."""
    latest = [outcome.latest for outcome in arm.outcomes]
    return all(
        o.fault or (o.error and (not o.valid or o.reward is None or o.error != "AgentTimeoutError"))
        for o in latest
    ) and not any(o.passed for o in latest)


def _figures(
    differences: list[float], alpha: float, flip: tuple[float, bool], adjusted: float, margin: float
) -> Json:
    counts = {
        "shared_tasks": len(differences),
        "wins": sum(value > 1e-12 for value in differences),
        "losses": sum(value < -1e-12 for value in differences),
    }
    if not differences:
        names = ("difference", "interval", "level", "p_value", "p_value_unadjusted", "p_exact", "verdict")
        return counts | dict.fromkeys(names)
    interval = stats.difference_interval(differences, alpha)
    return counts | {
        "difference": fmean(differences),
        "interval": list(interval),
        "level": 1 - alpha,
        "p_value": adjusted,
        "p_value_unadjusted": flip[0],
        "p_exact": flip[1],
        "verdict": stats.verdict(interval, adjusted, margin),
    }


def _unequal(pair: _Pair) -> list[str]:
    ours, theirs = pair.baseline.settings, pair.other.settings
    found = [
        f"{name}: {ours[name]} against {theirs[name]}"
        for name in ours
        if theirs.get(name, ours[name]) != ours[name]
    ]
    finished = pair.baseline.complete and pair.other.complete
    return found + ["attempts differ"] * bool(finished and any(len(a) != len(b) for a, b in pair.shared))


def _cost(pair: _Pair, alpha: float) -> Json:
    """`saving` is a fraction of the baseline's cost."""
    ours, theirs = pair.baseline.cost, pair.other.cost
    result: Json = {"cost_verdict": "unknown", "saving": None, "saving_interval": None}
    if not pair.shared or (ours.kind == "agent-estimate") != (theirs.kind == "agent-estimate"):
        return result
    if not (pair.baseline.cost_by_task and pair.other.cost_by_task) or any(
        o.cost.high is None for s in pair.shared for side in s for o in side
    ):
        same_work = (
            not pair.other.is_sample
            and not any(pair.left_out.values())
            and len(pair.baseline.outcomes) == len(pair.other.outcomes)
        )
        withheld = any(arm.traffic and "model_mix" not in arm.traffic for arm in (pair.baseline, pair.other))
        if ours.value and theirs.value is not None and same_work and not withheld:
            result["saving"] = 1 - theirs.value / ours.value
        return result
    base, other = (
        [
            (fmean(o.cost.low for o in sides[side]), fmean(o.cost.high or 0 for o in sides[side]))
            for sides in pair.shared
        ]
        for side in (0, 1)
    )
    result["cost_verdict"] = "unclear"
    if (total := sum(high for _, high in base)) and "range" not in (ours.kind, theirs.kind):
        result["saving"] = 1 - sum(high for _, high in other) / total
    if len(pair.shared) >= FEWEST_FOR_COST and (ratio := stats.cost_ratio_interval(base, other, alpha)):
        result["saving_interval"] = [1 - ratio[1], 1 - ratio[0]]
        result["cost_verdict"] = "cheaper" if ratio[1] < 1 else "dearer" if ratio[0] > 1 else "unclear"
    return result
