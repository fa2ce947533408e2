"""One job's account with the meter: what its token may do, and how its calls are booked."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from secrets import token_urlsafe
from typing import Unpack

from benchgate.halt import StopSignal
from benchgate.meter import booking, pricing, refusals, wire
from benchgate.meter.ledger import Call, Fault, Ledger, OverBudget, Settlement
from benchgate.meter.peers import ROUTER, Peer
from benchgate.meter.pricing import Bounds, Pass, Reach, Usage
from benchgate.meter.stops import Stops, is_billing, is_fault, is_routers_own, is_transient
from benchgate.meter.trial_keys import TrialKeys
from benchgate.util import money, secrets

TIMEOUTS = (408, 504, 524)
"""Statuses after which the provider may still have done, and billed, the work."""
SLOW_FAILURE_MS = 30_000
"""A provider refuses at once. A server error that took this long is a connection lost during the work."""
SMOKE_RETRIES = 30
"""How many requests that failed at no cost a smoke may send beyond its limit. Agents retry up to 30 times."""
BYTES_PER_TOKEN = 4
"""Until a session's own requests have shown how they are counted."""
SESSIONS_KEPT = 64
"""How many sessions' last requests are kept, to bound a call that is cut."""


@dataclass(frozen=True, slots=True)
class Request:
    """What an agent sent."""

    raw: bytes
    bounds: Bounds
    streamed: bool


@dataclass(frozen=True, kw_only=True)
class AccountSettings:
    """How the meter treats one job's client."""

    request_limit: int | None = None
    """Set for a smoke, which also stops at the first sign of a wrong setting."""
    spend_limit: int | None = None
    """For a smoke: the micro-dollars after which it gets no further call."""
    blip_seconds: float | None = None
    """Set where the client retries for a while: how long failures may last before they are an outage."""
    client_retries: bool = False
    """The client retries without end, so an upstream that fails or is away does not stop the run."""
    hold_on_stop: bool = True
    """Whether a call that meets a stopping run waits for the end, so that no harness scores the refusal."""
    stop_status: int = 403
    """The status for a call that meets a stopping run: one that the harness will not try again."""
    session: str | None = None
    """Set to file every call under this session, whatever its headers say."""


@dataclass(frozen=True)
class JobAccount:
    """The record of one job's paid calls, for both the relay and the profiles' client.

    A call takes four steps: `new_call`, `reserve`, `sync`, and then one of `unsent`, `unreachable`,
    `rejected` and `answered`.
    """

    job: str
    phase: str
    entry: str
    protocol: str
    reach: Reach
    upstream: str
    key: str | None = field(repr=False)
    ledger: Ledger
    stop_signal: StopSignal
    on_settled: Callable[[Call], None] = lambda _: None
    settings: AccountSettings = AccountSettings()
    trial_keys: TrialKeys | None = None
    """Where it is set, a relayed call that names its session uses one of these in place of `key`."""
    peer: Peer = ROUTER
    token: str = field(default_factory=lambda: secrets.remember(f"bgm_{token_urlsafe(24)}"), repr=False)

    _made: Counter[str] = field(default_factory=Counter, init=False, repr=False)
    _last: dict[str | None, tuple[bytes, Usage]] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def stops(self) -> Stops:
        subscription = any(target.subscription for target in self.reach.serving)
        own = self.settings
        return Stops(
            self.job,
            self.stop_signal,
            self.peer.label,
            self.upstream,
            own.client_retries,
            subscription,
            own.blip_seconds,
        )

    @property
    def calls_made(self) -> int:
        return self._made["calls"]

    def refuse(self, reason: str, *, outage: bool = False) -> None:
        """Note a request that the plan does not allow. In a smoke, that is the answer."""
        if self.settings.request_limit is not None:
            text = f"The smoke of {self.job} failed: {reason}."
            self.stop_signal.request("smoke", text, detail=reason, outage=outage)

    def reach_of(self, model: str) -> Reach:
        """Return what a request for this model can lead to. It is the entry model or a helper."""
        return self.reach if model == self.entry else self.reach.helper(model) or self.reach

    def new_call(
        self, tokens: int, cost: int, session: str | None, *, offered_tools: bool, model: str | None = None
    ) -> Call:
        """Make a call at its worst case, not yet reserved. `model` is by default the entry model."""
        limit = self.settings.request_limit
        self._made["calls"] += 1
        if limit is not None and self.calls_made - min(self.stops.forgiven, SMOKE_RETRIES) > limit:
            remedy = self.stops.last_failure or "raise `smoke.requests` if the agent needs more"
            is_outage = self.stops.forgiven > SMOKE_RETRIES and self.stops.is_failing
            self.refuse(f"it passed its limit of {limit} requests ({remedy})", outage=is_outage)
        if (most := self.settings.spend_limit) is not None and self._made["spend"] > most:
            self.refuse(f"it spent more than its {money.show(most)}, a share of the ceiling")
        session = self.settings.session or session
        return Call(self.job, self.phase, model or self.entry, cost, tokens, session, offered_tools)

    def reserve(self, call: Call, *, wait: bool = False) -> Call | None:
        """Admit the call. None means that the run is stopping, perhaps because of this call.

        Only a caller that no clock is scoring may `wait` for room under the ceiling.
        """
        while wait and self.ledger.depends_on_records(call):
            time.sleep(0.02)
        if self.stop_signal.halt:
            return None
        try:
            self.ledger.reserve(call, waiting=lambda: wait and not self.stop_signal.halt)
        except OverBudget as refusal:
            self.stop_signal.request("ceiling", f"{refusal} It might have cost {money.show(call.reserved)}.")
            return None
        except OSError as error:
            self.disk_failed(error)
            return None
        if wait and self.stop_signal.halt:
            self.unsent(call, "the run stopped while it waited", "ours")
            return None
        return call

    def sync(self) -> bool:
        """Put the reservations on disk. If that fails, the run stops, and the call must be `unsent`."""
        try:
            self.ledger.sync()
        except OSError as error:
            self.disk_failed(error)
            return False
        return True

    def disk_failed(self, error: OSError) -> None:
        self.stop_signal.request("disk", f"Cannot write {self.ledger.path}: {error.strerror}.")

    def unsent(
        self, call: Call, reason: str = "the ledger could not be synced", fault: Fault = "ours"
    ) -> Call:
        return self.settle(call, kind="released", cost=0, error=reason, fault=fault)

    def unreachable(self, call: Call, reason: str) -> Call:
        call = self.unsent(call, reason, "route")
        if self.stops.blip_seconds is None:
            self.refuse(f"nothing answers at {self.upstream} ({reason})")
        self.stops.unreachable(reason)
        return call

    def rejected(self, call: Call, status: int, text: str, retry_after: str | None, latency_ms: int) -> Call:
        """Settle a call that the upstream answered with an error, before any output."""
        answer = f"status {status}: {secrets.redact(' '.join(text.split()))[:300]}"
        broke = self.peer.lost_call and self.peer.lost_call.search(text)
        lost = status >= 500 and (latency_ms >= SLOW_FAILURE_MS or is_routers_own(text) or bool(broke))
        billable = status in TIMEOUTS or lost or self.reach.may_have_dropped_a_hop(latency_ms)
        call = self.settle(
            call,
            kind="unknown" if billable else "released",
            cost=None if billable else 0,
            status=status,
            error=answer,
            fault="route" if is_fault(status, text) else None,
            latency_ms=latency_ms,
        )
        if not is_transient(status) or refusals.refusal_in(text):
            self.refuse(f"the {self.peer.label} answered {answer}")
        self.stops.rejected(status, text, answer, retry_after, call.session)
        return call

    def answered(
        self,
        call: Call,
        reply: wire.Reply,
        status: int | None,
        cut: str | None,
        latency_ms: int,
        request: Request | None = None,
    ) -> Call:
        """Settle a call that left and is over. `cut` says who broke it off: the `client` or the `router`."""
        served, provider = self._served(call, reply)
        error, failed = self._failure(call, reply, cut, request)
        timed = replace(call, latency_ms=latency_ms, served=served, provider=provider)
        outcome = self._priced(timed, reply, request, cut)
        outcome |= {
            "served": served,
            "provider": provider,
            "status": status,
            "latency_ms": latency_ms,
            "called_tool": reply.called_tool,
            "error": error,
            "fault": "route" if failed else None,
        }
        call = self.settle(call, **outcome)
        for model in self._unapproved(call, reply):
            self.stop_signal.request(
                "policy", f"`{model}` served {self.job}, and is not among the approved models."
            )
        if failed:
            self.stops.failed(error or "", call.session)
        elif error and not cut:
            self.refuse(f"the {self.peer.label} answered {error}")
        elif not cut:
            self.stops.succeeded(latency_ms / 1000)
        return call

    def _served(self, call: Call, reply: wire.Reply) -> tuple[str | None, str | None]:
        """Return the model that the reply names, and its provider where the reply is the evidence of that."""
        if self.peer.is_router or self.peer.names_models_freely:
            is_alias = reply.model == self.entry and not self.reach.matching(self.entry)
            return None if is_alias else reply.model, None
        model = reply.headers.get(self.peer.model_header) if self.peer.model_header else reply.model
        target = model and pricing.named(model, [*self.reach_of(call.entry).targets, *self.reach.targets])
        if target:
            return target.model, target.provider
        return model if model != call.entry else None, None

    def _unapproved(self, call: Call, reply: wire.Reply) -> list[str]:
        if self.peer.names_models_freely:
            return []
        passes = [one.model for one in self._passes(reply) if one.model]
        unapproved = [model for model in passes if not self.reach.matching(model)]
        if call.served and not (self.reach.matching(call.served) if self.peer.is_router else call.provider):
            unapproved.insert(0, call.served)
        return unapproved

    def _passes(self, reply: wire.Reply) -> list[Pass]:
        """Return the reply's passes, with the plan's name for each snapshot that a provider names."""
        if self.peer.is_router:
            return reply.passes
        targets = [one.model and pricing.named(one.model, self.reach.targets) for one in reply.passes]
        return [
            Pass(one.usage, target.model) if target else one
            for one, target in zip(reply.passes, targets, strict=True)
        ]

    def _failure(
        self, call: Call, reply: wire.Reply, cut: str | None, request: Request | None
    ) -> tuple[str | None, bool]:
        """Say what went wrong with a call, if anything did, and whether the route is to blame."""
        if reply.error:
            error = secrets.redact(reply.error)
            if request and self._overflowed(error, call.session, request.raw):
                error += f", where {refusals.CONTEXT_IS_FULL}"
            return error, is_billing(None, error) or not refusals.refusal_in(error)
        if reply.usage or not cut:
            return None, False
        silence = time.monotonic() - reply.heard_at
        if cut == "client" and self.stops.went_unanswered(call.session, silence):
            return f"no answer in {silence:.0f} s", True
        return f"cut off by the {cut}", cut == "router"

    def _overflowed(self, error: str, session: str | None, raw: bytes) -> bool:
        bytes_per_token: float = BYTES_PER_TOKEN
        if last := self._last.get(session):
            bytes_per_token = len(last[0]) / last[1].prompt
        context = min(filter(None, (target.context_tokens for target in self.reach.serving)), default=None)
        return refusals.hides_a_full_context(error, round(len(raw) / bytes_per_token), context)

    def _priced(self, call: Call, reply: wire.Reply, request: Request | None, cut: str | None) -> Settlement:
        usage = reply.usage
        if not usage:
            is_cut = bool(cut or reply.error)
            most = self._most(call, request, reply, call.latency_ms or 0, is_cut=is_cut) if request else None
            return {"kind": "unknown", "most": most}
        if request:
            self._remember(call.session, request.raw, usage)
        billed_usd = reply.billed_usd
        own_sum = None
        if self.peer.cost_header:
            own_sum = booking.stated_cost(reply.headers.get(self.peer.cost_header) or billed_usd)
            billed_usd = None
        outcome = booking.of_usage(
            call,
            self.reach if call.served else self.reach_of(call.entry),
            usage,
            call.served,
            call.provider,
            billed_usd=billed_usd,
            router_charge=own_sum,
            passes=self._passes(reply),
        )
        if self.peer.is_router:
            bounds = request.bounds if request else Bounds()
            return booking.of_relayed_usage(outcome, self.reach, call.served, bounds)
        if outcome["kind"] != "billed" and self._unapproved(call, reply):  # the plan has no price for it
            return {"kind": "unknown", "usage": usage}
        return outcome

    def _remember(self, session: str | None, raw: bytes, usage: Usage) -> None:
        self._last.pop(session, None)
        self._last[session] = raw, usage
        if len(self._last) > SESSIONS_KEPT:
            del self._last[next(iter(self._last))]

    def _most(self, call: Call, request: Request, reply: wire.Reply, latency_ms: int, *, is_cut: bool) -> int:
        """Bound the cost of a call with no usage, from its session's last prompt and what it streamed."""
        known = request.bounds
        if known.prompt is not None and (last := self._last.get(call.session)):
            prompt = booking.prompt_after(*last, request.raw, self.reach)
            known = replace(known, prompt=min(known.prompt, prompt))
        if request.streamed and is_cut:
            output = booking.output_of_cut_stream(reply.text_bytes, latency_ms)
            known = replace(known, output=min(known.output or output, output))
        return min(self.reach_of(call.entry).worst(known)[1], call.reserved)

    def settle(self, call: Call, **outcome: Unpack[Settlement]) -> Call:
        try:
            call = self.ledger.settle(call, **outcome)
        except OSError as error:
            self.disk_failed(error)
            return replace(call, **outcome)
        self._made["spend"] += call.cost or 0
        if limit := self.ledger.excess():
            self.stop_signal.request(
                "ceiling", f"A call cost more than was reserved for it, and {limit} no longer holds."
            )
        self.on_settled(call)
        return call
