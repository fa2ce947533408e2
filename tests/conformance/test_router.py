"""Finding, launching and attesting the real BitRouter, and reading its records."""

import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import httpx
import psutil
import pytest

from benchgate.benchmark.terms import HarborTerms
from benchgate.errors import BadInput, NotApproved
from benchgate.router import hosts, records
from benchgate.router.upstream import Start
from benchgate.runs import approval
from benchgate.runs.folder import Run
from benchgate.simulator.tasks import TASKS
from support import postgres
from support.bench import PRICES, router_config, texts
from support.configs import git_daemon, lock, repository, running
from support.provider import until

pytestmark = pytest.mark.usefixtures("warmed")

CHAT = {"messages": [{"role": "user", "content": "hi"}]}


@pytest.fixture
def short():
    """A router's sockets need a short path."""
    folder = Path(tempfile.mkdtemp(dir="/tmp"))
    yield folder
    shutil.rmtree(folder)


def start(bench, name="by-hand"):
    plan = bench.plan()
    granted = approval.claim(Run(bench.output / name), plan, flow_run=name, approver="the test")
    return hosts.of(HarborTerms.of(plan).routers).start(Start(granted))


def ask(url, key, model):
    return httpx.post(
        f"{url}/v1/chat/completions", json=CHAT | {"model": model}, headers={"authorization": f"Bearer {key}"}
    )


def test_a_launched_router_admits_only_its_key_and_entry_model_and_is_stopped(bench):
    config = router_config(bench.provider.url) | {"server": {"listen": "0.0.0.0:4356", "skip_auth": True}}
    config["providers"]["simulated"]["api_key"] = "sk-written-in-the-file"
    bench.launched(config)
    assert "sk-written" not in bench.plan().model_dump_json()
    with start(bench) as upstreams:
        router = upstreams["strong"]
        statuses = [
            ask(router.url, key, model).status_code
            for key, model in ((router.key, "@strong"), (router.key, "simulated:small"), ("wrong", "@strong"))
        ]
    assert statuses == [200, 403, 401] and router.child.poll() is not None
    assert [seen.headers["authorization"] for seen in bench.provider.seen] == [
        "Bearer sk-written-in-the-file"
    ]
    assert not [
        path for path in bench.output.rglob("*") if path.is_file() and b"sk-written" in path.read_bytes()
    ]


def custom(bench, **shape):
    providers = {"p": {"url": f"{bench.provider.url}/v1", "key": "PROVIDER_KEY"}}
    routing = {"custom": {"entry": "mine", "providers": providers, **shape}}
    bench.spec(endpoint={"launch": "local"}, routing=routing, routes=None, prices=PRICES)


def test_a_custom_config_is_served_with_its_fallback(bench):
    custom(bench, targets=["p:small"], fallbacks=["p:large"])
    bench.provider.script = lambda seen: 503 if seen.model == "small" else None
    with start(bench) as upstreams:
        assert ask(upstreams["mine"].url, upstreams["mine"].key, "@mine").json()["model"] == "large"
    assert bench.plan().reachable == ["large", "small"]


def test_custom_tiers_serve_the_first_and_can_have_no_fallback(bench):
    custom(bench, tiers=(tiers := {"economy": "p:small", "strong": "p:large"}))
    with start(bench) as upstreams:
        assert ask(upstreams["mine"].url, upstreams["mine"].key, "@mine").json()["model"] == "small"
    custom(bench, tiers=tiers, fallbacks=["p:large"])
    with pytest.raises(BadInput, match="one target only"):
        bench.plan()


def test_a_wider_live_catalog_spends_nothing_and_enters_the_next_plan(bench, bro):
    """The plan cannot read the catalog through a wrapper script."""
    (wrapper := bench.folder / "bro").write_text(f'#!/bin/sh\nexec {bro.command[0]} "$@"\n')
    wrapper.chmod(0o755)
    config = router_config(bench.provider.url) | {"inherit_defaults": True, "registry": {"enabled": True}}
    config["providers"]["simulated"]["models"][0]["id"] = "openai/gpt-5.6-sol"
    config["providers"]["openai"] = {"api_base": f"{bench.provider.url}/v1", "api_key": "${PROVIDER_KEY}"}
    endpoint = {"launch": "local", "command": "./bro"}
    bench.launched(
        config,
        endpoint=endpoint,
        routes={"sol": "openai/gpt-5.6-sol"},
        limits={"requests": 10, "tokens": 10**8},
    )
    first = bench.plan()
    with pytest.raises(NotApproved, match=r"can also reach openai:gpt-5\.6-sol"), start(bench):
        pass
    assert not bench.provider.seen
    assert bench.plan().digest != first.digest and "gpt-5.6-sol" in bench.plan().reachable
    with start(bench, "second") as upstreams:
        assert upstreams["sol"].child.poll() is None


def test_the_template_of_the_binarys_release_is_used_or_refused(bench, bro, tmp_path, monkeypatch):
    config = router_config(bench.provider.url)
    config["presets"]["auto"] = {"model": "simulated:large", "policy": "auto"}
    good = lock({"strong": "simulated:large", "economy": "simulated:small"})
    for name, policy in (("good", good), ("old", good | {"lockfileVersion": 3})):
        contents = {
            "templates/auto-router/bitrouter.yaml": config,
            "templates/auto-router/policy-lock.yaml": policy,
        }
        repository(tmp_path / "git" / name, contents, f"v{bro.version}")
    # Our repository cannot hold the commit that the binary names, so this one names none.
    (older := bench.folder / "bitrouter").write_text(
        f'#!/bin/sh\n[ "$1" = build-info ] && exit 2\nexec {bro.command[0]} "$@"\n'
    )
    older.chmod(0o755)
    endpoint = {"launch": "local", "command": "./bitrouter"}

    with git_daemon(tmp_path / "git") as url:
        monkeypatch.setenv("BENCHGATE_TEMPLATE_REPO", f"{url}/good")
        bench.spec(endpoint=endpoint, routing=None, routes=None)
        plan = bench.plan()
        assert texts(plan)["Routing"].startswith("official unchanged") and plan.reachable == [
            "large",
            "small",
        ]
        assert any("decision_model" in warning for warning in plan.warnings)

        bench.write("policy-lock.yaml", good)
        bench.launched(
            config | {"server": {"listen": "127.0.0.1:1"}},
            endpoint=endpoint,
            routing={"config": "bitrouter.yaml"},
        )
        assert texts(bench.plan())["Routing"].startswith("deployment patch")

        bench.spec(endpoint={"launch": "local"}, routing=None, routes=None)
        with pytest.raises(BadInput, match="binary was built from"):
            bench.plan()
        bench.spec(endpoint=endpoint, routing={"template": {"repo": f"{url}/old"}}, routes=None)
        with pytest.raises(BadInput, match=r"(?s)does not work with this BitRouter.*Give a config"):
            bench.plan()


def test_an_existing_router_is_attested_and_other_traffic_stays_out(bench, bro, short, prefect, monkeypatch):
    with running(bro, short, router_config(bench.provider.url)) as (url, key):
        endpoint = {"url": url, "key": "env:ROUTER_KEY", "records": str(short / "router.db")}
        bench.spec(
            TASKS[2:3],
            endpoint=endpoint,
            routing={"config": str(short / "bitrouter.yaml"), "template": False},
            prices=None,
        )
        monkeypatch.setenv("ROUTER_KEY", "brvk_wrong")
        with pytest.raises(BadInput, match="rejects the key at env:ROUTER_KEY"):
            bench.plan()
        monkeypatch.setenv("ROUTER_KEY", key)
        assert f"BitRouter {bro.version}, attested" in texts(bench.plan())["Endpoint"]
        assert not records.fetch(str(short / "router.db"))

        bench.provider.hold_after(1)
        process = bench.start_run()
        until(lambda: len(bench.provider.trial_requests) == 2)
        bench.provider.release.set()
        assert ask(url, key, "@thrifty").is_success
        result = bench.finish(process)

        assert result.code == 0 and result.json["routes"][0]["traffic"]["model_mix"] == {"simulated:large": 2}
        assert len((bench.last.folder / "router/records.jsonl").read_text().splitlines()) == 4
        text = (short / "bitrouter.yaml").read_text()
        (short / "bitrouter.yaml").write_text(text.replace("model: small-first", "model: simulated:small"))
        with pytest.raises(BadInput, match="as it is now"):
            bench.plan()


def test_records_are_read_from_postgresql_and_from_an_export(bro, provider, short):
    with (
        postgres.running() as database,
        running(bro, short, router_config(provider.url), database) as (url, key),
    ):
        id = ask(url, key, "@strong").headers["x-bitrouter-request-id"]
        export = [
            "workflow-state",
            "metering-usage",
            "--database-url",
            database,
            "--output",
            short / "usage.jsonl",
        ]
        subprocess.run([*bro.command, *export], check=True, capture_output=True, env={"HOME": str(short)})
        for source in (database, str(short / "usage.jsonl")):
            (record,) = records.fetch(source, ids=[id, "someone-elses"])
            assert record["charge"] == provider.tally and records.reading(record).usage.total > 0
        assert len(records.fetch(database, since="2020-01-01T00:00:00")) == 1


def test_direct_metering_stops_at_the_ceiling_from_the_records(bench, prefect):
    bench.launched(chosen=TASKS, metering="direct", ceiling_usd=0.015, concurrency=1)
    assert "can be passed" in texts(bench.plan())["Ceiling"]
    result = bench.run()
    assert result.code == 4 and result.json["routes"][0]["trials"]["finished"] < 12, result.err
    assert 15_000 < round(result.json["spend_usd"] * 1e6) == bench.provider.tally


def test_a_launched_router_that_dies_is_started_again_and_no_trial_is_lost(bench, prefect):
    bench.launched(chosen=TASKS[2:5], concurrency=1)
    bench.provider.hold_after(2)
    process = bench.start_run()
    until(lambda: len(bench.provider.trial_requests) == 3)
    (router,) = [child for child in psutil.Process(process.pid).children() if "serve" in child.cmdline()]
    os.kill(router.pid, signal.SIGKILL)
    bench.provider.release.set()

    result = bench.finish(process)

    assert (result.code, result.json["routes"][0]["trials"]["passed"]) == (0, 3), result.err
    assert not (bench.last.folder / "set-aside").exists()
    assert any("was started again" in limit for limit in result.json["limits"])
    assert result.json["spend_usd"] * 1e6 > bench.provider.tally


def test_a_trial_that_a_fault_decided_is_marked_and_can_be_rerun(bench, prefect):
    bench.spec(TASKS[2:4])
    bench.provider.script = lambda seen: 404 if TASKS[3].instruction in str(seen.body) else None
    first = bench.run()
    assert first.code == 0 and first.json["routes"][0]["trials"]["fault_decided"] == 1, first.err
    kept = bench.finished()
    bench.provider.script = lambda seen: None

    again = bench.resume("--rerun-faults")

    score = again.json["routes"][0]["score"]
    assert again.code == 0 and (score["reward_kept"], score["with_reruns"]) == (0.5, 1.0), again.err
    assert kept.items() < bench.finished().items() and len(bench.finished()) == 3


def test_a_ceiling_of_true_cost_plus_headroom_is_enough_through_a_burst_of_500s(bench, prefect):
    bench.launched(chosen=TASKS[:6])
    headroom = bench.plan().notes.headroom_usd
    true_cost = bench.run().json["spend_usd"]
    bench.launched(chosen=TASKS[:6], ceiling_usd=round(true_cost + headroom, 6))
    bench.provider.seen.clear()
    bench.provider.script = lambda seen: 500 if 3 < len(bench.provider.trial_requests) <= 15 else None

    result = bench.run()

    assert result.code == 0 and result.json["routes"][0]["trials"]["passed"] == 6, result.err
    assert sum(call.kind == "released" for call in bench.calls) >= 12
