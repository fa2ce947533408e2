"""How the command line takes part in a flow that it runs. A deployed flow has no hooks."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from benchgate.runs.folder import Question, Run
from benchgate.runs.plan import Plan
from benchgate.session.progress import Snapshot
from benchgate.util.files import Json


@dataclass(frozen=True, kw_only=True)
class CliHooks:
    plan: Plan | None = None
    """Made while the Prefect server was starting."""
    run_id: str | None = None
    first_use_only: bool = False
    answered: bool = False
    """Whether the answer is known already, and will come as soon as the gate asks."""
    on_run: Callable[[Run], None] = lambda run: None
    on_question: Callable[[Run, Question], None] = lambda run, question: None
    on_progress: Callable[[Snapshot | None], None] = lambda progress: None
    on_event: Callable[[str, str, Json], None] = lambda text, level, facts: None
    on_end: Callable[[Exception | None], None] = lambda error: None
    """Tells how the flow ended, so that the command does not depend on Prefect's server surviving."""


_installed: ContextVar[CliHooks | None] = ContextVar("cli_hooks", default=None)


@contextmanager
def installed(hooks: CliHooks) -> Iterator[None]:
    token = _installed.set(hooks)
    try:
        yield
    finally:
        _installed.reset(token)


def current() -> CliHooks:
    return _installed.get() or CliHooks()


def is_unattended() -> bool:
    """Say whether the flow runs with no command waiting for it."""
    return _installed.get() is None
