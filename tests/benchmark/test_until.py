"""`until: settled`: the looks, the stored baseline, and a run that is continued."""

import random
import re
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from benchgate import api
from benchgate.benchmark import resume
from benchgate.benchmark.events import Look, Steered, StoredSetAside
from benchgate.benchmark.terms import HarborTerms
from benchgate.errors import BadInput
from benchgate.infra import plans
from benchgate.lifecycle.resume_plan import ResumeOptions
from benchgate.meter.pricing import Usage
from benchgate.runs import approval
from benchgate.util import money
from support import played
from support.bench import texts
from support.provider import RATES

ROUTES = {"strong": "@strong", "close": "@close", "weak": "@thrifty"}
REUSING = {"reuse_days": 14}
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


def costing(share, seed=0):
    """The baseline's trials take about 10,000 tokens, and the others' this share of that."""
    luck = random.Random(seed)
    return lambda route, task: round(
        10_000 * luck.lognormvariate(0, 0.4) * (1 if route == "strong" else share)
    )


def settle(bench, run):
    return played.approve(bench, run.id, plans.for_resume(run, ResumeOptions(settle=True)))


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
    assert "At other margins, equal routes cost: 3 points," in texts(plan)["Looks"]
    assert f"to {money.about(plan.estimate.high_usd)}. Routes that are 20" in texts(plan)["Looks"]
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
    rest = plans.for_resume(run, ResumeOptions())
    assert rest.terms.resume.remaining == {added[0].name: added[0].trials, added[1].name: added[1].trials - 1}


@pytest.mark.parametrize(
    ("requests", "tokens", "shown"),
    [(2000, None, "2,000 requests"), (None, 10**6, "1,000,000 tokens"), (5, 70, "5 requests and 70 tokens")],
)
def test_a_resume_shows_each_limit_that_it_adds(bench, requests, tokens, shown):
    spec(bench)
    rest = plans.for_resume(played.approve(bench, "run"), ResumeOptions(requests=requests, tokens=tokens))
    assert [row.text for row in rest.rows if row.label == "Limits"] == [shown]


def test_a_look_that_a_kill_came_before_is_taken_once(bench):
    spec(bench)
    played.run_jobs(run := played.approve(bench, "run"), by_chance())
    resume.clean_up_after_crash(run)
    resume.clean_up_after_crash(run)
    assert len(run.events.of(Look)) == 1 and plans.for_resume(run, ResumeOptions()).trials >= 100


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
    spec(bench, routes={"base": "@strong", "other": "@other"}, until=REUSING)
    assert (
        f"{bought(first, 'strong')} stored trials from first/strong, up to 3 days old"
        in texts(bench.plan())["Reuses"]
    )
    figures = played.to_the_end(second := played.approve(bench, "second"), by_chance(1))
    assert 44 <= bought(second, "base") < bought(first, "strong")
    assert figures["routes"][0]["stored_trials"] == bought(first, "strong")
    assert (
        f"no worse than base was on {(datetime.now(UTC) - timedelta(days=3)).date()}" in figures["headline"]
    )


@pytest.mark.parametrize(
    ("days_ago", "changes"),
    [(15, {}), (0, {"until": "settled"}), (0, {"routes": {"close": "@close", "other": "@other"}})],
    ids=["too old", "not asked for", "it was no baseline"],
)
def test_trials_that_are_not_stored_for_a_baseline(bench, days_ago, changes):
    spec(bench)
    played.to_the_end(played.approve(bench, "first"), by_chance(), days_ago)
    spec(bench, **{"until": REUSING} | changes)
    assert bench.plan().trials == 100


def test_a_baseline_that_has_drifted_runs_afresh(bench):
    spec(bench, until=REUSING)
    played.to_the_end(played.approve(bench, "first"), by_chance(strong=0.1, close=0.1))
    figures = played.to_the_end(run := played.approve(bench, "second"), by_chance(strong=1, close=1))
    assert "its score has moved by +" in run.events.last(StoredSetAside).text
    assert (figures["routes"][0]["stored_trials"], figures["routes"][0]["tasks"]) == (0, 50)
    assert "first/" not in texts(bench.plan())["Reuses"]


def test_a_finished_run_is_continued_with_its_trials_as_the_first_look(bench):
    spec(bench, until=None)
    luck = by_chance(2)
    before = played.to_the_end(run := played.approve(bench, "run"), luck, tokens=costing(0.5))
    assert before["comparisons"][0]["scope"] == "similar-tasks"
    assert f"`{run.command('settle')}" in before["recommendation"]["reason"]
    plan = plans.for_resume(run, ResumeOptions(settle=True))
    assert Counter(name.rpartition(".")[2] for name in plan.terms.resume.remaining) == {"look-2": 2}
    after = played.to_the_end(played.approve(bench, "run", plan), luck, tokens=costing(0.5))
    assert (after["comparisons"][0]["verdict"], after["comparisons"][0]["scope"]) == (
        "no-worse",
        "these-tasks",
    )
    assert plans.for_resume(run, ResumeOptions()).trials == 0
    with pytest.raises(BadInput, match="no question left"):
        plans.for_resume(run, ResumeOptions(settle=True))


def test_a_route_with_a_verdict_on_few_trials_says_why_it_goes_on(bench):
    routes = {"strong": "@strong", "thrifty": "@thrifty"}
    settings = {"until": "settled", "attempts": 2, "margin_points": 25, "ceiling_usd": 500}
    bench.spec(played.TASKS[:15], intent="comparison", routes=routes, **settings)
    played.run_jobs(run := played.approve(bench, "run"), lambda *_: 1, tokens=costing(1))
    assert played.look(run).text.endswith("thrifty is no-worse, and goes on until its cost can be judged")


def test_earlier_trials_steer_attempts_to_noisy_tasks_and_are_no_evidence(bench):
    spec(bench, until=None, attempts=5)
    played.to_the_end(played.approve(bench, "first"), by_chance(strong=0.5))
    spec(bench, margin_points=5)
    played.run_jobs(run := played.approve(bench, "second"), by_chance(1))
    attempts = Counter(int(task[-2:]) % 2 for task in played.look(run).jobs[1].tasks)
    assert attempts[1] > 1.5 * attempts[0]
    assert played.report(run)["routes"][0]["stored_trials"] == 0


def test_a_runs_own_rewards_never_steer_it(bench):
    spec(bench, until=None)
    played.to_the_end(run := played.approve(bench, "run"), by_chance(), tokens=costing(0.5))
    settle(bench, run)
    assert run.events.of(Steered) == []


def a_little_weaker(route, task):
    return 0.6 if route == "strong" else 0.52


def test_a_pause_is_no_verdict_and_settle_goes_on_after_it(bench):
    spec(bench)
    figures = played.to_the_end(run := played.approve(bench, "run"), a_little_weaker, tokens=costing(0.5))
    advice = figures["recommendation"]
    assert (advice["action"], figures["comparisons"][0]["stage"]["ending"]) == ("measure-more", "paused")
    assert run.command("settle") in advice["reason"]
    assert plans.for_resume(run, ResumeOptions()).trials == 0

    after = played.to_the_end(
        settle(bench, run), lambda route, task: int(route == "close"), tokens=costing(0.5)
    )
    assert after["recommendation"]["action"] == "ship"


def test_a_route_whose_estimate_is_beyond_the_margin_is_not_kept_waiting(bench):
    spec(bench)
    figures = played.to_the_end(
        played.approve(bench, "run"), lambda route, task: 0.6 if route == "strong" else 0.4
    )
    assert figures["recommendation"]["action"] == "keep"
    assert "ever" not in figures["recommendation"]["reason"]


def test_an_unclear_saving_is_priced_and_settle_buys_the_trials_that_show_it(bench):
    spec(bench)
    tokens = costing(0.88, seed=1)
    figures = played.to_the_end(run := played.approve(bench, "run"), lambda *_: 1, tokens=tokens)
    (pair,) = figures["comparisons"]
    assert (pair["verdict"], pair["cost_verdict"]) == ("no-worse", "unclear")
    assert figures["recommendation"]["action"] == "measure-more"
    assert (
        f"Settling the cost would cost about {money.about(pair['settle_usd'])}"
        in figures["recommendation"]["reason"]
    )
    offer = plans.for_resume(run, ResumeOptions(settle=True))
    assert texts(offer)["Estimate"].startswith(f"About {money.about(pair['settle_usd'])} more")
    assert (
        played.to_the_end(settle(bench, run), lambda *_: 1, tokens=tokens)["recommendation"]["action"]
        == "ship"
    )


def test_settle_buys_fresh_trials_of_every_task_when_stored_ones_leave_the_saving_unclear(bench):
    spec(bench, attempts=3)
    tokens = costing(0.85)
    played.to_the_end(played.approve(bench, "first"), lambda *_: 1, tokens=tokens)
    spec(bench, until=REUSING)
    figures = played.to_the_end(run := played.approve(bench, "run"), lambda *_: 1, tokens=tokens)
    (pair,) = figures["comparisons"]
    assert (pair["verdict"], pair["cost_verdict"], pair["cost_tasks"]) == ("no-worse", "unclear", 44)
    settled = played.to_the_end(settle(bench, run), lambda *_: 1, tokens=tokens)
    assert (settled["recommendation"]["action"], settled["comparisons"][0]["cost_tasks"]) == ("ship", 50)


def test_a_run_with_no_costs_is_not_offered_to_be_settled(bench):
    spec(bench, until=None)
    figures = played.to_the_end(run := played.approve(bench, "run"), by_chance())
    assert "settle" not in figures["recommendation"]["reason"].lower()
    with pytest.raises(BadInput, match="its trials have no costs"):
        settle(bench, run)


def test_another_baseline_is_judged_by_the_same_rule(bench):
    spec(bench)
    figures = played.to_the_end(run := played.approve(bench, "run"), by_chance())
    low, high = figures["comparisons"][0]["interval"]
    (swapped,) = api.report(run.folder, baseline="close")["comparisons"]
    assert swapped["interval"] == pytest.approx([-high, -low])


def test_the_margin_follows_from_what_a_solved_task_is_worth(bench):
    spec(bench, until=None)
    played.to_the_end(
        played.approve(bench, "first"),
        by_chance(),
        tokens=lambda route, _: 20_000 if route == "strong" else 10_000,
    )
    saved = RATES["large"].cost(Usage(input=10_000)) / 1e6
    spec(bench, margin_points=None, task_value_usd=saved / 0.0755, volume={"tasks_per_month": 30_000})
    plan = bench.plan()
    assert plan.terms.margin_points == 7.5
    assert "saves the planned 50%" in texts(plan)["Pays back"]
    run = played.approve(bench, "second")
    played.to_the_end(run, by_chance(), tokens=costing(0.2))
    assert plans.for_resume(run, ResumeOptions()).terms.margin_points == 7.5


@pytest.mark.parametrize(
    ("share", "tasks_per_month", "said"),
    [(1.1, 10**6, "Never, by the estimate"), (0.5, 1, "Never, in practice"), (0.5, 10**6, "takes 1 day")],
)
def test_the_plan_says_when_the_measuring_pays_for_itself(bench, share, tasks_per_month, said):
    spec(bench, until=None)
    played.to_the_end(
        played.approve(bench, "first"),
        by_chance(),
        tokens=lambda route, _: round(10_000 * (1 if route == "strong" else share)),
    )
    spec(bench, volume={"tasks_per_month": tasks_per_month})
    assert said in texts(bench.plan())["Pays back"]


@pytest.mark.parametrize(("concurrency", "has_larger_looks"), [(1, False), (4, True)])
def test_the_plan_says_what_would_shorten_a_long_run(bench, concurrency, has_larger_looks):
    spec(bench, margin_points=3, concurrency=concurrency)
    hours = texts(bench.plan())["Time"]
    assert f"With `concurrency: {4 * concurrency}`" in hours
    now, then = map(float, re.findall(r"\d+\.\d", hours))
    assert now / 4 < then < now
    assert "Its looks" not in hours

    spec(bench, margin_points=5, concurrency=concurrency)
    assert ("costs a little more" in texts(bench.plan())["Time"]) is has_larger_looks
