"""Candidates, the hand-over and the rewards for the learner, with the real BitRouter.

`make verdicts` repeats the race with ten seeds.
"""

import os
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import pytest
import yaml

from benchgate.benchmark import hand_over, planning
from benchgate.errors import BadInput
from benchgate.lifecycle import finish_run
from benchgate.operations import sources
from benchgate.operations.specs import load
from benchgate.results import history
from benchgate.results.outcomes import Cost, Outcome, RouteResults
from benchgate.router import config, variants
from benchgate.runs import approval
from benchgate.simulator import tasks
from benchgate.util import money
from support import configs, played
from support.bench import ROOT, cli, router_config, texts


def spec(bench, routing=None, **candidates):
    settings = {
        "intent": "comparison",
        "candidates": {"models": ["simulated:small"]} | candidates,
        "ceiling_usd": 20,
    }
    bench.launched(routing, **settings)


def with_decision_model(provider):
    decides = {"model": "dm", "base_url": provider.url, "api_key_env": "PROVIDER_KEY"}
    decides["pricing"] = {"input_usd_per_million": 0.05, "output_usd_per_million": 0.1}
    return router_config(provider.url) | {"decision_model": decides}


def test_each_kind_of_candidate_is_written_and_those_that_cannot_win_are_left_out(bench, provider):
    routing = with_decision_model(provider)
    large, small = routing["providers"]["simulated"]["models"]
    large |= {"capabilities": ["reasoning", "tools"], "reasoning_effort": {"levels": ["low", "high"]}}
    spec(bench, routing, models=["simulated:small", "simulated:large"], efforts=["low"], escalate_after=[3])
    plan, before = bench.plan(), (bench.folder / "bitrouter.yaml").read_text()
    names = [route.name for route in plan.terms.routers.routes]
    assert names == ["strong", "small-only", "small-first-3", "small-by-role", "large-low"]
    assert "small-low: the config does not list `low`" in texts(plan)["Left out"]
    assert "large-only: it is the same route as strong" in texts(plan)["Left out"]
    assert plan.terms.until.race and "If the routes are equal" in texts(plan)["Looks"]
    assert (bench.folder / "bitrouter.yaml").read_text() == before and small["id"] == "small"
    spec(bench, routing, models=["simulated:small", "simulated:large"], efforts=["low"], escalate_after=[4])
    assert bench.plan().digest != plan.digest


@pytest.mark.parametrize(
    ("candidates", "said"),
    [
        ({"models": ["simulated:large"]}, "No candidate is left"),
        ({"models": ["smal"]}, "Did you mean `small`"),
        ({"escalate_after": list(range(1, 13))}, "13 routes, and the most is 12"),
        ({"locks": ["./bitrouter.yaml"]}, "uses none"),
    ],
)
def test_candidates_that_cannot_be_run_are_refused(bench, candidates, said):
    spec(bench, **candidates)
    with pytest.raises(BadInput, match=said):
        bench.plan()


@pytest.mark.parametrize("entry", ["simulated:large", "bitrouter/coding", "bitrouter/auto"])
def test_a_baseline_of_any_kind_gets_its_candidates(bench, provider, entry):
    routing = router_config(provider.url)
    routing["routers"] = {"coding": {"selection": {"kind": "model", "model": "simulated:large"}}}
    routing["presets"]["auto"] = {"model": "simulated:large", "policy": "auto"}
    bench.write("policy-lock.yaml", configs.lock({"strong": "simulated:large"}))
    bench.launched(
        routing,
        intent="comparison",
        routes={"now": entry},
        candidates={"models": ["simulated:small"], "escalate_after": 2},
    )
    now, alone, escalating = bench.plan().terms.routers.routes
    assert [target.model for target in alone.reach.serving] == ["small"]
    assert {target.model for target in escalating.reach.serving} == {"small", "large"}
    assert alone.entry == ("@candidate" if entry == "simulated:large" else now.entry)


def test_a_learned_lock_is_judged_on_no_stored_trial(bench, provider):
    routing = router_config(provider.url)
    routing["presets"]["strong"]["policy"] = "auto"
    bench.write("policy-lock.yaml", configs.lock({"strong": "simulated:large"}))
    bench.write("learned.yaml", configs.lock({"economy": "simulated:small", "strong": "simulated:large"}))
    spec(bench, routing, models=[], locks=["./learned.yaml"])
    terms = bench.plan().terms
    assert [route.name for route in terms.routers.routes] == [
        "strong",
        "lock-1",
    ] and not terms.until.reuse_days


def winner():
    """Its one task cost $1 an attempt, and would have cost $5 without the other attempt's cache."""
    cost, subsidy = Cost(1_000_000, 1_000_000, "computed"), (4_000_000, 4_000_000)
    trials = [Outcome("task", f"trial-{n}", 1, cost=cost, cache_subsidy=subsidy, look=n) for n in (1, 2)]
    return RouteResults("small-first-3", trials, cost=Cost.total([cost] * 2), cost_by_task=True)


def test_the_spec_that_watches_the_winner_can_pay_for_a_night_with_a_cold_cache(bench):
    spec(bench, escalate_after=[3])
    hand_over.write(run := played.approve(bench, "run"), [winner()])
    headroom = approval.latest_plan(run).notes.headroom_usd
    assert load(run.ship / "watch.yaml").ceiling_usd == money.rounded_up(2 * 5 + headroom)
    assert load(run.ship / "watch.yaml").reference == run.id


def test_a_config_is_withdrawn_when_the_run_no_longer_recommends_it(bench):
    spec(bench, escalate_after=[3])
    run = played.approve(bench, "run")
    hand_over.write(run, [winner()])
    assert run.ship.is_dir()

    figures, _ = finish_run.record(run, sources.of_run(run), sources.of_run)

    assert figures["recommendation"]["action"] != "ship"
    assert (run.ship.exists(), hand_over.written(run)) == (False, {})


def test_every_attempt_at_a_task_escalates_at_the_same_request(prefect, warmed, bench, provider):
    """The attempts open with the same prompt, by which the router would take them for one another."""
    provider.habits = replace(provider.habits, luck=True, turns=4)
    source = config.Config(main=router_config(provider.url))
    made = variants.escalating(source, "@strong", "simulated:small", "simulated:large", 3)
    bench.write("policy-lock.yaml", made.lock)
    bench.launched(
        made.main, chosen=tasks.DEMO[:1], routes={"guarded": "@strong"}, attempts=4, ceiling_usd=20
    )
    result = bench.run()
    assert result.code == 0, result.err
    models = {charge.request_id: charge.model for charge in provider.charges}
    trials = defaultdict(list)
    for call in bench.calls:
        if call.phase == "run":
            trials[call.session].append(models[call.id])
    assert [own[:4] for own in trials.values()] == [["small", "small", "small", "large"]] * 4
    assert round(result.json["spend_usd"] * 1e6) == provider.tally


def test_direct_metering_leaves_out_a_candidate_that_would_escalate_late(bench):
    candidates = {"models": ["simulated:small"], "escalate_after": [1, 3]}
    bench.launched(intent="comparison", candidates=candidates, ceiling_usd=20, metering="direct")
    plan = bench.plan()
    assert [route.name for route in plan.terms.routers.routes][1:] == ["small-only", "small-first-1"]
    assert any("small-first-3: with direct metering" in row.text for row in plan.rows)


def test_the_example_plans_with_no_key():
    plan = planning.plan(load(ROOT / "examples/candidates.yaml"), dry_run=False)
    assert plan.notes.simulated and len(plan.terms.routers.routes) == 3


@pytest.mark.parametrize("seed", range(int(os.environ.get("RACE_SEEDS", "1"))))
def test_the_planted_best_candidate_is_shipped_and_serves_new_tasks_at_its_cost(
    prefect, warmed, bench, provider, seed
):
    """The small model fails every task that takes a second command, so it is best only as a start."""
    provider.tasks = [
        replace(task, first_try="cat missing" if n % 4 else None) for n, task in enumerate(tasks.numbered(24))
    ]
    provider.habits, provider.seed = replace(provider.habits, luck=True, prefix_cache=False), seed
    provider.change("large", skill=0.97)
    provider.change(
        "small", skill=0.97, fails_on=tuple(task.name for task in provider.tasks if task.first_try)
    )
    candidates = {"models": ["simulated:small"], "escalate_after": [1]}
    bench.launched(
        chosen=provider.tasks[:20],
        intent="comparison",
        candidates=candidates,
        margin_points=25,
        ceiling_usd=20,
    )
    result = bench.run()
    assert result.code == 0, result.err
    advice, (alone, _) = result.json["recommendation"], result.json["comparisons"]
    assert (advice["action"], advice["route"]) == ("ship", "small-first-1"), advice
    assert alone["stage"]["round"] == 1
    assert (alone["verdict"], alone["stage"]["ending"]) in (
        ("worse", "verdict"),
        ("inconclusive", "unlikely"),
    )
    assert any("flattered" in limit for limit in result.json["limits"])
    if seed:
        return

    promised, elsewhere = result.json["routes"][2]["cost"]["per_task_usd"], bench.folder / "elsewhere"
    Path(advice["config"]).parent.rename(elsewhere)
    assert cli("report", bench.last.folder, "--json").json["recommendation"]["config"] is None
    assert history.stored_report(bench.last)["recommendation"]["config"] is None
    assert Path(bench.resume().json["recommendation"]["config"]).is_file()
    for task in provider.tasks[20:]:
        tasks.write(elsewhere / "tasks" / task.name, task)
    watch = yaml.safe_load((elsewhere / "watch.yaml").read_text()) | {"dataset": {"path": "./tasks"}}
    bench.path = bench.write("elsewhere/watch.yaml", watch)
    served = bench.run()
    assert served.code == 0, served.err
    assert served.json["routes"][0]["cost"]["per_task_usd"] == pytest.approx(promised, rel=0.1)


def test_exported_rewards_are_admitted_and_compiled(prefect, warmed, bench, provider, bro):
    routing = with_decision_model(provider)
    routing["presets"]["strong"]["policy"] = "auto"
    bench.write("policy-lock.yaml", configs.lock({"economy": "simulated:small", "strong": "simulated:large"}))
    bench.launched(routing | {"database": {"url": f"sqlite://{bench.folder}/own.db"}})
    assert bench.run().code == 0
    held, folder = tasks.TASKS[2].name, bench.folder / "evals"
    mistyped = cli("export", bench.last.folder, "--evals", "--holdout", f"{held}x", "--output", folder)
    assert "matches no task" in mistyped.err
    assert not folder.exists()
    assert (
        cli("export", bench.last.folder, "--evals", "--holdout", held, "--output", folder, "--json").json[
            "trials"
        ]
        == 2
    )

    def ask(*args):
        return bro.ask(
            *args, "-c", bench.folder / "bitrouter.yaml", env={"HOME": str(bench.folder), "PROVIDER_KEY": "x"}
        )

    statuses = []
    for subject in sorted(folder.glob("*.subject.json")):
        assert "routing.assessment" in subject.read_text()
        ask("eval", "subject", "put", subject)
        statuses.append(
            ask("eval", "result", "submit", str(subject).replace(".subject.", ".result."))["data"]["status"]
        )
    assert sorted(statuses) == ["admitted", "held_out"]
    root = ask("eval", "snapshot", "freeze")["data"]["evidence_root"]
    ask("policy", "compile", "--eval-snapshot", root, "--output", bench.folder / "learned.yaml")
    assert config.load_lock(bench.folder / "learned.yaml")["policies"]["auto"]
