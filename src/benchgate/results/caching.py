"""What a trial saved by reading a cache that another trial, or another route, had filled."""

import math
from collections.abc import Iterable

from benchgate.meter.pricing import Usage
from benchgate.results.outcomes import Outcome, Request, Subsidy

LEAST_CACHED_TOKENS = 1024
BLOCK_TOKENS = 128
"""Providers cache in blocks and above a minimum, so a trial may miss part or all of its own last prompt."""


def add_subsidies(outcomes: Iterable[Outcome]) -> None:
    """Give each trial its cache subsidy."""
    for outcome in outcomes:
        outcome.cache_subsidy = _subsidy(outcome.calls or [])


def _subsidy(requests: list[Request]) -> Subsidy:
    """Work out one trial's subsidy.

    A call may read from the cache at most the longest prompt that its trial had sent to that model.
    """
    sent: dict[str | None, int] = {}
    least, most = 0.0, 0.0
    for request in requests:
        if not (usage := request.call.usage):
            continue
        own = sent.get(request.call.served, 0)
        if usage.cache_read > own:
            low, high = _surcharge(request, usage)
            least += low * (usage.cache_read - own)
            surely_own = own - BLOCK_TOKENS if own >= LEAST_CACHED_TOKENS else 0
            most += high * (usage.cache_read - surely_own)
        sent[request.call.served] = max(own, usage.prompt)
    return round(least), math.ceil(round(most, 6)) if math.isfinite(most) else None


def _surcharge(request: Request, usage: Usage) -> tuple[float, float]:
    """Return the least and the most that a cached token would have cost more, as input or as a write."""
    if rates := request.rates:
        read = rates.input if rates.cache_read is None else rates.cache_read
        as_input = max(rates.input - read, 0)
        as_write = as_input if rates.cache_write is None else max(rates.cache_write - read, 0)
        return min(as_input, as_write), max(as_input, as_write)
    # No price list. But no token other than a cache read costs less than input, or a write twice that.
    uncached = usage.total - usage.cache_read
    return 0, 2 * request.cost.high / uncached if uncached and request.cost.high is not None else math.inf
