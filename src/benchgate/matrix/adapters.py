"""The adapters that we ship, those that plug in, and the choice of tasks from either."""

import json
import unicodedata
from collections.abc import Callable
from dataclasses import replace
from importlib import metadata
from pathlib import Path

from benchgate import files
from benchgate.errors import BadInput, suggest
from benchgate.files import Json
from benchgate.halt import Halt
from benchgate.markup import some
from benchgate.matrix import grading, rows
from benchgate.matrix.spec import Benchmark
from benchgate.matrix.suite import Adapter, Ask, Judge, Suite, Task, Verdict
from benchgate.profiles.answer import TurnFailed

GROUP = "benchgate.matrix"
"""The entry point group of other packages' adapters."""
SPLITS = ("search", "dev", "holdout", "canary")

_USUAL_SPLITS = {
    "train": "search",
    "training": "search",
    "validation": "dev",
    "val": "dev",
    "test": "holdout",
}
_GRADINGS: dict[str, Judge] = {"exact": grading.exact, "f1": grading.f1, "model": grading.by_model}
_COLUMNS = {
    "question": ("question", "problem", "prompt", "input"),
    "answer": ("answer", "answers", "gold", "gold_answer", "target", "expected"),
    "id": ("id", "_id", "task_id", "question_id"),
    "split": ("split",),
    "aliases": ("aliases",),
    "context": ("context",),
}


class Unavailable(BadInput):
    """This benchmark cannot run. The others can."""


class BadOption(BadInput):
    """A mistake in the spec, which no run should go past."""


def questions(path: Path | None, options: Json) -> Suite:
    how = _option(options, "grading", list(_GRADINGS))
    tasks = _tasks(path, lambda place, context: _text(place, "context", context))
    return Suite(tasks, _GRADINGS[how], how, needs_judge=how == "model")


def hotpotqa(path: Path | None, options: Json) -> Suite:
    """The original JSON array, or JSON Lines as Hugging Face exports it."""
    shown = _option(options, "context", [False, True])
    return Suite(_tasks(path, _paragraphs if shown else None), grading.f1, "f1", official=True)


def simpleqa(path: Path | None, options: Json) -> Suite:
    if options:
        raise BadOption("simpleqa takes no options.")
    return Suite(_tasks(path, None), grading.by_model, "model", needs_judge=True, official=True)


_OURS: dict[str, Adapter] = {"questions": questions, "hotpotqa": hotpotqa, "simpleqa": simpleqa}


def _option[T](options: Json, name: str, choices: list[T]) -> T:
    """An adapter's one option. The first choice is the default."""
    if unknown := [key for key in options if key != name]:
        raise BadOption(f"`{unknown[0]}` is not an option of this adapter, which has `{name}`.")
    if (value := options.get(name, choices[0])) not in choices:
        raise BadOption(f"`options.{name}` must be one of {', '.join(str(c).lower() for c in choices)}.")
    return choices[choices.index(value)]


def _text(place: str, field: str, value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str | None):
        raise BadInput(f"{place}: its {field} must be text.")
    return (value or "").strip()


def _tasks(path: Path | None, context: Callable[[str, object], str] | None) -> list[Task]:
    if not path:
        raise BadOption("`path` is missing: the file of its questions.")
    tasks, places = list[Task](), dict[str, str]()
    for place, row in rows.read(path, _COLUMNS):
        aliases = row["aliases"].split("|") if isinstance(row["aliases"], str) else row["aliases"]
        answers = [
            item
            for value in (row["answer"], aliases)
            for item in (value if isinstance(value, list) else [value])
        ]
        if not (
            gold := tuple(dict.fromkeys(filter(None, (_text(place, "answer", item) for item in answers))))
        ):
            raise BadInput(f"{place} has no answer. Fill it in, or remove the row.")
        name = _text(place, "id", row["id"]) or str(len(tasks) + 1)
        if places.setdefault(name, place) != place:
            raise BadInput(f"{place}: the id `{name}` repeats {places[name].rpartition(', ')[2]}.")
        parts = [_text(place, "question", row["question"]), context(place, row["context"]) if context else ""]
        tasks.append(
            Task(name, "\n\n".join(filter(None, parts)), gold, _text(place, "split", row["split"]) or None)
        )
    return tasks


def _paragraphs(place: str, context: object) -> str:
    try:
        pairs = (
            zip(context["title"], context["sentences"], strict=True) if isinstance(context, dict) else context
        )
        assert isinstance(pairs, list | zip)
        return "\n\n".join(f"{title}: {''.join(sentences)}" for title, sentences in pairs)
    except (AssertionError, KeyError, TypeError, ValueError):
        raise BadInput(f"{place} has no `context` of titles and sentences.") from None


def plugin(name: str) -> metadata.EntryPoint | None:
    """None for one of ours."""
    if name.lower() in _OURS:
        return None
    others = {entry.name: entry for entry in metadata.entry_points(group=GROUP)}
    if name not in others:
        known = [*_OURS, *others]
        raise BadInput(f"There is no adapter `{name}`.{suggest(name, known)} There are {', '.join(known)}.")
    return others[name]


def load(source: Benchmark) -> Suite:
    """With its chosen tasks. A bad choice is `BadInput`, and a failed preflight `Unavailable`."""
    entry = plugin(source.adapter)
    try:
        adapter: Adapter = entry.load() if entry else _OURS[source.adapter.lower()]
        suite = adapter(source.path, source.options)
        tasks = list(suite.tasks)
    except BadOption:
        raise
    except BadInput as error:
        raise Unavailable(str(error)) from None
    except Exception as error:
        if not entry:
            raise
        raise Unavailable(f"The adapter `{entry.name}` failed: {error!r}.") from None
    if not tasks:
        raise Unavailable(f"{source.path or 'It'} has no tasks.")
    if len({task.id for task in tasks}) < len(tasks) or not all(
        isinstance(t.gold, tuple) and t.gold for t in tasks
    ):
        raise Unavailable("Each task needs an id of its own and a tuple of gold answers.")
    return replace(suite, tasks=_chosen(tasks, source, official=suite.official))


def _split(name: str) -> str:
    name = unicodedata.normalize("NFKC", name).lower().removesuffix(".")
    return _USUAL_SPLITS.get(name, name)


def _chosen(tasks: list[Task], source: Benchmark, *, official: bool) -> list[Task]:
    """Each gets one of `SPLITS`. A task whose split is in doubt is held out."""
    present = sorted({task.split for task in tasks if task.split})
    if source.split and present:
        tasks = [task for task in tasks if _split(task.split or "") == _split(source.split)]
        if not tasks:
            raise BadInput(f"No task is in the split `{source.split}`. There are {some(present)}.")
    if source.ids:
        by_id = {task.id: task for task in tasks}
        if unknown := [name for name in source.ids if name not in by_id]:
            raise BadInput(f"No task has the id {some(unknown)}.{suggest(unknown[0], by_id)}")
        tasks = [by_id[name] for name in dict.fromkeys(source.ids)]
    default = source.split or ("holdout" if official or present else "search")
    splits = ((task, _split(task.split or default)) for task in tasks[: source.limit])
    return [replace(task, split=split if split in SPLITS else "holdout") for task, split in splits]


def checksum(task: Task) -> str:
    return files.digest([task.prompt, task.gold])[:16]


def digest(suite: Suite) -> str:
    return files.digest([[task.id, task.split, checksum(task)] for task in suite.tasks])


def verdict(suite: Suite, task: Task, answer: str, ask: Ask) -> Verdict:
    """The suite's verdict, checked. Raises whatever its judge raises."""
    found = suite.judge(task, answer, ask)
    if not 0 <= found.score <= 1:
        raise ValueError(f"the score {found.score} is not between 0 and 1")
    return Verdict(bool(found.resolved), float(found.score), json.loads(json.dumps(dict(found.detail))))


def objection(suite: Suite, ask: Ask) -> str | None:
    """A judge that rejects a gold answer would score every cell wrongly. Why, if this one does."""
    task = suite.tasks[0]
    try:
        if verdict(suite, task, task.gold[0], ask).resolved:
            return None
    except (Halt, TurnFailed):
        raise
    except Exception as error:
        return f"Its judge failed on the gold answer of task {task.id}: {error}."
    return f"Its judge rejects the gold answer of task {task.id}."
