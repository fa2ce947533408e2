"""One holder at a time, among machines that share only a store.

The holder renews its lease by compare-and-swap. It counts on the lease for half of its length after each
renewal, and others wait for the whole length by the store's clock, so no two clocks have to agree.
"""

import os
import threading
import time
import uuid
from contextlib import suppress
from typing import NamedTuple

from pydantic import BaseModel

from benchgate.errors import BadInput
from benchgate.store.base import Busy, Conflict, Store, StoreError, decode, encode

VARIABLE = "BENCHGATE_LEASE_SECONDS"
DEFAULT_SECONDS = 120
RENEWALS = 20
"""In one length of a lease."""


def seconds() -> int:
    text = os.environ.get(VARIABLE, "").strip() or str(DEFAULT_SECONDS)
    if not text.isdecimal() or int(text) < 4:
        raise BadInput(f"{VARIABLE} must be a whole number of seconds, and at least 4.")
    return int(text)


class Allowance(BaseModel, frozen=True):
    """The most that a run may have used. Its stored ledger may show less."""

    committed: int = 0
    """Micro-dollars."""
    requests: int = 0
    tokens: int = 0

    def widened(self, other: "Allowance") -> "Allowance":
        return Allowance(
            committed=max(self.committed, other.committed),
            requests=max(self.requests, other.requests),
            tokens=max(self.tokens, other.tokens),
        )

    def covers(self, other: "Allowance") -> bool:
        return self.widened(other) == self


class LeaseRecord(BaseModel):
    holder: str
    term: int
    """Rises each time that the lease changes hands or is released and taken again."""
    token: str
    renewals: int = 0
    seconds: int
    is_released: bool = False
    allowance: Allowance = Allowance()


class SeenLease(NamedTuple):
    record: LeaseRecord
    version: str
    seconds_left: float

    @property
    def is_held(self) -> bool:
        return not self.record.is_released and self.seconds_left >= 0


def read(store: Store, key: str) -> SeenLease | None:
    stored = store.read(key)
    if not stored:
        return None
    record = decode(store, key, stored, LeaseRecord.model_validate)
    return SeenLease(record, stored.version, record.seconds - stored.age)


class Lease:
    """Building one takes the lease, and renews it until `close`.

    A holder that knows its own earlier process to be dead gives that `term`, and need not wait.
    """

    def __init__(
        self, store: Store, key: str, holder: str, *, patience: float, term: int | None = None
    ) -> None:
        self._store = store
        self._key = key
        self._changed = threading.Condition()
        self._is_closing = False
        self._is_taken_over = False
        self._take(holder, time.monotonic() + patience, term)
        self._wanted = self.record.allowance
        self._renewer = threading.Thread(target=self._keep_renewing, name="lease", daemon=True)
        self._renewer.start()

    def _take(self, holder: str, deadline: float, term: int | None) -> None:
        while True:
            seen = read(self._store, self._key)
            record = LeaseRecord(holder=holder, term=1, token=uuid.uuid4().hex, seconds=seconds())
            is_own = False
            if seen:
                is_own = (seen.record.holder, seen.record.term) == (holder, term)
                record.term = seen.record.term + (not is_own or seen.record.is_released)
                record.allowance = seen.record.allowance
            if not seen or not seen.is_held or is_own:
                with suppress(Conflict):
                    self._write(record, seen.version if seen else None)
                    return
            elif time.monotonic() > deadline:
                raise Busy(
                    f"{self._store.url}/{self._key} is held by {seen.record.holder}. "
                    f"If that worker has died, try again in {seen.seconds_left + 1:.0f} s."
                )
            time.sleep(0.2)

    def _write(self, record: LeaseRecord, replacing: str | None) -> None:
        began = (time.monotonic(), time.time())
        version = self._store.write(self._key, encode(record.model_dump()), replacing=replacing)
        with self._changed:
            self.record = record
            self._version = version
            self._renewed = began
            self._changed.notify_all()

    def _renew(self, allowance: Allowance, *, is_released: bool = False) -> None:
        changes = {"renewals": self.record.renewals + 1, "allowance": allowance, "is_released": is_released}
        record = self.record.model_copy(update=changes)
        try:
            self._write(record, self._version)
        except Conflict:
            seen = read(self._store, self._key)
            if not seen or seen.record.token != record.token:
                self._is_taken_over = True
                raise
            self._write(record, seen.version)  # an earlier renewal arrived, and its answer did not

    def _keep_renewing(self) -> None:
        while not self._is_taken_over:
            with self._changed:
                self._changed.wait_for(
                    lambda: self._is_closing or self._wanted != self.record.allowance,
                    self.record.seconds / RENEWALS,
                )
                if self._is_closing:
                    return
            try:
                self._renew(self._wanted)
            except StoreError:
                time.sleep(0.2)

    def problem(self) -> str | None:
        """Say why the holder cannot count on the lease just now, if it cannot."""
        if self._is_taken_over:
            return f"another worker has taken this run over in {self._store.url}"
        awake, wall = self._renewed
        silence = max(time.monotonic() - awake, time.time() - wall)  # the first stands still in sleep
        if silence > self.record.seconds / 2:
            return f"this worker has been cut off from {self._store.url} for {silence:.0f} s"
        return None

    def cover(self, used: Allowance, ahead: Allowance) -> None:
        """Return once the stored lease allows for `used`. If it has to be raised, it goes up to `ahead`."""
        with self._changed:
            while not (problem := self.problem()):
                if self.record.allowance.covers(used):
                    return
                self._wanted = self._wanted.widened(used).widened(ahead)
                self._changed.notify_all()
                self._changed.wait(0.2)
        raise StoreError(problem)

    def confirm(self) -> None:
        """Return once the lease can be counted on, which takes a renewal if the store has been away."""
        deadline = time.monotonic() + self.record.seconds / 4
        with self._changed:
            while problem := self.problem():
                if self._is_taken_over or time.monotonic() > deadline:
                    raise StoreError(f"{problem[0].upper()}{problem[1:]}.")
                self._changed.wait(0.2)

    def close(self, *, release: bool) -> None:
        """Stop renewing. Release only once all that was used is on record; otherwise the lease runs out."""
        with self._changed:
            self._is_closing = True
            self._changed.notify_all()
        if release:
            self._renewer.join()
            self._renew(Allowance(), is_released=True)
