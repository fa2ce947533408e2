"""Whole runs with routes that go straight to a provider."""

import pytest

from benchgate import api
from benchgate.simulator import tasks
from support.bench import cli
from support.upstreams import NO_ROUTER, direct


@pytest.mark.usefixtures("prefect", "warmed")
def test_a_direct_comparison_runs_to_a_report_with_costs_and_differences(bench):
    (bench.folder / "AGENTS.md").write_text("Mind the zebra.")
    routes = {"today": "large", "cheap": {"model": "small", "instructions": "AGENTS.md"}}
    bench.spec(
        **NO_ROUTER | {"endpoint": {"provider": "simulated"}, "routes": routes, "intent": "comparison"}
    )

    result = bench.run()

    assert result.code == 0, result.err
    report = api.report(bench.last.folder)
    assert [route["traffic"]["model_mix"].keys() for route in report["routes"]] == [
        {"simulated:large"},
        {"simulated:small"},
    ]
    (pair,) = report["comparisons"]
    assert pair["cost_verdict"] != "unknown"
    assert pair["unequal_names"] == ["instructions"]
    told = {
        path.parts[-4]
        for path in bench.last.jobs.glob("*/*/agent/trajectory.json")
        if "zebra" in path.read_text()
    }
    assert told == {"cheap"}


@pytest.mark.usefixtures("prefect", "warmed")
def test_a_direct_route_is_settled_through_an_outage_and_then_explained(bench, provider):
    provider.tasks = tasks.numbered(2)
    provider.change("large", skill=1.0)
    provider.change("small", skill=1.0)
    spell = provider.mishap("overloaded", "small", when=lambda body: "square of" in str(body), times=12)
    bench.spec(
        provider.tasks,
        intent="comparison",
        routes={"strong": "@strong", "direct": direct(provider, "sim", "small")},
        until="settled",
        margin_points=50,
        recover={"after_seconds": 1},
    )

    result = bench.run()

    assert result.code == 0, result.err
    assert spell.count == 12
    (pair,) = result.json["comparisons"]
    assert (pair["difference"], pair["unknown_trials"]) == (0, 0)
    assert round(result.json["spend_usd"] * 1e6) == provider.tally
    assert [call.error for call in bench.calls if call.session == "probe"][-1] is None
    explained = cli("explain", bench.last.folder, provider.tasks[0].name)
    assert explained.code == 0, explained.err
    assert "small" in explained.out
    assert "direct" in cli("history", bench.path, env={"COLUMNS": "200"}).out
