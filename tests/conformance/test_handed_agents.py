"""Each stock agent, started by its script in ship/, asks a live upstream for what it asked in the run."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import yaml

from benchgate.benchmark import hand_over
from benchgate.benchmark.terms import HarborTerms
from benchgate.harbor import agent_packages
from benchgate.results.outcomes import RouteResults
from benchgate.runs import approval
from benchgate.simulator.tasks import TASKS
from benchgate.util import processes
from support import configs
from support.agents import agent
from support.bench import router_config
from support.upstreams import NO_ROUTER, direct

pytestmark = pytest.mark.usefixtures("prefect", "warmed")
PROMPT = "Run this command: `true`"
AGENTS = {
    "claude-code": (
        agent("claude-code", reasoning_effort="low", append_system_prompt="It's the team's $rule."),
        ["--verbose", "--output-format=stream-json", "--print", PROMPT],
    ),
    "codex": (agent("codex", reasoning_effort="none"), ["exec", "--skip-git-repo-check", PROMPT]),
    "mini-swe-agent": (
        agent("mini-swe-agent", reasoning_effort="low"),
        ["--yolo", "--exit-immediately", "--task", PROMPT],
    ),
    "terminus-2": (agent("terminus-2", temperature=0.3), None),
}
OF_THE_CONVERSATION = {"messages", "input", "system", "instructions", "metadata", "client_metadata", "tools"}


def settings(seen):
    """All that a request sets, besides its conversation."""
    rest = {key: value for key, value in seen.body.items() if key not in OF_THE_CONVERSATION}
    tools = sorted(tool.get("name") or tool["function"]["name"] for tool in seen.body.get("tools", []))
    text = json.dumps(seen.body)
    return rest | {
        "prompt_cache_key": None,
        "protocol": seen.protocol,
        "tools": tools,
        "cache marks": "cache_control" in text,
        "attribution": "x-anthropic-billing-header" in text,
        "own prompt": "It's the team's $rule." in text,
    }


def outside_benchgate(name, bench, tmp_path):
    """Return the folder of the stock agent, and its arguments."""
    if arguments := AGENTS[name][1]:
        cell = HarborTerms.of(approval.latest_plan(bench.last)).cells[0].as_run_by("strong")
        fetched = agent_packages.fetch(cell.agent)
        mount = tmp_path / "mount"
        (mount / "bin").mkdir(parents=True)
        for script in (*fetched.glob("bin/*"), *fetched.glob("*.py")):  # each names a sandbox's mount
            copy = mount / script.relative_to(fetched)
            copy.write_text(script.read_text().replace(agent_packages.MOUNT, str(mount)))
            copy.chmod(0o755)
        for part in ("packages", "python"):
            (mount / part).symlink_to(fetched / part)
        return mount / "bin", arguments
    sandbox = ["--env", "benchgate_local:LocalEnvironment"]
    return Path(sys.executable).parent, ["--path", bench.folder / "tasks", "--jobs-dir", tmp_path, *sandbox]


def measured(bench):
    """Run the spec, hand its route over, and return the settings of each request."""
    result = bench.run()
    assert result.code == 0, result.err
    hand_over.write(bench.last, [RouteResults("strong")])
    return [settings(seen) for seen in bench.provider.trial_requests]


def started_by_its_script(name, bench, tmp_path, **keys):
    """Return the settings of each request, from a shell that has an engineer's own keys too."""
    folder, arguments = outside_benchgate(name, bench, tmp_path)
    before = len(bench.provider.seen)
    (home := tmp_path / "home").mkdir()
    env = processes.QUIET | {
        "PATH": f"{folder}{os.pathsep}{os.defpath}",
        "HOME": str(home),
        "ANTHROPIC_AUTH_TOKEN": "an engineer's own",
        "OPENAI_API_KEY": "an engineer's own",
        "PYTHONPATH": str(Path(agent_packages.__file__).with_name("plugins")),
        "BENCHGATE_SANDBOX_URL": "",
    }
    done = subprocess.run(
        [bench.last.ship / name / "start.sh", *arguments],
        env=env | keys,
        cwd=home,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return [settings(seen) for seen in bench.provider.seen[before:]]


@pytest.mark.parametrize("name", AGENTS)
def test_the_stock_agent_asks_the_router_as_it_did_in_the_run(bench, provider, bro, name, tmp_path):
    port = processes.free_port()
    own = router_config(provider.url) | {"server": {"listen": f"127.0.0.1:{port}"}}
    bench.launched(own, chosen=TASKS[2:3], environment="local", agent=AGENTS[name][0], ceiling_usd=20)
    in_the_run = measured(bench)
    shipped = yaml.safe_load((bench.last.ship / "bitrouter.yaml").read_text())
    with (
        tempfile.TemporaryDirectory(dir="/tmp") as folder,
        configs.running(bro, Path(folder), shipped, port=port) as (_, key),
    ):
        assert started_by_its_script(name, bench, tmp_path, BITROUTER_API_KEY=key) == in_the_run


@pytest.mark.parametrize(
    ("name", "vendor", "model"),
    [("claude-code", "anthropic", "claude-sonnet-5"), ("codex", "openai", "gpt-5.6-sol")],
)
def test_the_stock_agent_asks_its_provider_as_it_did_in_the_run(
    bench, provider, name, vendor, model, tmp_path
):
    provider.pose(vendor)
    routes = {"strong": direct(provider, vendor, model, agent=AGENTS[name][0])}
    bench.spec(TASKS[2:3], environment="local", routes=routes, agent=None, ceiling_usd=90, **NO_ROUTER)
    in_the_run = measured(bench)
    key = os.environ["PROVIDER_KEY"]
    assert started_by_its_script(name, bench, tmp_path, PROVIDER_KEY=key) == in_the_run
    assert key in str(provider.seen[-1].headers)
