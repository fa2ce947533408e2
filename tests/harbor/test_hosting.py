"""A task that its environment cannot host is refused in the plan, with a way to leave it out."""

import ast
from pathlib import Path

import pytest
from harbor.environments import factory
from harbor.environments.docker.docker import DockerEnvironment

from benchgate.errors import BadInput
from benchgate.harbor import datasets, hosting, sandbox
from benchgate.simulator import tasks
from support.agents import apply_remedy

THREE = tasks.TASKS[:3]


def needing(bench, setting, **changes):
    """A spec of three tasks, of which the second has this in its `[environment]`."""
    bench.spec(THREE, **changes)
    path = bench.folder / "tasks" / THREE[1].name / "task.toml"
    head, _, rest = path.read_text().partition("[environment]\n")
    path.write_text(f"{head}\n[environment]\n{setting}\n{rest}")


@pytest.mark.parametrize(
    ("setting", "lack"),
    [
        ("gpus = 1", "a GPU"),
        ("cpus = 4096", "CPUs"),
        ("memory_mb = 99999999", "memory"),
        ('memory = "99999G"', "memory"),
    ],
)
@pytest.mark.parametrize("chosen", [None, {"sample": 3}])
def test_the_remedy_for_a_task_that_cannot_be_hosted_plans_the_others(bench, setting, lack, chosen):
    needing(bench, setting, tasks=chosen)
    with pytest.raises(BadInput, match=f"{THREE[1].name}, for lack of {lack}") as refusal:
        bench.plan()
    assert apply_remedy(refusal.value.problems[0], bench.path) == 1
    assert {task.name for task in bench.plan().terms.cells[0].benchmark.tasks} == {
        THREE[0].name,
        THREE[2].name,
    }


def test_an_override_of_a_tasks_resources_counts(bench):
    needing(bench, "cpus = 4096", harbor={"config": {"environment": {"override_cpus": 1}}})
    assert bench.plan().trials == 3


@pytest.mark.parametrize(
    ("environment", "calls_out", "lacks"),
    [
        ("local", False, ["a sandbox with no network"]),
        ("ec2", False, []),
        ("ec2", True, ["an allow-list of hosts"]),
        ("modal", True, []),
    ],
)
def test_a_task_with_no_network_needs_a_way_to_the_meter_if_its_agent_calls_out(
    tmp_path, environment, calls_out, lacks
):
    tasks.write(tmp_path / "offline", THREE[0], offline=True)
    found = datasets.listing({"datasets": [{"path": str(tmp_path)}]}, None)
    capacity = hosting.capacity_of(environment, found)
    assert list(hosting.unhostable(found, capacity, {"environment": {}}, calls_out=calls_out)) == lacks


def test_a_docker_that_reaches_no_registry_enforces_no_network_rule(tmp_path, monkeypatch):
    docker = tmp_path / "docker"
    docker.write_text('#!/bin/sh\ncase "$1" in info) echo {};; buildx) ;; *) exit 1;; esac\n')
    docker.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    tasks.write(tmp_path / "tasks/offline", THREE[0], offline=True)
    found = datasets.listing({"datasets": [{"path": str(tmp_path / "tasks")}]}, None)
    assert hosting.capacity_of("docker", found).why_no_rules == "it reaches no image registry"
    assert sandbox.docker_folder() is None


def abilities(entry):
    """What an environment's source ever gives as its capabilities."""
    path = Path(factory.__file__).parents[2] / entry.module.replace(".", "/")
    sources = path.glob("*.py") if path.is_dir() else [path.with_suffix(".py")]
    calls = [
        node
        for source in sources
        for node in ast.walk(ast.parse(source.read_text()))
        if isinstance(node, ast.Call)
    ]
    given = [
        word
        for call in calls
        if ast.unparse(call.func) == "EnvironmentCapabilities"
        for word in call.keywords
    ]
    return {word.arg for word in given if ast.unparse(word.value) != "False"}


@pytest.mark.parametrize(
    ("ability", "ours"),
    [
        ("gpus", hosting.WITH_GPUS),
        ("disable_internet", hosting.WITH_NO_NETWORK),
        ("network_allowlist", hosting.WITH_ALLOWLIST),
    ],
)
def test_our_table_of_environments_is_that_of_the_installed_harbor(ability, ours):
    theirs = {
        kind.value for kind, entry in factory._ENVIRONMENT_REGISTRY.items() if ability in abilities(entry)
    }
    assert set(ours.split()) == theirs - {"docker"}


def test_the_image_that_we_look_for_is_the_one_that_harbor_pulls():
    assert hosting.NETWORK_IMAGE == DockerEnvironment._EGRESS_CONTROL_KERNEL_PROBE_IMAGE


@pytest.mark.usefixtures("prefect", "warmed")
def test_when_harbor_dies_the_message_has_the_cause(bench):
    """An environment of the user's own is taken to host anything, and this one has no GPU."""
    own = "benchgate_local:LocalEnvironment"
    needing(bench, "gpus = 1", environment=own, meter={"listen": "127.0.0.1"}, concurrency=1)
    result = bench.run()
    assert result.code == 1
    assert "Task requires 1 GPU(s)" in " ".join(result.err.split())
