"""What a route reaches and how. Routes that are equal in this are the same route, whatever else differs."""

from benchgate.errors import BadInput
from benchgate.router import choices
from benchgate.router.config import Config
from benchgate.router.terms import Routers
from benchgate.util import files, trees
from benchgate.util.files import Json

_FOR_EVERY_ROUTE = (
    "inherit_defaults",
    "upstream",
    "registry",
    "plugins",
    "continuation",
    "checkers",
    "mcp",
    "mcp_servers",
    "skills",
)
_FOR_POLICIES = ("decision_model", "trajectory")


def of(routers: Routers, name: str) -> Json:
    route = routers.route(name)
    reached = route.model_dump(mode="json", include={"entry", "reach"}, exclude={"reach": {"helpers"}})
    if route.api:
        return reached | {"upstream": route.api.model_dump(mode="json", include={"kind", "name", "url"})}
    config = routers.routing_of(route).config
    return reached | {
        "routing config": config and files.digest(_in_use(config, route.entry))[:12],
        "router": routers.model_dump(mode="json", include={"kind", "url", "version"}),
    }


def digests(routers: Routers, name: str) -> dict[str, str]:
    """Digest a route's `config` and its `prices` apart."""
    leaves = [
        (trees.dotted(place), value, "rates" in place) for place, value in trees.leaves(of(routers, name))
    ]
    return {
        part: files.digest([leaf for leaf in leaves if leaf[2] == (part == "prices")])[:12]
        for part in ("config", "prices")
    }


def _in_use(config: Config, entry: str) -> object:
    """Return the parts of a config that shape an entry model's requests, or all of it if that is unknown."""
    try:
        own = choices.of(config, entry, None, {})
    except BadInput:
        return config.digest
    sections = (*_FOR_EVERY_ROUTE, *(_FOR_POLICIES if own.policy else ()))
    return [
        sorted([pick.targets, _less_prices(pick.settings)] for pick in own.picks),
        own.policy,
        own.policy and trees.dig(config.lock, "certificates") if own.has_decision_model else None,
        {name: config.main.get(name) for name in sections},
        *([config.withheld.digest] if config.withheld else []),
    ]


def _less_prices(settings: str) -> object:
    return trees.rewrite(
        files.parse(settings.encode()),
        lambda place, value: None if {"pricing", "pricing_by_protocol"} & set(place) else value,
    )
