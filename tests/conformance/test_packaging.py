"""What a user installs, as opposed to the checkout."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import yaml

from benchgate.errors import BadInput
from benchgate.harbor import launcher
from benchgate.operations.demo import write as write_demo_spec
from benchgate.simulator import tasks
from benchgate.util import trees
from support.bench import ROOT
from support.configs import repository
from support.served import serving


@pytest.fixture
def checkout(tmp_path):
    listed = subprocess.check_output(["git", "ls-files", "-co", "--exclude-standard"], cwd=ROOT, text=True)
    for name in listed.splitlines():
        (copy := tmp_path / "checkout" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, copy, follow_symlinks=False)
    return tmp_path / "checkout"


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_benchgate_runs_the_demo_from_another_folder(tmp_path, checkout, source):
    repository(checkout, {}, "v1")
    package = f"git+{checkout.as_uri()}"
    if source == "wheel":  # uv builds the wheel from the sdist
        subprocess.run(
            ["uv", "build", "-q", "--python", sys.executable, "--out-dir", tmp_path / "dist", checkout],
            check=True,
        )
        (package,) = (tmp_path / "dist").glob("*.whl")
    subprocess.run(["uv", "venv", "-q", "--python", sys.executable, tmp_path / "venv"], check=True)
    install = [
        "uv",
        "pip",
        "install",
        "-q",
        "--python",
        tmp_path / "venv",
        "-c",
        ROOT / "constraints.txt",
        package,
    ]
    subprocess.run(install, check=True)
    shutil.rmtree(checkout)
    (elsewhere := tmp_path / "elsewhere").mkdir()
    env = {
        name: value
        for name, value in os.environ.items()
        if name not in ("PREFECT_API_URL", "PYTHONPATH", "PYTHONDONTWRITEBYTECODE")
    }

    demo = [tmp_path / "venv/bin/benchgate", "demo", "--json", "--sandbox", "local"]
    demo += ["--quick"] if source == "wheel" else []
    done = subprocess.run(
        demo,
        cwd=elsewhere,
        env=env | {"BENCHGATE_HOME": str(tmp_path / "home")},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )

    assert done.returncode == 0 and "the real BitRouter" in done.stderr, done.stderr
    report = json.loads(done.stdout)
    passed = [route["trials"]["passed"] for route in report["routes"]]
    assert passed == ([11, 11] if "--quick" in demo else [35, 37])
    assert "--quick" in demo or report["recommendation"]["action"] == "ship"
    subprocess.run([tmp_path / "venv/bin/benchgate", "examples", elsewhere / "tutorial"], check=True)
    assert (elsewhere / "tutorial/sums.csv").read_text() == (ROOT / "examples/sums.csv").read_text()
    if source == "wheel":  # with the checkout gone, a worker can only have the flow from the wheel
        with serving(
            tmp_path / "home", [tmp_path / "venv/bin/benchgate"], PYTHONPATH="", PYTHONDONTWRITEBYTECODE=""
        ) as served:
            assert "24 trials" in served.asked(
                served.create("run", {"spec": str(elsewhere / "runs/benchgate-demo.yaml")})
            )


def test_the_demos_spec_runs_in_docker(bench, prefect, warm_harbor):
    path, said = write_demo_spec(bench.folder, "docker", quick=True)
    chosen = None if os.environ.get("EVERY_STEP") else [task.name for task in tasks.TASKS[2:4]]
    ours = {"tasks": chosen, "harbor": {"command": warm_harbor}}
    bench.write("spec.yaml", trees.merge(yaml.safe_load(path.read_text()), ours))

    result = bench.run()

    assert result.code == 0 and "Sandbox: Docker." in said, result.err
    assert [route["trials"]["passed"] for route in result.json["routes"]] == [2 if chosen else 11] * 2


def test_the_build_fails_when_a_link_is_not_a_folder(checkout):
    (link := checkout / "src/benchgate/flows").unlink()
    link.write_text("../../flows")
    built = subprocess.run(
        ["uv", "build", "--python", sys.executable, checkout], capture_output=True, text=True
    )
    assert built.returncode and "src/benchgate/flows is not a folder" in built.stderr


def test_a_harbor_of_another_release_is_refused(bench):
    (old := bench.folder / "harbor").write_text("#!/bin/sh\necho 0.23.0\n")
    old.chmod(0o755)
    bench.spec(tasks.TASKS[:1], harbor={"command": "./harbor"})
    with pytest.raises(BadInput, match=r"Harbor 0\.23\.0 is not supported"):
        bench.plan()


def test_the_local_environment_works_for_a_user_who_is_not_root():
    """Root drops its rights after Python has started, since another user may be unable to read it."""
    drop = "import os; os.geteuid() or (os.setgroups([]), os.setgid(65534), os.setuid(65534))"
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        (folder := Path(name)).chmod(0o777)
        (folder / "given").mkdir()
        (folder / "given/file").write_text("hello")
        script = f"""
import asyncio, concurrent.futures.thread, encodings.idna, gzip, pathlib, tarfile, pwd, grp
from harbor.models.task.config import EnvironmentConfig
from harbor.models.trial.paths import TrialPaths
from benchgate_local import LocalEnvironment
here = pathlib.Path("none")
sandbox = LocalEnvironment(here, "t", "s", TrialPaths(here), EnvironmentConfig())
async def main():
    {drop}
    await sandbox.start(False)
    await sandbox.upload_dir("given", "/data")
    await sandbox.exec("tmux new -d 'cp /data/file /logs/agent; tmux wait -S x; sleep 9'; tmux wait x")
    result = await sandbox.exec("ln -s /data/file /logs/agent/link; touch /usr/x || ls /home")
    await sandbox.download_dir("/logs/agent", "taken")
    await sandbox.stop(True)
    print(os.geteuid(), result.return_code)
asyncio.run(main())
"""
        done = subprocess.run(
            [sys.executable, "-c", script],
            env=os.environ | launcher.environment(launcher.find(None)),
            cwd=folder,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode == 0, done.stderr
        user, status = map(int, done.stdout.split())
        assert user != 0 and status != 0
        assert {path.name: path.read_text() for path in (folder / "taken").iterdir()} == {"file": "hello"}
