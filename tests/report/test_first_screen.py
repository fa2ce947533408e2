"""A report's first screen, its split of the saving and its dollars a month."""

import math

import pytest
import typer

from benchgate import api
from benchgate.cli import run_flow
from benchgate.errors import BadInput
from benchgate.operations import sources
from benchgate.report import decision_tables, first_screen, render
from benchgate.results import summary
from benchgate.results.outcomes import Study
from benchgate.runs.folder import Run
from support import jobs
from support.bench import ROOT, cli
from support.priced import report, route

PARTS = ("price", "tokens", "cache", "decision_model")


def screen(*others, **settings):
    return first_screen.describe(report(route("strong"), *others, **settings))


def test_it_says_what_to_ship_what_is_saved_and_the_worst_case():
    shown = screen(route("half", "small", fails=[1]))
    assert shown.title == "Ship half"
    assert shown.facts["Cost"].startswith("half cost 50.0% less: $0.1")
    assert shown.facts["Quality"].startswith("half scored 79.5%, against 80.0%. At worst: 2.")
    assert shown.facts["Compared"].startswith("half with strong, on 200 tasks, in 400 trials.")
    assert list(shown.facts) == ["Cost", "Quality", "Compared", "Next"]


@pytest.mark.parametrize(
    ("other", "title"),
    [
        (route("weak", "small", fails=range(80)), "Keep strong"),
        (route("near", "small", fails=range(7)), "Keep strong for now, and measure more"),
        (route("struck", "small", faults=range(90)), "Fix the run before you decide"),
    ],
)
def test_any_other_action_names_its_route_in_the_reason(other, title):
    shown = screen(other)
    assert shown.title == title
    assert other.name in shown.why


def test_the_figures_are_those_of_the_route_to_ship():
    shown = screen(route("half", "small"), route("least", "small", tokens=0.5))
    assert shown.facts["Cost"].startswith("least cost 75.0% less")


def test_simulated_models_are_named_in_the_title():
    assert screen(route("half", "small"), simulated=True).marks == " (simulated models)"


def test_a_saving_that_is_not_certain_is_called_so():
    figures = report(route("strong", tasks=8), route("half", "small", tasks=8))
    assert first_screen.describe(figures).facts["Cost"].endswith("That is not certain yet.")


def test_todays_bill_is_the_baselines_month():
    figures = report(route("strong"), route("half", "small"), usd_per_month=40_000)
    months = [one["cost"]["monthly_usd"] for one in figures["routes"]]
    assert months == pytest.approx([40_000, 20_000])
    assert figures["comparisons"][0]["monthly_saving_usd"] == pytest.approx(20_000)


def test_a_month_says_what_it_assumes():
    month = screen(route("half", "small"), usd_per_month=40_000).facts["A month"]
    assert month.startswith("It would save about $20,000 of today's $40,000. That assumes")


def test_a_route_that_is_out_is_promised_no_monthly_saving():
    assert "A month" not in screen(route("weak", "small", fails=range(80)), usd_per_month=40_000).facts


def test_todays_bill_is_not_passed_to_another_baseline():
    study = Study("", [route("strong"), route("half", "small")], usd_per_month=40_000)
    figures = summary.summarize(sources.chosen(study, sources.Choices(baseline="half")))
    assert figures["comparisons"][0]["monthly_saving_usd"] is None


@pytest.mark.parametrize(
    "volume", [{"usd_per_month": 0}, {"usd_per_month": math.nan}, {"usd_per_month": 5, "tasks_per_month": 5}]
)
def test_a_volume_that_cannot_be_meant_is_refused(tmp_path, volume):
    with pytest.raises(BadInput, match="month"):
        api.report(jobs.job(tmp_path / "job", [1]), **volume)


def test_the_price_is_that_of_the_price_list_however_many_tokens_were_used():
    (table,) = decision_tables.savings(report(route("strong"), route("wordy", "small", tokens=1.38)))
    price, tokens, *_ = table.rows
    assert price[1:] == [
        "$10 in, $1 cached, $40 out",
        "$5 in, $0.50 cached, $20 out",
        "50.0% less",
        "0.500",
    ]
    assert tokens[3:] == ["38.0% more", "1.380"]


def test_the_factors_multiply_to_the_cost():
    (pair,) = report(route("strong"), route("other", "small", tokens=0.7, cached=0.3))["comparisons"]
    assert math.prod(pair["cost_factors"][part] for part in PARTS) == pytest.approx(1 - pair["saving"])


def test_a_mix_of_models_is_priced_between_them(shared):
    (pair,) = api.compare(shared / "experiment-001/control", shared / "experiment-001/r2")["comparisons"]
    factors = pair["cost_factors"]
    assert factors["baseline"]["output_rate"] == pytest.approx(30)
    assert 15 < factors["route"]["output_rate"] < 30


def test_a_column_that_is_known_for_no_route_is_left_out():
    table = decision_tables.decision(report(route("strong", tasks=8), route("half", "small", tasks=8)))
    assert table.head == ["Route", "At worst", "A task", "A solved task", "Fault rate"]


def test_markdown_opens_with_the_same_screen():
    opening = render.as_markdown(report(route("strong"), route("half", "small"))).partition("\n## ")[0]
    assert "**Ship half**\n\n- **Cost:** half cost 50.0% less" in opening


@pytest.mark.parametrize(("flags", "has_tables"), [([], False), (["--details"], True)])
def test_the_terminal_keeps_its_tables_behind_a_flag(tmp_path, flags, has_tables):
    base = jobs.job(tmp_path / "a", [1] * 4, cost=1)
    other = jobs.job(tmp_path / "b", [1] * 4, cost=0.5)
    printed = cli("compare", base, other, "--usd-per-month=$900", "--output", tmp_path / "out", *flags).out
    assert "save about $450 of today's $900" in printed
    assert ("Scores and costs" in printed) == has_tables


def test_a_folder_of_one_job_does_not_say_that_it_was_pooled(tmp_path):
    jobs.job(tmp_path / "jobs/only", [1])
    assert "read as one" not in " ".join(api.report(tmp_path / "jobs")["limits"])


def test_a_limit_of_several_routes_is_said_once():
    figures = report(*(route(name, tasks=8) for name in ("strong", "a", "b")))
    assert [limit.partition(":")[0] for limit in figures["limits"]] == ["a, b against strong"]


def test_a_failure_before_an_earlier_releases_report_is_rewritten_is_still_shown(capsys):
    run = Run(ROOT / "tests/stored/0.3.0/settled")
    with pytest.raises(typer.Exit):
        run_flow.finish(run, None, BadInput("The router is gone."), as_json=False)
    assert "The router is gone." in capsys.readouterr().err
