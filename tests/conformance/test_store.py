"""Both stores, the lease and the mirror, against a real SeaweedFS."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress

import pytest
from botocore.stub import Stubber

from benchgate.errors import BadInput
from benchgate.meter import ledger
from benchgate.meter.ledger import Call, Ledger, Totals
from benchgate.runs import registry
from benchgate.runs.folder import Run
from benchgate.runs.mirror import mirror_of
from benchgate.runs.mirrored_files import Part
from benchgate.runs.plan import Budget
from benchgate.store import lease, location
from benchgate.store.base import Busy, Conflict, StoreError
from benchgate.store.lease import Lease
from benchgate.util import files, secrets
from support.provider import until

pytestmark = pytest.mark.xdist_group("s3")
SECONDS = 6


@pytest.fixture
def url(s3, link, monkeypatch):
    monkeypatch.setenv(lease.VARIABLE, str(SECONDS))
    monkeypatch.setattr("benchgate.runs.mirror.HANDOVER_SECONDS", 0)
    return s3.new_output()


@pytest.fixture
def bucket(url):
    return location.store_of(location.folder_of(url))


@pytest.fixture(params=["folder", "s3"])
def store(request, tmp_path):
    return (
        request.getfixturevalue("bucket") if request.param == "s3" else location.store_of(tmp_path / "runs")
    )


def test_of_eight_who_create_a_key_one_succeeds(store):
    def create(number):
        with suppress(Conflict):
            return store.write("claims/one", f"{number}".encode(), replacing=None) and f"{number}".encode()

    with ThreadPoolExecutor(8) as pool:
        winners = list(filter(None, pool.map(create, range(8))))
    assert winners == [store.read("claims/one").data]


def test_racing_swaps_lose_no_update(store):
    def add(number):
        while True:
            stored = store.read("list")
            with suppress(Conflict):
                return store.write("list", stored.data + b" %d" % number, replacing=stored.version)

    store.write("list", b"start", replacing=None)
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(add, range(24)))
    assert sorted(map(int, store.read("list").data.split()[1:])) == list(range(24))


def test_a_folder_is_listed_flat_or_deep(store):
    version = store.write("a/é b+%41.json", b"1", replacing=None)
    store.write("a/inner/c", b"2", replacing=None)
    store.write("ab", b"3", replacing=None)
    assert store.versions("a") == {"é b+%41.json": version, "inner/": ""}
    assert sorted(store.versions("a", deep=True)) == ["inner/c", "é b+%41.json"]


def test_a_write_whose_answer_is_lost_is_no_conflict(bucket, link):
    bucket.write("first", b"1", replacing=None)
    faults = iter(["reply"])
    link.fault = lambda method, path: next(faults, None)
    assert bucket.write("claim", b"mine", replacing=None) == bucket.read("claim").version


@pytest.mark.parametrize("ignored", ["IfMatch", "IfNoneMatch"])
def test_a_server_that_ignores_a_condition_is_refused(bucket, s3, url, ignored):
    def ignore(params, **_):
        params.pop(ignored, None)

    bucket._client.meta.events.register("provide-client-params.s3.PutObject", ignore)
    with pytest.raises(StoreError, match="does not honour conditional writes"):
        bucket.write("claim", b"1", replacing=None)
    assert s3.keys(url) == []


def test_a_bucket_that_aws_calls_public_is_refused(bucket):
    with Stubber(bucket._client) as aws, pytest.raises(StoreError, match="is public"):
        aws.add_response("get_bucket_policy_status", {"PolicyStatus": {"IsPublic": True}})
        bucket.refuse_if_public()


def test_a_lease_that_is_renewed_is_not_taken(bucket):
    held = Lease(bucket, "lease", "first", patience=0)
    with pytest.raises(Busy, match="held by first"):
        Lease(bucket, "lease", "second", patience=SECONDS + 2)
    held.close(release=True)
    Lease(bucket, "lease", "second", patience=0).close(release=True)


class Machine:
    """One home folder, and with it one working copy of the run."""

    def __init__(self, home, url, monkeypatch):
        self._home = home
        self._monkeypatch = monkeypatch
        self._url = f"{url}/run"

    @property
    def run(self):
        self._monkeypatch.setenv("BENCHGATE_HOME", str(self._home))
        return Run(location.folder_of(self._url))

    def find(self, part=Part.WHOLE):
        return registry.find(self.run.location, part)


@pytest.fixture
def first(tmp_path, url, monkeypatch):
    return Machine(tmp_path / "first", url, monkeypatch)


@pytest.fixture
def second(tmp_path, url, monkeypatch):
    return Machine(tmp_path / "second", url, monkeypatch)


def write_trial(run, name):
    files.write_text(run.jobs / "job" / name / "agent/log.txt", "what it did")
    files.write_text(run.jobs / "job" / name / "result.json", "{}")


def trials(run):
    return sorted(path.parent.name for path in run.jobs.glob("*/*/result.json"))


def spend(book, cost):
    call = Call("job", "run", "entry", 2 * cost)
    book.reserve(call)
    book.sync()
    book.settle(call, kind="billed", cost=cost)


def die_after_spending(run, link):
    """Upload one trial and $1. Then finish another and spend $2, with only the lease getting through."""
    with pytest.raises(StoreError, match="last files are only in"), run.owned():
        run.update(state="running")
        with closing(Ledger(run.ledger, Budget(ceiling=50_000_000), mirror_of(run.folder).lease)) as book:
            spend(book, 1_000_000)
            write_trial(run, "uploaded")
            run.save()
            link.fault = lambda method, path: None if ".leases" in path else "request"
            write_trial(run, "late")
            for _ in range(4):
                spend(book, 500_000)
        link.cut()
    link.mend()


def spent(run):
    return Totals.of(ledger.read(run.ledger)).committed


def test_a_successor_counts_at_least_what_a_lost_worker_spent(first, second, link):
    die_after_spending(first.run, link)
    for _ in range(2):  # and counts it once
        with second.run.owned(patience=SECONDS + 3):
            assert 3_000_000 <= spent(second.run) <= 4_500_000
    assert trials(second.run) == ["uploaded"]


def test_a_reader_counts_it_too(first, second, link):
    die_after_spending(first.run, link)
    until(lambda: second.find(Part.STATUS).state()["state"] == "crashed", pause=0.5)
    assert spent(second.find(Part.STATUS)) >= 3_000_000


def test_a_worker_that_comes_back_first_loses_nothing(first, second, link):
    die_after_spending(first.run, link)
    until(lambda: second.find().state()["state"] == "crashed", pause=0.5)
    with first.find().owned():
        pass
    assert (trials(second.find()), spent(second.run)) == (["late", "uploaded"], 3_000_000)


def test_a_worker_that_comes_back_second_follows_its_successor(first, second, link):
    die_after_spending(first.run, link)
    with second.run.owned(patience=SECONDS + 3):
        write_trial(second.run, "again")
    with first.run.owned():
        assert (trials(first.run), spent(first.run)) == (["again", "uploaded"], spent(second.run))
    assert len(list(first.run.folder.glob(".overtaken/*/jobs/job/late/result.json"))) == 1


def test_a_worker_that_is_cut_off_admits_no_call_before_another_may_take_over(first, s3, link):
    run = first.run
    with pytest.raises(StoreError), run.owned():
        held = mirror_of(run.folder).lease
        with closing(Ledger(run.ledger, Budget(ceiling=50_000_000), held)) as book:
            spend(book, 1)
            link.cut()
            time.sleep(SECONDS / 2 + 0.1)
            with pytest.raises(OSError, match="cut off from s3://"):
                spend(book, 1)


def test_a_short_outage_only_delays_a_call(first, second, link, monkeypatch):
    monkeypatch.setenv(lease.VARIABLE, "30")
    run = first.run
    with (
        run.owned(),
        closing(Ledger(run.ledger, Budget(ceiling=9_000_000), mirror_of(run.folder).lease)) as book,
    ):
        run.update(state="completed")
        link.cut()
        threading.Timer(2, link.mend).start()
        spend(book, 1_000_000)
    assert spent(second.find()) == 1_000_000


def test_a_second_machine_cannot_own_a_run_that_is_owned(first, second):
    with first.run.owned(), pytest.raises(Busy, match="is held by"), second.run.owned():
        pass


def test_a_request_to_stop_reaches_the_owner(first, second):
    run = first.run
    with run.owned():
        run.update(state="running")
        run.save()
        second.find().request_stop()
        until(run.stop_request.exists, 20)


def test_a_trial_is_never_stored_without_its_files(first, link, s3, url):
    run = first.run
    with ExitStack() as stack:
        stack.enter_context(pytest.raises(StoreError))
        stack.enter_context(run.owned())
        link.fault = lambda method, path: "request" if "log.txt" in path else None
        write_trial(run, "one")
    assert [key for key in s3.keys(url) if "result.json" in key] == []


def test_what_an_owner_removes_is_removed_everywhere(first, second):
    with first.run.owned():
        first.run.update(state="running")
        write_trial(first.run, "cancelled")
    second.find()
    with first.run.owned():
        for path in [path for path in first.run.jobs.rglob("*") if path.is_file()]:
            path.unlink()
    assert not second.find().jobs.exists()


def test_no_secret_link_or_database_is_uploaded(first, s3, url, tmp_path):
    run = first.run
    key = secrets.remember("sk-planted-in-a-live-log-0123456789")
    files.write_text(tmp_path / "private", "the user's own file")
    with run.owned():
        files.write_text(run.log("router"), f"Bearer {key}")
        files.write_text(run.router / "routing-1/bitrouter.db-wal", "keys")
        files.write_text(run.folder / ".private/submission.env", "TOKEN=1")
        (run.folder / "logs/link").symlink_to(tmp_path / "private")
        os.mkfifo(run.folder / "logs/pipe")
    assert s3.keys(f"{url}/run") == ["logs/router.log"]
    assert s3.read(f"{url}/run/logs/router.log") == b"Bearer [redacted]"


def test_runs_that_have_not_changed_cost_no_download(first, second, link):
    with first.run.owned():
        first.run.update(state="completed")
    registry.under(second.run.folder.parent)
    link.seen.clear()
    assert [run.id for run in registry.under(second.run.folder.parent)] == ["run"]
    assert link.downloads() == []


def test_a_run_that_is_not_there_is_bad_input(first):
    with pytest.raises(BadInput, match="is not a run"):
        first.find()
