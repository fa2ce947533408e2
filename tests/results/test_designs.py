"""The stopping rule and the designs, on trials that the test makes up."""

import math
from dataclasses import replace

import numpy as np
import pytest

from benchgate.results import allocation, compare, stopping_rule, summary
from benchgate.results.outcomes import Cost, Outcome, RouteResults, Study
from benchgate.results.settling import Estimate
from benchgate.results.stopping_rule import StoppingRule
from benchgate.results.until_settled import UntilSettled

TASKS = [f"task-{number}" for number in range(40)]
RACE = UntilSettled(TASKS, 2, 0.1, is_race=True)


def route(name, score, price, *, noise=0.0):
    """Its two attempts at each task score `noise` over and under `score`."""
    outcomes = [
        Outcome(task, "", score + side * noise, selector=task, cost=Cost(cost, cost, "computed"))
        for number, task in enumerate(TASKS)
        for side in (-1, 1)
        if (cost := price * (1000 + 50 * number + 20 * side))
    ]
    return RouteResults(name, outcomes, planned=len(outcomes), cost_by_task=True)


@pytest.mark.parametrize("routes", [1, 8])
def test_a_route_is_no_worse_just_where_the_likelihood_ratio_reaches_the_threshold(routes):
    rule = StoppingRule(0.05, routes)
    at = (3.2 + math.log(routes)) * 0.02**2 / 0.05 - 0.025
    assert rule.verdict(Estimate(at + 1e-6, 0.02)) == "no-worse"
    assert rule.verdict(Estimate(at - 1e-6, 0.02)) == "inconclusive"


@pytest.mark.parametrize("margin", [0, 0.05, 0.3])
def test_p_is_under_five_percent_just_where_the_interval_leaves_out_zero(margin):
    random = np.random.default_rng(0)
    rule = StoppingRule(margin, 3)
    for difference, error in zip(
        random.uniform(-0.5, 0.5, 500), random.uniform(0.005, 0.2, 500), strict=True
    ):
        low, high = rule.interval(Estimate(difference, error))
        assert (rule.p_value(Estimate(difference, error)) < 0.05) == (low > 0 or high < 0)


@pytest.mark.parametrize("trials", [5, 20, 88, 500])
def test_a_walk_at_the_margin_seldom_passes_however_close_the_looks(trials):
    rule = StoppingRule(0.05, step=stopping_rule.step_of_a_user(0.05, trials))
    looks = np.arange(1, 4000 // trials + 1)
    steps = np.random.default_rng(0).normal(-0.05, math.sqrt(0.18 / trials), (10_000, len(looks)))
    ratios = rule.margin * (steps.cumsum(axis=1) / looks + rule.margin / 2) / (0.18 / trials / looks)
    assert 0.005 < (ratios >= rule.threshold).any(axis=1).mean() < 0.028


@pytest.mark.parametrize("variance", [0.09, 0.18, 0.5])
def test_the_larger_looks_of_a_wide_run_pass_a_route_at_the_margin_no_more_often(variance):
    def passed(concurrency):
        rule = StoppingRule(0.05, step=stopping_rule.step_of_a_run(0.05, concurrency))
        trials = round(rule.step / 0.05**2)
        looks = np.arange(1, 8000 // trials + 1)
        steps = np.random.default_rng(0).normal(-0.05, math.sqrt(variance / trials), (50_000, len(looks)))
        ratios = rule.log_likelihood_ratio(steps.cumsum(axis=1) / looks, variance / trials / looks)
        return (ratios >= rule.threshold).any(axis=1).mean()

    assert max(passed(16), passed(32)) < passed(4) + 0.002


@pytest.mark.parametrize(("concurrency", "trials"), [(4, 88), (8, 88), (32, 320), (500, 352)])
def test_a_look_has_ten_trials_for_each_slot_up_to_four_steps(concurrency, trials):
    routes = [route("baseline", 0.6, 10, noise=0.3), route("open", 0.6, 5, noise=0.3)]
    decision = UntilSettled(TASKS, 2, 0.05, concurrency=concurrency).look(routes, [])
    assert len(decision.trials["open"]) == pytest.approx(trials, rel=0.05)


def test_each_look_adds_a_step_of_trials_and_cheap_tasks_get_most():
    costs = np.tile(np.linspace(0.2, 8, 88), (2, 1))
    made = allocation.for_quality(StoppingRule(0.05), costs, np.ones((2, 88), dtype=int))
    assert made.min() == 2
    later = allocation.for_quality(StoppingRule(0.05), costs, made)
    assert (later - made).sum(axis=1) == pytest.approx([stopping_rule.STEP / 0.05**2] * 2, rel=0.3)
    assert later[1, 0] > 3 * later[1, -1]


def test_a_race_stops_each_route_for_its_own_reason():
    routes = [
        route("baseline", 0.6, 10),
        route("equal", 0.6, 5),
        route("far weaker", 0.3, 1),
        route("a little weaker", 0.52, 2),
        route("open and dearer", 0.6, 8, noise=0.4),
        route("open and cheaper", 0.6, 3, noise=0.4),
    ]
    decision = RACE.look(routes, [])
    assert decision.endings == {
        "equal": "verdict",
        "far weaker": "verdict",
        "a little weaker": "paused",
        "open and dearer": "dearer",
        "open and cheaper": None,
    }
    assert list(decision.trials) == ["baseline", "open and cheaper"]

    continued = replace(RACE, goes_on_after=1).look(routes, [decision.endings])
    assert list(continued.trials) == ["baseline", "a little weaker", "open and cheaper"]


def test_a_race_pauses_later_than_one_comparison():
    routes = [route("baseline", 0.6, 10), route("other", 0.49, 5, noise=0.38)]
    assert replace(RACE, is_race=False).look(routes, []).endings == {"other": "paused"}
    assert RACE.look(routes, []).endings == {"other": None}


def test_a_candidate_that_dropped_out_takes_no_part():
    routes = [route("baseline", 0.6, 10), RouteResults("failed", planned=80), route("equal", 0.6, 5)]
    design = replace(RACE, dropped={"failed"})
    decision = design.look(routes, [])
    assert decision.endings == {"equal": "verdict"}
    assert not design.is_open(["baseline", "failed", "equal"], [decision.endings])


def test_advice_to_keep_names_a_candidate_that_was_never_judged():
    routes = [route("baseline", 0.6, 10), RouteResults("failed", planned=80), route("weak", 0.2, 5)]
    design = replace(RACE, dropped={"failed"})
    seen = design.as_seen(routes, [design.look(routes, []).endings])
    advice = summary.summarize(Study("race", seen, 10, scope="these-tasks"))["recommendation"]
    assert (advice["action"], advice["about"]) == ("keep", "weak")
    assert advice["why"].endswith("failed dropped out unjudged, since its provider failed.")


def test_the_last_look_ends_an_open_route():
    routes = [route("baseline", 0.6, 10), route("open", 0.6, 5, noise=0.4)]
    assert RACE.look(routes, [{}] * allocation.MOST_LOOKS).endings == {"open": "last-look"}


def test_a_narrower_margin_chosen_afterwards_finds_the_looks_closer():
    design = UntilSettled(TASKS, 2, 0.05, concurrency=32)
    baseline, other = design.as_seen([route("baseline", 0.6, 10), route("other", 0.6, 5)], [])
    (pair,) = compare.paired(baseline, [other], "reward-kept", "these-tasks")
    assert compare.stopping_rule(pair, 0.05, 1).threshold == pytest.approx(2.85, abs=0.01)
    assert compare.stopping_rule(pair, 0.02, 1).threshold > stopping_rule.THRESHOLD
