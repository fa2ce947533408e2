"""Make tasks from a repository: find the candidates, build their environments, and check each."""

from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from benchgate.errors import BadInput
from benchgate.mining import checks, copies, docker, history, images, layout, proposal, results, review
from benchgate.mining.candidates import Candidate
from benchgate.mining.folder import TaskFolder
from benchgate.mining.git import Repository, open_repository
from benchgate.mining.instruction import write_instruction
from benchgate.mining.proposal import Proposal, Work
from benchgate.mining.recipes import Overrides
from benchgate.mining.records import EXPLANATIONS, Finding, Image, Outcome, Reason, Rejected, Task
from benchgate.mining.results import MinedTasks
from benchgate.util import processes, userfiles

DEFAULT_CHANGES = 200
DEFAULT_TIMEOUT_SECONDS = 300
_SIZES = {"small": 15, "medium": 80}
"""The most source lines that a change of each size adds and removes."""

type Say = Callable[[str], None]


def mine(
    repository: str | Path,
    output: str | Path = "tasks",
    *,
    image: str | None = None,
    dockerfile: str | Path | None = None,
    test: str | None = None,
    changes: int = DEFAULT_CHANGES,
    timeout: int = DEFAULT_TIMEOUT_SECONDS,
    jobs: int | None = None,
    keep_flagged: bool = False,
    dry_run: bool = False,
    say: Say = lambda text: None,
) -> MinedTasks:
    """Make Harbor tasks in `output` from the newest `changes` of a git repository.

    `say` is given the proposal and the progress. A `dry_run` ends after the proposal, and writes nothing.
    """
    overrides = _read_overrides(image, dockerfile, test)
    if min(changes, timeout, 1 if jobs is None else jobs) < 1:
        raise BadInput("--changes, --timeout and --jobs must each be 1 or more.")
    folder = TaskFolder(Path(output).expanduser().absolute())
    with open_repository(Path(repository).expanduser().absolute()) as source:
        window = history.read_changes(source, changes)
        if dry_run:
            proposed = proposal.propose(source, window, folder, overrides, timeout)
            say(proposal.describe(source, window, proposed))
            return results.collect(source, window, folder, proposed, notes=[])
        cores = docker.count_cores()
        if image:
            overrides = replace(overrides, image_id=docker.pull_if_missing(image))
        with folder.owned():
            proposed = proposal.propose(source, window, folder, overrides, timeout)
            say(proposal.describe(source, window, proposed))
            miner = _Miner(source, folder, timeout, say)
            miner.run(proposed, jobs or cores)
            if keep_flagged:
                folder.keep_flagged()
            mined = results.collect(source, window, folder, proposed, notes=sorted(miner.builder.notes))
            review.write_page(mined)
            return mined


def _read_overrides(image: str | None, dockerfile: str | Path | None, test: str | None) -> Overrides:
    if image and dockerfile:
        raise BadInput("Give --image or --dockerfile, not both.")
    text = userfiles.read_text(Path(dockerfile).expanduser(), limit=1 << 20) if dockerfile else None
    for option, value in {"--image": image, "--dockerfile": text, "--test": test}.items():
        if value is not None and not value.strip():
            raise BadInput(f"{option} is empty.")
    image_id = docker.image_id(image) if image else None
    return Overrides(image=image, image_id=image_id or "", dockerfile=text, test=test)


@dataclass
class _Checked:
    """A change whose checks are over. Its task still lacks a name."""

    work: Work
    evidence: checks.Evidence
    rejection: Finding | None = None
    image: str = ""
    task_files: dict[str, bytes] = field(default_factory=dict)


class _Miner:
    """Workers build and check. Only the calling thread writes the tasks."""

    def __init__(self, repository: Repository, folder: TaskFolder, timeout: int, say: Say) -> None:
        self.repository = repository
        self.folder = folder
        self.timeout = timeout
        self.say = say
        self.containers = docker.Containers(folder.path)
        self.builder = images.Builder(repository, self.containers, folder.logs, say)

    def run(self, proposed: Proposal, jobs: int) -> None:
        self.containers.remove_all()
        pool = ThreadPoolExecutor(jobs)
        try:
            self._restore_images()
            self._check_all(pool, proposed)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            self.containers.close()
            pool.shutdown()
        self._drop_flaky_tests(proposed.work)
        self._remove_unused_images()

    def _check_all(self, pool: ThreadPoolExecutor, proposed: Proposal) -> None:
        building = {pool.submit(self._prepare, group) for group in proposed.groups}
        checking: set[Future[_Checked]] = set()
        finished = 0
        while building or checking:
            pending: list[Future[Any]] = [*building, *checking]
            wait(pending, return_when=FIRST_COMPLETED)
            for built in [future for future in building if future.done()]:
                building.remove(built)
                checking |= {pool.submit(self._check, work, image) for work, image in built.result()}
            for checked in [future for future in checking if future.done()]:
                checking.remove(checked)
                finished += 1
                self.say(f"[{finished}/{len(proposed.work)}] {_in_words(self._record(checked.result()))}")

    def _restore_images(self) -> None:
        """Build the tasks' images that Docker lacks, as after a clean-up or on another machine."""
        tasks = [outcome.task for outcome in self.folder.outcomes.values() if outcome.task]
        used = {task.image for task in tasks if self.folder.locate(task.name)}
        for tag in sorted(used & self.folder.images.keys()):
            try:
                self.builder.ensure(self.folder.images[tag], self.folder.images)
            except Rejected as failure:
                why = failure.finding.detail
                self.builder.notes.add(f"The tasks' image {tag} cannot be built again: {why}")

    def _prepare(self, group: list[Work], *, may_split: bool = True) -> list[tuple[Work, Image | Finding]]:
        """Build the images of changes that share an environment, and search them for the answers."""
        candidates = [work.candidate for work in group]
        known = dict(self.folder.images)
        placed = images.place(self.repository, group[0].recipe.environment, candidates, known)
        by_first_image: defaultdict[str, list[Candidate]] = defaultdict(list)
        rejections: dict[str, Finding] = {}
        try:
            for candidate in candidates:
                image = placed[candidate.change.commit]
                self.builder.ensure(image, known)
                while image.layered_on:
                    self.folder.add_image(image)
                    image = known[image.layered_on]
                self.folder.add_image(image)
                by_first_image[image.tag].append(candidate)
            for tag, sharing in by_first_image.items():
                for commit, path in copies.find_answers(self.containers, tag, sharing).items():
                    rejections[commit] = Finding(reason=Reason.ANSWER_IN_IMAGE, detail=path)
        except Rejected as failure:
            first = candidates[0]
            if may_split and group[1:] and first.start != first.change.parents[0]:
                # The oldest change's new manifests may name files that only it brings.
                return [(group[0], failure.finding), *self._prepare(group[1:], may_split=False)]
            return [(work, failure.finding) for work in group]
        return [(work, rejections.get(work.commit) or placed[work.commit]) for work in group]

    def _check(self, work: Work, image: Image | Finding) -> _Checked:
        evidence = checks.Evidence()
        if isinstance(image, Finding):
            return _Checked(work, evidence, rejection=image)
        task_files = layout.files_to_check(self.repository, work.candidate, work.recipe, image)
        try:
            checks.check(self.containers, image.tag, task_files, self.timeout, evidence)
        except Rejected as rejection:
            return _Checked(work, evidence, rejection=rejection.finding)
        return _Checked(work, evidence, image=image.tag, task_files=task_files)

    def _record(self, checked: _Checked) -> Outcome:
        candidate = checked.work.candidate
        evidence = checked.evidence
        outcome = Outcome(
            commit=candidate.change.commit,
            subject=candidate.change.subject,
            rejection=checked.rejection,
            fingerprints=candidate.fingerprints,
            settings=checked.work.settings,
            flaky_tests=sorted(map(_printable, evidence.flaky)),
            test_seconds=evidence.seconds,
        )
        task_files = checked.task_files
        if not checked.rejection:
            command = checked.work.recipe.public_command
            instruction = write_instruction(self.repository, candidate, command, evidence.before[0].errors)
            deciding = checks.deciding_tests(candidate, evidence)
            outcome.task = Task(
                name=self.folder.new_name(candidate.change, instruction.title),
                category=instruction.category,
                size=next((size for size, most in _SIZES.items() if candidate.source_lines <= most), "large"),
                source_lines=candidate.source_lines,
                fail_to_pass=list(map(_printable, deciding)),
                pass_to_pass=len(evidence.expected) - len(deciding),
                image=checked.image,
                flags=instruction.flags,
            )
            seconds = evidence.after[0].seconds
            task_files |= layout.remaining_files(outcome.task, instruction.text, evidence.expected, seconds)
        self.folder.add(outcome, task_files)
        return outcome

    def _drop_flaky_tests(self, done: list[Work]) -> None:
        """A test that was flaky for one change may have been lucky for another, so no new task uses it."""
        flaky = {name for outcome in self.folder.outcomes.values() for name in outcome.flaky_tests}
        for work in done:
            outcome = self.folder.outcomes[work.commit]
            if not outcome.task or not flaky:
                continue
            name = outcome.task.name
            if flaky.issuperset(outcome.task.fail_to_pass):
                rejection = Finding(reason=Reason.FLAKY, detail=outcome.task.fail_to_pass[0])
                self.folder.withdraw(name)
                self.folder.add(outcome.model_copy(update={"task": None, "rejection": rejection}), {})
            else:
                self.folder.stop_expecting(name, flaky)

    def _remove_unused_images(self) -> None:
        used = {outcome.task.image for outcome in self.folder.outcomes.values() if outcome.task}
        for image in sorted(self.folder.images.values(), key=lambda image: -image.depth):
            if image.tag in used and image.layered_on:
                used.add(image.layered_on)
        unused = [tag for tag in reversed(self.builder.built) if tag not in used]
        if unused:
            processes.run(["docker", "rmi", *unused])


def _printable(name: str) -> str:
    return name.encode(errors="surrogateescape").decode(errors="replace")


def _in_words(outcome: Outcome) -> str:
    finding = outcome.rejection or next(iter(outcome.task.flags if outcome.task else []), None)
    verdict = EXPLANATIONS[finding.reason] if finding else "kept"
    return f"{outcome.commit[:8]} {outcome.subject[:60]}: {verdict}"
