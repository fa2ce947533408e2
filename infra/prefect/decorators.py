"""The one definition that every stage and every flow shares."""

import functools
from collections.abc import Callable
from typing import Any

import structlog
from prefect import Flow, State, Task, get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.exceptions import MissingContextError
from prefect.states import Cancelled, Completed, Failed
from structlog.typing import EventDict

from benchgate.errors import BenchgateError, Skipped
from benchgate.infra.prefect import hooks, internals
from benchgate.util import secrets


def stage[**P, R](name: str, shown_as: str | None = None) -> Callable[[Callable[P, R]], Task[P, R]]:
    """Define a Prefect task with no retry and no cache, whatever the defaults are.

    A retry could pay twice, and a cache hit could skip a step in silence.
    """
    return lambda function: task(
        name=name, task_run_name=shown_as or name, retries=0, cache_policy=NO_CACHE, persist_result=False
    )(function)


class _Flow[**P, R](Flow[P, R]):
    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        """Prefect's own way imports FastAPI, which takes most of a second. Plain values need none of it."""
        if all(isinstance(value, str | int | float | None) for value in parameters.values()):
            return dict(parameters)
        return super().serialize_parameters(parameters)


def workflow[**P](name: str) -> Callable[[Callable[P, str]], Flow[P, State[Any]]]:
    """A flow that returns a sentence on success, and ends in a state that matches our exit code."""

    def define(function: Callable[P, str]) -> Flow[P, State[Any]]:
        @functools.wraps(function)
        def ending(*args: P.args, **kwargs: P.kwargs) -> State[Any]:
            beside = hooks.current()
            try:
                message = function(*args, **kwargs)
            except BenchgateError as error:
                beside.error, beside.done = error, True
                kind, label = {
                    3: (Cancelled, "Declined"),
                    4: (Failed, "Stopped"),
                    130: (Cancelled, "Interrupted"),
                }.get(error.exit_code, (Failed, "Failed"))
                label = "Skipped" if isinstance(error, Skipped) else label
                return kind(name=label, message=secrets.redact(str(error)))
            except Exception as error:
                beside.crash = error
                raise
            finally:
                internals.disconnect_if_server_is_gone()
            beside.done = True
            return Completed(message=message)

        return _Flow(ending, name=name, retries=0, persist_result=False)

    return define


def _to_prefect(_: object, level: str, event: EventDict) -> EventDict:
    facts = {
        key: value if isinstance(value, int | float | None) else secrets.redact(str(value))
        for key, value in event.items()
        if key != "event"
    }
    listed = ", ".join(f"{key} {value}" for key, value in facts.items())
    text = secrets.redact(f"{event['event']} ({listed})" if facts else event["event"])
    hooks.current().on_event(text, level, facts)
    try:
        getattr(get_run_logger(), level)(text)
    except MissingContextError:
        return {"event": text}
    raise structlog.DropEvent


structlog.configure(
    processors=[_to_prefect, structlog.dev.ConsoleRenderer(colors=False)],
    logger_factory=structlog.stdlib.LoggerFactory(),
)
