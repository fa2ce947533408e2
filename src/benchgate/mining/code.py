"""Tell a changed file's code from its strings and comments, nearly enough, in any usual language."""

import re
from dataclasses import dataclass
from functools import cached_property

from benchgate.mining.candidates import FileChange

WORD = re.compile(r"[^\W\d]\w*")
_DOUBLE_QUOTED = r'"(?:[^"\\\n]|\\.)*"'
_SINGLE_QUOTED = r"'(?:[^'\\\n]|\\.)*'"
_SLASH_COMMENTS = r"//[^\n]*|/\*.*?\*/"
_TRIPLE_QUOTED = r"""(?:\"{3}.*?\"{3}|'{3}.*?'{3})"""


def _syntax(comments: str, strings: str) -> re.Pattern[str]:
    return re.compile(f"(?P<comment>{comments})|{strings}", re.DOTALL | re.MULTILINE)


_HASH_SYNTAX = _syntax(r"\#[^\n]*", f"{_TRIPLE_QUOTED}|{_DOUBLE_QUOTED}|{_SINGLE_QUOTED}")
_SLASH_SYNTAX = _syntax(_SLASH_COMMENTS, f"`[^`]*`|{_DOUBLE_QUOTED}|{_SINGLE_QUOTED}")
_RUST_SYNTAX = _syntax(_SLASH_COMMENTS, r"""(?<=r\#)".*?"(?=\#)|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)'""")
_HASH_SUFFIXES = ".py .pyi .pyx .rb .sh .bash .bats .pl .pm .t .ex .exs .r"
_SLASH_SUFFIXES = ".go .js .mjs .cjs .jsx .ts .mts .cts .tsx .c .h .cc .cpp .hpp .java .kt .scala .cs .php"


def _syntax_of(path: str) -> re.Pattern[str] | None:
    if path.endswith(".rs"):
        return _RUST_SYNTAX
    if path.endswith(tuple(_HASH_SUFFIXES.split())):
        return _HASH_SYNTAX
    return _SLASH_SYNTAX if path.endswith(tuple(_SLASH_SUFFIXES.split())) else None


@dataclass
class Code:
    """A changed file, read as code."""

    file: FileChange

    def _bare(self, text: str) -> str:
        """Blank a text's comments and strings, and keep every other character in its place."""
        syntax = _syntax_of(self.file.path)
        if not syntax:
            return ""
        return syntax.sub(lambda match: "\n".join(" " * len(line) for line in match[0].split("\n")), text)

    @cached_property
    def old(self) -> str:
        return self._bare(self.file.old)

    @cached_property
    def new(self) -> str:
        return self._bare(self.file.new)

    @cached_property
    def added_numbers(self) -> set[int]:
        """The numbers, from 0, of the lines that the change adds, and of any lines that equal them."""
        added = set(self.file.added)
        return {number for number, line in enumerate(self.file.new.split("\n")) if line.strip() in added}

    @cached_property
    def added(self) -> str:
        lines = self.new.split("\n")
        return "\n".join(lines[number] for number in sorted(self.added_numbers) if self.new)

    @cached_property
    def added_lines(self) -> list[str]:
        """The added lines that hold code, with their strings, and without a comment at their end."""
        written = self.file.new.split("\n")
        bare = self.new.split("\n")
        numbers = [number for number in sorted(self.added_numbers) if self.new and bare[number].strip()]
        return [re.sub(r"\s+(#|//) .*", "", written[number]).strip() for number in numbers]

    @cached_property
    def added_strings(self) -> list[str]:
        """The text of the strings on added lines. In a data file, each such line is a string."""
        syntax = _syntax_of(self.file.path)
        if not syntax:
            return self.file.added
        text = self.file.new
        strings = []
        number = 0
        position = 0
        for match in syntax.finditer(text):
            number += text.count("\n", position, match.start())
            position = match.start()
            if match["comment"] or _is_docstring(match):
                continue
            lines = enumerate(match[0].strip(match[0][0]).split("\n"), number)
            strings += [line for line_number, line in lines if line_number in self.added_numbers]
        return strings


def _is_docstring(match: re.Match[str]) -> bool:
    if not match[0].startswith(('"""', "'''")):
        return False
    before = match.string[max(match.start() - 200, 0) : match.start()]
    return bool(re.search(r"(\A|:[ \t]*(#.*)?\n)\s*r?\Z", before))
