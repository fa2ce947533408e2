"""Answering a deployed run as the docs say: in a real browser, and from the command line."""

import pytest
from playwright.sync_api import expect

from benchgate.runs import approval, registry
from benchgate.simulator.tasks import TASKS
from support.bench import cli
from support.hooks import listening
from support.provider import until
from support.served import patiently, serving

pytestmark = [pytest.mark.xdist_group("approval"), pytest.mark.usefixtures("warmed")]


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with listening() as hook, serving(tmp_path_factory.mktemp("served"), TEAM_WEBHOOK=hook.url) as running:
        running.heard = hook.heard
        assert command(running, "block", "set", "notify", "team", "url=env:TEAM_WEBHOOK").code == 0
        yield running


def command(served, *args):
    return cli(*args, env={"BENCHGATE_HOME": str(served.home), "PREFECT_API_URL": ""})


def announced(served, run, event):
    start = f"benchgate run {run.id}: {event}\n"
    return until(lambda: [heard["text"] for heard in served.heard if heard["text"].startswith(start)])[0]


def test_the_notification_leads_to_a_dialog_in_which_the_code_alone_approves(served, bench, browser):
    shared_network = {"config": {"environment": {"kwargs": {"network": "host"}}}}
    bench.spec(TASKS[2:3], notify="team", harbor=shared_network, environment="local")
    served.asked(id := served.create("run", {"spec": str(bench.path)}))
    run, warnings = bench.last, bench.question()["plan"]["warnings"]
    *_, instruction, link = announced(served, run, "needs approval").splitlines()
    assert "three-dot menu" in instruction

    page = browser.new_page(viewport={"width": 1100, "height": 820})
    dialog = page.get_by_role("dialog", name="Resume Flow Run")

    def open_the_dialog():
        page.goto(link)
        page.get_by_text("choose Resume and type the code").wait_for()
        page.get_by_role("button", name="Open menu").first.click()
        page.get_by_role("menuitem", name="Resume").click()
        dialog.locator("code").wait_for()

    patiently(open_the_dialog)
    expect(dialog).to_contain_text(run.id)
    assert warnings
    for warning in warnings:
        expect(dialog).to_contain_text(warning)
    dialog.get_by_role("textbox", name="Code").fill(dialog.locator("code").inner_text())
    assert not bench.provider.seen
    dialog.get_by_role("button", name="Resume").click()

    served.wait(id, "Completed")
    assert served.get(f"/flow_runs/{id}")["name"] == run.id
    assert [record["approver_claimed"] for record in approval.history(run)] == ["someone in the Prefect UI"]
    _, answer, report = announced(served, run, "finished").splitlines()

    def open_the_report():
        page.goto(report)
        page.get_by_role("img", name="Score against cost").wait_for()

    patiently(open_the_report)
    expect(page.get_by_text(answer).first).to_be_visible()


def test_reject_ends_a_suspended_run_at_once_and_says_so(served, bench):
    bench.spec(TASKS[2:3])
    served.asked(id := served.create("run", {"spec": str(bench.path)}))
    bench.path.unlink()  # a rejection needs no plan
    result = command(served, "reject", bench.last.id, "--name", "the owner")
    assert result.code == 0
    assert result.out.startswith(f"{bench.last.id}: declined. Rejected by the owner. Nothing was spent.\n")
    assert served.get(f"/flow_runs/{id}")["state"]["name"] == "Declined"
    assert not bench.provider.seen


def test_a_key_that_is_gone_by_the_time_of_approval_fails_the_same_run_aloud(served, bench):
    (key := bench.folder / "key").write_text("a-key-0123456789")
    bench.spec(TASKS[2:3], notify="team", endpoint={"url": bench.provider.url, "key": "file:key"})
    served.asked(id := served.create("sweep", {"spec": str(bench.path)}))
    digest = bench.question()["plan"]["digest"]
    key.unlink()
    assert "approved. A worker will start it" in command(served, "approve", bench.last.id, digest).out

    served.wait(id, "Failed")
    (run,) = registry.under(bench.output)
    assert f"{run.id}  failed" in command(served, "status").out
    assert str(key) in announced(served, run, "could not be planned")
