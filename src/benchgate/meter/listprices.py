"""Providers' list prices, from the `genai-prices` library, which works offline."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from benchgate.meter.pricing import BUCKETS, Rates, Target

_LISTED_AS = {"xai": "x-ai", "gemini": "google", "together-ai": "together", "moonshot": "moonshotai"}


@dataclass(frozen=True)
class Listed:
    rates: tuple[Rates, ...]
    context_tokens: int | None
    source: str


def of_model(provider: str, model: str) -> Listed | None:
    """Look up what this provider asks for a model. Where that varies by the hour, take the dearest hour."""
    import genai_prices

    provider = provider.replace("_", "-")
    now = datetime.now(UTC)
    try:
        hours = [
            genai_prices.calc_price(
                genai_prices.Usage(),
                model,
                provider_id=_LISTED_AS.get(provider, provider),
                genai_request_timestamp=now.replace(hour=hour),
            )
            for hour in range(24)
        ]
    except LookupError:
        return None
    rates = max((_rates(hour.model_price) for hour in hours), key=lambda tiers: [r.output for r in tiers])
    found = hours[0]
    source = f"the list genai-prices {genai_prices.__version__}, as {found.model.id} at {found.provider.name}"
    return Listed(rates, found.model.context_window, source) if rates else None


def models(provider: str, pattern: re.Pattern[str]) -> list[str]:
    """Name those of a provider's current models that fit the pattern."""
    from genai_prices import data

    listed = (model for own in data.providers if own.id == provider for model in own.models)
    return [model.id for model in listed if pattern.fullmatch(model.id) and not model.deprecated]


def _rates(price: Any) -> tuple[Rates, ...]:
    """Convert a list price, each part of which is a number or has a `base` and `tiers`."""
    parts = {name: getattr(price, f"{name}_mtok", None) for name in BUCKETS}
    parts = {name: part for name, part in parts.items() if part is not None}
    if not {"input", "output"} <= parts.keys():
        return ()

    def above(tokens: int, part: Any) -> float:
        reached = [tier.price for tier in getattr(part, "tiers", []) if tier.start <= tokens]
        return float(reached[-1] if reached else getattr(part, "base", part))

    starts = {0, *(tier.start for part in parts.values() for tier in getattr(part, "tiers", []))}
    return tuple(
        Rates(above_tokens=start, **{name: above(start, part) for name, part in parts.items()})
        for start in sorted(starts)
    )


def suggestion(target: Target) -> str | None:
    """Return a line for `prices`, from a public list.

    For a model behind BitRouter it is only ever shown, since the provider there may be anybody.
    """
    import genai_prices  # slow to import, and seldom needed

    for provider in dict.fromkeys([target.provider, None]):
        try:
            result = genai_prices.calc_price(
                genai_prices.Usage(), target.model.rpartition("/")[2], provider_id=provider
            )
        except LookupError:
            continue
        listed = {name: getattr(result.model_price, f"{name}_mtok", None) for name in BUCKETS}
        listed = {name: price for name, price in listed.items() if price is not None}
        if {"input", "output"} <= listed.keys():
            return f'"{target.name}": {_entry(listed)}  # at {result.provider.name}'
    return None


def _entry(listed: dict[str, Any]) -> str:
    """Format a list price. Each price is a number, or has a `base` and `tiers`."""
    fields = [f"{name}: {float(getattr(price, 'base', price)):g}" for name, price in listed.items()]
    tiers: dict[int, list[str]] = {}
    for name, price in listed.items():
        for tier in getattr(price, "tiers", []):
            tiers.setdefault(tier.start, []).append(f"{name}: {float(tier.price):g}")
    if tiers:
        long = (f"{{above_tokens: {above}, {', '.join(rates)}}}" for above, rates in tiers.items())
        fields.append(f"long_context: [{', '.join(long)}]")
    return f"{{{', '.join(fields)}}}"
