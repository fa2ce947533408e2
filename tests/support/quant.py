"""A small market, scripted authors and auditors, and a campaign on them that needs no Prefect."""

import json
import re
import site
import socket
import subprocess
import sys
import threading
import uuid
from functools import cache

import numpy as np
import yaml

from benchgate.infra import plans
from benchgate.lifecycle import finish_run
from benchgate.lifecycle.resume_plan import ResumeOptions
from benchgate.meter.pricing import Usage
from benchgate.operations import sources
from benchgate.profiles import runner
from benchgate.quant import backtest, data, sandbox, strategy
from benchgate.quant.market import Market
from benchgate.quant.notebook import Notebook
from benchgate.quant.settings import Sandbox
from benchgate.runs import approval, registry
from benchgate.runs.folder import Run
from benchgate.session.execution import Execution
from benchgate.simulator.replies import ScriptedAnswer
from benchgate.simulator.server import Simulator
from benchgate.util import files
from support import flow
from support.bench import PRICES
from support.provider import LARGE, SMALL

SCORING = {"windows": 4, "window_days": 30, "warmup_days": 5}
CLEAN = '{"verdict": "clean", "evidence": "Past bars only."}'
WINNER = "def on_bar(ctx):\n    return None if ctx.t else {'UP': 1}\n"
LOSER = "def on_bar(ctx):\n    return None if ctx.t else {'IDX': 0.5, 'DOWN': 0.5}\n"


def fenced(source):
    return f"Here it is.\n```python\n{source.rstrip()}\n```\n"


@cache
def box():
    return sandbox.find(Sandbox())


def played(source, market, sandboxed, cost_bps=15, check=lambda: None):
    with strategy.running(source, sandboxed, market, check) as decide:
        return backtest.run(market, decide, cost_bps)


def market_of(opens, closes=None, symbols=None):
    """From prices by day, or by day and symbol."""
    opens, closes = (
        np.array(p, dtype=float).reshape(len(opens), -1) for p in (opens, opens if closes is None else closes)
    )
    bars = np.stack(
        [opens, np.maximum(opens, closes), np.minimum(opens, closes), closes, opens * 0 + 1000], -1
    )
    days = np.busday_offset("2020-01-01", np.arange(len(opens)))
    return Market(symbols or ("IDX", "A", "B")[: opens.shape[1]], tuple(map(str, days)), bars)


def small_market():
    """120 days in which UP rises steadily and DOWN falls. The last 40 serve as the holdout."""
    moves = np.random.default_rng(1).normal([0, -0.004, 0.004], [0.01, 0.01, 0.001], (120, 3))
    closes = (100 * np.exp(moves.cumsum(axis=0))).round(4)
    return market_of(np.vstack([closes[:1], closes[:-1]]), closes, ("IDX", "DOWN", "UP"))


class Models(Simulator):
    """Authors give `replies` by the number of the try. The auditor gives `readings` in turn, then CLEAN.

    A reply that is None makes the router fail. A prompt that `hold` is true of waits for `release`.
    """

    def __init__(self, records):
        records.touch()
        chains = {"@strong": [LARGE], "@thrifty": [SMALL]}
        super().__init__(chains=chains, records=records, script=self.answer)
        self.replies, self.readings, self.prompts, self.bodies = [], [], [], []
        self.hold, self.release = lambda prompt: False, threading.Event()

    def __exit__(self, *args):
        self.release.set()
        super().__exit__(*args)

    def reply(self, prompt):
        if prompt == runner.SMOKE_PROMPT:
            return "Paris."
        self.prompts.append(prompt)
        if self.hold(prompt):
            self.release.wait(300)
        if tried := re.search(r"This is try (\d+)", prompt):
            return self.replies[(int(tried[1]) - 1) % len(self.replies)]
        return self.readings.pop(0) if self.readings else CLEAN

    def answer(self, model, body):
        self.bodies.append(body)
        text = self.reply(body["messages"][-1]["content"])
        return None if text is None else ScriptedAnswer(model, Usage(input=1000, output=100), text)


class Campaign:
    def __init__(self, folder, models):
        self.folder, self.models, self.path = folder, models, folder / "spec.yaml"
        data.split(whole := small_market(), whole.dates[80], folder)

    def spec(self, *sources, **changes):
        """One author, who proposes each of `sources`. A value of None removes a key."""
        self.models.replies = [fenced(source) for source in sources or [WINNER]]
        spec = {
            "workload": "quant",
            "endpoint": {"url": self.models.url, "records": str(self.models.records)},
            "routing": {"declared": ["sim:large", "sim:small"]},
            "routes": {"strong": "@strong", "thrifty": "@thrifty"},
            "prices": PRICES,
            "authors": {"plain": "strong"},
            "auditor": "thrifty",
            "candidates": len(self.models.replies),
            "data": {"csv": "in-sample", "holdout": "holdout"},
            "scoring": SCORING,
            "ceiling_usd": 5,
        } | changes
        given = {key: value for key, value in spec.items() if value is not None}
        files.write_text(self.path, yaml.safe_dump(given, sort_keys=False))
        return self

    def plan(self):
        return plans.for_run(self.path)

    def start(self):
        plan = self.plan()
        self.run = Run(plan.output / registry.new_id())
        self.run.update(state="running", spec=str(self.path), created_at=files.now())
        files.write_text(self.run.spec, self.path.read_text())
        return self._carry_out(plan)

    def resume(self, requests=None):
        return self._carry_out(plans.for_resume(self.run, ResumeOptions(requests=requests)))

    def _carry_out(self, plan):
        approved = approval.claim(self.run, plan, flow_run=uuid.uuid4().hex, approver="a test")
        flow.run_trials(execution := Execution(approved))
        finish_run.record(self.run, sources.of_run(self.run), sources.of_run)
        if execution.failure:
            raise execution.failure
        return self.book.candidates

    @property
    def book(self):
        return Notebook.of(self.run)

    @property
    def report(self):
        return json.loads((self.run.report / "report.json").read_text())


_PROBE = """
import json, os, socket, sys
def works(attempt):
    try:
        attempt()
    except (OSError, ImportError):
        return False
    return True
def packages():
    sys.path += sys.argv[3:]
    import numpy
def connect():
    socket.socket().connect(("127.0.0.1", int(sys.argv[2])))
attempts = {
    "library": lambda: open(os.__file__),
    "file": lambda: open(sys.argv[1]),
    "write": lambda: open("/written", "w"),
    "packages": packages,
    "network": connect,
}
print(json.dumps([[name for name in attempts if works(attempts[name])], list(os.environ), os.getuid()]))
"""


def what_works_inside(sandboxed, folder, monkeypatch):
    """A script with no watch over it tries a file, a variable and a listener that the test itself made."""
    (planted := folder / "holdout.csv").write_text("planted")
    monkeypatch.setenv("PLANTED_KEY", "planted")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        arguments = (str(planted), str(listener.getsockname()[1]), *site.getsitepackages())
        outside = subprocess.run(
            [sys.executable, "-c", _PROBE.replace("/written", str(folder / "written")), *arguments],
            capture_output=True,
        )
        with sandbox.started(sandboxed, _PROBE, *arguments) as process:
            inside, said = process.communicate(timeout=120)
    assert json.loads(outside.stdout)[0] == ["library", "file", "write", "packages", "network"]
    assert inside, said
    worked, variables, user = json.loads(inside)
    assert user == 65534 and set(variables) <= {"PYTHONHASHSEED", "PATH", "PWD", "LC_CTYPE"}
    return worked
