"""The adapters that we ship, those that plug in, and the choice of tasks from either."""

import json
import re
import unicodedata
from collections import Counter
from dataclasses import replace
from importlib import metadata
from pathlib import Path

from benchgate.errors import BadInput, suggest
from benchgate.halt import Halt
from benchgate.matrix import choices, forms, grading
from benchgate.matrix.forms import Layout
from benchgate.matrix.spec import Benchmark
from benchgate.matrix.suite import Adapter, Ask, Suite, Task, Verdict
from benchgate.profiles.answer import TurnFailed
from benchgate.util import files, headers
from benchgate.util.files import Json
from benchgate.util.markup import some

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
_HELD_OUT_NAME = re.compile(
    r"(?:test|eval(?:uation)?|dev|val(?:id(?:ation)?)?|h[eo]ld[-_ ]?out)(?:s|set)?"
    r"|gsm[-_ ]?8k|mmlu|bbh|big[-_ ]?bench|aqua|aime"
)
WRONG_ANSWER = "a purple teapot"
LONG_GOLD_WORDS = 40


class Unavailable(BadInput):
    """This benchmark cannot run. The others can."""


class BadOption(BadInput):
    """A mistake in the spec, which no run should go past."""


def questions(path: Path | None, options: Json) -> Suite:
    _only(options, "grading", "columns", "answers")
    how = _option(options, "grading", list(grading.BY_NAME))
    layout = Layout(_mapping(options), _option(options, "answers", ["auto", *choices.NOTATIONS]))
    file = forms.read(_needed(path), layout)
    forms.refuse_lost_columns(file)
    name = how
    if how == "auto":
        _refuse_worked_solutions(file.tasks)
        name = " or ".join(kind for kind, _ in Counter(map(grading.suited_to, file.tasks)).most_common())
    judge, unread = grading.BY_NAME[how], tuple(file.unread)
    return Suite(file.tasks, judge, name, needs_judge=how == "model", form=file.form, unread=unread)


def hotpotqa(path: Path | None, options: Json) -> Suite:
    """Read HotpotQA: the original JSON array, or JSON Lines as Hugging Face exports it."""
    _only(options, "context")
    shown = _option(options, "context", [False, True])
    layout = Layout(context=_paragraphs) if shown else Layout({"ignore": ["context"]})
    return Suite(forms.read(_needed(path), layout).tasks, grading.f1, "f1", official=True)


def simpleqa(path: Path | None, options: Json) -> Suite:
    if options:
        raise BadOption("simpleqa takes no options.")
    tasks = forms.read(_needed(path), Layout()).tasks
    return Suite(tasks, grading.by_model, "model", needs_judge=True, official=True)


_OURS: dict[str, Adapter] = {"questions": questions, "hotpotqa": hotpotqa, "simpleqa": simpleqa}


def _needed(path: Path | None) -> Path:
    if not path:
        raise BadOption("`path` is missing: the file of its questions.")
    return path


def _only(given: Json, *known: str, of: str = "an option of this adapter") -> None:
    if unknown := [key for key in given if key not in known]:
        raise BadOption(f"`{unknown[0]}` is not {of}, which has {', '.join(f'`{name}`' for name in known)}.")


def _option[T](options: Json, name: str, allowed: list[T]) -> T:
    """Read one of an adapter's options. The first allowed value is the default."""
    if (value := options.get(name, allowed[0])) not in allowed:
        raise BadOption(f"`options.{name}` must be one of {', '.join(str(c).lower() for c in allowed)}.")
    return allowed[allowed.index(value)]


def _mapping(options: Json) -> dict[str, list[str]]:
    if not isinstance(given := options.get("columns") or {}, dict):
        raise BadOption("`options.columns` must be a mapping, as in {question: NAME, answer: NAME}.")
    _only(given, *forms.COLUMNS, "ignore", of="a key of `options.columns`")
    return {
        field: [headers.column_name(str(name)) for name in (names if isinstance(names, list) else [names])]
        for field, names in given.items()
        if names
    }


def _refuse_worked_solutions(tasks: list[Task]) -> None:
    """Refuse gold answers that are worked solutions.

    No reply would equal one, so every cell would score 0.
    """
    long = [
        task
        for task in tasks
        if all(len(gold.split()) > LONG_GOLD_WORDS or gold.count("\n") > 1 for gold in task.gold)
    ]
    if 2 * len(long) > len(tasks):
        raise BadInput(
            f"{len(long):,} of its {len(tasks):,} gold answers are passages, which no reply will equal. "
            f"Task {long[0].id} has {long[0].gold[0][:80]!r}... Name the column of short answers with "
            "`options: {columns: {answer: NAME}}`, or set `options.grading` to `model`."
        )


def _paragraphs(place: str, context: object) -> str:
    try:
        if isinstance(context, dict):
            context = zip(context["title"], context["sentences"], strict=True)
        assert isinstance(context, list | zip)
        return "\n\n".join(f"{title}: {''.join(sentences)}" for title, sentences in context)
    except (AssertionError, KeyError, TypeError, ValueError):
        raise BadInput(f"{place} has no `context` of titles and sentences.") from None


def plugin(name: str) -> metadata.EntryPoint | None:
    """Load an adapter's plug-in, or return None for one of ours."""
    if name.lower() in _OURS:
        return None
    others = {entry.name: entry for entry in metadata.entry_points(group=GROUP)}
    if name not in others:
        known = [*_OURS, *others]
        raise BadInput(f"There is no adapter `{name}`.{suggest(name, known)} There are {', '.join(known)}.")
    return others[name]


def load(source: Benchmark) -> Suite:
    """Load a suite with its chosen tasks.

    A bad choice is `BadInput`, and a failed preflight `Unavailable`.
    """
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
    well_formed = {task.id for task in tasks if isinstance(task.gold, tuple) and task.gold}
    if len(well_formed) < len(tasks):
        raise Unavailable("Each task needs an id of its own and a tuple of gold answers.")
    return replace(suite, tasks=_chosen(tasks, source, held_out=bool(why_held_out(suite, source))))


def why_held_out(suite: Suite, source: Benchmark) -> str | None:
    """Say why tasks that name no split are kept from training exports, if they are."""
    if suite.official:
        return "it is a published benchmark"
    if suite.form:
        return f"it has the form of {suite.form}"
    if source.path:
        in_stem = re.search(rf"(?<![a-z])(?:{_HELD_OUT_NAME.pattern})(?![a-z])", source.path.stem.lower())
        if named := in_stem or _HELD_OUT_NAME.fullmatch(source.path.parent.name.lower()):
            return f"its path says `{named[0]}`"
    return None


def _split(name: str) -> str:
    name = unicodedata.normalize("NFKC", name).lower().removesuffix(".")
    return _USUAL_SPLITS.get(name, name)


def _chosen(tasks: list[Task], source: Benchmark, *, held_out: bool) -> list[Task]:
    """Select the spec's tasks, each in one of `SPLITS`. A task whose split is in doubt is held out."""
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
    if source.sample:  # ranked by a hash, so that a larger sample holds the smaller one
        tasks = sorted(tasks, key=lambda task: files.digest([source.seed or 0, task.id]))[: source.sample]
    default = source.split or ("holdout" if held_out or present else "search")
    splits = ((task, _split(task.split or default)) for task in tasks[: source.limit])
    return [replace(task, split=split if split in SPLITS else "holdout") for task, split in splits]


def checksum(task: Task) -> str:
    return files.digest([task.prompt, task.gold])[:16]


def digest(suite: Suite) -> str:
    return files.digest([[task.id, task.split, checksum(task)] for task in suite.tasks])


def verdict(suite: Suite, task: Task, answer: str, ask: Ask) -> Verdict:
    """Return the suite's verdict, checked. Raises whatever its judge raises."""
    result = suite.judge(task, answer, ask)
    if not 0 <= result.score <= 1:
        raise ValueError(f"the score {result.score} is not between 0 and 1")
    return Verdict(bool(result.resolved), float(result.score), json.loads(json.dumps(dict(result.detail))))


def objection(suite: Suite, ask: Ask) -> str | None:
    """Say why the judge cannot be trusted: it rejects a gold answer, or accepts a wrong one.

    Our own graders are tried on every task. Any other may be slow or paid, so it gets the first.
    """
    is_free = suite.judge in grading.BY_NAME.values() and not suite.needs_judge
    cases = [(task, task.gold[0], True) for task in (suite.tasks if is_free else suite.tasks[:1])]
    for task, answer, is_right in [*cases, (suite.tasks[0], WRONG_ANSWER, False)]:
        what = f"{'the gold answer of' if is_right else 'a wrong answer to'} task {task.id}"
        try:
            if verdict(suite, task, answer, ask).resolved != is_right:
                return f"Its judge {'rejects' if is_right else 'accepts'} {what}: {answer[:80]!r}."
        except (Halt, TurnFailed):
            raise
        except Exception as error:
            return f"Its judge failed on {what}: {error}."
    return None
