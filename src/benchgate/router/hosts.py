"""The BitRouters that a route can go through: one that we launch, the user's own, one on AWS, a stand-in."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import ClassVar, assert_never
from urllib.parse import urlsplit

from benchgate.errors import BadInput, Problems
from benchgate.halt import Halt
from benchgate.meter.pricing import Target
from benchgate.router import binary, credentials, launch, probe, reach, records, release
from benchgate.router.binary import Binary
from benchgate.router.config import Config
from benchgate.router.spec import Endpoint
from benchgate.router.terms import Route, Routers, Routing
from benchgate.router.upstream import Connection, Start
from benchgate.runs.folder import Run
from benchgate.runs.installs import Install
from benchgate.simulator.server import Simulator
from benchgate.util import secrets
from benchgate.util.markup import count

UNVERIFIED = "unverified"
NOT_STARTED = "started after approval"

type KeyCheck = Callable[[str, str | None], bool]
"""Says whether the router will have a key for a provider, given its name and its key's variable."""


@dataclass(kw_only=True)
class Found:
    """What inspecting a router's endpoint shows besides the terms."""

    program: Binary | None = None
    """The executable that can check its configs."""
    installs: list[Install] = field(default_factory=list)
    health: str = NOT_STARTED


class BitRouter(ABC):
    """The `Upstream` of every route that has a routing config."""

    launched_by: ClassVar[str | None] = None
    """For a router that benchgate starts from the config: the setting that asks for that."""
    is_shared: ClassVar[bool] = False
    """Whether it runs without us, so that others may call it and change its config."""
    is_real: ClassVar[bool] = True
    is_on_this_machine: ClassVar[bool] = False
    """Whether benchgate runs its executable here, and so can write configs for it."""
    records_file: ClassVar[str]
    """For a router that benchgate starts: the name of its records in the run's folder."""

    def __init__(self, terms: Routers) -> None:
        self.terms = terms

    @property
    def routes(self) -> list[Route]:
        return self.terms.routed

    @property
    def name(self) -> str:
        return f"BitRouter {self.terms.version or ''}".strip()

    @property
    def url(self) -> str | None:
        return self.terms.url

    @property
    def key(self) -> str | None:
        return self.terms.key

    @property
    def has_evidence(self) -> bool:
        return self.terms.has_records

    @property
    def is_billed(self) -> bool:
        return all(target.provider == "openrouter" for route in self.routes for target in route.reach.serving)

    @abstractmethod
    def inspect(self, endpoint: Endpoint, found: Found, problems: Problems) -> None:
        """Check the endpoint, put its release and its executable in the terms, and the rest in `found`."""

    @abstractmethod
    def describe(self, health: str) -> str: ...

    @abstractmethod
    def _connect(self, stack: ExitStack, start: Start, routing: str) -> dict[str, Connection]:
        """Start the router of one routing config."""

    def record_source(self, run: Run, routing: str) -> str | None:
        path = run.router / routing / self.records_file
        return str(path) if path.exists() else None

    def grant(self, routing: Routing, targets: list[Target], endpoint: Endpoint) -> None:  # noqa: B027
        """Put in `routing` the keys that the router is to be given."""

    def key_check(self, endpoint: Endpoint, source: Config, live: reach.LiveChains) -> KeyCheck:
        return lambda _, variable: variable in endpoint.credentials

    def starts(self) -> list[str]:
        return []

    @contextmanager
    def start(self, start: Start) -> Iterator[dict[str, Connection]]:
        connections: dict[str, Connection] = {}
        with ExitStack() as stack:
            for key, routing in self.terms.routings.items():
                folder = start.approval.run.router / key
                folder.mkdir(parents=True, exist_ok=True)
                if routing.config:
                    routing.config.write(folder)
                connections |= self._connect(stack, start, key)
            yield connections


class Launched(BitRouter):
    launched_by = "launch: local"
    is_on_this_machine = True
    records_file = "bitrouter.db"

    def inspect(self, endpoint: Endpoint, found: Found, problems: Problems) -> None:
        with problems.collecting():
            found.program = binary.find(endpoint.command, endpoint.release)
            self.terms.binary = found.program
            if found.program:
                self.terms.version = found.program.version
            else:
                self.terms.version = endpoint.release or binary.PINNED
                found.installs.append(binary.install(self.terms.version))

    def describe(self, health: str) -> str:
        program = self.terms.binary
        source = f"{program.command[0]}, {program.source}" if program else "to be installed"
        return f"a private {self.name} ({source}), with authentication on and a frozen catalog"

    def grant(self, routing: Routing, targets: list[Target], endpoint: Endpoint) -> None:
        credentials.grant_locally(routing, targets, endpoint)

    def key_check(self, endpoint: Endpoint, source: Config, live: reach.LiveChains) -> KeyCheck:
        given = {*endpoint.credentials, *os.environ}
        return lambda _, variable: variable in given

    def starts(self) -> list[str]:
        routers = count(len(self.terms.routings), "BitRouter")
        return [routers, "the simulated provider"] if self.terms.simulates_models else [routers]

    def _connect(self, stack: ExitStack, start: Start, routing: str) -> dict[str, Connection]:
        return launch.launch(stack, start, self.terms, routing)


class Running(BitRouter):
    """The user's own router."""

    is_shared = True

    @property
    def name(self) -> str:
        return urlsplit(self.url or "").netloc.lower()

    def inspect(self, endpoint: Endpoint, found: Found, problems: Problems) -> None:
        if endpoint.url:
            self.terms.stated_release = endpoint.release
            with problems.collecting():
                probe.check_not_cloud(endpoint.url)
                scope = probe.exposure(endpoint.url)
                probe.check_exposure(endpoint.url, scope, endpoint.restricted_to, bool(endpoint.key))
                found.health = probe.health(endpoint.url, endpoint.key, remote=scope != "loopback")
        if endpoint.records and records.is_local(endpoint.records):
            with problems.collecting():
                records.fetch(endpoint.records, ids=[])
        with problems.collecting():
            found.program = binary.find(endpoint.command, endpoint.release)

    def describe(self, health: str) -> str:
        terms = self.terms
        if terms.binary:
            attested = f"BitRouter {terms.version}, attested by {' '.join(terms.binary.command)}"
        elif terms.stated_release:
            attested = f"version and config {UNVERIFIED}, said to be {terms.stated_release}"
        else:
            attested = f"version and config {UNVERIFIED}"
        text = f"{terms.url} ({health}); {attested}; key from {terms.key or 'nowhere'}"
        if terms.restricted_to:
            text += f"; sources said to be restricted to {', '.join(terms.restricted_to)}"
        return text

    def key_check(self, endpoint: Endpoint, source: Config, live: reach.LiveChains) -> KeyCheck:
        keyed = {provider for chain in live for provider, _ in chain} or source.main.get("providers") or ()
        return lambda provider, _: provider in keyed

    def record_source(self, run: Run, routing: str) -> str | None:
        return self.terms.records

    def _connect(self, stack: ExitStack, start: Start, routing: str) -> dict[str, Connection]:
        assert self.url
        self.check()
        connection = Connection(self.url, self.key and secrets.resolve(self.key))
        return {route.name: connection for route in self.terms.routes_of(routing)}

    def check(self) -> None:
        """Make the checks that send a secret to another machine, and so had to wait for the approval."""
        terms = self.terms
        assert terms.url
        if not probe.is_up(terms.url):
            raise Halt(
                "smoke", f"Nothing answers at {terms.url}. Start the router, or correct `endpoint.url`."
            )
        try:
            if terms.key and not probe.is_loopback(terms.url):
                probe.check_key(terms.url, terms.key)
            if terms.records and not records.is_local(terms.records):
                records.fetch(terms.records, ids=[])
        except BadInput as error:
            raise Halt("smoke", f"Nothing was spent. {error}") from None


class OnAws(BitRouter):
    launched_by = "endpoint.aws"
    records_file = launch.MIRROR

    def inspect(self, endpoint: Endpoint, found: Found, problems: Problems) -> None:
        assert endpoint.aws
        program = None
        with problems.collecting():
            program = binary.find(endpoint.command, endpoint.release)
        self.terms.version = release.pinned(endpoint.aws.release).version
        if program and program.version == self.terms.version:  # no other release can check the config
            self.terms.binary = program
            found.program = program

    def describe(self, health: str) -> str:
        checked = (
            "here too" if self.terms.binary else "by the host alone, since this machine lacks that release"
        )
        return (
            f"{self.name} on AWS, with authentication on and a frozen catalog; "
            f"its config is checked {checked}"
        )

    def grant(self, routing: Routing, targets: list[Target], endpoint: Endpoint) -> None:
        credentials.grant_on_aws(routing, targets, endpoint)

    def _connect(self, stack: ExitStack, start: Start, routing: str) -> dict[str, Connection]:
        if not start.deployed:
            raise BadInput("This command cannot deploy on AWS. Use `benchgate run`, or another endpoint.")
        return {route.name: start.deployed[route.name] for route in self.terms.routes_of(routing)}


class StandIn(BitRouter):
    """The simulator, playing both the router and its providers."""

    is_real = False
    records_file = "simulated.jsonl"

    @property
    def name(self) -> str:
        return "the simulator"

    def inspect(self, endpoint: Endpoint, found: Found, problems: Problems) -> None:
        """It has no endpoint to check."""

    def describe(self, health: str) -> str:
        return "a simulated stand-in for BitRouter, on this machine"

    def starts(self) -> list[str]:
        return ["the stand-in router"]

    def _connect(self, stack: ExitStack, start: Start, routing: str) -> dict[str, Connection]:
        routes = self.terms.routes_of(routing)
        chains = {route.entry: route.reach.chains[0] for route in routes}
        path = start.approval.run.router / routing / self.records_file
        server = Simulator(start.listen, chains=chains, records=path, script=start.script)
        stack.enter_context(server)
        return {route.name: Connection(server.url, None) for route in routes}


def of(terms: Routers) -> BitRouter:
    """Return the plan's BitRouter. If the plan has none, it is one with no routes, which starts nothing."""
    match terms.kind:
        case "local":
            return Launched(terms)
        case "existing" | None:
            return Running(terms)
        case "aws":
            return OnAws(terms)
        case "simulated":
            return StandIn(terms)
        case _:
            assert_never(terms.kind)
