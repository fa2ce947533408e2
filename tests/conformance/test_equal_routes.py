"""Two routes to the same model, run for real while something goes wrong. Neither may win.

`make conformance` runs the quick ones, and `make verdicts` all of them.
"""

import os
import shutil
from dataclasses import replace

import pytest
import yaml

from benchgate.results import savings
from benchgate.simulator import tasks
from support.bench import cli, router_config
from support.provider import LARGE, until

pytestmark = pytest.mark.usefixtures("prefect", "warmed")

ROUTES = {"first": "@strong", "second": "@twin"}
WIDE_MARGIN = 35
"""Within this, eight ties are enough for `no-worse`, so that withholding it means something."""


def slow(test):
    test.__test__ = bool(os.environ.get("EVERY_MISHAP"))
    return test


def twins(bench, count=8, *, cache=False, **changes):
    provider = bench.provider
    provider.chains["@twin"] = [LARGE]
    provider.tasks = changes.pop("chosen", None) or tasks.numbered(count)
    provider.habits = replace(provider.habits, prefix_cache=cache)
    provider.change("large", skill=1.0)
    settings = {"routes": ROUTES, "margin_points": WIDE_MARGIN, "ceiling_usd": 20}
    bench.spec(provider.tasks, intent="comparison", deviations=["same-routes"], **settings | changes)


def trials_of(*routes):
    """Matches these routes' requests for every task but the first."""
    entries = [ROUTES[route] for route in routes]
    return lambda body: (
        body["model"] in entries and "square of" in str(body) and "square of 1." not in str(body)
    )


def verdicts(result):
    (pair,) = result.json["comparisons"]
    return pair["verdict"], pair["cost_verdict"]


def unknown_trials(result):
    return [route["faults"]["unknown_trials"] for route in result.json["routes"]]


def assert_withheld(bench, result):
    assert verdicts(result) == ("inconclusive", "unclear")
    assert f"{bench.last.resume_command} --rerun-faults" in result.json["headline"]


def assert_a_rerun_makes_them_equal(bench):
    bench.provider.recover()
    result = bench.resume("--rerun-faults")
    assert result.code == 0, result.err
    (pair,) = result.json["comparisons"]
    assert verdicts(result) == ("no-worse", "unclear")
    assert (pair["difference"], pair["unknown_trials"]) == (0, 0)
    assert pair["saving"] == pytest.approx(0, abs=0.02)


def test_the_baselines_account_runs_dry(bench, provider):
    twins(bench)
    provider.change("large", vendor="anthropic")
    provider.mishap("no_credit", when=trials_of("first"))
    result = bench.run()
    assert (result.code, result.json["state"]) == (4, "stopped"), result.err
    assert verdicts(result)[0] in ("inconclusive", "not-comparable")
    assert_a_rerun_makes_them_equal(bench)


@slow
def test_the_baselines_provider_is_down_for_a_minute(bench, provider):
    twins(bench, concurrency=8)
    provider.mishap("overloaded", when=trials_of("first"))
    result = bench.run()
    assert unknown_trials(result) == [7, 0], result.err
    assert result.json["routes"][0]["faults"]["failed_requests"] >= 7
    assert verdicts(result) == ("no-worse", "unclear")  # it solved all, so that holds at both ends
    assert_a_rerun_makes_them_equal(bench)


@slow
def test_the_router_accepts_calls_and_never_answers(bench, provider):
    twins(bench, concurrency=8, order="sequential", harbor={"config": {"agent_timeout_multiplier": 0.5}})
    provider.mishap("hang", when=trials_of("second"))
    result = bench.run()
    assert unknown_trials(result)[1] >= 3, result.err
    assert_withheld(bench, result)
    assert_a_rerun_makes_them_equal(bench)


@slow
def test_both_routes_are_rate_limited_on_all_but_one_task(bench, provider):
    twins(bench, concurrency=8)
    provider.mishap("rate_limit", when=trials_of("first", "second"))
    result = bench.run()
    assert min(unknown_trials(result)) > 0, result.err
    assert_withheld(bench, result)
    assert cli("compare", bench.last.folder, "--json", "--require", "no-worse").code == 1


def test_some_of_the_routes_sandboxes_do_not_start(bench, provider, tmp_path, monkeypatch):
    (doomed := tmp_path / "doomed").mkdir()
    (shim := tmp_path / "bin/bwrap").parent.mkdir()
    shim.write_text(
        f'#!/bin/sh\nfor one in "{doomed}"/*; do rmdir "$one" 2>/dev/null && exit 1; done\n'
        f'exec "{shutil.which("bwrap")}" "$@"\n'
    )
    shim.chmod(0o755)
    monkeypatch.setenv("PATH", f"{shim.parent}{os.pathsep}{os.environ['PATH']}")

    def doom_three_once_the_baseline_has_started_all(seen):
        if seen.model == ROUTES["first"] and len({one.session for one in provider.trial_requests}) == 8:
            for name in "abc":
                (doomed / name).mkdir(exist_ok=True)

    twins(bench, order="sequential", environment="local")
    provider.script = doom_three_once_the_baseline_has_started_all
    result = bench.run()
    assert unknown_trials(result) == [0, 3], result.err
    assert result.json["comparisons"][0]["saving"] == pytest.approx(0, abs=0.02)
    assert_withheld(bench, result)
    assert_a_rerun_makes_them_equal(bench)


@slow
def test_both_routes_solve_nothing(bench, provider):
    twins(bench)
    provider.change("large", skill=0.0)
    result = bench.run()
    assert verdicts(result) == ("inconclusive", "unclear"), result.err
    assert "first scored 0.0%, under twice the margin" in result.json["headline"]


@slow
def test_a_tasks_name_is_not_ascii(bench):
    twins(bench, chosen=[replace(task, name=f"数-é-{task.name}") for task in tasks.numbered(2)])
    result = bench.run()
    assert [route["trials"]["passed"] for route in result.json["routes"]] == [2, 2], result.err
    assert [route["traffic"]["join"]["with_trial"] for route in result.json["routes"]] == [4, 4]


@slow
def test_the_second_route_reads_the_first_ones_cache(bench):
    twins(bench, savings.FEWEST_TASKS, cache=True, order="sequential")
    result = bench.run()
    (pair,) = result.json["comparisons"]
    assert pair["saving"] > 0.01, result.err
    assert verdicts(result) == ("no-worse", "unclear")
    assert "rests on a cache that other trials had filled" in result.json["headline"]
    assert "Both were served by sim:large throughout" in result.json["headline"]


@slow
def test_the_model_reasons_longer_than_when_the_baseline_ran(bench, provider):
    twins(bench, savings.FEWEST_TASKS)
    bench.spec(provider.tasks, routes={"first": ROUTES["first"]}, ceiling_usd=20)
    assert bench.run().code == 0
    twins(bench, savings.FEWEST_TASKS, routes=ROUTES | {"first": {"from": f"{bench.last.id}/first"}})
    provider.change("large", reasoning_tokens=900)
    result = bench.run()
    assert result.json["comparisons"][0]["saving"] < -1, result.err
    assert verdicts(result) == ("no-worse", "unclear")
    assert "large's output per call moved by" in result.json["headline"]
    assert "The results of first are reused, from 2" in result.json["headline"]
    assert "reused from 2" in cli("history", bench.path, env={"COLUMNS": "200"}).out


@slow
def test_the_routing_config_changes(bench, provider):
    config = yaml.safe_load(yaml.safe_dump(router_config(provider.url)).replace("simulated", "sim"))
    config["presets"]["twin"] = dict(config["presets"]["strong"])
    bench.write("bitrouter.yaml", config)
    twins(bench, routing={"config": "bitrouter.yaml", "template": False})
    provider.hold_after(16)
    process = bench.start_run()
    until(lambda: len(provider.trial_requests) > 16 or process.poll() is not None)
    config["presets"]["twin"] = config["presets"]["thrifty"]
    bench.write("bitrouter.yaml", config)
    result = bench.finish(process)
    assert (result.code, result.json["state"]) == (4, "stopped"), result.err
    assert verdicts(result)[0] in ("inconclusive", "not-comparable")
