"""No fault, cache or drift decides a verdict."""

import runpy
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchgate.meter.ledger import Call
from benchgate.meter.pricing import Rates, Usage
from benchgate.report import render
from benchgate.report import tables as figures
from benchgate.results import caching, compare, faults, summary
from benchgate.results.outcomes import Cost, Outcome, Request, RouteResults, Study
from support.bench import ROOT

STUDY = runpy.run_path(str(ROOT / "benchmarks/verdicts.py"))
FAULT = "fault"


def arm(name, rewards, costs=None, **fields):
    outcomes = [
        Outcome(f"task-{n}", f"{name}-{n}", None if reward is FAULT else reward, selector=f"task-{n}")
        for n, reward in enumerate(rewards)
    ]
    for n, outcome in enumerate(outcomes):
        outcome.fault = "route" if rewards[n] is FAULT else None
        if costs:
            outcome.cost = Cost(costs[n], costs[n], "computed")
    total = Cost.total([outcome.cost for outcome in outcomes])
    return RouteResults(name, outcomes, planned=len(outcomes), cost=total, cost_by_task=bool(costs), **fields)


def judged(base, route, rule="reward-kept"):
    return compare.against(base, [route], 0.05, rule)[0]


def varied(tasks, factor=1.0):
    return [round(factor * 100_000 * (1 + n % 3)) for n in range(tasks)]


@pytest.mark.parametrize(
    ("base", "route"),
    [
        ([1] * 4 + [FAULT] * 8, [1] * 12),
        ([1] * 12, [1] + [FAULT] * 11),
        ([1] + [FAULT] * 88, [1] + [FAULT] * 88),
    ],
)
def test_faults_withhold_a_verdict_and_the_headline_says_how_to_mend_it(base, route):
    arms = [arm(name, own, rerun_command="mend it") for name, own in (("base", base), ("route", route))]
    found = summary.summarize(Study("", arms))
    (pair,) = found["comparisons"]
    assert (pair["verdict"], pair["difference"], pair["wins"], pair["losses"]) == ("inconclusive", 0, 0, 0)
    assert f"{[*base, *route].count(FAULT)} trials that a fault decided" in found["headline"]
    assert found["headline"].endswith("`mend it`.")


def test_a_verdict_that_holds_at_both_ends_is_given():
    assert judged(arm("base", [1] * 30), arm("route", [0] * 28 + [FAULT] * 2))["verdict"] == "worse"


@settings(max_examples=60)
@given(st.lists(st.tuples(st.booleans(), st.booleans(), st.integers(0, 15)), min_size=5, max_size=40))
def test_hiding_trials_behind_faults_never_gives_a_verdict_that_they_would_not_have(tasks):
    def verdict(hidden):
        sides = (
            [FAULT if hidden and task[2] == side else int(task[side]) for task in tasks] for side in (0, 1)
        )
        return compare.against(arm("base", next(sides)), [arm("route", next(sides))], 0.2, "reward-kept")[0][
            "verdict"
        ]

    allowed = {"inconclusive", verdict(False)} | ({"no-worse"} if verdict(False) == "better" else set())
    assert verdict(True) in allowed


def test_a_rerun_replaces_its_trial_in_the_score_and_the_cost_but_not_in_the_fault_rate():
    base = arm("base", [1] * 73 + [FAULT] * 7, [1000] * 73 + [1] * 7)
    again = arm("again", [1] * 80, [1000] * 80).outcomes[73:]
    base.add_reruns({outcome.trial: outcome.task for outcome in base.outcomes[73:]}, again)
    found = summary.summarize(Study("", [base, arm("route", [1] * 80, [1000] * 80)]))
    (pair,), route = found["comparisons"], found["routes"][0]
    assert (pair["verdict"], pair["difference"], pair["saving"]) == ("no-worse", 0, 0)
    assert (route["score"]["by_task"], route["cost"]["usd"]) == (1, 0.08)
    assert figures.reliability(found).rows[0] == ["base", "unknown", "7 of 87", "8.0%", "0"]


def test_a_fault_after_a_pass_is_unknown_only_where_errors_are_zeroed():
    route = arm("route", [1] * 80)
    for outcome in route.outcomes[:20]:
        outcome.error = "RateLimitError"
        outcome.end_on("route")
    rules = "reward-kept", "errors-zeroed"
    assert [judged(arm("base", [1] * 80), route, rule)["verdict"] for rule in rules] == [
        "no-worse",
        "inconclusive",
    ]


def test_trials_that_never_ran_are_no_saving():
    route = arm("route", [1] * 60 + [FAULT] * 29, varied(60) + [0] * 29)
    pair = judged(arm("base", [1] * 89, varied(89)), route)
    assert (pair["cost_verdict"], pair["saving"], pair["cost_tasks"]) == ("unclear", 0, 60)


def test_routes_that_solve_nothing_get_no_verdict_but_their_saving_is_shown():
    pair = judged(arm("base", [0] * 89, varied(89)), arm("route", [0] * 89, varied(89, 0.11)))
    assert (pair["verdict"], pair["cost_verdict"]) == ("inconclusive", "unclear")
    assert pair["saving"] == pytest.approx(0.89)


@pytest.mark.parametrize(("tasks", "verdict"), [(39, "unclear"), (40, "cheaper")])
def test_a_cost_verdict_needs_forty_tasks(tasks, verdict):
    pair = judged(arm("base", [1] * tasks, varied(tasks)), arm("route", [1] * tasks, varied(tasks, 0.5)))
    assert (pair["cost_verdict"], pair["saving"]) == (verdict, 0.5)


def served(name, rates, usages, priced=True, **fields):
    """Forty trials on one model. `usages` gives the calls of each."""
    found = arm(name, [1] * 40, varied(40), traffic={"model_mix": {"lab:big": 80}}, **fields)
    for n, outcome in enumerate(found.outcomes):
        outcome.calls = [
            Request(
                Call(name, "run", "@", 0, usage=used, served="big"),
                Cost(*[rates.cost(used)] * 2, "computed"),
                rates=rates if priced else None,
            )
            for used in usages(n)
        ]
        outcome.cost = Cost.total([request.cost for request in outcome.calls])
    return found


@pytest.mark.parametrize("priced", [True, False])
@pytest.mark.parametrize("fresh", ["input", "cache_write"])
def test_reading_the_baselines_cache_is_no_saving(fresh, priced):
    rates = Rates(input=3, output=15, cache_read=0.3, cache_write=3.75 if fresh == "cache_write" else None)

    def cold(n):
        return [
            Usage(**{fresh: 5000 + n}, output=900),
            Usage(**{fresh: 3100 + n}, cache_read=4992, output=900),
        ]

    def warm(n):
        return [
            Usage(input=used.prompt % 128, cache_read=used.prompt // 128 * 128, output=900)
            for used in cold(n)
        ]

    base, route = served("base", rates, cold, priced), served("route", rates, warm, priced)
    assert judged(base, route)["cost_verdict"] == "cheaper"
    caching.add_subsidies([*base.outcomes, *route.outcomes])
    found = summary.summarize(Study("", [base, route]))
    assert found["comparisons"][0]["cost_verdict"] == "unclear"
    assert "a cache that other trials had filled. Both were served by lab:big" in found["headline"]


def test_a_real_saving_outlasts_the_shared_system_prompt():
    def usages(n):
        return [
            Usage(input=900 + n, cache_read=4096, output=500),
            Usage(input=900, cache_read=4992, output=500),
        ]

    sides = [served(str(k), Rates(input=3 * k, output=15 * k, cache_read=0.3 * k), usages) for k in (1, 0.7)]
    for side in sides:
        caching.add_subsidies(side.outcomes)
    assert judged(*sides)["cost_verdict"] == "cheaper"


@pytest.mark.parametrize(
    ("price", "reasoning", "verdict"), [(1, 3000, "unclear"), (1, 540, "unclear"), (0.8, 505, "cheaper")]
)
def test_a_shared_model_that_reasons_longer_since_the_reused_baseline_gives_no_cost_verdict(
    price, reasoning, verdict
):
    reused = {"source": "run/base", "ended": "2026-12-18T02:00:00+00:00"}
    base = served("base", Rates(input=3, output=15), lambda n: [Usage(900 + n, reasoning=500)], reused=reused)
    rates = Rates(input=3 * price, output=15 * price)
    route = served("route", rates, lambda n: [Usage(900 + n, reasoning=reasoning)])
    found = summary.summarize(Study("", [base, route]))
    assert found["comparisons"][0]["cost_verdict"] == verdict
    assert "The results of base are reused, from 2026-12-18." in found["headline"]


def call(second, seconds=1, **fields):
    at = (datetime(2026, 1, 1, tzinfo=UTC) + timedelta(seconds=second)).isoformat()
    fields = fields or {"status": 200, "usage": Usage(input=1)}
    return Call("job", "run", "@", 0, at=at, latency_ms=1000 * seconds, **fields)


CUT = {"error": "cut off by the client"}
DOWN = {"status": 503, "error": "status 503", "fault": "route"}


@pytest.mark.parametrize(
    ("error", "calls", "fault"),
    [
        ("BadRequestError", [call(0), call(2, status=400, error="Your credit balance is too low")], "route"),
        ("UnknownApiError", [call(0), call(2, status=400, error="prompt is too long")], None),
        ("AgentTimeoutError", [call(0, 900, **CUT)], "route"),
        ("AgentTimeoutError", [call(0), call(700, 200, **CUT)], "route"),
        ("AgentTimeoutError", [call(0), call(860, 40, **CUT)], None),
        ("AgentTimeoutError", [call(0), call(890, **DOWN), call(895, 5, **CUT)], "route"),
        ("AgentTimeoutError", [call(0, **DOWN), call(300), call(899)], "route"),
        ("AgentTimeoutError", [call(0, **DOWN), call(3), call(899)], None),
        (None, [call(0, **DOWN), call(300), call(899)], None),
    ],
)
def test_the_ledger_shows_whether_a_fault_ended_a_trial(error, calls, fault):
    """No call here has a mark that the first release would not have written."""
    assert faults.of_calls(Outcome("task", "trial", 0, error=error), calls) == fault


def test_failed_requests_are_shown_in_every_form(tmp_path):
    route = arm("route", [1])
    route.outcomes[0].calls = [Request(call(0, **DOWN), Cost())] * 14 + [Request(call(1), Cost())] * 41
    study = Study("", [route])
    page = render.write(study, summary.summarize(study), tmp_path)
    assert "14 of 55" in page.read_text()
    assert "14 of 55" in page.with_suffix(".md").read_text()


def assert_within_limit(tables, case, tasks, draws):
    """So few runs can only show a rate that is far over its limit."""
    noise = 2 * (case.limit * (1 - case.limit) / draws) ** 0.5
    assert STUDY["rate"](tables, case, tasks, draws) <= case.limit + noise


LIMITED = [case for case in STUDY["CASES"] if case.limit]


@pytest.mark.parametrize("case", LIMITED, ids=lambda case: case.truth)
def test_false_verdicts_stay_within_their_limit_on_the_real_tables(shared, case):
    assert_within_limit(STUDY["Tables"].read(shared / "rewards"), case, 60, draws=400)


@pytest.mark.parametrize("case", LIMITED, ids=lambda case: case.truth)
def test_false_verdicts_stay_within_their_limit_on_generated_tables(case):
    random = np.random.default_rng(0)
    passes = random.binomial(5, random.beta(0.5, 0.25, 88), (10, 88))
    costs = random.lognormal(0, 1, (88, 1)) * random.lognormal(0, 0.4, (88, 5))
    assert_within_limit(STUDY["Tables"](passes, np.full(passes.shape, 5), costs), case, 88, draws=150)


def test_true_verdicts_are_still_given(shared):
    tables = STUDY["Tables"].read(shared / "rewards")
    true = [case for case in STUDY["CASES"] if case.truth.startswith("true")]
    assert [STUDY["rate"](tables, case, 200, 40) > 0.5 for case in true] == [True, True]
