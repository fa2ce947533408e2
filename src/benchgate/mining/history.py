"""List a repository's newest changes.

A merge is one change. One that brings in several, as a sync of two branches does, is opened up.
"""

import os
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import batched

from benchgate.mining.git import Repository

_LONG_LIVED = r"(main|master|trunk|stable|next|dev|develop(ment)?|staging|(release|maint)\S*|v?\d+\.[\w.]+)"
_SYNC = re.compile(
    rf"(?i)(merge|sync) (tag |((remote-tracking )?branch )?['\"`]?(\S+/)?{_LONG_LIVED}['\"`]?( branch)?"
    r"($| (back|into|to|of|with|from)\b| \(#))"
)
_PULL_REQUEST = re.compile(r"(?i)^merge(d)? (pull request|pr) |\(#\d+\)$|^merge branch .* into '")
_COMMITS_PER_PROCESS = 5000


@dataclass(slots=True)
class Change:
    commit: str
    parents: list[str]
    seconds: int
    subject: str
    is_sync: bool = False
    paths: list[str] = field(default_factory=list)

    @property
    def date(self) -> datetime:
        return datetime.fromtimestamp(self.seconds, UTC)


def read_changes(repository: Repository, limit: int) -> list[Change]:
    """Return the newest changes, the newest first, each with the paths that it touches."""
    graph = _read_graph(repository, limit)
    changes = list(_walk(_first_parents(repository.head, graph), graph))[::-1][:limit]
    compared = [change for change in changes if change.parents and not change.is_sync]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        batches = batched(compared, _COMMITS_PER_PROCESS)
        list(pool.map(lambda batch: _add_paths(repository, batch), batches))
    return changes


def _read_graph(repository: Repository, limit: int) -> dict[str, Change]:
    """Read the commits that the newest `limit` first parents brought in."""
    older = f"^{repository.head}~{limit}"
    log = repository.run("log", "-z", "--ignore-missing", "--format=%H%n%P%n%ct%n%s", repository.head, older)
    graph = {}
    for record in log.decode(errors="replace").split("\0")[:-1]:
        commit, parents, seconds, subject = record.split("\n", 3)
        graph[commit] = Change(commit, parents.split(), int(seconds or 0), subject)
    return graph


def _first_parents(commit: str, unseen: dict[str, Change]) -> list[Change]:
    line = []
    while commit in unseen:
        line.append(unseen[commit])
        commit = next(iter(unseen[commit].parents), "")
    return line


def _walk(line: list[Change], unseen: dict[str, Change]) -> Iterator[Change]:
    """Yield a line's changes, the oldest first, and take all that they merged out of `unseen`."""
    for change in reversed(line):
        if unseen.pop(change.commit, None) is None:
            continue
        change.is_sync = bool(_SYNC.match(change.subject)) or len(change.parents) > 2
        for parent in change.parents[1:]:
            branch = _first_parents(parent, unseen)
            if sum(bool(_PULL_REQUEST.search(merged.subject)) for merged in branch) > 1:
                change.is_sync = True
            if change.is_sync:
                yield from _walk(branch, unseen)
            else:
                _forget(parent, unseen)
        yield change


def _forget(commit: str, unseen: dict[str, Change]) -> None:
    waiting = [commit]
    while waiting:
        merged = unseen.pop(waiting.pop(), None)
        if merged:
            waiting += merged.parents


def _add_paths(repository: Repository, changes: tuple[Change, ...]) -> None:
    pairs = "".join(f"{change.commit} {change.parents[0]}\n" for change in changes)
    listed = repository.run("diff-tree", "--stdin", "-r", "-z", "--name-only", stdin=pairs.encode())
    by_commit = {change.commit: change for change in changes}
    paths: list[str] = []
    for word in os.fsdecode(listed).split("\0")[:-1]:
        if word in by_commit:
            paths = by_commit[word].paths
        else:
            paths.append(word)


def read_messages(repository: Repository, change: Change) -> list[str]:
    """Return a change's message, and then those of the commits that it merged."""
    log = repository.run("log", "-z", "--topo-order", "--format=%B", change.commit, f"^{change.parents[0]}")
    first, *merged = log.decode(errors="replace").replace("\r\n", "\n").split("\0")[:-1]
    return [first, *reversed(merged)]
