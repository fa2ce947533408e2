"""Kill workers and cut them off from their store at seeded points, and check the promises across workers.

Prefect, Harbor, Terminus 2 and SeaweedFS are real; the provider is scripted, and keeps its own tally. Each
worker has an empty home, its own link to the store, and its own key, by which the provider tells it apart.
Runs begin under a standing approval. A successor starts as soon as the store lets it.
"""

import argparse
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import groupby
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from benchgate.infra.prefect import server
from benchgate.runs.working_copy import WorkingCopy
from benchgate.simulator.tasks import TASKS
from benchgate.store import lease, location
from benchgate.util import processes
from support import buckets
from support.bench import COMMAND, Bench, warm_harbor_command
from support.machines import Team
from support.provider import Provider, until

LEASE_SECONDS = 12
FAULTS = ("kill", "kill", "cut", "cut", "freeze", "short cut", "lost replies")
SWEEP = "import sys; from benchgate.flows.harbor import sweep; sweep(sys.argv[1], return_state=True)"


class Worker:
    def __init__(self, team: Team, stack: ExitStack, command: list[str]) -> None:
        self.provider = team.bench.provider
        self.key = f"key-{uuid.uuid4().hex}"
        self.link = stack.enter_context(buckets.Link(team.server))
        home = team.new_home()
        env = (
            os.environ
            | buckets.settings(self.link.url)
            | {"BENCHGATE_HOME": str(home), "ROUTER_KEY": self.key}
        )
        log = stack.enter_context((home / "log").open("w"))
        self.process = subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        stack.callback(self.process.wait)
        stack.callback(self.process.kill)

    def requests(self) -> list:
        return [seen for seen in self.provider.seen if self.key in seen.headers.get("authorization", "")]

    def tally(self) -> int:
        return sum(seen.cost for seen in self.requests())

    def reaches(self, requests: int) -> bool:
        """Wait for this many requests. False means that the worker ended first."""
        until(lambda: len(self.requests()) >= requests or self.process.poll() is not None, 600)
        return self.process.poll() is None


class Story:
    """One spec's standing approval, and the runs that it pays for."""

    def __init__(self, team: Team, draw: random.Random, points: int, found: Counter[str]) -> None:
        self.team = team
        self.draw = draw
        self.points = points
        self.found = found
        self.struck = Counter[str]()
        self.ceiling = draw.choice([0.4, 1])

    def play(self) -> None:
        team = self.team
        bench = team.bench
        endpoint = {
            "url": bench.provider.url,
            "records": str(bench.provider.records),
            "key": "env:ROUTER_KEY",
        }
        bench.spec(
            TASKS,
            attempts=2,
            concurrency=2,
            ceiling_usd=self.ceiling,
            endpoint=endpoint,
            output=team.url,
            approval_timeout_sec=5,
        )
        total = 2 * self.ceiling
        limits = ("--runs", 9, "--total", total, "--until", "2999-01-01")
        granted = team.cli("approve", "--standing", bench.path, team.digest(), *limits)
        assert granted.code == 0, granted.err
        in_advance = 0
        while self.points and (spent := self.one_run()):
            in_advance += spent
        self.found["standing totals passed, by the provider's tally"] += in_advance > total * 1e6

    def one_run(self) -> int:
        """Carry a sweep through its faults to its end. Return what its standing approval paid for."""
        with ExitStack() as stack:
            workers = [Worker(self.team, stack, [sys.executable, "-c", SWEEP, str(self.team.bench.path)])]
            if not workers[0].reaches(1):
                self.struck["sweeps that the standing total no longer covered"] += 1
                return 0
            run = self.team.last_run()
            uploaded: dict[str, bytes] = {}
            while True:
                is_struck = self.strike(workers)
                uploaded |= self.team.stored_trials()
                status = self.ended(run)
                tally = sum(worker.tally() for worker in workers) / 1e6
                self.found["times that a successor counted less than was spent"] += (
                    status["spend_usd"] < tally
                )
                offer = self.team.cli("resume", run, "--json") if is_struck else None
                if not offer or offer.code != 3:
                    break
                workers.append(
                    Worker(self.team, stack, [*COMMAND, "resume", run, "--approve", offer.json["digest"]])
                )
            for worker in workers:
                worker.process.send_signal(signal.SIGCONT)
                worker.process.wait(300)
            self.check(workers, uploaded, self.ended(run))
            return workers[0].tally()

    def strike(self, workers: list[Worker]) -> bool:
        """Bring faults on the last worker until one costs it the run. False means that it ended by itself."""
        worker = workers[-1]
        worker.reaches(1)
        for earlier in workers[:-1]:  # a frozen worker wakes while its successor is spending
            earlier.process.send_signal(signal.SIGCONT)
        while self.points and worker.reaches(len(worker.requests()) + self.draw.choice([0, 1, 3, 6, 10])):
            time.sleep(self.draw.uniform(0, 1))
            fault = self.draw.choice(FAULTS)
            self.points -= 1
            self.struck[fault] += 1
            print(f"{fault}, with {self.found.total()} problems so far", file=sys.stderr)
            if fault == "kill":
                worker.process.kill()
            elif fault == "freeze":
                worker.process.send_signal(signal.SIGSTOP)
            elif fault == "lost replies":
                worker.link.fault = lambda method, path: "reply" if random.random() < 0.3 else None
            else:
                worker.link.cut()
            if fault in ("kill", "freeze", "cut"):
                return True
            time.sleep(LEASE_SECONDS / 6)
            worker.link.mend()
        worker.process.wait(600)
        return False

    def ended(self, run: str) -> dict:
        copy = WorkingCopy(location.folder_of(run))
        until(lambda: not copy.is_leased_elsewhere(), 600, pause=0.5)
        return self.team.cli("status", run, "--json").json

    def check(self, workers: list[Worker], uploaded: dict[str, bytes], status: dict) -> None:
        keys = [seen.headers.get("authorization") for seen in self.team.bench.provider.seen]
        turns = [key for key, _ in groupby(keys) if any(worker.key in str(key) for worker in workers)]
        tally = sum(worker.tally() for worker in workers) / 1e6
        self.found["uploaded trials lost or changed"] += len(
            uploaded.items() - self.team.stored_trials().items()
        )
        self.found["times that a worker spent after its successor had"] += len(turns) - len(set(turns))
        self.found["ceilings passed, by the provider's tally"] += tally > self.ceiling
        self.found["times that a successor counted less than was spent"] += status["spend_usd"] < tally
        self.struck[f"runs that ended as {status['state']}"] += 1
        print(f"{status['run_dir']}: {status['state']}. {status['reason'] or ''}", file=sys.stderr)


def lane(folder: Path, s3: buckets.Server, points: int, seed: int) -> tuple[Counter[str], Counter[str]]:
    draw = random.Random(seed)
    found = Counter[str]()
    struck = Counter[str]()
    while points:
        own = Path(tempfile.mkdtemp(dir=folder))
        (own / "records.jsonl").touch()
        with Provider(own / "records.jsonl") as provider:
            bench = Bench(own, provider)
            bench.harbor = warm_harbor_command()
            story = Story(Team(bench, s3), draw, points, found)
            story.play()
        assert story.points < points, f"No sweep began. See the logs under {own}."
        points = story.points
        struck.update(story.struck)
    return struck, found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=50)
    parser.add_argument("--lanes", type=int, default=2, help="runs at once")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--keep", action="store_true", help="keep the workers' homes and logs")
    args = parser.parse_args()
    found = Counter[str]()
    struck = Counter[str]()
    with (
        tempfile.TemporaryDirectory(prefix="workers-", delete=not args.keep) as folder,
        buckets.running() as s3,
    ):
        port = processes.free_port()
        os.environ["BENCHGATE_HOME"] = f"{folder}/home"
        os.environ |= (
            processes.QUIET | buckets.settings(s3.url) | server.settings(f"http://127.0.0.1:{port}/api")
        )
        os.environ |= {
            lease.VARIABLE: str(LEASE_SECONDS),
            "ROUTER_KEY": "key-for-plans",
            "BENCHGATE_TRUST_COMMANDS": "1",
        }
        with (
            server.started("127.0.0.1", port, server.UNATTENDED) as wait,
            ThreadPoolExecutor(args.lanes) as pool,
        ):
            wait()
            warm_harbor_command()
            shares = [len(range(number, args.points, args.lanes)) for number in range(args.lanes)]
            lanes = [
                pool.submit(lane, Path(folder), s3, share, 1000 * args.seed + n)
                for n, share in enumerate(shares)
            ]
            for one in lanes:
                struck.update(one.result()[0])
                found.update(one.result()[1])
    for name, number in [*sorted(struck.items()), *found.items()]:
        print(f"{number:4}  {name}")
    sys.exit(1 if found.total() else 0)


if __name__ == "__main__":
    main()
