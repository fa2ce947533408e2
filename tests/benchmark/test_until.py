"""`until: settled`: the looks, the stored baseline, and a run that is continued."""

import random
from collections import Counter

import pytest

from benchgate.benchmark import resume
from benchgate.benchmark.events import Look, StoredSetAside
from benchgate.benchmark.terms import HarborTerms
from benchgate.errors import BadInput
from benchgate.infra import plans
from benchgate.runs import approval
from support import played
from support.bench import texts

ROUTES = {"strong": "@strong", "close": "@close", "weak": "@thrifty"}
PAIR = {"strong": "@strong", "close": "@close"}


def spec(bench, **changes):
    settings = {
        "intent": "comparison",
        "routes": PAIR,
        "until": "settled",
        "margin_points": 10,
        "ceiling_usd": 900,
    }
    bench.spec(played.TASKS, **settings | changes)


def by_chance(seed=0, **rates):
    """Half of the tasks are always solved, and the rest at the route's rate."""
    luck = random.Random(seed)
    return lambda route, task: int(
        luck.random() < (rates.get(route, 0.7) if task % 2 or rates.get(route) == 0 else 1)
    )


def trials(figures):
    return {route["name"]: route["trials"]["finished"] for route in figures["routes"]}


def test_a_weak_route_stops_at_once_and_an_equal_one_is_repeated_until_it_is_no_worse(bench):
    spec(bench, routes=ROUTES)
    figures = played.to_the_end(played.approve(bench, "run"), by_chance(weak=0))
    close, weak = figures["comparisons"]
    assert (weak["verdict"], weak["stage"]["round"], trials(figures)["weak"]) == ("worse", 1, 50)
    assert (close["verdict"], close["scope"]) == ("no-worse", "these-tasks") and trials(figures)[
        "close"
    ] >= 100
    assert close["similar_tasks_interval"] and "these 50 tasks" in close["sentence"]


def test_the_slow_tasks_of_a_look_come_first(bench):
    spec(bench)
    played.run_jobs(run := played.approve(bench, "run"), by_chance())
    for job in played.look(run).jobs:
        assert job.name.endswith(".look-2") and job.tasks == sorted(job.tasks, reverse=True)


def test_the_plan_gives_the_scope_and_the_cost_at_other_margins(bench):
    spec(bench)
    plan = bench.plan()
    assert "on these 50 tasks (scope: these-tasks)" in texts(plan)["Settles"]
    assert "Expect about" in texts(plan)["Looks"] and "5 points, $" in texts(plan)["Looks"]
    spec(bench, until=None)
    assert plan.estimate.high_usd > 2 * bench.plan().estimate.high_usd


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"rounds": 2}, "remove `rounds`"),
        ({"margin_points": 0}, "margin_points` of 0"),
        ({"intent": "private", "routes": {"strong": "@strong"}}, "needs a comparison"),
        ({"until": "done"}, "settled"),
    ],
)
def test_what_cannot_be_settled_is_refused(bench, changes, said):
    spec(bench, **changes)
    with pytest.raises(BadInput, match=said):
        bench.plan()


def test_a_run_that_stops_within_a_look_reports_the_look_before(bench):
    spec(bench)
    played.run_jobs(run := played.approve(bench, "run"), by_chance())
    added = played.look(run).jobs
    played.jobs.trial(run.jobs / added[1].name, "task-01", 0)
    (pair,) = played.report(run)["comparisons"]
    assert (pair["verdict"], pair["obstacle"], pair["stage"]["round"]) == ("inconclusive", None, 1)
    rest = plans.for_resume(run, None, None, None, False)
    assert rest.terms.resume.remaining == {added[0].name: added[0].trials, added[1].name: added[1].trials - 1}


@pytest.mark.parametrize(
    ("requests", "tokens", "shown"),
    [(2000, None, "2,000 requests"), (None, 10**6, "1,000,000 tokens"), (5, 70, "5 requests and 70 tokens")],
)
def test_a_resume_shows_each_limit_that_it_adds(bench, requests, tokens, shown):
    spec(bench)
    rest = plans.for_resume(played.approve(bench, "run"), None, requests, tokens, False)
    assert [row.text for row in rest.rows if row.label == "Limits"] == [shown]


def test_a_look_that_a_kill_came_before_is_taken_once(bench):
    spec(bench)
    played.run_jobs(run := played.approve(bench, "run"), by_chance())
    resume.clean_up_after_crash(run)
    resume.clean_up_after_crash(run)
    assert len(run.events.of(Look)) == 1 and plans.for_resume(run, None, None, None, False).trials >= 100


def test_no_more_is_bought_while_no_route_can_be_judged(bench):
    spec(bench)
    figures = played.to_the_end(played.approve(bench, "run"), lambda route, task: 0)
    assert figures["recommendation"]["action"] == "fix-the-run" and trials(figures) == {
        "strong": 50,
        "close": 50,
    }


def bought(run, route):
    return sum(
        job.trials for job in HarborTerms.of(approval.latest_plan(run), run).jobs if job.route == route
    )


def test_the_second_comparison_buys_less_of_the_baseline(bench):
    spec(bench)
    played.to_the_end(first := played.approve(bench, "first"), by_chance(), days_ago=3)
    spec(bench, routes={"base": "@strong", "other": "@other"})
    assert (
        f"{bought(first, 'strong')} stored trials from first/strong, up to 3 days old"
        in texts(bench.plan())["Reuses"]
    )
    figures = played.to_the_end(second := played.approve(bench, "second"), by_chance(1))
    assert 44 <= bought(second, "base") < bought(first, "strong")
    assert figures["routes"][0]["stored_trials"] == bought(first, "strong")


@pytest.mark.parametrize(
    ("days_ago", "changes"),
    [(15, {}), (0, {"until": {"reuse_days": 0}}), (0, {"routes": {"close": "@close", "other": "@other"}})],
    ids=["too old", "turned off", "it was no baseline"],
)
def test_trials_that_are_not_stored_for_a_baseline(bench, days_ago, changes):
    spec(bench)
    played.to_the_end(played.approve(bench, "first"), by_chance(), days_ago)
    spec(bench, **changes)
    assert bench.plan().trials == 100


def test_a_baseline_that_has_drifted_runs_afresh(bench):
    spec(bench)
    played.to_the_end(played.approve(bench, "first"), by_chance(strong=0.1, close=0.1))
    figures = played.to_the_end(run := played.approve(bench, "second"), by_chance(strong=1, close=1))
    assert "its score has moved by +" in run.events.last(StoredSetAside).text
    assert (figures["routes"][0]["stored_trials"], figures["routes"][0]["tasks"]) == (0, 50)
    assert "first/" not in texts(bench.plan())["Reuses"]


def test_a_finished_run_is_continued_with_its_trials_as_the_first_look(bench):
    spec(bench, until=None)
    luck = by_chance()
    before = played.to_the_end(run := played.approve(bench, "run"), luck)
    assert before["comparisons"][0]["scope"] == "similar-tasks"
    assert f"`{run.command('settle')}" in before["recommendation"]["reason"]
    plan = plans.for_resume(run, None, None, None, False, settle=True)
    assert Counter(name.rpartition(".")[2] for name in plan.terms.resume.remaining) == {"look-2": 2}
    after = played.to_the_end(played.approve(bench, "run", plan), luck)
    assert (after["comparisons"][0]["verdict"], after["comparisons"][0]["scope"]) == (
        "no-worse",
        "these-tasks",
    )
    assert plans.for_resume(run, None, None, None, False).trials == 0
    with pytest.raises(BadInput, match="already repeats"):
        plans.for_resume(run, None, None, None, False, settle=True)


def test_a_route_with_a_verdict_on_few_trials_says_why_it_goes_on(bench):
    routes = {"strong": "@strong", "thrifty": "@thrifty"}
    settings = {"until": "settled", "attempts": 2, "margin_points": 25, "ceiling_usd": 500}
    bench.spec(played.TASKS[:15], intent="comparison", routes=routes, **settings)
    played.run_jobs(run := played.approve(bench, "run"), lambda *_: 1)
    assert played.look(run).text.endswith("thrifty is no-worse, and goes on until its cost can be judged")
