"""A config's providers as targets: each with its account, credential, protocols and price."""

from typing import Any

from benchgate.errors import BadInput
from benchgate.meter.pricing import BUCKETS, Rates, Target
from benchgate.router import lint
from benchgate.router.config import Config
from benchgate.router.references import LITERAL
from benchgate.spec import fields
from benchgate.util import secrets
from benchgate.util.files import Json
from benchgate.util.trees import dig

_LOGINS = ("openai-codex", "claude-code", "github-copilot", "supergrok")
_PLANS = ("opencode-go", "_coding_plan", "_token_plan")
ROUTER_READ_SECONDS = 120
"""BitRouter's own default, after which it drops a call that is silent."""
THINKING_SECONDS = 900
"""What a model that thinks long needs instead. A router that we start gets this default."""
_INHERITED = ("api_protocol", "headers", "protocol_endpoints", "models", "tags", "auto_discover")


def resolved(config: Config) -> dict[str, Json]:
    """Return the providers with `derives` applied."""
    declared = config.shown(lint.entries(config.main, "providers"))

    def filled(name: str, seen: tuple[str, ...]) -> Json:
        own = declared[name]
        if name in seen:
            raise BadInput(f"The providers {', '.join(seen)} derive from each other in a circle.")
        parent = filled(own["derives"], (*seen, name)) if own.get("derives") else {}
        return own | {key: parent[key] for key in _INHERITED if key in parent and not own.get(key)}

    return {name: filled(name, ()) for name in declared}


def is_subscription(name: str, provider: Json) -> bool:
    by_name = name in _LOGINS or any(plan in name for plan in _PLANS)
    return by_name or provider.get("class") in lint.SUBSCRIPTION_CLASSES


def names(model: Json) -> set[str]:
    return {model[key] for key in ("id", "provider_model_id", "catalog_id") if model.get(key)}


def read_seconds(main: Json, provider: str | None, default: int) -> int:
    """Return how long the router waits for a provider that says nothing."""
    own = dig(main, "providers", provider or "", "timeouts") or {}
    timeouts = (dig(main, "upstream", "timeouts") or {}) | own
    return int(min(timeouts.get("read_secs") or default, timeouts.get("total_secs") or float("inf")))


def targets(name: str, provider: Json, model_id: str, *, inherits: bool) -> list[Target]:
    """Return one target for each of the provider's accounts."""
    models: list[Json] = provider.get("models") or []
    model: Json = next((m for m in models if model_id in names(m)), {"id": model_id})
    rates = _rates(model)
    limits = model.get("token_limits") or {}
    wire_name = model.get("provider_model_id")
    return [
        Target(
            provider=name,
            model=model["id"],
            wire_name=wire_name if wire_name != model["id"] else None,
            catalog_id=model.get("catalog_id"),
            account=str(account.get("label") or f"account-{number}") if provider.get("accounts") else None,
            url=account.get("api_base") or provider.get("api_base"),
            credential=_credential(name, account.get("api_key"), provider.get("key_variable"), inherits),
            protocols=_protocols(provider, model),
            capabilities=model.get("catalog_capabilities"),
            efforts=model.get("catalog_efforts") or dig(model, "reasoning_effort", "levels") or None,
            subscription=is_subscription(name, provider),
            rates=rates,
            catalog_priced=True if rates and model.get("catalog_priced") else None,
            context_tokens=limits.get("max_input_tokens") or limits.get("context_window"),
            max_output_tokens=limits.get("max_output_tokens"),
        )
        for number, account in enumerate((item or {} for item in provider.get("accounts") or [provider]), 1)
    ]


def _credential(provider: str, key: object, ambient: str | None, inherits: bool) -> str | None:
    if variable := secrets.VARIABLE.search(str(key or "")):
        return "a key written in the config" if variable[1].startswith(LITERAL) else f"env:{variable[1]}"
    if provider in _LOGINS:
        return f"login:{provider}"
    return f"ambient:{ambient or ambient_name(provider)}" if inherits else None


def ambient_name(provider: str) -> str:
    """Return the variable in which BitRouter looks for a catalog provider's key."""
    special = {"google": "GEMINI_API_KEY", "aws-bedrock": "AWS_BEARER_TOKEN_BEDROCK"}
    return special.get(provider, provider.upper().replace("-", "_") + "_API_KEY")


def _protocols(provider: Json, model: Json) -> tuple[str, ...]:
    """Empty when only the running router knows."""
    patterns = fields.listed(provider.get("api_protocol"))
    rules = [rule for item in patterns if isinstance(item, dict) for rule in item.items()]
    fitting = [
        (pattern, value)
        for pattern, value in rules
        if pattern == model["id"] or (pattern.endswith("*") and model["id"].startswith(pattern[:-1]))
    ]
    _, closest = max(fitting, key=lambda rule: (not rule[0].endswith("*"), len(rule[0])), default=("", None))
    listed: Any = model.get("api_protocol") or closest
    if not listed and (url := provider.get("api_base")):
        listed = "messages" if "anthropic.com" in url else "chat_completions"
    return tuple(
        lint.PROTOCOLS.get(name, name) for name in ([listed] if isinstance(listed, str) else listed or [])
    )


def _rates(model: Json) -> tuple[Rates, ...]:
    """Read a model's rates. Where prices differ by protocol, the dearest table stands for all."""
    result = []
    for table in filter(None, [model.get("pricing"), *lint.entries(model, "pricing_by_protocol").values()]):
        rates = [_tier_rates(table, tier or {}) for tier in [table, *(table.get("context_tiers") or [])]]
        if all(rate["input"] is not None and rate["output"] is not None for rate in rates):
            result.append(tuple(Rates.model_validate(rate) for rate in rates))
    return max(result, key=lambda rates: rates[0].input + rates[0].output, default=())


def _tier_rates(table: Json, tier: Json) -> Json:
    """Read a tier of a price table. What it leaves out is as in the table."""
    filled = table | {key: value for key, value in tier.items() if value is not None}
    rates = {bucket: filled.get(f"{bucket}_micro_usd_per_token") for bucket in BUCKETS}
    return rates | {"above_tokens": filled.get("above_input_tokens") or 0}
