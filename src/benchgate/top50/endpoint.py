"""Resolve the model and its endpoint: a provider's own API, a plain gateway, or a BitRouter."""

from dataclasses import dataclass
from urllib.parse import urlsplit

from benchgate.errors import BadInput, Problems
from benchgate.meter.pricing import Reach, Target
from benchgate.router import describe, inspect, prices, probe
from benchgate.router import spec as router_spec
from benchgate.router.spec import Routed
from benchgate.router.terms import Api, Route, Routers
from benchgate.runs.plan import Row
from benchgate.top50.spec import Top50Spec
from benchgate.top50.terms import JOB, Model, Top50Terms
from benchgate.upstreams.providers import KNOWN, Known
from benchgate.util import secrets

PROVIDERS = KNOWN | {
    "gemini": Known("", "GEMINI_API_KEY"),
    "openrouter": Known("https://openrouter.ai/api", "OPENROUTER_API_KEY"),
    "together_ai": Known("https://api.together.xyz", "TOGETHERAI_API_KEY"),
}
"""By LiteLLM's prefix. One has no URL where the meter cannot relay its protocol."""

_DIRECT = "Say `metering: direct`, which gives up the ceiling, or go through a BitRouter."


@dataclass
class EndpointInspection:
    model: Model
    router: inspect.RouterInspection
    rows: list[Row]
    warnings: list[str]


def resolve(spec: Top50Spec) -> EndpointInspection:
    if getattr(spec.endpoint, "provider", None):  # a block leaves a plain BitRouter endpoint here
        return _standard(spec)
    entry = spec.model.removeprefix("openai/")
    if api_base := getattr(spec.endpoint, "api_base", None):
        return _gateway(spec, entry, api_base)
    routed = Routed(workload=spec.workload, endpoint=spec.endpoint, prices=spec.prices)
    routed.routes = {JOB: router_spec.Route(model=entry)}
    if spec.routing or spec.endpoint.launch == "simulated":
        routed.routing = spec.routing or router_spec.Routing(declared=[entry])
    try:
        router = inspect.inspect(routed)
    except BadInput as error:
        if spec.endpoint.url and not spec.routing:
            hint = "If the endpoint is not a BitRouter, give its address as `api_base` in place of `url`."
            raise BadInput("\n".join([*getattr(error, "problems", [str(error)]), hint])) from None
        raise
    rows = [row for row in describe.rows(router.terms, router) if row.key not in ("route", "evidence")]
    warnings = [*describe.warnings(router.terms, router), *inspect.unused_prices(routed, router.terms)]
    model = Model(name=f"openai/{entry}", protocol=spec.protocol or "chat")
    return EndpointInspection(model, router, rows, warnings)


def _standard(spec: Top50Spec) -> EndpointInspection:
    prefix, _, entry = spec.model.partition("/")
    if not entry:
        raise BadInput("With a standard endpoint, `model` starts with its provider, as in openai/gpt-5.4.")
    problems, known = Problems(), PROVIDERS.get(prefix)
    url = known.url if known and known.url else None
    if not url and spec.metering == "meter":
        relayed = ", ".join(sorted(name for name, provider in PROVIDERS.items() if provider.url))
        problems.append(f"The meter cannot relay `{prefix}`, only {relayed}. {_DIRECT}")
    if not (key := spec.endpoint.key or (f"env:{known.key}" if known else None)):
        problems.append(
            f"Say where the key for `{prefix}` is: `endpoint: {{provider: standard, key: env:NAME}}`."
        )
    usual = known.protocols[0] if known else "chat"
    model = Model(name=spec.model, protocol=spec.protocol or usual, provider=True)
    where = f"the standard one of {prefix}" + (f", {url}" if url else "")
    return _plain(spec, model, entry, _api(url, key), where, problems)


def _gateway(spec: Top50Spec, entry: str, api_base: str) -> EndpointInspection:
    problems, parts = Problems(), urlsplit(api_base)
    shown = f"{parts.scheme}://{parts.netloc}" + (parts.path if parts.path in ("", "/v1") else "/[redacted]")
    with problems.collecting():
        if parts.scheme == "http" and probe.exposure(api_base) == "public":
            problems.append(f"{shown} is public and has no TLS, so its key would travel in clear. Use https.")
    if spec.metering == "meter" and not api_base.endswith("/v1"):
        problems.append(f"The meter relays only to an `api_base` that ends in /v1. Add that. Or: {_DIRECT}")
    model = Model(name=f"openai/{entry}", protocol=spec.protocol or "chat", provider=True, api_base=api_base)
    api = _api(api_base.removesuffix("/v1"), spec.endpoint.key)
    return _plain(spec, model, entry, api, f"{shown}, OpenAI-compatible", problems)


def _plain(
    spec: Top50Spec, model: Model, entry: str, api: Api, where: str, problems: Problems
) -> EndpointInspection:
    """Describe an endpoint that is no BitRouter."""
    if spec.routing:
        problems.append("`routing` is for a BitRouter endpoint. Remove it, or give the router as `url`.")
    if api.key:
        with problems.collecting():
            secrets.resolve(api.key)
    problems.check()
    target = Target(model=entry, wire_name=model.name, credential=api.key)
    reach = prices.applied(Reach(chains=((target,),)), spec.prices)
    route = Route(name=JOB, entry=entry, reach=reach, api=api)
    routers = Routers(routings={}, routes=[route])
    rows = [
        Row("endpoint", "Endpoint", f"{where}; key from {api.key or 'nowhere'}"),
        Row("routing", "Models", describe.model(reach.targets[0])),
    ]
    unused = (name for name in spec.prices if not target.is_called(name))
    warnings = [f"`prices` has `{name}`, which is not the model." for name in unused]
    return EndpointInspection(model, inspect.RouterInspection(routers), rows, warnings)


def _api(url: str | None, key: str | None) -> Api:
    return Api(kind="compatible", name="endpoint", url=url, key=key)


def upgraded(terms: Top50Terms) -> Top50Terms:
    """Restate the terms of a release before 0.4, which stored an endpoint that is no BitRouter as one."""
    route = terms.routers.route(JOB)
    if route.api or not terms.model.provider:
        return terms
    api = _api(terms.routers.url, terms.routers.key)
    route = Route(name=JOB, entry=route.entry, reach=route.reach, api=api)
    return terms.model_copy(update={"routers": Routers(routings={}, routes=[route])})
