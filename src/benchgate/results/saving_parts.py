"""Split a saving into tokens, cache, price and decision model, in parts that add up exactly.

The route's use is priced at the baseline's rates twice: with the baseline's share of cached prompts, and
with its own. The first step is `tokens`, the second is `cache`, and what remains is `price`.
"""

from collections.abc import Iterable

import numpy as np

from benchgate.results.figures import SavingParts
from benchgate.results.outcomes import Bill, Outcome
from benchgate.util.files import Json

_PROMPT, _OUTPUT = slice(0, 3), 3
_TRACE = 1e-9
"""Each request adds this many tokens of every kind, so that a kind which was never used still has a rate."""


def of(baseline: Bill | None, route: Bill | None, saving: float | None) -> SavingParts | None:
    if (
        not baseline
        or not route
        or saving is None
        or not (sum(baseline.listed) and sum(baseline.tokens[_PROMPT]))
    ):
        return None
    for_models = baseline.total - baseline.decision_model
    ours, theirs = np.array(baseline.tokens), np.array(route.tokens)
    rates = np.array(baseline.listed) / ours * for_models / sum(baseline.listed)
    same_cache = ours * theirs[_PROMPT].sum() / ours[_PROMPT].sum()
    same_cache[_OUTPUT] = theirs[_OUTPUT]
    tokens = float(for_models - rates @ same_cache) / baseline.total
    cache = float(rates @ (same_cache - theirs)) / baseline.total
    decision_model = (baseline.decision_model - route.decision_model) / baseline.total
    return SavingParts(
        price=saving - tokens - cache - decision_model,
        tokens=tokens,
        cache=cache,
        decision_model=decision_model,
    )


def of_tasks(tasks: Iterable[list[Outcome]]) -> Bill | None:
    """Add up one mean trial of each task. None where a request's tokens or price are unknown."""
    tokens, listed, total, decided = [0.0] * 4, [0.0] * 4, 0.0, 0.0
    for trials in tasks:
        weight = 1 / len(trials)
        for trial in trials:
            if trial.calls is None or trial.cost.value is None:
                return None
            total += weight * trial.cost.value
            for request in (request for request in trial.calls if request.call.kind != "released"):
                if not (usage := request.call.usage) or not request.rates:
                    return None
                decided += weight * request.decision_cost
                used = (usage.input, usage.cache_read, usage.cache_write, usage.output + usage.reasoning)
                for kind, rate in enumerate(request.rates.by_kind):
                    tokens[kind] += weight * (used[kind] + _TRACE)
                    listed[kind] += weight * (used[kind] + _TRACE) * rate
    return Bill(tokens, listed, total, decided) if total else None


def fitted(rows: list[Json]) -> Bill | None:
    """Total the rows of BitRouter's usage export, with the rates that fit their charges best."""
    names = (
        "prompt_tokens",
        "cache_read_tokens",
        "cache_write_tokens",
        "completion_tokens",
        "final_charge_micro_usd",
    )
    try:
        table = np.array([[row.get(name) or 0 for name in names] for row in rows], dtype=float).reshape(-1, 5)
    except (TypeError, ValueError, OverflowError):
        return None
    used, charges = table[:, :4], table[:, 4]
    used[:, 0] -= used[:, 1] + used[:, 2]
    if not np.isfinite(table).all() or not used.any() or not charges.any():
        return None
    rates = np.linalg.lstsq(used, charges)[0].clip(0)
    rates = np.where(used.any(axis=0), rates, rates[0])
    tokens = used.sum(axis=0) + _TRACE
    return Bill(tokens.tolist(), (tokens * rates).tolist(), float(charges.sum()))
