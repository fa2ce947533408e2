"""What every benchmark shares: the row that it yields, and ways to time a program."""

import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[1]
BENCHGATE = Path(sys.executable).with_name("benchgate")
SCALE = float(os.environ.get("BENCH_SCALE", 1))
"""Below 1, inputs shrink. That tries a benchmark out, and says nothing about its target."""

type Command = Sequence[str | Path]


@dataclass(frozen=True)
class Row:
    what: str
    target: str
    measured: str
    baseline: str
    holds: bool


@dataclass(frozen=True)
class Timing:
    seconds: float
    peak_mb: float
    """The most that one of its processes held."""
    output: str


_TIMER = """
import os, sys, time
began = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ), 0)
with open(sys.argv[1], "w") as file:
    print(time.perf_counter() - began, usage.ru_maxrss, os.waitstatus_to_exitcode(status), file=file)
"""
"""A child's peak memory starts at its parent's, so the parent must be small."""


def scaled(number: int) -> int:
    return max(1, round(number * SCALE))


def timed(
    command: Command, *, code: int = 0, env: Mapping[str, str] | None = None, cwd: Path | None = None
) -> Timing:
    """Run a program once. Any exit but `code` is an error, since a failure can be very quick."""
    with tempfile.NamedTemporaryFile("r") as report:
        done = subprocess.run(
            [sys.executable, "-IS", "-c", _TIMER, report.name, *command],
            env=env,
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        seconds, peak, ended = report.read().split() or (0, 0, "nothing")
    if ended != str(code):
        said = (done.stdout + done.stderr)[-2000:]
        raise RuntimeError(f"`{' '.join(map(str, command))}` exited with {ended}:\n{said}")
    return Timing(float(seconds), int(peak) / (1e6 if sys.platform == "darwin" else 1e6 / 1024), done.stdout)


def in_turns(*programs: Callable[[], Timing], times: int) -> list[Timing]:
    """Each one's median time and highest peak. They take turns, so that a slow spell hits all alike."""
    rounds = [[program() for program in programs] for _ in range(scaled(times))]
    return [
        Timing(statistics.median(t.seconds for t in own), max(t.peak_mb for t in own), own[-1].output)
        for own in zip(*rounds, strict=True)
    ]
