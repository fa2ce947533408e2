"""The files of this machine that a job reads besides its tasks, such as extra instructions and skills."""

from collections.abc import Iterator
from pathlib import Path

from benchgate.errors import Problems
from benchgate.util import files, trees
from benchgate.util.files import Json
from benchgate.util.trees import Place, dig

_ALWAYS_PATHS = (
    "extra_instruction_paths",
    "extra_docker_compose",
    "load_trajectory",
    "user_persona_path",
    "user_prompt_template_path",
    "script_path",
)
_PATH_STARTS = ("/", "./", "../", "~")


def names_a_path(config: Json, place: Place, value: object) -> bool:
    """Say whether Harbor takes this value of a job config as a path on this machine."""
    if not isinstance(value, str):
        return False
    key = key_of(place)
    if key == "source" and "mounts" in place:
        return bool(dig(config, *place[:-1], "type") == "bind" and "${" not in value)
    if key == "skills" or _is_agent_option(place):
        return value.startswith(_PATH_STARTS)
    return key in _ALWAYS_PATHS


def key_of(place: Place) -> str:
    return next((part for part in reversed(place) if isinstance(part, str)), "")


def _is_agent_option(place: Place) -> bool:
    """Say whether this is an option that may name a file. Most that end in `_dir` lie in the sandbox."""
    keys = [part for part in place if isinstance(part, str)]
    if keys[:-1] not in (["agents", "kwargs"], ["user_agent", "kwargs"]):
        return False
    return keys[-1] in ("config", "memory_dir") or keys[-1].endswith(("_path", "_paths", "_file"))


def paths(config: Json) -> Iterator[tuple[Place, Path]]:
    """Yield what the job reads. A mount that it may write to is no input, since the job itself changes it."""
    for place, value in trees.leaves(config):
        if key_of(place) == "registry_path" and not dig(config, *place[:-1], "repo"):
            yield place, Path(value)
        elif names_a_path(config, place, value):
            is_writable = "mounts" in place and not dig(config, *place[:-1], "read_only")
            if not is_writable:
                yield place, Path(value)


def digest(path: Path) -> str | None:
    if path.is_dir():
        return files.tree_digest(path)
    return files.file_digest(path) if path.is_file() else None


def digests(config: Json) -> dict[str, str]:
    """Digest each input, by its place in the job config."""
    problems = Problems(
        f"`{trees.dotted(place)}`: Harbor would fetch the skill {value} afresh for each job, so no approval "
        "could cover it. Clone it, and name its folder as ./FOLDER."
        for place, value in trees.leaves(config)
        if key_of(place) == "skills" and "kwargs" not in place and not names_a_path(config, place, value)
    )
    result = {}
    for place, path in paths(config):
        try:
            content = digest(path)
        except OSError as error:
            problems.append(f"`{trees.dotted(place)}`: cannot read {error.filename}: {error.strerror}.")
            continue
        if content:
            result[trees.dotted(place)] = content
        elif not path.exists() and not _is_agent_option(place):  # which may name a file in the sandbox
            problems.append(f"`{trees.dotted(place)}`: there is no {path}.")
    problems.check()
    return result
