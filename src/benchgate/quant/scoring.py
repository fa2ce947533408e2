"""Score an equity curve against the best baseline in seeded windows, and hold it to a rising bar."""

import math
from functools import cached_property
from itertools import islice
from statistics import fmean

import numpy as np
from pydantic import BaseModel

from benchgate.errors import BadInput
from benchgate.quant import backtest, baselines, chance, synthetic
from benchgate.quant.backtest import Backtest
from benchgate.quant.market import Floats, Market
from benchgate.quant.settings import Rules

LUCKY_SHARE = 0.03
"""Of each kind of random strategy, the most that may pass at the first try. The promise is 5%, and the
difference covers the error of estimating it from `chance.DRAWS`.
"""


def window_starts(days: int, rules: Rules) -> list[int]:
    needed = rules.warmup_days + rules.window_days
    if days < needed:
        raise BadInput(
            f"The market has {days:,} days, and the warm-up and one window take {needed:,}. "
            "Give more days, or lower `scoring.window_days`."
        )
    draws = islice(synthetic.uniforms(rules.seed), rules.windows)
    return sorted(rules.warmup_days + math.floor(u * (days - needed + 1)) for u in draws)


def bar(tried: int) -> float:
    """Return the least that try number `tried` needs on any market.

    It grows as the luckiest of so many would.
    """
    return 0.10 + 0.15 * math.sqrt(2 * math.log(tried))


class Window(BaseModel, frozen=True):
    start: int
    end: int
    sharpe: float
    best_baseline: str
    baseline_sharpe: float
    excess: float


class Score(BaseModel, frozen=True):
    windows: list[Window]
    wins: int
    mean_excess: float
    figures: dict[str, float]
    """Sharpe, return and drawdown over all in-sample days."""
    fills: int

    def shortfalls(self, rules: Rules, needed: float) -> list[str]:
        """Say why it is not accepted; nothing when it is."""
        result = []
        if self.wins < rules.wins_needed:
            result.append(
                f"It beat the best baseline in {self.wins} of {rules.windows} windows, "
                f"and needed {rules.wins_needed}."
            )
        if not self.mean_excess >= needed:
            result.append(
                f"Its mean excess Sharpe is {self.mean_excess:+.3f}, under the bar of {needed:.3f}."
            )
        return result


class Arena:
    """All that the candidates of a campaign are measured against."""

    def __init__(self, market: Market, rules: Rules) -> None:
        self.market, self.rules = market, rules
        self.starts = window_starts(len(market), rules)
        self.baselines = baselines.run(market, rules.cost_bps)

    def sharpes(self, equity: Floats) -> list[float]:
        return [backtest.sharpe(equity[start : start + self.rules.window_days]) for start in self.starts]

    def best(self) -> list[tuple[str, float]]:
        """Return the best baseline in each window, with its Sharpe."""
        rows = [[(name, s) for s in self.sharpes(done.equity)] for name, done in self.baselines.items()]
        return [max(column, key=lambda pair: pair[1]) for column in zip(*rows, strict=True)]

    def edges(self, curves: Floats) -> Floats:
        """Return each curve's mean excess Sharpe, or minus infinity if it wins too few windows."""
        own = [backtest.sharpes(curves[:, start : start + self.rules.window_days]) for start in self.starts]
        excess = np.array(own).T - [sharpe for _, sharpe in self.best()]
        return np.where((excess > 0).sum(axis=1) >= self.rules.wins_needed, excess.mean(axis=1), -np.inf)

    @cached_property
    def _luck(self) -> float:
        """The edge that only `LUCKY_SHARE` of the luckiest kind of random strategy exceed on this market."""
        kinds = chance.kinds(self.market, self.rules.cost_bps, self.rules.seed)
        return max(float(np.quantile(self.edges(one), 1 - LUCKY_SHARE, method="higher")) for one in kinds)

    def bar(self, tried: int) -> float:
        """Return the mean excess Sharpe that try number `tried` needs here.

        It starts above what luck gets.
        """
        above_luck = math.floor(1000 * max(self._luck, 0) + 1) / 1000
        return bar(tried) if above_luck <= bar(1) else above_luck + (bar(tried) - bar(1))

    def score(self, result: Backtest) -> Score:
        sharpes = self.sharpes(result.equity)
        windows = [
            Window(
                start=start,
                end=start + self.rules.window_days,
                sharpe=own,
                best_baseline=name,
                baseline_sharpe=best,
                excess=own - best,
            )
            for start, own, (name, best) in zip(self.starts, sharpes, self.best(), strict=True)
        ]
        return Score(
            windows=windows,
            wins=sum(window.excess > 0 for window in windows),
            mean_excess=fmean(window.excess for window in windows),
            figures=result.figures(),
            fills=result.fills,
        )
