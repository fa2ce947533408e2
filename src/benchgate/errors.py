"""The errors that a user can meet. Each carries its exit code.

BenchgateError    1  failed or incomplete
├── BadInput      2  bad input or missing choices
│   └── Unresolved   several of those, reported together
├── NotApproved   3  rejected, expired or stale
│   └── Skipped      a scheduled run that came too late, or behind another
└── GuardStop     4  stopped by a guard
"""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class BenchgateError(Exception):
    """The message names the cause, the place and the next step."""

    exit_code = 1


class BadInput(BenchgateError):
    exit_code = 2


class Unresolved(BadInput):
    def __init__(self, problems: list[str], heading: str = "This cannot be planned yet:") -> None:
        self.problems = problems
        items = ("  - " + problem.replace("\n", "\n    ") for problem in problems)
        super().__init__("\n".join([heading, *items]))


class NotApproved(BenchgateError):
    exit_code = 3


class Skipped(NotApproved):
    pass


class GuardStop(BenchgateError):
    exit_code = 4


class Problems(list[str]):
    """Collects what is wrong, so that the user hears all of it at once."""

    @contextmanager
    def collecting(self) -> Iterator[None]:
        try:
            yield
        except Unresolved as error:
            self.extend(error.problems)
        except BadInput as error:
            self.append(str(error))

    def check(self) -> None:
        if self:
            raise Unresolved(list(dict.fromkeys(self)))


def suggest(word: object, known: Iterable[str]) -> str:
    """Return " Did you mean `x`?" for the nearest known word, or nothing."""
    by_lower = {name.lower(): name for name in known}
    near = difflib.get_close_matches(str(word).strip().lower(), by_lower, n=1)
    return f" Did you mean `{by_lower[near[0]]}`?" if near else ""
