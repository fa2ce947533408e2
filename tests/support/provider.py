"""The simulator as tests use it: it notes each request, and can pose as providers of BitRouter's catalog."""

import threading
import time
from dataclasses import dataclass, replace

from benchgate.meter.pricing import Rates, Target
from benchgate.simulator.models import Model, Price
from benchgate.simulator.server import Simulator

RATES = {
    "large": Rates(input=3, output=15, cache_read=0.3),
    "small": Rates(input=0.4, output=1.6, cache_read=0.04),
}
LARGE, SMALL = (Target(provider="sim", model=name) for name in RATES)
CATALOG = {
    "anthropic": [
        Model("claude-opus-5", Price(5, 25, 0.5, 6.25), 0.9, reasoning_tokens=300),
        Model("claude-sonnet-5", Price(2, 10, 0.2, 2.5), 0.85, reasoning_tokens=200),
        Model("claude-sonnet-5-6", Price(2, 10, 0.1, 2.5), 0.85, reasoning_tokens=200),
        Model("claude-haiku-4-5", Price(1, 5, 0.1, 1.25), 0.7, reasoning_tokens=100, cache_minimum=4096),
    ],
    "openai": [
        Model(
            "gpt-5.6-sol",
            Price(5, 30, 0.5, 6.25),
            0.9,
            long_context=(272_000, Price(10, 45, 1, 12.5)),
            reasoning_tokens=300,
            tools_on_chat=False,
        ),
        Model(
            "gpt-5.6-luna",
            Price(0.2, 1.2, 0.02, 0.25),
            0.7,
            long_context=(272_000, Price(2, 9, 0.2, 2.5)),
            reasoning_tokens=100,
            tools_on_chat=False,
        ),
    ],
    "xai": [Model("grok-4.5", Price(2, 6, 0.3), 0.8, reasoning_tokens=600)],
    "openrouter": [Model("anthropic/claude-haiku-4.5", Price(1, 5, 0.1, 1.25), 0.7)],
}
"""Some of each provider's models, under their names on the wire and at their list prices."""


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


class Provider(Simulator):
    """`script(seen)` may block, may return a status to fail with, or may return a model to answer as."""

    def __init__(self, records=None, host="127.0.0.1"):
        super().__init__(host, chains={"@strong": [LARGE], "@thrifty": [SMALL, LARGE]}, records=records)
        self.seen = []
        self.script = lambda seen: None
        self.release = threading.Event()
        self._serving = threading.local()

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
        self._serving.seen = seen
        super().respond(handler, protocol, body | {"model": verdict or body["model"]})

    def _billed(self, *args):
        said = super()._billed(*args)
        self._serving.seen.cost += said.cost
        return said

    def solves(self, name, task):
        return self.model(name).solves(task.name, self.seed)

    def pose(self, *vendors):
        """Serve these catalog providers' models. Returns a router config that moves only their address."""
        self.habits = replace(self.habits, reasoning_items=True)
        self.models |= {
            model.name: replace(model, vendor=vendor) for vendor in vendors for model in CATALOG[vendor]
        }
        moved = {vendor: {"api_base": f"{self.url}/v1", "api_key": "${PROVIDER_KEY}"} for vendor in vendors}
        return {"registry": {"auto_refresh": False}, "providers": moved}

    def hold_after(self, requests):
        """Answer this many requests of real trials, and keep the rest waiting until `release` is set."""

        def script(seen):
            if not seen.is_smoke and len(self.trial_requests) > requests:
                self.release.wait(240)

        self.script = script

    @property
    def trial_requests(self):
        return [seen for seen in self.seen if not seen.is_smoke]


def until(condition, seconds=240, pause=0.05):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(pause)
    return value
