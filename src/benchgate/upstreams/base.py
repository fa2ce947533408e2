"""What every upstream that is no BitRouter shares: an address, a key, and replies as the evidence."""

import re
import urllib.request
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import ClassVar
from urllib.parse import urlsplit

from benchgate.meter import listprices, wire
from benchgate.meter.peers import Peer
from benchgate.meter.pricing import Reach, Target
from benchgate.router import probe
from benchgate.router.terms import Api, Route
from benchgate.router.upstream import Connection, Start
from benchgate.util import secrets

API_PEER = Peer(is_router=False, free_paths=(wire.COUNT_TOKENS,))


@dataclass(frozen=True)
class Asked:
    """What a spec says of a route."""

    entry: str
    declared: list[str]
    """The models that its `routing` lists."""
    agents: Collection[str]


@dataclass(frozen=True)
class ApiUpstream(ABC):
    api: Api
    routes: list[Route]
    price_sources: dict[str, str] = field(default_factory=dict, compare=False)
    """For each target that `reachable` has given a price: where that came from."""

    peer: ClassVar[Peer]
    is_billed: ClassVar[bool] = False
    health_path: ClassVar[str | None] = None
    evidence: ClassVar[str] = (
        "Each reply names its model and counts its tokens, which the plan's prices cover."
    )

    uncovered: ClassVar[str | None] = None
    """What it may spend that the meter cannot hold."""

    @property
    def name(self) -> str:
        return self.api.name

    @property
    def url(self) -> str | None:
        return self.api.url

    @property
    def key(self) -> str | None:
        return self.api.key

    @property
    def has_evidence(self) -> bool:
        return self.is_billed or all(target.rates for route in self.routes for target in route.reach.serving)

    @property
    def native_agent(self) -> str | None:
        """The agent that its own maker ships, which runs here as it does with no address set."""
        return None

    @abstractmethod
    def reachable(self, asked: Asked) -> Reach:
        """Work out what an entry model can lead to. Nothing secret leaves this machine."""

    def at_list_price(self, target: Target) -> Target:
        """Give a target its provider's list price, if it has one, and note the source."""
        listed = listprices.of_model(target.provider or "", target.model)
        if not listed:
            return target
        self.price_sources[target.name] = listed.source
        context_tokens = target.context_tokens or listed.context_tokens
        return target.model_copy(update={"rates": listed.rates, "context_tokens": context_tokens})

    def describe(self) -> str:
        return f"{self.name} at {self.url}; key from {self.key or 'nowhere'}"

    def starts(self) -> list[str]:
        return []

    def check(self) -> None:  # noqa: B027
        """Make the checks that send the key to another machine, and so had to wait for the approval."""

    @contextmanager
    def start(self, start: Start) -> Iterator[dict[str, Connection]]:
        self.check()
        url = self.url or ""
        has_version = bool(re.search(r"/v\d\w*(/|$)", urlsplit(url).path))
        peer = replace(self.peer, url_has_version=has_version, proxy=proxy_for(url))
        key = self.key and secrets.resolve(self.key)
        health_path = None if peer.proxy else self.health_path
        yield {route.name: Connection(url, key, peer=peer, health_path=health_path) for route in self.routes}


def proxy_for(url: str) -> str | None:
    """Return the proxy that this machine's settings, such as HTTPS_PROXY, give for a URL."""
    parts = urlsplit(url)
    if probe.is_loopback(url) or urllib.request.proxy_bypass(parts.netloc):
        return None
    return urllib.request.getproxies().get(parts.scheme)
