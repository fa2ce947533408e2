"""A scripted provider that keeps its own tally, against which benchgate's books are checked."""

import threading
import time
from dataclasses import dataclass

from benchgate.demo import models
from benchgate.meter.pricing import Rates, Target

RATES = {
    "large": Rates(input=3, output=15, cache_read=0.3),
    "small": Rates(input=0.4, output=1.6, cache_read=0.04),
}
LARGE, SMALL = (Target(provider="sim", model=name) for name in RATES)


@dataclass
class Seen:
    id: str | None
    model: str
    protocol: str
    headers: dict
    body: dict
    cost: int = 0

    @property
    def session(self):
        return self.headers.get("x-session-id")

    @property
    def is_smoke(self):
        return "smoke.txt" in str(self.body)


class Provider(models.Simulator):
    """`script(seen)` may block, may return a status to fail with, or may return a model to answer as."""

    def __init__(self, records=None, host="127.0.0.1"):
        super().__init__(host, chains={"@strong": [LARGE], "@thrifty": [SMALL, LARGE]}, records=records)
        self.seen = []
        self.script = lambda seen: None
        self.release = threading.Event()

    def __exit__(self, *args):
        self.release.set()
        super().__exit__(*args)

    def respond(self, handler, protocol, body):
        headers = {name.lower(): value for name, value in handler.headers.items()}
        seen = Seen(headers.get("x-bitrouter-request-id"), body["model"], protocol, headers, body)
        self.seen.append(seen)
        verdict = self.script(seen)
        if isinstance(verdict, int):
            handler.send(verdict, b'{"error": {"message": "scripted failure"}}')
            return
        body = body | {"model": verdict or body["model"]}
        for target in self.chains.get(body["model"]) or [Target(model=body["model"])]:
            if said := models.answer(target.model, body):
                seen.cost = RATES["small" if "small" in target.model else "large"].cost(said.usage)
                break
        super().respond(handler, protocol, body)

    def hold_after(self, requests):
        """Answer this many requests of real trials, and keep the rest waiting until `release` is set."""

        def script(seen):
            if not seen.is_smoke and len(self.trial_requests) > requests:
                self.release.wait(240)

        self.script = script

    @property
    def trial_requests(self):
        return [seen for seen in self.seen if not seen.is_smoke]

    @property
    def tally(self):
        return sum(seen.cost for seen in self.seen)


def until(condition, seconds=240, pause=0.05):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(pause)
    return value
