"""A plan's routes, and what serves each: a BitRouter with its configs, or an API with no router between."""

from pathlib import Path
from typing import Literal, assert_never

from pydantic import BaseModel

from benchgate.meter.pricing import Reach
from benchgate.router.binary import LENIENT, Binary
from benchgate.router.config import Config
from benchgate.router.references import SIMULATED_URL
from benchgate.runs.plan import Plan, Terms, when_set
from benchgate.spec.fields import Protocol
from benchgate.util.trees import dig


class Routing(BaseModel):
    origin: str
    """Where it came from, in words."""
    path: str | None = None
    config: Config | None = None
    """None when the user only declared the models."""
    credentials: dict[str, str] = {}
    """For a router that we launch: each variable that it gets, and the reference that fills it."""
    logins: list[str] = []
    """For a router that we launch: the stored subscription logins that it may use."""
    host_secrets: dict[str, str] | None = when_set()
    """For a router on AWS: each variable that its host fills, and the secret that it reads for that."""

    @property
    def follows_sessions(self) -> bool:
        return bool(self.config and dig(self.config.main, "trajectory", "enabled"))


class Api(BaseModel, frozen=True):
    """A provider or a gateway that a route calls by itself."""

    kind: Literal["provider", "simulated", "litellm", "openrouter", "compatible"]
    """Other modules ask `upstreams.of`, and never compare this."""
    name: str
    url: str | None = None
    """Less its /v1."""
    key: str | None = None
    protocols: tuple[Protocol, ...] | None = when_set()


class Route(BaseModel):
    """An entry model at an upstream, which is either one of BitRouter's `routing` configs or an `api`."""

    name: str
    entry: str
    routing: str | None = when_set()
    """A key of `Routers.routings`."""
    reach: Reach
    api: Api | None = when_set()


class Routers(BaseModel):
    """Every route, the baseline first. The other fields describe the BitRouter of those that have one."""

    kind: Literal["existing", "local", "simulated", "aws"] | None = None
    """None where no route has one. Other modules ask `hosts.of`, and never compare this."""
    url: str | None = None
    key: str | None = None
    records: str | None = None
    decisions: Path | None = None
    restricted_to: list[str] = []
    version: str | None = None
    """None when it could not be attested."""
    stated_release: str | None = when_set()
    """What the spec says that an existing router runs."""
    binary: Binary | None = None
    config_path: str | None = None
    """Set when an existing router attested this config, as its executable sees the path."""
    routings: dict[str, Routing]
    routes: list[Route]

    @property
    def simulated(self) -> bool:
        """Whether the models are simulated. A plan never mixes such routes with paid ones."""
        return self.simulates_models or any(map(self.is_simulated, self.routes))

    def is_simulated(self, route: Route) -> bool:
        return route.api.kind == "simulated" if route.api else self.simulates_models

    @property
    def simulates_models(self) -> bool:
        """Whether the models behind BitRouter are simulated."""
        configs = (routing.config for routing in self.routings.values() if routing.config)
        return self.kind == "simulated" or any(SIMULATED_URL in config.variables for config in configs)

    @property
    def is_lenient(self) -> bool:
        return (self.version or self.stated_release) == LENIENT

    @property
    def has_records(self) -> bool:
        match self.kind:
            case "existing" | None:
                return self.records is not None
            case "local" | "simulated" | "aws":
                return True
            case _:
                assert_never(self.kind)

    @property
    def routed(self) -> list[Route]:
        """The routes that go through BitRouter."""
        return [route for route in self.routes if route.routing]

    def routing_of(self, route: Route) -> Routing:
        """Return the routing config of a route that goes through BitRouter."""
        assert route.routing, f"{route.name} has no router"
        return self.routings[route.routing]

    def routes_of(self, routing: str) -> list[Route]:
        return [route for route in self.routes if route.routing == routing]

    def route(self, name: str) -> Route:
        return next(route for route in self.routes if route.name == name)


class _Metering(Terms):
    metering: Literal["meter", "direct"] = "meter"
    routers: Routers | None = None


def routers_of(plan: Plan) -> Routers | None:
    """Read the routers of any workload's plan."""
    return _Metering.of(plan).routers


def spend_is_unseen(plan: Plan) -> bool:
    """Say whether the plan's calls pass by the meter, to a router whose records we cannot read."""
    terms = _Metering.of(plan)
    return terms.metering == "direct" and not (terms.routers and terms.routers.has_records)
