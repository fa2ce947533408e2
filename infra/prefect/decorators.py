"""The one definition that every stage and every flow shares."""

import functools
import logging
from collections.abc import Callable
from typing import Any

from prefect import Flow, State, Task, flow, get_run_logger
from prefect.cache_policies import NO_CACHE
from prefect.exceptions import MissingContextError
from prefect.runtime import flow_run
from prefect.states import Cancelled, Completed, Failed
from prefect.utilities.annotations import opaque

from benchgate.errors import BenchgateError, Skipped
from benchgate.infra.prefect import hooks, internals
from benchgate.util import secrets
from benchgate.util.logs import LOGGER


class _Stage[**P, R](Task[P, R]):
    """A task that follows the last one to complete in its flow run, so that Prefect's graph has that edge.

    Its inputs are opaque, or Prefect would search every trial of a study for futures, four times over.
    """

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:  # type: ignore[override]
        before = _last_stage.get(flow_run.get_id(), [])
        call: Callable[..., State[R]] = super().__call__
        state = call(*map(opaque, args), return_state=True, wait_for=before, **kwargs)
        if state.is_completed():
            _last_stage[flow_run.get_id()] = [opaque(state)]
        return state.result()


_last_stage: dict[str | None, list[opaque]] = {}


def stage[**P, R](name: str, shown_as: str | None = None) -> Callable[[Callable[P, R]], _Stage[P, R]]:
    """Define a Prefect task with no retry and no cache, whatever the defaults are.

    A retry could pay twice, and a cache hit could skip a step in silence.
    """
    return lambda function: _Stage(
        function,
        name=name,
        task_run_name=shown_as or name,
        retries=0,
        cache_policy=NO_CACHE,
        persist_result=False,
    )


def workflow[**P](name: str) -> Callable[[Callable[P, str]], Flow[P, State[Any]]]:
    """Define a flow that returns a sentence on success, and ends in a state that matches our exit code."""

    def define(function: Callable[P, str]) -> Flow[P, State[Any]]:
        @functools.wraps(function)
        def ending(*args: P.args, **kwargs: P.kwargs) -> State[Any]:
            _forward_logs()
            try:
                message = function(*args, **kwargs)
            except Exception as error:
                hooks.current().on_end(error)
                if isinstance(error, BenchgateError):
                    return _state_of(error)
                raise
            finally:
                _last_stage.pop(flow_run.get_id(), None)
                internals.disconnect_if_server_is_gone()
            hooks.current().on_end(None)
            return Completed(message=message)

        return flow(name=name, retries=0, persist_result=False)(ending)

    return define


def _state_of(error: BenchgateError) -> State[Any]:
    states = {3: (Cancelled, "Declined"), 4: (Failed, "Stopped"), 130: (Cancelled, "Interrupted")}
    kind, label = states.get(error.exit_code, (Failed, "Failed"))
    return kind(name="Skipped" if isinstance(error, Skipped) else label, message=secrets.redact(str(error)))


class _ToFlow(logging.Handler):
    """Passes benchgate's log to the command line and to the flow run's page."""

    def emit(self, record: logging.LogRecord) -> None:
        text = record.getMessage()
        hooks.current().on_event(text, record.levelname.lower(), getattr(record, "facts", {}))
        try:
            get_run_logger().log(record.levelno, text)
        except MissingContextError:  # a thread of ours
            logging.getLogger().log(record.levelno, text)


def _forward_logs() -> None:
    if not any(isinstance(handler, _ToFlow) for handler in LOGGER.handlers):
        LOGGER.addHandler(_ToFlow())
        LOGGER.setLevel(logging.INFO)
        LOGGER.propagate = False
