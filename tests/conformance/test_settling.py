"""`until: settled` through the real Prefect, Harbor and BitRouter, with a provider that has luck."""

import signal
from dataclasses import replace

import pytest

from benchgate.benchmark.events import Look
from benchgate.simulator import tasks
from support.bench import cli
from support.provider import until

pytestmark = pytest.mark.usefixtures("prefect", "warmed")


def spec(bench, count, **changes):
    provider = bench.provider
    provider.tasks, provider.habits = tasks.numbered(count), replace(provider.habits, luck=True)
    for name in ("large", "small"):
        provider.change(name, skill=0.95)
    routes = {"strong": "@strong", "thrifty": "@thrifty"}
    settings = {"intent": "comparison", "routes": routes, "margin_points": 25, "ceiling_usd": 20}
    bench.launched(chosen=provider.tasks, **settings | changes)


def bought(run, route):
    return len(list(run.jobs.glob(f"{route}*/*/result.json")))


def test_a_run_settles_across_two_kills_and_the_next_buys_less_of_the_baseline(bench, provider):
    spec(bench, 8, until={"reuse_days": 14})
    process = bench.start_run()
    until(lambda: bench.last.events.of(Look), seconds=200)
    process.send_signal(signal.SIGKILL)  # between the first look and its jobs
    process.wait()
    offer = cli("resume", bench.last.folder, "--json")
    process = bench.start("resume", bench.last.folder, "--approve", offer.json["digest"])
    until(lambda: any(".look-2" in str(trial) for trial in bench.finished()), seconds=200)
    process.send_signal(signal.SIGKILL)
    process.wait()
    kept, result = bench.finished(), bench.resume()

    assert result.code == 0, result.err
    first, (pair,) = bench.last, result.json["comparisons"]
    assert (pair["verdict"], pair["cost_verdict"], pair["scope"]) == ("no-worse", "cheaper", "these-tasks")
    assert result.json["recommendation"]["reason"].startswith("Ship thrifty. On these 8 tasks")
    assert [look.round for look in first.events.of(Look)] == list(range(1, pair["stage"]["round"] + 1))
    assert kept.items() <= bench.finished().items()
    assert round(result.json["spend_usd"] * 1e6) >= provider.tally

    again = bench.run("--again")
    assert again.code == 0, again.err
    assert again.json["routes"][0]["stored_trials"] == bought(first, "strong") > bought(bench.last, "strong")


def test_one_command_continues_a_run_that_ended_measure_more(bench):
    spec(bench, 8, margin_points=33)
    before = bench.run().json["recommendation"]
    assert before["action"] == "measure-more" and bench.last.command("settle") in before["reason"]
    offer = cli("settle", bench.last.folder, "--json")
    assert offer.code == 3 and "these-tasks" in offer.err
    result = cli("settle", bench.last.folder, "--json", "--approve", offer.json["digest"])
    assert result.code == 0, result.err
    assert result.json["recommendation"]["action"] == "ship"
