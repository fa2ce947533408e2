"""Equity curves of strategies that have no edge, since their weights are random.

How well they score depends on the market: on its length, on how far its symbols drifted apart, and on how
much the windows overlap. So they are run on the campaign's own prices.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise, repeat

import numpy as np

from benchgate.quant.baselines import REBALANCE_DAYS
from benchgate.quant.market import Floats, Market

DRAWS = 1_000
"""Of each kind."""


def kinds(market: Market, cost_bps: float, seed: int) -> Iterator[Floats]:
    """Yield the equity by draw and day, for each of six kinds of random strategy.

    The weights are spread over all symbols or lie mostly on three or four. They are bought and held, or
    restored every month, or drawn afresh every month.
    """
    generator = np.random.RandomState(seed)  # whose stream is the same in every version of NumPy
    symbols = len(market.symbols)
    for concentration in (1.0, min(1.0, 3 / symbols)):
        draw: Callable[[], Floats] = partial(generator.dirichlet, [concentration] * symbols, DRAWS)
        yield curves(market, cost_bps, repeat(draw()), len(market))
        yield curves(market, cost_bps, repeat(draw()), REBALANCE_DAYS)
        yield curves(market, cost_bps, (draw() for _ in market.dates), REBALANCE_DAYS)


def curves(market: Market, cost_bps: float, targets: Iterator[Floats], every: int) -> Floats:
    """Backtest many strategies at once, as `backtest.run` would.

    All of them decide on day 0, and then once in `every` days.

    Each of `targets` holds one decision's weights, by strategy and symbol.
    """
    shares, cash, parts = np.zeros((1, len(market.symbols))), np.ones(1), []
    periods = pairwise([*range(1, len(market), every), len(market)])
    for (start, end), target in zip(periods, targets, strict=False):
        held = shares * market.open[start]
        trades = target * (cash + held.sum(axis=1))[:, None] - held
        shares = shares + trades / market.open[start]
        cash = cash - trades.sum(axis=1) - abs(trades).sum(axis=1) * cost_bps / 10_000
        parts.append(cash[:, None] + np.einsum("ds,ts->dt", shares, market.close[start:end]))
    return np.hstack([np.ones((len(cash), 1)), *parts])
