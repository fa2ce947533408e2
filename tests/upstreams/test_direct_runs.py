"""A whole run with no BitRouter, on the simulated provider."""

import pytest

from benchgate import api
from support.upstreams import NO_ROUTER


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
