"""Whole runs in which every Harbor, and for the demo a Prefect server too, starts from nothing."""

import signal
from pathlib import Path

import psutil

from benchgate.simulator.tasks import TASKS
from support.bench import cli
from support.provider import until


def test_after_a_hard_kill_nothing_survives_and_only_one_resume_runs(bench, prefect):
    bench.spec(TASKS[2:5], concurrency=1)
    bench.provider.hold_after(3)
    process = bench.start_run()
    until(lambda: len(bench.provider.trial_requests) == 4)
    children = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(signal.SIGKILL)
    until(
        lambda: not any(child.is_running() and child.status() != psutil.STATUS_ZOMBIE for child in children)
    )
    bench.provider.release.set()
    assert cli("status", bench.last.id, "--json").json["state"] == "crashed"
    kept = bench.finished()

    instruction = Path(bench.folder, "tasks", TASKS[2].name, "instruction.md")
    original = instruction.read_text()
    instruction.write_text("Something else.")
    refused = cli("resume", bench.last.id)
    assert refused.code == 3 and "tasks[0].digest" in refused.err
    instruction.write_text(original)

    digest = cli("resume", bench.last.id, "--json").json["digest"]
    racers = [bench.start("resume", bench.last.id, "--approve", digest, "--json", cwd="/") for _ in range(2)]
    results = sorted((bench.finish(racer) for racer in racers), key=lambda result: result.code)

    assert results[0].code == 0 and results[1].code in (1, 3), results
    assert len(kept) == 1 and kept.items() <= bench.finished().items() and len(bench.finished()) == 3
    assert len(bench.provider.trial_requests) == 4 + 4
    assert round(results[0].json["spend_usd"] * 1e6) == bench.provider.tally  # the record settled the orphan
    assert cli("resume", bench.last.id).code == 0 and len(bench.provider.trial_requests) == 8


def test_the_demo_needs_nothing_and_starts_its_own_server(tmp_path):
    env = {"PREFECT_API_URL": "", "BENCHGATE_HOME": str(tmp_path / "home")}
    # As on a new machine.
    env |= {"BENCHGATE_CACHE": str(tmp_path / "cache"), "DOCKER_CONFIG": ""}
    result = cli("demo", "--quick", "--output", "out", "--json", cwd=tmp_path, env=env, cold=True)
    assert result.code == 0 and "approves its own free plan" in result.err and "Sandbox: " in result.err, (
        result.err
    )
    assert [route["trials"]["passed"] for route in result.json["routes"]] == [11, 11]
    pair = result.json["comparisons"][0]
    assert (pair["verdict"], pair["cost_verdict"]) == ("inconclusive", "unclear")
    assert result.json["headline"].startswith("Simulated") and Path(result.json["report"]).is_file()
