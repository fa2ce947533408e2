"""What can be made to go wrong at the simulated provider, while it serves."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field

from benchgate.simulator import errors
from benchgate.util.files import Json

UNBILLED = {
    "hang": "says nothing until it ends, then closes the connection",
    "html": "answers 200 with a web page, as a proxy may",
}
BILLED = {
    "silence": "thinks until it ends, then answers",
    "drop": "closes the connection in place of its answer",
    "cut": "breaks the connection part of the way through, and bills half the output",
    "no_finish": "ends a stream cleanly, with no finish reason and no usage",
    "no_usage": "answers without saying what it used",
}
KINDS = (*errors.KINDS, *UNBILLED, *BILLED)


@dataclass
class Mishap:
    kind: str
    model: str | None = None
    after: int = 0
    """How many matching requests pass before it starts."""
    times: int | None = None
    when: Callable[[Json], object] | None = None
    """Given a request's body, whether the request matches."""
    seconds: float | None = None
    """The longest that a `hang` or a `silence` lasts."""
    count: int = 0
    """How many requests it has hit."""
    _passed: int = 0
    _ended: threading.Event = field(default_factory=threading.Event)

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise ValueError(f"There is no mishap called {self.kind!r}. There are: {', '.join(KINDS)}.")

    def hits(self, model: str, body: Json) -> bool:
        """Count a request, and say whether the mishap befalls it."""
        over = self._ended.is_set() or self.count == self.times
        if over or self.model not in (None, model) or (self.when and not self.when(body)):
            return False
        if self._passed < self.after:
            self._passed += 1
            return False
        self.count += 1
        return True

    def wait(self) -> None:
        self._ended.wait(self.seconds)

    def end(self) -> None:
        """Hit no more requests, and free those that wait."""
        self._ended.set()
