"""What a first run meets on a user's own machine: remote datasets, rootless Docker and Prefect Cloud."""

import json
import os
import subprocess
import sys

import psutil
import pytest

from benchgate.benchmark import smoke
from benchgate.errors import BadInput
from benchgate.harbor import datasets, launcher, sandbox
from benchgate.harbor.terms import Launcher
from benchgate.simulator import tasks
from benchgate.util import files
from support.configs import git_daemon, repository
from support.provider import until


@pytest.fixture
def served_tasks(tmp_path):
    """The URL of a repository with two tasks, and its commit."""
    folder = tmp_path / "git/org/bench.git"
    for task in tasks.TASKS[:2]:
        tasks.write(folder / "suite" / task.name, task, image=None)
    commit = repository(
        folder, {f"suite/{task.name}/environment/.keep": "" for task in tasks.TASKS[:2]}, "v1"
    )
    with git_daemon(tmp_path / "git") as url:
        yield f"{url}/org/bench.git", commit


def test_a_remote_dataset_is_in_harbors_cache_before_any_job(served_tasks, warm_harbor, tmp_path):
    url, commit = served_tasks
    harbor = Launcher(command=warm_harbor or [], source="", version="")
    listed = [
        {"name": task.name, "git_url": url, "git_commit_id": commit, "path": f"suite/{task.name}"}
        for task in tasks.TASKS[:2]
    ]
    registry = tmp_path / "registry.json"
    registry.write_text(json.dumps([{"name": "bench", "version": "1.0", "description": "", "tasks": listed}]))
    sources = {
        "repo": {"repo": f"{url}@v1", "path": "suite"},
        "registry": {"name": "bench", "version": "1.0", "registry_path": str(registry)},
    }
    for name, source in sources.items():
        datasets.fill_cache({"datasets": [source | {"download_dir": str(tmp_path / name)}]}, harbor, [])
    cached = [
        sorted(p.relative_to(tmp_path / name) for p in (tmp_path / name).rglob("task.toml"))
        for name in sources
    ]
    assert len(cached[0]) == 2 and cached[0] == cached[1]


def test_a_private_dataset_gets_the_variables_that_the_spec_allows(served_tasks, monkeypatch):
    """Git finds this repository only through a setting that it is handed."""
    url, _ = served_tasks
    settings = {
        "GIT_CONFIG_COUNT": "1",
        "GIT_CONFIG_KEY_0": f"url.{url}.insteadOf",
        "GIT_CONFIG_VALUE_0": url.replace("bench", "private"),
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    config = {"datasets": [{"repo": settings["GIT_CONFIG_VALUE_0"], "path": "suite"}]}
    harbor = launcher.find(None)
    with pytest.raises(BadInput, match=r"list its variables under `harbor\.env`"):
        datasets.listing(config, harbor)
    assert len(datasets.listing(config, harbor, variables=settings)) == 2


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has rootless Docker")
def test_rootless_docker_is_not_taken_for_docker_desktop(tmp_path, monkeypatch):
    def no_bridge(*_):
        raise OSError

    monkeypatch.setattr(sandbox.fcntl, "ioctl", no_bridge)
    monkeypatch.setenv("PATH", str(tmp_path))
    (docker := tmp_path / "docker").write_text(
        "#!/bin/sh\necho '[name=seccomp,profile=builtin name=cgroupns]'\n"
    )
    docker.chmod(0o755)
    assert sandbox.from_docker().host == "host.docker.internal"
    docker.write_text("#!/bin/sh\necho '[name=seccomp,profile=builtin name=rootless name=cgroupns]'\n")
    with pytest.raises(BadInput, match="This Docker is rootless"):
        sandbox.from_docker()


def test_a_prefect_cloud_login_is_followed_with_clouds_own_links(tmp_path, monkeypatch):
    """Only settings are read. Nothing is sent to this address."""
    api = "https://api.prefect.cloud/api/accounts/a/workspaces/w"
    profile = f'active = "work"\n[profiles.work]\nPREFECT_API_URL = "{api}"\nPREFECT_API_KEY = "pnu_x"\n'
    (tmp_path / "profiles.toml").write_text(profile)
    monkeypatch.setenv("PREFECT_PROFILES_PATH", str(tmp_path / "profiles.toml"))
    monkeypatch.setenv("BENCHGATE_HOME", str(tmp_path))
    monkeypatch.delenv("PREFECT_API_URL", raising=False)
    code = (
        "from benchgate.infra.prefect import server; server.connect()\n"
        "from benchgate.infra.prefect import flow_runs; from prefect.settings import get_current_settings\n"
        "print(flow_runs.ui_link('runs'), get_current_settings().api.key.get_secret_value())"
    )
    said = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert said.split() == ["https://app.prefect.cloud/account/a/workspace/w/runs", "pnu_x"]


def test_a_sigterm_to_harbor_cancels_its_trials_as_ctrl_c_does(bench, prefect):
    bench.spec()
    bench.provider.hold_after(0)
    process = bench.start_run()
    until(lambda: bench.provider.trial_requests)
    harbors = [
        p for p in psutil.Process(process.pid).children() if "benchgate_harbor" in " ".join(p.cmdline())
    ]
    harbors[0].terminate()

    result = bench.finish(process)

    assert result.code == 1 and "Harbor exited with 130 before strong was done" in result.err
    assert result.json["routes"][0]["trials"]["finished"] == 0


def test_a_remote_dataset_that_has_only_dockerfiles_is_smoked_in_a_tasks_own_image(
    bench, tmp_path, monkeypatch
):
    folder = tmp_path / "git/org/built.git"
    tasks.write(folder / "tasks/one", tasks.TASKS[0], dockerfile="FROM its-own-base\n")
    repository(folder, {}, "v1")
    monkeypatch.setattr(sandbox, "check_docker", lambda image: "unchecked")
    with git_daemon(tmp_path / "git") as url:
        bench.spec([], dataset={"repo": f"{url}/org/built.git@v1"}, environment="docker")
        terms = bench.plan().terms
        smoke.config(terms.cells[0], terms.harbor, tmp_path / "smoke")
    assert (tmp_path / "smoke/smoke/environment/Dockerfile").read_text() == "FROM its-own-base\n"
    assert "docker_image" not in (tmp_path / "smoke/smoke/task.toml").read_text()


@pytest.mark.usefixtures("prefect")
def test_a_run_stops_when_dockers_own_disk_is_full(bench, tmp_path):
    """/proc has no free bytes, so it stands for a full disk."""
    docker = tmp_path / "bin/docker"
    files.write_text(docker, """#!/bin/sh\n[ "$1" != info ] || echo '{"DockerRootDir": "/proc"}'\n""")
    docker.chmod(0o755)
    bench.spec(environment="docker")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", f"{docker.parent}:{os.environ['PATH']}")
        result = bench.run()
    assert "The disk that holds /proc is nearly full" in result.err
    assert not bench.provider.trial_requests
