"""Keep this machine's paths and addresses out of a digest, so that a laptop's equals CI's."""

import re
from collections.abc import Iterable
from pathlib import Path

from benchgate.runs.plan import Terms
from benchgate.spec.common import Common
from benchgate.util import files, trees

_COVERED = ("routers.routings.*.path", "routers.config_path")
"""The terms of any workload that name a file whose content is a term too."""
_HOW_FOUND = (
    "routers.binary.source",
    "seats.*.job.address",
)
_PROGRAMS = ("routers.binary.command.0", "harbor.command.0", "seats.*.harbor.command.0")
"""Found on PATH or in the cache, unless the spec gave a path. Their versions are terms too."""


def stand_ins(
    terms: Terms, spec: Common, *, covered: Iterable[str] = (), detected: Iterable[str] = ()
) -> dict[str, str]:
    """Return what the digest takes in place of each term that holds only on this machine.

    `covered` are the terms that name a file whose content is a term too. `detected` are those that were
    learnt from this machine, and that nobody chose. Any other path counts as the spec wrote it.
    """
    texts = {place: value for place, value in trees.leaves(terms.as_json()) if isinstance(value, str)}
    is_covered = trees.matcher([*_COVERED, *covered])
    is_detected = trees.matcher([*_HOW_FOUND, *detected])
    is_program = trees.matcher(_PROGRAMS)
    labels = {str(files.cache()): "the cache"} | spec.written_paths
    labels |= {text: "a file" for place, text in texts.items() if is_covered(place) and text.startswith("/")}
    longest_first = "|".join(map(re.escape, sorted(labels, key=len, reverse=True)))
    path = re.compile(rf"(?<![^\s:])(?:{longest_first})(?![^\s/,])")

    result = {}
    for place, text in texts.items():
        if is_detected(place):
            result[trees.dotted(place)] = ""
        elif is_program(place) and text not in spec.written_paths:
            result[trees.dotted(place)] = Path(text).name
        elif (labelled := path.sub(lambda match: labels[match[0]], text)) != text:
            result[trees.dotted(place)] = labelled
    return result
