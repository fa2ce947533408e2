"""Run model-written source. It lives in a sandbox, and gets a bar only once it has answered the last."""

import json
import os
import selectors
import signal
import struct
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from benchgate.errors import BenchgateError
from benchgate.quant import contract, sandbox
from benchgate.quant.backtest import Decide, Decision
from benchgate.quant.contract import Rejected
from benchgate.quant.market import Floats, Market
from benchgate.quant.settings import Sandbox
from benchgate.util import markup, processes
from benchgate.util.files import Json

MAX_REPLY_BYTES = 1 << 18
_WORKER = Path(__file__).with_name("worker.py")


class OutOfTime(Rejected):
    def __init__(self, reason: str) -> None:
        super().__init__("error", reason)


@contextmanager
def running(
    source: str, box: Sandbox, market: Market, check: Callable[[], None] = lambda: None
) -> Iterator[Decide]:
    """Start a new process, for one pass.

    Raises `Rejected`. `check` is called often, and may raise to stop it.
    """
    when = "while loading"

    def decide(day: int, weights: Floats, equity: float) -> Decision:
        nonlocal when
        when = f"on day {day}"
        frame = market.bars[day].tobytes() + weights.tobytes() + struct.pack("=d", equity)
        return contract.decision(line.ask(frame, "decision"), market.symbols)

    with (
        sandbox.started(box, _WORKER.read_text(), str(box.cpu_seconds), str(box.memory_mb)) as process,
        selectors.DefaultSelector() as selector,
    ):
        line = _Line(process, selector, box, check)
        try:
            line.ask(json.dumps({"source": source, "symbols": market.symbols}).encode() + b"\n", "loaded")
            yield decide
        except Rejected as rejection:
            rejection.args = (f"{markup.plain(rejection)} ({when}).",)
            raise


class _Line:
    """Questions, each answered by one line. No read or write waits past the time limit."""

    def __init__(
        self,
        process: subprocess.Popen[bytes],
        selector: selectors.BaseSelector,
        box: Sandbox,
        check: Callable[[], None],
    ) -> None:
        assert process.stdin and process.stdout and process.stderr
        self._process, self._selector, self._box, self._check = process, selector, box, check
        self._input = process.stdin.fileno()
        self._unsent, self._replies, self._printed = b"", bytearray(), bytearray()
        os.set_blocking(self._input, False)
        selector.register(process.stdout, selectors.EVENT_READ, self._replies)
        selector.register(process.stderr, selectors.EVENT_READ, self._printed)
        self._deadline = time.monotonic() + sandbox.START_SECONDS
        try:
            self._answer("ready")
        except Rejected:  # it has not seen the source yet, so the fault is ours
            words = processes.output_tail(self._printed.decode(errors="replace"))
            raise BenchgateError(f"The {box.kind} sandbox did not start: {words}") from None
        self._deadline = time.monotonic() + box.wall_seconds

    def ask(self, question: bytes, expected: str) -> Any:
        self._unsent += question
        return self._answer(expected)

    def _answer(self, expected: str) -> Any:
        while (end := self._replies.find(b"\n")) < 0:
            self._exchange()
        message: Json = {}
        with suppress(ValueError, RecursionError):
            message = parsed if isinstance(parsed := json.loads(self._replies[:end]), dict) else {}
        del self._replies[: end + 1]
        if message.get("rejected") in ("leak", "contract", "error"):
            raise Rejected(message["rejected"], str(message.get("reason"))[:400])
        if expected not in message:
            raise Rejected("contract", "It wrote to benchgate's own channel")
        return message[expected]

    def _exchange(self) -> None:
        self._check()
        if time.monotonic() > self._deadline:
            raise OutOfTime(f"It passed the time limit of {self._box.wall_seconds} s on the clock")
        if self._unsent:
            with suppress(BlockingIOError, BrokenPipeError):
                self._unsent = self._unsent[os.write(self._input, self._unsent) :]
        if not self._selector.get_map() and self._process.poll() is not None:
            raise self._death()
        for key, _ in self._selector.select(0.01 if self._unsent else 0.2):
            if data := os.read(key.fd, 1 << 16):
                key.data.extend(data)
            else:
                self._selector.unregister(key.fileobj)
        if len(self._printed) > self._box.output_kb << 10:
            raise Rejected("error", f"It passed the output limit of {self._box.output_kb} KB")
        if len(self._replies) > MAX_REPLY_BYTES:
            raise Rejected("contract", f"It returned more than {MAX_REPLY_BYTES >> 10} KB")

    def _death(self) -> Rejected:
        code = self._process.returncode
        if code == 128 + signal.SIGXCPU:
            return OutOfTime(f"It passed the time limit of {self._box.cpu_seconds} s of CPU")
        if code == 128 + signal.SIGKILL:
            return OutOfTime("It was killed for passing the limit on time or on memory")
        return Rejected("error", f"Its process ended with status {code}")
