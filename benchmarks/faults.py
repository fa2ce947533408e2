"""Kill parts of real runs at seeded points, resume, and check that no trial and no dollar was lost.

Prefect, Harbor, Terminus 2 and BitRouter are real; the provider is scripted, and keeps its own tally.
Each run takes one fault after another until it is done, and then the next run starts.
Then come the nights of `night.py`, which must need no resume.
"""

import argparse
import os
import random
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import night

from benchgate.meter.ledger import Totals
from benchgate.results import harbor_jobs
from benchgate.simulator.tasks import TASKS
from support.bench import Bench, cli, use_installed_compose
from support.provider import Provider, until

TARGETS = {"flow": "", "Harbor": "benchgate_harbor", "router": "bro serve", "Prefect": "server start"}
SIGNALS = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT)
ATTEMPTS, CEILING_USD = 1, 5


class Victim:
    """One run under attack, and what has been found wrong with it."""

    def __init__(self, bench: Bench, found: Counter[str]) -> None:
        self.bench, self.found, self.finished, self.begun = bench, found, {}, False
        bench.launched(
            chosen=TASKS,
            attempts=ATTEMPTS,
            concurrency=2,
            ceiling_usd=CEILING_USD,
            routes={"thrifty": "@thrifty"},
        )

    def start(self) -> subprocess.Popen | None:
        """Start or resume the run, and return once it is approved. None when nothing remains."""
        bench = self.bench
        if self.begun:
            offer = cli("resume", bench.last.folder, "--json")
            if offer.code != 3:
                self.found["runs that did not complete"] += offer.code != 0
                return None
            process = bench.start("resume", bench.last.folder, "--approve", offer.json["digest"])
        else:
            process = bench.start_run()
        before, self.begun = len(list(bench.output.glob("*/approvals/*.json"))), True
        until(
            lambda: len(list(bench.output.glob("*/approvals/*.json"))) > before or process.poll() is not None,
            300,
        )
        self.seen_before = len(bench.provider.seen)
        return process

    def check(self, process: subprocess.Popen, family: list[psutil.Process]) -> None:
        bench, found = self.bench, self.found
        process.wait(400)
        deadline = time.monotonic() + 30
        while (left := [member for member in family if alive(member)]) and time.monotonic() < deadline:
            time.sleep(0.2)
        now, calls = bench.finished(), bench.calls
        sessions = {f"{trial.name}__agent" for trial in self.finished}
        recent = {seen.id for seen in bench.provider.seen[self.seen_before :]}
        spent = Totals.of(calls).committed
        found["processes left"] += len(left)
        found["finished trials lost or changed"] += len(self.finished.items() - now.items())
        found["requests for finished trials"] += sum(
            call.id in recent and call.session in sessions for call in calls
        )
        found["provider requests missing from the ledger"] += len(
            {seen.id for seen in bench.provider.seen} - {call.id for call in calls}
        )
        found["times the provider's tally passed the ledger or the ceiling"] += (
            not bench.provider.tally <= spent <= CEILING_USD * 1e6
        )
        self.finished = now

    def end(self) -> None:
        outcomes = [harbor_jobs.finished(trial) for trial in self.finished]
        self.found["trials missing or extra at the end"] += abs(len(outcomes) - len(TASKS) * ATTEMPTS)
        self.found["trials scored on a fault"] += sum(
            bool(o.error) or o.passed == (o.task == "sort-numbers") for o in outcomes
        )


def alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def strike(process: subprocess.Popen, target: str, number: int) -> list[psutil.Process] | None:
    """Signal the target as soon as it exists.

    Returns the flow's descendants, or None if the run ended first.
    """
    while process.poll() is None:
        with suppress(psutil.Error):
            flow = psutil.Process(process.pid)
            family = flow.children(recursive=True)
            victims = [child for child in flow.children() if TARGETS[target] in " ".join(child.cmdline())]
            for victim in [flow] if target == "flow" else victims[-1:]:
                victim.send_signal(number)
                return family
        time.sleep(0.05)
    return None


def attack(folder: Path, points: int, seed: int, found: Counter[str], struck: Counter[str]) -> None:
    draw = random.Random(seed)
    while points:
        with Provider() as provider:
            run = Victim(Bench(Path(tempfile.mkdtemp(dir=folder)), provider), found)
            while process := run.start():
                family = None
                if points:  # a point is a number of requests from now, and a delay after them
                    target, number = draw.choice(list(TARGETS)), draw.choice(SIGNALS)
                    requests, delay = draw.choice([0, 0, 1, 2, 3, 5, 8]), draw.uniform(0, 3)
                    while len(provider.seen) < run.seen_before + requests and process.poll() is None:
                        time.sleep(0.02)
                    time.sleep(delay)
                    family = strike(process, target, number)
                run.check(process, family or [])
                if family is not None:
                    points -= 1
                    struck[f"{number.name} to {target}"] += 1
                    print(
                        f"{number.name} to {target} after {requests} requests and {delay:.1f} s: "
                        f"exit {process.returncode}, {len(run.finished)} trials done, "
                        f"{found.total()} problems ({run.bench.folder.name})",
                        file=sys.stderr,
                    )
            run.end()
            struck["runs"] += 1


def fill_the_disk(folder: Path, found: Counter[str], struck: Counter[str]) -> None:
    """On a small file system of its own, which needs root to mount."""
    with Provider() as provider, ExitStack() as stack:
        run = Victim(Bench(Path(tempfile.mkdtemp(dir=folder)), provider), found)
        (disk := run.bench.output).mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=96m", "tmpfs", disk], check=True)
        stack.callback(subprocess.run, ["umount", disk])
        process = run.start()
        until(lambda: len(provider.trial_requests) >= 9)
        family = psutil.Process(process.pid).children(recursive=True)
        with suppress(OSError), (disk / "ballast").open("wb", buffering=0) as ballast:
            while ballast.write(bytes(1 << 16)):
                pass
        run.check(process, family)
        print(f"A full disk: exit {process.returncode}, {len(run.finished)} trials done", file=sys.stderr)
        reason = cli("status", run.bench.last.folder, "--json").json["reason"]
        found["full disks that status does not name"] += not re.search("nearly full|No space left", reason)
        (disk / "ballast").unlink()
        if process := run.start():
            run.check(process, [])
        run.end()
        struck["full disk"] += 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=100)
    parser.add_argument("--nights", type=int, default=20, help="one for each seed, from --seed on")
    parser.add_argument("--lanes", type=int, default=2, help="runs at once")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--no-disk", action="store_true", help="leave out the full disk, which needs root")
    parser.add_argument("--keep", action="store_true", help="keep the run folders")
    args = parser.parse_args()
    use_installed_compose()
    found, struck = Counter[str](), Counter[str]()
    with tempfile.TemporaryDirectory(prefix="faults-", delete=not args.keep) as folder:
        os.environ |= {"BENCHGATE_HOME": f"{folder}/home", "PREFECT_API_URL": "", "PROVIDER_KEY": "scripted"}
        if not args.no_disk:
            fill_the_disk(Path(folder), found, struck)
        shares = [len(range(lane, args.points, args.lanes)) for lane in range(args.lanes)]
        tallies = [(Counter[str](), Counter[str]()) for _ in shares]
        with ThreadPoolExecutor(args.lanes) as pool:
            lanes = [
                pool.submit(attack, Path(folder), share, 1000 * args.seed + n, *tallies[n])
                for n, share in enumerate(shares)
            ]
        for lane, (lane_found, lane_struck) in zip(lanes, tallies, strict=True):
            lane.result()
            found.update(lane_found)
            struck.update(lane_struck)
        if args.nights:
            night.run(Path(folder), range(args.seed, args.seed + args.nights), args.lanes, found, struck)
    for name, number in [*sorted(struck.items()), *found.items()]:
        print(f"{number:4}  {name}")
    sys.exit(1 if found.total() else 0)


if __name__ == "__main__":
    main()
