"""Read a Harbor trial's trajectory, in the Agent Trajectory Interchange Format (ATIF).

An agent can write to the folder that holds these files, so no link or reference leads out of the trial.
What cannot be read becomes a gap, never an error.
"""

import os
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, FailFast, ValidationError

from benchgate.trajectories import replies
from benchgate.trajectories.steps import OrEmpty, Step, text_of
from benchgate.util import files
from benchgate.util.files import Json
from benchgate.util.trees import dig, dotted

MAX_BYTES = files.MAX_JSON_BYTES
"""For one file."""
MAX_FILES = 300
_FIRST = "agent/trajectory.json"


class _Agent(BaseModel):
    name: str | None = None
    model_name: str | None = None
    tool_definitions: list[Json] | None = None


class _Document(BaseModel):
    trajectory_id: str | None = None
    agent: _Agent = _Agent()
    steps: Annotated[list[Step], FailFast()]
    continued_trajectory_ref: str | None = None
    subagent_trajectories: Annotated[list["_Document"], OrEmpty] = []


@dataclass
class Trajectory:
    """One agent's steps in order, over all the files that hold them."""

    steps: list[Step] = field(default_factory=list)
    tools: list[Json] = field(default_factory=list)
    subagents: dict[str, "Trajectory"] = field(default_factory=dict)
    gaps: list[str] = field(default_factory=list)
    """What is missing, in sentences."""

    @property
    def own_steps(self) -> list[Step]:
        """What the agent itself said and did, without prompts or what it copied from an earlier context."""
        return [step for step in self.steps if step.source == "agent" and not step.is_copied_context]

    @property
    def was_compacted(self) -> bool:
        return any(dig(step.extra, "context_management", "type") == "compaction" for step in self.steps)


def read(trial: Path) -> Trajectory:
    """Read a trial's trajectory.

    This follows continuations and subagents, and a multi-step task's steps in the order in which they ran.
    """
    whole, seen = Trajectory(), set[str]()
    for part in parts(trial):
        _follow(trial, part / _FIRST, whole, seen)
    if not whole.steps and not whole.gaps:
        whole.gaps.append("The trajectory has no steps.")
    return whole


def exists(trial: Path) -> bool:
    return any(os.path.lexists(part / _FIRST) for part in parts(trial))


def result_of(trial: Path) -> Json:
    """Return the trial's result.json, or nothing."""
    try:
        result = files.parse(files.read_limited(trial / "result.json"))
    except (OSError, ValueError):
        return {}
    return result if isinstance(result, dict) else {}


def is_inside(trial: Path, path: Path) -> bool:
    """Say whether `path` is a plain file of this trial."""
    try:
        return path.is_file() and Path(os.path.realpath(path)).is_relative_to(os.path.realpath(trial))
    except OSError:
        return False


def parts(trial: Path) -> list[Path]:
    """Return the folders that hold an agent/ and a verifier/: the trial's own, or one for each step."""
    if not (folders := sorted(trial.glob("steps/*/"))):
        return [trial]
    ran = result_of(trial).get("step_results")
    order: list[Any] = [dig(step, "step_name") for step in ran] if isinstance(ran, list) else []
    return sorted(folders, key=lambda path: order.index(path.name) if path.name in order else len(order))


def _follow(trial: Path, path: Path | None, into: Trajectory, seen: set[str]) -> None:
    while path:
        name = os.path.relpath(path, trial)
        if name in seen:
            into.gaps.append(f"The trajectory leads back to {name}.")
            return
        if len(seen) >= MAX_FILES:
            into.gaps.append(f"The trajectory is in more files than the limit of {MAX_FILES}.")
            return
        seen.add(name)
        document = _load(trial, path)
        if isinstance(document, str):
            into.gaps.append(f"{name} {document}.")
            return
        _add(trial, name, document, into, seen)
        following = document.continued_trajectory_ref
        path = path.parent / following if following else None


def _load(trial: Path, path: Path) -> _Document | str:
    """Return the document, or why there is none."""
    try:
        if not os.path.lexists(path):
            return "is not there"
        if not is_inside(trial, path):
            return "is not a plain file inside the trial's folder, and was not read"
        if path.stat().st_size > MAX_BYTES:
            return f"is larger than the limit of {MAX_BYTES:,} bytes"
        return _Document.model_validate(files.parse(files.read_limited(path)))
    except ValidationError as error:
        first = error.errors()[0]
        return f"is not an ATIF trajectory ({dotted(first['loc']) or 'its top level'}: {first['msg']})"
    except OSError as error:
        return f"cannot be read ({error.strerror})"
    except ValueError as error:
        return f"is not JSON ({error})"


def _add(trial: Path, name: str, document: _Document, into: Trajectory, seen: set[str]) -> None:
    # An agent that resumes its session for a task's next step writes the earlier steps out again.
    earlier = {(step.timestamp, step.source, text_of(step.message)) for step in into.steps if step.timestamp}
    sidechains = defaultdict(list)
    references = [ref for step in document.steps for r in step.results for ref in r.subagent_trajectory_ref]
    for step in replies.whole(document.steps, document.agent.name):
        if earlier and (step.timestamp, step.source, text_of(step.message)) in earlier:
            step.is_copied_context = True
        step.file, step.model_name = name, step.model_name or document.agent.model_name
        if step.sidechain:
            sidechains[f"{name}#{step.sidechain}"].append(step)
        else:
            into.steps.append(step)
    into.tools += [tool for tool in document.agent.tool_definitions or [] if tool not in into.tools]
    into.subagents |= {key: Trajectory(steps) for key, steps in sidechains.items()}
    for number, embedded in enumerate(document.subagent_trajectories, 1):
        into.subagents[f"{name}#{embedded.trajectory_id or number}"] = subagent = Trajectory()
        _add(trial, name, embedded, subagent, seen)
    for reference in references:
        if reference.trajectory_path:
            path = (trial / name).parent / reference.trajectory_path
            if (key := os.path.relpath(path, trial)) not in seen:
                into.subagents[key] = Trajectory()
                _follow(trial, path, into.subagents[key], seen)
