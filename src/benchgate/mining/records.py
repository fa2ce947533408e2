"""What mining keeps on record about each change and each image."""

from enum import StrEnum

from pydantic import BaseModel

from benchgate.util import files


class Reason(StrEnum):
    """Why a change is not among the tasks."""

    FIRST_COMMIT = "first-commit"
    NO_TESTS = "no-tests"
    NO_SOURCE = "no-source"
    BRANCH_SYNC = "branch-sync"
    BACKPORT = "backport"
    REVERT = "revert"
    TOO_LARGE = "too-large"
    NO_TEST_COMMAND = "no-test-command"
    BUILD_FAILED = "build-failed"
    SANDBOX_FAILED = "sandbox-failed"
    ANSWER_IN_IMAGE = "answer-in-image"
    NO_RESULTS = "no-results"
    FAILS_AFTER = "fails-after"
    PASSES_BEFORE = "passes-before"
    TIMEOUT = "timeout"
    FLAKY = "flaky"
    THIN = "thin-instruction"
    GIVES_FIX_AWAY = "gives-fix-away"
    UNSTATED_STRING = "unstated-string"
    REMOVED = "removed"


EXPLANATIONS = {
    Reason.FIRST_COMMIT: "nothing comes before it",
    Reason.NO_TESTS: "it changes no test",
    Reason.NO_SOURCE: "it changes no source",
    Reason.BRANCH_SYNC: "it syncs two branches",
    Reason.BACKPORT: "it is a backport, or repeats another change",
    Reason.REVERT: "it reverts another change",
    Reason.TOO_LARGE: "it is too large for one task",
    Reason.NO_TEST_COMMAND: "no command is known for its tests",
    Reason.BUILD_FAILED: "its environment did not build",
    Reason.SANDBOX_FAILED: "its sandbox broke",
    Reason.ANSWER_IN_IMAGE: "the image holds its answer",
    Reason.NO_RESULTS: "the command reported no single test",
    Reason.FAILS_AFTER: "its tests fail even with the change",
    Reason.PASSES_BEFORE: "its tests pass without the change",
    Reason.TIMEOUT: "its tests timed out",
    Reason.FLAKY: "its tests are flaky",
    Reason.THIN: "flagged: its instruction is too thin",
    Reason.GIVES_FIX_AWAY: "flagged: its instruction gives the fix away",
    Reason.UNSTATED_STRING: "flagged: its tests demand a string that is never stated",
    Reason.REMOVED: "you removed its task",
}


class Finding(BaseModel):
    reason: Reason
    detail: str = ""


class Rejected(Exception):
    """The change makes no task."""

    def __init__(self, reason: Reason, detail: str = "") -> None:
        super().__init__(reason, detail)
        self.finding = Finding(reason=reason, detail=detail)


class Environment(BaseModel):
    """How to make an image in which a project's tests run. Changes whose environments are equal share one."""

    base: str = ""
    dockerfile: str = ""
    tools: str | None = None
    """Commands that do not depend on the project, so that one layer serves all its environments."""
    setup: str = ""
    """Commands that run in the project's folder, with a network. `$BEFORE` is the newest day to install."""
    inputs: dict[str, str] = {}
    """Files for `setup`, which finds them in `$INPUTS`."""
    variables: dict[str, str] = {}
    depends_on: str = ""
    """A digest of what else decides the result, such as a lock file or the year."""

    @property
    def key(self) -> str:
        return files.digest(self.model_dump())


class Image(BaseModel):
    """An environment with the repository's files as they were at one commit."""

    tag: str
    environment: Environment
    before: str
    commit: str
    manifests_from: str
    tree: str
    layered_on: str | None = None
    """The image that this one only brings up to a later commit."""
    depth: int = 0


class Task(BaseModel):
    name: str
    category: str
    size: str
    source_lines: int
    fail_to_pass: list[str]
    pass_to_pass: int
    image: str
    flags: list[Finding]


class Outcome(BaseModel):
    """What became of a change: a task, or a rejection."""

    commit: str
    subject: str
    task: Task | None = None
    rejection: Finding | None = None
    fingerprints: list[str] = []
    settings: str = ""
    """A digest of how it was tried. A rejected change is tried again under other settings."""
    flaky_tests: list[str] = []
    test_seconds: float = 0
