"""Results go to stdout; progress, questions and errors go to stderr."""

import json
import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any

import typer

from benchgate.errors import BenchgateError
from benchgate.markup import plain

if TYPE_CHECKING:
    from rich.console import Console, RenderableType

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
RunName = Annotated[str, typer.Argument(metavar="RUN", help="A run's id or folder.")]


def console(*, stderr: bool = False) -> "Console":
    from rich.console import Console

    stream = sys.stderr if stderr else sys.stdout
    return Console(
        stderr=stderr, highlight=False, markup=False, emoji=False, width=None if stream.isatty() else 120
    )


def show(renderable: "RenderableType", *, stderr: bool = False) -> None:
    with suppress(OSError):  # the terminal may have been closed
        console(stderr=stderr).print(renderable)


def say(text: str, *, end: str = "\n") -> None:
    with suppress(OSError):
        print(plain(text), end=end, file=sys.stderr, flush=True)


def result(text: str) -> None:
    with suppress(OSError):
        print(plain(text), flush=True)


def emit(data: dict[str, Any]) -> None:
    result(json.dumps(data, indent=2))


def fail(error: Exception) -> int:
    from benchgate import secrets

    if isinstance(error, BenchgateError):
        say(secrets.redact(str(error)))
        return error.exit_code
    if isinstance(error, OSError) and error.filename:
        say(f"{error.filename}: {error.strerror}.")
    else:
        say(
            secrets.redact(
                f"Unexpected {type(error).__name__}: {error}\nRun again with --debug for the traceback."
            )
        )
    return 1
