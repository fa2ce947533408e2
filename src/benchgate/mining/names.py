"""Find the new names that a change's tests need, which no solver could guess."""

import re
import textwrap
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from benchgate.mining.code import WORD, Code

_MODIFIERS = (
    r"(?:(?:pub(?:\([^)]*\))?|export|default|async|unsafe|extern|public|private|protected|static|final)\s+)*"
)
_DEFINITIONS = [
    re.compile(rf"\s*{_MODIFIERS}{form}")
    for form in (
        r"(?P<kind>def|(?:const )?fn|func|function\*?|sub|fun)\s+(?:\([^)]*\)\s*|self\.)?(?P<name>\w+)",
        r"(?P<kind>class|struct|enum|trait|interface|type|mod|module|macro_rules!)\s+(?P<name>\w+)",
        r"(?P<kind>impl)\b(?:<.*?>)?(?:.* for)?\s+(?P<name>\w+)",
        r"(?P<kind>)(?:[\w<>\[\],.*&]+\s+)*\**(?P<name>\w+)\s*\([^;=]*\)[\w\s:<>\[\],|]*\{\s*$",
    )
]
_VALUE = re.compile(
    rf"\s*{_MODIFIERS}(?:(?:const|let|var)\s+)?(?P<holder>[\w.]+\.)?(?P<name>\w+)\s*(?:$|[:=,({{]|\s[\w*\[])"
)
_CONTAINERS = ("class", "struct", "enum", "trait", "interface", "type", "impl", "mod", "module")
_KEYWORDS = ("if", "for", "while", "switch", "catch", "return", "else", "match", "with", "function", "func")
_CONSTRUCTORS = ("__init__", "__new__", "constructor", "initialize")
_UNTYPED = (".py", ".js", ".mjs", ".cjs", ".jsx", ".rb")
_PARAMETER = re.compile(r"[(,{]\s*\**(\w+)")
_MISSING = re.compile(
    r"(?i)no attribute|cannot import|not defined|undefined|cannot find|not a function|no method"
)
_LONGEST_HEADER_LINES = 40


@dataclass(frozen=True)
class Name:
    name: str
    path: str
    owner: str
    """The class or type that it belongs to, if any."""
    signature: str
    is_new: bool
    summary: str
    """The start of its documentation."""


@dataclass(frozen=True)
class _Definition:
    name: str
    kind: str
    owner: str
    line: int
    header: str
    """Its signature. A field, a constant or a variant has none."""


def find_needed(sources: list[Code], tests: list[Code], errors: list[str]) -> list[Name]:
    """`errors` is what the tests printed without the change."""
    added_tests = "\n".join(test.added for test in tests)
    # A test may also name something in a string, as a mock's target is named.
    dotted = [text for test in tests for text in test.added_strings if re.fullmatch(r"\w+(\.\w+)+", text)]
    used = set(WORD.findall(" ".join([added_tests, *dotted])))
    missed = {word for line in errors if _MISSING.search(line) for word in WORD.findall(line)}
    old_words = {word for source in sources for word in WORD.findall(source.old)}
    names = []
    paths = {source.file.path for source in sources}
    for source in sources:
        path = source.file.path
        if path.endswith(".pyi") and path.removesuffix("i") in paths:
            continue
        old_headers = defaultdict(list)  # a name may be an attribute and a method, or have overloads
        for found in _definitions(source.old, source.file.old):
            old_headers[found.owner, found.name].append(found.header)
        for found in _definitions(source.new, source.file.new):
            called = found.owner if found.name in _CONSTRUCTORS else found.name
            if called not in used or found.kind == "impl":
                continue
            earlier = old_headers[found.owner, found.name]
            if earlier:
                is_needed = all(_has_new_signature(path, header, found.header) for header in earlier)
            else:
                is_unknown = found.name not in old_words or found.name in missed or not source.file.old
                is_needed = _is_needed_when_new(found, added_tests, is_unknown=is_unknown)
            if is_needed:
                shown = f".{found.name}" if found.kind == "attribute" and not found.owner else found.name
                summary = "" if earlier else _summary(source.file.new, found)
                names.append(Name(found.name, path, found.owner, found.header or shown, not earlier, summary))
    return list(dict.fromkeys(names))


def _has_new_signature(path: str, old: str, new: str) -> bool:
    """A new default is often the fix itself, so where there are no types only a new parameter counts."""
    if path.endswith(_UNTYPED):
        return bool(set(_PARAMETER.findall(new)) - set(_PARAMETER.findall(old)))
    return old != new


def _is_needed_when_new(found: _Definition, added_tests: str, *, is_unknown: bool) -> bool:
    if found.name in _CONSTRUCTORS:
        return True
    if found.kind == "attribute":
        return is_unknown and bool(re.search(rf"(\.|::){found.name}\b|\b{found.name}(=|:)", added_tests))
    return is_unknown


def _definitions(bare: str, text: str) -> Iterator[_Definition]:
    """Yield what a file defines outside its functions, and the attributes that they set."""
    bare_lines = bare.split("\n")
    lines = text.split("\n")
    scopes: list[tuple[int, str, str]] = []
    header_end = -1
    for number, line in enumerate(bare_lines):
        if not line.strip() or number <= header_end:
            continue
        indent = len(line) - len(line.lstrip())
        while scopes and scopes[-1][0] >= indent:
            scopes.pop()
        owner = next((name for _, kind, name in reversed(scopes) if kind in _CONTAINERS), "")
        is_in_function = any(kind not in _CONTAINERS for _, kind, _ in scopes)
        match = next(filter(None, (form.match(line) for form in _DEFINITIONS)), None)
        if match and match["name"] not in _KEYWORDS:
            scopes.append((indent, match["kind"], match["name"]))
            if not is_in_function:
                header, length = _header(bare_lines, lines, number)
                header_end = number + length - 1
                yield _Definition(match["name"], match["kind"], owner or _receiver(line), number, header)
            continue
        value = _VALUE.match(line)
        if value and _is_declared(value, is_in_function=is_in_function):
            kind = "attribute" if value["holder"] or owner else "constant"
            yield _Definition(value["name"], kind, owner, number, "")


def _receiver(line: str) -> str:
    """Return the type of a Go method."""
    match = re.match(r"func \(\w*\s*\*?(\w+)", line)
    return match[1] if match else ""


def _is_declared(value: re.Match[str], *, is_in_function: bool) -> bool:
    if value["holder"]:
        return value[0].endswith(("=", ":"))
    return not is_in_function


def _header(bare_lines: list[str], lines: list[str], first: int) -> tuple[str, int]:
    """Return a definition's signature on one line, and the number of lines that it takes in the file."""
    is_python = re.match(r"\s*(async )?(def|class) ", lines[first])
    depth = 0
    pieces = []
    for number in range(first, min(first + _LONGEST_HEADER_LINES, len(lines))):
        bare = bare_lines[number]
        for column, character in enumerate(bare):
            depth += (character in "([") - (character in ")]")
            opens_body = character == "{" and not bare.startswith("{}", column)
            if not depth and (opens_body or (is_python and character == ":")):
                end = column
                break
        else:
            end = len(lines[number]) if depth else len(bare.rstrip())
        pieces.append(re.sub(r"\s+(#|//) .*", "", lines[number][:end]).strip())
        if depth <= 0:
            break
    header = re.sub(r"\( ", "(", re.sub(r",? \)", ")", " ".join(pieces)))
    return header.removesuffix(";"), len(pieces)


def _summary(text: str, found: _Definition) -> str:
    """Return the first paragraph of a definition's docstring, or of the comment above it."""
    lines = text.split("\n")
    if found.kind in ("def", "class"):
        below = "\n".join(lines[found.line : found.line + _LONGEST_HEADER_LINES + 20])
        docstring = re.match(r'(?s)(?:(?!:\n).)*:\n\s*r?"""\s*(.*?)(?:"""|\n\s*\n)', below)
        if docstring:
            return _shortened(docstring[1])
    above: list[str] = []
    for line in reversed(lines[: found.line]):
        comment = re.match(r"\s*(?:///?|/\*\*|\*/|\*)(.*?)(\*/)?$", line)
        if comment:
            above.insert(0, comment[1].strip())
        elif not line.lstrip().startswith(("#[", "@")):
            break
    return _shortened(re.split(r"\n\n|\n@", "\n".join(above).strip())[0])


def _shortened(text: str) -> str:
    return textwrap.shorten(text, 400, placeholder=" ...")
