"""Audit an export's sources. A finding inside one trial costs that trial; any other blocks the export."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from benchgate.audit import checks, listing
from benchgate.errors import GuardStop
from benchgate.operations import sources
from benchgate.util import files

_MATRIX_TRIALS, _MATRIX_JOURNAL = "trials.jsonl", "turns.jsonl"


@dataclass
class Flagged:
    """The trials that a finding keeps out of an export."""

    folders: set[Path] = field(default_factory=set)
    """Of Harbor trials."""
    matrix_trials: set[tuple[Path, str]] = field(default_factory=set)
    """Each a run's folder and a trial's id."""
    lines: set[tuple[Path, int]] = field(default_factory=set)
    """Of imported files."""
    described: str = ""
    """The findings, a line for each."""

    def __len__(self) -> int:
        return len(self.folders) + len(self.matrix_trials) + len(self.lines)


def audited(places: Sequence[Path], trial_folders: set[Path], secrets: Sequence[str]) -> Flagged:
    """Audit the sources. Raises `GuardStop` for a finding that is not confined to a trial."""
    flagged = Flagged()
    for place in places:
        audit = checks.audit(place, sources.of_run, extra_secrets=list(secrets))
        checks.require_own_secrets(audit)
        matrix_ids = _matrix_ids(place) if audit.blocking else {}
        unconfined = []
        for finding in audit.blocking:
            folder = next((path for path in (place / finding.file).parents if path in trial_folders), None)
            if finding.level == "integrity":
                unconfined.append(finding)
            elif folder:
                flagged.folders.add(folder)
            elif finding.line and place.is_file() and finding.file == place.name:
                flagged.lines.add((place, finding.line))
            elif finding.file == _MATRIX_TRIALS and finding.line in matrix_ids:
                flagged.matrix_trials.add((place, matrix_ids[finding.line]))
            elif not (finding.file == _MATRIX_JOURNAL and matrix_ids):  # which only repeats the replies
                unconfined.append(finding)
        if unconfined:
            described = listing.describe(unconfined, folder=place)
            raise GuardStop(f"The audit of {place} blocks this export:{described}")
        if audit.blocking:
            flagged.described += listing.describe(audit.blocking, folder=place)
    return flagged


def _matrix_ids(place: Path) -> dict[int | None, str]:
    """Return the id of the trial on each line, if this is a matrix run."""
    path = place / _MATRIX_TRIALS
    return {number: str(row.get("id")) for number, row in files.read_lines(path)} if path.is_file() else {}
