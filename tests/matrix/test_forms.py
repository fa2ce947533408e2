"""Files in the forms of the public benchmarks. The questions are our own."""

import json
from collections import Counter

import pytest

from benchgate.errors import BadInput
from benchgate.matrix import adapters
from benchgate.matrix.spec import Benchmark
from benchgate.runs.plan import Budget
from support.bench import texts
from support.matrices import prompt_of


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


LEGS = "How many legs has a bee?"
OPTIONS = ["2", "4", "6", "None"]
ASKED = f"{LEGS}\n\n(A) 2\n(B) 4\n(C) 6\n(D) None\n\nAnswer with the letter of one option."
WORKED = "Each box holds 600 nails.\nTwo hold 2*600 = <<2*600=1200>>1,200.\n#### 1,200"
BBH = f"{LEGS}\nOptions:\n(A) 2\n(B) 6"
CHOICE_FILES = {
    "mmlu-original.csv": f"{LEGS},2,4,6,None,C\n",
    "mmlu-semicolons.csv": f"\ufeff{LEGS};2;4;6;None;C\r\n",
    "mmlu-spreadsheet.csv": f"sep=,\nBees,,,,,,\n\n{LEGS},2,4,6,None,C,\n",
    "mmlu-floats.jsonl": lines({"question": LEGS, "subject": "bees", "choices": OPTIONS, "answer": 2.0}),
    "mmlu-hub.jsonl": lines({"question": LEGS, "subject": "bees", "choices": OPTIONS, "answer": 2}),
    "mmlu-numpy.csv": f"question,subject,choices,answer\n{LEGS},bees,['2' '4' '6' 'None'],2\n",
    "mmlu-pandas.csv": f',question,subject,choices,answer\n0,{LEGS},bees,"{OPTIONS}",2\n',
    "letters.csv": f"Question,A,B,C,D,E,Answer\n{LEGS},2,4,6,None,,c\n",
    "numbered.csv": f"question,option 1,option 2,option 3,option 4,answer\n{LEGS},2,4,6,None,6\n",
    "aqua.json": lines(
        {"question": LEGS, "options": ["A)2", "B) 4", "C)6", "D)None"], "rationale": "Six.", "correct": "C"}
    ),
    "twice.json": lines(
        {"question": LEGS, "options": ["A)A)2", "B)B)4", "C)C)6", "D)D)None"], "correct": "C"}
    ),
    "arc.jsonl": lines(
        {"question": LEGS, "choices": {"text": OPTIONS, "label": [*"1234"]}, "answerKey": "3"}
    ),
    "by-label.jsonl": lines(
        {"question": LEGS, "options": dict(zip("ABCD", OPTIONS, strict=True)), "answer": "(C)"}
    ),
    "one-cell.csv": f"question,options,answer\n{LEGS},A) 2 B) 4 C) 6 D) None,C\n",
}


@pytest.mark.parametrize("name", CHOICE_FILES)
def test_the_options_are_in_the_prompt_and_the_gold_is_a_letter(load, name):
    suite = load(CHOICE_FILES[name], name)
    assert [(task.prompt, task.gold) for task in suite.tasks] == [(ASKED, ("C",))]
    assert suite.grading == "choice"


@pytest.mark.parametrize(
    ("content", "form", "prompt", "gold", "grading", "right"),
    [
        (lines({"question": "Nails?", "answer": WORKED}), "GSM8K", "Nails?", "1,200", "number", "1200 nails"),
        (f'question,answer\r\nNails?,"{WORKED}"\r\n', "GSM8K", "Nails?", "1,200", "number", "$1200"),
        (
            json.dumps({"canary": "Keep out", "examples": [{"input": BBH, "target": "(B)"}]}, indent=1),
            *("BIG-Bench Hard", BBH, "(B)", "choice", "6"),
        ),
        (
            lines({"id": 60, "problem": "m+n?", "solution": "Add.", "answer": "025"}),
            "AIME",
            "m+n?",
            "025",
            "number",
            "25",
        ),
        (CHOICE_FILES["mmlu-original.csv"], "MMLU", ASKED, "C", "choice", "(C) 6"),
        (CHOICE_FILES["aqua.json"], "AQuA", ASKED, "C", "choice", "C)6"),
    ],
)
def test_a_public_form_is_read_graded_and_held_out(load, content, form, prompt, gold, grading, right):
    suite = load(content, "ours.txt")
    (task,) = suite.tasks
    assert (suite.form, suite.grading, task.prompt, task.gold) == (form, grading, prompt, (gold,))
    assert suite.judge(task, right, None).resolved
    assert task.split == "holdout"


@pytest.mark.parametrize(
    ("name", "split"),
    [
        *(
            (name, "holdout")
            for name in ("test.jsonl", "faq_test.csv", "TestSet2.csv", "held-out.csv", "dev.csv")
        ),
        *((name, "search") for name in ("latest.csv", "devices.csv", "aquarium.csv", "train.csv")),
    ],
)
def test_a_files_name_can_hold_it_out(load, name, split):
    row = lines({"question": "Where?", "answer": "Oslo"})
    assert load(row, name).tasks[0].split == split
    assert load(row, name, split="train").tasks[0].split == "search"


@pytest.mark.parametrize(
    "golds",
    [("1,200", "1.5", "(4,500.25)"), ("1.200", "1,5", "-4.500,25"), ("1\u00a0200", "1,5", "4 500,25-")],
)
def test_a_column_of_numbers_as_spreadsheets_save_it(load, golds):
    suite = load("question;answer\n" + "".join(f"q;{gold}\n" for gold in golds))
    for task, right, wrong in zip(
        suite.tasks, ("1200", "1.5", "-4500.25"), ("1.2", "15", "4500.25"), strict=True
    ):
        assert suite.judge(task, right, None).resolved
        assert not suite.judge(task, wrong, None).resolved


def test_a_folder_is_one_benchmark(tmp_path):
    for subject in ("ants", "bees"):
        (tmp_path / f"{subject}.csv").write_text(CHOICE_FILES["mmlu-original.csv"])
    (tmp_path / "README.md").write_text("About insects")
    assert [task.id for task in adapters.load(Benchmark(path=tmp_path)).tasks] == ["ants/1", "bees/1"]


def test_numbers_that_could_name_several_options_are_not_guessed(load):
    row = {"question": LEGS, "choices": OPTIONS, "answer": 2}
    with pytest.raises(BadInput, match=r"could mean option A or B or C\. Set `options\.answers`"):
        load(lines(row))
    golds = [load(lines(row), options={"answers": way}).tasks[0].gold for way in ("text", "from-1", "from-0")]
    assert golds == [("A",), ("B",), ("C",)]
    assert load(lines(row, row | {"answer": 0})).tasks[0].gold == ("C",)


@pytest.mark.parametrize(
    ("content", "said", "columns", "prompt"),
    [
        (
            lines({"instruction": "Translate.", "text": "chat", "output": "cat"}),
            "has no question. It has `instruction`, `text`, `output`. .*columns",
            {"question": ["instruction", "text"], "answer": "output"},
            "Translate.\n\nchat",
        ),
        (
            "Frage;Antwort\nWo?;Oslo\n",
            "It has `Frage`, `Antwort`",
            {"question": "Frage", "answer": "Antwort"},
            "Wo?",
        ),
        (
            lines({"question": "Who?", "story": "Ann came.\nBo left.", "answer": "Ann"}),
            "may need `story`",
            {"context": "story"},
            "Who?\n\nAnn came.\nBo left.",
        ),
        (
            lines({"question": "Who?", "seen": ["x"], "answer": "Ann"}),
            "may need `seen`",
            {"ignore": "seen"},
            "Who?",
        ),
        (
            f"question,w,x,y,z,answer\n{LEGS},2,4,6,None,C\n",
            "may need `w`, `x`, `y`, `z`",
            {"choices": [*"wxyz"]},
            ASKED,
        ),
        (
            lines({"question": "Why?", "answer": "So it goes. " * 20, "short": "So"}),
            "1 of its 1 gold answers are passages",
            {"answer": "short"},
            "Why?",
        ),
    ],
)
def test_an_unknown_form_is_refused_until_its_columns_are_mapped(load, content, said, columns, prompt):
    with pytest.raises(adapters.Unavailable, match=said):
        load(content)
    assert load(content, options={"columns": columns}).tasks[0].prompt == prompt


@pytest.mark.parametrize(
    ("content", "options", "said"),
    [
        (f"{LEGS},2,4,6,8,C\n{LEGS},2,4,6,8,F\n", {}, "line 2: the answer `F` names none of its 4 choices"),
        (f"{LEGS},2,4,6,8,C\n{LEGS},2,4\n", {}, "line 2 has no answer"),
        (lines({"question": "q", "choices": [["a"], "b"], "answer": "A"}), {}, "choices must be text"),
        (lines({"question": "q", "answer": "a"}), {"columns": {"context": "text"}}, "no column `text`"),
        ("question,answer\nq,1\nr,#DIV/0!\n", {}, "line 3: its answer is `#DIV/0!`"),
        ("", {"columns": {"gold": "a"}}, "`gold` is not a key of `options.columns`"),
    ],
)
def test_a_bad_row_or_mapping_is_named(load, content, options, said):
    with pytest.raises(BadInput, match=said):
        load(content, options=options)


def test_a_sample_is_seeded_spread_out_and_part_of_any_larger_one(load):
    content = lines(*({"question": f"{n // 100}", "answer": "x"} for n in range(1000)))
    small, large, other = (
        load(content, **source).tasks
        for source in ({"sample": 100}, {"sample": 200}, {"sample": 100, "seed": 1})
    )
    assert small == large[:100] != other
    assert len(Counter(task.prompt for task in small)) == 10
    with pytest.raises(ValueError, match="not both"):
        load(content, sample=1, limit=1)


def test_the_plan_shows_the_first_prompt_its_gold_and_the_grading(matrix):
    (matrix.folder / "quiz.json").write_text(CHOICE_FILES["aqua.json"])
    rows = texts(matrix.spec(benchmarks="quiz.json").plan())
    assert "graded by choice" in rows["Benchmark"]
    assert rows["First task"] == (
        f"quiz, task 1:\n{ASKED}\nGold: C\nColumns that no cell is shown: rationale.\n"
        "Held out of training exports, since it has the form of AQuA."
    )


def test_worked_solutions_replayed_through_a_matrix_get_their_labels(matrix):
    replies = {
        "a": "2*600 = <<2*600=1200>>1200\nA: 1200",
        "b": "1200 - 1 = 1199\nA: 1199",
        "c": "So 600 * 2 =",
    }
    (matrix.folder / "test.jsonl").write_text(
        lines(*({"question": key, "answer": WORKED} for key in replies))
    )
    matrix.models.override = lambda body: replies[prompt_of(body)]
    assert not matrix.spec(benchmarks="test.jsonl").go()
    assert {shot.task: shot.reward for shot in matrix.shots} == {"1": 1, "2": 0, "3": 0}


def test_a_run_in_which_nothing_passes_stops_once(matrix):
    matrix.models.override = lambda body: "FINAL ANSWER: 7"
    stop = matrix.spec(20, routes={"strong": "@strong", "thrifty": "@thrifty"}, concurrency=1).go()
    assert (stop.exit_code, len(matrix.shots)) == (4, 30)
    assert "thrifty gave '7', and the gold is '8015'" in str(stop)
    assert not matrix.go(matrix.rest())
    assert len(matrix.shots) == 40


def test_one_pass_keeps_a_run_going(matrix):
    matrix.models.override = lambda body: "FINAL ANSWER: 8029"
    assert not matrix.spec(32, concurrency=1).go()


def test_a_run_of_an_earlier_release_resumes_under_the_grading_that_it_began_with(matrix):
    plan = matrix.spec(2, concurrency=1, limits={"requests": 2, "tokens": 10**6}).plan()
    plan.terms.benchmarks[0].grading = "exact"
    matrix.models.override = lambda body: "FINAL ANSWER: 8002 dollars"
    assert matrix.go(plan).cause == "ceiling"
    matrix.run.update(version="0.0.1")
    assert not matrix.go(matrix.rest(raised=Budget(ceiling=2_000_000)))
    assert [(shot.reward_source, shot.reward) for shot in matrix.shots] == [("exact", 0), ("exact", 0)]
