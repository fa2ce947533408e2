"""What the ledger says that a call cost, and how much more it may have cost."""

from collections.abc import Sequence
from dataclasses import replace

from benchgate.meter.ledger import Call, Doubt, Kind, Settlement
from benchgate.meter.pricing import Bounds, Charge, Pass, Reach, Usage
from benchgate.util import money

HIDDEN_TOKENS_PER_SECOND = 300
"""The fastest that a model is taken to reason where it does not stream its reasoning."""
HANG_UP_SECONDS = 10
"""How long a provider is taken to go on after its stream was cut."""
TOKENIZER_SPREAD = 1.5
"""How many more tokens another model may make of the same text."""


def of_usage(
    call: Call,
    reach: Reach,
    usage: Usage,
    model: str | None,
    provider: str | None = None,
    *,
    billed_usd: float | None = None,
    router_charge: int | None = None,
    decision: Usage | None = None,
    passes: Sequence[Pass] = (),
) -> Settlement:
    """Settle `call` by its usage. `decision` is what the route's decision model used for it."""
    charge = _of_passes(reach, passes, model, provider) if passes else reach.charge(usage, model, provider)
    from_catalog = all(target.catalog_priced for target in reach.candidates(model, provider))
    kind, cost, more = _best_known(charge, billed_usd, router_charge, from_catalog=from_catalog)
    if cost is not None and reach.decision_model:
        if (decided := decision_cost(reach, decision)) is not None:
            cost += decided
        else:
            more["decision"] = _dearest_decision(reach, usage)
    if cost is not None and reach.may_have_dropped_a_hop(call.latency_ms, model, provider):
        more["hop"] = max(call.reserved - cost, 0)

    extra = sum(amount or 0 for amount in more.values())
    return {
        "kind": kind,
        "cost": cost,
        "notional": charge.notional,
        "usage": usage,
        "most": cost + extra if cost is not None and extra else None,
        "doubt": max(more, key=lambda doubt: (more[doubt] is None, doubt != "prices"), default=None),
    }


def _of_passes(reach: Reach, passes: Sequence[Pass], model: str | None, provider: str | None) -> Charge:
    """Price each pass at its own model. One that the plan lacks has no price that we know."""
    if any(one.model and not reach.matching(one.model, provider) for one in passes):
        return Charge(None, "unpriced")
    charges = [reach.charge(one.usage, one.model or model, provider) for one in passes]
    if unpriced := [charge for charge in charges if charge.cost is None]:
        return unpriced[0]
    return Charge(
        sum(charge.cost or 0 for charge in charges),
        "computed" if all(charge.kind == "computed" for charge in charges) else "upper-bound",
        all(charge.notional for charge in charges),
        sum(charge.least for charge in charges),
    )


def _best_known(
    charge: Charge, billed_usd: float | None, router_charge: int | None, *, from_catalog: bool
) -> tuple[Kind, int | None, dict[Doubt, int | None]]:
    """Choose among the bill, our sum and the router's, and say how much more another source gives."""
    if billed_usd is not None:
        billed = money.micro(billed_usd)
        return (
            "billed",
            billed,
            {"bill": charge.cost - billed} if charge.cost and 2 * billed < charge.least else {},
        )
    if router_charge is None:
        return charge.kind, charge.cost, {}
    if charge.cost is None or charge.kind != "computed":
        return "computed", router_charge, {}
    # A running router may have a newer catalog.
    cost, other = (router_charge, charge.cost) if from_catalog else (charge.cost, router_charge)
    return "computed", cost, {"prices": other - cost} if other > cost else {}


def stated_cost(usd: str | float | None) -> int | None:
    """Read the dollars that a gateway has worked out. It says 0 for a model that it cannot price."""
    try:
        amount = float(usd or 0)
    except ValueError:
        return None
    return money.micro(amount) if 0 < amount < 1e9 else None


def decision_cost(reach: Reach, decision: Usage | None) -> int | None:
    target = reach.decision_model
    return target.rates[0].cost(decision) if target and target.rates and decision else None


def _dearest_decision(reach: Reach, usage: Usage) -> int | None:
    """Bound the cost of a decision model's call.

    It reads some of the prompt, with its own tokenizer, and a few questions.
    """
    target = reach.decision_model
    return target.worst(Bounds(2 * usage.prompt + 4_000))[1] if target and target.rates else None


def of_relayed_usage(settled: Settlement, reach: Reach, model: str | None, bounds: Bounds) -> Settlement:
    """Widen a cost that came from a router's reply.

    A router's reply leaves out which cache writes last an hour, and where xAI counts reasoning.

    Only the router's record has the provider's own words, so until then the dearer reading is the most.
    """
    usage = settled["usage"]
    assert usage
    dearer = replace(usage, cache_write_1h=usage.cache_write) if bounds.cache == "1h" else usage
    if any("grok" in target.model.lower() for target in reach.candidates(model)):
        dearer = replace(dearer, output=usage.output + usage.reasoning)
    if dearer == usage or settled["cost"] is None or settled["kind"] == "billed":
        return settled
    extra = (reach.charge(dearer, model).cost or 0) - (reach.charge(usage, model).cost or 0)
    most = (settled["most"] or settled["cost"]) + extra
    return settled | {"most": most, "doubt": settled["doubt"] or "usage"}


def prompt_after(earlier: bytes, usage: Usage, body: bytes, reach: Reach) -> int:
    """Return the most tokens in `body`, given what an `earlier` body of the same session used."""
    head = _shared_start(earlier, body)
    tail = _shared_start(earlier[head:][::-1], body[head:][::-1])
    spread = TOKENIZER_SPREAD if len(reach.serving) > 1 else 1
    return round(spread * usage.total) + len(body) - head - tail


def _shared_start(one: bytes, other: bytes) -> int:
    differing = (n for n, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))


def output_of_cut_stream(text_bytes: int, latency_ms: int) -> int:
    """Return the most tokens that a stream had made when it was cut."""
    return text_bytes + round(HIDDEN_TOKENS_PER_SECOND * (latency_ms / 1000 + HANG_UP_SECONDS))
