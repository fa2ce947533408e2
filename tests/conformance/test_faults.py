import os
import subprocess
import sys

from support.bench import ROOT


def test_a_few_points_of_the_fault_benchmark_find_nothing():
    disk = [] if os.geteuid() == 0 else ["--no-disk"]
    command = [sys.executable, ROOT / "benchmarks/faults.py", "--points", "2", "--seed", "5", *disk]
    command += ["--nights", "0"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "   0  provider requests missing from the ledger" in done.stdout


def test_one_night_finishes_by_itself():
    options = ["--points", "0", "--no-disk", "--nights", "1", "--seed", "3"]
    command = [sys.executable, ROOT / "benchmarks/faults.py", *options]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Night 3: 6 mishaps" in done.stderr
    assert "   0  outages waited out" not in done.stdout
