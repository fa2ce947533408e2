"""A race through the real Prefect, Harbor and BitRouter, in which providers fail."""

import os
from dataclasses import replace

import httpx
import pytest

from benchgate.benchmark.events import DroppedOut, Look
from benchgate.simulator import tasks
from support.bench import router_config
from support.provider import until

pytestmark = pytest.mark.usefixtures("prefect", "warmed")


def race(bench, provider, is_out_of_credit, small_skill=1):
    provider.tasks = tasks.numbered(10)
    provider.change("large", skill=1)
    provider.change("small", skill=small_skill)
    provider.models["other"] = replace(provider.models["small"], name="other", skill=1)
    provider.script = lambda seen: 402 if is_out_of_credit(seen) else None
    config = router_config(provider.url)
    models = config["providers"]["simulated"]["models"]
    models.append(next(model for model in models if model["id"] == "small") | {"id": "other"})
    candidates = ["simulated:small", "simulated:other"]
    settings = {
        "intent": "comparison",
        "margin_points": 40,
        "attempts": 2,
        "ceiling_usd": 20,
        "concurrency": 8,
    }
    bench.launched(config, chosen=provider.tasks, candidates=candidates, **settings)
    return bench.run()


def test_a_candidate_whose_provider_fails_drops_out_and_the_race_goes_on(bench, provider):
    result = race(bench, provider, lambda seen: seen.model == "other" and not seen.is_smoke)
    assert (result.code, result.json["state"]) == (0, "completed"), result.err
    advice = result.json["recommendation"]
    assert (advice["action"], advice["route"]) == ("ship", "small-only")
    assert [pair["stage"]["ending"] for pair in result.json["comparisons"]] == ["verdict", "dropped"]
    assert any(limit.startswith("other-only dropped out of the race") for limit in result.json["limits"])

    def stages():
        url = f"{os.environ['PREFECT_API_URL']}/flow_runs/{bench.last.recorded()['flow_run']}/graph-v2"
        nodes = dict(httpx.get(url, trust_env=False).json()["nodes"])
        return nodes if any(node["label"].endswith("Write the report") for node in nodes.values()) else None

    nodes = until(stages, seconds=60)
    edges = {
        (nodes[parent["id"]]["label"], node["label"]) for node in nodes.values() for parent in node["parents"]
    }
    assert {
        ("Run the trials", "Look"),
        ("Look", "Run the trials of the next look"),
        ("Look", "Clean up"),
    } <= edges


def test_no_candidate_drops_out_when_the_baseline_fails_too(bench, provider):
    result = race(bench, provider, lambda seen: not seen.is_smoke)
    assert result.code == 1, result.err
    assert bench.last.events.of(DroppedOut) == []


def test_the_last_candidate_in_a_race_stops_the_run_and_does_not_drop_out(bench, provider):
    result = race(bench, provider, lambda seen: seen.model == "other" and bench.last.events.of(Look), 0)
    assert (result.code, bench.last.events.of(DroppedOut)) == (1, []), result.err
    assert [pair["stage"]["ending"] for pair in result.json["comparisons"]] == ["verdict", None]
    assert result.json["recommendation"]["action"] != "keep"
