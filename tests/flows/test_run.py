"""Whole runs: real Prefect drives real Harbor, with a scripted router and models."""

import json
import os
import pty

import httpx
import pytest

from benchgate.runs import approval
from benchgate.simulator.tasks import TASKS, Task
from benchgate.util import files
from support.bench import cli
from support.provider import until

pytestmark = pytest.mark.usefixtures("warmed", "prefect")
KEY = "brvk_planted-inbound-key-9876543210"
BOTH = {"strong": "@strong", "thrifty": "@thrifty"}


def untouched(bench):
    made = {path.name for path in bench.last.folder.iterdir() if not path.name.startswith(".")}
    return (
        made == {"spec.yaml", "plan.json", "plan.md", "state.json"}
        and not bench.provider.seen
        and not (files.cache() / "tools").exists()
    )


def test_a_comparison_runs_behind_one_approval_and_leaks_no_key(bench, prefect):
    endpoint = {
        "url": bench.provider.url + "/v1",
        "key": "env:ROUTER_KEY",
        "records": str(bench.provider.records),
    }
    spy = Task("spy", "Run this command: `env > /app/env; cat /app/env`", "", "! grep -q planted /app/env")
    bench.spec([TASKS[1], TASKS[10], spy], intent="comparison", routes=BOTH, endpoint=endpoint)
    (bench.folder / ".env.local").write_text("STRAY_KEY=planted-stray\n")
    env = {"ROUTER_KEY": KEY}
    digest = cli("plan", bench.path, "--json", env=env).json["digest"]
    assert not bench.output.exists()

    result = cli("run", bench.path, "--approve", digest, "--json", env=env, cwd=bench.folder)

    assert (result.code, result.json["state"]) == (0, "completed"), result.err
    strong, thrifty = result.json["routes"]
    assert (strong["trials"]["passed"], thrifty["trials"]["passed"]) == (3, 2)
    assert thrifty["traffic"]["model_mix"] == {"sim:small": 4, "sim:large": 2}
    assert thrifty["traffic"]["join"]["with_record"] == thrifty["traffic"]["join"]["with_trial"] == 6
    assert round(result.json["spend_usd"] * 1e6) == bench.provider.tally
    assert round((strong["cost"]["usd"] + thrifty["cost"]["usd"]) * 1e6) == sum(
        seen.cost for seen in bench.provider.trial_requests
    )
    assert [seen.is_smoke for seen in bench.provider.seen] == [True] * 4 + [False] * 12
    assert {seen.id for seen in bench.provider.seen} == {call.id for call in bench.calls}
    assert {seen.headers["authorization"] for seen in bench.provider.seen} == {f"Bearer {KEY}"}
    everything = [*bench.output.rglob("*"), *files.home().rglob("*")]
    assert not [path for path in everything if path.is_file() and KEY.encode() in path.read_bytes()]
    assert "n_concurrent_trials" not in json.loads((bench.last.folder / "harbor/run-strong.json").read_text())
    flow_run = approval.history(bench.last)[0]["flow_run"]
    assert httpx.get(f"{prefect}/flow_runs/{flow_run}").json()["state_name"] == "Completed"

    again = cli("run", bench.path, "--approve", digest, "--json", env=env)
    assert again.code == 3 and "--again" in again.err and len(bench.provider.seen) == 16
    assert cli("report", bench.last.id, "--json").json["routes"] == result.json["routes"]
    assert (
        cli("compare", bench.last.jobs / "strong", bench.last.jobs / "thrifty", "--json").json["comparisons"][
            0
        ]["losses"]
        == 1
    )
    later = cli("plan", bench.path, "--json", env=env).json
    assert later["digest"] == digest
    assert later["notes"]["estimate_usd"] == pytest.approx(
        strong["cost"]["usd"] + thrifty["cost"]["usd"], abs=1e-6
    )


def test_nothing_happens_before_approval_or_after_rejection(bench):
    (tools := bench.folder / "tools").mkdir()
    (tools / "cargo").write_text("#!/bin/sh\nexit 1\n")
    (tools / "cargo").chmod(0o755)
    env = os.environ | {"PATH": f"{tools}{os.pathsep}{os.environ['PATH']}"}
    process = bench.start("run", bench.launched(), "--wait", "--json", env=env)
    assert "built with cargo" in dict(bench.question()["plan"]["rows"])["Installs"]
    assert untouched(bench)

    assert cli("approve", bench.last.id, "0" * 12).code == 3
    assert cli("status", bench.last.id, "--json").json["state"] == "waiting"
    assert cli("reject", bench.last.id, "--name", "a reviewer").code == 0

    result = bench.finish(process)
    assert (result.code, result.json["state"], result.json["spend_usd"]) == (3, "declined", 0)
    assert "a reviewer" in result.err and untouched(bench)


@pytest.mark.parametrize(
    ("args", "stdin", "said"),
    [([], "", "end of standard input"), ([], "yes\n" * 50, "Rejected"), (["--wait"], "", "in time")],
)
def test_closed_stdin_a_piped_yes_and_a_timeout_approve_nothing(bench, args, stdin, said):
    result = cli("run", bench.spec(approval_timeout_sec=2 if args else 600), *args, stdin=stdin)
    assert result.code == 3 and said in result.err
    assert untouched(bench) and bench.last.state()["state"] == "declined"


def test_a_stale_digest_has_no_effect(bench):
    bench.spec()
    digest = bench.plan().digest
    result = cli("run", bench.spec(ceiling_usd=3), "--approve", digest, "--json")
    assert (result.code, result.json["run_id"]) == (3, None)
    assert not bench.output.exists() and not bench.provider.seen


def test_the_terminal_asks_again_and_an_edit_after_the_plan_voids_the_answer(bench):
    ours, theirs = pty.openpty()
    process = bench.start("run", bench.spec(), stdin=theirs)
    bench.question()
    os.write(ours, b"perhaps\n")
    until(lambda: process.log.with_suffix(".err").read_text().count("Approve this plan?") == 2)
    bench.spec(attempts=3)
    os.write(ours, b"yes\n")
    result = bench.finish(process)
    assert result.code == 3 and "attempts: 1 -> 3" in result.err
    assert untouched(bench)


@pytest.mark.parametrize(
    ("behaviour", "said"), [(401, "status 401"), ("intruder", "`intruder` served strong")]
)
def test_a_failed_smoke_stops_the_run_before_any_trial(bench, behaviour, said):
    bench.spec()
    bench.provider.script = lambda seen: behaviour
    result = bench.run()
    assert (result.code, result.json["state"]) == (4, "stopped") and said in result.err
    assert len(bench.provider.seen) == 1 and not bench.last.jobs.exists()


def test_a_job_in_which_every_trial_errors_measured_nothing(bench):
    bench.spec()
    for test in bench.folder.glob("tasks/*/tests/test.sh"):
        test.write_text("#!/bin/bash\nexit 1\n")
    result = bench.run()
    assert result.code == 1 and "Nothing was measured" in result.err
    assert result.json["routes"][0]["trials"]["errored"] == 2


def test_the_ceiling_cancels_trials_and_a_higher_one_is_a_new_approval(bench):
    prices = {
        "large": {
            "input": 3,
            "output": 15,
            "cache_read": 0.3,
            "context_tokens": 2000,
            "max_output_tokens": 100,
        }
    }
    bench.spec(
        TASKS[2:6], routing={"declared": ["sim:large"]}, prices=prices, ceiling_usd=0.021, concurrency=1
    )
    stopped = bench.run()
    trials = stopped.json["routes"][0]["trials"]
    assert stopped.code == 4 and "--ceiling" in stopped.err, stopped.err
    assert 0 < trials["finished"] == trials["passed"] < 4
    assert bench.provider.tally <= 21_000
    kept, before = bench.finished(), len(bench.provider.seen)

    resumed = bench.resume("--ceiling", "$0.10")

    assert resumed.code == 0 and resumed.json["routes"][0]["trials"]["passed"] == 4, resumed.err
    assert kept.items() <= bench.finished().items()
    assert not {seen.session for seen in bench.provider.seen[before:]} & {
        f"{trial.name}__agent" for trial in kept
    }
    assert len(approval.history(bench.last)) == 2 and list(
        bench.last.folder.glob("set-aside/strong/*/result.json")
    )
    assert round(resumed.json["spend_usd"] * 1e6) == bench.provider.tally


def test_a_detached_run_can_be_stopped_from_elsewhere(bench):
    bench.spec()
    bench.provider.hold_after(0)
    started = bench.run("--detach")
    assert (started.code, started.json["state"]) == (0, "running"), started.err
    until(lambda: bench.provider.trial_requests)

    stopped = cli("stop", started.json["run_id"], "--json").json

    assert stopped["state"] == "interrupted" and stopped["unknown_calls"] == len(
        bench.provider.trial_requests
    )
    trials = cli("report", bench.last.folder, "--json").json["routes"][0]["trials"]
    assert (trials["finished"], trials["unfinished"]) == (0, 2)
