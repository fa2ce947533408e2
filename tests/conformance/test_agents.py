"""The real agents, in Docker, through the meter and the real BitRouter, to the simulated provider."""

import copy
import json
import re
import signal
from dataclasses import replace

import psutil
import pytest
import yaml

from benchgate.audit import checks
from benchgate.errors import BadInput
from benchgate.harbor import leftovers
from benchgate.operations import sources
from benchgate.router import evidence
from benchgate.simulator.tasks import TASKS
from support.agents import QUIET_CODEX, apply_remedy
from support.bench import ROOT, cli, router_config
from support.configs import lock
from support.provider import until

pytestmark = pytest.mark.usefixtures("prefect")
IMAGE = "benchgate-agents:1"
OVERLOADS_SMALL = TASKS[10]
TERMINUS = {"name": "terminus-2", "kwargs": {"record_terminal_session": False}}
CODEX = {"name": "codex", "kwargs": {"config": QUIET_CODEX}}
README = (ROOT / "README.md").read_text()
README_SPEC = yaml.safe_load(re.search(r"(?s)```yaml\n(.*?)```", README)[1])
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
        deviations=["same-routes"],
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
    assert not leftovers.find(bench.last) and not checks.audit(bench.last.folder, sources.of_run).blocking


def escalating(provider, vendor, strong, economy):
    """A config and a policy that starts on the economy model and escalates. No price is typed anywhere."""
    config = provider.pose(vendor) | {"trajectory": {"enabled": True}}
    config["presets"] = {
        "strong": {"model": f"{vendor}:{strong}"},
        "auto": {"model": f"{vendor}:{strong}", "policy": "auto"},
    }
    policy = lock({"economy": f"{vendor}:{economy}", "strong": f"{vendor}:{strong}"})
    policy["policies"]["auto"]["progress_guard"] = {
        "escalation_tier": "strong",
        "protected_tiers": ["strong"],
        "incomplete_history": "observe",
        "max_episode_requests": 3,
        "hold_for_requests": 100,
    }
    provider.habits = replace(provider.habits, turns=3)
    return config, policy


def assert_costs_what_was_billed(bench, provider, strong, economy):
    result = bench.run()

    assert result.code == 0, result.err
    assert round(result.json["spend_usd"] * 1e6) == provider.tally
    for route, models in zip(result.json["routes"], ({strong}, {strong, economy}), strict=True):
        own = {call.id for call in bench.calls if (call.job, call.phase) == (route["name"], "run")}
        charges = [charge for charge in provider.charges if charge.request_id in own]
        assert round(route["cost"]["usd"] * 1e6) == provider.tally_of(requests=own)
        assert {charge.model for charge in charges} == models
        assert len(charges) >= 2 * 4
        assert any(charge.usage.cache_read for charge in charges)
        assert route["trials"]["passed"] == sum(provider.solves(strong, task) for task in TASKS[2:4])


@pytest.mark.usefixtures("warmed")
def test_the_readmes_comparison_costs_what_the_provider_billed(bench, provider):
    models = ("claude-opus-5", "claude-haiku-4-5")
    config, policy = escalating(provider, "anthropic", *models)
    bench.write("bitrouter.yaml", config)
    bench.write("policy-lock.yaml", policy)
    spec = copy.deepcopy(README_SPEC) | {"dataset": {"path": "./tasks"}, "until": None}
    spec["routes"]["today"]["endpoint"] |= {"url": provider.url, "key": "env:PROVIDER_KEY"}
    bench.spec(TASKS[2:4], IMAGE, prices=None, environment="docker", **spec)
    with pytest.raises(BadInput, match="catalog does not list tools") as refusal:
        bench.plan()
    apply_remedy(refusal.value.problems[0], bench.path)

    assert_costs_what_was_billed(bench, provider, *models)


@pytest.mark.parametrize(
    ("agent", "vendor", "strong", "economy"),
    [
        (TERMINUS, "anthropic", "claude-opus-5", "claude-haiku-4-5"),
        ("claude-code", "anthropic", "claude-sonnet-5", "claude-haiku-4-5"),
        (
            CODEX | {"kwargs": CODEX["kwargs"] | {"reasoning_effort": "none"}},
            "openai",
            "gpt-5.6-sol",
            "gpt-5.6-luna",
        ),
    ],
    ids=["terminus", "claude-code", "codex"],
)
def test_a_comparison_on_the_users_own_router_costs_what_the_provider_billed(
    own_router, provider, agent, vendor, strong, economy
):
    bench, endpoint = own_router(*escalating(provider, vendor, strong, economy))
    bench.spec(
        TASKS[2:4],
        IMAGE,
        intent="comparison",
        agent=agent,
        endpoint=endpoint,
        routing={"config": "./bitrouter.yaml"},
        routes={"strong": "@strong", "auto": "bitrouter/auto"},
        environment="docker",
        prices=None,
        ceiling_usd=4000,
    )

    assert_costs_what_was_billed(bench, provider, strong, economy)


@pytest.mark.parametrize(
    ("agent", "model", "output_limit"),
    [
        (TERMINUS | {"kwargs": TERMINUS["kwargs"] | {"reasoning_effort": "high"}}, "claude-opus-5", 128_000),
        ("claude-code", "claude-sonnet-5", 64_000),
    ],
    ids=["terminus", "claude-code"],
)
@pytest.mark.usefixtures("warmed")
def test_one_model_gets_the_same_requests_under_two_names(bench, provider, agent, model, output_limit):
    config = provider.pose("anthropic") | {"presets": {"strong": {"model": f"anthropic:{model}"}}}
    routes = {"preset": "@strong", "named": f"anthropic:{model}"}
    setting = {"intent": "comparison", "deviations": ["same-routes"], "ceiling_usd": 100}
    bench.launched(
        config, chosen=TASKS[2:3], image=IMAGE, environment="docker", agent=agent, routes=routes, **setting
    )

    result = bench.run()

    assert result.code == 0, result.err
    jobs = {call.id: call.job for call in bench.calls}
    last = {jobs[seen.id]: seen.body for seen in provider.trial_requests}
    preset, named = (
        {key: value for key, value in last[name].items() if key not in ("messages", "metadata")}
        | {"marks": json.dumps(last[name]).count("cache_control")}
        for name in routes
    )
    assert preset == named
    assert (preset["max_tokens"], preset["thinking"]["type"]) == (output_limit, "adaptive")
    assert preset["marks"] >= 2


@pytest.mark.usefixtures("warmed")
def test_a_task_whose_name_is_not_ascii_is_solved_and_joined(bench):
    bench.launched(chosen=[replace(TASKS[2], name="größe-日本")], image=IMAGE, environment="docker")

    result = bench.run()

    assert result.code == 0, result.err
    (route,) = result.json["routes"]
    assert route["trials"]["passed"] == 1
    assert set(route["traffic"]["join"].values()) == {2}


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
