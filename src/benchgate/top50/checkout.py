"""Ask the benchmark's checkout what it is, and have it validate a submission. Nothing in it is changed."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
from pydantic import BaseModel

from benchgate.errors import BadInput
from benchgate.top50.terms import Checkout, Counters
from benchgate.util import files, processes, secrets
from benchgate.util.trees import dig

REPOSITORY = "CodingThrust/problem-reductions-benchmark"
UPSTREAM = f"https://raw.githubusercontent.com/{REPOSITORY}/main/VERSION"
UPSTREAM_VARIABLE = "BENCHGATE_TOP50_UPSTREAM"

_VERSION = re.compile(r"v?\d[\w.+-]{0,40}")
_ASK_LIMITS = "import json, benchmark.top50_budget as b; print(json.dumps(b.benchmark_parameters()))"
_COUNTERS = {
    "rules": ("shortlist_size",),
    "triage_generations": ("triage", "model_generations"),
    "generations": ("episode", "model_generations"),
    "shell_actions": ("episode", "shell_actions"),
    "pred_calls": ("episode", "pred_calls"),
    "solves": ("episode", "solve_calls"),
    "characters": ("episode", "max_output_chars"),
    "submits": ("episode", "submit_attempts"),
    "max_tokens": ("inference_parameters", "max_tokens"),
}


def make(folder: Path, *words: str) -> list[str]:
    """Make the command for a target. The Makefile takes its own place from PWD, which `-C` does not set."""
    return ["make", "--no-print-directory", "-C", str(folder), f"PWD={folder}", *words]


def python(
    folder: Path, *words: str, env: Mapping[str, str] | None = None, timeout: float = 120
) -> subprocess.CompletedProcess[str]:
    """Run the checkout's own client, which needs only the standard library.

    It leaves no bytecode there.
    """
    own = {"PYTHONPATH": str(folder), "PYTHONUTF8": "1", **(env or {})}
    return processes.run([sys.executable, "-B", "-S", *words], env=own, timeout=timeout)


def inspect(folder: Path) -> Checkout:
    if lacking := [name for name in ("Makefile", "benchmark/submit.py") if not (folder / name).is_file()]:
        raise BadInput(
            f"{folder} is not a checkout of the benchmark: it has no {lacking[0]}. "
            f"Get one with `git clone https://github.com/{REPOSITORY}`."
        )
    if ":" in str(folder):
        raise BadInput(f"{folder} has a colon in its path, so it cannot be mounted. Move the checkout.")
    if not shutil.which("make"):
        raise BadInput("The benchmark's checkout is driven by `make`, which is not on PATH. Install it.")

    def ask(*words: str) -> str:
        return processes.output(make(folder, *words), f"`make {' '.join(words)}` fails in {folder}").strip()

    version, ref = ask("-s", "print-benchmark-version"), ask("-s", "print-pr-ref")
    if not _VERSION.fullmatch(version) or not re.fullmatch(r"\w[\w.-]{0,127}", ref):
        raise BadInput(f"{folder} gives no version and ref such as v0.6.0. Restore its VERSION file.")
    if not (pull := re.search(r"(?m)^\S+ pull .*", ask("-n", "runner-pull"))):
        raise BadInput(f"`make runner-pull` in {folder} pulls no image, so the published one is unknown.")
    contents = [files.file_digest(folder / "Makefile"), files.tree_digest(folder / "benchmark")]
    return Checkout(
        path=folder,
        version=version,
        ref=ref,
        published_image=shlex.split(pull[0])[-1],
        digest=files.digest(contents),
        counters=_counters(folder),
    )


def _counters(folder: Path) -> Counters:
    """Read the budget's counters: the checkout's own, so that the worst case follows a change in them."""
    if not (folder / "benchmark" / "top50_budget.py").is_file():
        return Counters()
    message = python(folder, "-c", _ASK_LIMITS)
    try:
        limits = json.loads(message.stdout)
        return Counters(**{name: dig(limits, *place) for name, place in _COUNTERS.items()})
    except ValueError:
        raise BadInput(
            f"Cannot read the benchmark's limits from {folder}/benchmark/top50_budget.py, "
            "so the worst case is unknown. Restore the file, or upgrade benchgate."
        ) from None


def history(folder: Path) -> tuple[str | None, bool]:
    """Return the commit, if git knows one, and whether a tracked file differs from it."""
    git = ["git", "--no-optional-locks", "-C", str(folder)]
    head = processes.run([*git, "rev-parse", "--short", "HEAD"])
    if head.returncode or not (folder / ".git").exists():
        return None, False
    changed = processes.run([*git, "status", "--porcelain", "--untracked-files=no"])
    return head.stdout.strip(), bool(changed.stdout)


@dataclass(frozen=True)
class Version:
    own: str
    latest: str | None
    """None when upstream gave no version."""
    why: str = ""

    @property
    def state(self) -> str:
        return "unverified" if self.latest is None else "match" if self.latest == self.own else "mismatch"

    def __str__(self) -> str:
        latest = self.latest or f"unverified, since {self.why}"
        differ = "; they differ" if self.state == "mismatch" else ""
        return f"{self.own} (latest version: {latest}){differ}"


def version(own: str) -> Version:
    """Return the checkout's version beside upstream's. A login page or an error is no version."""
    url = os.environ.get(UPSTREAM_VARIABLE) or UPSTREAM
    try:
        reply = httpx.get(url, timeout=10, follow_redirects=True, verify=url.lower().startswith("https"))
    except (httpx.HTTPError, httpx.InvalidURL):
        return Version(own, None, f"{secrets.redact(url)} does not answer")
    if reply.status_code != 200 or not _VERSION.fullmatch(latest := reply.text.strip()):
        return Version(own, None, f"{secrets.redact(url)} gave no version (status {reply.status_code})")
    return Version(own, latest)


class Verdict(BaseModel):
    valid: bool
    said: str
    """The validator's own words."""

    @property
    def reasons(self) -> list[str]:
        dashed = re.findall(r"(?m)^\s+- (.*)", self.said)
        return [] if self.valid else dashed or [self.said.removeprefix("✗ ")]


def validate(folder: Path, submission: Path) -> Verdict:
    done = python(folder, "-m", "benchmark.submit", "--predictions", str(submission), "--dry-run")
    message = secrets.redact((done.stderr if done.returncode else done.stdout).strip())
    if done.returncode and not message.startswith("✗"):
        message = f"✗ the validator exited with {done.returncode}: {processes.output_tail(message, 1)}"
    return Verdict(valid=not done.returncode, said=message)


def verified(folder: Path, digest: str, ids: list[str]) -> tuple[int, Path] | None:
    """Return the scorer's count and its file: a board entry for one of our uploads, or a local scoring."""
    for path in (*sorted(folder.glob("site/results/*.json")), *sorted(folder.glob("results/scored/*.json"))):
        with suppress(OSError, ValueError):
            entry = json.loads(path.read_bytes())
            short, bugs = dig(entry, "submission_id"), dig(entry, "bugs_found")
            ours = dig(entry, "artifact_sha256") == digest or any(short in (id, id[:8]) for id in ids)
            if ours and entry.get("rankable") is True and type(bugs) is int:
                return bugs, path
    return None
