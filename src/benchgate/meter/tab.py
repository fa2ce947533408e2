"""One job's account with the meter: what its token may do, and when its calls must stop the run."""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from secrets import token_urlsafe
from typing import Any

from benchgate import money, secrets
from benchgate.files import Json
from benchgate.halt import Brake
from benchgate.meter import wire
from benchgate.meter.ledger import Call, Ledger, OverBudget
from benchgate.meter.pricing import Reach

TIMEOUTS = (408, 504, 524)
"""Statuses after which the provider may still have done, and billed, the work."""
OUTAGE_CALLS = 10
OUTAGE_SECONDS = 30.0
"""An outage is this many failures with no success between, over at least this long."""
_QUOTA = re.compile(r"(?i)quota|usage.limit|out of credit|insufficient.(credit|balance|funds)")


@dataclass
class Tab:
    job: str
    phase: str
    entry: str
    protocol: str
    reach: Reach
    upstream: str
    key: str | None = field(repr=False)
    ledger: Ledger
    brake: Brake
    on_settled: Callable[[Call], None] = lambda _: None
    request_limit: int | None = None
    """Set for a smoke, which also stops at the first sign of a wrong setting."""
    hold: bool = True
    """Whether a call that meets a stopping run waits for the end, so that no harness scores the refusal."""
    provider: bool = False
    """The upstream is a provider itself. It may name its model its own way, and wants its own key header."""
    patient: bool = False
    """The harness retries by itself, so an upstream that fails or is away does not stop the run."""
    refusal: int = 403
    """The status for a call that meets a stopping run: one that the harness will not try again."""
    peer: str = "router"
    """What messages call the upstream."""
    label: str | None = None
    """Set to file every call under this session, whatever its headers say."""
    token: str = field(default_factory=lambda: secrets.remember(f"bgm_{token_urlsafe(24)}"), repr=False)

    _requests: int = 0
    _failures: int = 0
    _failing_since: float = 0
    _last_failure: str = ""

    def refuse(self, reason: str) -> None:
        """Note a request that the plan does not allow. In a smoke, that is the answer."""
        if self.request_limit is not None:
            self.brake.pull("smoke", f"The smoke of {self.job} failed: {reason}.")

    def admit(self, body: Json, raw: bytes, session: str | None) -> Call | None:
        """Reserve a call's worst case. None means that the run is stopping, perhaps because of this call."""
        self._requests += 1
        if self.request_limit is not None and self._requests > self.request_limit:
            remedy = self._last_failure or "raise `smoke.requests` if the agent needs more"
            self.refuse(f"it passed its limit of {self.request_limit} requests ({remedy})")
        tokens, cost = self.reach.worst(wire.bounds(body, raw))
        tools = bool(body.get("tools"))
        return self.reserve(
            Call(self.job, self.phase, self.entry, cost, tokens, self.label or session, tools)
        )

    def reserve(self, call: Call, *, wait: bool = False) -> Call | None:
        """As `admit`. Only a caller that no clock is scoring may `wait` for room under the ceiling."""
        if self.brake.halt:
            return None
        try:
            self.ledger.reserve(call, waiting=lambda: wait and not self.brake.halt)
        except OverBudget as refusal:
            self.brake.pull("ceiling", f"{refusal} It might have cost {money.show(call.reserved)}.")
            return None
        except OSError as error:
            self.disk_failed(error)
            return None
        if wait and self.brake.halt:
            self.unsent(call, "the run stopped while it waited", "ours")
            return None
        return call

    def disk_failed(self, error: OSError) -> None:
        self.brake.pull("disk", f"Cannot write {self.ledger.path}: {error.strerror}.")

    def unsent(self, call: Call, reason: str, fault: str) -> Call:
        return self.settle(call, kind="released", cost=0, error=reason, fault=fault)

    def unreachable(self, call: Call, reason: str) -> Call:
        call = self.unsent(call, reason, "route")
        self.refuse(f"nothing answers at {self.upstream} ({reason})")
        if not self.patient:
            self.brake.pull("router", f"The {self.peer} at {self.upstream} does not answer ({reason}).")
        return call

    def rejected(self, call: Call, status: int, text: str, retry_after: str | None, latency_ms: int) -> Call:
        """The upstream answered with an error, before any output."""
        said = f"status {status}: {secrets.redact(' '.join(text.split()))[:300]}"
        transient = status >= 500 or status in (408, 429)
        cost: Json = {"kind": "unknown"} if status in TIMEOUTS else {"kind": "released", "cost": 0}
        fault = "route" if transient or status in (401, 402, 403, 404) else None
        call = self.settle(call, **cost, status=status, error=said, fault=fault, latency_ms=latency_ms)
        if not transient:
            self.refuse(f"the {self.peer} answered {said}")
        subscription = any(target.subscription for target in self.reach.serving)
        long_wait = subscription and (retry_after or "").isdigit() and int(retry_after or 0) >= 300
        if status in (401, 403):
            self.brake.pull("router", f"The {self.peer} rejected our key with {said}.")
        elif status == 402 or (status == 429 and (long_wait or _QUOTA.search(text))):
            self.brake.pull("quota", f"A quota or credit is used up. The {self.peer} answered {said}.")
        elif fault:
            self._failed(said)
        return call

    def answered(
        self, call: Call, reply: wire.Reply, status: int | None, cut: str | None, latency_ms: int
    ) -> Call:
        """The call left and is over. `cut` says who broke it off: the `client` or the `router`."""
        served = None if reply.model == self.entry and not self.reach.matching(self.entry) else reply.model
        outcome: Json = {"kind": "unknown", "error": reply.error or (cut and f"cut off by the {cut}")}
        if usage := reply.usage:
            charge = self.reach.charge(usage, served)
            outcome = {"kind": charge.kind, "cost": charge.cost, "notional": charge.notional, "usage": usage}
            outcome["error"] = reply.error
            if reply.billed_usd is not None:
                outcome |= {"kind": "billed", "cost": money.micro(reply.billed_usd)}
        failed = bool(reply.error) or (cut == "router" and not usage)
        error = outcome.pop("error")
        call = self.settle(
            call,
            **outcome,
            served=served,
            status=status,
            latency_ms=latency_ms,
            called_tool=reply.called_tool,
            error=error and secrets.redact(error),
            fault="route" if failed else None,
        )
        if served and not self.provider and not self.reach.matching(served):
            self.brake.pull("policy", f"`{served}` served {self.job}, and is not among the approved models.")
        if failed:
            self._failed(secrets.redact(error))
        elif not cut:
            self._failures = 0
        return call

    def _failed(self, said: str) -> None:
        if not self._failures:
            self._failing_since = time.monotonic()
        self._failures += 1
        self._last_failure = f"the last answer was {said}"
        lasting = time.monotonic() - self._failing_since >= OUTAGE_SECONDS
        if self._failures >= OUTAGE_CALLS and lasting and not self.patient:
            self.brake.pull(
                "errors", f"{self._failures} calls of {self.job} failed in a row; {self._last_failure}."
            )

    def settle(self, call: Call, **outcome: Any) -> Call:
        try:
            call = self.ledger.settle(call, **outcome)
        except OSError as error:
            self.disk_failed(error)
            return replace(call, **outcome)
        if limit := self.ledger.excess():
            self.brake.pull(
                "ceiling", f"A call cost more than was reserved for it, and {limit} no longer holds."
            )
        self.on_settled(call)
        return call
