"""Results go to stdout; progress, questions and errors go to stderr."""

import json
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from itertools import pairwise
from typing import Annotated, Any

import typer
from rich.console import Console, RenderableType

from benchgate.errors import BenchgateError, GuardStop
from benchgate.store import location
from benchgate.util import secrets
from benchgate.util.markup import plain

LOG_FORMAT = "BENCHGATE_LOG_FORMAT"

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]


def refuse_url_as_output(arguments: list[str]) -> None:
    """Keep `--output s3://bucket` from becoming a local folder called `s3:`, whichever command has it."""
    words = [word for argument in arguments for word in argument.split("=", 1)]
    for option, value in pairwise(words):
        if option == "--output":
            location.refuse_url(value)


def console(*, stderr: bool = False) -> Console:
    stream = sys.stderr if stderr else sys.stdout
    return Console(
        stderr=stderr, highlight=False, markup=False, emoji=False, width=None if stream.isatty() else 120
    )


def logs_are_json() -> bool:
    return os.environ.get(LOG_FORMAT, "").strip().lower() == "json"


def show(renderable: RenderableType, *, stderr: bool = False) -> None:
    if stderr and logs_are_json():
        drawn = console(stderr=True).render_lines(renderable, pad=False)
        say("\n".join("".join(part.text for part in line).rstrip() for line in drawn))
        return
    with suppress(OSError):  # the terminal may have been closed
        console(stderr=stderr).print(renderable)


def say(text: str, *, end: str = "\n", level: str = "info", facts: dict[str, Any] | None = None) -> None:
    """Write a line to stderr. `facts` are for JSON logs. A person reads them in the text."""
    if logs_are_json():
        now = datetime.now(UTC).isoformat(timespec="milliseconds")
        text, end = json.dumps({**(facts or {}), "at": now, "level": level, "event": text}, default=str), "\n"
    with suppress(OSError):
        print(plain(text), end=end, file=sys.stderr, flush=True)


def result(text: str) -> None:
    with suppress(OSError):
        print(plain(text), flush=True)


def emit(data: Mapping[str, object]) -> None:
    result(json.dumps(data, indent=2))


@contextmanager
def emitting_refusal(empty: Mapping[str, object], *, as_json: bool, key: str = "reason") -> Iterator[None]:
    """Let --json print an object even if a guard stops the block: `empty`, with the reason under `key`."""
    try:
        yield
    except GuardStop as refusal:
        if as_json:
            emit({**empty, key: str(refusal)})
        raise


def fail(error: Exception) -> int:
    if isinstance(error, BenchgateError):
        text, code = str(error), error.exit_code
    elif isinstance(error, OSError) and error.filename:
        text, code = f"{error.filename}: {error.strerror}.", 1
    else:
        text = f"Unexpected {type(error).__name__}: {error}\nRun again with --debug for the traceback."
        code = 1
    say(secrets.redact(text), level="error", facts={"exit_code": code})
    return code
