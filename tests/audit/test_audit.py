import base64
import gzip
import io
import json
import lzma
import tarfile
import zipfile
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchgate.audit import checklist, checks, scan
from benchgate.errors import BadInput
from benchgate.operations import sources
from benchgate.runs import approval
from benchgate.runs.folder import Run
from benchgate.runs.plan import Budget, Plan
from benchgate.util import files, secrets
from support import jobs
from support.bench import cli, texts

KEY = "pl4nted/k3y+with=0dd&signs_0123456789"
GITHUB = "ghp_" + "a1B2" * 9


def zipped(data, name="inner.txt"):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, data)
    return buffer.getvalue()


def tarred(data):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as tar:
        (member := tarfile.TarInfo("inner")).size = len(data)
        tar.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def approved(folder, **terms):
    """A run whose approved plan has these terms."""
    shown = {"title": "t", "output": folder, "trials": 1, "reachable": [], "rows": []}
    plan = Plan(workload="harbor", budget=Budget(ceiling=1), terms=terms, **shown)
    (run := Run(folder / "run")).update(state="completed")
    approval.claim(run, plan, flow_run="first", approver="the test")
    return run


FORMS = {
    "raw": KEY.encode(),
    "url": quote(KEY, safe="").encode(),
    "partly-url": quote(KEY).replace("%2B", "%2b").encode(),
    "json": "".join(f"\\u{ord(c):04x}" for c in KEY).encode(),
    "partly-json": KEY.replace("/", "\\/").replace("&", "\\u0026").encode(),
    "json-in-json": json.dumps(KEY.replace("/", "\\/").replace("&", "\\u0026")).encode(),
    **{f"base64-{n}": base64.b64encode(b"x" * n + KEY.encode() + b"tail") for n in range(3)},
    "base64-wrapped": base64.encodebytes(b"x" * 40 + KEY.encode()),
    "utf-16": KEY.encode("utf-16"),
    "broken-utf-8": b"\xff\xfe\x00\xc3" + KEY.encode() + b"\x80",
    "across-chunks": b" " * (scan.CHUNK_BYTES - 10) + KEY.encode(),
    "zip": zipped(KEY),
    "xz": lzma.compress(KEY.encode()),
    "zip-in-tar-gz": tarred(zipped(KEY)),
}


def test_every_planted_form_is_caught_and_appears_in_no_output(tmp_path):
    job = jobs.job(tmp_path / "job", [1])
    for name, data in FORMS.items():
        (job / name).write_bytes(data)
    (job / f"named-{quote(KEY, safe='')}").touch()
    found, shown = (
        cli("audit", job, "--secret", "env:K", *flag, env={"K": KEY}) for flag in (["--json"], [])
    )
    assert found.code == shown.code == 4
    assert {item["file"].partition("!")[0] for item in found.json["findings"] if item["level"] == "own"} == {
        *FORMS,
        "named-[REDACTED]",
    }
    assert "0123456789" not in found.out + found.err + shown.out + shown.err


@pytest.fixture(scope="module")
def scanner():
    return scan.Scanner({"env:K": KEY})


@given(
    before=st.binary(max_size=9),
    after=st.binary(max_size=9),
    encode=st.sampled_from([base64.b64encode, base64.urlsafe_b64encode]),
)
def test_base64_is_caught_whatever_surrounds_the_key(scanner, before, after, encode):
    assert scan.REDACTED in scanner.redact(encode(before + KEY.encode() + after))


def test_a_finding_has_its_line_once_even_past_a_chunk(tmp_path, scanner):
    (tmp_path / "log").write_bytes(
        b"x\n" * (scan.CHUNK_BYTES // 2 - 50) + KEY.encode() + b"\n" * 200 + KEY.encode()
    )
    assert [finding.line for finding in scanner.folder(tmp_path).findings] == [
        scan.CHUNK_BYTES // 2 - 49,
        scan.CHUNK_BYTES // 2 + 151,
    ]


def test_what_cannot_be_read_is_a_finding(tmp_path, scanner, monkeypatch):
    monkeypatch.setattr(scan, "MAX_EXPANDED_BYTES", 10_000)
    deep = b"x"
    for _ in range(scan.MAX_DEPTH + 1):
        deep = gzip.compress(deep)
    contents = {
        "deep": deep,
        "large": gzip.compress(bytes(20_000)),
        "torn": zipped("x" * 99)[:40],
        "zstd": b"\x28\xb5\x2f\xfd...",
        "fine": zipped("x"),
    }
    for name, data in contents.items():
        (tmp_path / name).write_bytes(data)
    (tmp_path / "out").symlink_to(tmp_path.parent)
    (tmp_path / "in").symlink_to("fine")
    assert {(finding.file, finding.blocks) for finding in scanner.folder(tmp_path).findings} == {
        (name, True) for name in ("deep", "large", "torn", "zstd", "out")
    }


def test_a_dummy_secret_can_be_waived_and_one_of_our_own_cannot(tmp_path):
    job = jobs.job(tmp_path / "job", [1])
    (job / "log").write_text(f"mail a@example.org from /home/someone/x at http://10.1.2.3\n{GITHUB}\n")
    first = cli("audit", job, "--json").json["findings"]
    assert [(item["kind"], item["line"]) for item in first] == [
        ("GitHub Token", 2),
        ("email address", 1),
        ("home path", 1),
        ("internal endpoint", 1),
    ]
    assert cli("audit", job, "--waive", first[0]["fingerprint"], "--reason", "the task's own dummy").code == 0
    assert checks.waivers(job)[first[0]["fingerprint"]]["reason"] == "the task's own dummy"
    assert cli("audit", job, "--secret", "env:K", env={"K": GITHUB}).code == 4


@pytest.mark.parametrize(
    ("text", "is_key"),
    [
        ("brvk_" + "aB3" * 14, True),
        ("line\\nsk-" + "aB3" * 14, True),
        ("brvk_id_" + "0a" * 40, False),
        ("task-" + "0a" * 20, False),
    ],
)
def test_a_providers_key_is_told_from_its_id_and_from_a_hash(scanner, text, is_key):
    assert (scan.REDACTED in scanner.redact(text.encode())) == is_key


@pytest.mark.parametrize(
    ("url", "leaked", "own"),
    [
        ("postgresql://router:p%40ss-0123@db.example/records", "login p@ss-0123 failed", 1),
        ("postgres://db.example/records?password=Pass-0123", "Pass-0123", 1),
        ("postgres://router@db.example/records", "no route to postgres://router@db.example/records", 1),
        ("postgres://router:bitrouter@db.example/records", "bitrouter answered", 0),
        ("sqlite:///srv/bitrouter.db", "sqlite:///srv/bitrouter.db", 0),
    ],
)
def test_the_url_of_the_routers_database_is_one_of_a_runs_own_secrets(
    tmp_path, monkeypatch, url, leaked, own
):
    monkeypatch.setenv("RECORDS", url)
    run = approved(tmp_path, routers={"records": "env:RECORDS"})
    files.write_text(run.jobs / "job/log", leaked)
    assert [finding.level for finding in checks.audit(run.jobs / "job", sources.of_run).blocking] == [
        "own"
    ] * own


def test_a_runs_own_secrets_are_found_wherever_its_workload_keeps_them(tmp_path, monkeypatch):
    names = ("SEARCH", "BRIDGE", "PROVIDER", "JUDGE_KEY", "SEAT_TOKEN")
    for name in (*names, "REGION"):
        monkeypatch.setenv(name, f"value-of-{name}")
    run = approved(
        tmp_path,
        routers={"key": None, "routings": {"a": {"path": None, "credentials": {"P": "env:PROVIDER"}}}},
        search={"key": "env:SEARCH"},
        bridge={"key": "env:BRIDGE"},
        cells=[{"key": "a plain name"}, {"host_variables": ["JUDGE_KEY", "REGION"]}],
        seats={"a": {"job": {"host_variables": ["SEAT_TOKEN"]}}},
    )
    assert checks.own_secrets(run, []) == ({f"env:{name}": f"value-of-{name}" for name in names}, [])


def test_offline_a_secret_that_a_server_holds_is_left_unchecked(tmp_path, monkeypatch):
    monkeypatch.setitem(secrets.readers, "aws-ssm", lambda name: KEY)
    run = approved(tmp_path, routers={"key": "aws-ssm:/key"})
    assert checks.own_secrets(run, []) == ({"aws-ssm:/key": KEY}, [])
    assert checks.own_secrets(run, [], offline=True) == ({}, ["aws-ssm:/key"])


def test_one_file_of_json_lines_is_audited_without_its_neighbours(tmp_path):
    for name in ("rollouts.jsonl", "beside.txt"):
        (tmp_path / name).write_text(f"{{}}\n{GITHUB}\n")
    found = checks.audit(tmp_path / "rollouts.jsonl", sources.of_run)
    assert [(finding.file, finding.line) for finding in found.blocking] == [("rollouts.jsonl", 2)]
    for name in ("beside.txt", "missing.jsonl"):
        with pytest.raises(BadInput, match="is not a folder"):
            checks.audit(tmp_path / name, sources.of_run)


def test_clean_real_jobs_raise_nothing_that_blocks(shared):
    assert [checks.audit(job, sources.of_run).blocking for job in (shared / "harbor-jobs").iterdir()] == [
        [],
        [],
        [],
    ]


def test_experiment_001_fails_the_checklist(shared):
    result = cli("checklist", shared / "harbor-job-configs/experiment-001-r2.yaml", "--json")
    assert result.code == 4 and "closed" in result.json["warnings"][0]
    assert {item["name"] for item in result.json["items"] if item["result"] == "fail"} == {
        "attempts",
        "timeouts",
        "task count",
    }


@pytest.mark.parametrize(
    ("change", "failing"),
    [
        ({}, []),
        ({"datasets": [{"name": "terminal-bench", "version": "2.0", "n_tasks": 5}]}, ["task count"]),
        ({"datasets": [{"name": "terminal-bench"}]}, ["dataset revision"]),
        (
            {"agents": [{"override_timeout_sec": 9}], "environment": {"override_cpus": 8}},
            ["timeouts", "resources"],
        ),
        ({"verifier": {"disable": True}, "n_attempts": 4}, ["attempts", "verifier"]),
    ],
)
def test_each_rule_can_fail_and_silence_is_never_a_pass(change, failing):
    config = {"n_attempts": 5, "datasets": [{"name": "terminal-bench", "version": "2.0"}]} | change
    results = {item.name: item.result for item in checklist.check(config, checklist.load(None, config))}
    assert [name for name, result in results.items() if result == "fail"] == failing
    assert results["routed endpoint"] == "needs a person"


def test_an_official_run_that_breaks_a_rule_stops_before_the_gate(bench, warmed, prefect):
    rules = checklist.load("harbor-index", {}).model_dump(mode="json") | {
        "tasks": 2,
        "attempts": 1,
        "retrieved": "2020-01-01",
    }
    bench.write("rules.yaml", rules)
    bench.spec(intent="official", rules="rules.yaml", deviations=["dataset revision"])
    plan = bench.plan()
    assert "fail: dataset revision" in texts(plan)["Checklist"] and any(
        "days ago" in warning for warning in plan.warnings
    )
    result = bench.run()
    assert result.code == 4 and not bench.provider.seen and not bench.output.exists()

    bench.write("rules.yaml", rules | {"private_adaptation_allowed": True})
    assert not bench.plan().failing_rules and texts(bench.plan())["Benchmark"].endswith("unofficial")
    bench.write("rules.yaml", rules | {"private_adaptation_allowed": True, "routed_endpoint_allowed": False})
    assert bench.plan().failing_rules == ["routed endpoint: the rules forbid a router"]
