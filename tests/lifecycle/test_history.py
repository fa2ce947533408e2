"""`benchgate history`: a watch that can see nothing is not green, and no trial counts twice."""

import json
import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from benchgate import api
from benchgate.errors import BadInput
from benchgate.halt import Halt
from benchgate.lifecycle import finish_run, schedule
from benchgate.operations import sources, specs
from benchgate.results import history
from benchgate.util import files
from support import jobs, nights, played
from support.bench import cli

CASES = Path(__file__).with_name("cases")
TASKS = played.TASKS[:20]


def alarms(*sources, **options):
    return [(alarm["signal"], alarm["since"]) for alarm in api.history(*sources, **options)["alarms"]]


def flags(run):
    return [flag for row in history.rows(run) for flag in row["flags"]]


def failing(route, task):
    return 0


@pytest.fixture
def nightly(bench):
    bench.spec(TASKS, ceiling_usd=9)
    return bench


@pytest.fixture
def alarmed(nightly):
    nights.night(nightly, "night-1")
    nights.night(nightly, "night-2", failing)
    return nightly


def test_a_drop_is_news_in_its_runs_report(alarmed):
    assert flags(alarmed.last)[0].startswith("ALARM, score: from 100.0% to 0.0%, since night-2")


def test_an_alarm_can_be_accepted(alarmed):
    assert alarms(alarmed.path, accept=True) == []
    assert alarms(alarmed.output) == []


def test_what_an_earlier_release_accepted_stays_accepted(alarmed):
    files.write_json(alarmed.output / ".accepted/night-2.json", {"at": files.now()})
    assert alarms(alarmed.path) == []


def test_no_spelling_of_the_specs_path_hides_an_alarm(alarmed):
    moved = alarmed.folder.rename(alarmed.folder.with_name("moved"))
    (moved / "ci").mkdir()
    (moved / "current.yaml").symlink_to("spec.yaml")
    for name in ("spec.yaml", "ci/../spec.yaml", "current.yaml"):
        assert alarms(moved / name) == [("score", "night-2")]


def test_naming_a_spec_keeps_the_alarm_of_an_earlier_release(alarmed):
    for name in ("night-1", "night-2"):
        nights.as_stored_by_0_3(nights.Run(alarmed.output / name))
    assert alarms(alarmed.spec(TASKS, name="nightly")) == [("score", "night-2")]


def test_reused_results_add_nothing(bench):
    routes = {"strong": {"model": "@strong", "from": "last", "max_age_days": 7}, "auto": "@thrifty"}
    bench.spec(TASKS, intent="comparison", routes=routes, ceiling_usd=9)
    played.to_the_end(played.approve(bench, "night-1"), lambda route, task: 1)
    played.to_the_end(played.approve(bench, "night-2"), failing)
    assert [alarm["route"] for alarm in api.history(bench.path)["alarms"]] == ["auto"]


def test_one_new_task_does_not_end_an_alarm(alarmed):
    alarmed.spec(played.TASKS[:21], ceiling_usd=9)
    nights.night(alarmed, "night-3", failing)
    assert [change["what"] for change in api.history(alarmed.path)["changes"]] == [["tasks"]]
    assert alarms(alarmed.path) == [("score", "night-2")]


@pytest.fixture
def shipped(bench):
    """A comparison in which `auto` passed everything, and then the spec that watches it."""
    bench.spec(TASKS, intent="comparison", routes={"strong": "@strong", "auto": "@thrifty"}, ceiling_usd=9)
    nights.night(bench, "shipped")
    bench.spec(TASKS, routes={"auto": "@thrifty"}, ceiling_usd=9, reference="shipped")
    bench.path = bench.path.rename(bench.folder / "watch.yaml")
    return bench


def test_a_route_that_fails_from_its_first_night_is_held_against_the_run_that_shipped_it(shipped):
    first = nights.night(shipped, "night-1", failing)
    nights.night(shipped, "night-2", failing)
    assert flags(first)[0].startswith("ALARM, score: from 100.0% to 0.0%")
    assert alarms(shipped.path) == alarms(shipped.output) == [("score", "night-1")]


def test_a_route_that_does_as_well_as_its_reference_has_no_news(shipped):
    assert flags(nights.night(shipped, "night-1")) == []
    assert alarms(shipped.path) == []


def test_a_reference_that_is_gone_is_an_alarm(shipped):
    shutil.rmtree(shipped.output / "shipped")
    assert "its `reference`, shipped, is no finished run" in flags(nights.night(shipped, "night-1"))[0]
    assert alarms(shipped.path) == [("stopped", "night-1")]


def at_its_ceiling(bench, name):
    run = nights.approved(bench, name).run
    jobs.trial(run.jobs / "strong", "task-00", 1)
    finish_run.record(run, sources.of_run(run), sources.of_run, Halt("ceiling", "It is at its ceiling."))


def with_only_errors(bench, name):
    nights.night(bench, name, lambda route, task: "RuntimeError")


def with_mostly_faults(bench, name):
    nights.night(bench, name, lambda route, task: "EnvironmentStartTimeoutError" if task else 1)


def by_a_crash(bench, name):
    nights.approved(bench, name)


def with_no_plan(bench, name):
    nights.opened(bench, name, state="failed", reason="It could not be planned.")


def with_no_answer(bench, name):
    nights.opened(bench, name, is_sweep=True)


@pytest.mark.parametrize(
    "ends", [at_its_ceiling, with_only_errors, with_mostly_faults, by_a_crash, with_no_plan, with_no_answer]
)
def test_nights_that_give_no_result_are_an_alarm_until_one_does(nightly, ends):
    nights.night(nightly, "night-1")
    for name in ("night-2", "night-3"):
        ends(nightly, name)
    assert ("stopped", "night-2") in alarms(nightly.path)
    assert any("has ended (2 runs gave no" in flag for flag in flags(nights.night(nightly, "night-4")))
    assert "stopped" not in dict(alarms(nightly.path))


def test_a_run_that_was_turned_down_by_hand_or_is_still_going_is_no_alarm(nightly):
    nights.night(nightly, "night-1")
    nights.opened(nightly, "night-2", state="declined")
    with nights.approved(nightly, "night-3").run.owned():
        assert alarms(nightly.path) == []


def test_accepting_a_stopped_night_does_not_accept_the_next(nightly):
    nights.night(nightly, "night-1")
    at_its_ceiling(nightly, "night-2")
    assert alarms(nightly.path, accept=True) == []
    at_its_ceiling(nightly, "night-3")
    assert alarms(nightly.path) == [("stopped", "night-3")]


def test_accepting_a_stopped_night_does_not_accept_what_its_resume_shows(nightly):
    nights.night(nightly, "night-1")
    run = nights.approved(nightly, "night-2").run
    api.history(nightly.path, accept=True)
    played.to_the_end(run, failing)
    assert alarms(nightly.path) == [("score", "night-2")]


@pytest.mark.parametrize("source", ["spec.yaml", "runs"])
def test_a_disk_with_no_runs_is_not_green(nightly, source):
    nightly.output.mkdir()
    result = cli("history", nightly.folder / source, "--fail-on-alarm", "--json", "--output", nightly.folder)
    assert (result.code, [alarm["signal"] for alarm in result.json["alarms"]]) == (1, ["stopped"])
    assert "no run has measured anything" in (nightly.folder / "history.html").read_text()


def test_a_misspelt_folder_is_an_error(tmp_path):
    with pytest.raises(BadInput, match="rnus does not exist"):
        api.history(tmp_path / "rnus")


def test_a_sweep_that_has_not_run_is_an_alarm_until_it_runs(nightly):
    two_days_ago = datetime.now(UTC) - timedelta(days=2)
    schedule.write(specs.named(nightly.path), schedule.Schedule(cron="0 2 * * *", since=two_days_ago))
    assert list(dict(alarms(nightly.path))) == ["missed"]
    nights.night(nightly, "night")
    assert alarms(nightly.path) == []


def test_the_schedule_of_an_earlier_release_keeps_its_start(nightly):
    stored = nightly.output / ".schedules" / f"{files.digest(str(nightly.path))[:16]}.json"
    files.write_json(stored, {"cron": "0 2 * * *", "since": "2020-01-01T00:00:00Z", "told": None})
    schedule.remember(specs.named(nightly.path), "0 2 * * *")
    assert alarms(nightly.path) == [("missed", "2020-01-01T02:00:00+00:00")]


def test_copies_of_a_night_give_no_pooled_verdict(bench):
    bench.spec(TASKS, intent="comparison", routes={"strong": "@strong", "auto": "@thrifty"}, ceiling_usd=9)
    run = nights.night(bench, "night")
    for number in range(10):
        shutil.copytree(run.folder, f"{run.folder}.bak{number}")
    found = api.history(bench.path)
    assert ([row["run"] for row in found["history"]], found["pooled"]) == (["night", "night"], [])


def test_a_renamed_run_keeps_its_place(alarmed):
    (alarmed.output / "night-2").rename(alarmed.output / "bad")
    assert [row["run"] for row in api.history(alarmed.path)["history"]] == ["night-1", "bad"]
    assert alarms(alarmed.path) == [("score", "bad")]


def table(path, rewards, cost=lambda task: 1 + task / 10):
    rows = (f"task-{task},{reward},{cost(task)}" for task, reward in enumerate(rewards))
    path.write_text("\n".join(["task_name,reward,cost_usd", *rows]))
    return path


@pytest.mark.parametrize("kind", ["run", "job", "table"])
def test_a_source_given_twice_through_a_copy_is_refused(nightly, tmp_path, kind):
    if kind == "table":
        source = table(tmp_path / "night.csv", [1, 0, 1])
        copy = shutil.copy(source, tmp_path / "again.csv")
    else:
        job = CASES / "jobs-folder-history/jobs/2026-03-01__02-00-00"
        source = nights.night(nightly, "night").folder if kind == "run" else job
        copy = shutil.copytree(source, tmp_path / "again")
    with pytest.raises(BadInput, match="repeats trials of"):
        api.history(source, copy)


def test_two_nights_with_the_same_rewards_are_not_taken_for_copies(tmp_path):
    paths = [table(tmp_path / f"{name}.csv", [1, 0, 1], cost=lambda task: "") for name in "ab"]
    assert len(api.history(*paths)["history"]) == 2


def test_reward_tables_in_order_can_fail_a_ci_job(tmp_path):
    paths = [
        table(tmp_path / f"<b>night-{night}.csv", [int(night < 8)] * 20, lambda task, n=night: 50 + task + n)
        for night in range(9)
    ]
    assert cli("history", *paths[:8], "--fail-on-alarm").code == 0
    result = cli("history", *paths, "--fail-on-alarm", "--json", "--output", tmp_path)
    assert result.code == 1
    assert [(alarm["signal"], alarm["since"]) for alarm in result.json["alarms"]] == [
        ("score", paths[-1].name)
    ]
    assert json.loads(json.dumps(api.history(*paths, output=tmp_path))) == result.json
    page = (tmp_path / "history.html").read_text()
    assert (page.count("<svg"), "<b>night" in page) == (2, False)


def test_a_folder_of_nightly_jobs_is_read_night_by_night():
    result = cli("history", "jobs", "--fail-on-alarm", "--json", cwd=CASES / "jobs-folder-history")
    (alarm,) = result.json["alarms"]
    assert [row["run"][:10] for row in result.json["history"]] == [f"2026-03-0{day}" for day in range(1, 6)]
    assert (result.code, alarm["since"]) == (1, "2026-03-05__02-00-00")
    assert alarm["text"].startswith("score: from 93.3% to 6.7%")


def test_a_folders_jobs_go_by_their_time_and_count_once(tmp_path):
    folder = shutil.copytree(CASES / "jobs-folder-history/jobs", tmp_path / "jobs")
    shutil.copytree((folder / "2026-03-05__02-00-00").rename(folder / "0-last"), folder / "0-last.bak")
    assert [row["run"] for row in api.history(folder)["history"]][3:] == ["2026-03-04__02-00-00", "0-last"]


def test_a_job_from_elsewhere_that_ended_early_is_an_alarm(tmp_path):
    jobs.job(tmp_path / "jobs/monday", [1, 1, 1])
    jobs.job(tmp_path / "jobs/tuesday", [1], planned=3)
    assert alarms(tmp_path / "jobs") == [("stopped", "tuesday")]


def test_an_option_of_the_agent_is_the_users_own_change():
    result = cli("history", *sorted(CASES.glob("history-own-change/jobs/*")), "--fail-on-alarm", "--json")
    assert (result.code, result.json["alarms"]) == (0, [])
    assert [(one["run"], one["what"]) for one in result.json["changes"]] == [
        ("2026-03-05__02-00-00", ["agent"])
    ]
