"""The price before the run."""

import pytest
from rich.console import Console

from benchgate.lifecycle import estimated
from benchgate.operations import sources
from benchgate.results import estimates, observations
from benchgate.results.outcomes import Cost
from benchgate.runs import plan_view
from benchgate.session.progress import ProgressTracker
from benchgate.simulator import tasks
from support import played
from support.bench import environment, texts


def test_a_plan_with_no_history_has_a_range_and_warns_first_of_a_low_ceiling(bench):
    bench.spec(played.TASKS, attempts=5, ceiling_usd=1)
    plan = bench.plan().as_json()
    assert 1 < plan["estimate"]["low_usd"] < plan["estimate"]["high_usd"] < plan["suggested_ceiling_usd"]
    assert "as Codex used on Terminal-Bench" in plan["estimate"]["basis"]
    assert plan["warnings"][0].startswith("The ceiling of $1.00 is under the estimate")


def test_a_run_of_weeks_has_its_hours_in_plain_digits(bench):
    bench.spec()
    plan = estimated.add(bench.plan(), None, estimates.Range(123, 500, 2000) * 3600, "a guess")
    assert "120 to 2,000 hours" in plan.rows[1].text


def test_tasks_with_longer_timeouts_are_expected_to_cost_more(bench):
    bench.spec()
    short, image = bench.plan().estimate, tasks.IMAGE if environment() == "docker" else None
    for task in tasks.TASKS[2:4]:
        tasks.write(bench.folder / "tasks" / task.name, task, image=image, timeout_sec=900)
    assert bench.plan().estimate.high_usd == pytest.approx(short.high_usd * 900 / 120, rel=0.01)


def test_the_plan_fits_a_screen_with_the_money_first(bench, capsys):
    bench.spec(
        played.TASKS, intent="comparison", routes={"strong": "@strong", "thrifty": "@thrifty"}, ceiling_usd=50
    )
    Console(width=110).print(plan_view.terminal(plan := bench.plan()))
    assert len(capsys.readouterr().out.splitlines()) <= 30
    assert [row.key for row in plan.rows[:2]] == ["ceiling", "estimate"]
    assert "this ceiling could settle" in texts(plan)["Power"]


def test_the_top_allows_for_a_cache_that_earlier_attempts_shared(bench):
    bench.spec(played.TASKS)
    played.run_jobs(run := played.approve(bench, "earlier"), lambda *_: 1)
    played.report(run)
    tops = []
    for saved in (0, 900):
        study = sources.of_run(run)
        for outcome in study.arms[0].outcomes:
            outcome.cost, outcome.cache_subsidy = Cost(1000, 1000, "computed"), (saved, None)
        observations.keep(run, study)
        tops.append(bench.plan().estimate.high_usd)
    assert tops[1] == pytest.approx(1.9 * tops[0], rel=0.02)


def test_the_projection_is_never_under_what_has_been_spent():
    spent = [0]
    tracker = ProgressTracker(100, lambda: spent[0])
    for finished in range(20):
        spent[0] = finished
        tracker.count(finished=finished, passed=finished)
    assert tracker.projected == 100
    spent[0] = 150
    assert tracker.projected == 150


def test_history_narrows_the_range_around_the_tasks_own_costs():
    earlier = {f"task-{n}": [n + 1.0] * 5 for n in range(50)}
    again = estimates.of_history(earlier, dict.fromkeys(earlier, 1))
    assert again.likely == 1275 and 1000 < again.low < again.high < 1600
    unseen = estimates.of_history(earlier, {f"new-{n}": 1 for n in range(50)})
    assert unseen.low < again.low and unseen.high > again.high
