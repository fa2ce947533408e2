import os
import subprocess
import sys

from support.bench import ROOT


def test_a_few_points_of_the_fault_benchmark_find_nothing():
    disk = [] if os.geteuid() == 0 else ["--no-disk"]
    command = [sys.executable, ROOT / "benchmarks/faults.py", "--points", "4", "--seed", "5", *disk]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "   0  provider requests missing from the ledger" in done.stdout
