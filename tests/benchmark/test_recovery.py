"""Whole runs that meet an outage: real Prefect and Harbor, with a scripted router."""

from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from dataclasses import replace
from http.server import ThreadingHTTPServer

import httpx
import pytest
import yaml

from benchgate.benchmark import collect, execute, recovery
from benchgate.benchmark.terms import HarborTerms
from benchgate.halt import Halt
from benchgate.infra.prefect import server
from benchgate.meter.pricing import Reach
from benchgate.profiles import turn
from benchgate.runs import approval
from benchgate.runs.folder import Run
from benchgate.session.execution import Execution
from benchgate.simulator.server import Handler
from benchgate.simulator.tasks import TASKS
from benchgate.util import processes
from support.bench import cli, router_config, texts
from support.provider import LARGE, RATES, until

whole_run = pytest.mark.usefixtures("warmed", "prefect")
QUICK = {"wait_minutes": 5, "times": 2, "after_seconds": 1}


def is_probe(seen):
    return recovery.PROBE_PROMPT in str(seen.body)


def fail_trials(provider, status, until_probes):
    """Fail the trials' requests and the first probes, and no request after those."""

    def script(seen):
        is_over = sum(map(is_probe, provider.seen)) > until_probes
        return None if seen.is_smoke or is_over else status

    provider.script = script


def trials(result):
    return result.json["routes"][0]["trials"]


def test_recover_is_a_term_and_the_plan_bounds_what_it_repeats(bench):
    bench.spec(TASKS[:6], concurrency=1)
    without = bench.plan()
    bench.spec(TASKS[:6], concurrency=1, recover={"times": 3})
    plan = bench.plan()
    assert "recover" not in without.terms
    assert "recover: {" in texts(without)["Outages"]
    assert plan.digest != without.digest
    assert "at most 3 times" in texts(plan)["Recovery"]
    assert "up to 3 trials" in texts(plan)["Recovery"]


@whole_run
def test_an_outage_is_waited_out_under_the_same_approval(bench):
    bench.spec(recover=QUICK)
    fail_trials(bench.provider, 503, until_probes=2)

    result = bench.run()

    assert (result.code, trials(result)["passed"]) == (0, 2), result.err
    assert len(approval.history(bench.last)) == 1
    assert [call.status for call in bench.calls if call.session == "probe"] == [503, 503, 200]
    assert len(list(bench.last.folder.glob("set-aside/strong/*/result.json"))) == 2
    assert round(result.json["spend_usd"] * 1e6) == bench.provider.tally
    assert any("continued by itself" in limit for limit in result.json["limits"])


@whole_run
def test_an_outage_that_outlasts_the_wait_stops_the_run(bench):
    bench.spec(recover=QUICK | {"wait_minutes": 0.02})
    fail_trials(bench.provider, 429, until_probes=1000)
    result = bench.run()
    assert result.code == 1
    assert "It had not ended after 0.02 min" in result.err
    assert trials(result)["finished"] == 0


@whole_run
def test_an_empty_account_stops_a_run_that_is_waiting(bench):
    bench.spec(recover=QUICK)
    bench.provider.script = lambda seen: None if seen.is_smoke else 402 if is_probe(seen) else 503
    result = bench.run()
    assert (result.code, result.json["state"]) == (4, "stopped")
    assert "credit is used up" in result.json["reason"]
    assert sum(map(is_probe, bench.provider.seen)) == 1


@whole_run
def test_a_trial_whose_call_is_never_answered_is_rerun_once(bench):
    """The first task hangs once and the second always, so only the first gets a result."""
    bench.spec(recover=QUICK | {"after_seconds": 600}, harbor={"config": {"agent_timeout_multiplier": 0.1}})
    once, always = (task.name for task in TASKS[2:4])

    def script(seen):
        own = [other for other in bench.provider.seen if (other.session or "").startswith(once)]
        if seen.session.startswith(always) or (own and seen.session == own[0].session):
            bench.provider.release.wait(240)

    bench.provider.script = script

    result = bench.run()

    assert result.code == 0, result.err
    assert sorted(job.name for job in bench.last.jobs.iterdir()) == ["strong", "strong.rerun-1"]
    hung = [call for call in bench.calls if call.fault]
    assert [call.error.startswith("no answer in") for call in hung] == [True] * 3
    offer = cli("resume", bench.last.folder, "--json", "--rerun-faults")
    assert offer.json["remaining"] == {"strong.rerun-2": 1}


@whole_run
def test_trials_that_tripped_a_stop_can_be_rerun(bench):
    bench.spec(TASKS[:1], attempts=20, concurrency=1)  # so that some are left when the streak is seen
    (bench.folder / "tasks" / TASKS[0].name / "tests/test.sh").write_text("#!/bin/bash\nexit 1\n")
    assert "5 trials of strong broke in a row" in bench.run().err
    offer = cli("resume", bench.last.folder, "--json", "--rerun-faults")
    assert offer.json["remaining"]["strong.rerun-1"] >= 5


@whole_run
def test_a_routing_config_that_changes_stops_the_run(bench):
    config = yaml.safe_load(yaml.safe_dump(router_config(bench.provider.url)).replace("simulated", "sim"))
    bench.write("bitrouter.yaml", config)
    bench.spec(routing={"config": "bitrouter.yaml", "template": False}, routes={"strong": "@strong"})
    bench.provider.hold_after(0)
    process = bench.start_run()
    until(lambda: bench.provider.trial_requests or process.poll() is not None)

    config["presets"]["strong"] = config["presets"]["thrifty"]
    bench.write("bitrouter.yaml", config)

    result = bench.finish(process)
    assert (result.code, result.json["state"]) == (4, "stopped"), result.err
    assert "changed during the run" in result.json["reason"]
    assert not bench.finished()


@whole_run
def test_a_pause_in_prefect_stops_a_run_of_the_command_line(bench, prefect):
    bench.spec()
    bench.provider.hold_after(0)
    process = bench.start_run()
    until(lambda: bench.provider.trial_requests)
    flow_run = approval.history(bench.last)[0]["flow_run"]
    paused = {"state": {"type": "PAUSED", "name": "Suspended", "state_details": {"pause_reschedule": False}}}
    until(lambda: httpx.post(f"{prefect}/flow_runs/{flow_run}/set_state", json=paused).is_success)
    result = bench.finish(process)
    assert (result.code, result.json["reason"]) == (130, "Paused in Prefect.")
    assert "To continue: benchgate resume" in result.err


@pytest.mark.usefixtures("warmed")
def test_a_run_whose_prefect_server_has_gone_finishes_and_exits(bench, monkeypatch, tmp_path):
    monkeypatch.setenv("BENCHGATE_HOME", str(tmp_path / "home"))
    bench.spec(TASKS[2:3])
    bench.provider.hold_after(0)
    with server.started("127.0.0.1", port := processes.free_port(), server.UNATTENDED) as ready:
        ready()
        for name, value in server.settings(f"http://127.0.0.1:{port}/api").items():
            monkeypatch.setenv(name, value)
        monkeypatch.setenv("PREFECT_CLIENT_MAX_RETRIES", "1000")  # so that any retried call hangs the test
        process = bench.start_run()
        until(lambda: bench.provider.trial_requests)
    bench.provider.release.set()
    result = bench.finish(process)
    assert (result.code, result.json["state"]) == (0, "completed"), result.err
    assert "server does not answer" in result.err
    assert "Traceback" not in result.err


def test_status_gives_the_reason_when_the_disk_had_no_room_for_the_state(tmp_path):
    run = Run(tmp_path)
    run.update(state="running")
    run.reserve_ending()
    assert run.state()["state"] == "crashed"
    before = {path: path.stat().st_size for path in tmp_path.iterdir()}
    run.record_ending(Halt("disk", "The disk is nearly full."))
    assert {path: path.stat().st_size for path in tmp_path.iterdir()} == before
    assert (run.state()["state"], run.state()["reason"]) == ("failed", "The disk is nearly full.")


@pytest.mark.parametrize(("intent", "added"), [("private", ["strong.rerun-1"]), ("official", [])])
def test_an_official_run_is_never_rerun(bench, monkeypatch, intent, added):
    bench.spec(recover=QUICK)
    (plan := bench.plan()).terms.intent = intent
    run = Run(bench.output / "only")
    monkeypatch.setattr(collect, "fault_decided", lambda run, terms: [(terms.jobs[0], {"trial": "task"})])
    with closing(Execution(approval.claim(run, plan, flow_run="flow", approver="test"))) as execution:
        recovery.add_reruns(execute.prepare(execution), plan.terms.cells[0])
    recorded = approval.latest_plan(run)
    assert [job.name for job in HarborTerms.of(recorded, run).jobs] == ["strong", *added]
    assert recorded.digest == plan.digest


def test_a_matrix_call_waits_for_a_router_that_is_restarting(tmp_path):
    url = f"http://127.0.0.1:{(port := processes.free_port())}"
    reach = Reach(chains=((LARGE.model_copy(update={"rates": (RATES["large"],)}),),))
    with (
        turn.metered(url, "@strong", reach, ledger=tmp_path / "ledger.jsonl", ceiling_usd=1) as line,
        ThreadPoolExecutor() as pool,
    ):
        assert line.send("/health").cut == "refused"
        waiting = pool.submit(replace(line, connect_seconds=240).send, "/health")
        assert not wait([waiting], 1).done
        with ThreadingHTTPServer(("127.0.0.1", port), Handler) as router:
            router.handle_request()
            assert waiting.result().status == 200
