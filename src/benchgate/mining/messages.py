"""Take the words that describe a change from its commit messages, its changelog and its documentation."""

import re
import textwrap
from collections.abc import Iterable

from benchgate.mining import fairness
from benchgate.mining.candidates import Candidate, FileChange

_MOST_MERGED_MESSAGES = 6
_MOST_CHANGELOG_ENTRIES = 4
"""More are a release's notes, which describe other changes too."""
_MOST_DOCUMENTATION_CHARACTERS = 2000
_TABLE_ROW = re.compile(r"(?m)^\s*\|")
_MERGE_SUBJECT = re.compile(r"(?i)merged? (pull request|pr|(remote-tracking )?branch|commit|tag)\b.*")
_REFERENCE = (
    r"(?:(?:[\w.-]+/[\w.-]+)?[#!]\d+|\bgh-\d+|https?://\S*(?:issues?|pull|commit|merge_requests)/\w+[\w#/-]*)"
)
_NOISE = [
    re.compile(pattern, re.IGNORECASE | re.MULTILINE)
    for pattern in (
        r"(?s:<!--.*?-->)",
        r"^\s*([\w-]+-by|change-id|reviewed-on|pr-url|refs?|git-svn-id|[\w-]+-session|made-with): .*",
        r"^.{0,4}generated with .*|^see merge request .*|^\s*[-*] \[[ x]\] .*|^-{3,}$",
        r"^.*\bpre-commit\.ci\b.*|^this reverts commit .*",
        r"\b(issue|pr):? #?\d+: *",
        r"[:{](issue|pr|ghsa|gh|user|commit)[:}]`[^`]*`,?",
        rf"\(?\[{_REFERENCE}\]\([^)]*\)\)?",
        rf"(?<=\S) +\(((fix(es)?|close[sd]?|resolves?|see|issue|pr):? )?{_REFERENCE}(, {_REFERENCE})*\)",
        rf"(\b(fix(e[sd])?|close[sd]?|resolve[sd]?|see|refs?)( issue)?:? +)?(issue |pr )?{_REFERENCE}[.:,]?",
        r"(\bcommit )?(?<![\w\"'#-])(?=[a-f]*\d)(?=\d*[a-f])[0-9a-f]{7,64}(?![\w\"'-])",
    )
]
_HOUSEKEEPING = re.compile(
    r"(?i)\b(tests?|stubs?|comments?|(re)?format(ting)?$|formatting|lint\w*|typos?|changelog|coverage|merging)\b"
)
_BULLET = re.compile(r"[-*+] +")


def clean(text: str) -> str:
    """Remove what points to the answer or to people: hashes, issue numbers, links to them, and trailers."""
    for pattern in _NOISE:
        text = pattern.sub("", text)
    lines = (line.rstrip() for line in text.split("\n"))
    return re.sub(r"\n{3,}", "\n\n", "\n".join(lines)).strip()


def read_paragraphs(candidate: Candidate) -> list[str]:
    """Return the paragraphs of the change's messages, each once. The first is its title."""
    found: dict[str, str] = {}
    for message in candidate.messages[: 1 + _MOST_MERGED_MESSAGES]:
        subject, _, body = message.partition("\n")
        if _MERGE_SUBJECT.fullmatch(subject) or (found and _adds_nothing(clean(subject), found.values())):
            subject = ""
        for paragraph in (clean(subject), *clean(body).split("\n\n")):
            if re.search(r"\w", paragraph):
                found.setdefault(re.sub(r"\W", "", paragraph.lower()), paragraph)
    return list(found.values())


def _adds_nothing(subject: str, paragraphs: Iterable[str]) -> bool:
    """Say whether a merged commit's subject only repeats the paragraphs, or tells of tidying up."""
    is_repeat = fairness.meaningful_words(subject) <= fairness.meaningful_words(" ".join(paragraphs))
    return is_repeat or bool(_HOUSEKEEPING.search(subject))


def read_changelog(candidate: Candidate) -> list[str]:
    entries = [entry for file in candidate.changelog for entry in _added_entries(file)]
    if len(entries) > _MOST_CHANGELOG_ENTRIES:
        return []
    return [entry for entry in map(clean, entries) if re.search(r"\w", entry)]


def read_documentation(candidate: Candidate) -> list[str]:
    """Return the paragraphs that the change adds to the documentation, unless they are too many to read."""
    added = []
    for file in candidate.documentation:
        old = {" ".join(paragraph.split()) for paragraph in file.old.split("\n\n")}
        new = (paragraph for paragraph in file.new.split("\n\n") if " ".join(paragraph.split()) not in old)
        added += [clean(textwrap.dedent(paragraph)) for paragraph in new]
    sentences = [paragraph for paragraph in added if re.search(r"\w \w+ \w+ \w", paragraph)]
    if sum(map(len, sentences)) > _MOST_DOCUMENTATION_CHARACTERS:
        return []
    return [paragraph for paragraph in sentences if not _TABLE_ROW.search(paragraph)]


def _added_entries(file: FileChange) -> list[str]:
    if not file.old and "/" in file.path:  # a fragment, which is one entry
        return [textwrap.dedent(re.sub(r"(?s)\A---.*?---", "", file.new))]
    old = set(_entries(file.old))
    return [entry for entry in _entries(file.new) if entry not in old]


def _entries(text: str) -> list[str]:
    """Return a changelog's bullets, each on one line."""
    bullets = re.findall(rf"(?m)^ {{0,3}}{_BULLET.pattern}(.*(?:\n+ +\S.*)*)", text)
    return [" ".join(bullet.split()) for bullet in bullets]
