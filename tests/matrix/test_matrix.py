"""Whole matrices, stage by stage: counting, refining, judging, stopping and resuming."""

import json
import re
import shutil
import threading
from collections import Counter

import pytest

from benchgate.errors import BadInput, NotApproved
from benchgate.infra import plans
from benchgate.matrix import records
from benchgate.matrix.grading import JUDGE_BRIEF
from benchgate.matrix.trial import ANALYST_BRIEF
from benchgate.meter.pricing import Usage
from benchgate.operations.specs import load
from benchgate.runs.plan import Budget
from benchgate.simulator.replies import ScriptedAnswer
from support import documented
from support.bench import ROOT
from support.matrices import prompt_of, write_sums

BOTH = {"strong": "@strong", "thrifty": "@thrifty"}


def number(body):
    """Which of the sums a request is about."""
    return int(re.search(r"What is (\d+)", prompt_of(body))[1]) - 1000


def right(body):
    return f"FINAL ANSWER: {8000 + number(body)}"


def test_errors_and_empty_answers_stay_in_the_denominator(matrix):
    special = {1: 500, 2: "FINAL ANSWER: ", 3: "7", 4: "7"}
    matrix.models.override = lambda b: (
        special.get(number(b), right(b)) if b["model"] == "@strong" else right(b)
    )
    assert not matrix.spec(10, routes=BOTH).go()
    report = matrix.report
    best, row = report["matrix"]
    assert (best["cell"], best["resolve_rate"], row["cell"]) == ("thrifty", 1, "strong")
    assert (row["n"], row["errored"], row["resolved"]) == (10, 2, 6)
    assert (row["resolve_rate"], row["mean_score"], row["resolve_rate_answered"]) == (0.6, 0.6, 0.75)
    assert report["routes"][0]["score"]["by_task"] == 0.6
    assert report["comparisons"][0]["wins"] == 3  # the task that the router's 500 decided is no evidence
    assert (row["cost_usd"], best["cost_usd"]) == (9 * 450 / 1e6, 10 * 56 / 1e6)
    seats = matrix.plan().terms.model_dump(mode="json")["seats"]
    for trial in records.trials(matrix.run):
        assert trial.profile == trial.best.reply.profile == seats[trial.cell]["digest"]


def test_every_job_runs_once_within_the_concurrency(matrix):
    together, now, most = threading.Barrier(3), [], []

    def model(body):
        now.append(1)
        most.append(len(now))
        together.wait(60)
        now.pop()

    matrix.models.override = model
    paths = [str(write_sums(matrix.folder / f"{name}.csv", size)) for name, size in (("a", 2), ("b", 1))]
    plan = matrix.spec(benchmarks=paths, routes=BOTH, repetitions=2, concurrency=3).plan()
    assert not matrix.go(plan)
    assert len({shot.id for shot in matrix.shots}) == len(matrix.models.asked) == plan.trials == 12
    assert (
        max(most) == 3
        and matrix.execution.progress.current.finished == matrix.execution.progress.current.planned == 12
    )
    assert [(pair["group"], pair["shared_tasks"]) for pair in matrix.report["comparisons"]] == [
        ("a", 2),
        ("b", 1),
    ]


def test_best_of_k_reports_the_first_shot_too(matrix):
    lucky = {1: 1, 2: 2}
    seen = Counter()

    def model(body):
        seen[number(body)] += 1
        return right(body) if lucky.get(number(body)) == seen[number(body)] else "0"

    matrix.models.override = model
    assert not matrix.spec(4, best_of=3).go()
    (row,) = matrix.report["matrix"]
    assert (row["n"], row["first_shot_rate"], row["resolve_rate"], len(matrix.shots)) == (4, 0.25, 0.5, 12)
    assert "grader picks the best" in str(matrix.report["limits"])
    assert "strong needs the gold answer" in matrix.report["headline"]


def test_refinement_with_an_analyst_stops_on_a_pass_and_shows_no_gold(matrix):
    def model(body):
        prompt = prompt_of(body)
        if prompt.startswith(ANALYST_BRIEF):
            return "Carry the one."
        if prompt.startswith(JUDGE_BRIEF):
            case = json.loads(prompt.removeprefix(JUDGE_BRIEF))
            grade = "CORRECT" if case["reply"] in case["gold_answers"] else "INCORRECT"
            return f"The gold is {case['gold_answers']}.\n{grade}"
        return (
            right(body)
            if number(body) == 1 and "Carry the one." in prompt
            else "y" * 5000 + "\nFINAL ANSWER: 5"
        )

    matrix.models.override = model
    benchmarks = {"sums": {"path": "sums.csv", "options": {"grading": "model"}}}
    spec = {"routes": BOTH, "cells": ["thrifty"], "judge": "strong", "analyst": "strong", "rounds": 3}
    assert not matrix.spec(2, benchmarks=benchmarks, concurrency=1, **spec).go()
    shots = matrix.shots
    assert [(s.task, s.round, s.reward) for s in shots] == [
        ("q1", 1, 0),
        ("q1", 2, 1),
        *(("q2", n, 0) for n in (1, 2, 3)),
    ]
    assert [shot.parent for shot in shots[:3]] == [None, shots[0].id, None]
    unjudging = [
        json.dumps(body) for body in matrix.models.asked if not prompt_of(body).startswith(JUDGE_BRIEF)
    ]
    assert len(unjudging) == 5 + 3 and not re.search("800[12]", " ".join(unjudging))
    last = shots[-1].messages[1]["content"]
    assert last.count('{"grade": "INCORRECT"}') == 2 and 8000 < len(last) < 8400

    report = matrix.report
    (row,) = report["matrix"]
    assert row["model_labelled"] and {shot.reward_source for shot in shots} == {"model-labelled"}
    assert (report["spend"]["judge_usd"], report["spend"]["analyst_usd"]) == (5 * 450 / 1e6, 3 * 450 / 1e6)
    assert row["cost_usd"] == (5 * 56 + 3 * 450) / 1e6
    assert {
        body["temperature"] for body in matrix.models.asked if prompt_of(body).startswith(JUDGE_BRIEF)
    } == {0}


def test_refinement_keeps_the_best_round(matrix):
    (matrix.folder / "names.csv").write_text("question,answer\nWho?,Barack Hussein Obama\n")
    replies = iter(["Michelle", "Obama", "Nobody"])
    matrix.models.override = lambda body: next(replies)
    assert not matrix.spec(benchmarks={"h": {"adapter": "hotpotqa", "path": "names.csv"}}, rounds=3).go()
    (row,) = matrix.report["matrix"]
    assert (row["resolved"], row["mean_score"], row["exact_match"]) == (0, 0.5, 0)


@pytest.mark.parametrize("said", ["INCORRECT", "Perhaps."])
def test_a_model_judge_that_rejects_the_gold_makes_its_benchmark_unavailable(matrix, said):
    matrix.models.override = lambda body: said if prompt_of(body).startswith(JUDGE_BRIEF) else None
    benchmarks = {"judged": {"adapter": "simpleqa", "path": "sums.csv"}, "plain": "sums.csv"}
    with pytest.raises(BadInput, match="judge is missing"):
        matrix.spec(benchmarks=benchmarks).plan()
    assert not matrix.spec(benchmarks=benchmarks, judge="strong").go()
    report = matrix.report
    assert list(report["unavailable"]) == ["judged"] and {shot.benchmark for shot in matrix.shots} == {
        "plain"
    }
    assert [route["complete"] for route in report["routes"]] == [True] and matrix.rest().trials == 0


def test_a_grade_that_cannot_be_read_is_an_error_of_ours(matrix):
    def model(body):
        return "Perhaps." if prompt_of(body).startswith(JUDGE_BRIEF) and number(body) == 2 else None

    matrix.models.override = model
    matrix.spec(2, benchmarks={"judged": {"adapter": "simpleqa", "path": "sums.csv"}}, judge="strong").go()
    assert matrix.report["routes"][0]["errors"] == {"JudgeError (host or meter fault)": 1}


def test_a_run_stopped_at_the_ceiling_resumes_inside_a_trial(matrix, searcher):
    cells = {"exa": {"backend": "research", "search": "exa"}}
    searcher.spec["price_usd"] = 0.02
    matrix.spec(6, cells=cells, search=searcher.spec, profile={"max_tokens": 20}, ceiling_usd=0.12)
    assert matrix.go().cause == "ceiling" and matrix.report["spend"]["spend_usd"] <= 0.12
    finished = len(matrix.shots)
    assert len(searcher.to("/search")) - 2 > finished
    rest = matrix.rest(raised=Budget(ceiling=1_000_000))
    assert rest.trials == 6 - finished and not matrix.go(rest)
    assert len(searcher.to("/search")) == 2 + 6 and len(searcher.to("/search/mcp")) == 4 + 18
    assert len(matrix.models.asked) == 6 and not any(shot.error for shot in matrix.shots)


def test_whenever_a_run_dies_its_resume_repeats_only_the_call_under_way(matrix):
    """A kill leaves a prefix of each file: the ledger ahead of the journal, and that ahead of the trials."""
    matrix.models.override = lambda body: "0" if "accepted" not in prompt_of(body) else None
    assert not matrix.spec(2, rounds=2, concurrency=1).go()
    sent, whole = list(matrix.models.asked), matrix.folder / "whole"
    cost = matrix.report["routes"][0]["cost"]
    shutil.copytree(matrix.run.folder, whole)
    for left in range(1, 5):
        for journalled in (left - 1, left):
            shutil.rmtree(matrix.run.folder)
            shutil.copytree(whole, matrix.run.folder)
            ledger = (whole / "ledger.jsonl").read_text().splitlines(keepends=True)
            pending = [n for n, line in enumerate(ledger) if '"event": "pending"' in line]
            kept = {"ledger": pending[left] + 1 + (journalled == left), "turns": 1 + journalled}
            for name, lines in (kept | {"trials": (left - 1) // 2}).items():
                text = (whole / f"{name}.jsonl").read_text().splitlines(keepends=True)
                (matrix.run.folder / f"{name}.jsonl").write_text("".join(text[:lines]) + '{"format": 1, "to')
            matrix.run.update(ledger_lines=0)  # they are counted when a run ends
            matrix.models.bodies = sent[:left]
            assert not matrix.go(matrix.rest())
            assert matrix.models.asked == sent[:left] + sent[journalled:]
            assert not any(shot.error for shot in matrix.shots)
            assert matrix.report["routes"][0]["cost"] == cost
            assert bool(matrix.report["spend"]["discarded_usd"]) == (journalled < left)
            assert [trial.task for trial in records.trials(matrix.run)] == ["q1", "q2"]


def test_a_cell_that_keeps_breaking_stops_the_run_and_its_faults_can_be_repeated(matrix):
    matrix.models.override = lambda body: 503
    assert matrix.spec(14, concurrency=1).go().cause == "errors" and len(matrix.shots) == 10
    matrix.models.override = lambda body: 503 if number(body) == 3 else right(body)
    assert (matrix.rest().trials, matrix.rest(rerun_faults=True).trials) == (4, 14)
    assert not matrix.go(matrix.rest(rerun_faults=True))
    matrix.models.override = right
    assert (matrix.rest().trials, matrix.rest(rerun_faults=True).trials) == (0, 1)
    assert not matrix.go(matrix.rest(rerun_faults=True))
    (route,) = matrix.report["routes"]
    score = route["score"]
    assert (route["trials"]["finished"], score["reward_kept"], score["by_task"]) == (14, 4 / 14, 1)
    assert (route["cost"]["usd"], matrix.report["spend"]["discarded_usd"]) == (14 * 450 / 1e6, 0)


def test_a_model_beyond_the_reachable_set_stops_the_run(matrix):
    matrix.models.override = lambda body: ScriptedAnswer("stranger", Usage(input=1, output=1), right(body))
    assert matrix.spec(concurrency=1).go().cause == "policy"
    assert [shot.error for shot in matrix.shots] == ["WrongModel"]


def test_changed_questions_or_profiles_are_not_what_was_approved(matrix):
    plan = matrix.spec().plan()
    write_sums(matrix.folder / "sums.csv", 5)
    assert isinstance(matrix.go(plan), NotApproved) and not matrix.models.asked
    for changed, said in (
        ({"questions": 5}, "tasks: 4 -> 5"),
        ({"profile": {"seed": 1}}, "seed: unset -> 1"),
    ):
        with pytest.raises(NotApproved, match=said):
            matrix.spec(**changed).rest()


def test_odd_names_stay_apart(matrix):
    (matrix.folder / "odd.csv").write_text(
        "id,question,answer\n" + "".join(f"{i},1 plus 2,3\n" for i in ("a/1", "a#", "a+", "a"))
    )
    assert not matrix.spec(benchmarks={"b/#": "odd.csv"}, cells={"c+": {}, "../c": {}}).go()
    assert [(r["trials"]["finished"], r["traffic"]["requests"]) for r in matrix.report["routes"]] == [
        (4, 4)
    ] * 2


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"benchmarks": None}, "benchmarks is missing"),
        ({"endpoint": None}, "endpoint is missing"),
        ({"routes": BOTH, "cells": {"thrfty": {}}}, "thrfty: `route` is missing"),
        ({"cells": []}, "at least 1"),
        ({"cells": {"judge": {}}}, "cannot be called `judge`"),
        ({"analyst": "strong"}, "needs `rounds`"),
        ({"repetition": 2}, "Did you mean `repetitions`"),
        ({"ceiling_usd": 0.01}, "one call could cost"),
        ({"prices": None}, "no price"),
        ({"search": {"url": "http://127.0.0.1:9", "key": "sk-live-123456", "price_usd": 0}}, "never hold it"),
    ],
)
def test_a_bad_spec_names_the_cause(matrix, change, said):
    with pytest.raises(BadInput, match=said):
        matrix.spec(**change).plan()


def test_the_example_runs_with_no_key(matrix):
    plan = plans.for_run(ROOT / "examples" / "matrix.yaml")
    assert not matrix.go(plan) and plan.notes.simulated
    assert [pair["verdict"] for pair in matrix.report["comparisons"]] == ["worse", "no-worse"]


def test_the_manual_has_every_setting_and_its_specs_load(tmp_path):
    page = documented.topic("matrix")
    whole, *parts = re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)
    for part in ("", *parts):
        keys = re.findall(r"(?m)^(\w+):", part)
        base = re.sub(rf"(?m)^({'|'.join(keys) or '$^'}):.*\n( .*\n)*", "", whole)
        (tmp_path / "spec.yaml").write_text(base + part)
        spec = load(tmp_path / "spec.yaml")
    shared = {"endpoint", "routing", "routes", "prices", "limits", "output", "notify", "approval_timeout_sec"}
    names = {*type(spec).model_fields, *type(spec.profile).model_fields} - shared
    assert [name for name in names if f"`{name}" not in page] == []
