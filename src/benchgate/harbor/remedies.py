"""Find the one change to a spec and its routing config after which no agent's requests are refused."""

from collections.abc import Iterator, Sequence
from itertools import product

from benchgate.harbor import compatibility
from benchgate.harbor.compatibility import Client
from benchgate.meter.pricing import Target
from benchgate.router import hosts, lenient, lint, providers
from benchgate.router.binary import LENIENT
from benchgate.router.spec import Endpoint
from benchgate.router.terms import Route, Routers, Routing
from benchgate.util import trees
from benchgate.util.files import Json

_NO_REMEDY = "No setting of the router mends that. Choose another model, agent or `agent.protocol`."


def remedy(clients: Sequence[Client], routers: Routers, endpoint: Endpoint, editable: set[str]) -> str:
    """Write the remedy. `editable` has the keys of the routings that are the user's own files."""
    reached = {key: _targets(routers.routes_of(key)) for key in routers.routings}
    for changes_release, declares in product((False, True), repeat=2):
        if changes_release and not _can_change_release(routers):
            continue
        is_lenient = changes_release or routers.is_lenient
        targets = [
            _as_declared(target) if declares and key in editable else target
            for key in reached
            for target in reached[key]
        ]
        if all(compatibility.working_protocol(client, targets, lenient=is_lenient) for client in clients):
            steps = list(_release_steps(routers, endpoint)) if changes_release else []
            for key in sorted(editable) if declares else []:
                steps += _declaring(routers.routings[key], reached[key], clients, lenient=is_lenient)
            return "\n".join(steps)
    return _NO_REMEDY


def _targets(routes: list[Route]) -> list[Target]:
    return list(dict.fromkeys(target for route in routes for target in route.reach.serving))


def _can_change_release(routers: Routers) -> bool:
    host = hosts.of(routers)
    configs = [routing.config for routing in routers.routings.values() if routing.config]
    return (
        (host.is_on_this_machine or host.is_shared)
        and not routers.is_lenient
        and all(map(lenient.can_run, configs))
    )


def _release_steps(routers: Routers, endpoint: Endpoint) -> Iterator[str]:
    wanted: Json = {"url": endpoint.url} if endpoint.url else {"launch": "local"}
    wanted["release"] = LENIENT
    if endpoint.command and not endpoint.url:
        wanted["command"] = None
    lead = f"Run that release at {endpoint.url}, and add" if endpoint.url else "To use it, add"
    yield f"An earlier release serves these requests. {lenient.DROPS} {lead} this to the spec:"
    yield trees.as_snippet({"endpoint": wanted})
    yield from filter(None, map(lenient.lock_remedy, routers.routings.values()))


def _as_declared(target: Target) -> Target:
    """Return a target as it is once the config lists it, which overrules the catalog."""
    protocols = target.protocols
    if compatibility.needs_responses_for_tools(target) and "responses" in protocols:
        protocols = ("responses",)
    return target.model_copy(update={"capabilities": None, "protocols": protocols})


def _declaring(
    routing: Routing, targets: list[Target], clients: Sequence[Client], *, lenient: bool
) -> list[str]:
    """Declare the refused models. A provider that lists any model serves no other, so the rest come too."""
    assert routing.config
    refused = {
        target.provider
        for target, client in product(targets, clients)
        if target.provider and not compatibility.working_protocol(client, [target], lenient=lenient)
    }
    declared = {}
    for provider in sorted(refused):
        listed: list[Json] = trees.dig(routing.config.main, "providers", provider, "models") or []
        reached = [target for target in targets if target.provider == provider]
        models = [model for model in listed if not any(t.model in providers.names(model) for t in reached)]
        for target in reached:
            before = next((model for model in listed if target.model in providers.names(model)), {})
            models.append(_declaration(target) | before | {"api_protocol": _protocols(target)})
        declared[provider] = {"models": models}
    if not declared:
        return []
    lead = f"Add this to {routing.path}, and list there any other model that you use of the same provider:"
    return [lead, trees.as_snippet({"providers": declared})]


def _protocols(target: Target) -> list[str]:
    return [lint.WIRE_NAMES[name] for name in _as_declared(target).protocols if name in lint.WIRE_NAMES]


def _declaration(target: Target) -> Json:
    model: Json = {"id": target.model}
    if target.catalog_id:
        model = {"id": target.catalog_id, "provider_model_id": target.model}
    if target.capabilities is not None:
        model["capabilities"] = sorted({*target.capabilities, "tools"})
    if target.efforts:
        model["reasoning_effort"] = {"levels": list(target.efforts)}
    return model
