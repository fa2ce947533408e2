"""One line for each value, and only what may be somebody's secret blocks."""

import hashlib
import json
import shlex

import pytest

from benchgate.audit import checks, listing, scan, task_files
from benchgate.errors import BadInput
from benchgate.operations import bundle, sources
from benchgate.runs import approval
from benchgate.runs.folder import Run
from benchgate.runs.plan import Budget, Plan
from benchgate.util import files, secrets
from support import jobs
from support.bench import cli

GITHUB, OTHER = "ghp_" + "a1B2" * 9, "ghp_" + "c3D4" * 9
AWS_SECRET = "q7Zp/3kL" * 5
MODEL_KEY = "sk-proj-" + "aB3d" * 8 + "T3BlbkFJ" + "eF5g" * 8


def pem(seed):
    body = [hashlib.sha256(f"{seed}{n}".encode()).hexdigest() for n in range(5)]
    return "\n".join(["-----BEGIN RSA PRIVATE KEY-----", *body, "-----END RSA PRIVATE KEY-----", ""])


def trial_with(tmp_path, text, task=None):
    trial = jobs.trial(tmp_path / "jobs/job", "scrub", 1)
    files.write_text(trial / "agent/log", text)
    if task:
        files.write_text(trial / "config.json", json.dumps({"task": task}))
    return trial


def credentials(folder, **options):
    found = listing.by_value(checks.audit(folder, sources.of_run, **options).findings)
    return [(value.level, value.harmless, value.count) for value in found if value.fingerprint]


def task_with(folder, name, text):
    files.write_text(folder / "task.toml", "")
    files.write_text(folder / name, text)
    return folder


def test_a_value_has_one_line_whose_command_waives_it(tmp_path):
    job = tmp_path / "my job"
    for n in range(10):
        files.write_text(job / f"scrub__1/agent/turn-{n}.txt", f"token = {GITHUB}\n" * 3)
    shown = cli("audit", job)
    (line,) = [line for line in shown.out.splitlines() if "GitHub Token" in line]
    assert shown.code == 4
    assert "scrub__1/agent/turn-0.txt:1: GitHub Token, 30 times in 10 files" in line
    assert GITHUB not in shown.out
    assert cli(*shlex.split(line.partition(": benchgate ")[2])).code == 0


def test_the_noisy_job_has_one_line_and_does_not_block(shared):
    assert credentials(shared / "cases/audit-noise/job") == [("review", "a documented example", 30)]


@pytest.mark.parametrize(
    "spellings",
    [
        [f'aws_secret_key = "{AWS_SECRET}"', f"export AWS_KEY='{AWS_SECRET}'"],
        [f"key={MODEL_KEY}", json.dumps(f"first\n{MODEL_KEY}")],
        [pem(1) + "$ ls", json.dumps(pem(1) + "$ pwd")],
    ],
    ids=["aws", "model", "private key"],
)
def test_a_value_is_one_value_however_it_is_quoted(tmp_path, spellings):
    assert credentials(trial_with(tmp_path, "\n".join(spellings)).parent) == [("credential", None, 2)]


def test_two_private_keys_are_two_values(tmp_path):
    assert credentials(trial_with(tmp_path, pem(1) + pem(2)).parent) == [("credential", None, 1)] * 2


def test_a_stored_waiver_of_a_whole_match_still_holds(tmp_path):
    matched = f'aws_secret_key = "{AWS_SECRET}"'
    job = trial_with(tmp_path, matched).parent
    files.write_json(
        checks._waiver_file(job), {"waivers": {hashlib.sha256(matched.encode()).hexdigest()[:16]: {}}}
    )
    assert credentials(job) == [("waived", None, 1)]


@pytest.mark.parametrize(
    ("text", "harmless"),
    [
        ("AKIAIOSFODNN7EXAMPLE", "a documented example"),
        ('aws_secret_access_key = "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY"', "a documented example"),
        ("https://me:hunter2@git.example.com/x", "a documented example"),
        ("ghp_" + "x" * 36, "a placeholder"),
        ("postgres://app:{password}@db/x", "a placeholder"),
        ("postgres://app:hunter2@localhost:5432/x", "a password for localhost"),
        ("see http://app:hunter2@127.0.0.1.", "a password for localhost"),
        ("redis://app:hunter2@[::1]/0", "a password for localhost"),
        ("AKIAIOSFODNN7EXAMPLF", None),
        ("ghp_" + "a1B2" * 4 + "x" * 20, None),
        ("postgres://app:hunter2@localhost.corp.test/x", None),
        ("postgres://app:hunter2@127.0.0.1.nip.test/x", None),
        ("https://me:hunter2@notexample.com/x", None),
        ("https://me:hunter2@example.com.test/x", None),
    ],
)
def test_only_examples_placeholders_and_local_passwords_are_for_review(tmp_path, text, harmless):
    level = "review" if harmless else "credential"
    assert credentials(trial_with(tmp_path, text).parent) == [(level, harmless, 1)]


def test_a_local_password_blocks_where_it_is_also_used_elsewhere_or_is_a_token(tmp_path):
    text = f"http://a:hunter2@localhost\nhttp://a:hunter2@db.test\nhttp://a:{GITHUB}@localhost"
    blocking = checks.audit(trial_with(tmp_path, text).parent, sources.of_run).blocking
    assert [(finding.line, finding.kind) for finding in blocking] == [
        (2, "Basic Auth Credentials"),
        (3, "GitHub Token"),
    ]


def test_the_host_is_seen_across_the_end_of_a_chunk(tmp_path):
    url = "http://app:hunter2@"
    text = " " * (scan.CHUNK_BYTES - len(url) - 2) + url + "localhost/"
    assert credentials(trial_with(tmp_path, text).parent) == [("review", "a password for localhost", 1)]


@pytest.mark.parametrize("source", ["local", "relative", "git", "package"])
def test_a_value_in_the_tasks_own_files_is_for_review_and_any_other_blocks(tmp_path, monkeypatch, source):
    monkeypatch.setattr(task_files, "HARBOR_CACHE", str(tmp_path / "cache"))
    folder, config = {
        "local": ("set/scrub", {"path": str(tmp_path / "set/scrub")}),
        "relative": ("set/scrub", {"path": "set/scrub"}),
        "git": ("cache/Xy12/scrub", {"path": "tasks/scrub", "git_url": "https://git.test/set"}),
        "package": ("cache/packages/org/scrub/ab12", {"name": "org/scrub", "ref": "sha256:ab12"}),
    }[source]
    task = task_with(tmp_path / folder, "environment/settings.py", f"{GITHUB}\n{pem(1)}")
    files.write_text(task / ".env", OTHER)
    job = trial_with(tmp_path, f"{OTHER}\n{GITHUB}\n{json.dumps(pem(1))}", config).parent
    assert credentials(job) == [("credential", None, 1), *[("review", task_files.IN_TASK, 1)] * 2]


def test_an_agent_cannot_name_another_task(tmp_path):
    other = task_with(tmp_path / "other", "instruction.md", GITHUB)
    trial = trial_with(tmp_path, GITHUB, {"path": str(task_with(tmp_path / "own", "instruction.md", ""))})
    files.write_text(trial / "agent/config.json", json.dumps({"task": {"path": str(other)}}))
    assert credentials(trial.parent) == [("credential", None, 1)]


@pytest.mark.parametrize(
    ("text", "secret"),
    [(GITHUB, GITHUB), ("AKIAIOSFODNN7EXAMPLE",) * 2, ("http://a:hunter2-0123@localhost", "hunter2-0123")],
)
def test_the_runs_own_secret_blocks_wherever_else_it_is(tmp_path, monkeypatch, text, secret):
    monkeypatch.setenv("OWN", secret)
    task = task_with(tmp_path / "task", "instruction.md", text)
    found = checks.audit(
        trial_with(tmp_path, text, {"path": str(task)}).parent, sources.of_run, extra_secrets=["env:OWN"]
    )
    assert [(value.level, value.waive) for value in listing.by_value(found.blocking)] == [("own", None)]


WIDE = {
    **{name: lambda text, name=name: text.encode(name) for name in ("utf-16", "utf-16-le", "utf-16-be")},
    **{name: lambda text, name=name: text.encode(name) for name in ("utf-32", "utf-32-be")},
    "appended to a log": lambda text: b"odd" + text.encode("utf-16"),
    "quoted in JSON": lambda text: json.dumps(text.encode("utf-16-le").decode(errors="replace")).encode(),
}


@pytest.mark.parametrize("form", WIDE)
def test_a_well_marked_key_is_found_and_redacted_in_a_wide_encoding(tmp_path, form):
    scanner = scan.Scanner({})
    (tmp_path / "plain").write_text(GITHUB)
    (tmp_path / "wide").write_bytes(data := WIDE[form](f"é\r\n密钥 {GITHUB}\r\n"))
    plain, wide = scanner.folder(tmp_path).findings
    assert (wide.file, wide.blocks, wide.fingerprint) == ("wide", True, plain.fingerprint)
    assert wide.line == (1 if form == "quoted in JSON" else 2)
    assert scanner.redact(data) == WIDE[form]("é\r\n密钥 [REDACTED]\r\n")


def test_a_secret_too_short_to_search_for_is_refused(tmp_path):
    result = cli("audit", tmp_path, "--secret", "env:K", env={"K": "abc123"})
    assert result.code == 2
    assert "fewer than 8 characters" in result.err


def run_with_key(tmp_path, reference):
    shown = {"title": "t", "output": tmp_path, "trials": 1, "reachable": [], "rows": []}
    plan = Plan(workload="harbor", budget=Budget(ceiling=1), terms={"routers": {"key": reference}}, **shown)
    (run := Run(tmp_path / "run")).update(state="completed")
    approval.claim(run, plan, flow_run="first", approver="the test")
    run.jobs.mkdir()
    return run


def test_a_run_is_not_exported_unless_its_secrets_were_searched_for(tmp_path):
    with pytest.raises(BadInput, match="cannot read env:NOT_SET here"):
        bundle.export(run_with_key(tmp_path, "env:NOT_SET"), tmp_path / "bundle.tar.gz")
    assert not (tmp_path / "bundle.tar.gz").exists()


def test_somebody_elses_run_has_no_server_asked_for_a_secret(tmp_path, monkeypatch):
    monkeypatch.setenv("BENCHGATE_HOME", str(tmp_path / "home"))
    monkeypatch.setitem(secrets.readers, "aws-ssm", lambda name: "held-by-a-server")
    run = run_with_key(tmp_path, "aws-ssm:/key")
    assert checks.audit(run.jobs, sources.of_run, any_run=False).unchecked == ["aws-ssm:/key"]
    run.register()
    assert checks.audit(run.jobs, sources.of_run, any_run=False).unchecked == []
