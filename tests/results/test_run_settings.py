"""What `compare` says differs between benchgate's own runs, and between the routes of one."""

from benchgate import api
from support import jobs, played
from support.bench import ROOT

STORED = ROOT / "tests/stored"


def test_two_runs_name_their_gateways():
    found = api.compare(STORED / "format-1/jobs/strong", STORED / "format-1-empty-account/jobs/strong")
    assert "upstream" in found["comparisons"][0]["unequal_names"]


def test_options_that_fit_an_agent_to_its_route_are_part_of_the_route(bench):
    bench.spec(intent="comparison", routes={"strong": "@strong", "thrifty": "@thrifty"})
    run = played.approve(bench, "run")
    for route, context in (("strong", 200_000), ("thrifty", 32_000)):
        agent = {"name": "agent", "kwargs": {"model_info": {"max_input_tokens": context}}}
        jobs.trial(run.jobs / route, "task", 1, config={"agent": agent})
    assert api.report(run.folder)["comparisons"][0]["unequal_settings"] == []
