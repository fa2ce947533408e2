"""A new workload needs its own package and one line in the table. The shared flow carries it."""

import json
import subprocess
import sys

from support.bench import ROOT

WITH_TOY = """
from benchgate import cli, workloads
workloads.TABLE["toy"] = "support.toy:WORKLOAD"
cli.main()
"""


def command(*args):
    done = subprocess.run(
        [sys.executable, "-c", WITH_TOY, *map(str, args), "--json"],
        cwd=ROOT / "tests",
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_a_toy_workload_is_planned_gated_metered_and_reported(bench, prefect):
    spec = bench.write(
        "toy.yaml",
        {
            "workload": "toy",
            "words": ["gate", "ledger"],
            "endpoint": {"launch": "simulated"},
            "routing": {"config": str(ROOT / "examples/bitrouter.yaml"), "template": False},
            "routes": {"strong": "@strong", "thrifty": "@thrifty"},
            "ceiling_usd": 1,
        },
    )
    ending = command("run", spec, "--approve", command("plan", spec)["digest"])
    assert (ending["state"], ending["requests"]) == ("completed", 4)
    assert [route["score"]["by_task"] for route in ending["routes"]] == [1, 1]
    assert ending["comparisons"][0]["shared_tasks"] == 2
