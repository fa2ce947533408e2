"""A run's record stays true when its files are lost or copied, or the clock is wrong."""

import shutil

import pytest

from benchgate import api
from benchgate.errors import BadInput
from benchgate.infra import plans
from benchgate.lifecycle.resume_plan import ResumeOptions
from benchgate.operations import specs
from benchgate.runs import approval, registry
from benchgate.runs.folder import Run
from benchgate.util import files
from support import nights, played
from support.bench import ROOT, cli


@pytest.fixture
def granted(bench):
    """A run that has spent $1.50 of its $9."""
    bench.spec(played.TASKS[:2], ceiling_usd=9)
    granted = nights.approved(bench, "run")
    nights.spend(granted, 1.5)
    return granted


def keep_lines(ledger, lines):
    ledger.write_text("".join(ledger.read_text().splitlines(keepends=True)[:lines]))


LOSSES = {
    "deleted": lambda ledger: ledger.unlink(),
    "emptied": lambda ledger: keep_lines(ledger, 0),
    "an older copy": lambda ledger: keep_lines(ledger, 1),
}


@pytest.mark.parametrize("loss", LOSSES)
def test_a_run_whose_ledger_is_lost_has_an_unknown_spend(granted, loss):
    assert api.status(granted.run.folder)["spend_usd"] == 1.5
    LOSSES[loss](granted.run.ledger)
    assert api.status(granted.run.folder)["spend_usd"] is None


@pytest.mark.parametrize("loss", LOSSES)
def test_a_run_whose_ledger_is_lost_is_offered_no_resume(granted, loss):
    LOSSES[loss](granted.run.ledger)
    result = cli("resume", granted.run.folder)
    assert result.code == 2
    assert "what the run has spent is unknown" in " ".join(result.err.split())


@pytest.mark.parametrize("loss", LOSSES)
def test_a_ledger_that_is_lost_after_the_approval_admits_no_call(granted, loss):
    LOSSES[loss](granted.run.ledger)
    with pytest.raises(BadInput, match="missing or cut short"):
        nights.spend(granted, 8)


@pytest.mark.parametrize("workload", ["harbor", "matrix", "quant", "top50"])
def test_the_lost_ledger_of_an_earlier_release_is_noticed(tmp_path, workload):
    run = Run(shutil.copytree(ROOT / "tests/stored/0.2.0" / workload, tmp_path / workload))
    run.ledger.unlink()
    assert api.status(run.folder)["spend_usd"] is None


def lower_the_ceiling(run, dollars):
    plan = plans.for_resume(run, ResumeOptions(dollars))
    approval.claim(run, plan, flow_run=f"resume-{dollars}", approver="the test")


@pytest.mark.parametrize("stored", [lambda run: None, nights.as_stored_by_0_3], ids=["now", "by 0.3"])
def test_a_clock_that_is_set_back_restores_no_older_ceiling(granted, monkeypatch, stored):
    for year, dollars in ((2001, 5), (2000, 3)):
        monkeypatch.setattr(files, "now", lambda year=year: f"{year}-01-01T00:00:00.000+00:00")
        lower_the_ceiling(granted.run, dollars)
    stored(granted.run)
    assert approval.latest_plan(granted.run).budget.ceiling == 3_000_000


@pytest.mark.parametrize("name", ["run.bak", "a", "Copy of run"])
@pytest.mark.parametrize("copy", [shutil.copytree, lambda run, link: link.symlink_to(run)], ids=["cp", "ln"])
def test_a_copy_of_a_run_is_not_another_run(bench, granted, copy, name):
    copy(granted.run.folder, bench.output / name)
    assert [run.id for run in registry.under(bench.output)] == ["run"]


def test_the_copy_that_has_got_furthest_is_the_run(bench, granted):
    lower_the_ceiling(Run(shutil.copytree(granted.run.folder, bench.output / "run.bak")), 5)
    assert [run.id for run in registry.under(bench.output)] == ["run.bak"]


def test_a_copy_that_nothing_counts_cannot_spend(bench, granted, prefect):
    copy = shutil.copytree(granted.run.folder, bench.output / "run.bak")
    digest = cli("resume", copy, "--json").json["digest"]
    result = cli("resume", copy, "--approve", digest)
    assert "is a copy of run run" in " ".join(result.err.split())
    assert (result.code, bench.provider.seen) == (2, [])


def test_copies_of_a_run_add_no_stored_trials(bench):
    routes = {"strong": {"model": "@strong", "from": "last", "max_age_days": 7}, "auto": "@thrifty"}
    bench.spec(played.TASKS[:3], intent="comparison", routes=routes, ceiling_usd=9)
    run = nights.night(bench, "night")
    bench.spec(played.TASKS[:3], intent="comparison", routes=routes, ceiling_usd=9, attempts=3)
    shutil.copytree(run.folder, f"{run.folder}.bak")
    assert bench.plan().trials == 2 * 9 - 3


def grouped(output, *paths):
    groups = registry.by_spec(output, *map(specs.named, paths))
    return {name: [run.id for run in runs] for name, runs in groups.items()}


def test_naming_two_specs_of_one_file_name_gives_each_its_own_earlier_runs(bench):
    paths = {name: bench.write(f"{name}/spec.yaml", {"output": "../runs"}) for name in "ab"}
    for name, path in paths.items():
        nights.as_stored_by_0_3(nights.opened(bench, f"old-{name}", path))
        bench.write(f"{name}/spec.yaml", {"output": "../runs", "name": name})
    nights.opened(bench, "new-a", paths["a"])
    assert grouped(bench.output, paths["b"]) == {"a": ["old-a", "new-a"], "b": ["old-b"]}


def test_a_spec_that_is_named_after_a_move_keeps_the_runs_of_an_earlier_release(bench):
    shutil.copytree(ROOT / "tests/stored/0.3.0", bench.output)
    Run(bench.output / "settled").update(spec=str(bench.folder / "gone/spec.yaml"))
    assert grouped(bench.output, bench.write("spec.yaml", {"name": "nightly"})) == {"nightly": ["settled"]}


def test_another_name_is_another_spec(bench):
    for name in ("first", "second"):
        nights.opened(bench, name, bench.write("spec.yaml", {"name": name}))
    assert grouped(bench.output) == {"first": ["first"], "second": ["second"]}


@pytest.mark.parametrize("name", ["../up", ".hidden", "x" * 61])
def test_a_name_that_cannot_be_a_folder_is_refused(bench, name):
    with pytest.raises(BadInput, match="name"):
        specs.load(bench.spec(name=name))
