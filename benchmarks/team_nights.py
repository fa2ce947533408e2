"""Three nights of a sweep, as a team runs it: Prefect on PostgreSQL, SeaweedFS, and a Docker work pool.

The first night is approved in a browser. The second's container is killed, and its resume is approved there
too. Before the third, the provider changes. Every container is thrown away. Only the provider is scripted.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from playwright.sync_api import Page, sync_playwright

from benchgate.infra.prefect import server
from benchgate.simulator.tasks import TASKS
from benchgate.store import lease
from benchgate.util import processes
from support import buckets, postgres
from support.bench import ROOT, Bench
from support.machines import Team
from support.provider import Provider, until
from support.served import Served, answer

IMAGE = "benchgate-worker"


def docker(*arguments: str) -> str:
    return subprocess.check_output(["docker", *arguments], text=True, cwd=ROOT).strip()


def start_pool(stack: ExitStack, served: Served, s3: buckets.Server, project: Path) -> None:
    """Run the `setup` and `worker` services of deployments/compose.yaml, on this machine's own network."""
    volume = docker("volume", "create")
    stack.callback(subprocess.run, ["docker", "volume", "rm", volume], capture_output=True)
    client = server.QUIET_CLIENT | {
        "PREFECT_API_URL": f"{served.url}/api",
        "PREFECT_WORKER_QUERY_SECONDS": "2",
    }
    setup = {"PREFECT_UI_URL": served.url, "JOB_NETWORK": "host", "JOB_CREDENTIALS": volume}

    def options(env: dict[str, str]) -> list[str]:
        return ["--rm", "--network=host", "--user=root", *(f"--env={name}={env[name]}" for name in env)]

    env = client | setup | buckets.settings(s3.url)
    docker(
        "run", *options(env), f"--volume={volume}:/run/credentials", IMAGE, "python", "scripts/set_up_team.py"
    )
    template = served.get("/work_pools/benchgate")["base_job_template"]
    defaults = template["variables"]["properties"]
    defaults["volumes"]["default"].append(f"{project}:{project}:ro")
    defaults["env"]["default"] |= server.QUIET_CLIENT | {lease.VARIABLE: "30"}
    served.call("/work_pools/benchgate", {"base_job_template": template}, method="PATCH")
    socket = "--volume=/var/run/docker.sock:/var/run/docker.sock"
    stack.callback(docker, "kill", docker("run", "--detach", *options(client), socket, IMAGE))


def schedule_night(served: Served, spec: Path) -> str:
    sweep = served.deployment("sweep")["id"]
    for earlier in served.get(f"/deployments/{sweep}/schedules"):
        served.call(f"/deployments/{sweep}/schedules/{earlier['id']}", method="DELETE")
    soon = (datetime.now(UTC) + timedelta(seconds=15)).isoformat()
    daily = {"schedule": {"interval": 86400, "anchor_date": soon}, "parameters": {"spec": str(spec)}}
    served.call(f"/deployments/{sweep}/schedules", [daily])
    query = {"flow_runs": {"expected_start_time": {"after_": soon}}, "sort": "EXPECTED_START_TIME_ASC"}
    return until(lambda: served.call("/flow_runs/filter", query), pause=0.5)[0]["id"]


def approve_in_browser(page: Page, served: Served, id: str) -> None:
    def type_the_code(dialog) -> None:
        dialog.get_by_role("textbox", name="Code").fill(dialog.locator("code").inner_text())

    served.asked(id)
    answer(page, served, id, "approve", type_the_code)
    served.wait(id, "Completed")


def three_nights(team: Team, served: Served, page: Page) -> dict[str, bool]:
    bench = team.bench
    provider = bench.provider
    approve_in_browser(page, served, schedule_night(served, bench.path))
    print("The first night is done.", file=sys.stderr)

    limits = ("--runs", 2, "--total", 4, "--until", "2999-01-01")
    assert team.cli("approve", "--standing", bench.path, team.digest(), *limits).code == 0
    before = team.stored_trials()
    provider.hold_after(len(provider.trial_requests) + 4)
    second = schedule_night(served, bench.path)
    uploaded = until(lambda: team.stored_trials().items() - before.items(), 600, pause=1)
    docker("kill", docker("ps", "--quiet", f"--filter=label=io.prefect.flow-run-id={second}"))
    provider.script = lambda seen: None
    provider.release.set()
    team.wait_for_the_lease()
    approve_in_browser(page, served, served.create("resume", {"run": second}))
    print("The second night was killed, and has been resumed.", file=sys.stderr)

    provider.change("large", reasoning_tokens=1900)
    served.wait(schedule_night(served, bench.path), "Completed")

    runs = team.cli("status", team.url, "--json").json["runs"]
    alarms = team.cli("history", team.url, "--json").json["alarms"]
    raised = {"filter": {"event": {"name": ["benchgate.alarm.raised"]}}}
    events = until(lambda: served.call("/events/filter", raised)["events"], 60, pause=1)
    return {
        "three runs completed": [run["state"] for run in runs] == ["completed"] * 3,
        "the killed night kept its uploaded trials": uploaded <= team.stored_trials().items(),
        "each trial is there once": len(team.stored_trials()) == 12,
        "the ledgers cover the provider's tally": sum(run["spend_usd"] for run in runs)
        >= provider.tally / 1e6,
        "`history` has one alarm, on cost": [alarm["signal"] for alarm in alarms] == ["cost"],
        "Prefect has one event for it": [event["payload"]["run"] for event in events] == [runs[-1]["run_id"]],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--base", default="python:3.12-slim-bookworm", help="the image to build the worker on"
    )
    parser.add_argument("--built", action="store_true", help=f"use the image {IMAGE} as it is")
    args = parser.parse_args()
    if not args.built:
        build = ("--network=host", f"--build-arg=BASE={args.base}", "--file=deployments/Dockerfile")
        docker("build", *build, f"--tag={IMAGE}", ".")
    with ExitStack() as stack:
        enter = stack.enter_context
        folder = Path(enter(tempfile.TemporaryDirectory(prefix="team-")))
        folder.chmod(0o755)
        s3 = enter(buckets.running())
        os.environ |= processes.QUIET | buckets.settings(s3.url) | {"BENCHGATE_HOME": str(folder / "home")}
        port = processes.free_port()
        served = Served(f"http://127.0.0.1:{port}", None, None, None)
        database = enter(postgres.running()).replace("postgresql:", "postgresql+asyncpg:")
        settings = {
            "PREFECT_SERVER_DATABASE_CONNECTION_URL": database,
            "PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS": "3",
            "PREFECT_SERVER_UI_API_URL": f"{served.url}/api",
        }
        enter(server.started("127.0.0.1", port, settings))()
        (folder / "records.jsonl").touch()
        team = Team(Bench(folder, enter(Provider(folder / "records.jsonl"))), s3)
        team.bench.spec(TASKS[:4], concurrency=1, environment="local", output=team.url)
        start_pool(stack, served, s3, folder)
        offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = enter(sync_playwright()).chromium.launch(
            executable_path=shutil.which("chromium"), args=[offline]
        )
        checks = three_nights(team, served, browser.new_page())
    for check, holds in checks.items():
        print(f"{'holds' if holds else 'FAILS'}  {check}")
    sys.exit(0 if all(checks.values()) else 1)


if __name__ == "__main__":
    main()
