"""Work out from a config everything that an entry model can reach. When in doubt, include."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from benchgate.errors import BadInput, suggest
from benchgate.meter import wire
from benchgate.meter.pricing import DECISION_MODEL, Bounds, Rates, Reach, Target
from benchgate.router import lint, providers
from benchgate.router.config import Config
from benchgate.util.files import Json
from benchgate.util.trees import dig

type Chain = tuple[Target, ...]
type LiveChains = Sequence[Sequence[Sequence[str]]]
"""Chains of (provider, model) as a running router gives them."""

DEFAULT_TOOL_ROUNDS = 10
DECISION_KEY = "TYPESAFE_API_KEY"
"""Where BitRouter looks for a decision model's key unless the config says."""
DECISION_REQUEST_BYTES = 128 << 10
DECISION_OUTPUT_TOKENS = 4_096
"""A decision model answers three questions with labels."""


@dataclass
class _Walk:
    config: Config
    bundled_policy: Json | None
    providers: dict[str, Json]
    policies: list[Json] = field(default_factory=list)
    added_bytes: int = 0

    @property
    def main(self) -> Json:
        return self.config.main

    def chains(self, name: str, filters: tuple[Json, ...] = (), seen: tuple[str, ...] = ()) -> list[Chain]:
        """Follow a selector through its variant, router or preset, and policy."""
        if name in seen:
            raise BadInput(f"`{name}` leads back to itself through {', '.join(seen)}.")
        variants = lint.entries(self.main, "variants")
        head, _, variant = name.rpartition(":")
        if head and variant in variants:
            return self.chains(head, (*filters, variants[variant].get("routing") or {}), (*seen, name))
        if not name.startswith(("@", "bitrouter/")):
            return [self.chain(name, filters)]
        selection, defaults = router_of(self.config, name)
        params = defaults.get("params") or {}
        if steering := min({"model", "n"} & set(params), default=None) or wire.steering(params):
            raise BadInput(f"`{name}` sets `params.{steering}`, which benchgate cannot follow.")
        if surcharge := wire.surcharge(params):
            raise BadInput(f"`{name}` sets {surcharge} in its `params`, which changes the price. Remove it.")
        self.added_bytes = max(self.added_bytes, len(json.dumps(defaults)) if any(defaults.values()) else 0)
        filters = (*filters, selection.get("routing") or {})
        models = [selection.get("model") or selection.get("base_model")]
        if selection.get("policy"):
            self.policies.append(policy := policy_of(self.config, selection["policy"], self.bundled_policy))
            models += tier_models(policy)
        if not any(models):
            raise BadInput(f"`{name}` names no model.")
        result = [chain for model in models if model for chain in self.chains(model, filters, (*seen, name))]
        if selection.get("policy"):  # a running router can be asked about a tier only without its filters
            for model in filter(None, models):
                with suppress(BadInput):
                    result += self.chains(model, (), (*seen, name))
        return result

    def chain(self, name: str, filters: tuple[Json, ...] = ()) -> Chain:
        """Return the targets that one plain name tries, in order."""
        provider, _, model = name.partition(":")
        if "~native/" in name:
            raise BadInput(f"`{name}` is a native registry selector, which benchgate cannot follow.")
        virtual = dig(self.main, "models", name)
        configured = provider in self.providers and not self.providers[provider].get("undeclared")
        if model and (
            self._active(provider)
            if configured
            else self.config.inherits and not virtual and not self._declaring(name, ())
        ):
            hops = [(provider, model)]
        elif virtual:
            hops = self._endpoints(virtual, filters)
        else:
            hops = [(provider, name) for provider in self._declaring(name, filters)]
            if not hops and self.config.has_catalog:
                return (anywhere(self.providers, name),)
        if not hops:
            known = [m["id"] for p in self.providers.values() for m in p.get("models") or []]
            known += lint.entries(self.main, "models")
            raise BadInput(
                "No active provider in the routing config serves "
                f"`{name}`.{suggest(name, set(known) - {name})}"
            )
        return tuple(target for hop in hops for target in self.targets(*hop))

    def _endpoints(self, virtual: Json, filters: tuple[Json, ...]) -> list[tuple[str, str]]:
        hops = [(hop["provider"], hop["service_id"]) for hop in virtual["endpoints"]]
        hops = [hop for hop in hops if self._active(hop[0]) or hop[0] not in self.providers]
        if virtual.get("strategy") == "cascade":
            return sorted((hop for hop in hops if self._passes(hop[0], filters)), key=lambda hop: hop[0])
        return hops

    def targets(self, provider: str, model: str) -> list[Target]:
        settings = self.providers.get(provider, {})
        return providers.targets(provider, settings, model, inherits=self.config.inherits)

    def _active(self, name: str) -> bool:
        """Say whether a provider is active. A stored login switches a provider back on."""
        provider = self.providers.get(name)
        return provider is not None and (
            provider.get("active") is not False or providers.is_subscription(name, provider)
        )

    def _passes(self, name: str, filters: tuple[Json, ...]) -> bool:
        only, ignore, tags = (_joined(filters, key) for key in ("only", "ignore", "require_tags"))
        return (
            (not only or name in only)
            and name not in ignore
            and tags <= set(dig(self.providers, name, "tags") or [])
        )

    def _declaring(self, model: str, filters: tuple[Json, ...]) -> list[str]:
        def serves(name: str, provider: Json) -> bool:
            if provider.get("class") in lint.SUBSCRIPTION_CLASSES and name not in _joined(filters, "only"):
                return False
            if provider.get("keyless"):
                return False
            listed = [item.get("catalog_id") or item["id"] for item in provider.get("models") or []]
            return model in listed or (not listed and bool(provider.get("auto_discover")))

        usable = [name for name in self.providers if self._active(name) and self._passes(name, filters)]
        result = [name for name in usable if serves(name, self.providers[name])]
        return sorted(result, key=lambda name: (_rank(self.providers[name], self.main), name))

    def everything(self) -> list[Target]:
        return [
            target
            for name, provider in self.providers.items()
            if self._active(name) and not provider.get("keyless")
            for model in provider.get("models") or []
            for target in self.targets(name, model["id"])
        ]

    def side_calls(self) -> list[Target]:
        tools = self.main.get("server_tools") or {}
        fusion = tools.get("fusion") or {}
        nested = [*(fusion.get("panel") or []), fusion.get("judge"), fusion.get("synthesizer")]
        nested += [dig(backend, "model") for backend in dig(tools, "web_search", "backends") or []]
        result = [target for name in nested if name for chain in self.chains(name) for target in chain]
        if tools.get("advisor") or tools.get("subagent") or tools.get("fusion") is not None:
            result += self.everything()  # the request or the model may name any of them
        if self.policies and (decision := self.main.get("decision_model")):
            price = decision.get("pricing") or {}
            rates = [price.get("input_usd_per_million"), price.get("output_usd_per_million")]
            result.append(
                Target(
                    provider=DECISION_MODEL,
                    model=decision.get("model") or "default",
                    url=self.config.shown(decision.get("base_url")),
                    credential=f"env:{decision.get('api_key_env') or DECISION_KEY}",
                    rates=() if None in rates else (Rates(input=rates[0], output=rates[1]),),
                    context_tokens=dig(decision, "policy", "max_request_bytes") or DECISION_REQUEST_BYTES,
                    max_output_tokens=DECISION_OUTPUT_TOKENS,
                )
            )
        return result


def router_of(config: Config, name: str) -> tuple[Json, Json]:
    """Return the selection and the request defaults of a router or preset."""
    routers, presets = lint.entries(config.main, "routers"), lint.entries(config.main, "presets")
    short = name.removeprefix("@") if name.startswith("@") else name.removeprefix("bitrouter/")
    if short in routers:
        return routers[short].get("selection") or {}, routers[short].get("defaults") or {}
    if short in presets and (name.startswith("@") or (short == "auto" and presets[short].get("policy"))):
        return presets[short], {key: presets[short].get(key) for key in ("system_prompt", "params")}
    if short == "auto" and short not in presets and config.inherits:
        return {"policy": "auto"}, {}
    known = [*(f"@{key}" for key in presets), *(f"bitrouter/{key}" for key in routers)]
    raise BadInput(f"The routing config has no router or preset for `{name}`.{suggest(name, known)}")


def policy_of(config: Config, name: str, bundled: Json | None) -> Json:
    policy = dig(config.lock, "policies", name) if config.lock else bundled
    if not isinstance(policy, dict):
        raise BadInput(
            f"The policy `{name}` is in no lock file, "
            "and no BitRouter executable could show its built-in "
            "one. Put policy-lock.yaml beside the config."
        )
    return policy


def _joined(filters: tuple[Json, ...], key: str) -> set[str]:
    return {name for layer in filters for name in layer.get(key) or []}


def _rank(provider: Json, main: Json) -> float:
    default = [*lint.SUBSCRIPTION_CLASSES, "first-party-api", "bitrouter-cloud", "third-party-api"]
    order = dig(main, "registry", "provider_priority") or default
    if isinstance(provider.get("priority"), int):
        return float(provider["priority"])
    return order.index(provider["class"]) if provider.get("class") in order else float("inf")


def tier_models(policy: Json) -> list[str]:
    return [str(dig(tier, "model") or tier) for tier in lint.entries(policy, "tiers").values()]


def is_fusion_alias(config: Config, entry: str) -> bool:
    """Say whether the entry is the alias of a fusion. `bro route` cannot answer for this name."""
    fusion = dig(config.main, "server_tools", "fusion")
    return fusion is not None and entry == (fusion.get("alias") or "bitrouter/fusion")


def of_config(
    config: Config,
    entry: str,
    *,
    bundled_policy: Json | None = None,
    live: LiveChains = (),
    known: dict[str, Json] | None = None,
) -> Reach:
    """Work out an entry model's reach.

    `known` are the providers with the catalog applied, and `live` is what a running router has shown.
    """
    walk = _Walk(config, bundled_policy, known or providers.resolved(config))
    tools = config.main.get("server_tools") or {}
    fusion = tools.get("fusion")
    if is_fusion_alias(config, entry):
        entry = dig(fusion, "outer_model") or dig(fusion, "panel", 0)
        if not entry:
            raise BadInput("`server_tools.fusion` needs an `outer_model` for its alias.")
    chains = walk.chains(entry)
    for model in tier_models(config.main.get("policy_table") or {}):
        chains += walk.chains(model)
    for hops in live:
        if beyond([target for chain in chains for target in chain], [hops]):
            chains.append(tuple(target for hop in hops for target in walk.targets(*hop)))
    has_tools = any(value for key, value in tools.items() if key != "max_iterations") or fusion is not None
    return Reach(
        side_calls=tuple(dict.fromkeys(walk.side_calls())),
        chains=tuple(dict.fromkeys(chains)),
        added_tokens=walk.added_bytes,
        rounds=1 + (tools.get("max_iterations") or DEFAULT_TOOL_ROUNDS) if has_tools else 1,
        by_policy=bool(walk.policies),
    )


def of_declared(names: list[str], known: dict[str, Json] | None = None) -> Reach:
    """Make the reach of declared models.

    Any of the models may be tried, in any order. `known` are the catalog's providers.
    """

    def target(name: str) -> Target:
        provider, _, model = name.partition(":")
        if not model or "/" in provider:
            return anywhere(known or {}, name)
        if known and provider in known:
            (listed,) = providers.targets(provider, known[provider], model, inherits=False)
            return listed.model_copy(update={"url": None, "credential": None})
        return Target(provider=provider, model=model)

    return Reach(chains=(tuple(dict.fromkeys(map(target, names))),), ordered=False)


def anywhere(known: dict[str, Json], model: str) -> Target:
    """Return a catalog model whose provider only the running router knows, at the dearest that any asks."""
    offers = [
        target
        for name, provider in known.items()
        if any(item.get("catalog_id") == model for item in provider.get("models") or [])
        for target in providers.targets(name, provider, model, inherits=False)
        if target.rates and not target.subscription
    ]
    if not offers:
        return Target(model=model)
    dearest = max(offers, key=lambda target: target.worst(Bounds())[1])
    kept = ("rates", "catalog_priced", "context_tokens", "max_output_tokens")
    return Target(model=model, **{name: getattr(dearest, name) for name in kept})


def beyond(targets: list[Target], live: LiveChains) -> list[str]:
    """Return what a running router would serve that `targets` lacks."""
    hops = dict.fromkeys((provider, model) for chain in live for provider, model in chain)
    return [f"{p}:{m}" for p, m in hops if not any(t.provider == p and t.is_called(m, p) for t in targets)]


def others(config: Config, reach: Reach) -> list[str]:
    """Return the config's models that this entry model does not lead to."""
    everything = _Walk(config, None, providers.resolved(config)).everything()
    return sorted({target.name for target in everything} - {target.name for target in reach.targets})
