"""Deployed runs on a real server and worker: the UI, the schedule, and each way to pay twice."""

import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import psutil
import pytest
from playwright.sync_api import expect

from benchgate.infra.prefect import server
from benchgate.runs import approval, registry
from benchgate.simulator.tasks import TASKS
from support import played
from support.bench import ROOT, cli
from support.provider import until
from support.served import answer, patiently, serving

pytestmark = [pytest.mark.xdist_group("served"), pytest.mark.usefixtures("warmed")]
KEY = "brvk_planted-for-the-worker-0123456789"
ONE_TASK = TASKS[2:3]


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """With every default that could repeat paid work turned on."""
    hostile = {
        "PREFECT_FLOWS_DEFAULT_RETRIES": "2",
        "PREFECT_TASKS_DEFAULT_RETRIES": "2",
        "PREFECT_RESULTS_PERSIST_BY_DEFAULT": "true",
    }
    with serving(tmp_path_factory.mktemp("served"), ROUTER_KEY=KEY, **hostile) as running:
        yield running


def command(served, *args):
    return cli(*args, env={"BENCHGATE_HOME": str(served.home), "PREFECT_API_URL": "", "ROUTER_KEY": KEY})


def start(served, bench, **more):
    id = served.create("run", {"spec": str(bench.path)}, **more)
    served.asked(id)
    return id


def artifact(page, url):
    def once():
        page.goto(url)
        (shown := page.get_by_test_id("markdown-display").filter(has=page.locator("table"))).wait_for()
        return shown

    return patiently(once)


def test_a_scheduled_run_is_approved_in_the_ui_and_no_key_reaches_prefect(served, bench, browser):
    assert command(served, "block", "set", "secret", "key", "source=env", "location=ROUTER_KEY").code == 0
    endpoint = [f"url={bench.provider.url}", "key=block:key", f"records={bench.provider.records}"]
    assert command(served, "block", "set", "endpoint", "office", *endpoint).code == 0
    bench.spec(
        ONE_TASK,
        endpoint={"block": "office"},
        intent="comparison",
        routes={"strong": "@strong", "thrifty": "@thrifty"},
    )
    sweep = served.deployment("sweep")["id"]
    first = (datetime.now(UTC) + timedelta(seconds=12)).isoformat()
    schedule = {
        "schedule": {"interval": 86400, "anchor_date": first},
        "parameters": {"spec": str(bench.path)},
    }
    (made,) = served.call(f"/deployments/{sweep}/schedules", [schedule])
    mine = {"deployments": {"id": {"any_": [sweep]}}, "sort": "EXPECTED_START_TIME_ASC"}
    scheduled = until(
        lambda: [run for run in served.call("/flow_runs/filter", mine) if run["auto_scheduled"]], pause=0.5
    )[0]
    served.asked(id := scheduled["id"])
    expires = datetime.fromisoformat(bench.question()["expires_at"])
    assert abs(expires - datetime.fromisoformat(first) - timedelta(days=1)) < timedelta(minutes=1)
    assert served.wait(served.create("sweep", {"spec": str(bench.path)}), "Skipped")["message"].endswith(
        "still waiting."
    )

    page = browser.new_page(viewport={"width": 1100, "height": 820})

    def read_the_plan_and_type_its_code(dialog):
        assert "Up to $2.00 for 2 trials" in dialog.inner_text()
        link = dialog.get_by_role("link", name="Read the full plan").get_attribute("href")
        assert "sim:large: $3 in" in artifact(browser.new_page(), link).inner_text()
        dialog.get_by_role("textbox", name="Code").fill(dialog.locator("code").inner_text())
        assert not bench.provider.seen

    answer(page, served, id, "approve", read_the_plan_and_type_its_code)

    served.wait(id, "Completed")
    served.call(f"/deployments/{sweep}/schedules/{made['id']}", method="DELETE")
    (report,) = served.call(
        "/artifacts/filter", {"artifacts": {"flow_run_id": {"any_": [id]}, "key": {"any_": ["report-spec"]}}}
    )
    shown = artifact(page, f"{served.url}/v2/artifacts/artifact/{report['id']}")
    assert "cannot tell whether thrifty is within" in shown.inner_text()
    expect(shown.get_by_role("img", name="Score against cost")).to_be_visible(timeout=30_000)
    assert approval.history(bench.last)[0]["approver_claimed"] == "a team lead"
    assert {seen.headers["authorization"] for seen in bench.provider.seen} == {f"Bearer {KEY}"}
    assert any(
        "Smoke passed" in log["message"]
        for log in served.call("/logs/filter", {"logs": {"flow_run_id": {"any_": [id]}}})
    )
    assert not [
        path for path in served.home.rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()
    ]


def test_on_a_phone_a_bare_click_approves_nothing_and_a_rejection_spends_nothing(served, bench, browser):
    bench.spec(ONE_TASK)
    id = start(served, bench)
    page = browser.new_page(viewport={"width": 390, "height": 844})
    answer(page, served, id, "approve")
    until(lambda: bench.question()["number"] == 1)
    assert "not this plan's code" in served.asked(id)

    answer(page, served, id, "reject")

    served.wait(id, "Declined")
    assert not bench.provider.seen and not approval.history(bench.last)


def test_a_restart_an_edit_two_approvals_and_retries_pay_for_one_run(served, bench):
    bench.spec(ONE_TASK)
    id, old = start(served, bench, empirical_policy={"retries": 2}), bench.plan().code
    (process,) = [
        child for child in psutil.Process(served.process.pid).children() if "server" in child.cmdline()
    ]
    process.kill()
    until(lambda: not process.is_running() and server.is_up(f"{served.url}/api"))
    bench.spec(ONE_TASK, ceiling_usd=3)
    served.approve(id, old)
    until(lambda: bench.question()["number"] == 1)
    assert "ceiling: 2000000 -" in served.asked(id) and not bench.provider.seen

    code = bench.plan().code
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(lambda _: served.approve(id, code), range(2))).count("ACCEPT") == 1
    served.wait(id, "Completed")
    served.set_state(id, "SCHEDULED", name="AwaitingRetry")

    assert "has used its approval" in served.wait(id, "Declined")["message"]
    assert len(bench.provider.seen) == 4 and bench.last.state()["state"] == "completed"


def test_a_failed_run_is_not_paid_for_again_by_its_retries_or_by_retry(served, bench):
    bench.spec(ONE_TASK)
    bench.provider.script = lambda seen: 401
    id = start(served, bench, empirical_policy={"retries": 2})
    assert command(served, "approve", bench.last.id, bench.plan().digest).code == 0
    served.wait(id, "Declined")
    # No worker picks up a run that is still marked as retrying inside its process.
    served.call(f"/flow_runs/{id}", {"empirical_policy": {"retries": 0}}, method="PATCH")
    served.set_state(id, "SCHEDULED", name="AwaitingRetry")
    served.wait(id, "Declined")
    assert len(bench.provider.seen) == 1 and bench.last.state()["state"] == "stopped"


def choose(page, served, id, action):
    """Pick an entry of the run's menu, and confirm it."""

    def once():
        page.goto(f"{served.url}/v2/runs/flow-run/{id}")
        page.get_by_role("button", name="Open menu").first.click()
        page.get_by_role("menuitem", name=action).click()
        dialog = page.get_by_role("dialog").or_(page.get_by_role("alertdialog"))
        with page.expect_response(lambda response: response.url.endswith(("/set_state", "/resume"))):
            dialog.get_by_role("button", name=action).click()

    patiently(once)


def second_question(served, bench, id):
    question = until(lambda: approval.history(bench.last) and bench.last.question())
    served.asked(id)
    return question


def test_pause_in_the_ui_stops_the_spending_and_resume_asks_for_the_rest(served, bench, browser):
    bench.spec(TASKS[2:5], timeout_sec=600, concurrency=1)  # the held trial must outlast a page that stalls
    bench.provider.hold_after(2)
    served.approve(id := start(served, bench), bench.plan().code)
    until(lambda: len(bench.provider.trial_requests) == 3, 300)
    page = browser.new_page()

    choose(page, served, id, "Pause")

    until(lambda: not bench.last.is_owned())
    bench.provider.release.set()
    assert (bench.last.state()["state"], bench.last.state()["reason"]) == (
        "interrupted",
        "Paused in Prefect.",
    )
    kept = bench.finished()
    assert len(kept) == 1

    choose(page, served, id, "Resume")

    question = second_question(served, bench, id)
    assert question["plan"]["terms"]["resume"]["remaining"] == {"strong": 2}
    assert (question["remarks"], len(bench.provider.trial_requests)) == ([], 3)
    served.approve(id, question["plan"]["digest"])
    served.wait(id, "Completed")
    assert kept.items() < bench.finished().items()
    assert (len(bench.finished()), len(approval.history(bench.last))) == (3, 2)


def test_resume_straight_after_pause_starts_no_second_harbor(served, bench):
    bench.spec(ONE_TASK)
    bench.provider.hold_after(0)
    served.approve(id := start(served, bench), bench.plan().code)
    until(lambda: bench.provider.trial_requests, 300)
    served.set_state(id, "PAUSED", name="Suspended", state_details={"pause_reschedule": True})
    served.call(f"/flow_runs/{id}/resume", {})
    question = second_question(served, bench, id)
    assert question["plan"]["action"] == "resume"
    assert (len(bench.provider.trial_requests), len(approval.history(bench.last))) == (1, 1)


def paused_sweep(served, bench):
    """Start a sweep under a standing approval, pause it, and leave no trace of it in the worker's home."""
    bench.spec(ONE_TASK)
    limits = ("--runs", 3, "--total", 10, "--until", "2999-01-01")
    assert command(served, "approve", "--standing", bench.path, bench.plan().digest, *limits).code == 0
    bench.provider.hold_after(0)
    id = served.create("sweep", {"spec": str(bench.path)})
    until(lambda: bench.provider.trial_requests, 300)
    served.set_state(id, "PAUSED", name="Suspended", state_details={"pause_reschedule": True})
    until(lambda: not bench.last.is_owned())
    (served.home / "runs" / f"{bench.last.id}.json").unlink()
    return id


def test_a_paused_sweep_asks_for_the_rest_on_a_worker_with_another_home(served, bench):
    id = paused_sweep(served, bench)
    served.call(f"/flow_runs/{id}/resume", {})
    assert second_question(served, bench, id)["plan"]["action"] == "resume"
    assert len(bench.provider.trial_requests) == 1
    assert command(served, "standing", bench.path, "--json").json["standing"][0]["runs_left"] == 2


def test_a_paused_sweep_whose_folder_is_gone_does_not_start_over(served, bench):
    id = paused_sweep(served, bench)
    shutil.rmtree(bench.last.folder)
    served.call(f"/flow_runs/{id}/resume", {})
    assert "cannot see the run's folder" in served.wait(id, "Failed")["message"]
    assert (len(bench.provider.trial_requests), registry.under(bench.output)) == (1, [])


def test_a_cancel_in_the_ui_leaves_trials_resumable_and_starts_no_further_cell(served, bench):
    bench.spec(ONE_TASK, dataset=[{"path": "tasks"}, {"path": f"tasks/{ONE_TASK[0].name}"}])
    bench.provider.hold_after(0)
    served.approve(id := start(served, bench), bench.plan().code)
    until(lambda: bench.provider.trial_requests, 300)
    served.set_state(id, "CANCELLING")
    until(lambda: bench.last.state()["state"] != "running")
    assert bench.last.state()["state"] == "interrupted" and not bench.finished()
    assert len(bench.provider.seen) == 3 and len(list(bench.last.jobs.iterdir())) == 1


def test_a_worker_that_cannot_see_the_run_folder_refuses(served, bench):
    bench.spec(ONE_TASK)
    id, code = start(served, bench), bench.plan().code
    bench.output.rename(bench.folder / "on-another-machine")
    served.approve(id, code)
    assert "cannot see the run's folder" in served.wait(id, "Failed")["message"] and not bench.provider.seen


def test_prefect_yaml_deploys_with_its_schedule_inactive(served):
    env = served.env | server.settings(f"{served.url}/api") | {"PREFECT_HOME": str(served.home / "prefect")}
    served.call(f"/block_types/{served.get('/block_types/slug/benchgate-webhook')['id']}", method="DELETE")
    subprocess.run(
        [sys.executable, "-m", "prefect", "--no-prompt", "deploy", "--all"], cwd=ROOT, env=env, check=True
    )
    nightly = served.deployment("nightly")
    assert [schedule["active"] for schedule in nightly["schedules"]] == [False] and not nightly["pull_steps"]
    assert str(ROOT) not in str(served.call("/deployments/filter", {}))
    assert served.get("/block_types/slug/benchgate-webhook")["name"] == "benchgate webhook"
    assert nightly["parameter_openapi_schema"]["properties"]["spec"]["type"] == "string"


def test_missed_nights_are_not_replayed(served, bench):
    bench.spec(ONE_TASK)
    id = served.create("sweep", {"spec": str(bench.path)}, state={"type": "PENDING"})
    with sqlite3.connect(
        served.home / "prefect/prefect.db", timeout=30
    ) as database:  # only the scheduler can set these
        yesterday = f"{datetime.now(UTC) - timedelta(days=1):%Y-%m-%d %H:%M:%S.%f}"
        database.execute(
            "update flow_run set auto_scheduled = 1, expected_start_time = ? where id = ?", [yesterday, id]
        )
    served.set_state(id, "SCHEDULED")
    assert "not replayed" in served.wait(id, "Skipped")["message"] and not registry.under(bench.output)


def test_a_deployed_resume_takes_the_look_that_a_crash_came_before(served, bench):
    routes = {"strong": "@strong", "thrifty": "@thrifty"}
    bench.spec(played.TASKS, intent="comparison", routes=routes, until="settled", ceiling_usd=90)
    run = played.approve(bench, "crashed")
    played.run_jobs(run, lambda route, task: int(task % 3 != len(route) % 3))

    served.asked(served.create("resume", {"run": str(run.folder)}))

    assert run.question()["plan"]["trials"] > 0
