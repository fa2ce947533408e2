"""Publishing a real run.

No Hub can be reached, so a wrapper stands in for `harbor upload` and for nothing else.
"""

import json
import shlex
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from benchgate.benchmark import upload
from benchgate.benchmark.spec import Publish
from benchgate.simulator.tasks import TASKS
from benchgate.util import files
from support.bench import cli

HARBOR = Path(sys.executable).with_name("harbor")
KEY = "planted-inbound-key-0123456789"


def test_the_real_harbor_accepts_our_upload_arguments(tmp_path):
    to = Publish(visibility="public", org="acme", share=["-a", "b"], share_users=["c"])
    said = [
        subprocess.run([HARBOR, *upload.arguments(tmp_path, to), *extra], capture_output=True, text=True)
        for extra in ([], ["--no-such-flag"])
    ]
    assert [done.returncode for done in said] == [1, 2] and "does not contain result.json" in said[0].stdout


@pytest.fixture
def hub(bench, monkeypatch, warm_harbor):
    monkeypatch.setenv("ROUTER_KEY", KEY)
    (received := bench.folder / "hub").mkdir()
    (wrapper := bench.folder / "harbor").write_text(
        f'#!/bin/sh\n[ "$1" = upload ] || exec {shlex.join(warm_harbor or [str(HARBOR)])} "$@"\ncd '
        f'"{received}"; echo "$@" >> arguments; cp -r "$2" .\n'
        'echo "View at http://127.0.0.1/jobs/1"; [ ! -e partial ]\n'
    )
    wrapper.chmod(0o755)
    return received


def test_an_upload_is_audited_approved_and_bound_to_its_bytes(bench, prefect, hub, tmp_path):
    endpoint = {"url": bench.provider.url, "key": "env:ROUTER_KEY", "records": str(bench.provider.records)}
    bench.spec(TASKS[2:3], endpoint=endpoint, harbor={"command": "./harbor"}, publish={"share": "team"})
    assert bench.run().code == 0 and not list(hub.iterdir())
    run = bench.last
    assert cli("audit", run.id).code == 0

    bundle = cli("export", run.id, "--output", tmp_path / "b.tar.gz", "--json").json
    assert bundle["sha256"] == files.file_digest(tmp_path / "b.tar.gz")
    with tarfile.open(tmp_path / "b.tar.gz") as tar:
        tar.extractall(tmp_path / "theirs", filter="data")
    theirs = tmp_path / "theirs" / run.id
    assert cli("audit", theirs).code == 0
    assert (
        cli("report", theirs, "--json").json["routes"]
        == files.read_json(run.report / "report.json")["routes"]
    )
    figures = json.loads((theirs / "report/report.json").read_text())
    figures["routes"][0]["cost"]["usd"] /= 2
    (theirs / "report/report.json").write_text(json.dumps(figures))
    assert "do not follow from" in cli("audit", theirs).out

    named = cli("publish", run.id, "--json")
    assert (named.code, named.json["state"]) == (0, "Hub upload complete; unofficial"), named.err
    assert (hub / "arguments").read_text().split()[-3:] == ["--private", "--share=team", "--yes"]
    shutil.rmtree(hub / "strong")

    waiting = bench.start("publish", run.id, "--public", "--wait", "--json")
    digest = bench.question()["plan"]["digest"]
    (log := run.jobs / "strong/job.log").write_text(f"the key is {KEY}\n")
    cli("approve", run.id, digest)
    assert bench.finish(waiting).code == 3 and not (hub / "strong").exists()

    assert cli("report", run.id).code == 0
    blocked = cli("publish", run.id, "--json")
    assert (
        blocked.code == 4 and "jobs/strong/job.log:1" in blocked.err and KEY not in blocked.err + blocked.out
    )
    assert cli("export", run.id, "--output", tmp_path / "c.tar.gz").code == 4

    (hub / "partial").touch()
    offer = cli("publish", run.id, "--redact", "--json")
    redacted = cli("publish", run.id, "--redact", "--json", "--approve", offer.json["digest"])
    assert (offer.code, redacted.code) == (3, 1), redacted.err
    assert [(item["state"], item["redacted"]) for item in redacted.json["uploads"]] == [
        ("partial", ["job.log"])
    ]
    assert (hub / "strong/job.log").read_text() == "the key is [REDACTED]\n" and KEY in log.read_text()
    assert cli("publish", run.id, "--accepted", "somewhere").code == 2


def test_one_cells_failure_does_not_lose_the_others_and_history_shows_both_runs(bench, warmed, prefect):
    agents = [
        {"name": "terminus-2", "protocol": protocol, "kwargs": {"record_terminal_session": False}}
        for protocol in ("messages", "chat")
    ]
    bench.spec(TASKS[2:3], agent=agents)
    bench.provider.script = lambda seen: 400 if seen.protocol == "messages" else None
    result = bench.run()
    assert result.code == 4 and [route["trials"]["passed"] for route in result.json["routes"]] == [0, 1], (
        result.err
    )

    bench.provider.script = lambda seen: None
    assert bench.resume().code == 0
    bench.provider.script = lambda seen: "@thrifty"
    assert bench.run("--again").code == 0
    rows = cli("history", bench.path, "--json").json["history"]
    assert [row["score"] for row in rows] == [1] * 4
    assert f"ALARM, model mix: sim:small from 0% to 100%, since {bench.last.id}" in rows[3]["flags"]
    assert "Over time" in (bench.last.report / "report.md").read_text()
