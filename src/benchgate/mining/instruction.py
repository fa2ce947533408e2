"""Write a task's instruction: the problem and the names that the hidden tests need, without the fix."""

import re
import textwrap
from dataclasses import dataclass

from benchgate.mining import fairness, messages, names
from benchgate.mining.candidates import Candidate
from benchgate.mining.code import WORD, Code
from benchgate.mining.fairness import Fix
from benchgate.mining.git import Repository
from benchgate.mining.names import Name
from benchgate.mining.records import Finding, Reason

_CATEGORIES = {
    "bug-fix": r"\b(fix\w*|bug\w*|crash\w*|regression|incorrect\w*|wrong\w*|broken|no longer|prevent\w*"
    r"|reject\w*|avoid\w*|preserv\w*)\b",
    "feature": r"\b(feat\w*|add(s|ed)?|support\w*|implement\w*|allow\w*|introduce\w*|new|accept\w*)\b",
    "refactoring": r"^(refactor\w*|renam\w*|deprecat\w*|remove[sd]?|drop|simplif\w*)\b",
}
CLOSING_START = "The repository is in `/repo`"
_CLOSING = f"""\
{CLOSING_START}, with its dependencies installed. There is no network. To run its tests:

```sh
{{command}}
```

Make the change in the source. Hidden tests will judge it, and they replace your edits to tests and to
build or test configuration.
"""


@dataclass(frozen=True)
class Instruction:
    title: str
    text: str
    category: str
    flags: list[Finding]


def write_instruction(
    repository: Repository, candidate: Candidate, command: str, errors: list[str]
) -> Instruction:
    """`errors` is what the hidden tests printed without the change."""
    sources = [Code(file) for file in candidate.sources]
    tests = [Code(file) for file in candidate.tests]
    needed = names.find_needed(sources, tests, errors)
    fix = Fix(sources, tests)
    paragraphs, giveaway = _describe(candidate, fix)
    title = " ".join(paragraphs[0].split()) if paragraphs else "Change"
    documentation = [text for text in messages.read_documentation(candidate) if not fix.quoted_in(text)]
    sections = list(paragraphs)
    if documentation:
        quotation = textwrap.indent("\n\n".join(documentation), "> ", lambda _: True)
        sections += ["The documentation will say:", quotation]
    sections += _interface(needed, candidate, tests)
    text = "\n\n".join([*sections, _CLOSING.format(command=command)])

    flags = []
    is_thin = fairness.is_thin([*paragraphs, *documentation, *(name.summary for name in needed)])
    quoted = fix.quoted_in("\n".join(paragraphs)) or fix.explained_in(title)
    if quoted or (giveaway and is_thin):
        flags.append(Finding(reason=Reason.GIVES_FIX_AWAY, detail=quoted or giveaway or ""))
    elif is_thin or fairness.is_release(title):
        flags.append(Finding(reason=Reason.THIN, detail=title))
    unstated = fairness.find_unstated_string(repository, candidate.start, sources, tests, text)
    if unstated:
        flags.append(Finding(reason=Reason.UNSTATED_STRING, detail=unstated))
    return Instruction(title, text, _category(paragraphs, needed), flags)


def _describe(candidate: Candidate, fix: Fix) -> tuple[list[str], str | None]:
    """Return the paragraphs that state the problem, and the first sentence that was cut as a giveaway.

    A changelog says what users see, and a message often says how it was done, so a changelog is preferred.
    """
    paragraphs = messages.read_paragraphs(candidate)
    changelog = messages.read_changelog(candidate)
    if not fairness.is_thin(changelog):
        titles = [
            title for title in paragraphs[:1] if not fix.quoted_in(title) and not fix.explained_in(title)
        ]
        return list(dict.fromkeys([*titles, *changelog])), None
    kept = paragraphs[:1]
    giveaway = None
    for paragraph in paragraphs[1:]:
        explanation = None if fix.quoted_in(paragraph) else fix.explained_in(paragraph)
        giveaway = giveaway or explanation
        if not explanation:
            kept.append(paragraph)
    return [*kept, *changelog], giveaway


def _interface(needed: list[Name], candidate: Candidate, tests: list[Code]) -> list[str]:
    items = []
    for name in needed:
        place = f"`{name.owner}` in `{name.path}`" if name.owner else f"`{name.path}`"
        items.append(f"- `{name.signature}`, in {place}. {name.summary}".rstrip())
    items += [f"- It must be reachable as `{line}`." for line in _imports(needed, tests)]
    tested = "\n".join(line for test in candidate.tests for line in test.added)
    inline = {test.path for test in candidate.inline_tests}
    for source in candidate.sources:
        stem = re.split(r"[/.]", source.path)[-2:][0]
        is_named = source.path in inline or re.search(rf"\b{re.escape(stem)}\b", tested)
        if not source.old and is_named and source.path not in {name.path for name in needed}:
            items.append(f"- The new file `{source.path}`.")
    if not items:
        return []
    return ["The hidden tests rely on these names:", "\n".join(dict.fromkeys(items))]


def _imports(needed: list[Name], tests: list[Code]) -> list[str]:
    """Say where the tests import new names from, which may not be where they are defined."""
    wanted = {name.name for name in needed if name.is_new and not name.owner and name.signature[0] != "."}
    found = []
    for test in tests:
        for module, listed in re.findall(r"(?m)^\s*from (\S+) import (\([^)]*\)|.*)", test.new):
            found += [f"from {module} import {word}" for word in WORD.findall(listed) if word in wanted]
        dotted = re.findall(r"\b[^\W\d]\w*(?:(?:\.|::)\w+)+", test.added)
        found += [use for use in dotted if WORD.findall(use)[-1] in wanted]
    return found


def _category(paragraphs: list[str], needed: list[Name]) -> str:
    for paragraph in paragraphs[:2]:
        matches = {name: re.search(pattern, paragraph.lower()) for name, pattern in _CATEGORIES.items()}
        positions = {name: match.start() for name, match in matches.items() if match}
        if positions:
            return min(positions, key=positions.__getitem__)
    return "feature" if needed else "bug-fix"
