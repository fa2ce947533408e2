"""A folder with tasks and a spec in it, and the real command line to run on them."""

import atexit
import json
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import yaml

from benchgate.benchmark import planning
from benchgate.errors import BadInput
from benchgate.harbor import launcher, sandbox
from benchgate.meter import ledger
from benchgate.operations.specs import load
from benchgate.results import harbor_jobs
from benchgate.runs import registry
from benchgate.simulator import tasks
from benchgate.util import files, processes
from support.provider import RATES, until

ROOT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "benchgate"]
LIMITS = {"context_tokens": 32_000, "max_output_tokens": 2_000}
PRICES = {name: rates.model_dump(exclude={"above_tokens"}) | LIMITS for name, rates in RATES.items()}


def use_installed_compose():
    """Point Docker at the Compose that the conformance set-up installs on a machine that lacks one."""
    if (folder := files.cache() / "tools" / "docker-config").is_dir():
        os.environ["DOCKER_CONFIG"] = str(folder)


@cache
def environment():
    try:
        sandbox.check_local()
    except BadInput:
        return "docker"
    return "local"


def router_config(url, protocols=("chat_completions", "responses", "messages")):
    """The demo's routing config, with a provider of the test's own."""
    config = yaml.safe_load((ROOT / "src/benchgate/simulator/bitrouter.yaml").read_text())
    config["providers"]["simulated"] |= {
        "api_base": f"{url}/v1",
        "api_key": "${PROVIDER_KEY}",
        "api_protocol": [{"*": list(protocols)}],
    }
    return config


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.out, self.err
        return json.loads(self.out)


@cache
def warm_command(program, **env):
    """The command of a program that has its imports behind it. None on macOS, where forking is not safe."""
    if sys.platform != "linux":
        return None
    folder = Path(tempfile.mkdtemp(dir="/tmp"))  # a socket's path must be short
    atexit.register(shutil.rmtree, folder)
    command = [sys.executable, "-P", Path(__file__).with_name("warm.py"), program, folder / "socket"]
    child = processes.Child(command, env=env, log=folder / "log", grace=0)
    atexit.register(child.stop)
    until(lambda: child.log.read_text())
    return [sys.executable, "-IS", str(Path(__file__).with_name("warm_client.py")), str(folder / "socket")]


def warm_harbor_command():
    return warm_command("harbor", **launcher.environment(launcher.find(None)))


def cli(*args, stdin="", cwd=None, env=None, cold=False):
    """Run a command. Unless it is `cold`, it is forked from a process that started with the same settings."""
    env = os.environ | (env or {})
    read_at_start = ("PYTHON", "LANG", "LC_", "TZ", *(["PREFECT_"] if env.get("PREFECT_API_URL") else []))
    settings = {name: env[name] for name in sorted(env) if name.startswith(read_at_start)}
    warm = None if cold or "--debug" in args else warm_command("benchgate", **settings)
    done = subprocess.run(
        [*(warm or COMMAND), *map(str, args)],
        input=stdin,
        cwd=cwd,
        env=env,
        capture_output=True,
        text=True,
        timeout=400,
    )
    assert "Traceback" not in done.stderr, done.stderr
    return Result(done.returncode, done.stdout, done.stderr)


class Bench:
    def __init__(self, folder, provider):
        self.folder, self.provider = folder, provider
        self.path = folder / "spec.yaml"
        self.output = folder / "runs"
        self.processes = []
        self.harbor = None
        """The command that specs name for Harbor. By default none, so that benchgate launches its own."""

    def write(self, name, data):
        files.write_text(path := self.folder / name, yaml.safe_dump(data, sort_keys=False))
        return path

    def spec(self, chosen=tasks.TASKS[2:4], image=None, timeout_sec=120, **changes):
        """By default the scripted provider plays the router too. A value of None removes a key."""
        image = image or (tasks.IMAGE if changes.get("environment", environment()) == "docker" else None)
        for task in chosen:
            tasks.write(self.folder / "tasks" / task.name, task, image=image, timeout_sec=timeout_sec)
        spec = {
            "intent": "private",
            "dataset": {"path": "./tasks"},
            "agent": {"name": "terminus-2", "kwargs": {"record_terminal_session": False}},
            "endpoint": {"url": self.provider.url, "records": str(self.provider.records)},
            "routing": {"declared": ["sim:large", "sim:small"]},
            "routes": {"strong": "@strong"},
            "environment": environment(),
            "prices": PRICES,
            "ceiling_usd": 2,
        } | changes
        if self.harbor:
            spec["harbor"] = {"command": self.harbor} | (spec.get("harbor") or {})
        return self.write("spec.yaml", {key: value for key, value in spec.items() if value is not None})

    def launched(self, config=None, **changes):
        """A spec for the real BitRouter, in front of the scripted provider."""
        self.write("bitrouter.yaml", config or router_config(self.provider.url))
        ours = {
            "endpoint": {"launch": "local"},
            "routing": {"config": "bitrouter.yaml", "template": False},
            "prices": None,
        }
        return self.spec(**ours | changes)

    def plan(self):
        return planning.plan(load(self.path), dry_run=False)

    def run(self, *args, **options):
        return cli("run", self.path, "--approve", self.plan().digest, "--json", *args, **options)

    def start(self, *args, **options):
        """Start a command. `finish` gives its result."""
        log = self.folder / f"process-{len(self.processes)}"
        with log.with_suffix(".out").open("w") as out, log.with_suffix(".err").open("w") as err:
            process = subprocess.Popen(
                [*COMMAND, *map(str, args)], stdout=out, stderr=err, **{"stdin": subprocess.DEVNULL} | options
            )
        process.log = log
        self.processes.append(process)
        return process

    def start_run(self):
        return self.start("run", self.path, "--approve", self.plan().digest, "--json")

    def finish(self, process):
        code = process.wait(300)
        return Result(
            code, process.log.with_suffix(".out").read_text(), process.log.with_suffix(".err").read_text()
        )

    def resume(self, *args):
        offer = cli("resume", self.last.folder, "--json", *args, cwd="/")
        return (
            cli("resume", self.last.folder, "--json", "--approve", offer.json["digest"], *args, cwd="/")
            if offer.code == 3
            else offer
        )

    def close(self):
        for process in self.processes:
            process.kill()
            process.wait()

    @property
    def last(self):
        return max(
            until(lambda: registry.under(self.output)),
            key=lambda run: files.read_json(run.folder / "state.json")["created_at"],
        )

    def question(self):
        return until(lambda: self.last.question())

    @property
    def calls(self):
        return ledger.read(self.last.ledger)

    def finished(self):
        """Each finished trial's folder, with a hash of all its bytes."""
        trials = self.last.jobs.glob("*/*/")
        return {trial: files.tree_digest(trial) for trial in trials if harbor_jobs.finished(trial)}


def copy_examples(folder, harbor):
    """Copy the examples as a user would. Those that run Harbor get this command for it."""
    shutil.copytree(ROOT / "examples", folder, ignore=shutil.ignore_patterns("runs"))
    for path in folder.glob("*.yaml") if harbor else ():
        if "dataset" in yaml.safe_load(text := path.read_text()):
            path.write_text(f"{text}harbor: {json.dumps({'command': harbor})}\n")
    return folder


def texts(plan):
    """The text of each of a plan's rows, by its label."""
    return {row.label: row.text for row in plan.rows}
