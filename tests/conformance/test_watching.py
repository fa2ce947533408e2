"""A sweep that a real Prefect server starts by itself, under a standing approval."""

from datetime import UTC, datetime, timedelta

import pytest

from benchgate.lifecycle import schedule
from benchgate.operations import specs
from benchgate.simulator.tasks import TASKS
from support.bench import cli
from support.hooks import listening
from support.provider import until
from support.served import serving

pytestmark = pytest.mark.usefixtures("warmed")


def night(served, spec):
    """Schedule one run, and wait for it to complete."""
    sweep, soon = served.deployment("sweep")["id"], (datetime.now(UTC) + timedelta(seconds=10)).isoformat()
    daily = {"schedule": {"interval": 86400, "anchor_date": soon}, "parameters": {"spec": str(spec)}}
    (made,) = served.call(f"/deployments/{sweep}/schedules", [daily])
    due = {"expected_start_time": {"after_": soon}}
    query = {"deployments": {"id": {"any_": [sweep]}}, "flow_runs": due, "sort": "EXPECTED_START_TIME_ASC"}
    first = until(lambda: served.call("/flow_runs/filter", query), pause=0.5)[0]
    assert first["auto_scheduled"]
    served.wait(first["id"], "Completed")
    served.call(f"/deployments/{sweep}/schedules/{made['id']}", method="DELETE")


def test_a_change_in_the_provider_brings_exactly_one_notification(bench, provider, tmp_path):
    with listening() as hook, serving(tmp_path / "home", HOOK=hook.url) as served:
        env = {"BENCHGATE_HOME": str(served.home), "PREFECT_API_URL": "", "HOOK": hook.url}
        assert cli("block", "set", "notify", "team", "url=env:HOOK", env=env).code == 0
        bench.spec(TASKS[:4], notify="team")
        limits = ("--runs", 3, "--total", 10, "--until", "2999-01-01")
        granted = cli("approve", "--standing", bench.path, bench.plan().digest, *limits, env=env)
        assert granted.code == 0, granted.err

        night(served, bench.path)
        provider.change("large", reasoning_tokens=1900)
        night(served, bench.path)
        changed = bench.last
        night(served, bench.path)

    (message,) = hook.heard
    assert (
        "strong: ALARM, cost of a task: from $" in message["text"]
        and f"since {changed.id}" in message["text"]
    )
    result = cli("history", bench.path, "--json", "--fail-on-alarm")
    assert (result.code, len(result.json["history"])) == (1, 3)
    assert [(alarm["signal"], alarm["since"]) for alarm in result.json["alarms"]] == [("cost", changed.id)]


def test_serve_announces_once_a_night_that_was_missed_while_it_was_down(bench, tmp_path):
    home, sweep = tmp_path / "home", ("--sweep", bench.spec(notify="team"), "--cron", "0 2 1 1 *")
    long_ago = datetime.now(UTC) - timedelta(days=400)
    schedule.write(specs.named(bench.path), schedule.Schedule(cron=sweep[-1], since=long_ago))
    with listening() as hook:
        env = {"BENCHGATE_HOME": str(home), "PREFECT_API_URL": "", "HOOK": hook.url}
        assert cli("block", "set", "notify", "team", "url=env:HOOK", env=env).code == 0
        with serving(home, options=sweep, HOOK=hook.url):
            until(lambda: schedule.read(specs.named(bench.path)).told)
    (message,) = hook.heard
    assert "no run has begun since one was due at" in message["text"]
