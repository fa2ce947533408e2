"""Judge whether an instruction says enough, and not too much. These are rules on words, so they can err."""

import re
from collections.abc import Iterator

from benchgate.mining.code import WORD, Code
from benchgate.mining.git import Repository

_FEWEST_WORDS = 4
_RELEASE = re.compile(
    r"(?i)((bump|for|prepare|release|to|version|chore\S*):? )*v?\d+(\.\d+)+\S*( release)?\.?"
)
_EMPTY_WORDS = """
    a add added adding address adds again all also an and another are as at be better bug bugfix bugs by
    case cases change changed changes changelog chore clean cleanup code comment comments commit docs feat
    feature feedback few fix fixed fixes fixing fixup for from improve improved improvement improvements in
    is issue issues it its lint minor misc more new now of on or pr problem refactor review small some stuff
    test testing tests that the thing things this to tweak tweaks typo unit up update updated updates
    various was when wip with work
"""
_UNSPACED_SCRIPT = re.compile(r"[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]{1,2}")
_SAYS_HOW = re.compile(
    r"(?i)\b(by \w+ing|instead of|rather than|replac\w+|swap\w*|switch\w*|us(e|es|ing)|call(s|ing)?|guard\w*"
    r"|wrap\w*|mov(e|es|ing)|the fix|fix(ed)? (is|this|it))\b"
)
_CODE_WORD = re.compile(r"`+([^`\n]+)`+|(\w+)\(|\b(\w*_\w+|[a-z]+[A-Z]\w*)")
_DECLARATION = re.compile(
    r"((pub|export|async) )*(def|class|fn|func|function|import|from|use|struct|enum|impl|type)\b|[@#]"
)
_OPERATOR = re.compile(r"[=<>!+*/%&|\[(]| - ")
_PLACEHOLDER = re.compile(r"\$?\{[^}]*\}|%[-+#.\d]*[a-zA-Z]|\\.")
_REGEX_SYNTAX = re.compile(r"\\[dswbDSW][*+]?|\.[*+]\??|[|^$]")


def meaningful_words(text: str) -> set[str]:
    spaced = _UNSPACED_SCRIPT.sub(r" \g<0> ", text)
    words = WORD.findall(re.sub(r"_|(?<=\w)(?=[A-Z][a-z])", " ", spaced).lower())
    return set(words) - set(_EMPTY_WORDS.split())


def is_thin(texts: list[str]) -> bool:
    return len(meaningful_words(" ".join(texts))) < _FEWEST_WORDS


def is_release(title: str) -> bool:
    """A release's notes describe many changes, and do not say which of them is still to be made."""
    return bool(_RELEASE.fullmatch(title))


def _squeezed(text: str) -> str:
    return re.sub(r"\s", "", text).replace("'", '"')


class Fix:
    """What only a change's solution knows: the code that it adds, less all that its tests show."""

    def __init__(self, sources: list[Code], tests: list[Code]) -> None:
        shown = "\n".join(code.file.new for code in tests)
        self._known = _squeezed("\n".join([shown, *(source.file.old for source in sources)]))
        self._lines = [
            line for source in sources for line in source.added_lines if not _DECLARATION.match(line)
        ]
        added_tests = "\n".join(line for test in tests for line in test.file.added)
        self._words = {word for source in sources for word in WORD.findall(source.added)}
        self._words -= set(WORD.findall(added_tests))
        self._words -= {word for word in WORD.findall(shown) if not word.startswith("_")}

    def quoted_in(self, text: str) -> str | None:
        """Return the code of the fix that a text quotes, if it quotes any."""
        squeezed = _squeezed(text)
        for line in self._lines:
            for code in _statement_and_expression(line):
                if self._is_telling(code, 10) and _squeezed(code) in squeezed:
                    return code
        added = _squeezed("\n".join(self._lines))
        for span in re.findall(r"`+([^`\n]+)`+", text):
            if self._is_telling(span, 5) and _squeezed(span) in added:
                return str(span)
        return None

    def _is_telling(self, code: str, shortest: int) -> bool:
        is_a_bare_call = re.fullmatch(r"[\w.:]+\(\)", code)
        if is_a_bare_call or not _OPERATOR.search(code):
            return False
        squeezed = _squeezed(code)
        return len(squeezed) >= shortest and squeezed not in self._known

    def explained_in(self, text: str) -> str | None:
        """Return a sentence that says how to make the fix, with one of its inner names."""
        for sentence in re.split(r"(?<=[.!?])\s+|\n\s*[-*] ", text):
            code = " ".join(match[0] for match in _CODE_WORD.finditer(sentence))
            if _SAYS_HOW.search(sentence) and self._words.intersection(WORD.findall(code)):
                return " ".join(sentence.split())
        return None


def _statement_and_expression(line: str) -> list[str]:
    statement = line.rstrip(":;{, ")
    return [statement, re.sub(r"^(return|if|elif|while|raise|((let|const|var) )?[\w.]+ :?=) ", "", statement)]


def find_unstated_string(
    repository: Repository, start: str, sources: list[Code], tests: list[Code], instruction: str
) -> str | None:
    """Return a string that the fix makes and its tests demand, but that the agent can read nowhere."""
    stated = " ".join(instruction.split())
    unstated = (text for text in dict.fromkeys(_shared_strings(sources, tests)) if text not in stated)
    return next((text for text in unstated if not repository.contains_text(start, text)), None)


def _shared_strings(sources: list[Code], tests: list[Code]) -> Iterator[str]:
    made = _pieces([text for source in sources for text in source.added_strings], _PLACEHOLDER)
    demanded = _pieces([text for test in tests for text in test.added_strings], _REGEX_SYNTAX)
    all_made = "\n".join(made)
    all_demanded = "\n".join(demanded)
    for piece in demanded:
        if piece in made or (len(piece) >= 6 and re.search(rf"(?<!\w){re.escape(piece)}", all_made)):
            yield piece
    for piece in made:
        if len(piece) >= 6 and re.search(rf"(?<!\w){re.escape(piece)}(?!\w)", all_demanded):
            yield piece


def _pieces(strings: list[str], variable_part: re.Pattern[str]) -> dict[str, None]:
    """Split strings into their fixed parts, and keep those that hold a word."""
    parts = (
        part.replace("\\", "").strip(" \t.,:;'\"()") for text in strings for part in variable_part.split(text)
    )
    return dict.fromkeys(part for part in parts if re.search(r"[^\W\d_]{3}", part))
