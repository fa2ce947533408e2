"""A router key for each trial, where the router follows sessions.

BitRouter links a user's requests by their messages. Attempts at one task open alike, so under one user
it loses track of them, and a `progress_guard` escalates later than it would on new work.
"""

import threading
from collections.abc import Callable
from contextlib import suppress

from benchgate.errors import BenchgateError


class TrialKeys:
    def __init__(self, sign: Callable[[], str]) -> None:
        """`sign` makes a key of a new user."""
        self._sign, self._signing = sign, threading.Lock()
        self._keys: dict[str, str] = {}

    def of(self, session: str) -> str:
        """Return the key of the session's trial. The first call for a trial waits for the router."""
        trial = session.partition("__agent")[0]  # Terminus 2 names its summaries after their trial
        if trial not in self._keys:
            with self._signing:
                if trial not in self._keys:
                    self._keys[trial] = self._new_key()
        return self._keys[trial]

    def _new_key(self) -> str:
        """Ask twice if need be, since BitRouter's command can hang. A key that nobody uses does no harm."""
        with suppress(BenchgateError):
            return self._sign()
        return self._sign()
