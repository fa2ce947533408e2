"""The router's part of a plan's terms."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from benchgate.meter.pricing import Reach
from benchgate.router.binary import LENIENT, Binary
from benchgate.router.config import SIMULATED_URL, Config
from benchgate.runs.plan import Plan, Terms, when_set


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


class Route(BaseModel):
    name: str
    entry: str
    routing: str
    """A key of `Routers.routings`."""
    reach: Reach


class Routers(BaseModel):
    kind: Literal["existing", "local", "simulated", "aws"]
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
        configs = (routing.config for routing in self.routings.values() if routing.config)
        return self.kind == "simulated" or any(SIMULATED_URL in config.variables for config in configs)

    @property
    def is_lenient(self) -> bool:
        return (self.version or self.stated_release) == LENIENT

    @property
    def has_records(self) -> bool:
        return self.kind != "existing" or self.records is not None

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
