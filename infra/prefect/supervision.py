"""Watch over an approved run, and record how it ended even if no further stage can run."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from prefect import runtime
from prefect.exceptions import Pause

from benchgate.errors import BadInput
from benchgate.halt import Halt
from benchgate.infra.aws import planning
from benchgate.infra.prefect import progress
from benchgate.lifecycle import finish_run, monthly_budget, standing
from benchgate.operations import sources
from benchgate.runs.approval import Approval, end_for_pause
from benchgate.session.execution import Execution
from benchgate.store.base import StoreError


@contextmanager
def supervised(approval: Approval) -> Iterator[Execution]:
    """Yield the run's execution, and raise its failure once the block has written the report."""
    run, execution = approval.run, Execution(approval, planning.cloud_of(approval.plan))
    with execution.stop_signal.on_signals():
        try:
            yield execution
        except BaseException as error:  # a fault of ours, or Prefect refusing to run any more stages
            _record_without_prefect(execution, error)
            if isinstance(error, Pause):  # Resume starts the flow from the top, and asks about what remains
                end_for_pause(run, runtime.flow_run.id)
            raise
        finally:
            if execution.failure and run.recorded()["state"] == "running":
                with suppress(OSError):
                    run.record_ending(execution.stop_signal.urgent or execution.failure)
            with suppress(OSError, BadInput, StoreError):  # the run then goes on counting at its ceiling
                standing.book(run)
                monthly_budget.book(run)
    if execution.failure:
        raise execution.failure


@contextmanager
def spending(execution: Execution) -> Iterator[None]:
    """Run the stages that spend, with progress shown. Their failure is kept for the report."""
    with execution.until_failure():
        execution.run.reserve_ending()
        with progress.published(execution):
            yield


def _record_without_prefect(execution: Execution, error: BaseException) -> None:
    with suppress(OSError):
        execution.close()
    study = sources.of_run(execution.run)
    if not execution.failure and not (study.arms and all(arm.complete for arm in study.arms)):
        reason = progress.PAUSED if isinstance(error, Pause) else f"It ended on {type(error).__name__}."
        execution.failure = Halt("harness" if isinstance(error, Exception) else "user", reason)
    _, execution.failure = finish_run.record(execution.run, study, sources.of_run, execution.failure)
