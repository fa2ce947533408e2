"""Resolve a spec's routes, whether they go through BitRouter or to a provider or a gateway."""

from benchgate.benchmark.spec import HarborSpec, Side
from benchgate.errors import Problems
from benchgate.router import inspect as routers
from benchgate.router.inspect import RouterInspection
from benchgate.router.terms import Route, Routers
from benchgate.upstreams import inspect as apis
from benchgate.upstreams.base import Asked


def inspect(spec: HarborSpec) -> RouterInspection:
    """Inspect the upstream of each route that runs. BitRouter is looked for only if a route uses it."""
    problems = Problems()
    running = {name: side for name, side in spec.routes.items() if side.model}
    routed = spec.routed
    result = RouterInspection(Routers(routings={}, routes=[]))
    if routed or not running:
        with problems.collecting():
            result = routers.inspect(spec.model_copy(update={"routes": routed}))
    for name, side in running.items():
        if name not in routed:
            with problems.collecting():
                result.terms.routes.append(_direct(spec, name, side, result.price_sources))
    problems.check()
    if running:
        result.terms.routes.sort(key=lambda route: list(running).index(route.name))
    return result


def _direct(spec: HarborSpec, name: str, side: Side, price_sources: dict[str, str]) -> Route:
    endpoint = spec.api_of(side)
    assert endpoint
    routing = side.routing if side.endpoint else side.routing or spec.routing
    agents = [side.agent] if side.agent else spec.agent
    asked = Asked(side.model, routing.declared if routing else [], [agent.name for agent in agents])
    return apis.route(name, apis.api_of(endpoint), asked, spec.prices, price_sources)


def mixed_money(terms: Routers) -> list[str]:
    """Refuse simulated routes beside paid ones, since a plan's dollars are all real or all simulated."""
    simulated = [route.name for route in terms.routes if terms.is_simulated(route)]
    paid = [route.name for route in terms.routes if route.name not in simulated]
    if simulated and paid:
        return [
            f"The models of {simulated[0]} are simulated, and {paid[0]} costs real money. Run them apart."
        ]
    return []
