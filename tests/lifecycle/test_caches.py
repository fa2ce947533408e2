"""What is kept only to save time gives the same answers, and is dropped when its source changes."""

import json
from contextlib import closing

from benchgate.lifecycle import run_status, task_cache
from benchgate.meter.ledger import Call, Ledger
from benchgate.meter.pricing import Reach, Target
from benchgate.operations import sources
from benchgate.router import records
from benchgate.runs import approval
from benchgate.trajectories import view
from support import played


def finished(bench):
    bench.spec(played.TASKS[:3], intent="comparison", routes={"strong": "@strong", "thrifty": "@thrifty"})
    played.to_the_end(run := played.approve(bench, "run"), lambda route, task: int(route == "strong"))
    return run


def reserve(run, amount):
    with closing(Ledger(run.ledger, approval.latest_plan(run).budget)) as ledger:
        ledger.reserve(Call("strong", "smoke", "@strong", amount))


def test_status_follows_the_ledger(bench):
    run = finished(bench)
    for total in (0.25, 0.5):
        reserve(run, 250_000)
        assert [run_status.of(run)["spend_usd"] for _ in range(2)] == [total] * 2


def test_a_task_is_explained_alike_from_the_cache_until_the_run_changes(bench, monkeypatch):
    monkeypatch.setattr(task_cache, "FEWEST_CALLS", 0)
    run = finished(bench)
    assert view.explain(task_cache.read(run, "task-01"), "task-01") == view.explain(
        sources.of_run(run), "task-01"
    )
    reserve(run, 1)
    assert task_cache.read(run, "task-01") is None


def test_a_follower_finds_early_torn_and_rewritten_records(tmp_path):
    def line(id):
        return json.dumps({"request_id": id}) + "\n"

    def fetched(*ids):
        return [record["request_id"] for record in follower.fetch(ids=ids)]

    (path := tmp_path / "records.jsonl").write_text(line("a") + line("b") + line("c")[:9])
    follower = records.Follower(str(path))
    assert (fetched("a", "c"), fetched("b")) == (["a"], ["b"])
    with path.open("a") as file:
        file.write(line("c")[9:])
    assert fetched("c") == ["c"]
    path.write_text(line("d"))
    assert fetched("d") == ["d"]


def test_an_export_that_is_written_again_in_place_is_read_from_its_top(tmp_path):
    def exported(ids):
        path.write_text("".join(json.dumps({"request_id": id}) + "\n" for id in ids))
        return "".join(record["request_id"] for record in follower.fetch())

    follower = records.Follower(str(path := tmp_path / "records.jsonl"))
    assert exported("ab") == "ab"
    assert exported("abc") == "c"
    assert exported("dcba") == "dcba"  # the newest first
    assert exported("efgh") == "efgh"  # only the latest


def test_a_changed_copy_of_a_reach_matches_its_own_targets():
    reach = Reach(chains=((Target(model="old"),),))
    assert reach.matching("old") and reach == Reach(chains=reach.chains)
    assert not reach.model_copy(update={"chains": ((Target(model="new"),),)}).matching("old")
