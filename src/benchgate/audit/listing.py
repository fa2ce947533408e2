"""Show an audit's findings with one line for each value, however often it occurs."""

import shlex
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from benchgate.audit.scan import Finding
from benchgate.util.markup import count


@dataclass(frozen=True)
class Value:
    kind: str
    level: str
    blocking: bool
    harmless: str | None
    fingerprint: str | None
    count: int
    """The lines that hold it. Addresses and paths are noted once for each file."""
    files: int
    file: str
    line: int | None
    """With `file`, its first place."""
    waive: str | None
    """The command that waives it."""

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.line else self.file
        text = f"{place}: {self.kind}"
        if self.harmless or self.level == "waived":
            text += f" ({self.harmless or 'waived'})"
        if self.count > 1:
            text += f", {self.count:,} times in {count(self.files, 'file')}"
        if self.waive:
            return f"{text}. If it is harmless: {self.waive}"
        return f"{text} [{self.fingerprint}]" if self.fingerprint else text


def by_value(findings: list[Finding], folder: Path | None = None) -> list[Value]:
    """Group findings by value.

    What blocks comes first, and then the other credentials. `folder` is the one that was audited.
    """
    groups = defaultdict(list)
    for finding in findings:
        same = finding.fingerprint or (finding.kind, finding.file if finding.level == "integrity" else None)
        groups[finding.level, same].append(finding)
    target = shlex.quote(str(folder)) if folder else "DIR"
    values = [
        Value(
            kind=first.kind,
            level=first.level,
            blocking=first.blocks,
            harmless=first.harmless,
            fingerprint=first.fingerprint,
            count=len(group),
            files=len({finding.file for finding in group}),
            file=first.file,
            line=first.line,
            waive=f"benchgate audit {target} --waive {first.fingerprint} --reason REASON"
            if first.blocks and first.fingerprint
            else None,
        )
        for group in groups.values()
        for first in group[:1]
    ]
    return sorted(values, key=lambda value: (not value.blocking, not (value.blocking or value.fingerprint)))


def describe(findings: list[Finding], most: int = 10, *, folder: Path | None = None) -> str:
    lines = [str(value) for value in by_value(findings, folder)]
    if len(lines) > most:
        lines[most:] = [f"and {len(lines) - most} more"]
    return "\n  ".join(["", *lines])
