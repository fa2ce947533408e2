"""Top50's endpoint: any server that speaks a protocol, of which we know nothing else."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from benchgate.meter.peers import Peer
from benchgate.router.terms import Api, Route
from benchgate.router.upstream import Connection, Start
from benchgate.util import secrets

PEER = Peer(label="endpoint", is_router=False, messages_key_header="x-api-key", names_models_freely=True)


@dataclass(frozen=True)
class Compatible:
    api: Api
    routes: list[Route]
    has_evidence = False

    @property
    def name(self) -> str:
        return self.api.name

    @property
    def url(self) -> str | None:
        return self.api.url

    @property
    def key(self) -> str | None:
        return self.api.key

    def starts(self) -> list[str]:
        return []

    @contextmanager
    def start(self, start: Start) -> Iterator[dict[str, Connection]]:
        key = self.key and secrets.resolve(self.key)
        connection = Connection(self.url or "", key, peer=PEER, health_path=None)
        yield {route.name: connection for route in self.routes}
