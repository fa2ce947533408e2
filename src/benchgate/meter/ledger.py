"""The append-only record of every paid call, and the ceiling that it enforces.

A call is `pending`, at its worst-case cost, before it leaves. It is then `settled`, and may be
settled again when the router's record knows better. What is not known counts at its reservation.
"""

import errno
import threading
import time
import uuid
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field, fields, replace
from operator import itemgetter
from pathlib import Path
from typing import Literal, Self, TypedDict, Unpack

from benchgate.errors import BadInput, BenchgateError, GuardStop
from benchgate.meter.pricing import Usage
from benchgate.runs.events import Invocation, Smoke
from benchgate.runs.folder import Run
from benchgate.runs.plan import Budget
from benchgate.store.base import StoreError
from benchgate.store.lease import Allowance, Lease
from benchgate.util import files, money
from benchgate.util.files import Json
from benchgate.util.jsonl import AppendLog

RECORD_SECONDS = 3.0
"""How long after a reply the router's record of it is still expected."""
LOST = "lost"
"""The phase of what a lost worker may have spent."""
BLOCKS = 50
"""A lease is raised by this fraction of the budget at a time, which is the most that a lost worker wastes."""

type Kind = Literal["pending", "billed", "computed", "upper-bound", "unpriced", "released", "unknown"]
type Fault = Literal["route", "ours"]
"""Who failed a call: the router or a provider, or else this machine."""
type Doubt = Literal["bill", "prices", "hop", "decision", "usage"]
"""Why a call may have cost more than is booked: its bill is far under the price list; the router has
another price; a silent hop was dropped; the decision model's tokens are unknown; or the usage has two
readings."""


@dataclass(frozen=True, slots=True)
class Call:
    job: str
    phase: str
    entry: str
    reserved: int
    """The worst case, in micro-dollars."""
    reserved_tokens: int = 0
    session: str | None = None
    offered_tools: bool = False
    id: str = field(default_factory=lambda: f"bg-{uuid.uuid4().hex}")
    at: str = field(default_factory=files.now)

    kind: Kind = "pending"
    cost: int | None = None
    most: int | None = None
    """The top of its range, where the cost is in doubt or the call was cut."""
    doubt: Doubt | None = None
    notional: bool = False
    usage: Usage | None = None
    served: str | None = None
    provider: str | None = None
    status: int | None = None
    latency_ms: int | None = None
    called_tool: bool = False
    error: str | None = None
    fault: Fault | None = None

    @property
    def open(self) -> bool:
        return self.kind in ("pending", "unknown")

    @property
    def committed(self) -> int:
        return self.reserved if self.cost is None else max(self.cost, self.most or 0)

    @property
    def tokens(self) -> int:
        return self.reserved_tokens if self.open else self.usage.total if self.usage else 0


class Settlement(TypedDict, total=False):
    """The fields of a `Call` that are known only once it is over."""

    kind: Kind
    cost: int | None
    most: int | None
    doubt: Doubt | None
    notional: bool
    usage: Usage | None
    served: str | None
    provider: str | None
    status: int | None
    latency_ms: int | None
    called_tool: bool
    error: str | None
    fault: Fault | None


class Spend(TypedDict):
    spend_usd: float | None
    """The most that can have been spent."""
    known_usd: float | None
    """The least."""
    cash_usd: float | None
    notional_usd: float | None
    unknown_calls: int | None
    requests: int | None


UNSEEN = Spend(
    spend_usd=None, known_usd=None, cash_usd=None, notional_usd=None, unknown_calls=None, requests=None
)
_NAMES = [item.name for item in fields(Call)]
_ALL, _IN_ORDER = frozenset(_NAMES), itemgetter(*_NAMES)
_PENDING, _SETTLED = _NAMES[: _NAMES.index("kind")], ["id", *_NAMES[_NAMES.index("kind") :]]


@dataclass
class Totals:
    requests: int = 0
    """Those that were not released."""
    tokens: int = 0
    cash: int = 0
    notional: int = 0
    unknown: int = 0
    """Reservations of calls whose cost is not known, and what others may have cost beyond theirs."""
    unknown_calls: int = 0
    in_flight: int = 0
    in_flight_calls: int = 0

    @property
    def spent(self) -> int:
        return self.cash + self.notional + self.unknown

    @property
    def committed(self) -> int:
        return self.spent + self.in_flight

    def add(self, call: Call, sign: int = 1) -> None:
        self.requests += sign * (call.kind != "released")
        self.tokens += sign * call.tokens
        self.unknown_calls += sign * (call.kind in ("unknown", "unpriced"))
        self.in_flight_calls += sign * (call.kind == "pending")
        if call.kind == "pending":
            self.in_flight += sign * call.committed
            return
        known = call.cost or 0
        self.unknown += sign * (call.committed - known)
        if call.notional:
            self.notional += sign * known
        else:
            self.cash += sign * known

    @classmethod
    def of(cls, calls: Iterable[Call]) -> Self:
        totals = cls()
        for call in calls:
            totals.add(call)
        return totals

    def as_json(self) -> Spend:
        return {
            "spend_usd": money.usd(self.committed),
            "known_usd": money.usd(self.cash + self.notional),
            "cash_usd": money.usd(self.cash),
            "notional_usd": money.usd(self.notional),
            "unknown_calls": self.unknown_calls,
            "requests": self.requests,
        }


class OverBudget(GuardStop):
    """The call does not fit, and was not sent."""


def read(path: Path) -> list[Call]:
    """Read every call in its latest state, in the order in which they left."""
    calls: dict[str, Call] = {}
    pending: dict[str, tuple[int, Json]] = {}  # most are settled at once, and need not become calls

    least = _fewest_lines(path)  # first, since the ledger may be growing
    order, number = [], 0
    try:
        for number, row in files.read_lines(path):
            if (
                (event := row.pop("event")) == "pending"
                and row["id"] not in calls
                and row["id"] not in pending
            ):
                pending[row["id"]] = number, row
                order.append(row["id"])
            elif event == "settled":
                row["usage"] = row["usage"] and Usage(**row["usage"])
                first = pending.pop(row["id"], None)
                calls[row["id"]] = _checked(
                    _call(first[1], row) if first else replace(calls[row["id"]], **row)
                )
            elif event == "lost":
                for call in _lost_calls(calls.values(), Allowance.model_validate(row), row["at"], number):
                    calls[call.id] = call
                    order.append(call.id)
            elif event != "budget":
                raise ValueError(event)
        if number < least:
            raise BadInput(
                f"{path} is missing or cut short, so what the run has spent is unknown. "
                "Restore the file from a copy, or start a new run."
            )
        for number, row in pending.values():  # noqa: B007
            calls[row["id"]] = _checked(Call(**row))
    except (KeyError, TypeError, ValueError):
        raise BadInput(f"{path}, line {number} is damaged. Restore the file from a copy.") from None
    return [calls[id] for id in order]


def _lost_calls(settled: Iterable[Call], allowance: Allowance, at: str, line: int) -> list[Call]:
    """Stand in for what a lost worker may have used after its last upload.

    An open call does not count towards the allowance, since the router's record may yet lower its cost.
    """
    counted = Totals.of(call for call in settled if not call.open or call.phase == LOST)
    cost = max(allowance.committed - counted.committed, 0)
    tokens = max(allowance.tokens - counted.tokens, 0)
    requests = max(allowance.requests - counted.requests, bool(cost or tokens))
    empty = Call("", LOST, "", 0, at=at, kind="unknown", error="its worker was lost", fault="ours")
    calls = [replace(empty, id=f"lost-{line}-{number}") for number in range(requests)]
    return [*(replace(call, reserved=cost, reserved_tokens=tokens) for call in calls[:1]), *calls[1:]]


def _fewest_lines(path: Path) -> int:
    """Return how long a run's ledger must be, by the rest of the run's record.

    Releases up to 0.3.1 did not count its lines, but opened it before any smoke or harness.
    """
    run = Run(path.parent)
    if path != run.ledger or not run.exists:
        return 0
    return run.recorded().get("ledger_lines") or int(bool(run.events.of(Smoke, Invocation)))


def count_lines(path: Path) -> int:
    with path.open("rb") as file:
        return sum(line.endswith(b"\n") for line in file)


def _call(pending: Json, settled: Json) -> Call:
    """Make a call from its two rows. Passing this many parsed names as keywords takes twice as long."""
    row = pending | settled
    return Call(*_IN_ORDER(row)) if row.keys() == _ALL else Call(**row)


def _checked(call: Call) -> Call:
    if not isinstance(call.committed, int) or call.committed < 0 or call.reserved < 0:
        raise ValueError(call.committed)
    return call


class Ledger:
    """The one writer of a ledger file. Safe to share between threads."""

    def __init__(self, path: Path, budget: Budget, lease: Lease | None = None) -> None:
        """With a `lease`, the file may be lost with its machine, so the lease must cover each call."""
        self.path, self.budget = path, budget
        self._lease = lease
        self._lock = threading.Condition(threading.Lock())
        self._unconfirmed: dict[str, tuple[float, int]] = {}
        if not path.exists():
            read(path)  # refuses one that was lost, before an empty file can take its place
        try:
            self._log = AppendLog(path, exclusive=True)
        except BlockingIOError:
            raise BenchgateError(f"Another process is writing to {path}.") from None
        try:
            calls = read(path)
            self.totals = Totals.of(calls)
            self._log.append({"event": "budget", "at": files.now(), **budget.model_dump()})
            for orphan in (call for call in calls if call.kind == "pending"):
                self.settle(orphan, kind="unknown", error="benchgate died during this call", fault="ours")
            self.sync()
        except BaseException:
            self._log.close()
            raise

    def reserve(self, call: Call, *, waiting: Callable[[], bool] = lambda: False) -> None:
        """Admit `call` or raise `OverBudget`. It may leave once `sync` has returned.

        While `waiting` holds, it waits for the calls under way, which may cost less than they reserve.
        """
        with self._lock:
            while True:
                after = replace(self.totals)
                after.add(call)
                if not (reason := self._excess(after)):
                    break
                if not (self.totals.in_flight_calls and waiting()):
                    raise OverBudget(f"The next call could pass {reason}.")
                self._lock.wait(0.1)
            self._log.append({"event": "pending", **_row(call, _PENDING)})
            self.totals = after

    def expect_record(self, call: Call) -> None:
        """Note that a record is due.

        The router's record may yet show that the call cost more than its reply said.
        """
        with self._lock:
            unused = max(call.reserved - call.committed, 0)
            self._unconfirmed[call.id] = time.monotonic() + RECORD_SECONDS, unused

    def confirm(self, call: Call) -> None:
        with self._lock:
            self._unconfirmed.pop(call.id, None)

    def depends_on_records(self, call: Call) -> bool:
        """Say whether `call` fits under the ceiling only if the records that are due raise no cost."""
        with self._lock:
            now = time.monotonic()
            self._unconfirmed = {id: due for id, due in self._unconfirmed.items() if due[0] > now}
            room = self.budget.ceiling - self.totals.committed - call.reserved
            return 0 <= room < sum(unused for _, unused in self._unconfirmed.values())

    def observe(self, call: Call) -> None:
        """Record a call that did not come through the meter, and so could not be refused."""
        with self._lock:
            self._log.append(
                {"event": "pending", **_row(call, _PENDING)}, {"event": "settled", **_row(call, _SETTLED)}
            )
            self.totals.add(call)
        self._cover()

    def sync(self) -> None:
        self._log.sync()
        self._cover()

    def _cover(self) -> None:
        if not self._lease:
            return
        budget = self.budget
        with self._lock:
            used = Allowance(
                committed=self.totals.committed,
                requests=self.totals.requests if budget.requests else 0,
                tokens=self.totals.tokens if budget.tokens else 0,
            )
        ahead = Allowance(
            committed=_a_block_ahead(used.committed, budget.ceiling),
            requests=_a_block_ahead(used.requests, budget.requests or 0),
            tokens=_a_block_ahead(used.tokens, budget.tokens or 0),
        )
        try:
            self._lease.cover(used, ahead)
        except StoreError as error:
            raise OSError(errno.ENOLINK, str(error)) from None

    def settle(self, call: Call, **outcome: Unpack[Settlement]) -> Call:
        """Replace the call's latest state. Not synced: losing this line only makes the call unknown."""
        settled = replace(call, **outcome)
        with self._lock:
            self._log.append({"event": "settled", **_row(settled, _SETTLED)})
            self.totals.add(call, -1)
            self.totals.add(settled)
            self._lock.notify_all()
        return settled

    def excess(self) -> str | None:
        """Return the limit that no longer holds, after a call that outgrew its reservation."""
        with self._lock:
            return self._excess(self.totals)

    def _excess(self, totals: Totals) -> str | None:
        if totals.committed > self.budget.ceiling:
            return f"the ceiling of {money.show(self.budget.ceiling)}"
        if self.budget.requests is not None and totals.requests > self.budget.requests:
            return f"the limit of {self.budget.requests:,} requests"
        if self.budget.tokens is not None and totals.tokens > self.budget.tokens:
            return f"the limit of {self.budget.tokens:,} tokens"
        return None

    def close(self) -> None:
        self._log.close()


def _a_block_ahead(used: int, limit: int) -> int:
    return min(used + limit // BLOCKS, limit)


def _row(call: Call, names: list[str]) -> Json:
    row = {name: getattr(call, name) for name in names}
    return row | {"usage": asdict(call.usage)} if row.get("usage") and call.usage else row
