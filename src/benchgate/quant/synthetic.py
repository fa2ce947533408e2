"""A seeded market: an index and ten stocks, moved by one factor that has calm and stressed spells.

The order of the draws is part of the definition. Change it, and every pinned figure changes.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from benchgate.quant.market import Market
from benchgate.quant.settings import SEED

FIRST_DAY, HOLDOUT_FROM, END = "2016-07-01", "2024-07-01", "2026-07-01"
_ROOT_YEAR = math.sqrt(252)
_WORD = 0xFFFFFFFF


class Regime(NamedTuple):
    drift: float
    volatility: float
    stays: float


class Asset(NamedTuple):
    beta: float
    volatility: float
    alpha: float
    price: float


_CALM, _STRESS = Regime(0.09, 0.13, 0.985), Regime(-0.12, 0.32, 0.92)
_INDEX = Asset(1, 0.02, 0, 200)


def uniforms(seed: int) -> Iterator[float]:
    """Draw numbers from the mulberry32 generator."""
    while True:
        seed = (seed + 0x6D2B79F5) & _WORD
        mixed = (seed ^ seed >> 15) * (seed | 1) & _WORD
        mixed ^= (mixed + (mixed ^ mixed >> 7) * (mixed | 61)) & _WORD
        yield (mixed ^ mixed >> 14) / 2**32


def _normals(u: Iterator[float]) -> Iterator[float]:
    while True:
        radius, angle = math.sqrt(-2 * math.log(next(u) or 2**-32)), 2 * math.pi * next(u)
        yield radius * math.cos(angle)
        yield radius * math.sin(angle)


def in_sample(seed: int = SEED) -> Market:
    return _split(seed)[0]


def holdout(seed: int = SEED) -> Market:
    return _split(seed)[1]


def _split(seed: int) -> tuple[Market, Market]:
    calendar = np.arange(FIRST_DAY, END, dtype="datetime64[D]")
    dates = tuple(str(day) for day in calendar[np.is_busday(calendar)])
    u = uniforms(seed)
    z, regime, factor = _normals(u), _CALM, []
    for _ in dates[1:]:
        if next(u) > regime.stays:
            regime = _STRESS if regime is _CALM else _CALM
        factor.append(regime.drift / 252 + regime.volatility / _ROOT_YEAR * next(z))
    assets = {"IDX": _INDEX} | {
        f"S{n:02}": Asset(
            0.6 + 0.9 * next(u), 0.15 + 0.2 * next(u), 0.08 * next(u) - 0.02, 20 + 180 * next(u)
        )
        for n in range(1, 11)
    }
    bars = np.stack([_bars(asset, factor, u, z) for asset in assets.values()], axis=1).round(4)
    whole, cut = Market(tuple(assets), dates, bars), dates.index(HOLDOUT_FROM)
    return whole.days(0, cut), whole.days(cut, len(whole))


def _bars(asset: Asset, factor: list[float], u: Iterator[float], z: Iterator[float]) -> list[list[float]]:
    daily, closes = asset.volatility / _ROOT_YEAR, [asset.price]
    for move in factor:
        change = asset.alpha / 252 + asset.beta * move + daily * next(z)
        if asset is not _INDEX and next(u) < 0.004:
            change += (-1 if next(u) < 0.5 else 1) * (3 + 5 * next(u)) * daily
        closes.append(closes[-1] * math.exp(change))
    usual_volume, bars = 1e6 * (0.5 + next(u)), []
    for day, close in enumerate(closes):
        opening = closes[day - 1] * math.exp(0.3 * daily * next(z)) if day else asset.price
        high = max(opening, close) * math.exp(0.5 * daily * abs(next(z)))
        low = min(opening, close) * math.exp(-0.5 * daily * abs(next(z)))
        bars.append([opening, high, low, close, round(usual_volume * math.exp(0.4 * next(z)))])
    return bars
