"""An approved run in this process, from its approval to its report."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass

from benchgate.errors import BenchgateError
from benchgate.halt import Halt, StopSignal
from benchgate.meter.ledger import Ledger, count_lines
from benchgate.router.terms import Routers
from benchgate.router.upstream import Connection
from benchgate.runs.approval import Approval
from benchgate.runs.mirror import mirror_of
from benchgate.session.progress import ProgressTracker


@dataclass(frozen=True)
class Cloud:
    """The calls to a cloud that a plan needs. The library makes none itself."""

    deploy: Callable[
        [Approval, Routers, str, list[int], StopSignal], AbstractContextManager[dict[str, Connection]]
    ]
    """Brings up what the plan has there, given the address to serve the routers at and the locks to hold."""
    canary: Callable[[Approval], str | None]
    """Says what was wrong with how the smoke's sandboxes came and went, if anything was."""


class Execution:
    """What the stages share. Whatever a stage starts goes on `resources`, which `close` unwinds."""

    def __init__(self, approval: Approval, cloud: Cloud | None = None) -> None:
        self.approval, self.run, self.cloud = approval, approval.run, cloud
        self.stop_signal = StopSignal()
        self.progress = ProgressTracker(approval.plan.trials, lambda: self.spent)
        self.resources = ExitStack()
        self.failure: BenchgateError | None = None
        """Why the run has not succeeded, so far."""
        self._ledger: Ledger | None = None

    def open_ledger(self) -> Ledger:
        mirror = mirror_of(self.run.folder)
        self._ledger = Ledger(self.run.ledger, self.approval.plan.budget, mirror.lease if mirror else None)
        self.resources.callback(self._note_ledger_length)
        self.resources.callback(self._ledger.close)
        self._note_ledger_length()
        return self._ledger

    def _note_ledger_length(self) -> None:
        """Let a reader tell a ledger that was lost or cut short from one that has fewer calls."""
        if self.run.exists:
            noted = self.run.recorded().get("ledger_lines", 0)
            self.run.update(ledger_lines=max(count_lines(self.run.ledger), noted))

    @property
    def spent(self) -> int:
        """Micro-dollars."""
        return self._ledger.totals.spent if self._ledger else 0

    @contextmanager
    def until_failure(self) -> Iterator[None]:
        """Keep the error that ends the block as `failure`, so that clean-up and the report still follow."""
        try:
            yield
        except BenchgateError as error:
            self.failure = error
        except OSError as error:
            self.failure = BenchgateError(f"{error.strerror or error}: {error.filename or self.run.folder}")

    @contextmanager
    def independent_part(self) -> Iterator[None]:
        """Let the run go on after a halt that concerns only this block, such as one of several datasets."""
        self.stop_signal.check()
        try:
            yield
        except Halt as halt:
            if halt.ends_everything:
                raise
            self.failure = self.failure or halt
        self.stop_signal.release()
        self.stop_signal.release_outages()  # if one goes on, the next part's smoke meets it

    def close(self) -> None:
        self.resources.close()
