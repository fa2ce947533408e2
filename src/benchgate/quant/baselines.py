"""The three strategies that a candidate has to beat."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from benchgate.quant import backtest
from benchgate.quant.backtest import Backtest, Decide, Decision
from benchgate.quant.market import Market

FAST, SLOW, REBALANCE_DAYS = 20, 100, 21


def _buy_and_hold(market: Market) -> Decide:
    index = (1.0,) + (0.0,) * (len(market.symbols) - 1)
    return lambda day, *_: None if day else index


def _equal_weight(market: Market) -> Decide:
    even = (1 / len(market.symbols),) * len(market.symbols)
    return lambda day, *_: None if day % REBALANCE_DAYS else even


def _sma_crossover(market: Market) -> Decide:
    rising = np.zeros(market.close.shape, dtype=bool)
    if len(market) >= SLOW:
        spans = sliding_window_view(market.close, SLOW, axis=0)
        rising[SLOW - 1 :] = spans[..., -FAST:].mean(axis=-1) > spans.mean(axis=-1)

    def decide(day: int, *_: object) -> Decision:
        if day < SLOW - 1 or (rising[day] == rising[day - 1]).all():
            return None
        return tuple(rising[day] / max(rising[day].sum(), 1))

    return decide


BASELINES = {"buy-and-hold": _buy_and_hold, "equal-weight": _equal_weight, "sma-crossover": _sma_crossover}
RULES = {
    "buy-and-hold": "buys the index on the first day",
    "equal-weight": f"holds every symbol equally, rebalanced every {REBALANCE_DAYS} days",
    "sma-crossover": f"splits equally among the symbols whose {FAST}-day mean is above their {SLOW}-day mean",
}


def run(market: Market, cost_bps: float) -> dict[str, Backtest]:
    return {name: backtest.run(market, make(market), cost_bps) for name, make in BASELINES.items()}
