"""A reused baseline is accepted only where nothing but the route, and the time, differed."""

import json
import shutil
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest
from dirhash import dirhash

from benchgate.benchmark.reuse import stored, whole
from benchgate.benchmark.terms import HarborTerms, reused_by
from benchgate.errors import BadInput, NotApproved
from benchgate.infra import plans
from benchgate.lifecycle.resume_plan import ResumeOptions
from benchgate.operations import sources
from benchgate.results import summary
from benchgate.runs import approval, folder
from benchgate.simulator import tasks
from benchgate.util import trees
from support import jobs, played
from support.bench import router_config, texts

NAMES = [task.name for task in tasks.TASKS[2:4]]
LAST = {"model": "@strong", "from": "last", "max_age_days": 7}


def results(job, days_old=3, attempts=1, **more):
    ended = (datetime.now(UTC) - timedelta(days=days_old)).isoformat()
    for name in NAMES * attempts:
        jobs.trial(job, name, 1, finished_at=ended, **{key: value(name) for key, value in more.items()})
    return job


def approve(bench, name):
    run, plan = folder.Run(bench.output / name), bench.plan()
    run.update(state="completed", created_at=name)
    return run, approval.claim(run, plan, flow_run="one", approver="the test")


@pytest.fixture
def earlier(bench):
    bench.spec()
    run, _ = approve(bench, "earlier")
    results(run.jobs / "strong")
    return run


def against(bench, baseline, **changes):
    name = "strong" if "model" in baseline else "base"
    bench.spec(intent="comparison", routes={name: baseline, "thrifty": "@thrifty"}, **changes)
    return bench.plan()


def test_a_reused_route_has_no_job_and_its_report_outlives_the_source(bench, earlier):
    plan = against(bench, {"from": "runs/earlier/strong"})
    assert [job.route for job in HarborTerms.of(plan).jobs] == ["thrifty"] and plan.trials == 2
    assert "3 days old. The two sides did not run at the same time" in texts(plan)["Reuses"]
    run, granted = approve(bench, "later")
    whole.keep(granted)
    results(run.jobs / "thrifty", days_old=0)
    shutil.rmtree(earlier.folder)
    figures = summary.summarize(sources.of_run(run))
    assert [(r["name"], r["trials"]["finished"]) for r in figures["routes"]] == [("base", 2), ("thrifty", 2)]
    assert figures["routes"][0]["reused"]["source"] == "earlier/strong"
    assert figures["comparisons"][0]["shared_tasks"] == 2
    assert any("3 days old. The two sides did not run at the same time" in line for line in figures["limits"])


def test_a_run_in_rounds_resumes_after_its_source_has_gone(bench, earlier):
    against(bench, {"from": "runs/earlier/strong"}, rounds=2)
    run, granted = approve(bench, "later")
    whole.keep(granted)
    run.update(spec=str(bench.path))
    shutil.copy(bench.path, run.spec)
    shutil.rmtree(earlier.folder)
    rest = plans.for_resume(run, ResumeOptions())
    assert rest.terms.resume.remaining == {"thrifty.round-1": 1}
    assert "Further rounds follow" in texts(rest)["Then"]
    assert (rest.terms.reuse, reused_by(rest)) == (
        granted.plan.terms.reuse,
        reused_by(granted.plan),
    )


def test_results_that_change_after_the_approval_are_not_used(bench, earlier):
    against(bench, {"from": "runs/earlier/jobs/strong"})
    _, granted = approve(bench, "later")
    result = next(earlier.jobs.glob("strong/*/result.json"))
    result.write_text(result.read_text().replace('"reward": 1', '"reward": 0'))
    with pytest.raises(NotApproved, match="changed after the plan was shown"):
        whole.keep(granted)
    assert bench.plan().digest != granted.plan.digest


def test_each_difference_from_a_run_is_named(bench, earlier):
    bench.spec(tasks.TASKS[4:5])
    shutil.rmtree(bench.folder / "tasks" / NAMES[0])
    (bench.folder / "tasks" / NAMES[1] / "notes.txt").write_text("changed")
    with pytest.raises(BadInput) as refusal:
        against(
            bench,
            {"from": "runs/earlier/strong", "max_age_days": 2},
            chosen=[],
            attempts=2,
            agent={"name": "terminus-2", "kwargs": {"record_terminal_session": False, "max_turns": 3}},
            harbor={"config": {"agent_timeout_multiplier": 2, "environment": {"override_cpus": 1}}},
        )
    assert (
        str(refusal.value).partition("strong:\n")[2].split()
        == f"""
        tasks: no result for {tasks.TASKS[4].name}
        tasks: this run lacks {NAMES[0]}
        task checksums: these differ: {NAMES[1]}
        attempts: 1 then, 2 now
        agent.kwargs.max_turns: unset then, 3 now
        agent_timeout_multiplier: unset then, 2 now
        environment.override_cpus: unset then, 1 now
        age: 3 days, and `max_age_days` is 2
        Give it a `model` as well, and only what is missing is run.
    """.split()
    )


@pytest.fixture
def foreign(bench):
    bench.spec()
    config = HarborTerms.of(bench.plan()).cells[0].config
    job = results(
        bench.folder / "theirs",
        task_checksum=lambda name: dirhash(bench.folder / "tasks" / name, "sha256"),
        agent_info=lambda _: {"name": "terminus-2", "version": "2.0.0"},
    )
    config["agents"][0]["kwargs"]["api_base"] = "http://127.0.0.1:9"
    config |= {"override_error_policy": {}, "timeout_multiplier": 1.0}  # Harbor writes its defaults out
    (job / "config.json").write_text(json.dumps(config))
    (job / "lock.json").write_text(
        json.dumps({"harbor": {"version": HarborTerms.of(bench.plan()).harbor.version}})
    )
    assert against(bench, {"from": "./theirs"}).trials == 2
    return job


@pytest.mark.parametrize(
    ("file", "change", "said"),
    [
        ("lock.json", {"harbor": {"version": "0.1.0"}}, "agent: terminus-2 of Harbor 0.1.0 then"),
        ("lock.json", {"harbor": {}}, "agent: terminus-2 of Harbor of unknown version then"),
        ("*/result.json", {"agent_info": {"name": "codex"}}, "agent: codex of Harbor"),
        ("*/result.json", {"task_checksum": None}, "task checksums: these differ"),
        ("config.json", {"environment": {"type": "daytona"}}, "environment: daytona then"),
        ("config.json", {"verifier": {"override_timeout_sec": 5}}, "verifier.override_timeout_sec: 5 then"),
    ],
)
def test_each_difference_from_a_job_made_elsewhere_is_named(bench, foreign, file, change, said):
    for path in foreign.glob(file):
        path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(BadInput, match=said):
        bench.plan()


@pytest.mark.parametrize(
    ("baseline", "said"),
    [
        ({"from": "runs/earlier/stron"}, "Did you mean `strong`"),
        ({"from": "no-such-run/strong"}, "not a run's id or folder"),
        ({"from": "./tasks"}, "neither RUN/ROUTE nor a Harbor job"),
        ({"from": "runs/earlier/strong", "routing": "other.yaml"}, "gets no request"),
        ({"from": "runs/earlier/strong", "model": "@other"}, "cannot reuse.*entry:"),
        ({"from": "last", "model": "@strong"}, "needs `max_age_days`"),
        ({"form": "last"}, "Did you mean `from`"),
    ],
)
def test_a_source_that_cannot_be_used_is_explained(bench, earlier, baseline, said):
    with pytest.raises(BadInput, match=said):
        against(bench, baseline)


def test_a_sweep_keeps_its_digest_whether_or_not_it_finds_a_recent_baseline(bench):
    first = against(bench, LAST)
    assert first.trials == 4 and "no earlier results" in texts(first)["Reuses"]
    results(approve(bench, "night-1")[0].jobs / "strong", days_old=6)
    second = bench.plan()
    assert second.trials == 2 and second.digest == first.digest
    run, granted = approve(bench, "night-2")
    stored.keep(granted)
    assert [job.route for job in HarborTerms.of(granted.plan, run).jobs] == ["thrifty"]
    assert "night-1/strong, up to 6 days old" in texts(bench.plan())["Reuses"]

    for changed, said in (
        (LAST | {"max_age_days": 5}, "age: 6 days"),
        (LAST | {"model": "@other"}, "entry:"),
    ):
        plan = against(bench, changed)
        assert plan.trials == 4 and said in texts(plan)["Reuses"]


def to_run(bench):
    run, granted = approve(bench, "later")
    stored.keep(granted)
    return {job.route: job.tasks for job in HarborTerms.of(granted.plan, run).jobs}


@pytest.mark.parametrize("source", ["last", "runs/earlier/strong"])
def test_only_new_tasks_changed_tasks_and_missing_attempts_are_run(bench, earlier, source):
    (bench.folder / "tasks" / NAMES[1] / "notes.txt").write_text("changed")
    against(bench, LAST | {"from": source}, chosen=tasks.TASKS[2:5], attempts=2)
    assert Counter(to_run(bench)["strong"]) == {NAMES[0]: 1, NAMES[1]: 2, tasks.TASKS[4].name: 2}


def test_stored_and_fresh_trials_make_one_route(bench, earlier):
    against(bench, LAST, chosen=tasks.TASKS[2:5])
    assert to_run(bench) == {"strong": [tasks.TASKS[4].name], "thrifty": None}
    run = folder.Run(bench.output / "later")
    jobs.trial(run.jobs / "strong", tasks.TASKS[4].name, 0)
    shutil.rmtree(earlier.folder)
    strong = summary.summarize(sources.of_run(run))["routes"][0]
    assert (strong["complete"], strong["stored_trials"], strong["tasks"]) == (True, 2, 3)
    assert strong["score"]["by_task"] == pytest.approx(2 / 3)


def test_a_trial_that_a_fault_decided_is_run_again(bench):
    bench.spec()
    job = approve(bench, "earlier")[0].jobs / "strong"
    ended = datetime.now(UTC).isoformat()
    jobs.trial(job, NAMES[0], 0, finished_at=ended)
    jobs.trial(job, NAMES[1], None, error="EnvironmentStartTimeoutError", finished_at=ended)
    against(bench, LAST)
    assert to_run(bench)["strong"] == [NAMES[1]]


def test_a_job_that_was_cut_short_gives_no_trial(bench, earlier):
    shutil.rmtree(next((earlier.jobs / "strong").iterdir()))
    assert "the job did not finish" in texts(against(bench, LAST))["Reuses"]


@pytest.mark.parametrize(
    ("edit", "trials"),
    [
        (lambda config: config["presets"]["thrifty"].update(model="simulated:small"), 2),
        (lambda config: config["providers"]["simulated"]["models"].append({"id": "new"}), 2),
        (lambda config: config["presets"]["strong"].update(system_prompt="Be brief."), 4),
        (lambda config: config["providers"]["simulated"].update(api_base="http://127.0.0.1:9/v1"), 4),
    ],
    ids=["another preset", "another model", "its own preset", "its provider"],
)
def test_only_what_the_route_itself_uses_must_be_unchanged(bench, edit, trials):
    config = router_config(bench.provider.url)
    routing = {
        "routing": {"config": "bitrouter.yaml", "template": False},
        "endpoint": "simulated",
        "prices": None,
    }
    bench.write("bitrouter.yaml", config)
    bench.spec(**routing)
    results(approve(bench, "earlier")[0].jobs / "strong")
    edit(config)
    bench.write("bitrouter.yaml", config)
    assert against(bench, LAST, **routing).trials == trials


@pytest.mark.parametrize(
    ("config", "said"),
    [
        ({"extra_instructions": ["The answer is 42."]}, "extra_instructions"),
        ({"verifier": {"disable": True}}, "verifier.disable"),
        ({"verifier": {"env": {"STRICT": "1"}}}, "verifier.env.STRICT"),
        ({"environment": {"extra_allowed_hosts": ["example.org"]}}, "environment.extra_allowed_hosts"),
        ({"agents": [{"env": {"HINT": "1"}}]}, "agent.env.HINT"),
        ({"retry": {"max_retries": 2}}, "retry.max_retries"),
        ({"a_setting_of_a_later_harbor": 1}, "a_setting_of_a_later_harbor"),
    ],
)
def test_whatever_else_a_job_sets_keeps_its_trials_out(bench, foreign, config, said):
    path = foreign / "config.json"
    then = json.loads(path.read_text())
    if "agents" in config:
        config = {"agents": [trees.merge(then["agents"][0], config["agents"][0])]}
    path.write_text(json.dumps(trees.merge(then, config)))
    with pytest.raises(BadInput, match=said):
        bench.plan()


def test_trials_are_not_reused_once_a_file_of_instructions_has_changed(bench):
    hints = bench.folder / "hints.md"
    hints.write_text("Be brief.")
    harbor = {"config": {"extra_instruction_paths": [str(hints)]}}
    bench.spec(harbor=harbor)
    results(approve(bench, "earlier")[0].jobs / "strong")
    assert against(bench, LAST, harbor=harbor).trials == 2
    hints.write_text("The answer is 42.")
    plan = bench.plan()
    assert plan.trials == 4
    assert "extra_instruction_paths[0]: content" in texts(plan)["Reuses"]


def test_a_stray_pycache_does_not_waste_a_run_that_reuses_trials(bench, earlier):
    (bench.folder / "tasks" / NAMES[0] / "__pycache__").mkdir()
    (bench.folder / "tasks" / NAMES[0] / "__pycache__/test.pyc").write_text("compiled")
    against(bench, LAST)
    assert to_run(bench) == {"thrifty": None}
    run = folder.Run(bench.output / "later")
    results(run.jobs / "thrifty", days_old=0, task_checksum=lambda name: f"harbor-counts-the-cache-{name}")
    (pair,) = summary.summarize(sources.of_run(run))["comparisons"]
    assert pair["shared_tasks"] == 2


def test_every_claim_on_stored_trials_names_their_dates(bench, earlier):
    against(bench, LAST)
    to_run(bench)
    run = folder.Run(bench.output / "later")
    results(run.jobs / "thrifty", days_old=0)
    figures = summary.summarize(sources.of_run(run))
    then = f"strong as it was on {(datetime.now(UTC) - timedelta(days=3)).date()}"
    assert then in figures["comparisons"][0]["sentence"]
    assert then in figures["recommendation"]["reason"]


def test_rounds_take_the_trials_that_from_names(bench, earlier):
    assert against(bench, LAST, rounds=2).trials == 2
    run = played.approve(bench, "later")
    played.run_jobs(run, lambda *_: 1)
    assert [job.name for job in played.look(run).jobs] == ["thrifty.round-2"]
