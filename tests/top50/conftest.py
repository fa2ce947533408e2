import os

import pytest

from support import top50


@pytest.fixture
def program(tmp_path, monkeypatch):
    """Puts a shell script on PATH. The engines here are such scripts; conformance has the real Docker."""
    (folder := tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")

    def write(name, script):
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)

    write("docker", 'case "$*" in *missing*) exit 1;; *inspect*) echo sha256:1;; esac')
    return write


@pytest.fixture
def site(tmp_path, monkeypatch, program):
    monkeypatch.setenv("BENCHGATE_HOME", str(tmp_path / "home"))
    with top50.Upstream() as upstream:
        for name, value in upstream.env.items():
            monkeypatch.setenv(name, value)
        yield top50.Site(tmp_path, upstream, f"http://{upstream.address}")
