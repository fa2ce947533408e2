"""Measure each target beside its baseline, and print the table for the manual. A miss exits 1."""

import argparse
import importlib
import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict
from pathlib import Path

import psutil
from measure import ROOT, SCALE, Row

from benchgate.errors import suggest
from benchgate.infra.prefect import server
from benchgate.util import files, processes

BENCHMARKS = {
    "meter": "relay:latency",
    "streams": "relay:streams",
    "job": "commands:job",
    "store": "stores:rows",
    "start": "commands:start",
    "plan": "commands:plan",
    "race": "commands:race",
    "runs": "large_runs:rows",
    "history": "large_runs:history",
    "poll": "large_runs:poll",
    "compare": "reading:compare",
    "formats": "formats:rows",
    "steps": "steps:rows",
    "audit": "reading:audit",
    "turns": "turns:rows",
    "candidate": "candidate:rows",
    "mining": "own_tasks:rows",
    "test": "commands:test",
}
"""Each is a function that takes an empty folder and yields rows."""


def measure_here(name: str, folder: Path) -> None:
    sys.path.append(str(ROOT / "tests"))
    module, _, function = BENCHMARKS[name].partition(":")
    (scratch := folder / name).mkdir()
    rows = getattr(importlib.import_module(module), function)(scratch)
    (folder / "rows.json").write_text(json.dumps([asdict(row) for row in rows]))


def measure(name: str) -> list[Row] | None:
    """In a process of its own, which sees none of the user's runs and no Prefect server of theirs."""
    env = {key: value for key, value in os.environ.items() if not key.startswith("PREFECT_")}
    with tempfile.TemporaryDirectory(prefix="bench-", ignore_cleanup_errors=True) as folder:
        env |= processes.QUIET | server.QUIET_CLIENT | {"BENCHGATE_HOME": f"{folder}/home"}
        done = subprocess.run([sys.executable, __file__, name, "--in", folder], env=env, stdout=sys.stderr)
        if done.returncode:
            return None
        return [Row(**row) for row in json.loads(Path(folder, "rows.json").read_text())]


def line(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of: {' '.join(BENCHMARKS)}. By default, all")
    parser.add_argument("--skip", nargs="+", default=[], metavar="NAME", help="leave these out")
    parser.add_argument("--in", dest="folder", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    for name in {*args.names, *args.skip} - BENCHMARKS.keys():
        parser.error(f"there is no benchmark `{name}`.{suggest(name, BENCHMARKS)}")
    if args.folder:
        measure_here(args.names[0], args.folder)
        return

    load, table, all_hold = os.getloadavg()[0], [], True
    for name in (name for name in args.names or BENCHMARKS if name not in args.skip):
        began, rows = time.monotonic(), measure(name)
        lines = [
            line(row.what, row.target, row.measured, row.baseline, "holds" if row.holds else "**miss**")
            for row in rows or []
        ] or [line(name, "", "", "", "**failed to run**")]
        print(f"{name}, in {time.monotonic() - began:.0f} s:", *lines, sep="\n", file=sys.stderr)
        table += lines
        all_hold &= bool(rows) and all(row.holds for row in rows)
    print(
        f"\nMeasured on {files.now()[:10]}: {platform.system()} on {platform.machine()}, "
        f"{os.cpu_count()} cores, {psutil.virtual_memory().total / 2**30:.0f} GB, "
        f"Python {platform.python_version()}, load {load:.1f} at the start."
        + (f" **Inputs were scaled by {SCALE:g}, so these results do not count.**" if SCALE != 1 else ""),
        "",
        line("What", "Target", "Measured", "Baseline", "Result"),
        line(*["---"] * 5),
        *table,
        sep="\n",
    )
    sys.exit(0 if all_hold else 1)


if __name__ == "__main__":
    main()
