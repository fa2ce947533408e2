"""A rotation and its monthly budget belong to a spec's name, and outlive its runs."""

import shutil
from datetime import UTC, datetime, timedelta

import pytest

from benchgate import api
from benchgate.benchmark.events import Sampled
from benchgate.halt import Halt
from benchgate.lifecycle import monthly_budget
from benchgate.operations import specs
from benchgate.runs import records
from support import nights, played
from support.bench import texts


@pytest.fixture
def rotating(bench):
    """A night's ceiling is $6, so the month has room for one more until $4 is spent."""
    bench.spec(played.TASKS[:6], rotate={"tasks": 2, "monthly_usd": 10}, ceiling_usd=6)
    return bench


def night(bench, name, dollars=0, path=None):
    granted = nights.approved(bench, name, path)
    nights.spend(granted, dollars)
    granted.run.update(state="completed")
    monthly_budget.book(granted.run)
    return granted.run


def sample(run):
    return run.events.last(Sampled).jobs[0].tasks


def test_a_sample_covers_every_task_under_one_digest(bench):
    bench.spec(played.TASKS, rotate=25, ceiling_usd=9)
    plan = bench.plan()
    assert plan.trials == 25
    assert "of about 9 points within 14 runs" in texts(plan)["Rotates"]
    runs = [nights.night(bench, name) for name in ("night-1", "night-2")]
    assert sorted(task for run in runs for task in sample(run)) == [task.name for task in played.TASKS]
    assert bench.plan().digest == plan.digest
    assert not api.history(bench.path)["changes"]


def test_deleting_old_runs_does_not_freeze_it(rotating):
    tasks = []
    for number in range(3):
        run = night(rotating, f"night-{number}")
        tasks += sample(run)
        shutil.rmtree(run.folder)
    assert len(set(tasks)) == 6


def test_it_goes_on_from_the_runs_of_an_earlier_release(rotating):
    first = night(rotating, "night-1")
    nights.as_stored_by_0_3(first)
    assert not set(sample(first)) & set(sample(night(rotating, "night-2")))


def through_a_parent(bench):
    (bench.folder / "ci").mkdir()
    return bench.folder / "ci/../spec.yaml"


def through_a_link(bench):
    (bench.folder / "current.yaml").symlink_to("spec.yaml")
    return bench.folder / "current.yaml"


def after_a_move(bench):
    bench.path = bench.folder.rename(bench.folder.with_name("moved")) / "spec.yaml"


def from_another_checkout(bench):
    checkout = shutil.copytree(bench.folder, bench.folder.with_name("other"), ignore=lambda *_: ["runs"])
    bench.path = checkout / "spec.yaml"
    bench.path.write_text(f"{bench.path.read_text()}output: {bench.output}\n")


def once_it_has_a_name(bench):
    bench.path.write_text(f"{bench.path.read_text()}name: nightly\n")


def after_its_run_is_deleted(bench):
    shutil.rmtree(bench.last.folder)


def after_an_upgrade(bench):
    nights.as_stored_by_0_3(bench.last)


def beside_a_copy_of_its_run(bench):
    shutil.copytree(bench.last.folder, f"{bench.last.folder}.bak")


def after_its_run_is_renamed(bench):
    bench.last.folder.rename(bench.output / "kept")


@pytest.mark.parametrize(
    "change",
    [
        through_a_parent,
        through_a_link,
        after_a_move,
        from_another_checkout,
        once_it_has_a_name,
        after_its_run_is_deleted,
        after_an_upgrade,
        beside_a_copy_of_its_run,
        after_its_run_is_renamed,
    ],
)
def test_the_months_budget_holds(rotating, change):
    night(rotating, "night-1", 5)
    path = change(rotating)
    with pytest.raises(Halt, match=r"spent \$5.00 in 30 days"):
        night(rotating, "night-2", path=path)


def test_a_finished_run_counts_at_what_it_spent(rotating):
    shutil.rmtree(night(rotating, "night-1", 4).folder)
    assert sample(night(rotating, "night-2"))


def test_a_run_that_is_still_going_counts_at_its_ceiling(rotating):
    with nights.approved(rotating, "night-1").run.owned(), pytest.raises(Halt, match=r"spent \$6.00"):
        night(rotating, "night-2")


def test_a_run_whose_ledger_is_lost_counts_at_its_ceiling(rotating):
    night(rotating, "night-1", 1).ledger.unlink()
    with pytest.raises(Halt, match=r"spent \$6.00"):
        night(rotating, "night-2")


def test_what_was_spent_31_days_ago_no_longer_counts(rotating):
    shutil.rmtree(night(rotating, "night-1", 5).folder)
    with records.updating(specs.named(rotating.path), monthly_budget.Charges) as charges:
        charges.by_run["night-1"].at = datetime.now(UTC) - timedelta(days=31)
    assert sample(night(rotating, "night-2"))
