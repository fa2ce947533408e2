"""Hide secrets in what agents wrote and read, with no network."""

import re
from functools import cached_property
from pathlib import Path

from benchgate.audit.scan import REDACTED, Scanner
from benchgate.results.outcomes import Study
from benchgate.runs import approval
from benchgate.runs.folder import Run
from benchgate.util import secrets

_PRIVATE_KEY = re.compile(
    r"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY.*?(?:-----END [A-Z0-9 ]{0,30}-----|\Z)|PuTTY-User-Key-File-.*",
    re.DOTALL,
)
"""The audit's pattern finds only a key's first line."""


def run_of(job: Path) -> Run | None:
    """Return the run that made a Harbor job, if one did."""
    run = Run(job.parent.parent)
    return run if job.parent.name == "jobs" and run.exists and approval.history(run) else None


class Redactor:
    """Hides what the audit would find: well-marked credentials, and the secrets of the study's runs."""

    def __init__(self, study: Study) -> None:
        self._study = study
        self.unchecked: list[str] = []
        """The runs' own secrets that cannot be read here. Known once something has been redacted."""

    @cached_property
    def _scanner(self) -> Scanner:
        from benchgate.audit import checks  # slow to import, and most reports redact nothing

        links = (outcome.link for arm in self._study.arms for outcome in arm.outcomes)
        jobs = {link.rpartition("/")[0] for link in links if link}
        folders = {self._study.root, *(run.folder for job in jobs if (run := run_of(Path(job))))}
        own: dict[str, str] = {}
        for folder in sorted(filter(None, folders)):
            known, unchecked = checks.own_secrets(Run(folder), [], offline=True)
            own |= {f"{folder}: {name}": value for name, value in known.items()}
            self.unchecked += [name for name in unchecked if name not in self.unchecked]
        return Scanner(own)

    def __call__(self, text: str) -> str:
        if not text:
            return text
        if "PRIVATE KEY" in text or "PuTTY" in text:
            text = _PRIVATE_KEY.sub(REDACTED.decode(), text)
        return secrets.redact(self._scanner.redact(text.encode(errors="replace")).decode(errors="replace"))
