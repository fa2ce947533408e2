"""Top50 after its container: the report, the validator and the upload."""

import json
import re

import pytest

from benchgate.errors import BadInput, BenchgateError, GuardStop, NotApproved
from benchgate.operations import sources
from benchgate.report import render
from benchgate.results import summary
from benchgate.runs import approval, registry
from benchgate.runs.folder import Run
from benchgate.runs.plan import Budget, Plan
from benchgate.top50 import checkout, submission, upload
from benchgate.top50.terms import kept_file
from benchgate.util import files
from support import top50
from support.bench import cli
from support.top50 import ID, TOKEN


def figures(path):
    return summary.summarize(sources.read(str(path)))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("valid", (50, 3, True, 660)),
        ("unrankable", (50, 0, False, None)),
        ("run_error", (3, None, False, None)),
    ],
)
def test_the_samples_give_the_results_beside_them(shared, site, name, expected):
    path, beside = shared / f"top50/{name}.json", (shared / f"top50/{name}.validator.txt").read_text()
    found = figures(path)
    tokens = found["tokens"] and found["tokens"]["total"]
    assert (found["completed"], found["claimed_bugs"], found["rankable"], tokens) == expected
    assert found["rankable"] == ("exit code: 0" in beside) and not any(found["cap_hits"].values())
    said = [line for line in beside.splitlines() if not line.startswith(("exit code", "---"))]
    assert checkout.validate(site.checkout, path).said.splitlines() == said


def test_a_report_needs_no_checkout_and_holds_nothing_of_the_answer_key(site):
    path = site.file(top50.submission(model="<b>large</b>"))
    done = cli("report", path.name, "--json", "--output", "page", cwd=site.folder)
    found = done.json
    assert (done.code, found["completed"], found["claimed_bugs"], found["rankable"]) == (0, 50, 2, True)
    assert (found["verified_bugs"], found["submission"], found["tokens"]["total"]) == (None, str(path), 550)
    assert found["cap_hits"] == {
        "model_generations": 0,
        "shell_actions": 0,
        "pred_calls": 3,
        "solve_calls": 0,
    }
    assert "answer-key" not in done.out + "".join(page.read_text() for page in site.folder.glob("page/*"))
    assert "<b>large" not in (site.folder / "page/report.html").read_text()


@pytest.mark.parametrize(
    "broken",
    [
        {"episodes": 3, "status": "run_error", "run_error": "run incomplete after episode 3/50"},
        {"episodes": 0, "status": "run_error", "run_error": "triage failed\nanswer-key-transcript"},
        {"episodes": 50, "run_error": "episode 50 (answer-key-rule-50) infrastructure error"},
        {"episodes": 50, "status": "run_error"},
        {"episodes": 49},
    ],
)
def test_a_run_that_is_not_whole_has_no_count_of_bugs_whatever_it_certifies(site, broken):
    found = figures(site.file(top50.submission(bugs=(), **broken)))
    assert (found["completed"], found["claimed_bugs"], found["rankable"]) == (broken["episodes"], None, False)
    assert not re.search(r"0 bugs|Claimed bugs \| 0|answer-key", render.as_markdown(found))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (json.dumps(top50.submission())[:900], "is not JSON"),
        ("[]", "expected a JSON object"),
        ('{"episodes": []}', "`model`: it is missing"),
        (json.dumps(top50.submission(rankable="false")), "`rankable`"),
        (json.dumps(top50.submission()).replace("bug_found", "answer-key"), r"`episodes\[6\].status`"),
        ('{"episodes":' + "[" * 100_000, "nested too deep"),
    ],
    ids=range(6),
)
def test_a_damaged_submission_is_named_and_not_quoted(tmp_path, text, cause):
    (path := tmp_path / "submission.json").write_text(text)
    with pytest.raises(BadInput, match=cause) as refusal:
        figures(path)
    assert "answer-key" not in str(refusal.value)


def test_the_meters_refusal_is_not_shown_as_a_bad_key(site):
    said = "episode 3 (x) infrastructure error: AuthenticationError: benchgate: the run has stopped."
    path = site.file(top50.submission(run_error=f"{said} You can permanently set your API key"))
    assert figures(path)["run_error"] == "episode 3 infrastructure error: benchgate: the run has stopped."


def test_validate_gives_the_validators_verdict_and_a_local_scorers_count(site):
    path = site.file(top50.submission())
    scored = {"artifact_sha256": submission.read(path).digest, "bugs_found": 1, "rankable": True}
    files.write_text(site.checkout / "results/scored/ours.json", json.dumps(scored))
    files.write_text(
        site.checkout / "results/scored/other.json",
        json.dumps(scored | {"artifact_sha256": "0", "bugs_found": 9}),
    )
    done = cli("top50", "validate", path, "--checkout", site.checkout)
    assert done.code == 0 and "claims 2 bugs in 50 of 50 episodes, 1 verified" in done.out
    done = cli(
        "top50", "validate", site.file(top50.submission(extra=1)), "--checkout", site.checkout, "--json"
    )
    assert (done.code, done.json["rankable"], done.json["verified_bugs"]) == (1, False, None)
    assert done.json["unrankable_because"] == ["unsupported top-level field(s)"]


def adopted(site, **changes):
    return upload.adopt(site.file(top50.submission(**changes)), site.checkout, site.output)


def granted(run, **options):
    made = upload.plan(run, upload.Options(**options))
    return approval.claim(run, made, flow_run=made.digest, approver="test")


def send(run, **options):
    upload.send(granted(run, **options))


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"rankable": False}, "did not certify"),
        ({"status": "run_error", "episodes": 3}, "run_error"),
        ({"extra": 1}, "validator: unsupported"),
        ({"note": f"echo {TOKEN}"}, "audit blocks"),
    ],
)
def test_an_upload_is_refused_for_what_the_board_or_the_audit_would_not_take(site, changes, reason):
    with pytest.raises(GuardStop, match=reason) as refusal:
        granted(adopted(site, **changes))
    assert TOKEN not in str(refusal.value) and not site.upstream.uploads


def test_an_upload_needs_the_latest_version_a_token_and_tls(site, monkeypatch):
    run = adopted(site)
    site.upstream.pages["/VERSION"] = b"v0.7.0"
    with pytest.raises(GuardStop, match=r"latest version: v0\.7\.0"):
        granted(run)
    site.upstream.pages["/VERSION"] = b"v0.6.0"
    monkeypatch.delenv("PRB_ACCESS_TOKEN")
    with pytest.raises(BadInput, match="cloudflared access login"):
        granted(run)
    monkeypatch.setenv("PRB_SUBMIT_URL", f"ftp://{site.upstream.address}/submit")
    with pytest.raises(BadInput, match="must be an https URL"):
        granted(run)


def test_a_refused_file_can_be_offered_again_once_it_is_mended(site):
    path = site.file(top50.submission())
    path.write_text(path.read_text(), encoding="utf-16")
    with pytest.raises(GuardStop, match="validator"):
        granted(upload.adopt(path, site.checkout, site.output))
    assert [run.recorded()["state"] for run in registry.under(site.output)] == ["stopped"]
    assert granted(adopted(site)).plan.trials == 50


def test_an_edit_does_not_free_a_file_from_its_runs_record(site):
    send(adopted(site, created_at="2026-12-25T08:00:00"))
    with pytest.raises(GuardStop, match="edited copy"):
        adopted(site, created_at="2026-12-25T08:00:00", submitted_by="someone")


def test_a_file_that_changes_after_the_approval_is_not_sent(site):
    permission = granted(run := adopted(site))
    kept_file(run).write_text(json.dumps(top50.submission(bugs=range(50))))
    with pytest.raises(NotApproved, match="voids the approval"):
        upload.send(permission)
    assert not site.upstream.uploads


@pytest.mark.parametrize(
    ("answer", "words", "may_repeat"),
    [
        ((401, "unauthorized"), "Log in again", True),
        ((403, "no"), "not on the intake's list", True),
        ((429, "slow down"), "quota", True),
        ((200, "<html>Sign in</html>"), "not the intake", True),
        ((502, f"bad gateway for {TOKEN}"), "not retried", False),
        ((201, "{}"), "not retried", False),
    ],
)
def test_a_failed_upload_is_sent_once_and_only_a_clear_refusal_may_be_repeated(
    site, answer, words, may_repeat
):
    run, site.upstream.intake = adopted(site), answer
    with pytest.raises(BenchgateError, match=words) as failure:
        send(run)
    assert len(site.upstream.uploads) == 1 and TOKEN not in str(failure.value) + run.events.path.read_text()
    if may_repeat:
        assert not any("duplicate" in warning for warning in granted(run).plan.warnings)
    else:
        with pytest.raises(GuardStop, match="not sent twice"):
            granted(run)


def test_a_test_upload_leaves_the_official_one_open_and_both_are_only_queued(site):
    send(run := adopted(site), test=True)
    send(adopted(site))
    assert [body.get("test") for _, body in site.upstream.uploads] == [True, None]
    found = figures(run.folder)
    assert (found["upload"], found["verified_bugs"]) == ("queued", None)
    assert f"queued as {ID}. It is not scored" in found["provenance"][-1]["text"]


@pytest.mark.parametrize("command", ["publish", "checklist"])
def test_a_workload_with_no_board_says_so(tmp_path, command):
    run = Run(tmp_path / "one")
    run.update(state="completed")
    words = {"title": "", "output": tmp_path, "trials": 1, "reachable": [], "rows": []}
    made = Plan(workload="quant", budget=Budget(ceiling=0), terms={}, **words)
    approval.claim(run, made, flow_run="1", approver="test")
    done = cli(command, run.folder)
    assert done.code == 2 and "has no leaderboard" in done.err and "benchgate export" in done.err


def test_harbors_upload_options_are_refused_and_not_ignored(site):
    done = cli("publish", adopted(site).folder, "--public", "--redact")
    assert done.code == 2 and "--public, --redact: only for Harbor runs" in done.err
