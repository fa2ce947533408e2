"""What a trial saved by reading a cache that another trial, or another route, had filled."""

import math
from collections.abc import Iterable
from dataclasses import replace

from benchgate.meter.pricing import Reach, Usage
from benchgate.results.outcomes import Outcome, Request, Subsidy

LEAST_CACHED_TOKENS = 1024
BLOCK_TOKENS = 128
"""Providers cache in blocks and above a minimum, so a trial may miss part or all of its own last prompt."""


def add_subsidies(outcomes: Iterable[Outcome], reach: Reach | None) -> None:
    """Give each trial its cache subsidy. `reach` is None where the prices are no longer at hand."""
    for outcome in outcomes:
        outcome.cache_subsidy = _subsidy(outcome.calls or [], reach)


def _subsidy(requests: list[Request], reach: Reach | None) -> Subsidy:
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
            least += min(_surcharges(request, usage, usage.cache_read - own, reach))
            surely_own = own - BLOCK_TOKENS if own >= LEAST_CACHED_TOKENS else 0
            most += max(_surcharges(request, usage, usage.cache_read - surely_own, reach))
        sent[request.call.served] = max(own, usage.prompt)
    return round(least), math.ceil(most) if math.isfinite(most) else None


def _surcharges(request: Request, usage: Usage, tokens: int, reach: Reach | None) -> list[float]:
    """Return what the call may have cost more, had it paid for these tokens as input or as a cache write."""
    call, cold = request.call, replace(usage, cache_read=usage.cache_read - tokens)
    paid = reach.charge(usage, call.served, call.provider).cost if reach else None
    if not reach or paid is None:
        # No price list. But no token other than a cache read costs less than input, or a write twice that.
        uncached = usage.total - usage.cache_read
        bounded = uncached and request.cost.high is not None
        return [0, 2 * tokens * (request.cost.high or 0) / uncached if bounded else math.inf]
    as_input = reach.charge(replace(cold, input=usage.input + tokens), call.served, call.provider)
    as_write = reach.charge(replace(cold, cache_write=usage.cache_write + tokens), call.served, call.provider)
    charges = [as_input, as_write] if as_write.kind == "computed" else [as_input]
    return [max((charge.cost or 0) - paid, 0) for charge in charges]
