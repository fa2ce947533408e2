"""Find answers that an image holds: in an installed copy of the project, or in a clone of it."""

import glob
import os
import posixpath
import tarfile
from collections import defaultdict

from benchgate.mining import scripts
from benchgate.mining.candidates import Candidate, FileChange
from benchgate.mining.docker import Containers
from benchgate.mining.records import Reason, Rejected

SEARCH_SECONDS = 600
_SHARE_OF_FILE = 0.5
"""A file that has this share of another's lines is a version of it."""
_SHARE_OF_FIX = 0.8


def find_answers(containers: Containers, image: str, candidates: list[Candidate]) -> dict[str, str]:
    """Return a path in the image for each commit whose answer is there."""
    fixes: defaultdict[str, list[tuple[str, FileChange]]] = defaultdict(list)
    for candidate in candidates:
        for source in candidate.sources:
            fixes[posixpath.basename(source.path)].append((candidate.change.commit, source))
    commits = [candidate.change.commit for candidate in candidates]
    found: dict[str, str] = {}
    with containers.start(image, scripts.read("copies.sh"), commits, seconds=SEARCH_SECONDS) as container:
        try:
            container.input.write(os.fsencode("".join(f"{glob.escape(name)}\n" for name in fixes)))
            container.input.close()
            with tarfile.open(fileobj=container.output, mode="r|") as archive:
                for member in archive:
                    file = archive.extractfile(member) if member.isfile() else None
                    text = file.read().decode(errors="replace") if file else ""
                    if member.name == "stores.txt":
                        found |= dict(line.split(" ", 1) for line in text.splitlines())
                        continue
                    lines = _lines(text)
                    for commit, source in fixes.get(posixpath.basename(member.name), []):
                        if _holds(lines, source):
                            found[commit] = f"/{member.name}"
        except (tarfile.TarError, BrokenPipeError) as error:
            raise Rejected(Reason.SANDBOX_FAILED, f"{image} could not be searched: {error}") from None
    return found


def _lines(text: str) -> set[str]:
    return set(map(str.strip, text.split("\n"))) - {""}


def _holds(lines: set[str], source: FileChange) -> bool:
    """Say whether a file is a version of the source from after the change."""
    added = set(source.added)
    if len(added & lines) < _SHARE_OF_FIX * len(added):
        return False
    new = _lines(source.new)
    old = _lines(source.old)
    if len(new & lines) < _SHARE_OF_FILE * len(new) or not new:
        return False
    if new - old:
        return len((new - old) & lines) >= _SHARE_OF_FIX * len(new - old)
    return bool(old - new) and not (old - new) & lines
