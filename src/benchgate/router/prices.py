"""Lay a spec's `prices` over those of the router."""

from collections.abc import Iterable, Mapping

from benchgate.errors import BadInput, suggest
from benchgate.meter.pricing import BUCKETS, Rates, Reach, Target
from benchgate.spec.prices import Price
from benchgate.util import trees
from benchgate.util.files import Json


def given(target: Target, prices: Mapping[str, Price]) -> Json:
    """Return what the spec says of this target under any of its names. A name with the provider wins."""
    result: Json = {}
    for name in sorted(target.names & set(prices), key=lambda name: (name.count(":"), name)):
        result = trees.merge(result, prices[name].model_dump(exclude_defaults=True))
    return result


def applied(reach: Reach, prices: Mapping[str, Price]) -> Reach:
    """Lay the spec's prices over the router's.

    Each field that the spec gives wins, and every other keeps the router's value.
    """

    def apply(target: Target) -> Target:
        fields = given(target, prices)
        base = {name: fields.pop(name) for name in BUCKETS if name in fields}
        tiers = fields.pop("long_context", None)
        if base or tiers:
            fields |= {"rates": _rates(target, base, tiers), "catalog_priced": None}
        return target.model_copy(update=fields)

    return reach.with_each(apply)


def _rates(target: Target, base: Json, tiers: list[Json] | None) -> tuple[Rates, ...]:
    short = (target.rates[0].model_dump() if target.rates else {}) | base
    if lacking := [name for name in ("input", "output") if name not in short]:
        raise BadInput(
            f"`prices` gives {target.name} no `{'` or `'.join(lacking)}`, and no other price is known for it."
        )
    long = {rates.above_tokens: rates.model_dump() for rates in target.rates[1:]}
    for rates in long.values():  # a long prompt is never the cheaper one
        rates |= {name: max(rate, rates[name] or 0) for name, rate in base.items()}
    for tier in tiers or []:
        long[tier["above_tokens"]] = long.get(tier["above_tokens"], short) | tier
    return tuple(map(Rates.model_validate, [short, *(long[above] for above in sorted(long))]))


def unused(prices: Mapping[str, Price], reaches: Iterable[Reach]) -> list[str]:
    names = {name for reach in reaches for target in reach.targets for name in target.names}
    return [
        f"`prices` has `{name}`, which no route reaches.{suggest(name, names)}"
        for name in prices
        if name not in names
    ]


def source(target: Target, prices: Mapping[str, Price], catalog: str | None) -> str | None:
    """Return where a target's price came from, in words. `target` is as the router has it."""
    router = None
    if target.rates:
        router = catalog if target.catalog_priced else "the routing config"
    if not given(target, prices).keys() & {*BUCKETS, "long_context"}:
        return router
    return f"the spec, over {router}" if router else "the spec"
