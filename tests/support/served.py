"""`benchgate serve`, and Prefect's REST API as its UI uses it."""

import os
import signal
import subprocess
from contextlib import contextmanager, suppress

import httpx
from playwright.sync_api import TimeoutError as PlaywrightTimeout

from benchgate.util import processes
from support.bench import COMMAND
from support.provider import until


class Served:
    def __init__(self, url, home, env, process):
        self.url, self.home, self.env, self.process = url, home, env, process
        self.client = httpx.Client(
            base_url=f"{url}/api", timeout=60, verify=False, headers={"connection": "close"}
        )

    def call(self, path, body=None, method="POST"):
        for _ in range(30):  # SQLite's locks come as 503, which Prefect's own client also retries
            if (response := self.client.request(method, path, json=body)).status_code != 503:
                break
        return response.raise_for_status().json() if response.content else None

    def get(self, path):
        return self.call(path, method="GET")

    def deployment(self, name):
        return next(item for item in self.call("/deployments/filter", {}) if item["name"] == name)

    def create(self, name, parameters, **more):
        return self.call(
            f"/deployments/{self.deployment(name)['id']}/create_flow_run", {"parameters": parameters, **more}
        )["id"]

    def wait(self, id, *names):
        """The run's state once it has one of these names. Any other ending fails."""

        def reached():
            state = self.get(f"/flow_runs/{id}")["state"]
            assert state["name"] in names or state["type"] not in (
                "COMPLETED",
                "FAILED",
                "CANCELLED",
                "CRASHED",
            ), state["message"]
            return state["name"] in names and state

        return until(reached, 400, pause=0.5)

    def asked(self, id):
        key = self.wait(id, "Suspended")["state_details"]["run_input_keyset"]["description"]
        return until(
            lambda: (found := self.client.get(f"/flow_runs/{id}/input/{key}")).is_success and found.text
        )

    def set_state(self, id, type, **more):
        return self.call(
            f"/flow_runs/{id}/set_state", {"state": {"type": type, **more}, "force": type == "SCHEDULED"}
        )

    def approve(self, id, code):
        return self.call(
            f"/flow_runs/{id}/resume",
            {"run_input": {"decision": "approve", "code": code, "approver": "the test"}},
        )["status"]


def patiently(action):
    """On a busy machine a page of Prefect's UI can stall. A person would load it again."""
    for _ in range(3):
        with suppress(PlaywrightTimeout):
            return action()
    return action()


def answer(page, served, id, decision, fill=lambda dialog: None):
    def once():
        page.goto(f"{served.url}/v2/runs/flow-run/{id}")
        page.get_by_role("button", name="Open menu").first.click()
        page.get_by_role("menuitem", name="Resume").click()
        dialog = page.get_by_role("dialog", name="Resume Flow Run")
        dialog.get_by_role("button", name="Select Decision").click()
        page.get_by_role("option", name=decision).click()
        dialog.get_by_role("textbox", name="Approver").fill("a team lead")
        fill(dialog)
        with page.expect_response(lambda response: response.url.endswith("/resume") and response.ok):
            dialog.get_by_role("button", name="Resume").click()

    patiently(once)


@contextmanager
def serving(home, program=COMMAND, options=(), **more):
    env = {
        name: value for name, value in os.environ.items() if name not in ("PREFECT_API_URL", "PREFECT_HOME")
    }
    env |= {"BENCHGATE_HOME": str(home), "PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS": "3", **more}
    command = [*program, "serve", "--port", str(port := processes.free_port()), *options]
    process = subprocess.Popen(command, env=env, cwd="/", stdout=subprocess.PIPE, text=True)
    try:
        assert process.stdout.readline() == f"http://127.0.0.1:{port}/v2/runs\n"
        yield Served(f"http://127.0.0.1:{port}", home, env, process)
    finally:
        process.send_signal(signal.SIGINT)
        process.wait(90)
