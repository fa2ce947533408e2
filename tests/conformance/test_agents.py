"""The real agents, in Docker, through the meter and the real BitRouter, to a scripted provider."""

import signal

import psutil
import pytest

from benchgate.demo.tasks import TASKS
from benchgate.harbor import leftovers
from benchgate.publishing import audit
from benchgate.router import evidence
from support.bench import cli, router_config
from support.configs import lock
from support.provider import until

pytestmark = pytest.mark.usefixtures("prefect")
IMAGE = "benchgate-agents:1"
OVERLOADS_SMALL = TASKS[10]
QUIET_CODEX = {
    "check_for_update_on_startup": False,
    "analytics": {"enabled": False},
    "feedback": {"enabled": False},
    "features": {"plugins": False, "apps": False},
    "otel": {"exporter": "none", "metrics_exporter": "none"},
}
TERMINUS = {"name": "terminus-2", "kwargs": {"record_terminal_session": False}}
CODEX = {"name": "codex", "kwargs": {"config": QUIET_CODEX}}
ENTRIES = {
    "preset": "@thrifty",
    "policy": "bitrouter/auto:cost",
    "pinned": "simulated:vendor/large",
    "bare": "openai/gpt-oss-20b",
}


def awkward_names(bench):
    config = router_config(bench.provider.url)
    models = config["providers"]["simulated"]["models"]
    models += [models[0] | {"id": name} for name in ("vendor/large", "openai/gpt-oss-20b")]
    config["presets"]["auto"] = {"model": "simulated:large", "policy": "auto"}
    config["variants"] = {"cost": {"routing": {"sort": "cost"}}}
    bench.write("policy-lock.yaml", lock({"strong": "simulated:large", "economy": "simulated:small"}))
    return config


@pytest.mark.parametrize(
    ("agent", "protocol", "routes"),
    [
        (TERMINUS, "chat", ENTRIES),
        (TERMINUS | {"protocol": "messages"}, "messages", ENTRIES),
        (CODEX, "responses", ENTRIES),
        ("claude-code", "messages", ENTRIES),
    ],
    ids=["terminus", "terminus-messages", "codex", "claude-code"],
)
@pytest.mark.usefixtures("warmed")
def test_every_request_joins_a_trial_and_a_router_record_at_equal_cost(bench, agent, protocol, routes):
    bench.launched(
        awkward_names(bench),
        chosen=[OVERLOADS_SMALL],
        image=IMAGE,
        environment="docker",
        agent=agent,
        intent="comparison",
        routes=routes,
    )

    result = bench.run()

    assert result.code == 0, result.err
    reports = {route["name"]: route for route in result.json["routes"]}
    for report in reports.values():
        assert report["trials"]["passed"] == 1
        assert set(report["traffic"]["join"].values()) == {2}
        assert report["cost"]["kind"] == "computed"
    assert reports["preset"]["traffic"]["fallbacks"] == 2 and reports["policy"]["traffic"]["tiers"] == {
        "strong": 2
    }
    assert reports["pinned"]["traffic"]["model_mix"] == {"simulated:vendor/large": 2}
    assert reports["bare"]["traffic"]["model_mix"] == {"simulated:openai/gpt-oss-20b": 2}
    records = evidence.kept(bench.last, "records")
    assert {call.id: call.cost for call in bench.calls} == {
        id: record["charge"] for id, record in records.items()
    }
    assert {record["original_selector"] for record in records.values()} == {
        None,
        "@thrifty",
        "bitrouter/auto:cost",
    }
    assert round(result.json["spend_usd"] * 1e6) == bench.provider.tally
    assert {seen.protocol for seen in bench.provider.seen} == {protocol}
    assert not [
        path
        for path in bench.output.rglob("*")
        if path.is_file() and b"planted-provider-key" in path.read_bytes()
    ]
    assert not leftovers.find(bench.last) and not audit.audit(bench.last.folder).blocking


@pytest.mark.usefixtures("warmed")
def test_a_smoke_fails_when_codex_meets_a_provider_without_responses(bench):
    bench.launched(
        router_config(bench.provider.url, ["chat_completions"]),
        image=IMAGE,
        environment="docker",
        agent=CODEX,
    )
    assert any("lacks Responses" in warning for warning in bench.plan().warnings)
    result = bench.run()
    assert result.code == 4 and "status 400" in result.err and not bench.provider.seen


def test_containers_that_a_hard_kill_leaves_are_listed_and_removed(bench):
    bench.launched(chosen=TASKS[2:3], image=IMAGE, environment="docker", agent="claude-code")
    bench.provider.hold_after(0)
    process = bench.start_run()
    until(lambda: bench.provider.trial_requests, 200)
    flow = psutil.Process(process.pid)
    flow.suspend()
    for child in flow.children(recursive=True):
        child.kill()
    flow.send_signal(signal.SIGKILL)
    process.wait()
    bench.provider.release.set()
    assert len(cli("status", bench.last.id, "--json").json["sandboxes_left"]) == 1

    result = bench.resume()

    assert result.code == 0 and result.json["routes"][0]["trials"]["passed"] == 1, result.err
    assert not leftovers.find(bench.last) and list(bench.last.folder.glob("set-aside/sandboxes/*/logs"))
    assert result.json["unknown_calls"] == 1 and result.json["routes"][0]["cost"]["kind"] == "computed"
