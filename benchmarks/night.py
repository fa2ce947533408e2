"""A seeded night: a two-route run with `recover` meets one mishap after another, with nobody there.

It must finish by itself, within its ceiling, with the scores of an undisturbed run. Prefect, Harbor, the
agent and BitRouter are real; the provider is simulated. `faults.py` is the command.
"""

import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from benchgate.benchmark import pool
from benchgate.benchmark.events import RerunsAdded
from benchgate.infra.prefect import server
from benchgate.meter.ledger import Totals
from benchgate.results import harbor_jobs
from benchgate.runs import approval
from benchgate.runs.events import RouterNotice
from benchgate.simulator.models import Habits
from benchgate.simulator.tasks import TASKS
from benchgate.util import processes
from support.bench import Bench, warm_harbor_command
from support.provider import Provider, until

BLIP_SECONDS = 4
"""In place of the default 90, so that a night takes minutes."""
CEILING_USD = 5
REFUSED_TASK = TASKS[2]
CHOSEN = [task for task in TASKS if task.name in ("sort-numbers", "to-hex")] + [REFUSED_TASK, TASKS[3]]
"""Each model fails one of the first two, so a score can move either way."""
STREAMING = {"agent": "claude-code", "environment": "docker", "image": "benchgate-agents:1"}
"""Terminus 2 does not stream, so some nights are Claude Code's."""

type Scores = dict[tuple[str, str], float]


class Night:
    def __init__(self, bench: Bench, seed: int, *, streaming: bool) -> None:
        self.bench, self.provider, self.draw = bench, bench.provider, random.Random(seed)
        self.provider.habits = Habits(turns=4)
        self.provider.change("small", vendor="openrouter")  # it refuses a prompt with 403
        self.struck: list[str] = []
        bench.launched(
            chosen=CHOSEN,
            intent="comparison",
            routes={"strong": "@strong", "thrifty": "@thrifty"},
            concurrency=2,
            ceiling_usd=CEILING_USD,
            recover={"wait_minutes": 5, "times": 10, "after_seconds": BLIP_SECONDS},
            **(STREAMING if streaming else {}),
        )
        self.process = bench.start_run()

    def wait_for(self, condition: Callable[[], object]) -> bool:
        """False if the run ends first."""
        until(lambda: self.process.poll() is not None or condition(), 1800, pause=0.02)
        return self.process.poll() is None

    def disturb(self, *, refuse_a_prompt: bool) -> None:
        """Strike with each mishap once, a few answered requests after the one before."""
        mishaps = [self.restart, self.freeze, self.storm, self.overload, self.hang, self.cut]
        self.draw.shuffle(mishaps)
        self.wait_for(lambda: self.provider.trial_requests)
        refusal = refuse_a_prompt and self.provider.mishap(
            "flagged", model="small", when=lambda body: REFUSED_TASK.instruction[:30] in str(body)
        )
        for mishap in mishaps:
            due = len(self.provider.charges) + self.draw.randint(1, 3)
            if self.wait_for(lambda due=due: len(self.provider.charges) >= due) and (name := mishap()):
                self.struck.append(name)
        if refusal and self.wait_for(self.has_given_up):
            refusal.end()
            self.struck.append("a refused prompt")

    def has_given_up(self) -> bool:
        time.sleep(0.1)
        trials = self.bench.last.jobs.glob(f"thrifty/{REFUSED_TASK.name}*/")
        return any(outcome.error for trial in trials if (outcome := harbor_jobs.finished(trial)))

    def router(self) -> psutil.Process | None:
        with suppress(psutil.Error):
            children = psutil.Process(self.process.pid).children()
            return next((child for child in children if "bro serve" in " ".join(child.cmdline())), None)
        return None

    def restart(self) -> str | None:
        if not (router := self.router()):
            return None
        router.send_signal(self.draw.choice([signal.SIGKILL, signal.SIGTERM]))
        self.wait_for(lambda: self.router() not in (None, router))
        return "a router's restart"

    def freeze(self) -> str | None:
        if not (router := self.router()):
            return None
        router.suspend()
        try:
            time.sleep(self.draw.choice([2, BLIP_SECONDS + 10]))
        finally:
            router.resume()
        return "a frozen router"

    def storm(self) -> str | None:
        return self._for_a_while("rate_limit", "a storm of 429")

    def overload(self) -> str | None:
        return self._for_a_while("overloaded", "a spell of 503")

    def hang(self) -> str | None:
        return self._for_a_few_requests("hang", "a provider's hang", seconds=self.draw.uniform(2, 8))

    def cut(self) -> str | None:
        return self._for_a_few_requests("cut", "a cut reply")

    def _for_a_while(self, kind: str, name: str) -> str | None:
        """A blip, or an outage that is long enough to stop Harbor."""
        mishap, seconds = self.provider.mishap(kind), self.draw.choice([1, BLIP_SECONDS + 8])
        self.wait_for(lambda: mishap.count)
        time.sleep(seconds)
        mishap.end()
        return name if mishap.count else None

    def _for_a_few_requests(self, kind: str, name: str, seconds: float | None = None) -> str | None:
        mishap = self.provider.mishap(kind, times=self.draw.randint(1, 3), seconds=seconds)
        self.wait_for(lambda: mishap.count == mishap.times)
        return name if mishap.count else None

    def scores(self) -> Scores:
        """Each trial's, and under "all" what the report gives for the route."""
        run = self.bench.last
        arms = pool.routes(run, approval.latest_plan(run))
        found = {(arm.name, outcome.task): outcome.latest.score for arm in arms for outcome in arm.outcomes}
        routes = self.bench.finish(self.process).json["routes"]
        return found | {(route["name"], "all"): route["score"]["by_task"] for route in routes}


@contextmanager
def _shared_programs() -> Iterator[list[str] | None]:
    """One Prefect server for all nights, and the command of a Harbor that has done its imports."""
    with server.started("127.0.0.1", port := processes.free_port(), server.UNATTENDED) as wait:
        harbor = warm_harbor_command()
        wait()
        os.environ.update(server.settings(f"http://127.0.0.1:{port}/api"), BENCHGATE_TRUST_COMMANDS="1")
        try:
            yield harbor
        finally:
            os.environ["PREFECT_API_URL"] = ""


@contextmanager
def _night(folder: Path, harbor: list[str] | None, seed: int, *, streaming: bool) -> Iterator[Night]:
    with Provider() as provider:
        bench = Bench(Path(tempfile.mkdtemp(prefix=f"night-{seed}-", dir=folder)), provider)
        bench.harbor = harbor
        try:
            yield Night(bench, seed, streaming=streaming)
        finally:
            bench.close()


def _judge(night: Night, expected: Scores) -> tuple[Counter[str], Counter[str]]:
    """What was found wrong with a night that has ended, and what happened in it."""
    bench, provider = night.bench, night.provider
    events, calls = bench.last.events, bench.calls
    finished = night.process.returncode == 0 and len(approval.history(bench.last)) == 1
    found = {
        "nights that did not finish by themselves": not finished,
        "nights with other scores than the undisturbed run": night.scores() != expected,
        "nights that passed the ceiling": max(provider.tally, Totals.of(calls).committed) > CEILING_USD * 1e6,
        "provider requests of a night missing from the ledger": len(
            {seen.id for seen in provider.seen} - {call.id for call in calls}
        ),
    }
    happened = {
        "nights": 1,
        "outages waited out": sum(event.waited_seconds is not None for event in events.of(RouterNotice)),
        "trials rerun": sum(job.trials for event in events.of(RerunsAdded) for job in event.jobs),
    }
    return Counter(found), Counter(happened | dict.fromkeys(night.struck, 1))


def run(folder: Path, seeds: range, lanes: int, found: Counter[str], struck: Counter[str]) -> None:
    """Every fifth seed is a streaming night. In the other even ones, a provider also refuses a prompt."""

    def undisturbed(streaming: bool) -> Scores:
        with _night(folder, harbor, 0, streaming=streaming) as night:
            if night.process.wait(1800):
                raise subprocess.SubprocessError(night.bench.finish(night.process).err)
            return night.scores()

    def disturbed(seed: int) -> tuple[Counter[str], Counter[str]]:
        began, streaming = time.monotonic(), seed % 5 == 0
        with _night(folder, harbor, seed, streaming=streaming) as night:
            night.disturb(refuse_a_prompt=seed % 2 == 0 and not streaming)
            night.process.wait(1800)
            wrong, happened = _judge(night, expected[streaming])
        print(
            f"Night {seed}: {len(night.struck)} mishaps, {happened['outages waited out']} outages, "
            f"{happened['trials rerun']} reruns, {time.monotonic() - began:.0f} s, "
            f"{', '.join(+wrong) or 'nothing wrong'} ({night.bench.folder.name})",
            file=sys.stderr,
        )
        return wrong, happened

    with _shared_programs() as harbor, ThreadPoolExecutor(lanes) as pool:
        kinds = sorted({seed % 5 == 0 for seed in seeds})
        expected = dict(zip(kinds, pool.map(undisturbed, kinds), strict=True))
        for wrong, happened in pool.map(disturbed, seeds):
            found.update(wrong)
            struck.update(happened)
