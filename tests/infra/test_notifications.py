"""Notifications reach a real webhook, and a sweep that cannot plan is neither silent nor lost."""

import os
import subprocess
import sys

import pytest

from benchgate.errors import BadInput, BenchgateError
from benchgate.runs import registry
from benchgate.runs.folder import Run
from benchgate.util import processes
from support.bench import cli
from support.hooks import listening

pytestmark = pytest.mark.usefixtures("prefect", "warmed")


@pytest.fixture
def hook(prefect, monkeypatch):
    """The block `team`, whose URL has a secret part, as real webhooks' do."""
    from benchgate.infra.prefect import blocks

    with listening() as running:
        monkeypatch.setenv("TEAM_WEBHOOK", f"{running.url}/secret-part")
        blocks.save(blocks.Webhook, "team", {"url": "env:TEAM_WEBHOOK"})
        yield running


def test_a_block_is_created_from_a_reference_and_tested(hook):
    refused = cli("block", "set", "notify", "other", f"url={os.environ['TEAM_WEBHOOK']}")
    assert refused.code == 2
    assert cli("block", "set", "notify", "other", "url=env:TEAM_WEBHOOK").code == 0
    assert cli("block", "test", "other").code == 0
    assert ["a test message" in message["text"] for message in hook.heard] == [True]
    hook.refusals.append(403)
    failed = cli("block", "test", "other")
    assert failed.code == 1
    assert failed.err.startswith("The block `other` did not deliver the message (status 403).\n")
    assert "secret-part" not in refused.err + failed.err


def test_a_refusal_is_noticed_in_prefects_own_blocks_too(hook):
    from prefect.blocks.notifications import SlackWebhook

    from benchgate.infra.prefect import notifications

    SlackWebhook(url=f"json://127.0.0.1:{hook.port}/secret-part").save("apprise", overwrite=True)
    notifications.send("slack-webhook/apprise", "a subject", "a body")
    assert [message["title"] for message in hook.heard] == ["a subject"]
    hook.refusals.append(500)
    with pytest.raises(BenchgateError, match=r"did not deliver the message \(NotificationError\)"):
        notifications.send("slack-webhook/apprise", "a subject", "a body")


def test_a_message_outlasts_a_blip_and_mentions_nobody(hook, tmp_path, monkeypatch):
    from benchgate.infra.prefect import announce

    monkeypatch.setattr(announce, "PAUSES_SEC", (0, 0, 0))
    hook.refusals += [503, 503]
    announce.send("team", Run(tmp_path / "r1"), "finished", "<!channel> wins", "http://ui")
    assert hook.heard == [{"text": "benchgate run r1: finished\n&lt;!channel&gt; wins\nhttp://ui"}]


@pytest.mark.parametrize(
    ("block", "problem"),
    [
        ("slack-webhook/nobody", "`slack-webhook/nobody` does not exist.*block set notify nobody"),
        ("nobody", "`nobody` does not exist"),
        ("no-such-type/team", "does not exist"),
        ("secret/held", "sends no notifications"),
        ("team", "TEAM_WEBHOOK is not set"),
    ],
)
def test_a_plan_promises_no_notification_that_cannot_be_sent(bench, hook, monkeypatch, block, problem):
    from prefect.blocks.system import Secret

    from benchgate.infra import plans

    Secret(value="a-value").save("held", overwrite=True)
    monkeypatch.delenv("TEAM_WEBHOOK")
    with pytest.raises(BadInput, match=problem):
        plans.for_run(bench.spec(notify=block), dry_run=False)


def sweep(spec):
    """As a worker runs it: in a process of its own, with nobody attending."""
    code = "import sys; from benchgate.flows.harbor import sweep; sweep(sys.argv[1], return_state=True)"
    subprocess.run([sys.executable, "-c", code, spec], check=True, capture_output=True, timeout=300)


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"endpoint": {"url": "http://127.0.0.1:9", "key": "env:NO_SUCH_KEY"}}, "NO_SUCH_KEY is not set"),
        ({"atempts": 2}, "unknown key `atempts`"),
    ],
    ids=["a missing key", "a typo"],
)
def test_a_sweep_that_cannot_plan_is_announced_and_listed(bench, hook, changes, problem):
    sweep(bench.spec(notify="team", **changes))
    (run,) = registry.under(bench.output)
    (listed,) = [row for row in cli("status", "--json").json["runs"] if row["run_id"] == run.id]
    assert (listed["state"], listed["spend_usd"]) == ("failed", 0)
    assert problem in listed["reason"]
    (message,) = hook.heard
    assert message["text"].startswith(f"benchgate run {run.id}: could not be planned")
    assert problem in message["text"]


def test_a_sweep_whose_spec_is_gone_is_announced_through_its_last_runs_block(bench, hook):
    bench.spec(notify="team", endpoint={"url": f"http://127.0.0.1:{processes.free_port()}"})
    assert cli("run", bench.path, stdin="no\n").code == 3
    (asked,) = hook.heard
    assert f"benchgate approve {bench.last.id}" in asked["text"]
    assert "Warning: The endpoint is not answering" in asked["text"]
    bench.path.unlink()
    sweep(bench.path)
    assert "There is no spec at" in hook.heard[1]["text"]
    assert [run.state()["state"] for run in registry.under(bench.output)] == ["declined", "failed"]
