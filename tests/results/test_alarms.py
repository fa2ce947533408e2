"""Watching a route: what raises an alarm, what ends one, and what is the user's own doing."""

import random

import pytest

from benchgate.results import timeline
from benchgate.results.route_runs import Packer


def watch(seen, accepted=(), reference=()):
    packer = Packer()
    reference = [packer.pack(one) for one in reference]
    return timeline.build([packer.pack(one) for one in seen], accepted, reference)


def signals(made, kind="alarms"):
    return [alarm["signal"] for alarm in made[kind]]


def night(number, rate=0.8, cost=1.0, name="auto", **changes):
    luck = random.Random(f"{name} {number}")
    tasks = {
        f"task-{n}": {
            "scores": [float(luck.random() < (rate if n % 2 else 1))],
            "costs": [cost * luck.uniform(1, 2)],
            "checksum": f"sum-{n}",
        }
        for n in range(80)
    }
    usual = {
        "run": f"night-{number}",
        "at": f"{number + 200}",
        "simulated": True,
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
    (alarm,) = watch(nights((10, {}), (4, change)))["alarms"]
    assert (alarm["route"], alarm["signal"], alarm["since"]) == ("auto", signal, "night-10")
    assert size in alarm["text"] and bool(alarm["tasks"]) == (signal in ("score", "cost"))
    seen = nights((10, {}), (4, change), (6, {}))
    news = [text for n in range(20) for _, text in timeline.news(watch(seen[: n + 1]), f"night-{n}")]
    assert [text[:5] for text in news] == ["ALARM", "the a"] and not watch(seen)["alarms"]


def test_a_large_change_does_not_wait_for_seven_nights():
    assert [alarm["since"] for alarm in watch(nights((1, {}), (1, {"cost": 4.7})))["alarms"]] == ["night-1"]


def test_the_users_own_change_is_compared_once_and_is_no_alarm():
    made = watch(nights((10, {}), (10, {"cost": 2, "setup": {"config": "b"}})))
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
    assert not watch(seen[:20], {("night-12", "cost")})["alarms"]
    assert [alarm["since"] for alarm in watch(seen, {("night-12", "cost")})["alarms"]] == ["night-20"]


@pytest.mark.parametrize(
    ("changes", "verdict"),
    [({}, "no-worse"), ({"rate": 0.68}, "inconclusive"), ({"unknown": 8}, "inconclusive")],
)
def test_nights_together_settle_what_no_night_can(changes, verdict):
    seen = [one for n in range(30) for one in (night(n, name="strong"), night(n, **changes))]
    assert [pooled["verdict"] for pooled in watch(seen)["pooled"]] == [verdict]


def test_two_nights_that_tie_settle_nothing():
    seen = [night(n, name="strong") | {"name": name} for n in range(2) for name in ("strong", "auto")]
    assert [pooled["verdict"] for pooled in watch(seen)["pooled"]] == ["inconclusive"]


@pytest.mark.parametrize("part", ["tasks", "prices", "config", "agent"])
def test_no_change_ends_an_alarm_while_the_score_is_down(part):
    setup = {"setup": {"config": "a", part: "b"}}
    made = watch(nights((10, {}), (3, {"rate": 0.1}), (10, {"rate": 0.1} | setup)))
    assert [(alarm["signal"], alarm["since"]) for alarm in made["alarms"]] == [("score", "night-10")]


def test_a_change_that_mends_the_score_ends_the_alarm():
    made = watch(nights((10, {}), (3, {"rate": 0.1}), (3, {"setup": {"config": "b"}})))
    assert (signals(made), signals(made, "past_alarms")) == ([], ["score"])


def test_another_config_ends_an_alarm_about_the_old_ones_model_mix():
    mix = {"model_mix": {"big": 70, "small": 30}}
    made = watch(nights((10, {}), (3, mix), (1, mix | {"setup": {"config": "b"}})))
    assert [alarm["ended"] for alarm in made["past_alarms"]] == ["night-13"]


@pytest.mark.parametrize(("part", "found"), [("prices", ["score"]), ("tasks", ["score", "cost", "cache"])])
def test_a_change_does_not_hide_what_it_cannot_explain(part, found):
    worse = {"rate": 0.1, "cost": 2, "setup": {"config": "a", part: "b"}}
    seen = nights((10, {}), (2, worse | ({"cached_tokens": 400} if part == "tasks" else {})))
    for one in seen[10:]:
        one["tasks"]["new"] = {"scores": [1.0], "costs": [1.0], "checksum": "new"}
    assert signals(watch(seen)) == found


def test_setups_that_take_turns_are_each_watched():
    other = {"rate": 0.4, "setup": {"config": "b"}}
    seen = nights(*[(1, {}), (1, other)] * 8, (1, {"rate": 0}))
    assert [alarm["since"] for alarm in watch(seen)["alarms"]] == ["night-16"]


def with_tasks_changed(change, dataset):
    """Ten usual nights, and then two at which every other task fails and is changed so."""
    seen = nights((10, {"setup": {"tasks": "a"}}), (2, {"rate": 0, "setup": {"tasks": dataset}}))
    for one in seen[10:]:
        tasks = enumerate(one["tasks"].items())
        one["tasks"] = dict(change(name, task) if n % 2 else (name, task) for n, (name, task) in tasks)
    return seen


def edited(name, task):
    return name, task | {"checksum": f"edited-{name}"}


def test_an_edited_task_is_a_new_one():
    assert not watch(with_tasks_changed(edited, "b"))["alarms"]


def test_a_renamed_task_is_followed():
    (alarm,) = watch(with_tasks_changed(lambda name, task: (f"new-{name}", task), "b"))["alarms"]
    assert alarm["tasks"][0].startswith("new-task-")


def test_litter_that_changes_only_harbors_checksum_makes_no_new_task():
    assert signals(watch(with_tasks_changed(edited, "a"))) == ["score"]


def test_runs_that_stored_no_checksums_still_set_the_level():
    seen = with_tasks_changed(edited, "b")
    for task in (task for one in seen[:10] for task in one["tasks"].values()):
        del task["checksum"]
    assert signals(watch(seen)) == ["score"]


def test_a_bill_that_the_dearest_tenth_raise_is_found():
    seen = nights((21, {}))
    for number, one in enumerate(seen):
        for n in range(8):
            one["tasks"][f"task-{n}"]["costs"][0] *= 4 if number < 7 else 7.25
    (alarm,) = watch(seen)["alarms"]
    assert alarm["signal"] == "cost"
    assert set(alarm["tasks"]) <= {f"task-{n}" for n in range(8)}


def test_cheap_tasks_that_get_cheaper_raise_no_alarm():
    seen = nights((21, {}))
    for number, one in enumerate(seen):
        for n in range(8, 80):
            one["tasks"][f"task-{n}"]["costs"][0] /= 4 if number < 7 else 8
    assert not watch(seen)["alarms"]


@pytest.mark.parametrize(("change", "signal"), [({"rate": 0.1}, "score"), ({"cost": 2}, "cost")])
def test_the_first_nights_are_held_against_the_reference(change, signal):
    seen = nights((2, change))
    assert not watch(seen)["alarms"]
    assert signals(watch(seen, reference=[night(-1, setup={"config": "before it was frozen"})])) == [signal]


def test_what_a_reference_saved_by_its_own_cache_is_no_rise():
    reference = night(-1, cost=0.5, cache_subsidy=1, cached_tokens=990)
    assert not watch(nights((9, {"cached_tokens": 500})), reference=[reference])["alarms"]


def with_baseline(seen):
    return [one for n, route in enumerate(seen) for one in (night(n, name="strong"), route)]


def test_pooling_starts_again_after_an_accepted_drop():
    seen = with_baseline(nights((30, {}), (6, {"rate": 0.2})))
    accepted = {("night-31", "score")}
    assert watch(seen[:60])["pooled"][0]["verdict"] == "no-worse"
    assert watch(seen[:64], accepted)["pooled"] == []
    (pooled,) = watch(seen, accepted)["pooled"]
    assert (pooled["verdict"], pooled["runs"]) == ("inconclusive", 4)
    assert pooled["difference"] == pytest.approx(-0.3, abs=0.05)


def test_a_baseline_that_the_first_night_reused_is_still_the_baseline():
    seen = with_baseline(nights((4, {})))
    seen[0] |= {"trials": 0, "tasks": {}}
    assert [(one["baseline"], one["route"]) for one in watch(seen)["pooled"]] == [("strong", "auto")]
