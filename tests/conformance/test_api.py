"""A whole run from Python, as docs/reference/python.md shows it."""

import json
import re
import subprocess
import sys

import pytest

from benchgate import api
from support.bench import ROOT

pytestmark = pytest.mark.usefixtures("warmed")


def test_the_documented_program_runs_and_its_logs_are_json(prefect, bench, provider, monkeypatch, capfd):
    bench.spec(intent="comparison", routes={"strong": "@strong", "thrifty": "@thrifty"}).rename(
        bench.folder / "benchgate.yaml"
    )
    monkeypatch.chdir(bench.folder)
    monkeypatch.setenv("BENCHGATE_LOG_FORMAT", "json")
    assert api.run("benchgate.yaml", approve="0" * 12)["exit_code"] == 3 and not provider.seen

    program = {}
    exec(
        re.search(r"```python\n(.*?)```", (ROOT / "docs/reference/python.md").read_text(), re.DOTALL)[1],
        program,
    )
    ending, (printed, logged) = program["ending"], capfd.readouterr()
    assert "thrifty inconclusive" in printed
    assert round(api.status(ending["run_id"])["spend_usd"] * 1e6) == provider.tally
    lines = [json.loads(line) for line in logged.splitlines()]
    assert {line.get("job") for line in lines if line["event"].startswith("Smoke passed")} == {
        "strong",
        "thrifty",
    }


def test_a_fault_of_ours_in_a_flow_is_never_called_completed(prefect, bench):
    bench.spec()
    broken = (
        "from benchgate.benchmark import execute; execute.prepare = None; "
        "from benchgate import cli; cli.main()"
    )
    command = [sys.executable, "-c", broken, "run", bench.path, "--json", "--approve", bench.plan().digest]
    done = subprocess.run(command, capture_output=True, text=True)
    ending = json.loads(done.stdout)
    assert (done.returncode, ending["state"], bench.last.state()["state"]) == (1, "failed", "failed")
    assert "Unexpected TypeError" in ending["reason"]
