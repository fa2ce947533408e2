"""Small inputs, each of which was once refused or gave a wrong decision."""

from pathlib import Path

import pytest

from benchgate import api
from benchgate.report import render
from support.bench import cli

CASES = Path(__file__).with_name("cases")


def compare(case, *names, **options):
    return api.compare(*(CASES / case / name for name in names), **options)


def pair_of(found, *keys):
    (pair,) = found["comparisons"]
    return tuple(pair[key] for key in keys)


def scores(found):
    return {route["name"]: round(route["score"]["by_task"], 3) for route in found["routes"]}


def test_failures_with_no_tokens_are_failures_where_passes_have_none_either():
    found = compare("zero-tokens-passed", "big", "local")
    assert pair_of(found, "unknown_trials", "wins", "losses", "difference", "verdict") == (
        0,
        0,
        12,
        -0.6,
        "worse",
    )


def test_a_cost_of_zero_beside_tokens_ships_nothing():
    folder = CASES / "zero-cost"
    result = cli(
        "compare", folder / "priced", folder / "unpriced", "--margin=15", "--require=cheaper", "--json"
    )
    assert result.code == 1
    assert pair_of(result.json, "cost_verdict", "saving") == ("unknown", None)
    assert result.json["recommendation"]["action"] == "fix-the-run"
    assert "42 trials that ran is given as $0" in result.json["recommendation"]["reason"]


def test_retried_attempts_leave_a_lower_bound_and_no_saving():
    found = compare("harbor-retries", "steady", "flaky", margin_points=15)
    cost = found["routes"][1]["cost"]
    assert (cost["usd"], round(cost["low_usd"], 2)) == (None, 35.66)
    assert pair_of(found, "cost_verdict") == ("unknown",)
    assert found["recommendation"]["action"] == "fix-the-run"


def test_retried_attempts_are_named_and_leave_the_fault_rate_unknown():
    found = compare("harbor-retries", "steady", "flaky")
    assert [(r["faults"]["retries"], r["faults"]["rate"]) for r in found["routes"]] == [(0, 0), (63, None)]
    assert "0 of 42, after 63 retried attempts" in render.as_markdown(found)


def test_a_tables_models_are_routes():
    assert scores(api.report(CASES / "table-of-routes/trials.csv")) == {"lab/big": 0.917, "lab/small": 0.25}


def test_a_regraded_trial_replaces_its_source():
    (route,) = api.report(CASES / "regrade-counted-twice/jobs")["routes"]
    assert (route["trials"]["finished"], route["complete"], route["cost"]["usd"]) == (8, True, 12)
    assert route["score"]["pass_at_k"] == {"1": 0.75}


def test_a_regraded_job_keeps_its_routes():
    assert scores(compare("regraded-arms", "regraded")) == {
        "terminus-2 lab/m reasoning_effort=high": 1,
        "terminus-2 lab/m reasoning_effort=low": 0.125,
    }


def test_repeats_that_differ_in_a_label_are_one_route():
    found = api.report(CASES / "repeats-own-ids/submission")
    assert [(route["tasks"], route["trials"]["finished"]) for route in found["routes"]] == [(6, 18)]
    assert scores(found) == {"submission": 0.667}
    assert "Its jobs differ in run_label" in " ".join(found["limits"])


def test_tasks_of_one_commit_pair_whatever_their_checksums():
    found = compare("same-commit", "linux", "windows")
    assert pair_of(found, "shared_tasks", "difference", "verdict") == (12, pytest.approx(-2 / 3), "worse")
    assert "the checksums differ for 12 tasks" in " ".join(found["limits"])


def test_a_job_with_its_owners_summary_is_a_job():
    found = api.report(CASES / "own-summary/entry")
    assert scores(found) == {"entry": 0.667}
    assert found["routes"][0]["trials"]["finished"] == 3


@pytest.mark.parametrize(
    ("case", "name"),
    [
        ("inspect-log", "{}.eval"),
        ("swe-bench-results", "{}.json"),
        ("old-terminal-bench", "{}"),
        ("old-terminal-bench", "{}/results.json"),
    ],
)
def test_another_harnesss_results_are_compared(case, name):
    found = compare(case, name.format("first"), name.format("second"))
    assert [(r["name"], r["trials"]["passed"]) for r in found["routes"]] == [("first", 10), ("second", 2)]
    assert pair_of(found, "shared_tasks", "difference", "verdict") == (12, pytest.approx(-2 / 3), "worse")


def test_each_column_of_outcomes_is_a_route():
    found = compare("wide-table", "arms.csv")
    passes = [(route["name"], route["trials"]["passed"], route["tasks"]) for route in found["routes"]]
    assert passes == [("ours", 12, 14), ("theirs", 4, 14)]
