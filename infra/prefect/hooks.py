"""The command line's place beside a flow that it runs. A deployed flow has nobody there."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass

from benchgate.errors import BenchgateError
from benchgate.runs.folder import Run
from benchgate.runs.plan import Plan
from benchgate.util.files import Json


@dataclass
class CliHooks:
    plan: Plan | None = None
    """Made while the Prefect server was starting."""
    run_id: str | None = None
    first_use_only: bool = False
    answered: bool = False
    """Whether the answer is known already, and will come as soon as the gate asks."""
    on_question: Callable[[Run, Json], None] = lambda run, question: None
    on_progress: Callable[[Json | None], None] = lambda progress: None
    on_event: Callable[[str, str, Json], None] = lambda text, level, facts: None

    # The flow fills these in, so that the answer does not depend on Prefect's server surviving.
    run: Run | None = None
    error: BenchgateError | None = None
    crash: Exception | None = None
    """A fault of ours. Prefect keeps it in the flow's state, and does not raise it."""
    done: bool = False
    server_gone: bool = False


attending: ContextVar[CliHooks | None] = ContextVar("attendant", default=None)


def current() -> CliHooks:
    return attending.get() or CliHooks()
