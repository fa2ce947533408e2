"""Write a routing config from an entry model, its targets or tiers, and their fallbacks."""

from benchgate.meter.pricing import BUCKETS
from benchgate.router import variants
from benchgate.router.config import Config
from benchgate.router.lint import WIRE_NAMES
from benchgate.router.spec import Custom
from benchgate.spec.prices import LongContext, Price
from benchgate.util.files import Json


def generate(custom: Custom, prices: dict[str, Price]) -> Config:
    name = custom.entry.removeprefix("@")
    tiers = {f"{name}-{tier}": [target] for tier, target in custom.tiers.items()}
    firsts = tiers or {f"{name}-chain": custom.targets}
    chains = {model: list(dict.fromkeys([*targets, *custom.fallbacks])) for model, targets in firsts.items()}
    used = dict.fromkeys(target for targets in chains.values() for target in targets)
    main: Json = {
        "inherit_defaults": False,
        "registry": {"enabled": False},
        "providers": {
            provider_name: {
                "api_base": provider.url,
                "api_key": f"${{{provider.key}}}",
                "api_protocol": [{"*": [WIRE_NAMES[protocol] for protocol in provider.protocols]}],
                "models": [
                    _model(target, prices) for target in used if target.startswith(f"{provider_name}:")
                ],
            }
            for provider_name, provider in custom.providers.items()
        },
        "models": {model: {"endpoints": list(map(_endpoint, targets))} for model, targets in chains.items()},
        "presets": {name: {"model": next(iter(chains))}},
    }
    if not custom.tiers:
        return Config(main=main)
    main["presets"][name]["policy"] = name
    policy = {
        "key_strategy": "agent_trace",
        "tiers": {tier: {"model": f"{name}-{tier}", "context": "evidence"} for tier in custom.tiers},
        "default_tier": next(iter(custom.tiers)),
    }
    return Config(main=main, lock=variants.empty_lock() | {"policies": {name: policy}})


def _endpoint(target: str) -> Json:
    provider, _, model = target.partition(":")
    return {"provider": provider, "service_id": model}


def _model(target: str, prices: dict[str, Price]) -> Json:
    model = target.partition(":")[2]
    price = prices.get(target) or prices.get(model)
    if not price or price.input is None or price.output is None:
        return {"id": model}
    tiers = [_rates(tier) | {"above_input_tokens": tier.above_tokens} for tier in price.long_context]
    return {"id": model, "pricing": _rates(price) | ({"context_tiers": tiers} if tiers else {})}


def _rates(price: Price | LongContext) -> Json:
    rates = price.model_dump(include=set(BUCKETS), exclude_none=True)
    return {f"{bucket}_micro_usd_per_token": rate for bucket, rate in rates.items()}
