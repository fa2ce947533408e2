"""Children, signals and the run folder's locks."""

import os
import signal
import sys

import pytest

from benchgate.aws import journal
from benchgate.errors import BadInput
from benchgate.halt import StopSignal
from benchgate.runs import approval
from benchgate.runs.folder import Run
from benchgate.runs.registry import under
from benchgate.spec.aws import Authority
from benchgate.store.base import Busy
from benchgate.util import files, processes
from support.bench import cli
from support.provider import until

COUNTS_INTERRUPTS = """
import os, signal, time
signal.signal(signal.SIGINT, lambda *_: print("interrupted", flush=True))
print(sorted(os.environ), os.listdir(), "ready", flush=True)
time.sleep(60)
"""


def test_a_child_finds_no_stray_key_and_gets_one_interrupt_before_it_is_killed(tmp_path):
    child = processes.Child(
        [sys.executable, "-c", COUNTS_INTERRUPTS], env={"GIVEN": "1"}, log=tmp_path / "log", grace=1
    )
    until(lambda: "ready" in child.log.read_text())
    child.interrupt()
    until(lambda: "interrupted" in child.log.read_text())
    child.stop()
    said = child.log.read_text()
    assert (
        "GIVEN" in said and "HARBOR_TELEMETRY" in said and "PROVIDER_KEY" not in said and "[] ready" in said
    )
    assert said.count("interrupted") == 1 and child.poll() == -signal.SIGKILL


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_requests_a_stop_however_often_it_comes(number):
    before, stop_signal = signal.signal(number, signal.SIG_DFL), StopSignal()
    with stop_signal.on_signals():
        os.kill(os.getpid(), number)
        os.kill(os.getpid(), number)
        assert until(lambda: stop_signal.halt).exit_code == 130
    signal.signal(number, before)


def test_a_run_has_one_owner_and_a_dead_askers_question_is_dropped(tmp_path):
    (run := Run(tmp_path / "run")).update(state="running")
    files.write_json(run.question_file, {"suspended": False})
    files.write_text(tmp_path / "other/state.json", "[]")
    with run.owned():
        assert run.state()["state"] == "running"
        with pytest.raises(Busy), run.owned():
            pass
    assert run.state()["state"] == "crashed" and [found.id for found in under(tmp_path)] == ["run"]


def test_only_the_gate_makes_an_approval_and_a_newer_format_is_refused(tmp_path):
    with pytest.raises(TypeError, match="comes from the gate"):
        approval.Approval(Run(tmp_path), None, object())
    files.write_json(tmp_path / "file.json", {"format": files.FORMAT + 1})
    with pytest.raises(BadInput, match="Upgrade benchgate"):
        files.read_json(tmp_path / "file.json")


def test_status_points_to_what_a_run_may_have_left_in_aws(tmp_path):
    (run := Run(tmp_path / "run")).update(state="failed", reason="It broke.")
    entry = journal.intend(
        run, "instance", Authority(account="123456789012", region="us-east-2", profile="p")
    )
    shown = cli("status", run.folder).out
    assert "benchgate aws status run" in shown and "To continue" not in shown  # it was never approved
    journal.removed(run, entry, [])
    assert cli("status", run.folder, "--json").json["left_in_aws"] is False
