"""BitRouter's own catalog of providers, models, prices and limits, read without starting a router."""

import json
import mmap
import os
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from benchgate.router import lint
from benchgate.router.binary import LENIENT, Binary
from benchgate.router.config import Config
from benchgate.spec.fields import listed
from benchgate.util.files import Json
from benchgate.util.trees import dig

_START = b'{\n  "as_of": "'
_END = b"\n}"
_LENIENT_START = b'{"canonical":['
_LENIENT_PROTOCOLS = {"openai": "chat_completions", "anthropic": "messages"}
_MOST_BYTES = 4 << 20


@dataclass(frozen=True)
class Catalog:
    source: str
    """Where it was read, in words."""
    providers: dict[str, Json]
    """In the form of a config's `providers`."""


def read(program: Binary | None, config: Config | None, *, refreshed: bool) -> Catalog | None:
    """Return the catalog that is compiled into the executable, or with `refreshed` a newer one it fetched."""
    if config and not config.has_catalog:
        return None
    url = dig(config and config.main, "registry", "url")
    catalogs = []
    if program and len(program.command) == 1 and not url and (built_in := _built_in(program.command[0])):
        catalogs.append((built_in, f"the catalog of BitRouter {program.version}"))
    is_lenient = program is not None and program.version == LENIENT
    is_wrapper = program and not catalogs  # a wrapper script, as from npm, holds no catalog
    if not is_lenient and (refreshed or is_wrapper):
        catalogs += [(document, "the catalog that BitRouter fetched") for document in _fetched(url)]
    if not catalogs:
        return None
    document, source = max(catalogs, key=lambda item: str(item[0]["as_of"]))
    if document["as_of"]:
        source += f", dated {document['as_of'][:10]}"
    return Catalog(source, _providers(document["data"]))


@cache
def _built_in(executable: str) -> Json | None:
    """Read the catalog from the executable.

    No command prints it, but the executable holds it as plain JSON.
    """
    try:
        with Path(executable).open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
            start = -1
            while (start := data.find(_START, start + 1)) >= 0:
                if document := _document(data[start : data.find(_END, start) + len(_END)]):
                    return document
            if (start := data.find(_LENIENT_START)) >= 0:
                text = data[start : start + _MOST_BYTES].decode(errors="replace")
                return _from_lenient(json.JSONDecoder().raw_decode(text)[0])
    except (OSError, ValueError):
        return None
    return None


def _from_lenient(data: Json) -> Json:
    """Put alpha.33's catalog in today's shape."""

    def offer(model: Json) -> Json:
        protocols = [_LENIENT_PROTOCOLS.get(name, name) for name in listed(model["api_protocol"])]
        interface = {
            "pricing": (model.get("pricing") or {}) | {"currency": "USD"},
            "capabilities": model.get("capabilities") or [],
            "reasoning_effort": model.get("reasoning_effort"),
        }
        return {
            "provider_model_id": model["provider_model_id"],
            "canonical_id": model["id"],
            "status": "active",
            "interfaces": [interface | {"protocol": protocol} for protocol in protocols],
        }

    providers = [
        provider | {"models": list(map(offer, provider["models"]))} for provider in data["providers"]
    ]
    return {"as_of": "", "data": {"models": data["canonical"], "providers": providers}}


def _fetched(url: str | None) -> list[Json]:
    """Read the catalog that a router has fetched.

    A router keeps each catalog that it fetches in a file, under a line that names its source.
    """
    default = Path.home() / ("Library/Caches" if sys.platform == "darwin" else ".cache")
    result = []
    for path in Path(os.environ.get("XDG_CACHE_HOME") or default, "bitrouter", "registry-v1").glob("*.json"):
        header, _, body = path.read_bytes().partition(b"\n")
        wanted = re.escape(json.dumps(url)) if url else "/bitrouter/bitrouter/"
        if re.search(wanted, header.decode(errors="replace")) and (document := _document(body)):
            result.append(document)
    return result


def _document(text: bytes) -> Json | None:
    try:
        document: Json = json.loads(text)
    except ValueError:
        return None
    return document if dig(document, "version") == 1 and dig(document, "data", "providers") else None


def _providers(data: Json) -> dict[str, Json]:
    limits = {
        model["id"]: {name: model.get(name) for name in ("max_input_tokens", "max_output_tokens")}
        for model in data["models"]
    }
    result = {
        provider["name"]: {
            "api_base": provider.get("api_base"),
            "class": _class(provider),
            "key_variable": dig(provider, "auth", "env"),
            "models": [_model(offer, limits) for offer in filter(_is_active, provider["models"])],
        }
        for provider in filter(_is_active, data["providers"])
    }
    for provider in result.values():
        if provider["class"] in lint.SUBSCRIPTION_CLASSES:  # its dollars are notional: the maker's own price
            for model in provider["models"]:
                model["pricing_by_protocol"] = model["pricing_by_protocol"] or _makers_prices(result, model)
    return result


def _is_active(item: Json) -> bool:
    return item.get("status") == "active"


def _class(provider: Json) -> str | None:
    first_party = provider.get("kind") == "first_party"
    if provider.get("billing") == "subscription":
        return "first-party-subscription" if first_party else "gateway-subscription"
    return "first-party-api" if first_party else "third-party-api" if provider.get("kind") else None


def _model(offer: Json, limits: dict[str, Json]) -> Json:
    interfaces = [item for item in offer["interfaces"] if item["protocol"] in lint.PROTOCOLS]
    capabilities = {name for item in interfaces for name in item.get("capabilities", [])}
    efforts = [level for item in interfaces for level in dig(item, "reasoning_effort", "levels") or ()]
    return {
        "id": offer["provider_model_id"],
        "catalog_id": offer.get("canonical_id"),
        "catalog_priced": True,
        "api_protocol": [item["protocol"] for item in interfaces],
        "catalog_capabilities": sorted(capabilities),
        "catalog_efforts": list(dict.fromkeys(efforts)),
        "token_limits": limits.get(offer.get("canonical_id", "")),
        "pricing_by_protocol": {
            item["protocol"]: _pricing(item["pricing"])
            for item in interfaces
            if dig(item, "pricing", "currency") == "USD"
        },
    }


def _pricing(prices: Json) -> Json:
    return {
        "input_micro_usd_per_token": dig(prices, "input_tokens", "no_cache"),
        "cache_read_micro_usd_per_token": dig(prices, "input_tokens", "cache_read"),
        "cache_write_micro_usd_per_token": dig(prices, "input_tokens", "cache_write"),
        "output_micro_usd_per_token": dig(prices, "output_tokens", "text"),
        "above_input_tokens": prices.get("above_input_tokens"),
        "context_tiers": [_pricing(tier) for tier in prices.get("context_tiers") or []],
    }


def _makers_prices(providers: dict[str, Json], model: Json) -> Json:
    maker = providers.get(str(model["catalog_id"]).partition("/")[0], {})
    offers = (offer for offer in maker.get("models", []) if offer["catalog_id"] == model["catalog_id"])
    return next((offer["pricing_by_protocol"] for offer in offers), {})


def applied(
    declared: dict[str, Json], catalog: Catalog, has_key: Callable[[str, str | None], bool]
) -> dict[str, Json]:
    """Return a config's providers as the running router has them.

    `has_key` takes a provider and its variable.

    A provider that lists its own models serves no others. One that is `keyless` joins no cascade.
    """
    result = dict(declared)
    for name, theirs in catalog.providers.items():
        own = {key: value for key, value in declared.get(name, {}).items() if value not in (None, "", [])}
        has_own_key = "api_key" in own or "accounts" in own
        if "models" in own:
            own["models"] = [_completed(model, theirs["models"]) for model in own["models"]]
            result[name] = {"api_base": theirs["api_base"], "key_variable": theirs["key_variable"]} | own
        else:
            keyless = not has_own_key and not has_key(name, theirs["key_variable"])
            result[name] = theirs | own | {"keyless": keyless, "undeclared": name not in declared}
    return result


def _completed(model: Json, offers: list[Json]) -> Json:
    """Return a model that the config lists, with the catalog's price and limits where it gives none."""
    wire_name = model.get("provider_model_id") or model["id"]
    if not (offer := next((offer for offer in offers if offer["id"] == wire_name), None)):
        return model
    limits = {"token_limits": model.get("token_limits") or offer["token_limits"]}
    if model.get("pricing") or model.get("pricing_by_protocol"):
        return model | limits
    return model | limits | {"pricing_by_protocol": offer["pricing_by_protocol"], "catalog_priced": True}
