"""Price a finished study again at other rates. Nothing is run, so the tokens stay as they were."""

from collections.abc import Mapping
from dataclasses import replace

from benchgate.errors import BadInput, suggest
from benchgate.meter.pricing import BUCKETS, Rates
from benchgate.results.outcomes import Cost, Outcome, Request, Study
from benchgate.spec.prices import Price
from benchgate.util.markup import some


def priced(study: Study, prices: Mapping[str, Price]) -> Study:
    """Lay the prices over those of each request's model. The study's outcomes are changed in place."""
    outcomes = [outcome for arm in study.arms for outcome in arm.with_reruns if outcome.calls]
    _check_names(prices, {name for o in outcomes for request in o.calls or [] for name in _names(request)})
    for outcome in (outcome for outcome in outcomes if outcome.requests):
        _price_trial(outcome, prices)
    for arm in study.arms:
        if arm.cost_by_task or (arm.cost.high is None and "model_mix" in arm.traffic):
            arm.cost = Cost.total([outcome.latest.cost for outcome in arm.outcomes])
            arm.cost_by_task = arm.cost.high is not None
    rates = "\n".join(
        f"{name}: {price.model_dump(include=set(BUCKETS), exclude_none=True)}"
        for name, price in prices.items()
    )
    return replace(
        study, what_if=True, as_planned=False, provenance=[*study.provenance, ("What-if prices", rates)]
    )


def _check_names(prices: Mapping[str, Price], served: set[str]) -> None:
    if not served:
        raise BadInput(
            "--prices needs a run of benchgate's, since only its ledger has each request's tokens."
        )
    if unknown := sorted(prices.keys() - served):
        known = some(sorted(name for name in served if ":" in name) or sorted(served), 12)
        raise BadInput(
            f"--prices: `{unknown[0]}` served no request. These did: {known}.{suggest(unknown[0], served)}"
        )


def _price_trial(outcome: Outcome, prices: Mapping[str, Price]) -> None:
    before, outcome.calls = outcome.cost, [_priced(request, prices) for request in outcome.calls or []]
    outcome.cost = Cost.total([request.cost for request in outcome.calls if request.call.kind != "released"])
    if outcome.cache_subsidy and before.high and outcome.cost.high:
        (least, most), factor = outcome.cache_subsidy, outcome.cost.high / before.high
        outcome.cache_subsidy = round(least * factor), None if most is None else round(most * factor)


def _names(request: Request) -> list[str]:
    """List the names of the model that served a request, the one with its provider last."""
    model, provider = request.call.served, request.call.provider
    return [] if not model else [model, f"{provider}:{model}"] if provider else [model]


def _priced(request: Request, prices: Mapping[str, Price]) -> Request:
    given = [prices[name] for name in _names(request) if name in prices]
    if not given or not (usage := request.call.usage):
        return request
    fields = request.rates.model_dump() if request.rates else {}
    for price in given:
        tiers = [tier for tier in price.long_context if tier.above_tokens < usage.prompt]
        for layer in (price, *sorted(tiers, key=lambda tier: tier.above_tokens)):
            fields |= layer.model_dump(include=set(BUCKETS), exclude_none=True)
    if not {"input", "output"} <= fields.keys():
        raise BadInput(
            f"--prices: {request.call.served} had no price, so it needs both `input` and `output`."
        )
    rates = Rates(**fields)
    cost = rates.cost(usage) + request.decision_cost
    return replace(
        request, rates=rates, cost=Cost(cost, cost, "computed" if rates.covers(usage) else "upper-bound")
    )
