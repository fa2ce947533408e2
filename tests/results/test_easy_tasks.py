"""A recommendation says when "no worse" may only mean that the tasks are easy."""

import pytest

from benchgate.results import summary
from benchgate.results.outcomes import Cost, Outcome, RouteResults, Study

WARNING = "may only mean that the tasks are easy"


def route(name, price, failed=0, group=""):
    costs = [Cost(price + number, price + number, "computed") for number in range(200)]
    outcomes = [
        Outcome(f"task-{number}", f"{name}-{number}", float(number >= failed), cost=cost)
        for number, cost in enumerate(costs)
    ]
    return RouteResults(name, outcomes, planned=200, cost=Cost.total(costs), cost_by_task=True, group=group)


def advice(*routes):
    found = summary.summarize(Study("study", list(routes)))["recommendation"]
    assert (found["action"], found["route"]) == ("ship", "cheap")
    return found


@pytest.mark.parametrize("field", ["reason", "why"])
def test_routes_that_pass_nearly_everything_earn_the_warning(field):
    assert WARNING in advice(route("today", 9000, failed=10), route("cheap", 3000, failed=10))[field]


def test_hard_tasks_earn_none():
    assert WARNING not in advice(route("today", 9000, failed=40), route("cheap", 3000, failed=40))["reason"]


@pytest.mark.parametrize(("failed", "is_warned"), [(60, False), (3, True)])
def test_a_control_lifts_the_warning_only_if_it_is_found_worse(failed, is_warned):
    found = advice(route("today", 9000), route("cheap", 3000), route("control", 5000, failed))

    assert (WARNING in found["reason"]) is is_warned


def test_a_control_on_one_benchmark_says_nothing_of_another():
    first = [route("today", 9000, 0, "a"), route("cheap", 3000, 0, "a"), route("control", 5000, 60, "a")]
    second = [route("today", 9000, 0, "b"), route("cheap", 3000, 0, "b"), route("control", 5000, 0, "b")]

    assert WARNING in advice(*first, *second)["reason"]
