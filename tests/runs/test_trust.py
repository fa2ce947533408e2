"""A spec's own commands run only once trusted."""

import os
import pty
import shutil
import subprocess

import pytest
import yaml

from benchgate import api
from benchgate.errors import BadInput
from benchgate.operations.specs import load
from benchgate.runs import trust
from benchgate.runs.folder import Run
from support.bench import COMMAND, ROOT, cli


@pytest.fixture(autouse=True)
def nothing_is_trusted(tmp_path, monkeypatch):
    monkeypatch.delenv(trust.VARIABLE)
    monkeypatch.setenv("BENCHGATE_HOME", str(tmp_path / "home"))


@pytest.fixture
def ran(bench):
    """A spec whose `harbor.command` leaves a mark and fails. Calling this takes the mark away."""
    mark = bench.folder / "ran"
    bench.spec(harbor={"command": ["sh", "-c", 'touch "$0"; exit 1', str(mark)]})

    def take_mark():
        was_there = mark.exists()
        mark.unlink(missing_ok=True)
        return was_there

    return take_mark


def in_terminal(answer, *args):
    ours, theirs = pty.openpty()
    with os.fdopen(ours, "w") as keyboard, os.fdopen(theirs) as terminal:
        print(answer, file=keyboard, flush=True)
        return subprocess.run([*COMMAND, *args], stdin=terminal, capture_output=True, text=True).stderr


@pytest.mark.parametrize(
    "words",
    [
        "plan SPEC",
        "run SPEC --approve 123456",
        "run SPEC --detach",
        "doctor SPEC",
        "serve --sweep SPEC",
        "aws policy SPEC",
        "approve --standing SPEC 123456 --runs 1 --total 9 --until 2099-01-01",
    ],
)
def test_no_command_runs_an_untrusted_one_whatever_a_pipe_says(bench, ran, words):
    result = cli(*(bench.path if word == "SPEC" else word for word in words.split()), stdin="yes\n")
    assert (result.code, ran()) == (2, False)
    assert "harbor.command: sh -c 'touch" in result.err
    assert "--trust-commands" in result.err


def test_the_flag_holds_for_one_command(bench, ran):
    cli("plan", bench.path, "--trust-commands")
    assert ran()
    cli("plan", bench.path)
    assert not ran()


def test_a_yes_is_remembered_for_that_exact_command_and_a_no_is_not(bench, ran):
    assert "Trust these exact commands" in in_terminal("no", "plan", bench.path)
    assert not ran()
    in_terminal("yes", "plan", bench.path)
    assert ran()
    cli("plan", bench.path)
    assert ran()
    bench.path.write_text(bench.path.read_text().replace("exit 1", "exit 2"))
    cli("plan", bench.path)
    assert not ran()


def test_the_python_api_needs_the_same_trust(bench, ran):
    for call in (lambda: api.plan(bench.path), lambda: api.run(bench.path, approve="123456")):
        with pytest.raises(trust.Untrusted):
            call()
    assert not ran()
    with pytest.raises(BadInput, match="does not run"):
        api.plan(bench.path, trust_commands=True)
    assert ran()


def test_only_the_users_own_run_is_resumed_without_a_question(bench, ran):
    run = Run(shutil.copytree(ROOT / "tests/stored/format-1", bench.output / "sent-by-mail"))
    shutil.copy(bench.path, run.spec)
    assert "--trust-commands" in cli("resume", run.folder).err
    assert not ran()
    run.register()
    result = cli("resume", run.folder)
    assert ran(), result.err


@pytest.mark.parametrize(
    ("spec", "shown"),
    [
        (
            {
                "workload": "top50",
                "checkout": "/clone",
                "model": "a/b",
                "endpoint": "standard",
                "intent": "private",
            },
            ["checkout: make -C /clone"],
        ),
        (
            {
                "workload": "matrix",
                "benchmarks": "questions.csv",
                "ceiling_usd": 1,
                "endpoint": {"launch": "local", "command": "bro \x1b[2K"},
                "cells": {"a": {"backend": "sandbox", "sandbox": {"command": "uvx harbor"}}},
            },
            [r"endpoint.command: bro '\x1b[2K'", "cells.a.sandbox.command: uvx harbor"],
        ),
    ],
    ids=["top50", "matrix"],
)
def test_every_workloads_commands_are_found_and_shown_as_they_are(tmp_path, spec, shown):
    (path := tmp_path / "spec.yaml").write_text(yaml.safe_dump(spec))
    assert [str(command) for command in trust.commands_in(load(path))] == shown
