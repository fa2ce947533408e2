"""Write rollout lines and training rows: audited first, each rollout once, and all or nothing."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import chain
from pathlib import Path

from benchgate.errors import BadInput, GuardStop
from benchgate.mining import privacy
from benchgate.operations import export_audit, sources
from benchgate.results import harbor_jobs
from benchgate.results.outcomes import Study
from benchgate.runs import approval, registry
from benchgate.runs.folder import Run
from benchgate.trajectories import jsonl, records, training, trials, view
from benchgate.trajectories.redaction import run_of
from benchgate.trajectories.rollout import Rollout
from benchgate.util import files
from benchgate.util.files import Json

HOLDOUT, OFFICIAL, REPEATED = "held out", "official benchmark", "already joined"
FLAGGED = "audit finding"
_OPT_INS = {HOLDOUT: " --include-holdout keeps them.", OFFICIAL: " --include-official keeps them."}


@dataclass(frozen=True)
class Choices:
    holdout: Sequence[str] = ()
    """Globs for tasks that are held out, besides those that their source marks."""
    include_holdout: bool = False
    include_official: bool = False
    least_reward: float = 0
    secrets: Sequence[str] = ()
    sft_format: training.Format = "openai"
    include_private: bool = False


@dataclass
class Tally:
    read: int = 0
    rollouts: int = 0
    rows: int = 0
    with_gaps: int = 0
    simulated: int = 0
    left_out: Counter[str] = field(default_factory=Counter)
    untrainable: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)

    def as_json(self) -> Json:
        names = ("read", "left_out", "untrainable", "with_gaps", "simulated", "notes")
        return {name: getattr(self, name) for name in names}

    def remarks(self) -> Iterator[str]:
        for reason, number in self.left_out.items():
            yield f"{number:,} left out: {reason}.{_OPT_INS.get(reason, '')}"
        if self.untrainable:
            yield f"Not for training: {', '.join(f'{why} ({n:,})' for why, n in self.untrainable.items())}."
        if self.with_gaps:
            yield f"{self.with_gaps:,} with part or all of the transcript missing; `provenance.gap` says why."
        if self.simulated:
            yield f"{self.simulated:,} from simulated models."
        yield from self.notes


def locate(name: str) -> Path:
    path = registry.locate(name)
    if not path.exists() and ("/" in name or "." in name):
        raise BadInput(f"{path} does not exist.")
    return path.resolve() if path.exists() else registry.find(name).folder


def write(origins: list[Path], choices: Choices, *, rollouts: Path | None, sft: Path | None) -> Tally:
    """Write the rollouts and the training rows. A file that would be empty is not written."""
    for target in filter(None, (rollouts, sft)):
        if os.path.lexists(target) or any(map(target.resolve().is_relative_to, origins)):
            raise BadInput(f"{target} already exists, or is inside a source. Name another with --output.")
    origins, tally = [origin.resolve() for origin in origins], Tally()  # as a study's links are
    with ExitStack() as stack:
        for folder in {run.folder for o in origins if (run := run_of(o) or Run(o)).exists}:
            stack.enter_context(Run(folder).owned())  # so that nothing changes after its audit
        audited = _audited(origins, choices, tally)
        add_line, add_row = (
            target and stack.enter_context(jsonl.writing(target)) for target in (rollouts, sft)
        )
        for line in _admitted(audited, choices, tally):
            tally.rollouts += 1
            tally.with_gaps += bool(line.provenance.gap)
            tally.simulated += bool(getattr(line.provenance, "simulated", False))
            if add_line:
                add_line(line.as_json())
            if not add_row:
                continue
            holdout, least, form = choices.include_holdout, choices.least_reward, choices.sft_format
            if reason := training.why_untrainable(line, holdout=holdout, least_reward=least, form=form):
                tally.untrainable[reason] += 1
            else:
                tally.rows += 1
                add_row(training.row(line, form))
    return tally


def _to_search(origins: list[Path], studies: list[tuple[Path, Study | None]]) -> tuple[list[Path], set[Path]]:
    """Return the sources with the jobs that their runs borrow, and the folders of all their trials."""
    searched, folders = list(origins), set[Path]()
    for origin, study in studies:
        outcomes = (outcome for arm in (study.arms if study else []) for outcome in view.every(arm.outcomes))
        own = {Path(outcome.link) for outcome in outcomes if outcome.link}
        folders |= own
        if Run(origin).exists:
            jobs = {folder.parent for folder in own}
            searched += sorted(job for job in jobs if job.is_dir() and not job.is_relative_to(origin))
    return list(dict.fromkeys(searched)), folders


def _audited(origins: list[Path], choices: Choices, tally: Tally) -> Iterator[Rollout]:
    """Return the sources' lines, once they and every job that they borrow have been audited."""
    imported = [origin for origin in origins if not origin.is_dir()]
    if others := [origin for origin in imported if origin.suffix.lower() not in (".jsonl", ".ndjson")]:
        raise BadInput(f"{others[0]} is not a run, a Harbor job or a .jsonl file of rollouts.")
    studies = [(origin, _study(origin, tally)) for origin in origins if origin.is_dir()]
    searched, folders = _to_search(origins, studies)
    privacy.refuse_unless_asked(privacy.private_trials(folders), include_private=choices.include_private)
    flagged = export_audit.audited(searched, folders, choices.secrets)
    streams = [_lines_of(origin, study, flagged) for origin, study in studies]
    lines = chain(*streams, records.read(imported, flagged.lines))
    if not flagged.described:
        return lines
    if not (first := next(lines, None)):
        raise GuardStop(f"The audit leaves nothing to export:{flagged.described}")
    if flagged:
        tally.left_out[FLAGGED] = len(flagged)
    tally.notes.append(f"The audit found:{flagged.described}")
    return chain([first], lines)


def _study(origin: Path, tally: Tally) -> Study | None:
    """Read a source's study, or return None for a matrix run, whose lines come from its shots."""
    run = Run(origin)
    workload = approval.latest_plan(run).workload if run.exists else "harbor"
    if workload == "matrix":
        return None
    if workload != "harbor":
        raise BadInput(f"Run {run.id} is of the workload `{workload}`, which leaves no rollouts.")
    study = sources.read(str(origin))
    if not run.exists and not harbor_jobs.is_job(origin):
        raise BadInput(f"{origin} holds rewards, but no trajectories.")
    if any(arm.unfinished or arm.damaged for arm in study.arms):
        tally.notes.append(f"{origin.name} has unfinished or damaged trials, which give no line.")
    return study


def _lines_of(origin: Path, study: Study | None, flagged: export_audit.Flagged) -> Iterator[Rollout]:
    if study:
        return trials.of_study(study, job=None if Run(origin).exists else origin, without=flagged.folders)
    from benchgate.matrix import shots as matrix_shots

    return matrix_shots.of_run(Run(origin), flagged.matrix_trials)


def _admitted(lines: Iterator[Rollout], choices: Choices, tally: Tally) -> Iterator[Rollout]:
    contents: dict[str, str] = {}
    unused = set(choices.holdout)
    for line in lines:
        tally.read += 1
        name = line.task.instance_id
        if globs := [glob for glob in choices.holdout if _fits(name, glob)]:
            line.task.split = "canary" if line.task.split == "canary" else "holdout"
            unused -= set(globs)
        text = [message.as_json(marked=True) for message in line.messages]
        content = files.digest([name, line.task.split, line.is_official, line.outcome.reward, text])
        if line.rollout_id in contents:
            if contents[line.rollout_id] != content:
                raise BadInput(
                    f"Two different rollouts have the id `{line.rollout_id}`. Nothing was written."
                )
            tally.left_out[REPEATED] += 1
            continue
        contents[line.rollout_id] = content
        if line.task.split in ("holdout", "canary") and not choices.include_holdout:
            tally.left_out[HOLDOUT] += 1
        elif line.is_official and not choices.include_official:
            tally.left_out[OFFICIAL] += 1
        else:
            yield line
    if unused:
        raise BadInput(f"--holdout `{min(unused)}` matches no task, so nothing was written.")


def _fits(task: str, glob: str) -> bool:
    return fnmatchcase(task, glob) or fnmatchcase(task.rpartition("/")[2], glob)
