"""Write rollout lines and training rows: audited first, each rollout once, and all or nothing."""

import json
import os
import uuid
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import IO

from benchgate import approval, files, runs
from benchgate.analysis import harborjobs, sources
from benchgate.errors import BadInput, GuardStop
from benchgate.files import Json
from benchgate.publishing import audit, upload
from benchgate.runs import Run
from benchgate.trajectories import records, rollout, trials, view
from benchgate.trajectories.redaction import run_of
from benchgate.trajectories.rollout import Rollout

HOLDOUT, OFFICIAL, REPEATED = "held out", "official benchmark", "already joined"
_OPT_INS = {HOLDOUT: " --include-holdout keeps them.", OFFICIAL: " --include-official keeps them."}
_LINE_BREAKS = "\x85\u2028\u2029"
"""Legal in JSON, but some readers split lines at them."""


@dataclass(frozen=True)
class Choices:
    holdout: Sequence[str] = ()
    """Globs for tasks that are held out, besides those that their source marks."""
    include_holdout: bool = False
    include_official: bool = False
    least_reward: float = 0
    secrets: Sequence[str] = ()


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
    path = Path(name).expanduser()
    if not path.exists() and ("/" in name or "." in name):
        raise BadInput(f"{path} does not exist.")
    return path.resolve() if path.exists() else runs.find(name).folder


def write(origins: list[Path], choices: Choices, *, rollouts: Path | None, sft: Path | None) -> Tally:
    """A file that would be empty is not written."""
    for target in filter(None, (rollouts, sft)):
        if os.path.lexists(target) or any(map(target.resolve().is_relative_to, origins)):
            raise BadInput(f"{target} already exists, or is inside a source. Name another with --output.")
    tally = Tally()
    with ExitStack() as stack:
        for folder in {run.folder for o in origins if (run := run_of(o) or Run(o)).exists}:
            stack.enter_context(Run(folder).owned())  # so that nothing changes after its audit
        streams = _audited(origins, choices, tally)
        lines, rows = (target and stack.enter_context(_whole(target)) for target in (rollouts, sft))
        for line in _admitted(streams, choices, tally):
            tally.rollouts += 1
            tally.with_gaps += bool(line.provenance.gap)
            tally.simulated += bool(getattr(line.provenance, "simulated", False))
            if lines:
                _put(lines, line.as_json())
            if not rows:
                continue
            holdout, least = choices.include_holdout, choices.least_reward
            if reason := rollout.why_untrainable(line, holdout=holdout, least_reward=least):
                tally.untrainable[reason] += 1
            else:
                tally.rows += 1
                _put(rows, rollout.training_row(line))
    return tally


def _audited(origins: list[Path], choices: Choices, tally: Tally) -> list[Iterator[Rollout]]:
    """Each source's lines, once it and every job that it borrows have passed the audit."""
    imported = [origin for origin in origins if not origin.is_dir()]
    streams, searched = [], list(origins)
    for origin in origins:
        if origin in imported:
            if origin.suffix.lower() not in (".jsonl", ".ndjson"):
                raise BadInput(f"{origin} is not a run, a Harbor job or a .jsonl file of rollouts.")
            continue
        run = Run(origin)
        workload = approval.latest_plan(run).workload if run.exists else "harbor"
        if workload == "matrix":
            from benchgate.trajectories import shots

            streams.append(shots.of_run(run))
            continue
        if workload != "harbor":
            raise BadInput(f"Run {run.id} is of the workload `{workload}`, which leaves no rollouts.")
        study = sources.read(str(origin))
        if not run.exists and not harborjobs.is_job(origin):
            raise BadInput(f"{origin} holds rewards, but no trajectories.")
        if run.exists:
            outcomes = (outcome for arm in study.arms for outcome in view.every(arm.outcomes))
            jobs = {Path(outcome.link).parent for outcome in outcomes if outcome.link}
            searched += sorted(job for job in jobs if job.is_dir() and not job.is_relative_to(origin))
        if any(arm.unfinished or arm.damaged for arm in study.arms):
            tally.notes.append(f"{origin.name} has unfinished or damaged trials, which give no line.")
        streams.append(trials.of_study(study, job=None if run.exists else origin))
    for place in dict.fromkeys(searched):
        found = audit.audit(place, extra_secrets=list(choices.secrets))
        if found.blocking:
            raise GuardStop(f"The audit of {place} blocks this export:{upload.describe(found.blocking)}")
        tally.notes += [
            f"The secret at {name} cannot be read here, so only patterns could find it."
            for name in found.unchecked
        ]
    return [*streams, records.read(imported)]


def _admitted(streams: list[Iterator[Rollout]], choices: Choices, tally: Tally) -> Iterator[Rollout]:
    contents: dict[str, str] = {}
    unused = set(choices.holdout)
    for line in (line for stream in streams for line in stream):
        tally.read += 1
        name = line.task.instance_id
        if globs := [glob for glob in choices.holdout if _fits(name, glob)]:
            line.task.split = "canary" if line.task.split == "canary" else "holdout"
            unused -= set(globs)
        said = [message.as_json(marked=True) for message in line.messages]
        content = files.digest([name, line.task.split, line.is_official, line.outcome.reward, said])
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


def _put(file: IO[str], row: Json) -> None:
    text = json.dumps(row, ensure_ascii=False)
    for character in _LINE_BREAKS:
        text = text.replace(character, f"\\u{ord(character):04x}")
    file.write(text + "\n")


@contextmanager
def _whole(target: Path) -> Iterator[IO[str]]:
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{target.name}.{uuid.uuid4().hex}")
    try:
        with draft.open("w", encoding="utf-8", errors="replace", newline="") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if draft.stat().st_size:
            draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
