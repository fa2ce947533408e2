"""Split a change into its tests and its solution, or say why it can be no task before anything is run."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from benchgate.mining import history, paths
from benchgate.mining.git import Repository
from benchgate.mining.history import Change
from benchgate.mining.paths import Kind
from benchgate.mining.records import Reason, Rejected
from benchgate.util import files

MOST_SOURCE_FILES = 30
MOST_SOURCE_LINES = 1500
_BACKPORT = re.compile(r"(?i)\A\W*back-?port|\(cherry[- ]picked from|\(back-?port\b|^back-?port of\b", re.M)
_REVERT = re.compile(r"(?im)\ARevert\b|^This reverts commit")
_IMPORT = re.compile(r"(from \S+ )?import |use \S+;|#include |.*\brequire\(")
_RUST_TEST_MODULE = re.compile(
    r"(?ms)^#\[cfg\(test\)\]\n(#\[[^\n]*\n)*(pub\S* )?mod \w+(;|[ ]?\{\}|[ ]?\{$.*?^\})$\n?"
)
"""`inline-tests.awk` finds the same modules in a solution."""


@dataclass
class FileChange:
    path: str
    old: str
    new: str

    @cached_property
    def added(self) -> list[str]:
        return _extra_lines(self.new, self.old)

    @cached_property
    def removed(self) -> list[str]:
        return _extra_lines(self.old, self.new)


def _extra_lines(text: str, other: str) -> list[str]:
    """Return the lines that a text has more often than another, without their indentation."""
    extra = Counter(map(str.strip, text.split("\n"))) - Counter(map(str.strip, other.split("\n")))
    return [line for line in extra.elements() if line]


@dataclass
class Candidate:
    change: Change
    messages: list[str]
    start: str
    """The tree that the agent gets: the parent's, with the change's manifests, which it could not install."""
    end: str
    sources: list[FileChange]
    tests: list[FileChange]
    """Of a Rust source file, these hold only its test modules."""
    changelog: list[FileChange]
    documentation: list[FileChange]

    @property
    def inline_tests(self) -> list[FileChange]:
        return [test for test in self.tests if paths.classify(test.path) is Kind.SOURCE]

    @property
    def source_lines(self) -> int:
        return sum(len(source.added) + len(source.removed) for source in self.sources)

    @cached_property
    def fingerprints(self) -> list[str]:
        """Digests that a change shares with its backports, wherever in their files the lines went."""
        found = []
        for group in (self.sources, self.tests):
            lines = [f"+{line}" for file in group for line in file.added if not _IMPORT.match(line)]
            lines += [f"-{line}" for file in group for line in file.removed]
            if len(lines) < 4:  # so few lines may be equal by chance
                lines.append(re.sub(r"\s*\(#\d+\)", "", self.change.subject))
                lines += [file.path for file in group]
            found.append(files.digest(sorted(lines)))
        return found


def screen(change: Change) -> Reason | None:
    """Say why a change is no candidate, from its paths alone."""
    if not change.parents:
        return Reason.FIRST_COMMIT
    if change.is_sync:
        return Reason.BRANCH_SYNC
    kinds = set(map(paths.classify, change.paths))
    if Kind.TEST not in kinds and not any(path.endswith(".rs") for path in change.paths):
        return Reason.NO_TESTS
    if Kind.SOURCE not in kinds:
        return Reason.NO_SOURCE
    return None


def with_manifests(repository: Repository, commit: str, manifests_from: str) -> str:
    """Return a commit's tree with another commit's manifests."""
    old = repository.tree(commit)
    new = repository.tree(manifests_from)
    manifests = [path for path in repository.changed(old, new) if paths.classify(path) is Kind.MANIFEST]
    return repository.edited(old, {path: repository.entries(new).get(path) for path in manifests})


def read_candidate(repository: Repository, change: Change) -> Candidate:
    """Read a change that has passed the screen. Raises `Rejected`."""
    start = with_manifests(repository, change.parents[0], change.commit)
    end = repository.tree(change.commit)
    changed = repository.changed(start, end)
    source_paths = [path for path in changed if paths.classify(path) is Kind.SOURCE]
    if len(source_paths) > MOST_SOURCE_FILES:
        raise Rejected(Reason.TOO_LARGE, f"{len(source_paths):,} source files")

    def read(path: str) -> FileChange:
        return FileChange(path, repository.text(start, path), repository.text(end, path))

    tests = [read(path) for path in changed if paths.classify(path) is Kind.TEST]
    sources = []
    for source in map(read, source_paths):
        if not source.path.endswith(".rs"):
            sources.append(source)
            continue
        code, inline = _split_rust(source)
        if code.old != code.new:
            sources.append(code)
        if inline.old != inline.new:
            tests.append(inline)
    if all(map(_changes_only_imports, tests)):
        raise Rejected(Reason.NO_TESTS, "only their imports change" if tests else "")
    candidate = Candidate(
        change=change,
        messages=history.read_messages(repository, change),
        start=start,
        end=end,
        sources=sources,
        tests=tests,
        changelog=[read(path) for path in changed if paths.is_changelog(path)],
        documentation=[read(path) for path in changed if paths.is_documentation(path)],
    )
    _check(candidate)
    return candidate


def _split_rust(file: FileChange) -> tuple[FileChange, FileChange]:
    def code(text: str) -> str:
        return _RUST_TEST_MODULE.sub("", text).rstrip()

    def tests(text: str) -> str:
        return "".join(f"{module[0].rstrip()}\n" for module in _RUST_TEST_MODULE.finditer(text))

    return (
        FileChange(file.path, code(file.old), code(file.new)),
        FileChange(file.path, tests(file.old), tests(file.new)),
    )


def _changes_only_imports(test: FileChange) -> bool:
    lines = [*test.added, *test.removed]
    return bool(lines) and all(map(_IMPORT.match, lines))


def _check(candidate: Candidate) -> None:
    if not candidate.sources:
        raise Rejected(Reason.NO_SOURCE)
    if candidate.source_lines > MOST_SOURCE_LINES:
        raise Rejected(Reason.TOO_LARGE, f"{candidate.source_lines:,} source lines")
    messages = candidate.messages[1:] or candidate.messages
    for pattern, reason in ((_BACKPORT, Reason.BACKPORT), (_REVERT, Reason.REVERT)):
        if pattern.search(candidate.messages[0]) or all(map(pattern.search, messages)):
            raise Rejected(reason)
