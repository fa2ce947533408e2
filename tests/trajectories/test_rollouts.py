"""Rollout lines and training rows, from Harbor jobs and from records made elsewhere."""

import json

import pytest

from benchgate.errors import BadInput, GuardStop
from benchgate.lifecycle import finish_run
from benchgate.operations import export, sources
from benchgate.operations.export import Choices
from benchgate.results.outcomes import Study
from benchgate.trajectories import trials, view
from support import jobs
from support.bench import cli
from support.matrices import Matrix, Models, prompt_of, write_sums
from support.trajectories import answered, failed, joined, step, write

CHAT = [{"role": "user", "content": "Fix it."}, {"role": "assistant", "content": "Fixed."}]
KEY = "sk-ant-" + "A1b2" * 10


def record(id, role="worker", reward=1, *, messages=CHAT, split="search", parent=None, patch=None, **outcome):
    """A reward of `...` leaves the key out."""
    return {
        "schema": "tangle.rollout.v1",
        "rollout_id": id,
        "parent_rollout_id": parent,
        "run_id": "run-1",
        "candidate_id": "candidate-1",
        "role": role,
        "task": {"suite": "our-bugs", "instance_id": f"bug-{id}", "split": split, "seed": None, "rep": 0},
        "policy": {"harness": "opencode", "model": "m", "provider": None, "sampling": None},
        "messages": messages,
        "tool_defs": [],
        "outcome": {"is_completed": True, "is_truncated": False, "error": None, "realness_gated": False}
        | ({} if reward is ... else {"reward": reward})
        | outcome,
        "cost": {"usd": None},
        "artifacts": {"patch_path": patch},
        "provenance": {"captured_at": "2026-07-01T00:00:00Z", "capture": "backfill"}
        | ({} if messages else {"gap": "no transcript was kept"}),
    }


def ledger(folder, *records, name="records.jsonl"):
    (path := folder / name).write_text("".join(json.dumps(line) + "\n" for line in records))
    return path


def read(path):
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


@pytest.fixture
def exported(tmp_path):
    def run(*origins, **choices):
        paths = {kind: tmp_path / f"out/{kind}.jsonl" for kind in ("rollouts", "sft")}
        for path in paths.values():
            path.unlink(missing_ok=True)
        tally = export.write(list(origins), Choices(**choices), **paths)
        return read(paths["rollouts"]), read(paths["sft"]), tally

    return run


def ids(rows):
    return [row["metadata"]["rollout_id"] for row in rows]


def test_two_supervisors_three_workers_and_a_proposer_give_two_rows(tmp_path):
    source = ledger(
        tmp_path,
        record("s1", "supervisor", 1, messages=[]),
        record("s2", "supervisor", 0, messages=[]),
        record("w1", "worker", 1, parent="s1"),
        record("w2", "worker", 0, parent="s2"),
        record("w3", "worker", 1, parent="s1", messages=[]),
        record("p1", "proposer", 1),
    )

    result = cli("export", source, "--rollouts", "--sft", "--json", cwd=tmp_path)

    assert result.code == 0 and (result.json["rollouts"]["lines"], result.json["sft"]["lines"]) == (6, 2)
    assert result.json["untrainable"] == {"no transcript": 2, "reward too low": 2}
    rows = read(tmp_path / "records.sft.jsonl")
    assert ids(rows) == ["w1", "p1"] and rows[0] == {
        "messages": CHAT,
        "metadata": {
            "rollout_id": "w1",
            "run_id": "run-1",
            "candidate_id": "candidate-1",
            "instance_id": "bug-w1",
            "reward": 1,
            "realness_gated": False,
            "realness_screened": None,
        },
    }


def test_a_row_needs_a_clean_success_in_a_trainable_split(tmp_path, exported):
    copied = [message | {"is_copied_context": True} for message in CHAT]
    source = ledger(
        tmp_path,
        record("good", messages=copied + CHAT),
        record("partly", reward=0.3, split="train") | {"cost": {"tokens_in": 3.0}},
        *(record(split, split=split) for split in ("dev", "holdout", "canary")),
        record("unjudged", reward=None),
        record("unfinished", is_completed=False),
        record("cut", is_truncated=True),
        record("broken", error="boom"),
        record("faked", reward=0, realness_gated=True),
        record("all-copied", messages=copied),
    )
    lines, rows, tally = exported(source)
    assert ids(rows) == ["good", "partly"] and rows[0]["messages"] == CHAT
    assert len(lines) == 9 and tally.left_out == {"held out": 2} and lines[0]["messages"] == copied + CHAT
    assert ids(exported(source, include_holdout=True)[1]) == ["good", "partly", "holdout"]
    assert (
        ids(exported(source, least_reward=1)[1]) == ids(exported(source, holdout=["*-part*"])[1]) == ["good"]
    )
    with pytest.raises(BadInput, match="`typo` matches no task"):
        exported(source, holdout=["typo"])
    assert list((tmp_path / "out").iterdir()) == []


def test_a_reward_that_is_left_out_follows_from_the_role(tmp_path, exported):
    for name, text in {"delivered": "+fix\n", "same": "\n+fix", "other": "+else"}.items():
        (tmp_path / name).write_text(text)
    counts = {"resolved_count": 5, "baseline_resolved_count": 3, "instance_count": 8}
    source = ledger(
        tmp_path,
        record("author", reward=..., parent="passed", patch="same"),
        record("bystander", reward=..., parent="passed", patch="other"),
        record("passed", "supervisor", ..., patch="delivered", verdict={"resolved": True}),
        record("failed", "supervisor", ..., patch="delivered", verdict={"resolved": False}),
        record("of-failed", reward=..., parent="failed", patch="same"),
        record("merged", "supervisor", ..., patch="delivered", verdict=True),
        record("untraceable", reward=..., parent="merged", patch="other"),
        record("orphan", reward=..., parent="nobody", patch="same"),
        record("proposer", "proposer", ..., metrics=counts),
        record("stated", "proposer", None, metrics=counts),
    )
    assert [line["outcome"]["reward"] for line in exported(source)[0]] == [
        1,
        0,
        1,
        0,
        0,
        1,
        None,
        None,
        0.25,
        None,
    ]


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        (record("x", realness_gated=True), "faked success"),
        (record("x", realness_screened=False), "realness_screened: false"),
        (record("x") | {"messages": []}, "`provenance.gap` must say why"),
        (record("x", split="test"), "`task.split`: expected 'search'"),
        (record("x", reward="1"), "`outcome.reward`"),
        (record("x", reward=float("nan")), "NaN is not a finite number"),
        (record("x", messages=[{"role": "tool", "content": ""}]), "needs a `tool_call_id`"),
        (record("x") | {"schema": "tangle.rollout.v2"}, "`schema`"),
        ([], "expected a JSON object"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_invalid_line_is_named_and_nothing_is_written(tmp_path, exported, line, problem):
    with pytest.raises(BadInput, match=f"records.jsonl, line 2: .*{problem}"):
        exported(ledger(tmp_path, record("fine"), line))
    assert list((tmp_path / "out").iterdir()) == []


def test_a_trial_becomes_a_chat(tmp_path, exported):
    calls = [{"tool_call_id": id, "function_name": "bash", "arguments": {"cmd": id}} for id in ("a", "b")]
    steps = [
        step(
            tool_calls=calls,
            observation={"results": [{"content": "A"}, {"content": "é\u2028 \ud800"}]},
            reasoning_content="Hm.",
        ),
        step(observation={"results": [{"content": "Are you sure?"}]}),
        step("aside", extra={"is_sidechain": True}),
    ]
    tools = [{"name": "bash", "input_schema": {"type": "object"}}, {"type": "web_search"}]
    config = {"agent": {"model_name": "m", "kwargs": {"temperature": 0, "llm_kwargs": {"user": "private"}}}}
    write(jobs.trial(tmp_path / "job", "task", 1, config=config), steps, agent={"tool_definitions": tools})

    (line, subagent), (row,), _ = exported(tmp_path / "job")

    assert [(m["role"], m.get("tool_call_id"), m["content"]) for m in row["messages"]] == [
        ("user", None, "Do it."),
        ("assistant", None, "Thinking."),
        ("tool", "a", "A"),
        ("tool", "b", "é\u2028 ?"),
        ("assistant", None, "Thinking."),
        ("user", None, "Are you sure?"),
    ]
    assert row["messages"][1]["tool_calls"][1]["function"] == {"name": "bash", "arguments": '{"cmd": "b"}'}
    assert row["tools"] == [
        {"type": "function", "function": {"name": "bash", "parameters": {"type": "object"}}}
    ]
    assert line["policy"]["sampling"] == {"temperature": 0} and line["cost"]["usd"] is None
    assert (subagent["role"], subagent["parent_rollout_id"]) == ("worker", line["rollout_id"])
    assert subagent["outcome"]["reward"] is None


def test_only_whole_clean_passes_of_a_job_are_trained_on(tmp_path, exported):
    job = tmp_path / "job"
    write(jobs.trial(job, "good", 1), ["ls"])
    write(jobs.trial(job, "wrong", 0), ["ls"])
    write(jobs.trial(job, "late", 1, error="AgentTimeoutError"), ["ls"])
    write(jobs.trial(job, "invalid", 1, reward_valid=False), ["ls"])
    write(jobs.trial(job, "torn", 1), ["ls"], continued_trajectory_ref="trajectory.cont-1.json")
    write(jobs.trial(job, "picture", 1), [step("look", output=[{"type": "image", "source": {}}])])
    jobs.trial(job, "silent", 1)

    lines, rows, tally = exported(job)

    assert [row["metadata"]["instance_id"] for row in rows] == ["good"] and len(lines) == 7
    assert tally.untrainable == dict.fromkeys(
        ["reward too low", "truncated", "no reward", "no transcript"], 1
    ) | {"incomplete": 2}
    assert lines[-1]["provenance"]["gap"] == "agent/trajectory.json is not there."


def test_a_line_has_the_meters_cost_and_names_a_model_only_if_it_served_alone(tmp_path):
    for task in ("alone", "mixed"):
        jobs.trial(tmp_path, task, 1, cost=99.0, config={"agent": {"model_name": "@thrifty"}})
    requests = [[failed(), answered("small", 100)], [answered("small", 100), answered("large", 200)]]
    alone, mixed = trials.of_study(Study("s", [joined(tmp_path, requests)]))
    assert (alone.policy.provider, alone.policy.model, alone.cost.usd) == ("sim", "small", 0.000056)
    assert (mixed.policy.model, mixed.cost.usd, mixed.cost.tokens_in) == ("@thrifty", 0.000806, 300)


def test_published_benchmarks_are_left_out_unless_asked_for(tmp_path, exported):
    (copy := tmp_path / "copy").mkdir()
    (copy / "instruction.md").write_text("<!-- some-benchmark-canary GUID 1 -->\nDo it.")
    origins = {
        "ours": {"config": {"task": {"path": str(tmp_path)}}},
        "registry": {"config": {"task": {"name": "org/registry"}}},
        "repository": {"config": {"task": {"path": "x", "git_url": "https://example.invalid/x"}}},
        "canary": {"config": {"task": {"path": str(copy)}}},
        "by-name": {"source": "terminal-bench-2"},
    }
    for task, origin in origins.items():
        write(jobs.trial(tmp_path / "job", task, 1, **origin), ["ls"])

    lines, rows, tally = exported(tmp_path / "job")
    assert [line["task"]["instance_id"] for line in lines] == ["ours"] and len(rows) == 1
    assert list(tally.remarks()) == ["4 left out: official benchmark. --include-official keeps them."]

    lines, rows, _ = exported(tmp_path / "job", include_official=True)
    assert len(rows) == 5 and len(exported(ledger(tmp_path, *lines))[1]) == 1


def test_real_jobs_give_valid_lines(shared, exported):
    real = sorted((shared / "harbor-jobs").iterdir())
    assert exported(*real)[2].left_out == {"official benchmark": 2}
    lines, rows, _ = exported(*real, include_official=True)
    assert [(line["outcome"]["reward"], line["outcome"]["is_completed"]) for line in lines[1:]] == [
        (0, False),
        (1, False),
    ]
    assert rows == []


def test_each_rollout_is_joined_once_and_survives_a_round_trip(tmp_path, exported):
    job = tmp_path / "job"
    for _ in range(2):
        write(jobs.trial(job, "task", 1), ["ls"])
    lines, rows, _ = exported(job)
    assert [line["task"]["rep"] for line in lines] == [0, 1] and len(rows) == 2

    again, _, tally = exported(ledger(tmp_path, *lines), job, job)
    assert again == lines and tally.left_out == {"already joined": 4}
    lines[0]["outcome"]["reward"] = 0
    with pytest.raises(BadInput, match="Two different rollouts have the id"):
        exported(job, ledger(tmp_path, *lines))


def test_the_audit_comes_first(tmp_path, exported, monkeypatch):
    write(jobs.trial(tmp_path / "job", "task", 0), [step("env", output=KEY)])
    leaky = ledger(tmp_path, record("x", messages=[{"role": "user", "content": KEY}]))
    for origin in (tmp_path / "job", leaky):
        with pytest.raises(GuardStop, match="Anthropic key") as refusal:
            exported(origin)
        assert KEY not in str(refusal.value)
    monkeypatch.setenv("OURS", "candidate-1")
    with pytest.raises(GuardStop, match="the secret at env:OURS"):
        exported(ledger(tmp_path, record("x")), secrets=["env:OURS"])
    assert not (tmp_path / "out").exists()


def test_a_finding_in_a_trial_costs_only_that_trial(tmp_path, exported):
    job = tmp_path / "job"
    write(jobs.trial(job, "clean", 1), ["ls"])
    write(jobs.trial(job, "leaky", 1), [step("env", output=KEY)])
    (write(jobs.trial(job, "logged", 1), ["ls"]) / "trial.log").write_text(KEY)
    imported = ledger(tmp_path, record("x", messages=[{"role": "user", "content": KEY}]), record("y"))

    lines, _, tally = exported(job, imported)

    assert [line["task"]["instance_id"] for line in lines] == ["clean", "bug-y"]
    assert tally.left_out == {"audit finding": 3}
    assert "records.jsonl:1: Anthropic key" in tally.notes[-1]
    assert KEY not in json.dumps([lines, tally.as_json()])
    (job / "job.log").write_text(KEY)
    with pytest.raises(GuardStop, match=r"job\.log"):
        exported(job)


def test_a_matrix_leaves_out_a_trial_with_a_finding_and_a_file_called_test(tmp_path, exported):
    (records := tmp_path / "records.jsonl").touch()
    with Models(records) as models:
        benchmarks = ["sums.csv", str(write_sums(tmp_path / "test.csv", 1))]
        matrix = Matrix(tmp_path, models).spec(questions=3, benchmarks=benchmarks)
        models.override = lambda body: f"{KEY}\nFINAL ANSWER: 8002" if "1002" in prompt_of(body) else None
        assert matrix.go() is None
    finish_run.record(matrix.run, sources.of_run(matrix.run), sources.of_run)

    lines, _, tally = exported(matrix.run.folder)

    assert sorted(line["task"]["instance_id"] for line in lines) == ["q1", "q3"]
    assert tally.left_out == {"audit finding": 1, "held out": 1}


def test_a_run_whose_own_secret_cannot_be_read_is_not_exported(tmp_path, exported, monkeypatch):
    (records := tmp_path / "records.jsonl").touch()
    monkeypatch.setenv("ROUTER_KEY", "a-key-that-no-pattern-knows")
    with Models(records) as models:
        endpoint = {"url": models.url, "records": str(records), "key": "env:ROUTER_KEY"}
        matrix = Matrix(tmp_path, models).spec(questions=1, endpoint=endpoint)
        assert matrix.go() is None
    finish_run.record(matrix.run, sources.of_run(matrix.run), sources.of_run)
    monkeypatch.delenv("ROUTER_KEY")
    with pytest.raises(BadInput, match="cannot read env:ROUTER_KEY"):
        exported(matrix.run.folder)


def test_no_file_is_overwritten_and_none_is_put_in_a_job(tmp_path):
    job, earlier = jobs.job(tmp_path / "job", [1]), ledger(tmp_path, record("x"))
    for target in (earlier, job / "rows.jsonl"):
        with pytest.raises(BadInput, match="already exists, or is inside a source"):
            export.write([job], Choices(), rollouts=target, sft=None)
    assert read(earlier) == [record("x")]


def test_a_matrix_gives_a_line_for_each_shot_and_explains_it_as_a_step(tmp_path, exported):
    (records := tmp_path / "records.jsonl").touch()
    with Models(records) as models:
        matrix = Matrix(tmp_path, models).spec(questions=3, rounds=2, profile={"temperature": 0.5})
        first_try = {"1001": "FINAL ANSWER: 1", "1002": 400}
        models.override = lambda body: (
            None if "FINAL ANSWER: 1" in prompt_of(body) else first_try.get(prompt_of(body)[8:12])
        )
        assert matrix.go() is None
    finish_run.record(matrix.run, sources.of_run(matrix.run), sources.of_run)

    lines, rows, tally = exported(matrix.run.folder, holdout=["q3"])

    wrong, right = (line for line in lines if line["task"]["instance_id"] == "q1")
    assert [line["outcome"]["reward"] for line in (wrong, right)] == [0, 1]
    assert right["parent_rollout_id"] == wrong["rollout_id"] and ids(rows) == [right["rollout_id"]]
    assert rows[0]["messages"][-1]["content"].endswith("8001") and tally.left_out == {"held out": 1}
    assert right["policy"]["sampling"] == {"temperature": 0.5} and wrong["cost"]["usd"] == 0.00045
    assert {line["outcome"]["error"] for line in lines if line["task"]["instance_id"] == "q2"} == {
        "RouterError"
    }
    (found,) = view.explain(sources.of_run(matrix.run), "q1")["views"]
    assert [(made["model"], made["paired_by"], made["output"]) for made in found["trials"][0]["steps"]] == [
        ("large", "tokens", "sample 1, round 1: not resolved"),
        ("large", "tokens", "sample 1, round 2: resolved"),
    ]
    assert cli("report", matrix.run.folder, "--excerpts").code == 0
    assert "sample 1, round 2: resolved" in (matrix.run.report / "excerpts.html").read_text()
