"""Write a measured config as the user's own file with only the change in it, and check it with the binary."""

import os
import re
import shutil
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import yaml

from benchgate.errors import BadInput
from benchgate.router import config
from benchgate.router.binary import Binary
from benchgate.router.config import CONFIG_NAME, LITERAL, LOCK_NAME, Config
from benchgate.router.offline import offline
from benchgate.util import files, secrets, trees, yaml_edit
from benchgate.util.files import Json
from benchgate.util.userfiles import read_text

_COMMENT = re.compile(r"(?m)(?:^|(?<=\s))#.*$")
_SECRET_IN_COMMENT = re.compile(
    r"(?i)(?P<name>(?:key|token|secret|password|authorization)\w*[\"']?\s*[:=]\s*(?:bearer\s+)?)(?![\"']?\$\{)\S+"
    r"|(?<=:)[^\s/@]+(?=@)|(?=[\w-]*\d)[\w-]{24,}"
)
_RESOLUTION = ("effective_model", "bound_policy", "candidate_models", "provider_chain")


def stand_ins(main: Json) -> dict[trees.Place, str]:
    """Find each place where the user's file holds a key itself, with the variable that stands for it."""
    return {
        place: value
        for place, value in trees.leaves(main)
        if isinstance(value, str) and value.startswith("${" + LITERAL)
    }


def texts(path: Path | None, wanted: Config) -> tuple[dict[str, str], bool]:
    """Return a config's files by name, with no secret, and say whether they keep the user's comments."""
    wanted = _with_lock_beside(wanted)
    with suppress(BadInput, LookupError, yaml.YAMLError):
        if path and _reads_as(spliced := _spliced(path, wanted), wanted):
            return spliced, True
    return wanted.texts(), False


def _with_lock_beside(source: Config) -> Config:
    if Path(trees.dig(source.main, "policy", "path") or LOCK_NAME) == Path(LOCK_NAME):
        return source
    return Config(main=trees.merge(source.main, {"policy": {"path": f"./{LOCK_NAME}"}}), lock=source.lock)


def _spliced(path: Path, wanted: Config) -> dict[str, str]:
    now = config.load(path)
    result = {
        CONFIG_NAME: _edited(path, stand_ins(now.main) | dict(yaml_edit.changes(now.main, wanted.main)))
    }
    if wanted.lock is not None and now.lock is not None:
        result[LOCK_NAME] = _edited(
            config.lock_path(path, now.main), dict(yaml_edit.changes(now.lock, wanted.lock))
        )
    elif wanted.lock is not None:
        result[LOCK_NAME] = yaml.safe_dump(wanted.lock, sort_keys=False)
    return result


def _edited(path: Path, edits: Mapping[trees.Place, object]) -> str:
    text = read_text(path).replace("\r\n", "\n")
    for place, value in edits.items():
        text = yaml_edit.edited(text, place, value)

    def cleaned(comment: re.Match[str]) -> str:
        return _SECRET_IN_COMMENT.sub(lambda secret: (secret["name"] or "") + "[removed]", comment[0])

    return secrets.redact(_COMMENT.sub(cleaned, text))


def _reads_as(written: dict[str, str], wanted: Config) -> bool:
    with tempfile.TemporaryDirectory(prefix="benchgate-") as scratch:
        for name, text in written.items():
            files.write_text(Path(scratch, name), text)
        return config.load(Path(scratch, CONFIG_NAME)) == wanted


def check(program: Binary, folder: Path, measured: Config, entry: str) -> None:
    """Raise unless the binary resolves the entry in the folder's config as it does in the measured one."""
    with (
        offline(measured) as (path, env),
        tempfile.TemporaryDirectory(prefix="benchgate-") as scratch,
    ):
        copy = Path(shutil.copytree(folder, Path(scratch, "copy")), CONFIG_NAME)
        named = (match[1] for match in secrets.VARIABLE.finditer(copy.read_text()))
        env = {name: os.environ[name] for name in named if name in os.environ} | env
        program.ask("config", "validate", "-c", copy, env=env)
        ours, theirs = (_resolved(program, one, entry, env) for one in (path, copy))
    if different := trees.difference(ours, theirs, most=3):
        raise BadInput(f"BitRouter resolves {entry} differently in it: {'; '.join(different)}")


def _resolved(program: Binary, path: Path, entry: str, env: dict[str, str]) -> Json:
    answer = program.ask("route", "-c", path, "--", entry, env=env)
    resolved = {name: answer.get(name) for name in _RESOLUTION}
    if policy := answer.get("bound_policy"):
        resolved["policy"] = program.ask("policy", "show", "-c", path, "--", policy, env=env)["policy"]
    return resolved
