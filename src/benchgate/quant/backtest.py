"""Turn decisions into an equity curve. A decision at one close is filled at the next open."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from benchgate.quant.market import Floats, Market
from benchgate.util.files import Json

type Decision = tuple[float, ...] | None
"""The share of equity to hold in each symbol, or None to leave the positions as they are."""
type Decide = Callable[[int, Floats, float], Decision]
"""Takes the day, and the weights and the equity at its close."""

DAYS_A_YEAR = 252
_DUST = 1e-12


@dataclass(frozen=True)
class Backtest:
    equity: Floats
    """At each close. It starts at 1."""
    weights: Floats
    """At each close, by symbol."""
    decisions: list[Decision]
    orders: Floats
    """By day and symbol: the shares that the decision asks for, reckoned at that day's close."""
    fills: int

    def figures(self, start: int = 0) -> Json:
        equity = self.equity[start:]
        return {"sharpe": sharpe(equity), "return": total_return(equity), "drawdown": drawdown(equity)}


def run(market: Market, decide: Decide, cost_bps: float) -> Backtest:
    """Backtest a strategy's weights.

    `cost_bps` is fees plus slippage on the value traded. It is paid from cash, which may go negative.
    """
    shares, cash, fills = np.zeros(len(market.symbols)), 1.0, 0
    equity, (weights, orders) = np.empty(len(market)), np.zeros((2, *market.close.shape))
    decisions: list[Decision] = []
    target: Floats | None = None
    for day, (opening, close) in enumerate(zip(market.open, market.close, strict=True)):
        if target is not None:
            held = shares * opening
            trades = target * max(cash + held.sum(), 0) - held
            trades[abs(trades) < _DUST] = 0
            shares += trades / opening
            cash -= trades.sum() + abs(trades).sum() * cost_bps / 10_000
            fills += int(np.count_nonzero(trades))
        held = shares * close
        equity[day] = worth = max(float(cash + held.sum()), 0.0)
        weights[day] = held / (worth or math.inf)
        decisions.append(decision := decide(day, weights[day], worth))
        target = None if decision is None else np.array(decision)
        if target is not None:
            orders[day] = (target * worth - held) / close
    return Backtest(equity, weights, decisions, orders, fills)


def sharpe(equity: Floats) -> float:
    """Annualised, from daily returns, with no risk-free rate. A flat curve scores 0."""
    return float(sharpes(equity[None])[0])


def sharpes(curves: Floats) -> Floats:
    """Return the Sharpe ratio of each row."""
    before, ratios = curves[:, :-1], np.zeros(len(curves))
    returns = np.divide(np.diff(curves), before, out=np.zeros_like(before), where=before > 0)
    if returns.shape[1] > 1:
        spread = returns.std(axis=1, ddof=1)
        np.divide(returns.mean(axis=1), spread, out=ratios, where=spread > _DUST)
    return ratios * math.sqrt(DAYS_A_YEAR)


def total_return(equity: Floats) -> float:
    return float(equity[-1] / equity[0] - 1) if equity[0] else 0.0


def drawdown(equity: Floats) -> float:
    """Return the deepest fall from a peak, as a share of that peak."""
    return float((1 - equity / np.maximum.accumulate(equity)).max()) if equity[0] else 0.0
