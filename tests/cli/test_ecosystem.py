"""What editors, shells, log collectors and Python programs get."""

import json
import os
import pty
import subprocess
from contextlib import suppress

import jsonschema
import pytest
import yaml

from benchgate import api
from benchgate.operations import schema as specschema
from benchgate.runs import folder
from support import jobs
from support.bench import COMMAND, ROOT, cli

SPEC = {
    "intent": "private",
    "dataset": "./tasks",
    "agent": "Claude Code",
    "endpoint": "local",
    "ceiling_usd": "$25",
}


@pytest.fixture(scope="module")
def complaints():
    jsonschema.Draft202012Validator.check_schema(schema := specschema.of())
    return lambda spec: [error.message for error in jsonschema.Draft202012Validator(schema).iter_errors(spec)]


def test_the_schema_accepts_every_shipped_spec_and_the_shorthands(complaints):
    paths = [*ROOT.glob("examples/*.yaml"), ROOT / "deployments/nightly.yaml"]
    specs = [spec for path in paths if "providers" not in (spec := yaml.safe_load(path.read_text()))]
    loose = SPEC | {
        "tasks": ["fix-*"],
        "rounds": 4,
        "routes": {"a": {"from": "run/a"}, "b": "@b"},
        "order": "Parallel",
    }
    assert len(specs) >= 3 and "The most that the run may spend." in str(specschema.of(["harbor"]))
    assert [found for spec in (*specs, loose) for found in complaints(spec)] == []


@pytest.mark.parametrize(
    "mistake",
    [
        {"celing_usd": 5},
        {"intent": "comparsion"},
        {"endpoint": {"ulr": "x"}},
        {"attempts": 0},
        {"workload": "harbour"},
        {"chosen": []},
    ],
)
def test_the_schema_catches_a_mistake(complaints, mistake):
    assert complaints(SPEC | mistake)


def test_bash_completes_commands_options_and_run_ids(tmp_path):
    (run := folder.Run(tmp_path / "20261225-120000-abcdef")).update(state="completed")
    run.register()

    def offered(line):
        words = {
            "COMP_WORDS": line,
            "COMP_CWORD": str(line.count(" ")),
            "_BENCHGATE_COMPLETE": "complete_bash",
        }
        return cli(env=words).out.split()

    assert offered("benchgate comp") == ["compare"]
    assert offered("benchgate run --det") == ["--detach"]
    assert offered("benchgate resume 20261225-120000-a") == [run.id]


@pytest.mark.parametrize(("env", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False)])
def test_no_color_is_obeyed_in_a_terminal(tmp_path, env, coloured):
    ours, theirs = pty.openpty()
    plain = {name: value for name, value in os.environ.items() if name != "NO_COLOR"}
    command = [*COMMAND, "report", jobs.job(tmp_path / "job", [1, 0])]
    with subprocess.Popen(command, stdout=theirs, cwd=tmp_path, env=plain | {"TERM": "xterm"} | env):
        os.close(theirs)
        shown = b""
        with suppress(OSError):
            while chunk := os.read(ours, 4096):
                shown += chunk
    assert b"Scores and costs" in shown and (b"36m" in shown) == coloured


def test_with_json_logs_an_error_is_one_json_line():
    result = cli("status", "no-such-run", "--json-logs")
    line = json.loads(result.err)
    assert (result.code, line["level"], line["exit_code"]) == (2, "error", 2) and "no-such-run" in line[
        "event"
    ]


def test_the_api_gives_what_the_commands_print(bench, tmp_path):
    strong, weak = jobs.job(tmp_path / "strong", [1] * 12), jobs.job(tmp_path / "weak", [0] * 9 + [1] * 3)
    assert (
        api.compare(strong, weak, margin_points=3)
        == cli("compare", strong, weak, "--margin", 3, "--json").json
    )
    assert api.report(weak, output=tmp_path / "out")["routes"][0]["score"]["reward_kept"] == 0.25
    assert (tmp_path / "out" / "report.html").is_file()
    with pytest.raises(api.BadInput, match="ceiling_usd is missing"):
        api.run(bench.spec(ceiling_usd=None), approve="0" * 12)
