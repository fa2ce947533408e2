"""HTTP to one paid service: reserved before it leaves, bounded in time, and given up when the run stops."""

import json
import re
import threading
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import httpx

from benchgate import __version__
from benchgate.meter.account import JobAccount
from benchgate.meter.ledger import Call
from benchgate.profiles.spec import TIMEOUT_SECONDS
from benchgate.util.files import Json

GRACE_SECONDS = 15
"""How long an interrupted run still waits for a reply, which is paid for already."""
MAX_REPLY_BYTES = 32 << 20
_LOOK_SECONDS = 0.05
_CONNECT_PAUSE_SECONDS = 0.5
_certificates = cache(httpx.create_ssl_context)


@dataclass
class Received:
    status: int | None = None
    headers: httpx.Headers = field(default_factory=httpx.Headers)
    body: bytearray = field(default_factory=bytearray)
    cut: str | None = None
    """Who ended it early: `refused` (nothing was sent), the `peer`, the `deadline` or the `stop`."""
    reason: str = ""
    latency_ms: int = 0

    @property
    def is_rejection(self) -> bool:
        return self.status is not None and self.status >= 300

    @property
    def text(self) -> str:
        return self.body.decode(errors="replace")

    def json(self) -> Any:
        return parsed(self.text)

    def events(self) -> Iterator[tuple[str | None, str]]:
        """Yield the id and data of each server-sent event that arrived whole."""
        for event in re.sub(r"\r\n?", "\n", self.text).split("\n\n")[:-1]:
            fields = [line.partition(":") for line in event.split("\n")]
            if data := [value.removeprefix(" ") for name, _, value in fields if name == "data"]:
                ids = (value.strip() for name, _, value in fields if name == "id")
                yield next(ids, None), "\n".join(data)


def parsed(text: object) -> Any:
    """Parse a peer's JSON, or None."""
    try:
        return json.loads(text) if isinstance(text, str) else None
    except (ValueError, RecursionError):
        return None


def client() -> httpx.Client:
    """Make an HTTP client.

    Like the meter's relay, it takes no proxy from the environment and follows no redirect.
    """
    return httpx.Client(
        limits=httpx.Limits(max_connections=None, max_keepalive_connections=64, keepalive_expiry=4),
        headers={"user-agent": f"benchgate/{__version__}"},
        verify=_certificates(),
        trust_env=False,
    )


@dataclass(frozen=True)
class MeteredClient:
    account: JobAccount
    client: httpx.Client
    timeout_sec: float = TIMEOUT_SECONDS
    label: str | None = None
    """What the ledger calls this client's calls."""
    connect_seconds: float = 0
    """How long to wait for a peer that refuses connections, as a router does while it restarts."""
    key: str | None = field(default=None, repr=False)
    """One trial's own key, in place of the account's."""

    def reserve(self, tokens: int, cost: int, *, offered_tools: bool = False) -> Call:
        """Put a call's worst case on disk, or raise the `Halt` that forbids it."""
        account = self.account
        call = account.new_call(tokens, cost, self.label, offered_tools=offered_tools)
        if account.reserve(call, wait=True):
            if account.sync():
                return call
            account.unsent(call)
        assert account.stop_signal.halt
        raise account.stop_signal.halt

    def pause(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0 and not self.account.stop_signal.halt:
            time.sleep(min(left, _LOOK_SECONDS))

    def send(
        self,
        path: str,
        body: bytes | None = None,
        *,
        headers: dict[str, str] | None = None,
        params: Json | None = None,
        seconds: float | None = None,
        headers_within: float | None = None,
    ) -> Received:
        """POST `body`, or GET without one. A failure is described in the result, never raised."""
        seconds = self.timeout_sec if seconds is None else seconds
        key = self.key or self.account.key
        own = {"authorization": f"Bearer {key}"} if key else {}
        request = self.client.build_request(
            "GET" if body is None else "POST",
            self.account.upstream + path,
            content=body,
            params=params,
            headers={"content-type": "application/json", **own, **(headers or {})},
            timeout=httpx.Timeout(seconds + 1, connect=15),
        )
        patience = time.monotonic() + self.connect_seconds
        while True:
            got = self._exchange(request, seconds, headers_within)
            if got.cut != "refused" or time.monotonic() >= patience:
                return got
            self.pause(_CONNECT_PAUSE_SECONDS)  # nothing was sent, so this repeats no call
            if self.account.stop_signal.halt:
                return got

    def _exchange(self, request: httpx.Request, seconds: float, headers_within: float | None) -> Received:
        got, done, began = Received(), threading.Event(), time.monotonic()
        # httpx cannot be interrupted and has no total deadline, so it works in a thread that we can leave.
        threading.Thread(target=self._receive, args=(request, got, done), daemon=True).start()
        give_up = float("inf")
        while not done.wait(_LOOK_SECONDS):
            waited = time.monotonic() - began
            limit = min(seconds, headers_within) if headers_within and got.status is None else seconds
            give_up = min(give_up, waited + GRACE_SECONDS) if self.account.stop_signal.urgent else give_up
            if waited > min(limit, give_up):
                done.set()
                got = Received(got.status, got.headers, bytearray(got.body), "stop", "the run stopped")
                if waited > limit:
                    got.cut = "deadline"
                    got.reason = f"no answer in {limit:g} s"
        got.latency_ms = round(1000 * (time.monotonic() - began))
        return got

    def _receive(self, request: httpx.Request, got: Received, done: threading.Event) -> None:
        try:
            with closing(self.client.send(request, stream=True)) as response:
                got.status, got.headers = response.status_code, response.headers
                for chunk in response.iter_bytes():
                    got.body += chunk
                    if done.is_set() or len(got.body) > MAX_REPLY_BYTES:
                        got.cut, got.reason = "peer", f"the reply passed {MAX_REPLY_BYTES:,} bytes"
                        break
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            got.cut, got.reason = "refused", str(error) or "no connection"
        except Exception as error:  # also a client that was closed under an abandoned request
            got.cut, got.reason = "peer", f"the connection broke ({type(error).__name__})"
        finally:
            done.set()
