"""Every kind of upstream. `router/hosts.py` has the BitRouters, and this package the rest."""

from collections import defaultdict
from typing import assert_never

from benchgate.router import hosts
from benchgate.router.terms import Api, Route, Routers
from benchgate.router.upstream import Upstream
from benchgate.upstreams.compatible import Compatible


def of(routers: Routers, route: Route) -> Upstream:
    return _of_api(route.api, [route]) if route.api else hosts.of(routers)


def every(routers: Routers) -> list[Upstream]:
    """List a plan's upstreams, each once."""
    by_api: dict[Api, list[Route]] = defaultdict(list)
    for route in routers.routes:
        if route.api:
            by_api[route.api].append(route)
    result = [_of_api(api, routes) for api, routes in by_api.items()]
    return [hosts.of(routers), *result] if routers.routed else result


def starts(routers: Routers) -> list[str]:
    """Name the servers that a plan's upstreams run on this machine."""
    return list(dict.fromkeys(server for upstream in every(routers) for server in upstream.starts()))


def _of_api(api: Api, routes: list[Route]) -> Upstream:
    match api.kind:
        case "compatible":
            return Compatible(api, routes)
        case _:
            assert_never(api.kind)
