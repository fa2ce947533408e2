"""Resolve the routes that go to a provider or a gateway, changing nothing."""

from collections.abc import Iterator, Mapping

from benchgate import upstreams
from benchgate.errors import BadInput, suggest
from benchgate.meter import pricing
from benchgate.meter.pricing import Target
from benchgate.router import describe, prices, probe
from benchgate.router.inspect import RouterInspection
from benchgate.router.terms import Api, Route
from benchgate.spec.fields import Protocol
from benchgate.spec.prices import Price
from benchgate.upstreams import openrouter
from benchgate.upstreams.base import Asked
from benchgate.upstreams.providers import KNOWN
from benchgate.upstreams.spec import Endpoint
from benchgate.util import secrets

_ALL: tuple[Protocol, ...] = ("chat", "responses", "messages")


def api_of(endpoint: Endpoint) -> Api:
    """Fill in what an endpoint leaves to its provider's or gateway's defaults."""
    if endpoint.gateway == "litellm":
        if not endpoint.url:
            raise BadInput("`gateway: litellm` needs the proxy's `url`, such as http://127.0.0.1:4000.")
        return Api(kind="litellm", name="LiteLLM", url=endpoint.url, key=endpoint.key, protocols=_ALL)
    if endpoint.gateway == "openrouter":
        url, key = _address(endpoint, openrouter.URL, openrouter.KEY)
        return Api(kind="openrouter", name="OpenRouter", url=url, key=key, protocols=_ALL)
    name = endpoint.provider or ""
    protocols = tuple(endpoint.protocols)
    if name == "simulated":
        return Api(kind="simulated", name=name, protocols=protocols or _ALL)
    if known := KNOWN.get(name):
        url, key = _address(endpoint, known.url, known.key)
        return Api(kind="provider", name=name, url=url, key=key, protocols=protocols or known.protocols)
    if not endpoint.url:
        raise BadInput(
            f"benchgate knows the address of {', '.join(KNOWN)}, and not of `{name}`.{suggest(name, KNOWN)} "
            "Give its `url`, its `key` and the `protocols` that it speaks."
        )
    return Api(
        kind="provider", name=name, url=endpoint.url, key=endpoint.key, protocols=protocols or ("chat",)
    )


def _address(endpoint: Endpoint, usual_url: str, usual_key: str) -> tuple[str, str]:
    """Return the URL and the key. The usual key goes only to the usual address."""
    url = endpoint.url or usual_url
    if url != usual_url and not endpoint.key:
        raise BadInput(f"Say which `key` goes to {url}, as in `key: env:{usual_key}`.")
    return url, endpoint.key or f"env:{usual_key}"


def route(
    name: str, api: Api, asked: Asked, given: Mapping[str, Price], price_sources: dict[str, str]
) -> Route:
    """Work out what a route reaches, with the spec's prices over any others, and note their sources."""
    if api.url and api.url.lower().startswith("http:") and probe.exposure(api.url) == "public":
        raise BadInput(
            f"{api.url} is public and has no TLS, so its key and prompts would travel in clear. Use https."
        )
    if api.key:
        secrets.resolve(api.key)
    upstream = upstreams.of_api(api, [])
    reach = upstream.reachable(asked)
    for target in reach.targets:
        listed = target.model_copy(update={"catalog_priced": True})
        if source := prices.source(listed, given, upstream.price_sources.get(target.name)):
            price_sources.setdefault(target.name, source)
    return Route(name=name, entry=asked.entry, reach=prices.applied(reach, given), api=api)


def one_price_for_each_model(inspection: RouterInspection) -> Iterator[str]:
    """Give a provider's model one price on every route, and yield a warning where the sources disagreed.

    Otherwise two equal routes would differ in cost by their price lists alone. BitRouter's price wins,
    since its records use it, and then that of the earlier route.
    """
    terms = inspection.terms
    first: dict[object, Target] = {}
    for route in [*terms.routed, *terms.routes]:
        for target in route.reach.targets:
            if target.rates and not target.subscription:
                first.setdefault(_identity(target), target)
    warned = set()

    def priced(target: Target) -> Target:
        chosen = first.get(_identity(target))
        if not chosen or chosen.rates == target.rates:
            return target
        if target.rates and target.rates[0] != chosen.rates[0]:
            warned.add((target.name, target.rates[0], chosen.rates[0]))
        if chosen.name in inspection.price_sources:
            inspection.price_sources[target.name] = inspection.price_sources[chosen.name]
        return target.model_copy(update={"rates": chosen.rates})

    for route in terms.routes:
        if route.api:
            route.reach = route.reach.with_each(priced)
    for name, other, used in sorted(warned, key=str):
        yield (
            f"The price lists disagree on {name}. Every route is costed at {describe.price(used)}, and none "
            f"at {describe.price(other)}. Give `prices` if you pay something else."
        )


def _identity(target: Target) -> object:
    return target.provider, pricing.family(target.model)
