"""What trials will cost, and how long they will take: from earlier runs, or else from a token profile."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from statistics import fmean, variance
from typing import Literal

from benchgate.meter.pricing import Reach, Usage
from benchgate.results import stats
from benchgate.results.observations import Observation
from benchgate.util import money

LEAST_SPREAD = 0.5
"""A trial's cost is taken to vary by at least this share of its task's mean. Real ones vary by about that."""
STANDARD_ERRORS = 2
PROFILE_SPREAD = 2
"""A profile's range runs from this many times fewer tokens, nearly all cached, to as many more, uncached."""
MOST_CACHED = 0.9


@dataclass(frozen=True)
class Range:
    low: float
    likely: float
    high: float

    def __add__(self, other: "Range") -> "Range":
        return Range(self.low + other.low, self.likely + other.likely, self.high + other.high)

    def __mul__(self, factor: float) -> "Range":
        return Range(self.low * factor, self.likely * factor, self.high * factor)

    @classmethod
    def between(cls, low: float, high: float) -> "Range":
        return cls(low, math.sqrt(low * high), high)


NOTHING = Range(0, 0, 0)


@dataclass(frozen=True)
class Profile:
    """One mean trial."""

    requests: float
    prompt_tokens: float
    output_tokens: float
    seconds: float


REAL_AGENT = Profile(requests=18, prompt_tokens=645_000, output_tokens=10_900, seconds=370)
"""The mean of 352 trials of Codex on Terminal-Bench 2.1, in BitRouter's experiment 001."""
REAL_TIMEOUT_SECONDS = 900
"""A task that allows its agent less time than this is taken to use fewer tokens, in proportion."""
SIMULATED_AGENT = Profile(requests=2, prompt_tokens=2_400, output_tokens=130, seconds=4)


def of_profile(profile: Profile, reach: Reach) -> Range | None:
    """Price one trial, from its cheapest model to its dearest. None where a model has no price."""
    if not reach.serving or not all(target.rates for target in reach.serving):
        return None

    def costs(factor: float, cached: float) -> list[float]:
        prompt, output = factor * profile.prompt_tokens, factor * profile.output_tokens
        usage = Usage(
            input=round(prompt * (1 - cached)), cache_read=round(prompt * cached), output=round(output)
        )
        return [target.rates[0].cost(usage) / money.MICRO for target in reach.serving]

    high = max(costs(PROFILE_SPREAD, 0))
    if (decider := reach.decision_model) and decider.rates:
        high += decider.rates[0].cost(Usage(input=round(profile.prompt_tokens))) / money.MICRO
    return Range.between(min(costs(1 / PROFILE_SPREAD, MOST_CACHED)), high)


def profile_of(seen: Iterable[Observation]) -> Profile | None:
    """Average the trials of earlier runs, whatever their routes."""
    counted = [one for one in seen if one["prompt_tokens"] and one["tasks"]]
    if not (trials := sum(one["trials"] for one in counted)):
        return None
    seconds = [s for one in counted for task in one["tasks"].values() for s in task["seconds"]]
    return Profile(
        sum(sum(one["model_mix"].values()) for one in counted) / trials,
        sum(one["prompt_tokens"] for one in counted) / trials,
        sum(one["output_tokens"] for one in counted) / trials,
        fmean(seconds) if seconds else REAL_AGENT.seconds,
    )


def by_task(seen: Iterable[Observation], what: Literal["costs", "seconds"]) -> dict[str, list[float]]:
    amounts = defaultdict[str, list[float]](list)
    for one in seen:
        for task, trials in one["tasks"].items():
            amounts[task] += trials[what]
    return {task: own for task, own in amounts.items() if own}


def of_history(earlier: Mapping[str, list[float]], attempts: Mapping[str, int]) -> Range:
    """Predict the sum of these further attempts of each task, from earlier amounts of at least one task."""
    means = {task: fmean(own) for task, own in earlier.items()}
    repeated = [task for task, own in earlier.items() if len(own) > 1 and means[task]]
    within = sum(variance(earlier[task]) for task in repeated) / (
        sum(means[task] ** 2 for task in repeated) or 1
    )
    within, usual = max(within, LEAST_SPREAD**2), fmean(means.values())
    known = {task: n for task, n in attempts.items() if task in means}
    total = sum(n * means[task] for task, n in known.items())
    spread = sum(within * means[task] ** 2 * (n + n * n / len(earlier[task])) for task, n in known.items())
    if new := [n for task, n in attempts.items() if task not in means]:
        between = max(variance(means.values()) if len(means) > 1 else 0, usual**2)
        total += usual * sum(new)
        spread += between * (sum(n * n for n in new) + sum(new) ** 2 / len(means))
    factor = math.exp(STANDARD_ERRORS * math.sqrt(spread) / total) if total else 1
    return Range(total / factor, total, total * factor)


def disagreement(seen: Iterable[Observation]) -> float | None:
    """Measure how much the routes of earlier runs differed at one attempt, if they had tasks enough."""
    runs = defaultdict(list)
    for one in seen:
        runs[one["run"], one["group"]].append(one["tasks"])
    gaps = [
        (theirs[task]["scores"][0] - ours[task]["scores"][0]) ** 2
        for ours, *others in runs.values()
        for theirs in others
        for task in ours.keys() & theirs.keys()
    ]
    return (sum(gaps) + 2 * stats.DISCORDANT) / (len(gaps) + 2) if len(gaps) >= 40 else None
