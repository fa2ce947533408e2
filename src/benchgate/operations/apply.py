"""Make a run's change in the user's own routing config, or take it back. Their other edits stay."""

import base64
import hashlib
import json
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

import yaml
from pydantic import BaseModel, ValidationError

from benchgate.errors import BadInput
from benchgate.router import binary, change, config
from benchgate.router.change import Change, Edit
from benchgate.router.config import CONFIG_NAME, LOCK_NAME, Config
from benchgate.router.offline import offline
from benchgate.util import files, trees, yaml_edit
from benchgate.util.files import Json
from benchgate.util.markup import some
from benchgate.util.userfiles import read_yaml, yaml_text


class _Applied(BaseModel):
    """What an undo needs. It may hold the user's keys, so it is kept outside the run."""

    change: Change
    originals: dict[Path, str | None]
    """Each file as it was, in Base64. None where there was none."""
    digests: dict[Path, str]
    """Of each file as the change left it."""


@dataclass(frozen=True)
class Result:
    change: Change
    written: list[Path]
    """Empty where there was nothing to do."""


def apply(ship: Path, target: Path | None = None) -> Result:
    wanted = _read(ship, target)
    record = _record_file(ship, wanted.config)
    earlier = _read_record(record)
    if earlier and earlier.change != wanted:
        raise BadInput(
            f"This run's earlier change, for {earlier.change.route}, is still applied. Undo it first."
        )
    now = _load(wanted.config)
    lock = config.lock_path(wanted.config, now.main)
    contents = {
        lock: _edited(lock, now.lock, wanted.lock, start=wanted.empty_lock),
        wanted.config: _edited(wanted.config, now.main, wanted.main),
    }
    result = _checked(wanted, contents, lock)
    if wanted.routing is not None:
        routing = change.routing_of(result, wanted.entry)
        if different := trees.difference(wanted.routing, routing, most=3):
            raise _misfit(
                wanted.config, f"{wanted.entry} would not route as it did in the run: {'; '.join(different)}"
            )
    contents = _changed(contents)
    if contents:
        if not earlier:  # or its originals would be a file with half of the change
            _keep(record, wanted, contents)
        _write(contents)
    return Result(wanted, list(contents))


def undo(ship: Path, target: Path | None = None) -> Result:
    """Reverse the edits. A file that nobody has edited since gets its old bytes back."""
    record = _find_record(ship, target)
    earlier = _read_record(record) if record else None
    wanted = earlier.change if earlier else _read(ship, target)
    now = _load(wanted.config)
    lock = config.lock_path(wanted.config, now.main)
    contents = {
        wanted.config: _restored(wanted.config, now.main, wanted.main, earlier),
        lock: _restored(lock, now.lock, wanted.lock, earlier),
    }
    if now.lock is not None and wanted.lock.reversed().made_in(now.lock)[0] == wanted.empty_lock:
        contents[lock] = None
    _checked(wanted, contents, lock)
    contents = _changed(contents)
    _write(contents)
    if record:
        record.unlink()
    return Result(wanted, list(contents))


def _read(ship: Path, target: Path | None) -> Change:
    path = ship / change.FILE_NAME
    if not path.is_file():
        raise BadInput(f"There is no {path}, so there is nothing to apply. The run's report says why.")
    try:
        wanted = Change.model_validate(files.read_json(path))
    except ValidationError:
        raise BadInput(f"{path} is damaged. Remove {ship}, and `benchgate resume` writes it again.") from None
    return wanted.model_copy(update={"config": (target or wanted.config).expanduser().resolve()})


def _load(path: Path) -> Config:
    """Read a config in a shell that may lack the router's variables."""
    return config.load(path, strict=False)


def _misfit(path: Path, reason: str) -> BadInput:
    return BadInput(f"The change no longer fits {path}, so nothing was written: {reason}.")


def _edited(
    path: Path, now: Json | None, edit: Edit, *, start: Json | None = None, original: Json | None = None
) -> bytes | None:
    """Return a file's bytes with the edit in them. A variable of the `original` file comes back."""
    if now is None:
        if edit.after and start is None:
            raise _misfit(path, "the file is gone")
        return yaml.safe_dump(edit.made_in(start)[0], sort_keys=False).encode() if start else None
    merged, conflicts = edit.made_in(now)
    if conflicts:
        raise _misfit(path, f"it has since been edited at {some([trees.dotted(at) for at in conflicts])}")
    if merged == now:
        return path.read_bytes()
    text = yaml_text(path)
    wanted = read_yaml(path).data
    try:
        for place, value in yaml_edit.changes(now, merged):
            spelt = trees.dig(original, *place)
            is_reference = value is not yaml_edit.REMOVED and isinstance(spelt, str) and "${" in spelt
            text = yaml_edit.edited(text, place, spelt if is_reference else value)
            wanted = yaml_edit.with_value(wanted, place, spelt if is_reference else value)
        if _is_json(path):  # which flow style would turn into YAML
            text = json.dumps(wanted, indent=2, ensure_ascii=False) + "\n"
        is_right = _parsed(text.encode()) == wanted
    except (BadInput, LookupError, yaml.YAMLError):
        is_right = False
    if not is_right:
        raise _misfit(path, "it falls on a YAML anchor or alias. Make it by hand, from change.diff")
    raw = path.read_bytes()
    encoding = json.detect_encoding(raw)
    return text.replace("\n", "\r\n" if "\r\n" in raw.decode(encoding) else "\n").encode(encoding)


def _is_json(path: Path) -> bool:
    try:
        json.loads(path.read_bytes())
    except ValueError:
        return False
    return True


def _restored(path: Path, now: Json | None, edit: Edit, earlier: _Applied | None) -> bytes | None:
    if now is None:
        return None
    encoded = earlier.originals.get(path) if earlier else None
    original = base64.b64decode(encoded) if encoded else None
    if original and earlier and files.file_digest(path) == earlier.digests[path]:
        return original
    return _edited(path, now, edit.reversed(), original=_parsed(original) if original else None)


def _parsed(content: bytes) -> Json:
    with tempfile.TemporaryDirectory(prefix="benchgate-") as scratch:
        path = Path(scratch, CONFIG_NAME)
        path.write_bytes(content)
        return read_yaml(path).data


def _checked(wanted: Change, contents: dict[Path, bytes | None], lock: Path) -> Config:
    """Read the files as they would be, and have BitRouter check them if this machine has the release."""
    with tempfile.TemporaryDirectory(prefix="benchgate-") as scratch:
        main = _parsed(contents[wanted.config] or b"")
        (main.get("policy") or {}).pop("path", None)
        Path(scratch, CONFIG_NAME).write_text(json.dumps(main))
        if content := contents[lock]:
            Path(scratch, LOCK_NAME).write_bytes(content)
        try:
            result = _load(Path(scratch, CONFIG_NAME))
        except BadInput as error:
            raise _misfit(wanted.config, re.sub(r"\S+, line \d+: ", "", str(error)).rstrip(".")) from None
    if wanted.release and (program := binary.find(release=wanted.release)):
        with offline(result) as (path, env):
            try:
                program.ask("config", "validate", "-c", path, env=env)
            except BadInput as error:
                raise _misfit(wanted.config, f"BitRouter would reject it: {error}") from None
    return result


def _changed(contents: dict[Path, bytes | None]) -> dict[Path, bytes | None]:
    return {path: content for path, content in contents.items() if content != _bytes_of(path)}


def _bytes_of(path: Path) -> bytes | None:
    return path.read_bytes() if path.exists() else None


def _write(contents: dict[Path, bytes | None]) -> None:
    """Write all the files or none, each in place, so that links, owners and a container's mounts hold."""
    done = {}
    try:
        for path, content in contents.items():
            before = _bytes_of(path)
            _put(path, content)
            done[path] = before
    except OSError as error:
        for path, before in done.items():
            _put(path, before)
        raise BadInput(f"Cannot write {error.filename}: {error.strerror}. Nothing was changed.") from None


def _put(path: Path, content: bytes | None) -> None:
    if content is None:
        path.unlink()
    else:
        path.write_bytes(content)


def _records(ship: Path) -> Path:
    return files.home() / "applied" / files.digest(str(ship.resolve()))[:24]


def _record_file(ship: Path, target: Path) -> Path:
    return _records(ship) / f"{files.digest(str(target))[:24]}.json"


def _find_record(ship: Path, target: Path | None) -> Path | None:
    """Find what was applied from this folder, which may since have been withdrawn or written again."""
    found = [_record_file(ship, target.expanduser().resolve())] if target else _records(ship).glob("*.json")
    records = [path for path in found if path.exists()]
    if len(records) > 1:
        raise BadInput("This change was applied to several configs. Name one with --config.")
    return records[0] if records else None


def _read_record(path: Path) -> _Applied | None:
    return _Applied.model_validate(files.read_json(path)) if path.exists() else None


def _keep(path: Path, wanted: Change, contents: dict[Path, bytes | None]) -> None:
    originals = {file: _bytes_of(file) for file in contents}
    record = _Applied(
        change=wanted,
        originals={file: base64.b64encode(old).decode() if old else None for file, old in originals.items()},
        digests={file: hashlib.sha256(content or b"").hexdigest() for file, content in contents.items()},
    )
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    files.write_json(path, record.model_dump(mode="json"))
