"""What earlier releases stored, less the logs.

From 0.2.0 there is a run of each workload, which a limit had stopped. From 0.3.0 there is a run that reused
stored trials and took two looks. Its trials were written by `support.played`. From 0.3.1 there is a run that
a limit stopped between its looks, and a played one that stopped after its first round.
"""

import json
import shutil

import pytest

from benchgate import api
from benchgate.benchmark.terms import HarborTerms
from benchgate.infra import plans
from benchgate.lifecycle.resume_plan import ResumeOptions
from benchgate.matrix.terms import MatrixTerms
from benchgate.quant.terms import QuantTerms
from benchgate.results import harbor_jobs
from benchgate.runs import approval
from benchgate.runs.folder import Run
from benchgate.top50.terms import Top50Terms
from benchgate.util import trees
from support import played
from support.bench import ROOT, cli, environment

STORED, MADE_IN = ROOT / "tests/stored", "/tmp/benchgate-stored"
DIGESTS = {
    "0.3.0/settled": (HarborTerms, "d8a62dc6f68937df8864102e6b28010bff61c49190d48d675d0533f6c160dd37"),
    "0.2.0/harbor": (HarborTerms, "662ab29e8ed3dda9e20595daaacbecde24d8a87d965e7f7c8d8972cae8e0b64b"),
    "0.2.0/matrix": (MatrixTerms, "9f1737bc5219394554b560e8c2f9c6bac987614bc55e38e75fe404223ba52d4c"),
    "0.2.0/quant": (QuantTerms, "d11406ba7030ff904e884baa6b95c5ecd32c768264aa1ad997ca65b60e4c03cf"),
    "0.2.0/top50": (Top50Terms, "98bdcc881ee8b4fab78c6c1006666eacf35931c26cc4492e69f2b621933a1b37"),
}


def copy_of(release, tmp_path):
    """Copy a release's runs, as if they had been made in this folder."""
    folder = shutil.copytree(STORED / release, tmp_path / "stored")
    for path in folder.rglob("*.json*"):
        path.write_text(path.read_text().replace(MADE_IN, str(folder)))
    for task in folder.glob("tasks/*"):  # git keeps no empty folder
        (task / "environment").mkdir(exist_ok=True)
    return folder


@pytest.fixture
def stored(tmp_path):
    return copy_of("0.2.0", tmp_path)


@pytest.mark.parametrize("run", DIGESTS)
def test_the_typed_terms_give_the_digest_that_was_approved(run):
    terms, digest = DIGESTS[run]
    plan = approval.latest_plan(Run(STORED / run))
    assert plan.model_copy(update={"terms": terms.of(plan)}).digest == digest


@pytest.mark.parametrize("run", DIGESTS)
def test_a_stored_run_gives_every_figure_that_it_gave_then(run):
    then, now = (
        json.loads((STORED / run / "report/report.json").read_text()),
        api.report(STORED / run),
    )
    figures = {
        key: then[key]
        for key in ("routes", "comparisons", "spend", "matrix", "quant", "claimed_bugs")
        if key in then
    }
    if run == "0.3.0/settled":  # its claim rests on stored trials, and now says so
        (pair,) = figures["comparisons"]
        pair["sentence"] = pair["sentence"].replace("than strong,", "than strong was on 2026-12-31,")
    assert trees.difference(figures, trees.with_keys_of(figures, now)) == []


def test_stored_observations_are_read_as_history(tmp_path):
    shutil.copytree(STORED / "0.3.0", tmp_path / "runs")
    history = api.history(tmp_path / "runs", output=tmp_path)
    assert [(row["run"], row["name"]) for row in history["history"]] == [
        ("settled", "strong"),
        ("settled", "close"),
    ]
    assert "Score over time" in (tmp_path / "history.html").read_text()


@pytest.mark.parametrize("workload", ["harbor", "matrix", "quant"])
def test_a_stopped_run_resumes_to_its_end(stored, prefect, workload):
    if workload != "matrix" and environment() != "local":
        pytest.skip("this run used bubblewrap")
    resume = ("resume", stored / workload, "--requests", 100, "--json")
    before = (stored / workload / "ledger.jsonl").read_text()
    result = cli(*resume, "--approve", cli(*resume).json["digest"])
    assert (result.code, result.json["state"]) == (0, "completed"), result.err
    assert (stored / workload / "ledger.jsonl").read_text().startswith(before)


def test_a_run_that_stopped_between_its_looks_is_finished_with_every_trial_kept(tmp_path, prefect):
    if environment() != "local":
        pytest.skip("this run used bubblewrap")
    run = copy_of("0.3.1", tmp_path) / "between-looks"
    then = json.loads((run / "report/report.json").read_text())["routes"]
    assert trees.difference(then, trees.with_keys_of(then, api.report(run)["routes"])) == []
    kept = {
        path: path.read_text()
        for path in run.glob("jobs/*/*/result.json")
        if harbor_jobs.finished(path.parent)
    }

    resume = ("resume", run, "--requests", 1000, "--json")
    result = cli(*resume, "--approve", cli(*resume).json["digest"])
    assert (result.code, result.json["state"]) == (0, "completed"), result.err
    assert {path: path.read_text() for path in kept} == kept
    assert sum(route["trials"]["finished"] for route in result.json["routes"]) == len(
        list(run.glob("jobs/*/*/result.json"))
    )
    assert result.json["comparisons"][0]["stage"]["ending"]


def test_a_run_that_stopped_between_its_rounds_goes_on_round_by_round(tmp_path):
    run = Run(copy_of("0.3.1", tmp_path) / "between-rounds")
    rest = plans.for_resume(run, ResumeOptions())
    assert rest.terms.resume.remaining == {"strong.round-2": 4, "thrifty.round-2": 4}
    approval.claim(run, rest, flow_run="later", approver="the test")
    figures = played.to_the_end(run, lambda *_: 1)
    assert [route["trials"]["finished"] for route in figures["routes"]] == [12, 12]
