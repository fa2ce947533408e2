"""Each agent on tasks that are not toys, in Docker and through the real BitRouter."""

import json
import signal
import subprocess
from dataclasses import replace

import psutil
import pytest

from benchgate import api
from benchgate.harbor import leftovers
from benchgate.router.binary import LENIENT, PINNED
from benchgate.simulator import tasks
from support import awkward
from support.agents import agent
from support.bench import router_config
from support.provider import until

pytestmark = pytest.mark.usefixtures("prefect")
ALPHA_33 = pytest.mark.alpha33
CLAUDES = ("anthropic", "claude-sonnet-5", "claude-haiku-4-5")
GPTS = ("openai", "gpt-5.6-sol", "gpt-5.6-luna")


def skilled(provider):
    provider.models = {name: replace(model, skill=1) for name, model in provider.models.items()}
    provider.tasks = awkward.KNOWN


def comparison(bench, chosen, models, release=PINNED):
    vendor, strong, cheap = models
    config = router_config(bench.provider.url, ["chat_completions"])
    if vendor != "simulated":
        config = bench.provider.pose(vendor)
    config["presets"] = {"strong": {"model": f"{vendor}:{strong}"}, "cheap": {"model": f"{vendor}:{cheap}"}}
    skilled(bench.provider)
    bench.launched(
        config,
        chosen=[],
        agent=chosen,
        environment="docker",
        intent="comparison",
        routes={"strong": "@strong", "cheap": "@cheap"},
        endpoint={"launch": "local", "release": release},
        concurrency=2,
        ceiling_usd=200,
    )


@pytest.mark.parametrize(
    ("chosen", "models", "release"),
    [
        pytest.param(agent("terminus-2"), CLAUDES, PINNED, id="terminus"),
        pytest.param(agent("claude-code"), CLAUDES, PINNED, id="claude-code"),
        pytest.param(agent("codex", reasoning_effort="none"), GPTS, PINNED, id="codex"),
        pytest.param(agent("mini-swe-agent"), CLAUDES, PINNED, id="mini-swe-agent"),
        pytest.param(
            agent("codex", reasoning_effort="high"), GPTS, LENIENT, id="codex-reasoning", marks=ALPHA_33
        ),
        pytest.param(
            agent("claude-code"),
            ("simulated", "large", "small"),
            LENIENT,
            id="claude-code-on-chat",
            marks=ALPHA_33,
        ),
    ],
)
@pytest.mark.usefixtures("warmed")
def test_an_agent_finishes_every_awkward_task_at_the_cost_that_was_billed(
    bench, provider, chosen, models, release
):
    awkward.write(bench.folder / "tasks")
    comparison(bench, chosen, models, release)
    result = bench.run()
    assert result.code == 0, result.err
    for route in result.json["routes"]:
        calls = {call.id for call in bench.calls if (call.job, call.phase) == (route["name"], "run")}
        assert (route["trials"]["passed"], route["errors"]) == (awkward.COUNT, {})
        assert round(route["cost"]["usd"] * 1e6) == provider.tally_of(requests=calls)
        assert route["traffic"]["join"]["with_record"] == route["traffic"]["join"]["with_trial"] == len(calls)
    assert round(result.json["spend_usd"] * 1e6) == provider.tally
    assert not leftovers.find(bench.last)


@pytest.mark.parametrize(
    ("chosen", "models", "opening", "tool", "marks"),
    [
        (agent("claude-code"), CLAUDES, "You are a Claude agent", "Bash", 2),
        (agent("codex", reasoning_effort="none"), GPTS, "You are a coding agent", "exec_command", 0),
        (agent("mini-swe-agent", reasoning_effort="high"), CLAUDES, "You are a helpful assistant", "bash", 1),
        (agent("terminus-2"), CLAUDES, "You are an AI assistant", None, 2),
    ],
    ids=["claude-code", "codex", "mini-swe-agent", "terminus"],
)
@pytest.mark.usefixtures("warmed")
def test_the_provider_gets_the_agents_prompt_tools_and_cache_marks(
    bench, provider, chosen, models, opening, tool, marks
):
    vendor, model, _ = models
    config = provider.pose(vendor) | {"presets": {"strong": {"model": f"{vendor}:{model}"}}}
    bench.launched(config, chosen=tasks.TASKS[2:3], agent=chosen, environment="local", ceiling_usd=100)
    result = bench.run()
    assert result.code == 0, result.err
    body = provider.trial_requests[-1].body
    prompt = body.get("system") or (body.get("messages") or body["input"])[0]["content"]
    assert (prompt if isinstance(prompt, str) else prompt[0]["text"]).startswith(opening)
    assert tool in ([offered.get("name") for offered in body.get("tools", [])] or [None])
    assert json.dumps(body).count('"cache_control"') >= marks
    if chosen["kwargs"].get("reasoning_effort") == "high":
        assert body["output_config"]["effort"] == "high"


def without_our_settings(bench, count):
    """Codex with its image viewer left on, so that the router refuses each of these tasks' second turn."""
    pictures = [
        replace(awkward.IMAGE_TASK, name=f"picture-{n}", instruction=f"Picture {n}: measure /app/square.png.")
        for n in range(count)
    ]
    for task in pictures:
        awkward.write_with_file(bench.folder / "tasks", task, image=None)
    bench.provider.tasks = [*pictures, *tasks.TASKS]
    viewing = agent("codex", config={"features": {"view_image": True}})
    bench.launched(chosen=tasks.TASKS[2:3], agent=viewing, environment="local", concurrency=1, recover={})


@pytest.mark.usefixtures("warmed")
def test_a_refusal_by_the_router_ends_only_its_trial_and_is_not_rerun(bench):
    without_our_settings(bench, 1)
    result = bench.run()
    assert result.code == 0, result.err
    (route,) = result.json["routes"]
    assert route["errors"] == {"RouterRefusal": 1}
    assert (route["score"]["by_task"], route["faults"]["trials"], route["faults"]["decided_trials"]) == (
        0.5,
        2,
        0,
    )


@pytest.mark.usefixtures("warmed")
def test_refusals_on_many_tasks_in_a_row_stop_the_run_and_a_resume_goes_on(bench):
    """The resume also shows that a second router can serve Responses from the first one's database."""
    without_our_settings(bench, 8)
    result = bench.run()
    assert result.code == 4
    assert "on 5 tasks in a row" in result.err
    result = bench.resume()
    assert result.code == 0, result.err
    assert result.json["routes"][0]["errors"] == {"RouterRefusal": 8}
    assert round(result.json["spend_usd"] * 1e6) == bench.provider.tally


@pytest.mark.parametrize("release", [PINNED, pytest.param(LENIENT, marks=ALPHA_33)])
@pytest.mark.usefixtures("warmed")
def test_a_safety_refusal_and_a_full_context_inside_a_stream_are_the_routes_own_result(
    bench, provider, release
):
    unsafe, passing = tasks.TASKS[2:4]
    too_long = replace(tasks.TASKS[4], instruction=tasks.TASKS[4].instruction + " Mind each word." * 5_000)
    provider.mishap("unsafe", when=lambda body: unsafe.instruction in str(body))
    provider.change("large", context_tokens=32_000)
    retries = {"model_providers": {"benchgate": {"stream_max_retries": 1}}}
    bench.launched(
        chosen=[unsafe, passing, too_long],
        agent=agent("codex", config=retries),
        environment="local",
        endpoint={"launch": "local", "release": release},
        recover={},
    )
    result = bench.run()
    assert result.code == 0, result.err
    report = api.report(bench.last.folder)
    (route,) = report["routes"]
    assert route["errors"] == {"SafetyRefusal": 1, "ContextWindowExceeded": 1}
    assert (route["faults"]["trials"], route["faults"]["decided_trials"]) == (3, 0)
    assert report["spend"]["discarded_usd"] == 0


def containers(project):
    listed = ["docker", "ps", "--quiet", "--filter", f"name={project}"]
    return subprocess.run(listed, capture_output=True, text=True, check=True).stdout.split()


def test_a_separate_verifier_that_a_kill_leaves_running_is_removed(bench):
    slow = replace(awkward.APART, name="slow-verifier", check="sleep 50")
    awkward.write_apart(bench.folder / "tasks", slow)
    bench.launched(chosen=[], environment="docker")
    flow = psutil.Process(bench.start_run().pid)
    until(lambda: containers("slow-verifier.*verifier"))
    flow.suspend()
    for child in flow.children(recursive=True):
        child.kill()
    flow.send_signal(signal.SIGKILL)
    assert any("__verifier__" in project for project in leftovers.remove(bench.last))
    assert not containers("slow-verifier")
