"""Find the answer in a reply, however it is dressed: as text, as a number, or as the letter of an option.

Models differ in style, so a grader that punishes one biases a comparison. A reply that hedges between
answers gives none.
"""

import re
import string
import unicodedata
from collections.abc import Sequence
from decimal import Decimal
from fractions import Fraction

LETTERS = string.ascii_uppercase
WRAPPING = string.whitespace + "*`\"'\u201c\u201d\u2018\u2019"
LONGEST = 2_000
"""Characters of an answer that are searched for a number, a letter or a closing sentence."""
SENTENCE_WORDS = 12
"""A longer sentence that names an option is taken for reasoning, and not for a pick."""

_ASCII_SIGNS = str.maketrans({"\u2212": "-", "²": "^2", "³": "^3"})
_MARKER = re.compile(r"(?i)final answer[*_`]*\s*:")
_INTRODUCTION = re.compile(r"(?i).*\b(?:answer|option|choice)[*_]*(?: is\b\s*:?|\s*:)")
_BOX = re.compile(r"\\(?:boxed|fbox)\s*\{")
_FONT = re.compile(r"\\(?:text(?:bf|it|rm)?|math(?:bf|rm|it)|mbox)\s*\{([^{}]*)\}")
_MATH_MODE = re.compile(r"\\[()\[\]]|\$\$|\\[,;!]|\*\*")
_SENTENCE_END = re.compile(
    r"(?:\n|(?<=[.!]) +(?=[A-Z]))(?!\s*(?i:or|wait|actually)\b)"
    r"|(?i:(?<=^yes)|(?<=^no)|(?<=^true)|(?<=^false)),"
)

_DIGITS = r"(?:(?:[1-9]\d{0,2}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|\.\d+)"
_PLAIN_NUMBER = re.compile(r"[-+]?((0|[1-9]\d*|[1-9]\d{0,2}(,\d{3})+)(\.\d+)?|\.\d+)")
_NUMBER = re.compile(
    rf"(?P<sign>[-+]?)(?P<value>{_DIGITS}(?:e[-+]?\d{{1,2}}(?!\d))?)(?: ?/ ?(?P<divisor>[1-9]\d*))?"
    r"(?: (?P<scale>thousand|million|billion|trillion))?",
    re.ASCII,
)
_SCALES = {"thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_NUMBER_WORDS = (
    "zero one two three four five six seven eight nine ten "
    "eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen nineteen twenty"
)
_DECORATION = re.compile(r"\\?[$€£¥₹%]|\^\{?\\circ\}?|°|(?:(?<=[a-z]{2})|(?<=[\d ]m))\^?\{?[23]\}?(?!\w)")
_NOT_ONE_NUMBER = re.compile(
    r"\b(?:not|than|at least|at most|between|pi|sqrt)\b|[+*^√π<>≤≥\\]|\d[a-fi-kn-rt-z]\b|\d ?- ?[a-z]\b"
)
_SECOND_NUMBER = re.compile(r"(?:\b(?:or|and|to|maybe|wait|actually|x)\b\D{0,12}|^\W*|[,;/] ?)\d")

_LEADING_LETTER = re.compile(
    r"(?i:option |choice )?(?:[(\[]([A-Za-z])[)\]]|([A-Za-z])(?:\)|\.?$)|([A-Z])(?:[.:,] | [-\u2013\u2014(])"
    r"|([B-HJ-Z]) )"
)
_SECOND_LETTER = re.compile(r"(?:\W|\bor\b|\band\b|\bmaybe\b|\boption\b)*\b[A-Z]\b(?:\)|\W*$|,| or\b)")


def final_answer(reply: str) -> str:
    """Return what follows the last `FINAL ANSWER:`.

    Without one, it is the last line with a box, or else the last line, from its last `the answer is` on.
    """
    *before, last = _MARKER.split(reply)
    if not before:
        lines = last.strip().split("\n")
        last = next((line for line in reversed(lines) if _BOX.search(line)), lines[-1])
        last = re.split(r"(?i)(?=\bthe answer is\b)", last)[-1]
    return last.strip(string.whitespace + "*`")


def boxed(text: str) -> list[str]:
    r"""Return what each `\boxed{...}` holds."""
    contents = []
    for box in _BOX.finditer(text):
        depth = 1
        for end in range(box.end(), len(text)):
            depth += {"{": 1, "}": -1}.get(text[end], 0)
            if not depth:
                contents.append(text[box.end() : end].strip())
                break
    return contents


def _normal(text: str) -> str:
    """Rewrite a text in ASCII's digits and signs. A power keeps its caret, or 2² would become 22."""
    return unicodedata.normalize("NFKC", text[:LONGEST].translate(_ASCII_SIGNS)).replace("\u2044", "/")


def readings(answer: str) -> list[str]:
    """Return the answer without its markup and introduction: its first sentence, its first two, and so on."""
    text = _normal(answer)
    text = _MATH_MODE.sub("", _FONT.sub(r"\1", text)).strip(WRAPPING)
    if boxes := boxed(text):
        text = " or ".join(dict.fromkeys(boxes))
    elif introduction := _INTRODUCTION.match(_SENTENCE_END.split(text)[0]):
        text = text[introduction.end() :].strip(WRAPPING)
    parts = [*(text[: end.start()] for end in _SENTENCE_END.finditer(text)), text]
    return [re.sub(r"^\$([^$]+)\$\.?$", r"\1", part.strip(WRAPPING)) for part in parts]


def plain(text: str) -> str | Decimal:
    """Remove what `exact` grading ignores: case, spacing, quotes, a list's commas and a full stop."""
    text = unicodedata.normalize("NFKC", text).replace("\u2212", "-").replace("\u2019", "'").casefold()
    words = text.strip(WRAPPING).removesuffix(".").strip(WRAPPING).replace(", ", " ").split()
    text = (" " if re.search(r"\w", text) else "").join(words) or text
    text = re.sub(r"^\(([a-z])\)$", r"\1", text)
    return Decimal(text.replace(",", "")) if _PLAIN_NUMBER.fullmatch(text) else text


def _as_arithmetic(text: str) -> str:
    text = re.sub(r"\\[dt]?frac\s*\{(-?\d+)\}\s*\{(\d+)\}", r"\1/\2", _normal(text).lower())
    text = re.sub(r"(?<=\d)(?:\{,\}| )(?=\d{3}(?!\d))", ",", text.replace("\\ ", " "))
    return _DECORATION.sub("", text).strip()


def _value(number: re.Match[str]) -> Fraction:
    return Fraction(number["sign"] + number["value"].replace(",", "")) / int(number["divisor"] or 1)


def as_number(text: str) -> Fraction | None:
    """Return the value of a text that is one number, with at most a currency or a percent sign."""
    number = _NUMBER.fullmatch(_as_arithmetic(text))
    return _value(number) * _SCALES.get(number["scale"], 1) if number else None


def numbers(answer: str, question: str) -> set[Fraction]:
    """Return the values that an answer can mean.

    `18 million` also means 18 if the question speaks of millions.
    """
    text = _as_arithmetic(readings(answer)[0])
    text = re.sub(r"(?<=\S) \((?!or\b)[^()]*\)", "", text)
    if not re.search(r"\bor\b", text):
        text = text.rpartition("=")[2].strip()
    if not (matches := list(_NUMBER.finditer(text))):
        word, *rest = text.removesuffix(".").split() or [""]
        known = _NUMBER_WORDS.split()
        is_alone = word in known and not {*rest} & {*known, *_SCALES, "hundred", "half", "third", "or"}
        return {Fraction(known.index(word))} if is_alone else set()
    number = matches[0]
    if _NOT_ONE_NUMBER.search(text[: number.start()] + "0" + text[number.end() :]):
        return set()
    if len({_value(other) for other in matches}) > 1 and (
        number.start() or _SECOND_NUMBER.search(text[number.end() :])
    ):
        return set()
    values = {_value(number) * _SCALES.get(number["scale"], 1)}
    if number["scale"] and number["scale"] in question.lower():
        values.add(_value(number))
    return values


def letter(answer: str, choices: Sequence[str]) -> str | None:
    """Return the option that an answer picks: by its letter, or else by its text or its value."""
    texts = readings(answer)
    quoted = [LETTERS[n] for n, choice in enumerate(choices) if plain(choice) in map(plain, texts)]
    leading = _LEADING_LETTER.match(texts[0])
    if leading:
        picked, rest = "".join(leading.groups("")).upper(), texts[0][leading.end() :]
        own_text = dict(zip(LETTERS, choices, strict=False)).get(picked, "")
        if not rest or plain(rest) == plain(own_text):
            return picked
    if len(quoted) == 1 and (not leading or plain(texts[0]) == plain(choices[LETTERS.index(quoted[0])])):
        return quoted[0]
    if leading:
        return None if _SECOND_LETTER.match(rest) else picked
    if len(texts[0].split()) > SENTENCE_WORDS:
        return None
    named = {"".join(pair) for pair in re.findall(r"\(([A-Z])\)|\b[Oo]ption ([A-Z])\b", texts[0])}
    if not named:
        values = numbers(answer, "")
        named = {LETTERS[n] for n, choice in enumerate(choices) if as_number(choice) in values}
    return named.pop() if len(named) == 1 and not re.search(r"\bnot\b", texts[0]) else None
