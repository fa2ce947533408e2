"""A hostile or broken file is refused by name, in a process whose memory and time are capped."""

import json
import os
import resource
import shutil
import subprocess
import sys
import zipfile

import pytest

from benchgate.benchmark import collect
from benchgate.util import files, secrets
from support import jobs, trajectories
from support.bench import COMMAND, ROOT

GIGABYTE = 1 << 30
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap on memory")


def capped(*command):
    """With less memory than any of these files would take. The time is CPU time, so load does not matter."""

    def limit():
        resource.setrlimit(resource.RLIMIT_DATA, (700 << 20,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (60, 60))

    done = subprocess.run(command, preexec_fn=limit, capture_output=True, text=True, timeout=300)
    assert "Unexpected" not in done.stderr
    return done


def sparse(path, start=b"", size=GIGABYTE):
    with path.open("wb") as file:
        file.write(start)
        file.truncate(size)


def nested(depth, encoding="utf-8"):
    text = json.dumps(trajectories.document(["ls"])).replace('"ls"', "[" * depth + "]" * depth)
    return lambda path: path.write_text(text, encoding)


TRAJECTORIES = {
    "100,000 levels": (nested(100_000), "nested deeper than the limit"),
    "900 levels in UTF-16": (nested(900, "utf-16"), "nested deeper than the limit"),
    "a FIFO": (os.mkfifo, "not a plain file"),
    "1 GB": (lambda path: sparse(path, b'{"steps": ["'), "larger than the limit"),
    "10 million objects": (
        lambda path: path.write_text('{"steps": [' + "{}," * 10**7 + "{}]}"),
        "past the limit",
    ),
}


@pytest.mark.parametrize("kind", TRAJECTORIES)
def test_one_bad_trajectory_is_named_and_the_runs_report_stands(tmp_path, kind):
    write, problem = TRAJECTORIES[kind]
    run = shutil.copytree(ROOT / "tests/stored/format-1", tmp_path / "run")
    trial = min(run.glob("jobs/strong/*/"))
    (trial / "agent").mkdir(exist_ok=True)
    write(trial / "agent/trajectory.json")

    reported = capped(*COMMAND, "report", run, "--excerpts", "--json")

    expected = json.loads((ROOT / "tests/stored/format-1.json").read_text())
    for now, then in zip(json.loads(reported.stdout)["routes"], expected["routes"], strict=True):
        assert then["score"].items() <= now["score"].items()
    page = (run / "report/excerpts.html").read_text()
    assert "agent/trajectory.json is" in page
    assert problem in page


def test_a_trajectory_too_large_to_read_still_joins_its_calls(tmp_path):
    (tmp_path / "agent").mkdir()
    start = b'{"session_id": "s-1", "steps": ["' + b"x" * 100_000
    sparse(tmp_path / "agent/trajectory.json", start)
    assert "s-1" in collect.sessions(tmp_path)


@pytest.mark.parametrize("method", [zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_a_zip_that_would_unpack_in_one_piece_is_a_finding(tmp_path, method):
    job = jobs.job(tmp_path / "job", [1])
    with zipfile.ZipFile(job / "small.zip", "w", method) as archive:
        archive.writestr("zeros", bytes(1 << 20))
    done = capped(*COMMAND, "audit", job)
    assert done.returncode == 4
    assert "small.zip: not searched: it is a zip with a member that is neither stored" in done.stdout


@pytest.mark.parametrize("long", ['"{}"', '{{? "{}": 1}}'], ids=["value", "key"])
def test_a_spec_that_aliases_a_long_string_100_000_times_is_refused(tmp_path, long):
    levels = [f"l{n + 1}: &l{n + 1} [{', '.join([f'*l{n}'] * 10)}]" for n in range(5)]
    (spec := tmp_path / "spec.yaml").write_text("\n".join([f"l0: &l0 {long.format('x' * 49_000)}", *levels]))
    done = capped(*COMMAND, "plan", spec)
    assert done.returncode == 2
    assert done.stderr.startswith(f"{spec}, line ")
    assert "characters, aliases included" in done.stderr


def test_a_childs_last_lines_come_after_a_line_of_1_gb(tmp_path):
    sparse(log := tmp_path / "child.log")
    script = """
import pathlib, sys
from benchgate.util import processes
child = processes.Child(["printf", r"\\na\\nb\\nit broke"], env={}, log=pathlib.Path(sys.argv[1]), grace=0)
while child.poll() is None: pass
print(child.output_tail())
print(processes.run(["head", "-c", "1G", "/dev/zero"]).stderr)
"""
    assert capped(sys.executable, "-c", script, log).stdout.splitlines() == [
        "a b it broke",
        "head printed more than the limit of 67,108,864 bytes",
    ]


def test_the_lines_around_one_of_1_gb_are_read(tmp_path):
    sparse(log := tmp_path / "decisions.log", b"first\n")
    with log.open("ab") as file:
        file.write(b"its end\nlast")
    lines = "[line for line, _ in files.lines_from(sys.argv[1], 0)]"
    script = f"import sys; from benchgate.util import files; print({lines})"
    assert capped(sys.executable, "-c", script, log).stdout == "[b'first\\n', b'last']\n"


def test_a_log_is_redacted_across_its_pieces_and_otherwise_unchanged(tmp_path):
    key = secrets.remember("a-key-in-a-long-log")
    before = b"\xff\r\n" + b"x" * ((1 << 20) - 10)
    (log := tmp_path / "log").write_bytes(before + key.encode() + b" end")
    secrets.redact_file(log)
    assert log.read_bytes() == before + b"[redacted] end"


def test_json_at_the_limit_of_depth_is_read_in_any_encoding():
    text = "[" * files.MAX_JSON_DEPTH + "]" * files.MAX_JSON_DEPTH
    assert files.parse(text.encode()) == files.parse(text.encode("utf-16")) == json.loads(text)
