"""A team's server: what a colleague and an Automation can do with nothing but its address."""

import os
import subprocess
import sys

import pytest

from benchgate.infra.prefect import server
from benchgate.lifecycle import schedule
from benchgate.operations import specs
from benchgate.simulator.tasks import TASKS
from support import buckets, nights, played
from support.hooks import listening
from support.machines import Team
from support.provider import until
from support.served import serving

pytestmark = [pytest.mark.xdist_group("s3"), pytest.mark.usefixtures("warmed")]
ONE_TASK = TASKS[2:3]


@pytest.fixture(scope="module")
def served(tmp_path_factory, s3):
    quick = {"PREFECT_SERVER_EVENTS_PROACTIVE_GRANULARITY": "PT1S"}
    with serving(tmp_path_factory.mktemp("served"), **buckets.settings(s3.url), **quick) as running:
        (running.home / "server.json").unlink()  # so that its worker is like any on a team's server
        yield running


@pytest.fixture
def team(bench, s3):
    return Team(bench, s3)


@pytest.fixture
def colleague(served, team, s3):
    """Runs a command with the server's address, and with no key to the bucket."""
    env = buckets.settings(s3.url) | {
        "AWS_SECRET_ACCESS_KEY": "wrong",
        "PREFECT_API_URL": f"{served.url}/api",
    }
    return lambda *args, **more: team.cli(*args, env=env | more)


def asking(served, bench):
    id = served.create("run", {"spec": str(bench.path)})
    dialog = served.asked(id)
    return id, served.get(f"/flow_runs/{id}")["name"], dialog


def events(served, name, last):
    """The spec's events by their names, once the last has arrived."""

    def found():
        wanted = {"filter": {"resource": {"id": [f"benchgate.spec.{name}"]}}}
        by_name = {event["event"]: event for event in served.call("/events/filter", wanted)["events"]}
        return last in by_name and by_name

    return until(found, 60, pause=1)


def test_a_colleague_lists_approves_and_reads_a_run_by_its_name_in_prefect(served, team, bench, colleague):
    bench.spec(ONE_TASK, name="My Night", output=team.url)
    id, name, dialog = asking(served, bench)
    assert "The spec My Night, started by someone, through the deployment run" in dialog

    listed = {run["run_id"]: run["state"] for run in colleague("status", "--json").json["runs"]}
    assert listed[name] == "waiting"
    assert colleague("approve", name, "000000").code == 3
    assert colleague("approve", name, colleague("status", id, "--json").json["digest"]).code == 0
    served.wait(id, "Completed")

    assert "100.0%" in colleague("status", name).out
    with_a_key = colleague("report", id, "--json", AWS_SECRET_ACCESS_KEY=buckets.SECRET)
    assert with_a_key.json["routes"][0]["score"]["by_task"] == 1
    assert served.get(f"/flow_runs/{id}")["tags"] == ["benchgate", "spec:My Night"]
    artifacts = served.call("/artifacts/filter", {"artifacts": {"flow_run_id": {"any_": [id]}}})
    assert [one["description"][:12] for one in artifacts if one["type"] == "progress"] == ["1 of 1 trial"]
    assert len([one for one in artifacts if (one["key"] or "").startswith("report-my-night-")]) == 1
    emitted = events(served, "My Night", "benchgate.run.finished")
    assert emitted["benchgate.run.approved"]["payload"]["location"] == f"{team.url}/{name}"
    assert "benchgate.run.waiting" in emitted


def test_a_colleague_stops_a_run_and_the_resume_deployment_takes_its_id(served, team, bench, colleague):
    bench.spec(ONE_TASK, name="stopped", output=team.url)
    bench.provider.hold_after(0)
    id, name, _ = asking(served, bench)
    with_a_key = {"AWS_SECRET_ACCESS_KEY": buckets.SECRET}
    digest = colleague("status", name, "--json", **with_a_key).json["digest"]
    assert colleague("approve", name, digest, **with_a_key).code == 0
    until(lambda: bench.provider.trial_requests, 300)

    assert colleague("stop", name, "--json").json["state"] == "interrupted"

    until(lambda: colleague("status", name, "--json", **with_a_key).json["state"] == "interrupted", pause=1)
    again = served.create("resume", {"run": id})
    assert f"Resume {name}" in served.asked(again).replace("\\", "")
    assert colleague("reject", name).code == 0
    served.wait(again, "Declined")


def test_a_folder_that_goes_with_its_job_is_refused(served, bench):
    bench.spec(ONE_TASK, output=str(bench.folder / "tmp1234prefect/runs"))
    id = served.create("sweep", {"spec": str(bench.path)})
    assert "is thrown away with this run's process job" in served.wait(id, "Failed")["message"]


def test_alarms_and_recommendations_are_events(served, bench):
    routes = {"strong": "@strong", "thrifty": "@thrifty"}
    bench.spec(played.TASKS[:20], name="alarmed", intent="comparison", routes=routes, ceiling_usd=9)
    nights.night(bench, "night-1")
    run = nights.night(bench, "night-2", lambda route, task: int(route == "strong"))
    publish = (
        "import sys, pathlib, prefect; from benchgate.infra.prefect import results; "
        "from benchgate.results import history; from benchgate.runs.folder import Run; "
        "run = Run(pathlib.Path(sys.argv[1])); "
        "prefect.flow(name='publish')(lambda: results.publish(run, history.stored_report(run), None))()"
    )
    subprocess.run([sys.executable, "-c", publish, run.folder], env=client(served, bench), check=True)
    emitted = events(served, "alarmed", "benchgate.alarm.raised")
    assert emitted["benchgate.alarm.raised"]["payload"]["route"] == "thrifty"
    assert "benchgate.recommendation.keep" in emitted


def client(served, bench):
    return os.environ | server.settings(f"{served.url}/api") | {"PREFECT_HOME": str(bench.folder / "client")}


@pytest.fixture
def hook():
    with listening() as made:
        yield made


def test_the_server_notices_a_sweep_that_no_worker_starts(served, bench, hook):
    block = (
        f"CustomWebhookNotificationBlock(name='t', url='{hook.url}', json_data={{'text': '{{{{subject}}}}'}})"
    )
    save = f"from prefect.blocks.notifications import *; {block}.save('missed')"
    subprocess.run([sys.executable, "-c", save], env=client(served, bench), check=True)
    bench.spec(ONE_TASK, notify="custom-webhook/missed")
    deployment = served.deployment("sweep")["id"]
    yearly = {"schedule": {"cron": "0 2 1 7 *", "timezone": "Asia/Tokyo"}, "active": True}
    served.call(f"/deployments/{deployment}/schedules", [yearly])
    served.asked(served.create("sweep", {"spec": str(bench.path)}))
    assert schedule.read(specs.named(bench.path)).timezone == "Asia/Tokyo"
    (automation,) = served.call("/automations/filter", {})
    sooner = {key: automation[key] for key in ("name", "actions")}
    sooner["trigger"] = automation["trigger"] | {"within": 10}
    served.call(f"/automations/{automation['id']}", sooner, method="PUT")
    hook.heard.clear()

    served.call("/work_pools/", {"name": "no-workers", "type": "process"})
    served.call(f"/deployments/{deployment}", {"work_pool_name": "no-workers"}, method="PATCH")
    served.create("sweep", {"spec": str(bench.path)})

    assert until(lambda: hook.heard, 120) == [{"text": "benchgate sweep spec: alarm"}]
