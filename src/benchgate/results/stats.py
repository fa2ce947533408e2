"""The statistics. The unit is the task: its attempts are averaged first. See docs/reference/methods.md."""

import math
from collections import Counter
from collections.abc import Sequence
from fractions import Fraction
from functools import lru_cache
from statistics import NormalDist, fmean, stdev

import numpy as np
from numpy.typing import ArrayLike, NDArray

from benchgate.results.figures import Verdict

type Interval = tuple[float, float]

ALPHA = 0.05
DRAWS = 2_000
FEWEST_FOR_RATIO = 10
DISCORDANT = 0.22
"""For planning: the share of tasks on which two near-equal routes differ at one attempt. Real submissions
to Terminal-Bench differ on 21 to 26%."""
STABLE_SHARE = 0.25
"""For planning: the part of that variance which more attempts do not average away."""
_POWER_FACTOR = 2.8
_MOST_EXACT_STEPS = 50_000_000
_MOST_ADDED_IN_TURN = 1_000


def z_quantile(alpha: float) -> float:
    return NormalDist().inv_cdf(1 - alpha / 2)


def _padded(values: Sequence[float], extra: Sequence[float], alpha: float) -> Interval:
    padded = np.array([*values, *extra])
    half = z_quantile(alpha) * padded.std() / math.sqrt(len(padded))
    return float(padded.mean() - half), float(padded.mean() + half)


def difference_interval(differences: Sequence[float], alpha: float = ALPHA) -> Interval:
    """Add two made-up tasks, one won and one lost. At one attempt this is Bonett and Price's interval."""
    span = max(1.0, *map(abs, differences))
    low, high = _padded(differences, (span, -span), alpha)
    return max(low, -span), min(high, span)


def score_interval(means: Sequence[float], alpha: float = ALPHA) -> Interval:
    """Make a score's interval: Wilson's where each task is 0 or 1.

    Otherwise by task, with two made-up passes and two failures.
    """
    if set(means) <= {0, 1}:
        n, p, z = len(means), fmean(means), z_quantile(alpha)
        centre, half = p + z * z / (2 * n), z * math.sqrt(p * (1 - p) / n + z * z / (4 * n * n))
        return max((centre - half) / (1 + z * z / n), 0), min((centre + half) / (1 + z * z / n), 1)
    least, most = min(0, *means), max(1, *means)
    low, high = _padded(means, (least, least, most, most), alpha)
    return max(low, least), min(high, most)


def known_mean(values: NDArray[np.float64]) -> float | None:
    """Average the values that are not NaN, if there are any."""
    known = values[~np.isnan(values)].tolist()
    return fmean(known) if known else None


def standard_error(means: Sequence[float]) -> float | None:
    return stdev(means) / math.sqrt(len(means)) if len(means) > 1 else None


def pass_at(k: int, attempts: int, passes: int) -> float:
    return 1 - math.comb(attempts - passes, k) / math.comb(attempts, k)


def pass_hat(k: int, attempts: int, passes: int) -> float:
    """Return the chance that k of these attempts, drawn at random, all pass."""
    return math.comb(passes, k) / math.comb(attempts, k)


def sign_flip(differences: Sequence[float]) -> tuple[float, bool]:
    """Return the two-sided p, and whether it is exact.

    It is sampled only for rewards with no small common unit.
    """
    values = [value for value in differences if abs(value) > 1e-12]
    if not values:
        return 1.0, True
    sizes = Counter(map(abs, values))
    ratios = {size: Fraction(size).limit_denominator(1000) for size in sizes}
    unit = math.lcm(*(ratio.denominator for ratio in ratios.values()))
    steps = sum(int(ratios[size] * unit) * times for size, times in sizes.items())
    work = steps * (len(values) if len(values) <= _MOST_ADDED_IN_TURN else 10 * len(sizes))
    if work <= _MOST_EXACT_STEPS and all(abs(ratio - size) < 1e-9 for size, ratio in ratios.items()):
        chances = _chances_of_totals([(int(ratios[size] * unit), times) for size, times in sizes.items()])
        wins = Counter(value for value in values if value > 0)
        won = sum(int(ratios[size] * unit) * times for size, times in wins.items())
        return min(1.0, 2 * float(chances[: min(won, steps - won) + 1].sum())), True
    array, observed = np.array(values), abs(sum(values)) - 1e-12
    if len(values) <= 20:
        totals = np.zeros(1)
        for value in values:
            totals = np.concatenate([totals + value, totals - value])
        return float(np.mean(np.abs(totals) >= observed)), True
    random = np.random.default_rng(0)
    extreme = sum(
        int((np.abs(random.choice((-1, 1), (200, len(values))) @ array) >= observed).sum())
        for _ in range(100)
    )
    return (extreme + 1) / (200 * 100 + 1), False


def _chances_of_totals(sizes: list[tuple[int, int]]) -> NDArray[np.float64]:
    """Return the chance of each total, where each of these sizes, so many times, is added or not at random.

    Adding them in turn keeps the smallest chances exact, but takes the square of their number. Many are
    multiplied as Fourier transforms, which is exact to some twelve places.
    """
    if sum(times for _, times in sizes) <= _MOST_ADDED_IN_TURN:
        chances = np.ones(1)
        for size, times in sizes:
            gap = np.zeros(size)
            for _ in range(times):
                chances = (np.concatenate([chances, gap]) + np.concatenate([gap, chances])) / 2
        return chances
    length = 1 << sum(size * times for size, times in sizes).bit_length()
    angles = -2j * np.pi * np.fft.rfftfreq(length)
    transform = math.prod(((1 + np.exp(angles * size)) / 2) ** times for size, times in sizes)
    return np.maximum(np.fft.irfft(transform, length), 0)


def holm(p_values: Sequence[float]) -> list[float]:
    adjusted, floor = [1.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        adjusted[index] = floor = max(floor, min(1.0, (len(p_values) - rank) * p_values[index]))
    return adjusted


def verdict(differences: Sequence[float], alpha: float, p_value: float, margin: float) -> Verdict:
    """Return the first of `better`, `no-worse`, `worse` and `inconclusive` that holds.

    A route that always fails a share `margin` of the tasks has a variance of margin x (1 - margin). A
    sample that missed those tasks shows less, so `no-worse` never assumes less.
    """
    low, high = difference_interval(differences, alpha)
    if low > 0 and p_value < ALPHA:
        return "better"
    padded = len(differences) + 2
    floored = sum(differences) / padded - z_quantile(alpha) * math.sqrt(margin * (1 - margin) / padded)
    if min(low, floored) > -margin:
        return "no-worse"
    return "worse" if high < 0 else "inconclusive"


def t_quantile(alpha: float, degrees: int) -> float:
    """Return Student's two-sided critical value, by Fisher's expansion.

    It is meant for 10 degrees or more.
    """
    z = z_quantile(alpha)
    terms = (
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
        (79 * z**9 + 776 * z**7 + 1482 * z**5 - 1920 * z**3 - 945 * z) / 92160,
    )
    return z + sum(term / degrees**power for power, term in enumerate(terms, 1))


def ratio_interval(baseline: ArrayLike, other: ArrayLike, alpha: float = ALPHA) -> Interval:
    """Make an interval for sum(other) / sum(baseline).

    It is the union of a jackknife-t and a bootstrap-t interval, both on the ratio's logarithm.

    Amounts are paired by task, and none is negative. An end that the tasks cannot bound is 0 or infinite.
    """
    x, y = np.array(baseline, dtype=float), np.array(other, dtype=float)
    if np.count_nonzero(x) > 1 and not y.any():
        return 0.0, 0.0
    if np.count_nonzero(y) > 1 and not x.any():
        return math.inf, math.inf
    if min(np.count_nonzero(x), np.count_nonzero(y)) < 2:
        return 0.0, math.inf
    centre, n = math.log(y.sum() / x.sum()), len(x)
    x, y = x / x.sum(), y / y.sum()
    error = math.sqrt(np.square(y - x).sum())
    if error < 1e-9:
        return math.exp(centre), math.exp(centre)
    half = t_quantile(alpha, n - 1) * math.sqrt((n - 1) * np.log((1 - y) / (1 - x)).var())
    pivots = _bootstrap_pivots(x, y, error / 4)
    below = min(-half, -error * np.quantile(pivots, 1 - alpha / 2, method="higher"))
    above = max(half, -error * np.quantile(pivots, alpha / 2, method="lower"))
    with np.errstate(over="ignore"):
        return float(np.exp(centre + below)), float(np.exp(centre + above))


def _bootstrap_pivots(
    x: NDArray[np.float64], y: NDArray[np.float64], least_error: float
) -> NDArray[np.float64]:
    """Return each resample's log ratio over its own standard error.

    Both sides sum to 1, so the truth is 0.

    Where all tasks but one have the same ratio, a resample without that one has no spread at all.
    `least_error` keeps it from making the interval endless.
    """
    columns = np.column_stack([x, y, x * x, x * y, y * y])
    sx, sy, sxx, sxy, syy = np.vstack([rows @ columns for rows in np.split(_resamples(len(x)), 100)]).T
    with np.errstate(divide="ignore", invalid="ignore"):
        variance = np.maximum(syy / sy**2 - 2 * sxy / (sx * sy) + sxx / sx**2, least_error**2)
        pivots = np.log(sy / sx) / np.sqrt(variance)
    return np.where(np.isnan(pivots), np.where(sy > sx, np.inf, -np.inf), pivots)


@lru_cache(maxsize=64)
def _resamples(tasks: int) -> NDArray[np.uint8]:
    """Return how often each task is drawn in each seeded resample."""
    random = np.random.default_rng(0)
    counts = np.empty((DRAWS, tasks), dtype=np.uint8)
    for row in counts:
        row[:] = np.bincount(random.integers(tasks, size=tasks), minlength=tasks)
    return counts


def per_solved_interval(costs: NDArray[np.float64], scores: NDArray[np.float64], alpha: float) -> Interval:
    """Make a jackknife-t interval for the route's cost per solved task over the baseline's.

    Both arrays have a row for the baseline and a row for the route, and a column for each task.
    """

    def log_ratio(cost: NDArray[np.float64], score: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.array(np.log(cost[1] / score[1]) - np.log(cost[0] / score[0]))

    tasks, totals = costs.shape[1], [side.sum(axis=1, keepdims=True) for side in (costs, scores)]
    with np.errstate(divide="ignore", invalid="ignore"):
        centre, left_out = log_ratio(*totals)[0], log_ratio(totals[0] - costs, totals[1] - scores)
        half = t_quantile(alpha, tasks - 1) * np.sqrt((tasks - 1) * left_out.var())
    return (math.exp(centre - half), math.exp(centre + half)) if np.isfinite(half) else (0, math.inf)


def break_even(differences: Sequence[float], savings: Sequence[float], alpha: float) -> float | None:
    """Find the highest value of a solved task at which the route is shown to pay, by Fieller's method.

    At a value W, the route gains W * difference + saving on a task. None means that it is not shown to pay
    even if a solved task is worth nothing, or that it pays at any value.
    """
    span, saved = max(1.0, *map(abs, differences)), fmean(savings)
    d, s = np.array([*differences, span, -span]), np.array([*savings, saved, saved])
    (dd, ds), (_, ss) = np.cov(d, s) * t_quantile(alpha, len(d) - 1) ** 2 / len(d)
    if saved <= math.sqrt(ss):
        return None
    roots = np.roots([d.mean() ** 2 - dd, 2 * (d.mean() * saved - ds), saved**2 - ss])
    return min((float(root.real) for root in roots if not root.imag and root.real > 0), default=None)


def excess_p(struck: int, trials: int, other_struck: int, other_trials: int) -> float:
    """Return Fisher's one-sided p for the first side's being struck more often than the other."""
    both = struck + other_struck
    log_ways = _log_comb(trials + other_trials, both)
    chances = (
        math.exp(_log_comb(trials, k) + _log_comb(other_trials, both - k) - log_ways)
        for k in range(struck, min(both, trials) + 1)
    )
    return min(sum(chances), 1)


def _log_comb(n: int, k: int) -> float:
    """Exact counts would have thousands of digits after a year of nights."""
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)


def _planning_variance(attempts: int, discordant: float) -> float:
    return discordant * (STABLE_SHARE + (1 - STABLE_SHARE) / attempts)


def detectable(tasks: int, attempts: int, discordant: float = DISCORDANT) -> float:
    """Return the smallest difference that a run of this size finds four times in five."""
    return _POWER_FACTOR * math.sqrt(_planning_variance(attempts, discordant) / tasks)


def needed(margin: float, attempts: int, discordant: float = DISCORDANT) -> int | None:
    """Return the tasks that the margin needs at these attempts."""
    return round(_planning_variance(attempts, discordant) * (_POWER_FACTOR / margin) ** 2) if margin else None
