"""The options of a multiple-choice question, and the ways in which files name the right one."""

import ast
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from benchgate.errors import BadInput
from benchgate.matrix.answers import LETTERS, plain

NOTATIONS = ("letter", "text", "from-0", "from-1")
INSTRUCTION = "Answer with the letter of one option."

_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")


@dataclass(frozen=True)
class Choices:
    texts: tuple[str, ...]
    labels: tuple[str, ...]
    """As the file has them. The prompt always uses letters."""

    def listed(self) -> str:
        lines = (f"({letter}) {text}" for letter, text in zip(LETTERS, self.texts, strict=False))
        return "\n".join([*lines, "", INSTRUCTION])

    def letter_of(self, answer: str, notation: str) -> str | None:
        """Return the letter that `answer` names in this notation, if it names one."""
        names: Sequence[str]
        if notation == "letter":
            names = self.labels
            answer = answer.strip("().") or answer
        elif notation == "text":
            names = self.texts
        else:
            first = int(notation.removeprefix("from-"))
            names = [str(first + position) for position in range(len(self.texts))]
        wanted = plain(answer)
        return next((LETTERS[n] for n, name in enumerate(names) if plain(name) == wanted), None)


def read(place: str, value: object) -> Choices:
    """Read a question's options.

    They may be a list, a mapping by label, or ARC's `text` and `label`, also when written in one cell.
    """
    if isinstance(value, str):
        value = _in_cell(value)
    labels: object = None
    if isinstance(value, dict):
        labels, value = (
            (value.get("label"), value["text"]) if "text" in value else ([*value], [*value.values()])
        )
    if not isinstance(value, list) or not 2 <= len(value) <= len(LETTERS):
        raise BadInput(f"{place}: its choices must be a list of 2 to {len(LETTERS)} options.")
    if not all(isinstance(item, str | bool | int | float) for item in value):
        raise BadInput(f"{place}: each of its choices must be text.")
    texts = [str(item).strip() for item in value]
    for _ in range(2):  # AQuA labels its options, and some of them twice
        labelled = [re.match(rf"\(?{LETTERS[n]}[).:]\s*", text) for n, text in enumerate(texts)]
        if all(labelled):
            texts = [label.string[label.end() :] for label in labelled if label]
    if not isinstance(labels, list) or len(labels) != len(texts):
        labels = list(LETTERS[: len(texts)])
    return Choices(tuple(texts), tuple(map(str, labels)))


def _in_cell(text: str) -> object:
    with suppress(ValueError, RecursionError):
        return json.loads(text, parse_int=str, parse_float=str)
    if re.fullmatch(r"\[[\s,]*\]", _QUOTED.sub("", text)):  # as pandas and NumPy print a list
        with suppress(SyntaxError, ValueError):
            return [ast.literal_eval(item) for item in _QUOTED.findall(text)]
    return list(inside(text)) or text.split("\n" if "\n" in text else "|")


def inside(text: str) -> tuple[str, ...]:
    """Return the options that a text lists itself, as `(A) ... (B) ...`, `A) ...` or `A. ...`."""
    for label in (r"\({}\)", r"{}\)", r"{}[.:]"):
        first = label.format("A")
        firsts = [*re.finditer(rf"(?m)^ *{first}", text)] or [*re.finditer(rf"(?<!\S){first}", text)]
        marks = firsts[-1:]
        for letter in LETTERS[1:]:
            following = re.compile(rf"(?<!\S){label.format(letter)}")
            if not marks or not (mark := following.search(text, marks[-1].end())):
                break
            marks.append(mark)
        if len(marks) > 1:
            ends = [*(mark.start() for mark in marks[1:]), len(text)]
            spans = (text[mark.end() : end] for mark, end in zip(marks, ends, strict=True))
            return tuple(span.strip().partition("\n")[0] for span in spans)
    return ()


def notation_of(answers: Sequence[tuple[str, Choices, str]], requested: str) -> str:
    """Return the one notation that fits every answer of a file. Each comes with its place and its options."""
    fitting = list(NOTATIONS) if requested == "auto" else [requested]
    for place, choices, answer in answers:
        if not (still := [name for name in fitting if choices.letter_of(answer, name)]):
            raise BadInput(
                f"{place}: the answer `{answer[:40]}` names none of its {len(choices.texts)} choices "
                f"(as {' or '.join(fitting)}). Correct the row."
            )
        fitting = still
    if fitting[0] == "letter":
        return "letter"
    for place, choices, answer in answers:
        if len(letters := {str(choices.letter_of(answer, name)) for name in fitting}) > 1:
            raise BadInput(
                f"{place}: the answer `{answer[:40]}` could mean option {' or '.join(sorted(letters))}. "
                f"Set `options.answers` to {' or '.join(fitting)}."
            )
    return fitting[0]
