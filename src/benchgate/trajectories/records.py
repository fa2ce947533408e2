"""Read rollout lines that were made elsewhere: supervisors, their workers, and proposers.

A stated reward, null too, is kept. A line that leaves the key out gets the reward that its role has earned.
"""

import json
import math
from collections import defaultdict
from collections.abc import Container, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import ValidationError

from benchgate.errors import BadInput, Unresolved
from benchgate.trajectories.rollout import SCHEMA, Rollout
from benchgate.util import files
from benchgate.util.files import Json
from benchgate.util.trees import dig, dotted

MAX_LINE_BYTES = 256 << 20
MAX_PATCH_BYTES = 64 << 20
MOST_PROBLEMS = 10
_COUNTS = ("resolved_count", "baseline_resolved_count", "instance_count")


@dataclass
class _Episode:
    """A supervisor's verdict, the patch that it delivered, and those that its workers made."""

    reward: float | None = None
    delivered: str | None = None
    patches: set[str | None] = field(default_factory=set)


def read(paths: list[Path], without: Container[tuple[Path, int]] = ()) -> Iterator[Rollout]:
    """Read files of rollouts.

    Every line is checked before the first is given. Those in `without` are not given.
    """
    episodes: dict[str | None, _Episode] = defaultdict(_Episode)
    for path, line in _checked(paths, {}, ()):
        if line.role == "supervisor":
            episode = episodes[line.rollout_id]
            episode.reward, episode.delivered = line.outcome.reward, _patch(path, line.artifacts.patch_path)
        elif line.role == "worker":
            episodes[line.parent_rollout_id].patches.add(_patch(path, line.artifacts.patch_path))
    yield from (line for _, line in _checked(paths, episodes, without))


def _checked(
    paths: list[Path], episodes: dict[str | None, _Episode], without: Container[tuple[Path, int]]
) -> Iterator[tuple[Path, Rollout]]:
    problems: list[str] = []
    for path in paths:
        for number, raw in _lines(path):
            if (path, number) in without:
                continue
            try:
                yield path, _line(path, raw, episodes)
            except ValidationError as error:
                problems += [
                    f"{path}, line {number}: "
                    + (f"`{dotted(item['loc'])}`: " if item["loc"] else "")
                    + item["msg"].removeprefix("Value error, ").replace("Input should be", "expected")
                    for item in error.errors()[:3]
                ]
            except (ValueError, RecursionError) as error:
                problems.append(f"{path}, line {number}: {error}")
            if len(problems) >= MOST_PROBLEMS:
                break
    if problems:
        raise Unresolved(problems, f"Nothing was written, because these are not valid {SCHEMA} lines:")


def _lines(path: Path) -> Iterator[tuple[int, bytes]]:
    try:
        with path.open("rb") as file:
            if json.detect_encoding(file.peek(4)[:4]) not in ("utf-8", "utf-8-sig"):
                raise BadInput(f"{path} is not UTF-8, as JSON Lines must be. Save it as UTF-8.")
            for number, raw in enumerate(iter(lambda: file.readline(MAX_LINE_BYTES + 1), b""), 1):
                if len(raw) > MAX_LINE_BYTES:
                    raise BadInput(f"{path}, line {number} is past the limit of {MAX_LINE_BYTES:,} bytes.")
                if raw.strip(b" \t\r\n\x1a\xef\xbb\xbf"):
                    yield number, raw
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.") from None


def _line(path: Path, raw: bytes, episodes: dict[str | None, _Episode]) -> Rollout:
    try:
        data = json.loads(
            raw.decode("utf-8-sig"), parse_constant=_finite, parse_float=_finite, object_pairs_hook=_unique
        )
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8") from None
    except json.JSONDecodeError as error:
        raise ValueError(
            f"expected one whole JSON object on each line ({error.msg}, column {error.colno})"
        ) from None
    if not isinstance(data, dict):
        raise ValueError("expected a JSON object")
    if isinstance(result := data.get("outcome"), dict) and "reward" not in result:
        reward = _earned(path, data, episodes)
        if reward is not None:
            reward = min(reward, 0) if result.get("realness_gated") else reward
            result |= {"reward": reward, "reward_source": f"benchgate/{data['role']}"}
    return Rollout.model_validate(data)


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is not a finite number; an unknown one is null")
    return number


def _unique(pairs: list[tuple[str, object]]) -> Json:
    if len(result := dict(pairs)) < len(pairs):
        keys = [key for key, _ in pairs]
        raise ValueError(f"`{max(result, key=keys.count)}` is there twice in one object")
    return result


def _earned(path: Path, line: Json, episodes: dict[str | None, _Episode]) -> float | None:
    if line.get("role") == "supervisor":
        verdict = line["outcome"].get("verdict")
        resolved = verdict.get("resolved") if isinstance(verdict, dict) else verdict
        return float(resolved) if isinstance(resolved, bool) else None
    if line.get("role") == "proposer":
        ours, baseline, tasks = counts = [dig(line, "outcome", "metrics", name) for name in _COUNTS]
        known = all(type(count) is int for count in counts) and 0 <= min(counts) <= max(counts) == tasks > 0
        return (ours - baseline) / tasks if known else None
    episode = episodes.get(str(line.get("parent_rollout_id"))) if line.get("role") == "worker" else None
    if not episode or episode.reward is None:
        return None
    if episode.reward <= 0:
        return 0.0
    if not episode.delivered or episode.delivered not in episode.patches:
        return None
    return float(_patch(path, dig(line, "artifacts", "patch_path")) == episode.delivered)


def _patch(beside: Path, name: object) -> str | None:
    """Return a hash of the patch, without the space around it. None if it is empty or cannot be read."""
    with suppress(OSError, ValueError):
        if name:
            patch = files.read_limited(beside.parent / str(name), MAX_PATCH_BYTES).strip()
            return files.digest(patch.decode("latin-1")) if patch else None
    return None
