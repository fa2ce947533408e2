"""Suggest a price from the `genai-prices` library, for a model that the router cannot price."""

from typing import Any

from benchgate.meter.pricing import BUCKETS, Target


def suggestion(target: Target) -> str | None:
    """Return a line for `prices`, from a public list.

    It is only ever shown: that list differs from many bills.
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
