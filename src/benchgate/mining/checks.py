"""Run a change's tests with it and without it, several times, in a sandbox that has no network."""

import io
import re
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field

from benchgate.mining import docker, scripts
from benchgate.mining.candidates import Candidate
from benchgate.mining.docker import Container, Containers, Files
from benchgate.mining.records import Reason, Rejected
from benchgate.util import processes

REPEATS = 3
CONTROL_TEST = "test_control_must_fail"
_LEAST_SECONDS = 20
_SLOWDOWN = 10
"""Without the change, the tests may take this many times as long."""
_SOLUTION = "/solution/solution.patch"
_NO_SOLUTION = "/dev/null"
_ERROR = re.compile(
    r"\b\w*(Error|Exception)\b:.*|\berror(\[\w+\])?:.*|.*(command not found|No module named).*"
)


@dataclass(frozen=True)
class TestRun:
    passed: frozenset[str]
    failed: frozenset[str]
    errors: list[str]
    """The lines of its output that may say what went wrong."""
    seconds: float


@dataclass
class Evidence:
    """The runs of one change. It is kept even if the change is rejected."""

    before: list[TestRun] = field(default_factory=list)
    after: list[TestRun] = field(default_factory=list)

    @property
    def seconds(self) -> float:
        return sum(run.seconds for run in (*self.before, *self.after))

    @property
    def flaky(self) -> set[str]:
        sides = (self.before, self.after)
        return {name for runs in sides for run in runs[1:] for name in run.passed ^ runs[0].passed}

    @property
    def expected(self) -> set[str]:
        """The tests that a solution must pass. If one case of a test is flaky, the others were only lucky."""
        unreliable = set(map(_without_case, self.flaky))
        return {name for name in self.after[0].passed if _without_case(name) not in unreliable}

    @property
    def fail_to_pass(self) -> set[str]:
        return self.expected - self.before[0].passed


def _without_case(name: str) -> str:
    return re.sub(r"(?<=\w)\[.*\]$", "", name)


def check(containers: Containers, image: str, task_files: Files, seconds: float, evidence: Evidence) -> None:
    """Add the runs to `evidence`. Raises `Rejected` unless some test always fails before and passes after."""
    archive = io.BytesIO()
    docker.write_tar(archive, task_files)
    size = str(archive.tell())
    at_most = (2 * REPEATS + 2) * seconds + 600
    with containers.start(image, scripts.read("check.sh"), [size], seconds=at_most) as container:
        _ask(container, archive.getvalue())
        _lay_out(container, _SOLUTION)
        evidence.after.append(_run_tests(container, seconds, seed=1))
        _require_results(evidence.after[0])
        limit = min(seconds, max(_LEAST_SECONDS, _SLOWDOWN * evidence.after[0].seconds))
        _lay_out(container, _NO_SOLUTION)
        for seed in range(1, REPEATS + 1):
            evidence.before.append(_run_tests(container, limit, seed))
            _require_difference(evidence)
        _lay_out(container, _SOLUTION)
        for seed in range(2, REPEATS + 1):
            evidence.after.append(_run_tests(container, limit, seed))
            _require_difference(evidence)


def _ask(container: Container, request: bytes) -> tuple[bool, list[str]]:
    """Send a request, and return whether it succeeded and the lines of its answer."""
    with suppress(BrokenPipeError):  # its output says why
        container.input.write(request)
        container.input.flush()
    lines: list[str] = []
    for raw in container.output:
        line = raw.decode(errors="surrogateescape").removesuffix("\n")
        if re.fullmatch(r"end \d+", line):
            return line == "end 0", lines
        lines.append(line)
    raise Rejected(Reason.SANDBOX_FAILED, processes.output_tail("\n".join(lines)))


def _lay_out(container: Container, patch: str) -> None:
    succeeded, lines = _ask(container, f"lay_out {patch}\n".encode())
    if not succeeded:
        raise Rejected(Reason.SANDBOX_FAILED, processes.output_tail("\n".join(lines)))


def _run_tests(container: Container, seconds: float, seed: int) -> TestRun:
    began = time.monotonic()
    ended, lines = _ask(container, f"run_tests {seconds:.0f} {seed}\n".encode())
    if not ended:
        raise Rejected(Reason.TIMEOUT, f"they were killed after {time.monotonic() - began:.0f} s")

    def marked(word: str) -> list[str]:
        return [line.removeprefix(word) for line in lines if line.startswith(word)]

    failed = frozenset(name for name in marked("fail ") if CONTROL_TEST not in name)
    errors = [line for line in marked("log ") if CONTROL_TEST not in line]
    return TestRun(frozenset(marked("pass ")), failed, errors, time.monotonic() - began)


def _likeliest_error(run: TestRun) -> str:
    found = Counter(match[0] for match in map(_ERROR.search, run.errors) if match)
    text = found.most_common(1)[0][0] if found else processes.output_tail("\n".join(run.errors))
    return text.encode(errors="replace").decode()


def _require_results(run: TestRun) -> None:
    if any(CONTROL_TEST in name for name in run.passed):
        raise Rejected(Reason.NO_RESULTS, "a test that must fail was reported to pass")
    if run.passed:
        return
    is_failure = run.failed or any(map(_ERROR.search, run.errors))
    raise Rejected(Reason.FAILS_AFTER if is_failure else Reason.NO_RESULTS, _likeliest_error(run))


def _require_difference(evidence: Evidence) -> None:
    if evidence.fail_to_pass:
        return
    if evidence.flaky:
        raise Rejected(Reason.FLAKY, min(evidence.flaky))
    if evidence.after[0].failed:
        raise Rejected(Reason.FAILS_AFTER, _likeliest_error(evidence.after[0]))
    raise Rejected(Reason.PASSES_BEFORE)


def deciding_tests(candidate: Candidate, evidence: Evidence) -> list[str]:
    """Return the tests that the change made pass.

    One missing name stops a whole file from loading, so a test that did not run counts only if it is new.
    """
    added = "\n".join(line for test in candidate.tests for line in test.added)
    deciding = [
        name
        for name in evidence.fail_to_pass
        if name in evidence.before[0].failed
        or re.split(r"\.|::", re.split(r"[\[/(]", name)[0])[-1].strip() in added
    ]
    return sorted(deciding or evidence.fail_to_pass)
