"""What a workload gives to the shared flow, the command line and the report."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from benchgate.audit.checklist import Item
from benchgate.results.outcomes import Collect, Study
from benchgate.runs.folder import Run
from benchgate.runs.plan import Budget, Plan
from benchgate.session.execution import Execution
from benchgate.spec.common import Common


@dataclass(frozen=True)
class Batch:
    """Trials that Prefect shows as one task."""

    name: str
    run: Callable[[], None]


@dataclass(frozen=True)
class Part:
    """Work that has a smoke of its own, and that may fail while the other parts go on."""

    smoke: Callable[[], None]
    batches: Iterable[Batch]
    """Each is asked for only when the one before it has ended, so its results may decide the next."""
    needs_a_look: Callable[[], bool] = lambda: False
    look: Callable[[], Batch | None] = lambda: None
    """Judges the trials so far, and returns the next ones, if any follow."""


class Planner[S](Protocol):
    def __call__(self, spec: S, *, dry_run: bool) -> Plan:
        """Inspect and plan, changing nothing. `dry_run` adds slow checks that cannot change the terms."""


class ResumePlanner(Protocol):
    def __call__(self, run: Run, fresh: Plan, *, raised: Budget | None, rerun_faults: bool) -> Plan:
        """Plan what remains of a run. `fresh` is the plan of its spec, made again."""


@dataclass(frozen=True, kw_only=True)
class Workload[S: Common]:
    spec: type[S]
    plan: Planner[S]
    prepare: Callable[[Execution], list[Part]] | None
    """Starts a `Session`, and returns the work to do. None for a workload whose flows have other stages."""
    collect: Collect
    plan_resume: ResumePlanner
    plan_settle: ResumePlanner | None = None
    """Plans more attempts for a finished comparison, until it is settled."""
    spec_for_resume: Callable[[S], S] = lambda spec: spec
    clean_up_after_crash: Callable[[Run], None] = lambda run: None
    """Runs before each resume is planned, while this process owns the run."""
    resumable: bool = True
    """Whether trials that were stopped can be continued."""
    read: Callable[[Path], Study | None] = lambda path: None
    """Reads a result file in the workload's own format."""
    checklist: Callable[[Run], list[Item]] | None = None
    """The conditions of an upload to the workload's own board."""
