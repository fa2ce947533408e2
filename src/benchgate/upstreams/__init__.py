"""Every kind of upstream. `router/hosts.py` has the BitRouters, and this package the rest."""

from collections import defaultdict
from typing import assert_never

from benchgate.router import hosts
from benchgate.router.terms import Api, Route, Routers
from benchgate.router.upstream import Upstream
from benchgate.upstreams.base import ApiUpstream
from benchgate.upstreams.compatible import Compatible
from benchgate.upstreams.litellm import LiteLlm
from benchgate.upstreams.openrouter import OpenRouter
from benchgate.upstreams.providers import Provider, Simulated


def of(routers: Routers, route: Route) -> Upstream:
    return of_api(route.api, [route]) if route.api else hosts.of(routers)


def every(routers: Routers) -> list[Upstream]:
    """List a plan's upstreams, each once."""
    return [hosts.of(routers), *apis(routers)] if routers.routed else [*apis(routers)]


def apis(routers: Routers) -> list[ApiUpstream]:
    """List the upstreams that are no BitRouter."""
    by_api: dict[Api, list[Route]] = defaultdict(list)
    for route in routers.routes:
        if route.api:
            by_api[route.api].append(route)
    return [of_api(api, routes) for api, routes in by_api.items()]


def starts(routers: Routers) -> list[str]:
    """Name the servers that a plan's upstreams run on this machine."""
    return list(dict.fromkeys(server for upstream in every(routers) for server in upstream.starts()))


def of_api(api: Api, routes: list[Route]) -> ApiUpstream:
    match api.kind:
        case "provider":
            return Provider(api, routes)
        case "simulated":
            return Simulated(api, routes)
        case "litellm":
            return LiteLlm(api, routes)
        case "openrouter":
            return OpenRouter(api, routes)
        case "compatible":
            return Compatible(api, routes)
        case _:
            assert_never(api.kind)
