"""What mining has made, why it left out the rest, and what so many tasks are good for."""

from collections import Counter
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from benchgate.harbor.jobconfig import DEFAULT_CONCURRENCY
from benchgate.mining.folder import TaskFolder
from benchgate.mining.git import Repository
from benchgate.mining.history import Change
from benchgate.mining.proposal import Proposal
from benchgate.mining.records import EXPLANATIONS, Finding, Reason, Task
from benchgate.results import allocation
from benchgate.results.stopping_rule import StoppingRule, step_of_a_run
from benchgate.util.files import Json
from benchgate.util.markup import count, some

ASSUMED_TRIAL_USD = 1
_MARGINS = (5, 10, 15, 20, 30, 50)
_MOST_ATTEMPTS = 30
"""At each task, for a margin to be worth offering."""
_GOOD_SHARE = 0.05
"""A yield is poor below this share of the changes, or if most of the candidates are lost."""
_REMEDIES = {
    Reason.NO_TESTS: "Few changes come with tests. Look further back with --changes.",
    Reason.NO_SOURCE: "Few changes touch both source and tests. Look further back with --changes.",
    Reason.TOO_LARGE: "Most changes are too large. Look further back with --changes.",
    Reason.NO_TEST_COMMAND: "Give the environment as --image or --dockerfile, and the command as --test.",
    Reason.BUILD_FAILED: "The environment does not build. Give one that does as --image or --dockerfile.",
    Reason.SANDBOX_FAILED: "Docker could not run the checks. Run this again once it can.",
    Reason.ANSWER_IN_IMAGE: "The image has a copy of the project. Give one that has only its dependencies.",
    Reason.NO_RESULTS: "The test command must report each test, as JUnit XML or TAP for example. See --test.",
    Reason.FAILS_AFTER: "The tests need something that the sandbox lacks, such as a package or a service. "
    "Add it with --dockerfile, or change --test.",
    Reason.PASSES_BEFORE: "The new tests pass without their changes, are skipped, or are not run.",
    Reason.TIMEOUT: "The tests take too long. Raise --timeout, or run fewer with --test.",
    Reason.FLAKY: "The tests do not give the same result twice.",
    Reason.THIN: "The commit messages say too little. Write the flagged tasks' instructions yourself.",
    Reason.GIVES_FIX_AWAY: "The commit messages describe the fixes. Edit the flagged tasks' instructions.",
    Reason.UNSTATED_STRING: "The tests check exact messages. State them in the flagged tasks' instructions.",
}
_NOT_TRIED = (Reason.NO_TESTS, Reason.NO_SOURCE)


class MinedTask(Task):
    commit: str
    subject: str
    path: Path


@dataclass(frozen=True)
class LeftOut:
    commit: str
    subject: str
    reason: Reason
    detail: str


@dataclass(frozen=True)
class Margin:
    points: int
    trials: int
    """The mean number of trials, of both routes, after which two equal routes are settled."""


@dataclass(frozen=True)
class MinedTasks:
    repository: str
    output: Path
    review: Path
    changes: int
    tasks: list[MinedTask]
    flagged: list[MinedTask]
    """Valid, but left out as unfair. They are also among `left_out`."""
    left_out: list[LeftOut]
    notes: list[str]

    @property
    def margins(self) -> list[Margin]:
        """The two narrowest round margins that the tasks can settle."""
        tasks = len(self.tasks)
        if tasks < 2:
            return []
        once = np.ones((2, tasks), dtype=int)
        margins = []
        for points in _MARGINS:
            rule = StoppingRule(points / 100, step=step_of_a_run(points / 100, DEFAULT_CONCURRENCY))
            later = allocation.forecast_quality(rule, once.astype(float), once)
            if later.mean <= _MOST_ATTEMPTS * once.size:
                margins.append(Margin(points, round(once.size + later.mean)))
        return margins[:2]

    @property
    def likeliest_cause(self) -> str | None:
        """Explain a poor yield."""
        lost = [change for change in self.left_out if change.reason in _REMEDIES]
        tried = [change for change in lost if change.reason not in _NOT_TRIED]
        if not lost or len(self.tasks) >= max(_GOOD_SHARE * self.changes, len(tried)):
            return None
        suspects = lost
        if tried and (not self.tasks or len(tried) > max(len(self.tasks), _GOOD_SHARE * self.changes)):
            suspects = tried
        reason = Counter(change.reason for change in suspects).most_common(1)[0][0]
        details = Counter(change.detail for change in tried if change.reason is reason and change.detail)
        return _REMEDIES[reason] + "".join(f" For example: {detail}" for detail, _ in details.most_common(1))

    def as_json(self) -> Json:
        return {
            "output": str(self.output),
            "review": str(self.review),
            "changes": self.changes,
            "tasks": [task.model_dump(mode="json", exclude={"image"}) for task in self.tasks],
            "flagged": [task.model_dump(mode="json", exclude={"image"}) for task in self.flagged],
            "left_out": list(map(asdict, self.left_out)),
            "margins": list(map(asdict, self.margins)),
            "likeliest_cause": self.likeliest_cause,
            "notes": self.notes,
        }

    def describe(self) -> str:
        lines = [f"Kept {count(len(self.tasks), 'task')} in {self.output}."]
        if self.tasks:
            lines.append(f"  {_tally([task.category for task in self.tasks])}")
            lines.append(f"  {_tally([task.size for task in self.tasks])}")
        if self.left_out:
            lines.append(f"Left out {len(self.left_out):,} of {count(self.changes, 'change')}:")
            reasons = Counter(change.reason for change in self.left_out)
            lines += [f"{number:6,}  {EXPLANATIONS[reason]}" for reason, number in reasons.most_common()]
        if self.likeliest_cause:
            lines.append(f"The yield is poor. {self.likeliest_cause}")
        lines += self.notes
        for margin in self.margins:
            lines.append(
                f"A margin of {margin.points} points takes about {margin.trials:,} trials to settle "
                f"on these tasks, which is ${margin.trials * ASSUMED_TRIAL_USD:,} "
                f"at ${ASSUMED_TRIAL_USD} a trial."
            )
        if self.tasks and not self.margins:
            lines.append(f"So few tasks cannot settle even a margin of {_MARGINS[-1]} points.")
        return "\n".join([*lines, f"Review them all in {self.review}"])


def _tally(labels: list[str]) -> str:
    return ", ".join(f"{number:,} {label}" for label, number in Counter(labels).most_common())


def collect(
    repository: Repository, changes: list[Change], folder: TaskFolder, proposal: Proposal, notes: list[str]
) -> MinedTasks:
    """Gather the results from the folder as it is now, with the user's removals."""
    present = [
        MinedTask(**dict(outcome.task), commit=outcome.commit, subject=outcome.subject, path=path)
        for outcome in folder.outcomes.values()
        if outcome.task and (path := folder.locate(outcome.task.name))
    ]
    present.sort(key=lambda task: task.name, reverse=True)
    left_out = [
        LeftOut(change.commit, change.subject, finding.reason, finding.detail)
        for change in changes
        if (finding := _why_left_out(folder, proposal, change.commit))
    ]
    if repository.missing_submodules:
        missing = some(sorted(repository.missing_submodules))
        note = f"Tasks lack the submodule {missing}, which is not here: git submodule update --init"
        notes = [*notes, note]
    return MinedTasks(
        repository=repository.name,
        output=folder.path,
        review=folder.review,
        changes=len(changes),
        tasks=[task for task in present if task.path.parent == folder.path],
        flagged=[task for task in present if task.path.parent != folder.path],
        left_out=left_out,
        notes=notes,
    )


def _why_left_out(folder: TaskFolder, proposal: Proposal, commit: str) -> Finding | None:
    outcome = folder.outcomes.get(commit)
    if not outcome or not outcome.task:
        return proposal.screened_out.get(commit) or (outcome.rejection if outcome else None)
    path = folder.locate(outcome.task.name)
    if path and path.parent == folder.path:
        return None
    if path and outcome.task.flags:
        return outcome.task.flags[0]
    return Finding(reason=Reason.REMOVED, detail=outcome.task.name)
