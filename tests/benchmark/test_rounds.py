"""Rounds: which routes a look stops. Their error rate is among the studies."""

import pytest

from benchgate.benchmark import resume
from benchgate.benchmark.terms import HarborTerms
from benchgate.errors import BadInput
from benchgate.operations import sources
from benchgate.report import render
from benchgate.results import summary
from benchgate.runs import approval, folder
from benchgate.simulator.tasks import Task
from support import jobs, played
from support.bench import texts

TASKS = [Task(f"task-{n:02}", "Do it.", "true", "true") for n in range(40)]
ROUTES = {"strong": "@strong", "weak": "@thrifty", "close": "@close"}


def test_the_plan_deals_every_task_once_by_its_seed_and_shows_the_looks(bench):
    def dealt(asked):
        bench.spec(TASKS, intent="comparison", routes=ROUTES, rounds=asked, ceiling_usd=9)
        return (plan := bench.plan()), HarborTerms.of(plan).cells[0].rounds

    plan, first = dealt(3)
    assert sorted(name for names in first for name in names) == [task.name for task in TASKS]
    assert [job.trials for job in HarborTerms.of(plan).jobs] == [14] * 3
    assert plan.trials == 120 and "14, 27, 40" in texts(plan)["Rounds"]
    other, second = dealt({"count": 3, "seed": 1})
    assert second != first and other.digest != plan.digest == dealt(3)[0].digest


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"intent": "official", "rounds": 2}, "`intent: official` cannot use them"),
        ({"intent": "comparison", "routes": ROUTES, "rounds": 1}, "greater than or equal to 2"),
        ({"intent": "comparison", "routes": ROUTES, "rounds": 3}, "3 rounds need at least as many tasks"),
    ],
)
def test_rounds_that_make_no_sense_are_refused(bench, changes, said):
    bench.spec(**changes)
    with pytest.raises(BadInput, match=said):
        bench.plan()


def play(bench, rewards, first_round=(), **changes):
    """Write each round's jobs by hand, and take the real looks."""
    bench.spec(TASKS, intent="comparison", routes=ROUTES, rounds=4, ceiling_usd=9, **changes)
    run, plan = folder.Run(bench.output / "run"), bench.plan()
    run.update(state="completed")
    approval.claim(run, plan, flow_run="one", approver="the test")
    while True:
        terms = HarborTerms.of(plan, run)
        for job in (job for job in terms.jobs if resume.remaining(run, job)):
            if job.look == 1 and job.route in first_round:
                first_round[job.route](run.jobs / job.name, job.tasks)
            else:
                jobs.job(
                    run.jobs / job.name, {name: rewards[job.route](n) for n, name in enumerate(job.tasks)}
                )
        if not played.look(run):
            break
    assert not any(resume.remaining(run, job) for job in terms.jobs)
    return run, summary.summarize(sources.of_run(run))


def test_a_worse_route_stops_with_a_verdict_and_no_score_while_the_others_go_on(bench):
    run, figures = play(bench, {"strong": lambda n: 1, "weak": lambda n: 0, "close": lambda n: 1})
    strong, weak, close = figures["routes"]
    assert [route["trials"]["finished"] for route in (strong, weak, close)] == [40, 10, 40]
    assert [(pair["verdict"], pair["shared_tasks"]) for pair in figures["comparisons"]] == [
        ("worse", 10),
        ("inconclusive", 40),
    ]
    assert all(route["complete"] for route in figures["routes"])
    assert not any(weak["score"].values()) and weak["sample"] == {"tasks": 10, "of": 40, "mean": 0}
    assert strong["score"]["reward_kept"] == 1 and strong["sample"] is None
    assert "On a sample of 10 of 40 tasks, weak scores worse" in figures["headline"]
    assert "left out" not in str(figures["limits"])
    page = render.write(sources.of_run(run), figures, run.report).read_text()
    assert "none: a sample of 10 of 40 tasks" in page


def test_the_run_ends_when_every_route_has_a_verdict_or_has_clearly_lost(bench):
    run, figures = play(bench, {"strong": lambda n: 0.5, "weak": lambda n: 0.3, "close": lambda n: 0.7})
    stages = [
        (pair["verdict"], pair["stage"]["round"], pair["stage"]["ending"]) for pair in figures["comparisons"]
    ]
    assert stages == [("inconclusive", 2, "unlikely"), ("no-worse", 2, "verdict")]
    assert len(list(run.jobs.iterdir())) == 6
    assert all(route["score"]["by_task"] is None for route in figures["routes"])


def test_a_look_stops_no_route_on_trials_that_faults_decided(bench):
    def outage(job, names):
        for name in names:
            jobs.trial(job, name, None, error="ServiceUnavailableError")

    run, figures = play(bench, dict.fromkeys(ROUTES, lambda n: 1), first_round={"strong": outage})
    assert len(list(run.jobs.iterdir())) == 12
    assert [(pair["verdict"], pair["unknown_trials"]) for pair in figures["comparisons"]] == [
        ("inconclusive", 10)
    ] * 2
    assert figures["headline"].endswith(f"`{run.resume_command} --rerun-faults`.")


def test_the_looks_score_the_reward_that_the_spec_chose(bench):
    solves, flails = (lambda n: {"solved": 1, "turns": 2}), (lambda n: {"solved": 0, "turns": 40})
    run, figures = play(bench, {"strong": solves, "weak": flails, "close": flails}, reward="solved")
    assert [(pair["verdict"], pair["shared_tasks"]) for pair in figures["comparisons"]] == [("worse", 10)] * 2
    other = summary.summarize(sources.chosen(sources.of_run(run), sources.Choices(reward="turns")))
    assert other["comparisons"][0]["difference"] == 38
