"""Watching a route: what raises an alarm, what ends one, and what is the user's own doing."""

import json
import random
from datetime import UTC, datetime, timedelta

import pytest

from benchgate import api
from benchgate.lifecycle import schedule
from benchgate.operations import specs
from benchgate.results import timeline
from support import played
from support.bench import cli


def night(number, rate=0.8, cost=1.0, name="auto", **changes):
    luck = random.Random(f"{name} {number}")
    tasks = {
        f"task-{n}": {
            "scores": [float(luck.random() < (rate if n % 2 else 1))],
            "costs": [cost * luck.uniform(1, 2)],
        }
        for n in range(80)
    }
    usual = {
        "run": f"night-{number}",
        "group": "",
        "name": name,
        "complete": True,
        "margin_points": 5,
        "setup": {"config": "a"},
    }
    usual |= {"trials": 80, "faults": 0, "unknown": 0, "prompt_tokens": 1000, "cached_tokens": 900}
    return usual | {"tasks": tasks, "model_mix": {"big": 20, "small": 80}, "classifier": "v1"} | changes


def nights(*spans):
    """Each span is a count of nights, and what differs in them."""
    changes = [change for times, change in spans for _ in range(times)]
    return [night(number, **change) for number, change in enumerate(changes)]


@pytest.mark.parametrize(
    ("change", "signal", "size"),
    [
        ({"rate": 0.1}, "score", "score: from 89.6% to 54.1%"),
        ({"cost": 1.5}, "cost", "cost of a task: from $1.48 to $2.29, +55%"),
        ({"faults": 20}, "faults", "from 0.0% to 25.0%"),
        ({"cached_tokens": 400}, "cache", "from 90% to 40%"),
        ({"model_mix": {"big": 70, "small": 30}}, "model-mix", "big from 20% to 70%"),
        ({"classifier": "v2"}, "classifier", "from v1 to v2"),
    ],
)
def test_an_alarm_names_its_signal_size_and_start_and_is_news_twice(change, signal, size):
    (alarm,) = timeline.of(nights((10, {}), (4, change)))["alarms"]
    assert (alarm["route"], alarm["signal"], alarm["since"]) == ("auto", signal, "night-10")
    assert size in alarm["text"] and bool(alarm["tasks"]) == (signal in ("score", "cost"))
    seen = nights((10, {}), (4, change), (6, {}))
    news = [text for n in range(20) for _, _, text in timeline.news(timeline.of(seen[: n + 1]), f"night-{n}")]
    assert [text[:5] for text in news] == ["ALARM", "the a"] and not timeline.of(seen)["alarms"]


def test_a_large_change_does_not_wait_for_seven_nights():
    assert [alarm["since"] for alarm in timeline.of(nights((1, {}), (1, {"cost": 4.7})))["alarms"]] == [
        "night-1"
    ]


def test_the_users_own_change_is_compared_once_and_is_no_alarm():
    made = timeline.of(nights((10, {}), (10, {"cost": 2, "setup": {"config": "b"}})))
    (change,) = made["changes"]
    assert (change["run"], change["what"], made["alarms"], made["past_alarms"]) == (
        "night-10",
        ["config"],
        [],
        [],
    )
    assert change["cost_ratio"] == pytest.approx(2, rel=0.1)


def test_an_accepted_level_is_usual_and_a_further_rise_is_not():
    seen = nights((10, {}), (10, {"cost": 2}), (1, {"cost": 4}))
    assert not timeline.of(seen[:20], {"night-12"})["alarms"]
    assert [alarm["since"] for alarm in timeline.of(seen, {"night-12"})["alarms"]] == ["night-20"]


@pytest.mark.parametrize(
    ("changes", "verdict"),
    [({}, "no-worse"), ({"rate": 0.68}, "inconclusive"), ({"unknown": 8}, "inconclusive")],
)
def test_nights_together_settle_what_no_night_can(changes, verdict):
    seen = [one for n in range(30) for one in (night(n, name="strong"), night(n, **changes))]
    assert [pooled["verdict"] for pooled in timeline.of(seen[:4])["pooled"]] == ["inconclusive"]
    assert [pooled["verdict"] for pooled in timeline.of(seen)["pooled"]] == [verdict]


def test_reward_tables_in_order_can_fail_a_ci_job(tmp_path):
    paths = []
    for one in nights((8, {}), (1, {"rate": 0})):
        rows = (f"{task},{seen['scores'][0]},{seen['costs'][0]}" for task, seen in one["tasks"].items())
        paths.append(path := tmp_path / f"<b>{one['run']}.csv")
        path.write_text("\n".join(["task_name,reward,cost_usd", *rows]))
    assert cli("history", *paths[:8], "--fail-on-alarm").code == 0
    result = cli("history", *paths, "--fail-on-alarm", "--json", "--output", tmp_path)
    assert result.code == 1 and [(a["signal"], a["since"]) for a in result.json["alarms"]] == [
        ("score", paths[-1].name)
    ]
    assert json.loads(json.dumps(api.history(*paths, output=tmp_path))) == result.json
    page = (tmp_path / "history.html").read_text()
    assert page.count("<svg") == 2 and "<b>night" not in page


def test_a_specs_runs_raise_an_alarm_that_can_be_accepted_and_reused_results_add_nothing(bench):
    routes = {"strong": {"model": "@strong", "from": "last", "max_age_days": 7}, "auto": "@thrifty"}
    bench.spec(played.TASKS, intent="comparison", routes=routes, ceiling_usd=9)
    played.to_the_end(played.approve(bench, "night-1"), lambda route, task: 1)
    figures = played.to_the_end(played.approve(bench, "night-2"), lambda route, task: task % 2)
    assert [row["flags"][:1] and row["flags"][0][:35] for row in figures["history"][2:]] == [
        [],
        "ALARM, score: from 100.0% to 50.0%,",
    ]
    assert [alarm["route"] for alarm in api.history(bench.path)["alarms"]] == ["auto"]
    assert not api.history(bench.path, accept=True)["alarms"] and not api.history(bench.output)["alarms"]


def test_a_misspelt_folder_is_an_error_and_no_quiet_night(tmp_path):
    (tmp_path / "runs").mkdir()
    assert cli("history", tmp_path / "runs", "--fail-on-alarm").code == 0
    result = cli("history", tmp_path / "rnus", "--fail-on-alarm")
    assert result.code == 2 and "rnus does not exist" in result.err


def test_a_sweep_that_has_not_run_is_an_alarm_until_it_runs(bench):
    bench.spec(played.TASKS, ceiling_usd=9)
    two_days_ago = datetime.now(UTC) - timedelta(days=2)
    schedule.write(specs.named(bench.path), schedule.Schedule(cron="0 2 * * *", since=two_days_ago))
    assert [alarm["signal"] for alarm in api.history(bench.path)["alarms"]] == ["missed"]
    played.approve(bench, "night")
    assert not api.history(bench.path)["alarms"]
