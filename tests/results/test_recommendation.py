"""The recommendation, the parts of a saving, and a run that is priced again."""

import pytest

from benchgate import api
from benchgate.errors import BadInput
from benchgate.operations import sources
from benchgate.report import history_page
from benchgate.results import observations, summary, what_if
from benchgate.results.outcomes import LookPosition, Study
from benchgate.results.route_runs import Packer
from benchgate.spec.prices import Price
from support.priced import report, route


@pytest.mark.parametrize(
    ("others", "action", "named", "said"),
    [
        ([route("half", "small")], "ship", "half", "costs 50.0% less"),
        ([route("half", "small"), route("least", "small", tokens=0.5)], "ship", "least", "75.0% less"),
        (
            [route("half", "small"), route("weak", "small", tokens=0.1, fails=range(80))],
            "ship",
            "half",
            "Ship half.",
        ),
        ([route("weak", "small", fails=range(80))], "keep", "strong", "scores 32.0 points worse"),
        ([route("dear", tokens=2)], "keep", "strong", "costs 100.0% more"),
        ([route("close", "small", fails=range(9))], "measure-more", "close", "leans against close"),
        ([route("twin")], "keep", "strong", "saves nothing"),
        ([route("near", "small", fails=range(7))], "measure-more", "near", "Settling it would cost about $"),
        ([route("struck", "small", faults=range(90))], "fix-the-run", None, "a fault decided"),
    ],
)
def test_each_action(others, action, named, said):
    advice = report(route("strong"), *others)["recommendation"]
    assert (advice["action"], advice["route"]) == (action, named) and said in advice["reason"], advice


def test_a_small_run_says_which_way_it_leans():
    weak, equal = (route("r", "small", tasks=8, fails=fails) for fails in (range(5), ()))
    reasons = [report(route("strong", tasks=8), one)["recommendation"]["reason"] for one in (weak, equal)]
    assert "leans against r" in reasons[0] and "leans towards r" in reasons[1]


def test_a_route_that_is_less_reliable_is_not_shipped_after_its_reruns():
    flaky, whole = route("flaky", "small", faults=range(30)), route("rerun", "small")
    for outcome, rerun in zip(flaky.outcomes[:30], whole.outcomes, strict=False):
        outcome.rerun = rerun
    figures = report(route("strong"), flaky)
    assert (figures["comparisons"][0]["verdict"], figures["recommendation"]["action"]) == ("no-worse", "keep")


def test_a_twin_is_never_shipped():
    assert report(route("strong"), route("twin"))["recommendation"]["action"] != "ship"


def test_dollars_a_month_follow_the_volume():
    figures = report(route("strong"), route("half", "small"), tasks_per_month=1000)
    strong = figures["routes"][0]["cost"]
    assert strong["monthly_usd"] == pytest.approx(1000 * strong["usd"] / 200)
    assert figures["comparisons"][0]["monthly_saving_usd"] == pytest.approx(strong["monthly_usd"] / 2)


@pytest.mark.parametrize(
    ("other", "parts"),
    [
        (route("r", "small"), {"price": 0.5}),
        (route("r", tokens=0.75), {"tokens": 0.25}),
        (route("r", cached=0), {"cache": -2.25}),
        (route("r", "small", tokens=0.5), {"tokens": 0.5, "price": 0.25}),
    ],
)
def test_the_parts_of_a_saving_name_its_cause_and_add_up(other, parts):
    (pair,) = report(route("strong"), other)["comparisons"]
    assert pair["saving_parts"] == pytest.approx(dict.fromkeys(pair["saving_parts"], 0) | parts, abs=1e-3)
    assert sum(pair["saving_parts"].values()) == pytest.approx(pair["saving"], abs=1e-12)


def test_most_of_experiment_001s_saving_came_from_fewer_tokens(shared):
    (pair,) = api.compare(shared / "experiment-001/control", shared / "experiment-001/r2")["comparisons"]
    points = {name: 100 * part for name, part in pair["saving_parts"].items()}
    assert (points["tokens"] + points["cache"], points["price"]) == pytest.approx((21.3, 11.5), abs=0.05)


def test_a_what_if_prices_the_same_tokens_again_and_says_so():
    study = Study("study", [route("strong"), route("half", "small")])
    with pytest.raises(BadInput, match="Did you mean `small`"):
        what_if.priced(study, {"smal": Price(input=1)})
    figures = summary.summarize(
        what_if.priced(study, {"acme:small": Price(input=20, output=80, cache_read=2)})
    )
    assert figures["what_if"] and figures["comparisons"][0]["saving"] == pytest.approx(-1, abs=1e-4)
    assert figures["recommendation"]["reason"].startswith("What if, at other prices: Keep strong.")


def test_many_attempts_of_few_tasks_settle_only_the_claim_about_these_tasks(tmp_path):
    for name in ("strong", "auto"):
        rows = [f"task-{n},{int(n % 5 > 0)}" for n in range(20) for _ in range(10)]
        (tmp_path / f"{name}.csv").write_text("\n".join(["task_name,reward", *rows]))
    tables = (tmp_path / "strong.csv", tmp_path / "auto.csv")
    verdicts = [
        api.compare(*tables, scope=scope)["comparisons"][0]["verdict"] for scope in (None, "these-tasks")
    ]
    assert verdicts == ["inconclusive", "no-worse"]


@pytest.fixture
def repeated():
    """Two routes of a repeated run. The second is half the price, and its attempts share a cache."""
    strong, warm = route("strong", cached=0), route("warm", "small")
    for outcome, cold in zip(warm.outcomes, route("cold", "small", cached=0).outcomes, strict=True):
        outcome.cache_subsidy = (cold.cost.value - outcome.cost.value,) * 2
    warm.position = LookPosition(2, 2, 200, repeats=True, ending="verdict")
    return strong, warm


def test_a_repeated_run_claims_no_saving_from_the_cache_of_other_attempts(repeated):
    (pair,) = report(*repeated, scope="these-tasks")["comparisons"]
    assert pair["saving"] == pytest.approx(0.5) == sum(pair["saving_parts"].values())


def test_a_repeated_route_claims_no_such_saving_against_another_baseline(repeated):
    strong, warm = repeated
    warm.outcomes[0].look = 2
    study = sources.chosen(Study("", [warm, strong]), sources.Choices(baseline="strong"))
    assert summary.summarize(study)["comparisons"][0]["saving"] == pytest.approx(0.5)


def test_a_month_of_a_repeated_route_is_priced_without_the_cache_of_other_attempts(repeated):
    figures = report(*repeated, scope="these-tasks", tasks_per_month=1000)
    strong, warm = (route["cost"] for route in figures["routes"])
    assert warm["per_task_usd"] < 0.2 * strong["per_task_usd"]
    assert warm["monthly_usd"] == pytest.approx(0.5 * strong["monthly_usd"])
    assert figures["comparisons"][0]["monthly_saving_usd"] == pytest.approx(0.5 * strong["monthly_usd"])


def test_the_history_charts_the_saving_that_a_repeated_run_reported(repeated):
    seen = observations.of_study(Study("", list(repeated)), "night", None)
    saving, low, high = history_page.saving_of(*map(Packer().pack, seen))
    assert saving == pytest.approx(0.5) and low <= saving <= high


def test_a_claim_about_similar_tasks_says_of_what_they_are_a_sample():
    strong = route("strong")
    strong.benchmark = "shop"
    advice = report(strong, route("half", "small"))["recommendation"]
    assert "On work of which these 200 tasks of shop are a fair sample, it is no worse" in advice["reason"]


def test_one_task_is_not_offered_to_be_settled():
    figures = report(route("strong", tasks=2), route("half", "small", tasks=2))
    assert figures["comparisons"][0]["settle_usd"]
    one = [route(name, model, tasks=2) for name, model in (("strong", "large"), ("half", "small"))]
    for side in one:
        side.outcomes[0].task = "task-1"
    figures = report(*one)
    assert figures["comparisons"][0]["settle_usd"] is None
    assert figures["recommendation"]["next_step"].endswith("add tasks.")


@pytest.mark.parametrize(("value", "action"), [(1, "ship"), (100, "measure-more")])
def test_a_route_within_the_margin_ships_only_if_it_pays(value, action):
    routes = route("strong"), route("half", "small", fails=range(3))
    assert report(*routes)["recommendation"]["action"] == "ship"
    assert report(*routes, task_value_usd=value)["recommendation"]["action"] == action
