"""Where an approved run puts its questions: each seat behind the meter, and each paid step journalled."""

from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from functools import cache
from typing import Self

from benchgate.errors import BadInput
from benchgate.halt import Halt
from benchgate.harbor import leftovers
from benchgate.meter.account import JobAccount
from benchgate.meter.peers import Peer
from benchgate.meter.pricing import Reach
from benchgate.meter.stops import OUTAGE_SECONDS
from benchgate.profiles import backends, sandbox, search
from benchgate.profiles.answer import Answer, TurnFailed
from benchgate.profiles.backends import PendingTurn
from benchgate.profiles.client import MeteredClient, client
from benchgate.profiles.journal import Journal
from benchgate.profiles.terms import ActorTerms
from benchgate.router import evidence
from benchgate.runs import approval
from benchgate.runs.folder import Run
from benchgate.session import smokes
from benchgate.session.execution import Execution
from benchgate.session.live import Session
from benchgate.simulator.provider import Script
from benchgate.util import secrets

SMOKE_PROMPT = "What is the capital of France?"
SMOKE_SECONDS = 180
SEARCH_ENTRY = "search"
"""What the ledger has as the entry model of a search or a fetch."""

_BACKENDS: dict[str, Callable[[PendingTurn, str], Answer]] = {
    "router": backends.by_router,
    "router-tools": backends.by_tool_loop,
    "research": backends.by_research,
    "bridge": backends.by_bridge,
    "sandbox": sandbox.by_sandbox,
}
_STILL_ANSWERED = ("Truncated", "OutOfTurns", "AgentTimeoutError")
"""Failures that prove a backend all the same."""


def prepare(execution: Execution, terms: ActorTerms, script: Script) -> Session:
    routes = {name: actor.route for name, actor in terms.seats.items() if actor.route}
    return Session(execution, terms.routers, routes, script=script)


def clean_up_after_crash(run: Run) -> None:
    """Remove the sandboxes of a killed run, and keep the router's last records."""
    leftovers.remove(run)
    with suppress(BadInput):
        evidence.keep(run, ActorTerms.of(approval.latest_plan(run)).routers)


class TurnRunner:
    """Safe to share between threads. Ask each key once."""

    def __init__(self, session: Session, terms: ActorTerms) -> None:
        self._session, self._terms = session, terms
        self._account = cache(self._open_account)

    def __enter__(self) -> Self:
        run = self._session.run
        with ExitStack() as stack:
            self._journal = stack.enter_context(closing(Journal(run, self._session.stop_signal)))
            self._client = stack.enter_context(client())
            leftovers.remove(run)
            stack.callback(leftovers.remove, run)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def ask(self, name: str, prompt: str, *, key: str, timeout_sec: float, phase: str = "run") -> Answer:
        """Return the seat's answer.

        For a `key` that an earlier process asked, its answer then, for nothing.

        Raises `TurnFailed` for an answer that did not complete, and `Halt` when the run must stop.
        """
        pending = self._pending(name, key, phase, timeout_sec)
        try:
            return pending.whole(_BACKENDS[pending.actor.backend](pending, prompt))
        except TurnFailed as failure:
            failure.answer = pending.whole(failure.answer)
            raise
        except Halt as halt:
            self._session.stop_signal.request(halt.cause, str(halt))
            raise

    def smoke(self) -> None:
        """Ask each actor that has not passed a smoke one small question, and search for each that may."""
        run, session = self._session.run, self._session
        session.progress.begin("Smoke")
        for name in smokes.still_needed(run, self._terms.seats):
            before = session.ledger.totals.requests
            failure = self._try(name, f"smoke-{len(approval.history(run))}/{name}")
            text = smokes.record(run, name, failure, session.ledger.totals.requests - before)
            if failure:
                raise Halt("smoke", text)

    def _try(self, name: str, key: str) -> str | None:
        pending = self._pending(name, f"{key}/service", "smoke", SMOKE_SECONDS)
        try:
            if pending.searcher:  # a model may never search, and a shot forgives a page that fails
                if not (hits := pending.search("search", search.query_of(SMOKE_PROMPT), 1)):
                    return f"`{pending.actor.search}` found nothing for `{SMOKE_PROMPT}`"
                if pending.actor.backend == "research" and pending.searcher[1].pages:
                    pending.fetch("page", hits[0]["url"])
            self.ask(name, SMOKE_PROMPT, key=key, timeout_sec=SMOKE_SECONDS, phase="smoke")
        except TurnFailed as failure:
            if failure.kind == "WrongModel":
                self._session.stop_signal.check()
            return None if failure.kind in _STILL_ANSWERED and not failure.fault else str(failure)
        except Halt as halt:
            if halt.cause not in ("router", "harness"):
                raise
            return str(halt)
        return None

    def _pending(self, name: str, key: str, phase: str, timeout_sec: float) -> PendingTurn:
        def line(*, searching: bool) -> MeteredClient:
            patience = OUTAGE_SECONDS if actor.route and phase == "run" and not searching else 0
            account = self._account(name, phase, searching)
            return MeteredClient(account, self._client, timeout_sec, connect_seconds=patience)

        actor, service = self._terms.seats[name], self._terms.search
        searcher = (line(searching=True), service) if actor.search and service else None
        return PendingTurn(actor, key, self._session, self._journal, line(searching=False), searcher)

    def _open_account(self, name: str, phase: str, searching: bool) -> JobAccount:
        actor, session = self._terms.seats[name], self._session
        if actor.route and not searching:
            return session.account(name, phase, "chat")
        service, peer, entry, reach = (
            (self._terms.search, "search service", SEARCH_ENTRY, Reach(chains=()))
            if searching
            else (self._terms.bridge, "bridge", actor.profile.model, actor.reach)
        )
        assert service and service.url
        key = service.key and secrets.resolve(service.key)
        return JobAccount(
            name,
            phase,
            entry,
            "chat",
            reach,
            service.url,
            key,
            session.ledger,
            session.stop_signal,
            peer=Peer(label=peer),
        )
