"""Training rows hold what the model saw and said, in a form that trainers load."""

import json

import pytest

from benchgate.operations import export, sources
from benchgate.operations.export import Choices
from benchgate.trajectories import jsonl, view
from support import jobs
from support.bench import cli
from support.trajectories import step, write

TOKENS = {"metrics": {"prompt_tokens": 100, "completion_tokens": 30}}
DONE = step(message="Done.", tokens=200)


def calling(*ids, results=(), name="bash", **more):
    calls = [{"tool_call_id": id, "function_name": name, "arguments": {"cmd": id}} for id in ids]
    observation = {"observation": {"results": list(results)}} if results else {}
    return step(tool_calls=calls, **observation | more)


def result(id, content="ok"):
    return {"source_call_id": id, "content": content}


def outline(messages):
    return [
        (m["role"], m["content"], *(call["id"] for call in m.get("tool_calls", []))) for m in messages[1:]
    ]


@pytest.fixture
def exported(tmp_path):
    def run(steps, agent="agent", **choices):
        write(jobs.trial(tmp_path / "job", "task", 1), steps, agent={"name": agent})
        paths = {kind: tmp_path / f"{kind}.jsonl" for kind in ("rollouts", "sft")}
        tally = export.write([tmp_path / "job"], Choices(**choices), **paths)
        line, row = (json.loads(path.read_text()) if path.exists() else None for path in paths.values())
        return line, row, tally

    return run


@pytest.mark.parametrize(
    "steps",
    [
        [calling("a"), step(message="", observation={"results": [result("a", "a.txt")]})],
        [
            calling("a"),
            step(message="a.txt", source="system", observation={"results": [result("a", "a.txt")]}),
        ],
        [calling("a"), step(message="", source="user", observation={"results": [{"content": "a.txt"}]})],
        [calling("a"), step(message="a.txt", extra={"tool_call_id": "a"})],
        [calling("a", **TOKENS), step(message="a.txt")],
        [calling("a", model_name="large"), step(message="a.txt")],
        [calling("a"), step(message="a.txt", llm_call_count=0)],
    ],
)
def test_a_result_in_the_next_step_answers_its_call(exported, steps):
    _, row, _ = exported([*steps, DONE])
    assert outline(row["messages"]) == [
        ("assistant", "Thinking.", "a"),
        ("tool", "a.txt"),
        ("assistant", "Done."),
    ]


@pytest.mark.parametrize(
    "steps",
    [
        [calling("a", **TOKENS)],
        [calling("a"), step(message="Either a.txt, or my own words.")],
        [calling("a", "b", results=[result("b")])],
        [calling("b", results=[result("b")]), calling("a", **TOKENS), step(message="My own words.")],
    ],
)
def test_a_result_that_cannot_be_found_is_a_gap_and_gives_no_row(exported, steps):
    line, row, _ = exported([*steps, DONE], sft_format="hf")
    assert row is None
    assert line["provenance"]["gap"] == "No result is recorded for 1 tool call."
    assert "a" not in [message.get("tool_call_id") for message in line["messages"]]


def test_a_silent_tool_and_a_last_call_are_no_gaps(exported):
    _, row, _ = exported([calling("a", results=[result("a", None)]), calling("b", name="submit")])
    assert outline(row["messages"]) == [
        ("assistant", "Thinking.", "a"),
        ("tool", ""),
        ("assistant", "Thinking.", "b"),
    ]


BATCH = [calling("a", "b", results=[{"content": "the screen"}]), DONE]


def test_in_openais_format_calls_that_share_a_result_each_get_it(exported):
    line, row, _ = exported(BATCH)
    answers = {m["tool_call_id"]: m["content"] for m in row["messages"] if m["role"] == "tool"}
    assert answers == {"a": "the screen", "b": "the screen"}
    assert "gap" not in line["provenance"]


def test_hugging_faces_format_has_objects_and_names(tmp_path):
    write(jobs.trial(tmp_path / "job", "task", 1), BATCH)
    assert cli("export", tmp_path / "job", "--sft", "--sft-format", "hf", cwd=tmp_path).code == 0
    _, asking, answer, _ = json.loads((tmp_path / "job.sft.jsonl").read_text())["messages"]
    assert [call["function"]["arguments"] for call in asking["tool_calls"]] == [{"cmd": "a"}, {"cmd": "b"}]
    assert answer == {"role": "tool", "content": "the screen", "tool_call_id": "b", "name": "bash"}


def executed(id, **more):
    return calling(id, results=[result(id)], name="Bash", message=f"Executed Bash {id}", **more)


def test_a_reply_that_was_split_over_steps_is_one_message_and_one_step(exported, tmp_path):
    thinking = step(message="", reasoning_content="Hm.", **TOKENS)
    steps = [
        thinking,
        step(message="Looking."),
        executed("a"),
        executed("b"),
        executed("c", tokens=150),
        DONE,
    ]

    _, row, _ = exported(steps, "claude-code")

    assert outline(row["messages"]) == [
        *[("assistant", "Looking.", "a", "b"), ("tool", "ok"), ("tool", "ok")],
        *[("assistant", "", "c"), ("tool", "ok"), ("assistant", "Done.")],
    ]
    assert row["messages"][1]["reasoning_content"] == "Hm."
    (explained,) = view.explain(sources.read(str(tmp_path / "job")), "task")["views"]
    assert len(explained["trials"][0]["steps"]) == 3


def test_whole_replies_stay_apart_without_tokens_or_with_equal_ones(exported):
    steps = [step("ls"), step("pwd"), step("ls", tokens=9), step("ls", tokens=9)]
    _, row, _ = exported(steps, "claude-code")
    assert [message["role"] for message in row["messages"][1:]] == ["assistant", "tool"] * 4


@pytest.mark.parametrize(("typed_from", "order"), [(10_000, [0, 1, 2, 3, 4, 5]), (60, [0, 3, 5, 1, 2, 4])])
def test_a_long_file_starts_with_a_line_of_each_shape(tmp_path, monkeypatch, typed_from, order):
    monkeypatch.setattr(jsonl, "TYPED_FROM_BYTES", typed_from)
    rows = [{"n": n, "error": e} for n, e in enumerate([None, None, None, "late", "lost", {"code": 1}])]
    with jsonl.writing(tmp_path / "rows.jsonl") as add:
        for row in rows:
            add(row)
    (written,) = tmp_path.iterdir()
    assert [json.loads(line) for line in written.read_text().splitlines()] == [rows[n] for n in order]
