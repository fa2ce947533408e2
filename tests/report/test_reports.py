"""`report` and `compare`, on other people's files and on jobs written here."""

import csv
import json
import re
import subprocess
import sys

import pytest

from benchgate.errors import BadInput
from benchgate.meter.ledger import Call
from benchgate.operations import sources
from benchgate.report import render
from benchgate.results import joins, summary
from support import jobs
from support.bench import cli


def figures(*paths):
    return summary.summarize(sources.side_by_side([str(path) for path in paths]))


@pytest.mark.parametrize(
    ("name", "passed", "requests", "usd", "wins", "losses", "points", "p"),
    [
        ("r1", 70, 1678, 350.92, 5, 3, [2.3, -4.6, 9.1], 0.727),
        ("r2", 67, 1512, 222.22, 6, 7, [-1.1, -9.5, 7.3], 1.0),
        ("r3", 73, 1571, 303.60, 7, 2, [5.7, -1.6, 12.7], 0.180),
    ],
)
def test_experiment_001_pair_by_pair(shared, name, passed, requests, usd, wins, losses, points, p):
    found = figures(shared / "experiment-001/control", shared / "experiment-001" / name)
    totals = [
        (r["trials"]["passed"], r["traffic"]["requests"], round(r["cost"]["usd"], 2), r["cost"]["kind"])
        for r in found["routes"]
    ]
    assert totals == [(68, 1666, 330.70, "upper-bound"), (passed, requests, usd, "upper-bound")]
    (pair,) = found["comparisons"]
    assert (pair["shared_tasks"], pair["wins"], pair["losses"], round(pair["p_value"], 3)) == (
        88,
        wins,
        losses,
        p,
    )
    assert [round(100 * value, 1) for value in (pair["difference"], *pair["interval"])] == points
    assert pair["cost_verdict"] == "unknown"
    if name == "r2":
        assert pair["verdict"] == "inconclusive" and "upper-bound total is 32.8% less" in pair["sentence"]
        assert list(found["routes"][1]["traffic"]["model_mix"].values()) == [1293, 219]


def test_several_routes_widen_the_intervals_and_adjust_p(shared):
    pairs = figures(*(shared / "experiment-001" / name for name in ("control", "r1", "r2", "r3")))[
        "comparisons"
    ]
    assert pairs[2]["p_value"] == pytest.approx(3 * pairs[2]["p_value_unadjusted"])
    assert pairs[0]["interval"][0] < -0.05 and pairs[0]["verdict"] == "inconclusive"


def test_the_reward_tables_give_their_known_answers_and_are_not_paired(shared):
    found = figures(*sorted((shared / "rewards").glob("*.rewards.csv")))
    known = [
        (
            r["trials"]["passed"],
            round(r["score"]["standard_error"], 4),
            round(r["score"]["pass_at_k"]["5"], 4),
        )
        for r in found["routes"]
    ]
    assert known == [(370, 0.0335, 0.9213), (350, 0.0324, 0.9663)]
    assert (found["comparisons"][0]["verdict"], found["comparisons"][0]["difference"]) == (
        "not-comparable",
        None,
    )


@pytest.mark.parametrize(
    ("name", "errored", "kept", "zeroed"),
    [("eight-reward-keys", 0, 1, 1), ("errored-but-rewarded", 1, 1, 0), ("errored", 1, 0, 0)],
)
def test_real_harbor_jobs(shared, name, errored, kept, zeroed):
    (route,) = figures(shared / "harbor-jobs" / name)["routes"]
    assert (route["trials"]["errored"], route["score"]["reward_kept"], route["score"]["errors_zeroed"]) == (
        errored,
        kept,
        zeroed,
    )
    assert route["cost"]["kind"] in ("agent-estimate", "unknown")


def test_a_job_in_any_state_is_counted_exactly(tmp_path):
    job = jobs.job(tmp_path / "job", [1], planned=9, stats={"evals": {"e": {"metrics": [{"mean": 0.9}]}}})
    jobs.trial(job, "rewarded", 1, error="AgentTimeoutError")
    jobs.trial(job, "no-reward", None, error="RateLimitError", reward_valid=False)
    jobs.trial(job, "several", {"reward": 0.5, "turns": 40})
    jobs.trial(job, "old-release", None, verifier_result={"reward": 0.25})
    jobs.trial(
        job,
        "steps",
        0.25,
        agent_result=None,
        step_results=[{"agent_result": {"cost_usd": 1}}, {"exception_info": {"exception_type": "X"}}],
    )
    jobs.trial(job, "cancelled", None, error="CancelledError")
    (jobs.trial(job, "killed", 1) / "result.json").unlink()
    (jobs.trial(job, "torn", 1) / "result.json").write_text('{"task_na')
    found = figures(job)
    (route,) = found["routes"]
    assert [
        route["trials"][key] for key in ("planned", "finished", "passed", "failed", "errored", "unfinished")
    ] == [9, 6, 1, 2, 3, 3]
    assert (route["score"]["reward_kept"], route["score"]["errors_zeroed"]) == (
        pytest.approx(3 / 6),
        pytest.approx(1.75 / 6),
    )
    assert (route["complete"], route["cost"]["usd"]) == (False, None)
    assert "t8__0" in route["damaged"][0] and "Harbor's own mean 90.0%" in render.as_markdown(found)
    (job / "result.json").unlink()
    assert figures(job)["routes"][0]["trials"]["planned"] is None


@pytest.mark.parametrize("spelt", [str, float])
def test_a_jobs_numbers_count_however_a_tool_has_rewritten_them(tmp_path, spelt):
    for name, number in (("clean", int), ("rewritten", spelt)):
        job = jobs.job(tmp_path / name, [], planned=number(2))
        config = {"timeout_multiplier": number(1), "agent": {"max_timeout_sec": number(60)}}
        jobs.trial(job, "task", number(1), cost=number(3), config=config)
        (job / "config.json").write_text(json.dumps({"n_concurrent_trials": number(4)}), encoding="utf-16")
    found = figures(tmp_path / "clean", job)
    route = found["routes"][1]
    assert (route["complete"], route["trials"]["passed"], route["cost"]["usd"]) == (False, 1, 3)
    assert found["comparisons"][0]["unequal_settings"] == []


def test_a_damaged_file_of_a_job_is_named_with_its_cause(tmp_path):
    job = jobs.job(tmp_path / "job", [1], stats={"evals": ["of another shape"]})
    jobs.trial(job, "", 1)
    jobs.trial(job, "worded", "n/a")
    (job / "config.json").write_text('{\n"datasets": [],\n}')
    (job / "lock.json").write_text('{"trials": 3}')
    limits = " ".join(figures(job)["limits"])
    assert "t1__0: result.json cannot be read (it has no `task_name`)" in limits
    assert "t2__0: result.json cannot be read (its reward is not a number)" in limits
    assert re.search(r"own config.json cannot be read \(.*line [23] ", limits)


def test_tasks_pair_by_checksum_and_what_is_left_out_is_listed(tmp_path):
    base, other = jobs.job(tmp_path / "a", [1] * 5), jobs.job(tmp_path / "b", [1] * 3)
    jobs.trial(other, "task-3", 1, task_checksum="edited")
    (pair,) = figures(base, other)["comparisons"]
    assert pair["shared_tasks"] == 3 and pair["left_out"] == {
        "only_in_baseline": ["task-4"],
        "only_in_route": [],
        "different_checksum": ["task-3"],
    }
    for job, version in ((base, "2.0"), (other, "2.1")):
        (job / "config.json").write_text(json.dumps({"datasets": [{"name": "bench", "version": version}]}))
    assert figures(base, other)["comparisons"][0]["verdict"] == "not-comparable"


def test_a_route_cut_short_gets_no_winner(tmp_path):
    base = jobs.job(tmp_path / "base", [0] * 40, cost=1)
    verdicts = [
        figures(base, jobs.job(tmp_path / str(n), [1] * 40, cost=0.1, planned=n))["comparisons"][0]
        for n in (40, 41)
    ]
    assert [(pair["verdict"], pair["cost_verdict"]) for pair in verdicts] == [
        ("better", "cheaper"),
        ("inconclusive", "unclear"),
    ]


def test_require_lets_ci_fail_and_a_later_margin_is_post_hoc(tmp_path):
    base, same = jobs.job(tmp_path / "a", [1] * 40, cost=1), jobs.job(tmp_path / "b", [1] * 40, cost=2)
    assert cli("compare", base, same, "--json", "--require", "no-worse").code == 1
    wide = cli("compare", base, same, "--json", "--require", "no-worse", "--margin", "20")
    assert (
        wide.code == 0 and wide.json["margin_post_hoc"] and "agents' own estimates" in wide.json["headline"]
    )
    assert "is dearer" in cli("compare", base, same, "--json", "--require", "cheaper").err


def test_hostile_names_stay_text_in_every_format(tmp_path):
    names = ["=HYPERLINK(1)", "<script>x</script>", "a|b\n# [c](d)", "\x1b[2J[bold]"]
    base, other = (
        jobs.job(tmp_path / "a", dict.fromkeys(["shared", *names], 1)),
        jobs.job(tmp_path / "b", {"shared": 1}),
    )
    result = cli("compare", base, other, "--output", out := tmp_path / "out")
    assert "\x1b" not in result.out and "[bold]" in result.out
    assert "<script>x" not in (out / "report.html").read_text()
    markdown = (out / "report.md").read_text()
    assert "<script>" not in markdown and "a\\|b<br>\\# \\[c\\](d)" in markdown
    with (out / "trials.csv").open(newline="") as file:
        assert [row["task"] for row in csv.DictReader(file)][1:4] == ["'=HYPERLINK(1)", *names[1:3]]
    assert json.loads((out / "report.json").read_text())["comparisons"][0]["left_out"][
        "only_in_baseline"
    ] == sorted(names)


def test_reading_results_never_imports_prefect_or_writes_into_the_job(tmp_path):
    job = jobs.job(tmp_path / "job", [1])
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "benchgate", "report", job],
        cwd=job,
        capture_output=True,
        text=True,
    )
    assert "| prefect" not in done.stderr and "| benchgate.cli" in done.stderr
    assert done.returncode == 2 and "inside the job" in done.stderr


def test_a_reward_table_is_read_as_a_spreadsheet_saves_it(tmp_path):
    (table := tmp_path / "t.csv").write_text(
        "My run\r\n\r\nTask Name;Reward\r\na;0,5\r\n;\r\nb; TRUE\r\n", encoding="utf-16"
    )
    assert figures(table)["routes"][0]["score"]["reward_kept"] == 0.75
    table.write_text("task,reward\na,lots\n")
    with pytest.raises(BadInput, match="line 2: the reward `lots`"):
        figures(table)


@pytest.mark.parametrize("calls", [1, 2, 199, 200, 1001])
def test_the_spend_over_time_is_sampled_from_nothing_to_the_total(calls):
    times = [f"2026-01-01T00:{n // 60:02}:{n % 60:02}+00:00" for n in range(calls)]
    line = joins.timeline([Call("job", "run", "entry", 0, at=at, cost=1_000_000) for at in times])["job"]
    assert (line[0], line[-1]) == ((0, 0), (calls - 1, calls))
    assert all(dollars == seconds + 1 for seconds, dollars in line[1:])
    assert min(calls, 100) < len(line) <= joins.TIMELINE_POINTS + 1
