"""Turn the rows of a file into tasks: a user's own questions, or a public benchmark as it is published."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import Path
from statistics import fmean

from benchgate.errors import BadInput
from benchgate.matrix import answers, choices, rows
from benchgate.matrix.choices import Choices
from benchgate.matrix.suite import Task
from benchgate.util.files import Json
from benchgate.util.markup import some

COLUMNS = {
    "question": ("question", "problem", "prompt", "input"),
    "answer": (
        *("answer", "answers", "gold", "gold_answer", "target", "expected"),
        *("final_answer", "ground_truth", "correct", "answerkey", "solution"),
    ),
    "choices": ("choices", "options"),
    "context": ("context", "passage", "body"),
    "id": ("id", "_id", "task_id", "question_id"),
    "split": ("split",),
    "aliases": ("aliases",),
}
"""Each field, with the names that a file may give it. The first name that a row has wins."""
PROSE_WORDS = 8

_OPTION_COLUMN = re.compile(r"[a-z]|(?:option|choice|answer|ending|op)_?(?:[a-z]|\d+)")
_NOT_FOR_THE_CELL = re.compile(
    r"rationale|solution|explanation|reasoning|cot|step|answer|note|comment|remark|meta|source|url|tag|"
    r"categor|topic|subject|canary|licen[sc]e|equation|formula|supporting|hint"
)
_COMMA_NUMBER = re.compile(r"-?(?:\d+|[1-9]\d{0,2}(?:[.\s]\d{3})+)(?:,\d+)?")
_SPREADSHEET_ERROR = re.compile(r"#(?:N/A|DIV/0!|VALUE!|REF!|NAME\?|NUM!)|NaN")
_AFTER_WORKING = re.compile(r"(?s).+(?:####|\nA:) *([-$]*[\d,.]+)")
"""GSM8K's answers end in `#### 18`, and OpenAI's file of solutions has `A: 18`."""


def text(place: str, name: str, value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str | None):
        raise BadInput(f"{place}: its {name} must be text.")
    return (value or "").strip()


@dataclass(frozen=True)
class Layout:
    """What the spec says of a file."""

    mapping: dict[str, list[str]] = field(default_factory=dict)
    """The columns of a field, in place of its usual names. Those under `ignore` are never read."""
    notation: str = "auto"
    context: Callable[[str, object], str] = lambda place, value: text(place, "context", value)

    def names(self, wanted: str) -> list[str]:
        taken = {name for names in self.mapping.values() for name in names}
        return self.mapping.get(wanted) or [name for name in COLUMNS[wanted] if name not in taken]

    def columns(self, row: Json) -> dict[str, list[str]]:
        """Return the columns of `row` that hold each field."""
        result = {}
        for wanted in COLUMNS:
            present = [name for name in self.names(wanted) if name in row]
            result[wanted] = present if wanted in self.mapping else present[:1]
        if not result["choices"]:
            taken = {name for names in self.mapping.values() for name in names}
            result["choices"] = _option_columns(name for name in row if name not in taken)
        return result


@dataclass
class Questions:
    path: Path
    tasks: list[Task] = field(default_factory=list)
    form: str | None = None
    unread: dict[str, list[object]] = field(default_factory=lambda: defaultdict(list))
    """The values of each column that is in no prompt or gold answer."""


def read(path: Path, layout: Layout) -> Questions:
    """Read a file, or a folder of them. In a folder, a task's id starts with its file's name."""
    result = Questions(path)
    for file in rows.files_in(path):
        prefix = "" if file == path else f"{file.stem}/"
        result.tasks += [replace(task, id=prefix + task.id) for task in _tasks(file, layout, result)]
    return result


def _tasks(path: Path, layout: Layout, into: Questions) -> list[Task]:
    tasks, places = list[Task](), dict[str, str]()
    options: dict[str, Choices] = {}
    notation = layout.notation
    for place, row in rows.read(path, {name: layout.names(name) or [name] for name in COLUMNS}):
        columns = layout.columns(row)
        task, offered = _task(place, row, columns, layout)
        task = replace(task, id=task.id or str(len(tasks) + 1))
        if task.id in places:
            raise BadInput(f"{place}: the id `{task.id}` repeats {places[task.id].rpartition(', ')[2]}.")
        places[task.id] = place
        tasks.append(task)
        if offered:
            options[task.id] = offered
        into.form = into.form or _form(row)
        if notation == "auto" and _is_mmlu_export(row):
            notation = "from-0"
        for name, value in _unread(row, task, [*columns.values(), layout.mapping.get("ignore", [])]).items():
            into.unread[name].append(value)
    if not options:
        return _with_plain_numbers(tasks, places)
    golds = [(places[t.id], options[t.id], gold) for t in tasks if t.id in options for gold in t.gold]
    notation = choices.notation_of(golds, notation)
    return [_lettered(task, options[task.id], notation) if task.id in options else task for task in tasks]


def _with_plain_numbers(tasks: list[Task], places: dict[str, str]) -> list[Task]:
    """Rewrite numeric answers plainly.

    A column of numbers may be saved with decimal commas, or with negatives as `(5)` or `5-`.

    The whole column must agree. A gold answer that is no number as written stays accepted too.
    """
    written = {task.id: task.gold[0] for task in tasks if not _SPREADSHEET_ERROR.fullmatch(task.gold[0])}
    if all(gold.startswith("(") for gold in written.values()):  # labels, such as (1) to (4)
        return tasks
    signed = {id: re.sub(r"^\((.*\d)\)$|^(.*\d)-$", r"-\1\2", gold) for id, gold in written.items()}
    if any(answers.as_number(gold) is None for gold in signed.values()):
        if not all(_COMMA_NUMBER.fullmatch(gold) for gold in signed.values()):
            return tasks
        signed = {id: re.sub(r"[.\s]", "", gold).replace(",", ".") for id, gold in signed.items()}
    if broken := next((task for task in tasks if task.id not in written), None):
        raise BadInput(f"{places[broken.id]}: its answer is `{broken.gold[0]}`, not a number. Correct it.")

    def mended(task: Task) -> Task:
        kept = task.gold if answers.as_number(task.gold[0]) is None else task.gold[1:]
        return replace(task, gold=tuple(dict.fromkeys([signed[task.id], *kept])))

    return [mended(task) for task in tasks]


def _lettered(task: Task, offered: Choices, notation: str) -> Task:
    return replace(task, gold=tuple(str(offered.letter_of(gold, notation)) for gold in task.gold))


def _unread(row: Json, task: Task, used: list[list[str]]) -> Json:
    """Return the row's values that reach neither the task nor its prompt."""
    unused = row.keys() - {name for names in used for name in names}
    return {
        name: value
        for name, value in row.items()
        if name and name in unused and value and not (isinstance(value, str) and value.strip() in task.prompt)
    }


def _require_columns(place: str, row: Json, columns: dict[str, list[str]], layout: Layout) -> None:
    for wanted in ("question", "answer"):
        if not columns[wanted] and wanted not in layout.mapping:
            raise rows.unknown_form(place, wanted, row)
    for wanted, names in layout.mapping.items():
        if wanted != "ignore" and (absent := [name for name in names if name not in row]):
            raise rows.unknown_form(place, f"column `{absent[0]}`", row)


def _task(
    place: str, row: Json, columns: dict[str, list[str]], layout: Layout
) -> tuple[Task, Choices | None]:
    def joined(wanted: str, between: str) -> str:
        return between.join(filter(None, (text(place, wanted, row[name]) for name in columns[wanted])))

    _require_columns(place, row, columns, layout)
    question, gold = joined("question", "\n\n"), _gold(place, row, columns)
    if not question or not gold:
        lacking = "answer" if question else "question"
        raise BadInput(f"{place} has no {lacking}. Fill it in, or remove the row.")
    values = [row[name] for name in columns["choices"]]
    while values and values[-1] in ("", None, []):
        values.pop()
    offered = choices.read(place, values if len(columns["choices"]) > 1 else values[0]) if values else None
    passages = [row[name] for name in columns["context"]] or [None]
    contexts = [layout.context(place, passage) for passage in passages]
    prompt = "\n\n".join(filter(None, [question, *contexts, offered.listed() if offered else ""]))
    texts = offered.texts if offered else choices.inside(prompt)
    return Task(joined("id", "/"), prompt, gold, joined("split", "/") or None, texts), offered


def _gold(place: str, row: Json, columns: dict[str, list[str]]) -> tuple[str, ...]:
    values = [row[name] for name in columns["answer"]]
    aliases = (row[name] for name in columns["aliases"])
    values += [alias.split("|") if isinstance(alias, str) else alias for alias in aliases]
    items = (item for value in values for item in (value if isinstance(value, list) else [value]))
    return tuple(dict.fromkeys(filter(None, (_result(text(place, "answer", item)) for item in items))))


def _result(gold: str) -> str:
    """Return the result of a worked solution. Any other answer stays as it is."""
    if worked := _AFTER_WORKING.fullmatch(gold):
        return worked[1]
    return [gold, *answers.boxed(gold)][-1]


def _option_columns(names: Iterable[str]) -> list[str]:
    """Return columns such as `A` to `D`, or `choice0` to `choice3`, in their order."""
    columns = sorted(filter(_OPTION_COLUMN.fullmatch, names), key=lambda name: (len(name), name))
    if len(columns) < 2 or columns[0][-1] not in "a01":
        return []
    stem, first = columns[0][:-1], columns[0][-1]
    marks = answers.LETTERS.lower() if first == "a" else range(int(first), len(answers.LETTERS))
    run = list(takewhile(columns.__contains__, (f"{stem}{mark}" for mark in marks)))
    return run if len(run) > (1 if stem else 2) else []  # `a` and `b` alone are as likely to be operands


def _is_mmlu_export(row: Json) -> bool:
    """Hugging Face's MMLU counts its choices from 0."""
    has_its_keys = row.keys() - {""} == {"question", "subject", "choices", "answer"}
    return has_its_keys and answers.as_number(str(row["answer"])) in range(4)


def _form(row: Json) -> str | None:
    """Return the public benchmark whose rows look like this one."""
    answer = str(row.get("answer") or row.get("ground_truth"))
    if _AFTER_WORKING.fullmatch(answer.strip()):
        return "GSM8K"
    if "canary" in row or row.keys() == {"input", "target"}:
        return "BIG-Bench Hard"
    if {"options", "rationale", "correct"} <= row.keys():
        return "AQuA"
    if {"question", "answer"} <= row.keys() and (row.get("choices") or _option_columns(row)):
        return "MMLU"
    if row.keys() & {"problem", "problem_number"} and re.fullmatch(r"\d{1,3}", answer):
        return "AIME"
    return None


def refuse_lost_columns(file: Questions) -> None:
    """Refuse a file whose questions seem to need a column that no prompt holds."""
    suspects = [name for name in file.unread if not _NOT_FOR_THE_CELL.search(name)]
    if not all(re.fullmatch(r"\(?[A-E]\)?", task.gold[0]) and not task.choices for task in file.tasks):
        suspects = [name for name in suspects if fmean(map(_is_substantial, file.unread[name])) > 0.5]
    if suspects:
        raise BadInput(
            f"{file.path}: the questions may need {some([f'`{name}`' for name in suspects])}, which no cell "
            "would see. Say what each is, as in `options: {columns: {context: NAME, choices: NAME}}`, "
            "or leave it out with `ignore: NAME` there."
        )


def _is_substantial(value: object) -> bool:
    """Prose, a list or several lines, and not a label."""
    if isinstance(value, str):
        return len(value.split()) >= PROSE_WORDS or "\n" in value.strip()
    return isinstance(value, list)
