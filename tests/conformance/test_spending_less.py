"""Reuse and rounds through the real Prefect and Harbor, held against the provider's own tally."""

import signal
from dataclasses import replace

import pytest

from benchgate.simulator import tasks
from benchgate.simulator.provider import Provider
from support.bench import cli
from support.provider import until

pytestmark = pytest.mark.usefixtures("warmed")


def test_a_reused_baseline_gets_no_request(prefect, bench, provider):
    bench.spec()
    assert bench.run().code == 0
    first, before = bench.last, len(provider.seen)
    routes = {"strong": {"from": f"{first.id}/strong"}, "thrifty": "@thrifty"}
    bench.spec(intent="comparison", routes=routes)
    result = bench.run()
    assert result.code == 0, result.err
    assert {seen.model for seen in provider.seen[before:]} == {"@thrifty"}
    assert round(result.json["spend_usd"] * 1e6) == sum(seen.cost for seen in provider.seen[before:])
    (pair,) = result.json["comparisons"]
    assert (pair["baseline"], pair["shared_tasks"], pair["unequal_settings"]) == ("strong", 2, [])
    assert pair["saving"] > 0.5
    assert "did not run at the same time" in (bench.last.report / "report.html").read_text()

    (first.jobs / "strong").rename(bench.folder / "theirs")  # now just a job that Harbor wrote
    bench.spec(intent="comparison", routes=routes | {"strong": {"from": "./theirs"}})
    assert cli("plan", bench.path, "--json").json["trials"] == 2


def test_a_clearly_worse_route_ends_the_run_at_the_first_look_even_across_a_kill(prefect, bench, provider):
    def answer(model, body):
        said = Provider().answer("large", body)
        wrong = "small" in model and "smoke.txt" not in str(body)
        return replace(
            said, model=model, text=said.text.replace("answer.txt", "wrong.txt") if wrong else said.text
        )

    provider.answer = answer
    chosen = [replace(tasks.TASKS[0], name=f"sum-{n}") for n in range(12)]
    bench.spec(chosen, intent="comparison", routes={"strong": "@strong", "weak": "@thrifty"}, rounds=2)
    provider.hold_after(17)
    process = bench.start_run()
    until(lambda: len(provider.trial_requests) > 17 and bench.finished())
    process.send_signal(signal.SIGKILL)
    provider.release.set()
    result = bench.resume()

    assert result.code == 0, result.err
    assert sorted(job.name for job in bench.last.jobs.iterdir()) == ["strong.round-1", "weak.round-1"]
    assert {call.job for call in bench.calls} == {"strong.round-1", "weak.round-1"}
    assert {seen.id for seen in provider.seen} <= {call.id for call in bench.calls}
    (pair,) = result.json["comparisons"]
    assert (pair["verdict"], pair["shared_tasks"], pair["losses"]) == ("worse", 6, 6)
    assert [route["score"]["reward_kept"] for route in result.json["routes"]] == [None, None]
    assert "Nothing remains" in cli("resume", bench.last.folder).err
