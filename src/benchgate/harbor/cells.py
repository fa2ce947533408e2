"""Resolve one dataset with one agent into a cell of the plan, changing nothing."""

import glob
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from benchgate.audit import checklist
from benchgate.errors import BadInput, Problems, suggest
from benchgate.harbor import (
    agent_mount,
    agent_packages,
    agents,
    datasets,
    hosting,
    inputs,
    jobconfig,
    launcher,
    lifetimes,
    mined_tasks,
    remote,
    reward_keys,
    sandbox,
)
from benchgate.harbor import spec as harbor_spec
from benchgate.harbor.datasets import Found
from benchgate.harbor.spec import Dataset, JobSpec, Tasks
from benchgate.harbor.terms import Address, Agent, Benchmark, Cell, Launcher, Smoke, Task
from benchgate.simulator import tasks as demo_tasks
from benchgate.util import files, secrets, trees
from benchgate.util.files import Json
from benchgate.util.markup import some


@dataclass
class CellInspection:
    cell: Cell
    tasks: list[Found]
    sandbox: str
    diff: list[str]
    """What we change in a benchmark's own job config."""
    warnings: list[str]


def inspect(
    spec: JobSpec,
    dataset: Dataset,
    wanted: harbor_spec.Agent,
    harbor: Launcher,
    needs: agents.Needs | None = None,
) -> CellInspection:
    needs = needs or agents.Needs()
    problems, warnings = Problems(), list[str]()
    base: Json = {}
    if dataset.job_config:
        base, warnings = jobconfig.read(dataset.job_config, harbor, dataset.spec_folder)
    draft = jobconfig.draft(base, spec, wanted, benchmark_owned=bool(dataset.job_config))
    config, environment, tasks = draft.config, draft.environment, list[Found]()
    with problems.collecting():
        config, tasks, eligible = _with_tasks(spec, dataset, config, environment, harbor)
        _check_hosting(spec, dataset, draft, tasks, eligible)
    smoke, checked = _smoke(spec.smoke, tasks, environment), "unchecked"
    with problems.collecting():
        checked = _check_sandbox(environment, tasks, smoke.image, harbor)
        mined_tasks.check(environment, tasks)
    with problems.collecting():
        agent = _pinned(agents.describe(draft.agent, harbor, needs), environment, smoke.image)
        agent = agent.model_copy(update={"supply": _supply(spec, draft, agent, tasks)})
        if environment == "local":
            if agent.name == "terminus-2":  # or it would try to install asciinema
                config["agents"][0]["kwargs"].setdefault("record_terminal_session", False)
            warnings += _check_local_network(config, agent, tasks)
        config["agents"] = [agents.wire_up(config["agents"][0], agent, needs, [task.name for task in tasks])]
        address = mined_tasks.relayed(_meter_address(spec, agent, environment, config), spec, agent, tasks)
    with problems.collecting():
        paid = remote.bounded(environment, config, {task.name: task.settings for task in tasks})
        config, warnings = paid.config, warnings + paid.warnings
        checked += f". {paid.lifetime}" if paid.lifetime else ""
    with problems.collecting():
        variables = _host_variables(spec, tasks, config)
    with problems.collecting():
        contents = inputs.digests(config)
    problems.check()

    listed = [Task(name=task.name, digest=task.digest) for task in tasks]
    name = datasets.label(config)
    revision = files.digest([task.model_dump() for task in listed])[:12]
    rules = checklist.load(spec.rules, config) if spec.intent == "official" else None
    cell = Cell(
        name=f"{name} with {agent.name}",
        benchmark=Benchmark(name=name, revision=revision, tasks=listed),
        agent=agent,
        environment=environment,
        attempts=config.get("n_attempts", 1),
        concurrency=config.get("n_concurrent_trials", jobconfig.DEFAULT_CONCURRENCY),
        concurrency_source=draft.concurrency_source,
        config=config,
        inputs=contents or None,
        host_variables=variables,
        address=address,
        smoke=smoke,
        sandboxes_per_trial=paid.per_trial,
        rules=rules.model_dump(mode="json") if rules else None,
    )
    diff = trees.difference(base, config, most=16) if dataset.job_config else []
    return CellInspection(cell, tasks, checked, diff, [*warnings, *_warnings(spec, tasks, environment)])


def _with_tasks(
    spec: JobSpec, dataset: Dataset, config: Json, environment: str, harbor: Launcher
) -> tuple[Json, list[Found], list[Found]]:
    """Add the dataset to the config, narrowed to the tasks that the spec chooses.
    Also returns those tasks, and all that its sample could have drawn.
    """
    if dataset.bundled:
        dataset = Dataset(path=demo_tasks.dataset(image=dataset.image, needs_image=environment != "local"))
    if not dataset.job_config:
        config = config | datasets.source(dataset)
    tasks = eligible = datasets.listing(config, harbor, variables=spec.harbor.env)
    if spec.tasks or any(item.get("n_tasks") for item in config.get("datasets") or []):
        chosen = spec.tasks or Tasks()
        eligible = datasets.select(tasks, chosen.model_copy(update={"sample": None}))
        tasks = datasets.select(tasks, chosen)
        config = datasets.narrowed(config, [task.name for task in tasks])
    return config, tasks, eligible


def _check_hosting(
    spec: JobSpec, dataset: Dataset, draft: jobconfig.Draft, tasks: list[Found], eligible: list[Found]
) -> None:
    """Refuse tasks that cannot run. The remedy leaves out all that a sample could draw in their place."""
    capacity = hosting.capacity_of(draft.environment, eligible)
    calls_out = agents.calls_from_sandbox(draft.agent.name)
    if not hosting.unhostable(tasks, capacity, draft.config, calls_out=calls_out):
        return
    by_need = hosting.unhostable(eligible, capacity, draft.config, calls_out=calls_out)
    chosen = spec.tasks or Tasks()
    names = sorted({glob.escape(name) for names in by_need.values() for name in names})
    fewer = chosen.model_dump(exclude_defaults=True) | {"exclude": [*chosen.exclude, *names]}
    if chosen.sample:
        fewer["sample"] = max(min(chosen.sample, len(eligible) - len(names)), 1)
    remedy: Json = {"tasks": fewer}
    if dataset.job_config and "tasks" not in spec.deviations:
        remedy["deviations"] = [*spec.deviations, "tasks"]
    raise hosting.refusal(capacity, by_need, remedy if len(names) < len(eligible) else None)


def _supply(
    spec: JobSpec, draft: jobconfig.Draft, agent: Agent, tasks: list[Found]
) -> Literal["required", "preferred"] | None:
    """Decide whether benchgate fetches the agent for the sandboxes. An official run keeps Harbor's way."""
    environment = draft.environment
    if not agent.in_sandbox or draft.config["agents"][0]["kwargs"].get("skip_install"):
        return None
    executable = agent_packages.EXECUTABLES.get(agent.name)
    images = dict.fromkeys(task.image for task in tasks)
    if executable and all(
        sandbox.installed_version(executable, environment, image) == agent.version for image in images
    ):
        return None
    network = trees.dig(draft.config, "environment", "kwargs", "network")
    is_cut_off = environment == "local" and network != "host"
    offline = [
        task.name for task in tasks if is_cut_off or _starts_offline(task) or mined_tasks.image_of(task)
    ]
    can_supply = environment in agent_mount.ENVIRONMENTS and agent_packages.is_packaged(agent)
    if can_supply and draft.agent.install == "once" and spec.intent != "official":
        return "required" if offline else "preferred"
    if offline and spec.intent != "official" and environment != "local":
        raise BadInput(
            f"Harbor cannot install {agent.name} on tasks that have no internet: {some(offline)}. "
            "Put it in their images and say `agent.kwargs.skip_install: true`, "
            "or leave them out with `tasks.exclude`."
        )
    return None


def _starts_offline(task: Found) -> bool:
    environment = task.settings.get("environment") or {}
    return environment.get("network_mode", "public") != "public" or environment.get("allow_internet") is False


def _meter_address(spec: JobSpec, agent: Agent, environment: str, config: Json) -> Address:
    address = sandbox.address(agent, environment, spec.meter)
    if address and spec.meter:
        options = config["environment"].get("kwargs") or {}
        afar = agent.in_sandbox and lifetimes.is_remote(environment, options)
        remote.check_meter(address.listen, address.host, address.url, remote=afar)
    if not address and (spec.metering == "meter" or not spec.endpoint.url):
        raise BadInput(
            f"{agent.name} calls its model from a {environment} sandbox, which cannot reach this machine. "
            "Give an address that it can reach as `meter.listen` or `meter.url`, "
            "or use a router that it can reach, with `metering: direct`."
        )
    return address or sandbox.LOOPBACK


def _warnings(spec: JobSpec, tasks: list[Found], environment: str) -> Iterator[str]:
    if environment == "ec2" and not spec.harbor.ec2:
        yield (
            "Without `harbor.ec2`, benchgate checks no account, network or quota for the sandboxes, "
            "opens no rule for them, and leaves those that a kill orphans to end themselves."
        )
    yield from reward_keys.warnings(tasks, spec.reward)


def _smoke(spec: harbor_spec.Smoke, tasks: list[Found], environment: str) -> Smoke:
    smoke = Smoke(**spec.model_dump())
    if environment == "local":
        smoke.image = None
    elif not smoke.image:
        smoke.image = next((task.image for task in tasks if task.image), None)
        if not smoke.image:
            smoke.environment_of = next((task.name for task in tasks if task.has_dockerfile), None)
    smoke.offline = any(map(_starts_offline, tasks)) or None
    return smoke


def _check_sandbox(environment: str, tasks: list[Found], image: str | None, harbor: Launcher) -> str:
    if environment == "local":
        if unfit := [task.name for task in tasks if task.image or task.has_dockerfile]:
            raise BadInput(
                f"`environment: local` has no images, which these tasks need: {some(unfit)}. Use `docker`."
            )
        return sandbox.check_local()
    if environment == "docker":
        if unfit := [task.name for task in tasks if not task.image and not task.has_dockerfile]:
            raise BadInput(
                "These tasks have neither an image nor a Dockerfile: "
                f"{some(unfit)}. Use `environment: local` for them."
            )
        return sandbox.check_docker(image)
    if ":" not in environment and environment not in (
        listed := launcher.ask(harbor, "environment", "list", "--json")
    ):
        raise BadInput(
            f"Harbor has no environment called `{environment}`.{suggest(environment, [*listed, 'local'])}"
        )
    return "starting one may cost money, so the plan starts none"


def _check_local_network(config: Json, agent: Agent, tasks: list[Found]) -> list[str]:
    """Refuse what would fail without the internet, and return any warning."""
    network = trees.dig(config, "environment", "kwargs", "network")
    if network == "host":
        return ["With `network: host`, tasks reach all that this machine can, Prefect's API included."]
    if network is not None:
        raise BadInput("`harbor.config.environment.kwargs.network` is either `host` or left out.")
    remedy = "Use `docker`, or say `harbor: {config: {environment: {kwargs: {network: host}}}}`."
    if online := [task.name for task in tasks if _needs_internet(task)]:
        raise BadInput(
            f"`environment: local` has no internet, which these tasks need: {some(online)}. {remedy}"
        )
    executable = agent_packages.EXECUTABLES.get(agent.name)
    if executable and not agent.supply and not sandbox.installed_version(executable, "local", None):
        return [f"{agent.name} is not under /usr, and `local` has no internet to install it from. {remedy}"]
    return []


def _needs_internet(task: Found) -> bool:
    """Say whether a task needs the internet.

    It says so, or its verifier installs packages, and so would give every route a zero.
    """
    asks = (("network_mode", "public"), ("allow_internet", True))  # in so many words, not by default
    if any((place[-1], value) in asks for place, value in trees.leaves(task.settings)):
        return True
    scripts = task.path.glob("**/tests/test.sh") if task.path else ()
    installs = r"(?m)^[^#\n]*\b(?:(?:pip3?|npm|apt|apt-get) install|uvx|(?:curl|wget) [^\n]*https://)"
    return any(re.search(installs, script.read_text(errors="replace")) for script in scripts)


def _pinned(agent: Agent, environment: str, image: str | None) -> Agent:
    executable = agent_packages.EXECUTABLES.get(agent.name)
    version = agent.version or (executable and sandbox.installed_version(executable, environment, image))
    if not version:
        raise BadInput(
            f"Harbor would install whichever {agent.name} is newest at each trial. "
            f"Pin one: `agent: {{name: {agent.name}, version: X.Y.Z}}`."
        )
    return agent.model_copy(update={"version": version})


def _host_variables(spec: JobSpec, tasks: list[Found], config: Json) -> list[str]:
    """Return the variables of this machine that a task, the config or the spec asks Harbor to get."""
    required = dict.fromkeys(spec.harbor.env, True)
    texts = (value for _, value in trees.leaves(config) if isinstance(value, str))
    required |= {match[1]: match[2] is None for text in texts for match in secrets.VARIABLE.finditer(text)}
    required |= {name: needed for task in tasks for name, needed in task.variables.items()}
    for ours in (agents.URL, agents.NO_PROXY):
        required.pop(ours, None)
    if missing := [name for name, needed in required.items() if needed and name not in os.environ]:
        raise BadInput(
            f"The tasks or Harbor's settings need these variables, which are not set: {', '.join(missing)}."
        )
    return sorted(name for name in required if name in os.environ)
