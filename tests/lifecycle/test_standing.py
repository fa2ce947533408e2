"""A standing approval never pays for more than it says, and whatever can spend can be revoked."""

import shutil
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, date, datetime, timedelta
from multiprocessing import get_context

import pytest

from benchgate import api
from benchgate.aws.terms import AwsTerms
from benchgate.infra import plans
from benchgate.lifecycle import standing
from benchgate.operations import specs
from benchgate.runs import approval, records, registry
from benchgate.runs.folder import Run
from benchgate.runs.named_spec import NamedSpec
from benchgate.runs.plan import Budget, Plan
from support import nights
from support.bench import ROOT, cli


def spec_in(project, name="nightly"):
    return NamedSpec(name, project / "runs", project / f"{name}.yaml")


def plan(spec, **terms):
    budget = Budget(ceiling=2_000_000)
    shown = {"title": "t", "trials": 1, "reachable": [], "rows": []}
    return Plan(workload="harbor", budget=budget, terms=terms, output=spec.output, **shown)


def grant(spec, runs=9, dollars=100, offered=None):
    limits = {"runs": runs, "total": dollars * 1_000_000, "until": date.max}
    standing.grant(spec, offered or plan(spec), approver="someone", **limits)


def new_run(spec, name):
    run = Run(spec.output / str(name))
    run.update(**registry.first_state(spec, f"flow-{name}"))
    return run


def spends(spec, name="night", **terms):
    return bool(standing.debit(new_run(spec, name), plan(spec, **terms)))


def left(spec):
    (listed,) = standing.listed([spec.output])
    return listed["runs_left"], listed["usd_left"]


@pytest.fixture
def spec(tmp_path, monkeypatch):
    monkeypatch.setenv("BENCHGATE_HOME", str(tmp_path / "home"))
    return spec_in(tmp_path / "project")


@pytest.mark.parametrize(("runs", "dollars", "granted"), [(3, 100, 3), (100, 9, 4)])
def test_racing_runs_never_overdraw_it(spec, runs, dollars, granted):
    grant(spec, runs, dollars)
    with ProcessPoolExecutor(4, mp_context=get_context("spawn")) as pool:
        answers = list(pool.map(standing.debit, [new_run(spec, n) for n in range(40)], [plan(spec)] * 40))
    assert answers.count("someone (standing approval)") == granted


def test_its_total_covers_what_aws_may_bill_too(spec, monkeypatch):
    monkeypatch.setattr(AwsTerms, "most", 3_000_000)
    grant(spec, dollars=11)
    assert [spends(spec, n) for n in range(3)] == [True, True, False]


def test_it_covers_no_other_digest(spec):
    grant(spec)
    assert not spends(spec, changed=1)


def test_it_covers_no_other_spec_with_the_same_digest(spec):
    grant(spec)
    assert not spends(spec_in(spec.path.parent, "renamed"))


def test_it_covers_no_upload(spec):
    upload = plan(spec).model_copy(update={"action": "publish"})
    grant(spec, offered=upload)
    assert not standing.debit(new_run(spec, "night"), upload)


@pytest.mark.parametrize(("days_ago", "holds"), [(0, True), (1, False)])
def test_it_holds_through_its_last_day(spec, days_ago, holds):
    grant(spec)
    with records.updating(spec, standing.Grants) as grants:
        grants.by_digest[plan(spec).digest].until = datetime.now(UTC).date() - timedelta(days=days_ago)
    assert spends(spec) == holds


def test_a_run_that_died_before_its_approval_is_debited_once(spec):
    grant(spec, runs=1)
    run = new_run(spec, "night")
    assert [bool(standing.debit(run, plan(spec))) for _ in range(2)] == [True, True]
    assert left(spec) == (0, 98)


def test_a_paused_run_is_not_approved_in_advance_again(spec):
    grant(spec)
    run = new_run(spec, "night")
    approver = standing.debit(run, plan(spec))
    approval.claim(run, plan(spec), flow_run="flow", approver=approver, in_advance=True)
    approval.end_for_pause(run, "flow")
    assert not standing.debit(run, plan(spec))
    assert left(spec) == (8, 98)


def test_whoever_granted_it_revokes_it_from_any_folder(spec):
    grant(spec)
    (listed,) = cli("standing", "--revoke", plan(spec).digest[:12], "--json", cwd="/").json["standing"]
    assert listed["revoked"]
    assert not spends(spec)


@pytest.mark.parametrize("source", [[], ["nightly.yaml"], ["runs"]])
def test_a_colleague_on_the_same_volume_lists_and_revokes_it(spec, tmp_path, source):
    grant(spec)
    spec.path.write_text("atempts: a spec with a mistake\n")
    colleague = {"cwd": spec.path.parent, "env": {"BENCHGATE_HOME": str(tmp_path / "colleague")}}
    assert "active" in cli("standing", *source, **colleague).out
    assert cli("standing", *source, "--revoke", plan(spec).digest, **colleague).code == 0
    assert not spends(spec)


@pytest.mark.parametrize("move", [shutil.move, shutil.copytree])
def test_it_does_not_spend_in_a_project_that_was_renamed_or_copied(spec, tmp_path, move):
    grant(spec)
    move(spec.path.parent, tmp_path / "elsewhere")
    assert not spends(spec_in(tmp_path / "elsewhere"))
    assert "moved" in cli("standing", tmp_path / "elsewhere/runs").out


def test_it_spends_through_a_link_to_its_project(spec, tmp_path):
    grant(spec)
    (tmp_path / "link").symlink_to(spec.path.parent)
    assert spends(spec_in(tmp_path / "link"))


def test_a_revocation_that_finds_nothing_says_so(spec):
    result = cli("standing", "--revoke", "abcdef123456")
    assert result.code == 2
    assert "nothing was revoked" in result.err


def test_a_run_that_stopped_counts_at_its_ceiling(spec):
    grant(spec)
    run = new_run(spec, "night")
    approver = standing.debit(run, plan(spec))
    nights.spend(approval.claim(run, plan(spec), flow_run="flow", approver=approver, in_advance=True), 0.5)
    run.update(state="stopped")
    standing.book(run)
    assert left(spec) == (8, 98)


def test_a_completed_sweep_counts_at_what_it_spent_even_once_it_is_deleted(prefect, tmp_path):
    path = shutil.copytree(ROOT / "examples", tmp_path / "examples") / "matrix.yaml"
    spec = specs.named(path)
    grant(spec, dollars=5, offered=plans.for_run(path))
    nights.sweep(path)
    (run,) = registry.under(spec.output)
    spent = api.status(run.folder)["spend_usd"]
    shutil.rmtree(run.folder)
    assert 0 < spent < 1
    assert left(spec) == (8, pytest.approx(5 - spent))
