"""The real agents, in Docker, through the meter and the real BitRouter, to the simulated provider."""

import json
import re
import signal
import tempfile
from collections import Counter
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
import yaml

from benchgate.audit import checks
from benchgate.harbor import leftovers
from benchgate.operations import sources
from benchgate.router import evidence
from benchgate.simulator.models import Habits
from benchgate.simulator.tasks import TASKS
from support.bench import PRICES, ROOT, Bench, cli, router_config
from support.configs import lock, running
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
AGENTS = {"terminus-2": TERMINUS, "codex": CODEX, "claude-code": "claude-code"}
KINDS = {"Chat Completions": "chat_completions", "Responses": "responses", "Messages": "messages"}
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


@pytest.fixture
def own_router(bro, provider, warm_harbor, monkeypatch):
    """Starts a BitRouter as its user would. Gives a bench in its folder, whose path must be short."""
    with ExitStack() as stack:
        bench = Bench(Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp"))), provider)
        bench.harbor = warm_harbor

        def start(config, policy_lock=None):
            if policy_lock:
                bench.write("policy-lock.yaml", policy_lock)
            database = f"sqlite://{bench.folder}/bitrouter.db"
            url, key = stack.enter_context(running(bro, bench.folder, config, database))
            monkeypatch.setenv("BITROUTER_API_KEY", key)
            return bench, README_SPEC["endpoint"] | {"url": url}

        yield start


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
def test_the_readmes_comparison_costs_what_the_provider_billed(
    own_router, provider, agent, vendor, strong, economy
):
    """The policy starts on the economy model and escalates. No price is typed anywhere."""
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
    bench, endpoint = own_router(config, policy)
    ours = {"dataset": {"path": "./tasks"}, "agent": agent, "endpoint": endpoint, "environment": "docker"}
    bench.spec(TASKS[2:4], IMAGE, prices=None, **README_SPEC | ours | {"until": None})

    result = bench.run()

    assert result.code == 0, result.err
    assert round(result.json["spend_usd"] * 1e6) == provider.tally
    for route in result.json["routes"]:
        own = {call.id for call in bench.calls if (call.job, call.phase) == (route["name"], "run")}
        charges = [charge for charge in provider.charges if charge.request_id in own]
        assert round(route["cost"]["usd"] * 1e6) == provider.tally_of(requests=own)
        assert {charge.model for charge in charges} == (
            {strong} if route["name"] == "strong" else {strong, economy}
        )
        assert len(charges) >= 2 * 4
        assert any(charge.usage.cache_read for charge in charges)
        assert route["trials"]["passed"] == sum(provider.solves(strong, task) for task in TASKS[2:4])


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


def cells_of_the_table():
    """The manual's word for each agent and each kind of provider."""
    page = (ROOT / "docs/agents.md").read_text()
    lines = re.search(r"(?ms)^\| Agent \| Chat .*?\n\n", page)[0].strip().splitlines()
    (_, *kinds), _, *rows = ([cell.strip(" `") for cell in line.strip("|").split("|")] for line in lines)
    return {(name, kind): word for name, *words in rows for kind, word in zip(kinds, words, strict=True)}


def one_model_for_each_kind(provider):
    config = router_config(provider.url)
    served = config["providers"]["simulated"]
    served["models"] = [served["models"][0] | {"id": name, "api_protocol": [name]} for name in KINDS.values()]
    return config | {"models": {}, "presets": {}}


TABLE = cells_of_the_table()


@pytest.mark.parametrize("name", AGENTS)
@pytest.mark.usefixtures("warmed")
def test_each_pair_that_the_readme_allows_gets_past_a_failed_command(bench, provider, name):
    words = {KINDS[kind]: word for (agent, kind), word in TABLE.items() if agent == name and word != "no"}
    provider.habits = Habits(turns=2, reasoning_items=set(words.values()) == {"yes"})
    routes = {model: f"simulated:{model}" for model in words}
    setting = {
        "intent": "comparison" if len(routes) > 1 else "private",
        "routes": routes,
        "agent": AGENTS[name],
    }
    bench.launched(
        one_model_for_each_kind(provider), chosen=TASKS[2:3], image=IMAGE, environment="docker", **setting
    )

    result = bench.run()

    assert result.code == 0, result.err
    assert {route["name"]: route["trials"]["passed"] for route in result.json["routes"]} == dict.fromkeys(
        words, 1
    )
    assert Counter(seen.model for seen in provider.trial_requests) == dict.fromkeys(words, 3)


@pytest.mark.parametrize(("name", "kind"), [pair for pair, word in TABLE.items() if word != "yes"])
def test_each_pair_that_the_readme_rules_out_is_stopped_by_the_smoke_if_the_plan_cannot_know(
    own_router, provider, name, kind
):
    provider.habits = Habits(reasoning_items=TABLE[name, kind] != "no")
    bench, endpoint = own_router(one_model_for_each_kind(provider))
    target = f"simulated:{KINDS[kind]}"
    unseen = {
        "routing": {"declared": [target]},
        "routes": {"only": target},
        "prices": {target: PRICES["large"]},
    }
    bench.spec(TASKS[2:3], IMAGE, environment="docker", agent=AGENTS[name], endpoint=endpoint, **unseen)

    result = bench.run()

    assert result.code == 4
    assert "conversion incompatible" in result.err.replace("_", " ")
    assert not provider.trial_requests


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
