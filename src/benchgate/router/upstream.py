"""What a route's calls go to after the meter: a BitRouter, a provider, or another gateway."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Protocol

from benchgate.meter.peers import ROUTER, Peer
from benchgate.router import probe
from benchgate.router.terms import Route
from benchgate.runs.approval import Approval
from benchgate.simulator.provider import Script
from benchgate.util import processes


@dataclass(frozen=True)
class Connection:
    """Where one route's calls go, once its upstream has started."""

    url: str
    key: str | None = field(repr=False)
    child: processes.Child | None = None
    restart: Callable[[], processes.Child] | None = None
    """Starts a launched router again, at the same address and with the same keys."""
    sign: Callable[[], str] | None = None
    """Makes a key of a new user for this route. Set for a launched router that follows sessions."""
    peer: Peer = ROUTER
    health_path: str | None = "/health"
    """Where to ask, at no cost, whether it is up. None where only its answers to calls can tell."""

    def is_up(self) -> bool:
        return self.health_path is None or probe.is_up(self.url, self.health_path)


@dataclass(frozen=True)
class Start:
    """All that an upstream may need in order to start."""

    approval: Approval
    listen: str = "127.0.0.1"
    """The address of a server that benchgate starts."""
    hold: list[int] = field(default_factory=list)
    """The locks that every child inherits."""
    deployed: Mapping[str, Connection] | None = None
    """Each route's router on AWS, which `infra/` has brought up."""
    script: Script | None = None
    """Answers for the models that are simulated."""


class Upstream(Protocol):
    """One server, with the routes that use it. Each route's `reach` says which models it can lead to."""

    @property
    def routes(self) -> list[Route]: ...

    @property
    def name(self) -> str:
        """What a report calls it, where two routes differ in their upstreams."""

    @property
    def url(self) -> str | None:
        """Its address, unless benchgate chooses one when it starts."""

    @property
    def key(self) -> str | None:
        """The reference to its key, unless benchgate makes one."""

    @property
    def has_evidence(self) -> bool:
        """Whether it shows which model served each call, and at what cost. A saving needs both."""

    @property
    def is_billed(self) -> bool:
        """Whether its costs are what it charged, and not tokens at a list price."""

    def starts(self) -> list[str]:
        """Name the servers that `start` runs on this machine, for the plan."""

    def start(self, start: Start) -> AbstractContextManager[dict[str, Connection]]:
        """Bring it up, check it against the plan, and yield the connection of each of its routes."""
