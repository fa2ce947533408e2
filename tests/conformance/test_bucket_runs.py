"""Runs whose `output` is a bucket, from machines that share nothing else."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from benchgate.simulator.tasks import TASKS
from benchgate.store import lease
from support import buckets, matrices, nights
from support.bench import PRICES, cli
from support.machines import Team
from support.provider import until

pytestmark = [pytest.mark.xdist_group("s3"), pytest.mark.usefixtures("warmed", "prefect")]
ONE_TASK = TASKS[2:3]


@pytest.fixture
def team(bench, s3, link, monkeypatch):
    monkeypatch.setenv(lease.VARIABLE, "16")
    return Team(bench, s3)


def test_the_plan_names_the_bucket_and_changes_nothing(team, bench, s3):
    bench.spec(ONE_TASK, output=team.url)
    plan = team.cli("plan", bench.path, "--json", cwd=bench.folder).json
    assert plan["output"] == plan["terms"]["store"] == team.url
    assert "home-" not in json.dumps(plan)
    assert (s3.keys(team.url), list(bench.folder.glob("s3*"))) == ([], [])


@pytest.mark.parametrize(
    ("output", "cause"),
    [("gs://team/runs", "neither a folder nor s3://"), ("s3://no-such-bucket/runs", "NoSuchBucket")],
)
def test_an_output_that_cannot_be_used_is_refused(team, bench, output, cause):
    refused = team.cli("plan", bench.spec(ONE_TASK, output=output))
    assert refused.code == 2
    assert cause in refused.err


def test_a_bucket_as_a_commands_own_output_never_becomes_a_folder(team, tmp_path):
    refused = team.cli("demo", "--output=s3://team/runs", cwd=tmp_path)
    assert (refused.code, list(tmp_path.glob("s3*"))) == (2, [])


def test_two_jobs_with_one_digest_pay_once_and_anyone_reads_the_run(team, bench, link, s3, tmp_path):
    bench.spec(ONE_TASK, output=team.url)
    digest = team.digest()
    with ThreadPoolExecutor(2) as pool:
        jobs = list(pool.map(lambda _: team.cli("run", bench.path, "--approve", digest, "--json"), range(2)))
    jobs.sort(key=lambda job: job.code)
    assert [job.code for job in jobs] == [0, 3], [job.err for job in jobs]
    assert len({seen.session for seen in bench.provider.trial_requests}) == 1
    run = jobs[0].json["run_dir"]
    assert run.startswith(f"{team.url}/")

    link.seen.clear()
    assert team.cli("status", run, "--json").json["spend_usd"] == bench.provider.tally / 1e6
    assert run in [one["run_dir"] for one in team.cli("status", team.url, "--json").json["runs"]]
    for source in (team.url, bench.path):
        assert [row["score"] for row in team.cli("history", source, "--json").json["history"]] == [1]
    assert [path for path in link.downloads() if "/jobs/" in path] == []

    assert team.cli("report", run, "--json").json["routes"][0]["score"]["by_task"] == 1
    assert team.cli("explain", run, ONE_TASK[0].name).code == 0
    assert team.cli("audit", run).code == 0
    exported = team.cli("export", run, "--output", tmp_path / "run.tar.gz")
    assert exported.code == 0, exported.err
    assert [key for key in s3.keys(team.url) if buckets.SECRET.encode() in s3.read(f"{team.url}/{key}")] == []


def test_a_run_whose_worker_is_killed_goes_on_elsewhere_with_its_evidence(team, bench):
    bench.launched(chosen=TASKS[2:4], concurrency=1, output=team.url)
    bench.provider.hold_after(3)
    worker = team.start("run", bench.path, "--approve", team.digest())
    kept = until(team.stored_trials, 300, pause=0.5)
    worker.kill()
    worker.wait()
    bench.provider.release.set()

    ending = team.resume().json

    assert ending["state"] == "completed"
    assert kept.items() < team.stored_trials().items()
    assert bench.provider.tally / 1e6 <= ending["spend_usd"] <= 2
    calls, records = (
        [json.loads(line) for line in team.server.read(f"{ending['run_dir']}/{name}").splitlines()]
        for name in ("ledger.jsonl", "router/records.jsonl")
    )
    session = f"{next(iter(kept)).split('/')[-2]}__agent"
    of_the_kept_trial = {call["id"] for call in calls if call.get("session") == session}
    assert set() < of_the_kept_trial <= {record["request_id"] for record in records}


def test_a_worker_that_is_cut_off_stops_spending(team, bench, link):
    bench.spec(TASKS[2:4], concurrency=1, output=team.url)
    bench.provider.hold_after(0)
    worker = team.start("run", bench.path, "--approve", team.digest())
    until(lambda: bench.provider.trial_requests, 300)
    link.cut()
    ending = bench.finish(worker)
    assert (ending.code, len(bench.provider.trial_requests)) == (1, 1)
    assert "cut off from s3://" in ending.err


def test_a_colleague_stops_a_run(team, bench):
    bench.spec(ONE_TASK, output=team.url)
    bench.provider.hold_after(0)
    worker = team.start("run", bench.path, "--approve", team.digest())
    until(lambda: bench.provider.trial_requests, 300)
    assert team.cli("stop", team.last_run(), "--json").json["state"] == "interrupted"
    assert bench.finish(worker).code == 130


def test_a_standing_approval_for_one_run_pays_for_one_on_any_worker(team, bench, monkeypatch):
    bench.spec(ONE_TASK, output=team.url, approval_timeout_sec=1)
    limits = ("--runs", 1, "--total", 10, "--until", "2999-01-01")
    assert team.cli("approve", "--standing", bench.path, team.digest(), *limits).code == 0
    for _ in range(2):
        monkeypatch.setenv("BENCHGATE_HOME", str(team.new_home()))
        nights.sweep(bench.path)
    runs = team.cli("status", bench.path, "--json").json["runs"]
    assert [run["state"] for run in runs] == ["completed", "declined"]
    (listed,) = team.cli("standing", team.url, "--json").json["standing"]
    assert (listed["runs_left"], listed["usd_left"]) == (0, pytest.approx(10 - bench.provider.tally / 1e6))


def test_a_worker_reuses_the_trials_that_another_stored(team, bench):
    routes = {"strong": {"model": "@strong", "from": "last", "max_age_days": 7}, "thrifty": "@thrifty"}
    bench.spec(ONE_TASK, intent="comparison", routes=routes, output=team.url)
    digest = team.digest()
    assert team.cli("run", bench.path, "--approve", digest).code == 0
    bench.provider.seen.clear()
    assert team.cli("run", bench.path, "--approve", digest, "--again").code == 0
    assert {seen.model for seen in bench.provider.trial_requests} == {"@thrifty"}


def test_a_matrix_runs_in_a_bucket(team, bench):
    matrices.write_sums(bench.folder / "sums.csv", 3)
    with matrices.Models() as models:
        spec = {
            "workload": "matrix",
            "benchmarks": {"sums": {"path": "sums.csv"}},
            "endpoint": {"url": models.url},
            "routing": {"declared": ["sim:large", "sim:small"]},
            "routes": {"strong": "@strong"},
            "prices": PRICES,
            "ceiling_usd": 1,
            "output": team.url,
        }
        bench.write("spec.yaml", spec)
        ending = team.cli("run", bench.path, "--approve", team.digest(), "--json").json
    assert cli("report", ending["run_dir"], "--json").json["routes"] == ending["routes"]
