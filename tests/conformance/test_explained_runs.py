"""`explain` and the rollouts, on real agents' runs through the real BitRouter with a planted fallback."""

import json
import os
import re

import pytest
from playwright.sync_api import expect

from benchgate.meter.pricing import Usage
from benchgate.simulator.replies import ScriptedAnswer
from benchgate.simulator.tasks import TASKS
from support import jobs, trajectories
from support.bench import cli, router_config
from support.configs import lock

pytestmark = pytest.mark.usefixtures("warmed")

TASK = TASKS[2]
FALLS_BACK_AT, FAILS_ONCE_AT, GOES_WRONG_AT = 3, 2, 4
ROUTES = {"strong": "@strong", "thrifty": "@thrifty", "policy": "bitrouter/auto"}
SHELLS = {"exec_command": "cmd", "Bash": "command"}
QUIET_CODEX = {
    "check_for_update_on_startup": False,
    "analytics": {"enabled": False},
    "feedback": {"enabled": False},
    "features": {"plugins": False, "apps": False},
    "otel": {"exporter": "none", "metrics_exporter": "none"},
}
IN_DOCKER = {"image": "benchgate-agents:1", "environment": "docker"}
HOSTILE = '</script><img src=x onerror="window.hacked=1"><!--<script>'


def plant(provider):
    """Four commands, then done. The small model is down for the third, and spoils the answer in the fourth.

    One second request fails on every hop, so that a trial has more requests than steps.
    """
    usual, refused = provider.answer, []

    def turn(body):
        return 1 + len(set(re.findall(r"# turn-(\d)", json.dumps(body))))

    def script(seen):
        if TASK.instruction in json.dumps(seen.body) and turn(seen.body) == FAILS_ONCE_AT:
            ours = refused or (seen.model == "small" and [seen.id])
            if ours and seen.id == ours[0]:
                refused.append(seen.id)
                return 500
        return None

    def answer(model, body):
        if TASK.instruction not in json.dumps(body):
            return usual(model, body)
        n = turn(body)
        if (model, n) == ("small", FALLS_BACK_AT):
            return None
        last = "echo 6 > /app/answer.txt" if model == "small" else "cat /app/answer.txt"
        command = {1: "pwd", 2: "ls /", 3: TASK.solution, GOES_WRONG_AT: last}.get(n)
        command = command and f"{command} # turn-{n}"
        usage = Usage(input=len(json.dumps(body)) // 4, cache_read=100 * n, output=40 + n)
        if tool := next(
            (name for name in SHELLS if f'"name": "{name}"' in json.dumps(body.get("tools"))), None
        ):
            return (
                ScriptedAnswer(model, usage, tool=(tool, {SHELLS[tool]: command}))
                if command
                else ScriptedAnswer(model, usage, "Done.")
            )
        keys = [{"keystrokes": command + "\n", "duration": 0.5}] if command else []
        return ScriptedAnswer(
            model,
            usage,
            json.dumps({"analysis": "", "plan": "", "commands": keys, "task_complete": not keys}),
        )

    provider.script, provider.answer = script, answer


@pytest.mark.usefixtures("prefect")
@pytest.mark.parametrize(
    "setting",
    [
        {},
        {"agent": {"name": "codex", "kwargs": {"config": QUIET_CODEX}}, **IN_DOCKER},
        {"agent": "claude-code", **IN_DOCKER},
    ],
    ids=["terminus", "codex", "claude-code"],
)
def test_the_planted_fallback_is_named_with_its_step_and_model(bench, browser, setting):
    config = router_config(bench.provider.url)
    config["presets"]["auto"] = {"model": "simulated:large", "policy": "auto"}
    bench.write("policy-lock.yaml", lock({"strong": "simulated:large", "economy": "simulated:small"}))
    bench.launched(
        config, chosen=[TASK], intent="comparison", routes=ROUTES, deviations=["same-routes"], **setting
    )
    plant(bench.provider)
    result = bench.run()
    assert result.code == 0, result.err

    (view,) = cli("explain", bench.last.id, TASK.name, "--json").json["views"]

    strong, thrifty, policy = view["trials"]
    assert [trial["passed"] for trial in view["trials"]] == [True, False, True]
    assert [(step["step"], step["model"], step["passed_over"]) for step in thrifty["steps"][:5]] == [
        (1, "small", []),
        (2, "small", []),
        (FALLS_BACK_AT, "large", ["simulated:small"]),
        (4, "small", []),
        (5, "small", []),
    ]
    assert TASK.solution in thrifty["steps"][FALLS_BACK_AT - 1]["actions"][0]
    assert [step["step"] for step in thrifty["steps"] if step["requests_before"]] == [FAILS_ONCE_AT]
    assert [found["step"] for found in view["differences"]] == [GOES_WRONG_AT, None]
    assert {step["policy"]["selected_tier"] for step in policy["steps"]} == {"strong"}
    assert not any(step["fallback"] for trial in (strong, policy) for step in trial["steps"])
    served = {seen.id: seen.model for seen in bench.provider.seen}  # the last hop, by the provider's own log
    for trial in view["trials"]:
        assert {step["paired_by"] for step in trial["steps"]} == {"tokens"} and not trial["unknown"]
        assert all(step["model"] == served[step["request_id"]] for step in trial["steps"])
        assert sum(step["cost"]["usd"] for step in trial["steps"]) == pytest.approx(trial["cost"]["usd"])
    lost = cli("explain", bench.last.id, "--json").json["routes"][1]
    assert [row["fact"] for row in lost["by_fact"]] == ["verifier-failure", "fallback", "failed-request"]
    assert f"a fallback served step {FALLS_BACK_AT}" in cli("explain", bench.last.id, TASK.name).out

    page = browser.new_page()
    assert cli("report", bench.last.id, "--excerpts").code == 0
    page.goto((bench.last.report / "excerpts.html").as_uri())
    page.locator(".grid a.fail").click()
    flagged = page.locator(".step", has=page.get_by_text("fallback from simulated:small"))
    assert flagged.locator("h3").inner_text() == f"Step {FALLS_BACK_AT}"
    assert flagged.locator(".cell[data-route=thrifty] .model").inner_text() == "simulated:large"

    page.get_by_role("button", name="Show").click()
    expect(page.locator(".differs")).to_be_in_viewport()
    page.get_by_role("link", name="its files").nth(1).click()
    page.wait_for_url(f"**/jobs/thrifty/{thrifty['trial']}/agent/trajectory.json")

    exported = cli("export", bench.last.id, "--rollouts", "--sft", "--json", cwd=bench.folder)
    assert exported.code == 0, exported.err
    lines, rows = (
        [
            json.loads(line)
            for line in (bench.folder / f"{bench.last.id}.{kind}.jsonl").read_text().splitlines()
        ]
        for kind in ("rollouts", "sft")
    )
    assert [line["cost"]["usd"] for line in lines] == [trial["cost"]["usd"] for trial in view["trials"]]
    assert [row["metadata"]["candidate_id"] for row in rows] == ["strong", "policy"]
    messages = rows[0]["messages"]
    asked = [call["id"] for message in messages for call in message.get("tool_calls", [])]
    assert len(asked) >= 4 and asked == [
        message["tool_call_id"] for message in messages if message["role"] == "tool"
    ]

    if not setting:
        trajectory = next(bench.last.jobs.glob("thrifty/*/agent/trajectory.json"))
        trajectory.write_text(trajectory.read_text().replace("pwd", f"echo {os.environ['PROVIDER_KEY']}"))
        assert "echo [REDACTED]" in cli("explain", bench.last.id, TASK.name).out
        assert cli("report", bench.last.id).code == 0
        assert os.environ["PROVIDER_KEY"] not in (bench.last.report / "excerpts.html").read_text()
        rest = cli("export", bench.last.id, "--rollouts", "--output", bench.folder / "rest.jsonl", "--json")
        assert rest.json["left_out"] == {"audit finding": 1}
        assert os.environ["PROVIDER_KEY"] not in (bench.folder / "rest.jsonl").read_text()


def test_the_grid_opens_the_view_offline_on_a_phone_and_keeps_text_as_text(browser, tmp_path):
    trajectories.write(jobs.trial(tmp_path / "base", HOSTILE, 1), ["ls", "make"])
    for reward, command in ((1, "make"), (0, HOSTILE + "x" * 200)):
        trajectories.write(jobs.trial(tmp_path / "<b>other", HOSTILE, reward), ["ls", command])
    sides = tmp_path / "base", tmp_path / "<b>other"
    assert cli("compare", *sides, "--excerpts", "--output", tmp_path / "out").code == 0
    alone = (tmp_path / "out/excerpts.html").rename(tmp_path / "sent-by-mail.html")
    page, requests, errors = browser.new_page(viewport={"width": 390, "height": 800}), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(error))
    page.goto(alone.as_uri())
    dialog = page.get_by_role("dialog")

    page.locator(".grid a.pass").last.click()
    assert "did the same at every step" in dialog.inner_text() and not page.locator(".differs").count()
    dialog.get_by_role("combobox").last.select_option(index=1)
    assert "base and <b>other first did different things at step 2" in dialog.inner_text()
    assert page.locator(".differs .did").all_inner_texts() == ["bash: make", f"bash: {HOSTILE}{'x' * 200}"]
    assert dialog.evaluate("dialog => dialog.scrollWidth") <= 390
    dialog.get_by_role("button", name="Close").click()
    assert dialog.is_hidden()
    page.locator(".grid td button").press("Enter")
    assert dialog.locator("h2").inner_text() == HOSTILE and page.locator(".differs").count() == 1
    assert requests == [alone.as_uri()] and not errors and page.evaluate("window.hacked") is None
