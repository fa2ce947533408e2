"""Why a run stops early. Any thread may ask; whoever supervises the work acts."""

import copy
import signal
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Literal

from benchgate.errors import BenchgateError

type Cause = Literal[
    "ceiling", "smoke", "policy", "quota", "incompatible", "router", "errors", "harness", "disk", "user"
]

_EXIT_CODES: dict[Cause, int] = {
    "ceiling": 4,
    "smoke": 4,
    "policy": 4,
    "quota": 4,
    "incompatible": 4,
    "user": 130,
}


class Halt(BenchgateError):
    def __init__(
        self,
        cause: Cause,
        reason: str,
        *,
        outage: bool = False,
        detail: str | None = None,
        job: str | None = None,
    ) -> None:
        super().__init__(reason)
        self.job = job
        """The job whose calls or trials were the cause, if only one's were."""
        self.cause = cause
        self.detail = detail or reason
        """The reason without its lead, for a message that has a lead of its own."""
        self.is_outage = outage
        """Whether the cause may end by itself, so that waiting can help."""
        self.exit_code = _EXIT_CODES.get(cause, 1)

    @property
    def is_urgent(self) -> bool:
        """Whether the work under way should be given up, and not left to finish."""
        return self.cause in ("user", "disk")

    @property
    def is_failure_of_a_route(self) -> bool:
        return bool(self.job) and self.cause in ("smoke", "quota", "incompatible", "router", "errors")

    @property
    def ends_everything(self) -> bool:
        """False when the rest of a sweep can still go on."""
        return self.cause not in ("smoke", "incompatible", "errors", "harness")


class StopSignal:
    """Holds the reason to stop. Takes no lock, so a signal handler may use it."""

    def __init__(self) -> None:
        self._halts: list[Halt] = []
        self._job: str | None = None

    def for_job(self, job: str) -> "StopSignal":
        """Return the same signal, marking each request as this job's."""
        marked = copy.copy(self)
        marked._job = job
        return marked

    def request(self, cause: Cause, reason: str, *, outage: bool = False, detail: str | None = None) -> None:
        self._halts.append(Halt(cause, reason, outage=outage, detail=detail, job=self._job))

    @property
    def halt(self) -> Halt | None:
        return self._halts[0] if self._halts else None

    @property
    def urgent(self) -> Halt | None:
        """The first reason to stop, if the work under way should be given up and not left to finish."""
        return self.halt if any(halt.is_urgent for halt in self._halts) else None

    def check(self) -> None:
        if self.halt:
            raise self.halt

    def after_work(self, *, finished: bool) -> Halt | None:
        """Return the halt that still matters.

        One that came too late to stop the work matters only if it casts doubt on the results.
        """
        return self.halt if self.halt and (self.halt.cause == "policy" or not finished) else None

    def smoke_cause(self) -> Cause:
        """Name the cause of a failed smoke. A guard that stopped it comes before the smoke itself."""
        return self.halt.cause if self.halt and self.halt.cause in ("ceiling", "policy", "quota") else "smoke"

    def release(self) -> None:
        """Forget the reasons that concerned only the work that has just ended."""
        for halt in [halt for halt in self._halts if not halt.ends_everything]:
            self._halts.remove(halt)

    def release_jobs(self, jobs: Collection[str]) -> None:
        """Forget the failures of these jobs' route. What they showed of the ceiling or the policy stands."""
        for halt in [halt for halt in self._halts if halt.job in jobs and halt.is_failure_of_a_route]:
            self._halts.remove(halt)

    def release_outages(self) -> None:
        """Forget the reasons that waiting may cure."""
        for halt in [halt for halt in self._halts if halt.is_outage]:
            self._halts.remove(halt)

    @contextmanager
    def on_signals(self) -> Iterator[None]:
        """Make Ctrl-C, SIGTERM and a closed terminal request a stop, however often they come."""
        reasons = {
            signal.SIGINT: "Interrupted by Ctrl-C.",
            signal.SIGTERM: "Cancelled by SIGTERM.",
            signal.SIGHUP: "The terminal was closed.",
        }
        if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN:  # under nohup
            del reasons[signal.SIGHUP]
        if threading.current_thread() is not threading.main_thread():
            reasons = {}
        before = {
            number: signal.signal(number, lambda got, _: self.request("user", reasons[signal.Signals(got)]))
            for number in reasons
        }
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
