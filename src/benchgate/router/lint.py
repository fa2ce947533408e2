"""Catch what `bro config validate` lets pass: misspelt keys, and names that lead nowhere.

The shapes below are also the list of routing features that we understand. Any other key stops the plan.
"""

from collections.abc import Iterator
from typing import Any

from benchgate.errors import suggest
from benchgate.util.files import Json
from benchgate.util.trees import Place, dig, dotted, leaves
from benchgate.util.userfiles import Document

ANY = object()
"""Cannot change which model is reached, so it is not looked into."""
PROTOCOLS = {"chat_completions": "chat", "responses": "responses", "messages": "messages"}
WIRE_NAMES = {ours: theirs for theirs, ours in PROTOCOLS.items()}
SUBSCRIPTION_CLASSES = ("first-party-subscription", "gateway-subscription")


def _keys(names: str = "", /, **shaped: object) -> Json:
    return {**dict.fromkeys(names.split(), ANY), **shaped}


def _each(shape: object) -> Json:
    return {"*": shape}


_RATES: Json = {
    f"{bucket}_micro_usd_per_token": float for bucket in ("input", "output", "cache_read", "cache_write")
}
_PRICING = _keys("endpoint_profile", context_tiers=[_keys(above_input_tokens=int, **_RATES)], **_RATES)
_FILTER = _keys("sort", require_tags=[str], only=[str], ignore=[str])
_TIMEOUTS = _keys("connect_secs read_secs pool_idle_secs tcp_keepalive_secs total_secs")
_MODEL = _keys(
    "api_protocol rate_limits capabilities input_token_counting reasoning_effort compatibility",
    id=str,
    provider_model_id=str,
    pricing=_PRICING,
    pricing_by_protocol=_each(_PRICING),
    token_limits=_keys(max_input_tokens=int, max_output_tokens=int, context_window=int),
)
_PROVIDER = _keys(
    "registry_endpoint_profile api_key headers api_protocol protocol_endpoints rate_limits class priority",
    api_base=str,
    derives=str,
    active=bool,
    auto_discover=bool,
    tags=[str],
    models=[_MODEL],
    accounts=[_keys("api_key label", api_base=str)],
    account_strategy=("failover", "balance"),
    timeouts=_TIMEOUTS,
)
_TIER = _keys("effort context", model=str)
_POLICY = _keys(
    "key_strategy routes fingerprints default_tier tool_use_tier tool_safe_tiers "
    "progress_guard predictor optimization adequacy",
    tiers=_each(_TIER),
)
CONFIG = _keys(
    "control agent_api chat gateway_state eval trajectory acp_recording continuation checkers "
    "mcp mcp_servers skills agents",
    inherit_defaults=bool,
    server=_keys("listen control_socket log_level", skip_auth=bool, require_known_pricing=bool),
    database=_keys("url"),
    upstream=_keys("fallback_backoff_ms", timeouts=_TIMEOUTS),
    registry=_keys("url provider_priority", enabled=bool, auto_refresh=bool),
    plugins=_keys("bitrouter-policy bitrouter-telemetry bitrouter-observe bitrouter-guardrails"),
    providers=_each(_PROVIDER),
    models=_each(
        _keys(
            strategy=("priority", "cascade"),
            pricing=_PRICING,
            endpoints=[_keys(provider=str, service_id=str)],
        )
    ),
    presets=_each(_keys("system_prompt", model=str, policy=str, params=_each(ANY), routing=_FILTER)),
    variants=_each(_keys(routing=_FILTER)),
    routers=_each(
        _keys(
            "checks",
            defaults=_keys("system_prompt", params=_each(ANY)),
            selection=_keys(kind=("model", "policy"), model=str, policy=str, base_model=str, routing=_FILTER),
        )
    ),
    policy=_keys("mode writeback", path=str),
    policy_table=_POLICY,
    decision_model=_keys(
        "timeout_ms max_response_bytes policy",
        model=str,
        base_url=str,
        api_key_env=str,
        pricing=_keys(input_usd_per_million=float, output_usd_per_million=float),
    ),
    server_tools=_keys(
        "mcp_servers",
        advisor=bool,
        subagent=bool,
        max_iterations=int,
        fusion=_keys("web_tools", panel=[str], judge=str, synthesizer=str, alias=str, outer_model=str),
        web_search=_keys("max_results", backends=[_keys("kind api_key api_base name tool", model=str)]),
        web_fetch=_keys("max_content_tokens", backends=[_keys("kind api_key api_base")]),
    ),
)
LOCK = _keys("lockfileVersion artifact certificates", policies=_each(_POLICY))
_NOUNS = {str: "text", float: "a number", int: "a whole number", bool: "true or false"}


def unknown_keys(value: Any, shape: Any, document: Document, place: Place = ()) -> Iterator[str]:
    at = f"{document.where(place)}: `{dotted(place)}`"
    if shape is ANY or value is None or (shape is _TIER and isinstance(value, str)):
        return
    if isinstance(shape, tuple):
        if value not in shape:
            yield f"{at} must be {' or '.join(shape)}."
    elif isinstance(shape, type):
        if type(value) not in ((int, float) if shape is float else (shape,)):
            yield f"{at} must be {_NOUNS[shape]}{' in quotes' if shape is str else ''}."
        elif shape in (int, float) and value < 0:
            yield f"{at} cannot be negative."
    elif not isinstance(value, type(shape)):
        yield f"{at} must be a {'list' if isinstance(shape, list) else 'mapping'}."
    elif isinstance(shape, list):
        for index, item in enumerate(value):
            yield from unknown_keys(item, shape[0], document, (*place, index))
    else:
        for key, item in value.items():
            here = (*place, key)
            if key in shape or "*" in shape:
                yield from unknown_keys(item, shape.get(key, shape.get("*")), document, here)
            else:
                yield (
                    f"{document.where(here)}: `{dotted(here)}` is misspelt, or is a feature that benchgate "
                    f"does not understand and so cannot vouch for.{suggest(key, shape)}"
                )


def entries(tree: object, *place: str) -> dict[str, Json]:
    """Return the named sections at `place`, with an empty one read as {}."""
    return {name: section or {} for name, section in (dig(tree, *place) or {}).items()}


def dangling_names(main: Json, lock: Json | None, document: Document, *, has_catalog: bool) -> Iterator[str]:
    providers = entries(main, "providers")
    policies = entries(lock, "policies") if lock else {"auto": {}}
    for place, value in leaves(main):
        at = f"{document.where(place)}: `{dotted(place)}`"
        names_provider = (
            (place[0] == "providers" and place[-1] == "derives")
            or (place[0] == "models" and place[-1] == "provider")
            or (len(place) > 2 and place[-3] == "routing" and place[-2] in ("only", "ignore"))
        )
        if value is None:
            continue
        if names_provider and value not in providers and (not has_catalog or place[-1] == "derives"):
            yield f"{at} names the provider `{value}`, which is not defined.{suggest(value, providers)}"
        if place[0] in ("presets", "routers") and place[-1] == "policy" and value not in policies:
            yield f"{at} names the policy `{value}`, which is not in the lock.{suggest(value, policies)}"
        if "api_protocol" in place and value not in (*PROTOCOLS, "generate_content", "decisions"):
            yield f"{at}: `{value}` is not a protocol.{suggest(value, PROTOCOLS)}"
    yield from _incomplete_models(main, document)


def _incomplete_models(main: Json, document: Document) -> Iterator[str]:
    for name, provider in entries(main, "providers").items():
        if not all(dig(model, "id") for model in provider.get("models") or []):
            yield f"{document.where(('providers', name, 'models'))}: every model needs an `id`."
    for name, model in entries(main, "models").items():
        hops = model.get("endpoints")
        if not (hops and all(dig(hop, "provider") and dig(hop, "service_id") for hop in hops)):
            yield (
                f"{document.where(('models', name))}: "
                f"`{name}` needs endpoints with `provider` and `service_id`."
            )


def dangling_tiers(lock: Json, document: Document) -> Iterator[str]:
    for name, policy in entries(lock, "policies").items():
        tiers = policy.get("tiers") or {}
        for place, value in leaves(policy, ("policies", name)):
            is_tier_key = any(str(part).endswith(("_tier", "_tiers")) for part in place[2:])
            names_tier = place[2] == "routes" or is_tier_key
            if names_tier and value is not None and value not in tiers:
                yield f"{document.where(place)}: the tier `{value}` is not defined.{suggest(value, tiers)}"
