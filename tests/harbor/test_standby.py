"""The real Harbor, started during a smoke and given its job later."""

import os
from contextlib import closing

import psutil
import pytest

from benchgate.harbor import agents, launcher
from benchgate.harbor.standby import Harbors
from benchgate.harbor.terms import Agent
from support.provider import until

AGENT = Agent(name="codex", version="", protocol="responses", in_sandbox=True)


def standbys():
    return [child for child in psutil.Process().children() if "--standby" in child.cmdline()]


def variables(token, **more):
    return launcher.environment(launcher.find(None)) | agents.variables(AGENT, "http://h:1", token) | more


@pytest.fixture
def harbors(tmp_path, monkeypatch):
    """After a smoke, on a machine with two cores."""
    monkeypatch.setattr(os, "cpu_count", lambda: 2)
    with closing(Harbors(launcher.find(None), 1, ())) as made:
        made.start_smoke(["--version"], variables("the-smokes"), tmp_path / "smoke.log", AGENT).stop()
        yield made
    assert not standbys()


def output(child):
    until(lambda: child.poll() is not None)
    child.stop()
    return child.poll(), child.log.read_text().strip()


def test_a_standby_has_no_token_until_it_becomes_the_job(harbors, tmp_path):
    (waiting,) = standbys()
    assert agents.TOKEN not in waiting.environ()
    job = harbors.start_job(["--version"], variables("the-jobs"), tmp_path / "job.log")
    assert standbys() == [waiting]
    assert output(job) == (0, launcher.find(None).version)
    assert job.log == tmp_path / "job.log"


@pytest.mark.parametrize("mishap", ["killed", "other variables"])
def test_a_job_starts_its_own_harbor_if_the_standby_is_unfit(harbors, tmp_path, mishap):
    (waiting,) = standbys()
    if mishap == "killed":
        waiting.kill()
        until(lambda: waiting.status() == psutil.STATUS_ZOMBIE)
    more = {"HTTP_PROXY": "http://127.0.0.1:9"} if mishap == "other variables" else {}
    job = harbors.start_job(["--version"], variables("the-jobs", **more), tmp_path / "job.log")
    assert not waiting.is_running()
    assert output(job) == (0, launcher.find(None).version)


def test_no_route_gets_a_head_start_where_there_are_too_few_cores_for_all(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 3)
    with closing(Harbors(launcher.find(None), 2, ())) as made:
        made.start_smoke(["--version"], variables("the-smokes"), tmp_path / "smoke.log", AGENT).stop()
        assert not standbys()
