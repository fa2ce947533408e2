"""A BitRouter config with its policy lock, read for meaning and with no secret in it."""

import os
from pathlib import Path

import yaml
from pydantic import BaseModel

from benchgate.errors import BadInput, Problems
from benchgate.router import lint
from benchgate.util import files, secrets, trees
from benchgate.util.files import Json
from benchgate.util.trees import Place, dig
from benchgate.util.userfiles import Written, read_yaml

CONFIG_NAME, LOCK_NAME = "bitrouter.yaml", "policy-lock.yaml"
SIMULATED_URL = "BENCHGATE_SIMULATED_URL"
"""A provider at this variable is our scripted one, which a run starts for itself."""
LITERAL = "BENCHGATE_LITERAL_"
"""A key written into a config is replaced by a variable with this prefix."""


class Config(BaseModel):
    main: Json
    lock: Json | None = None

    @property
    def digest(self) -> str:
        return files.digest(self.model_dump())

    @property
    def variables(self) -> list[str]:
        """The variables that are still to be filled in: secrets, and the scripted provider's address."""
        texts = (value for _, value in trees.leaves(self.main) if isinstance(value, str))
        return sorted({match[1] for text in texts for match in secrets.VARIABLE.finditer(text)})

    @property
    def has_catalog(self) -> bool:
        """Whether the running router adds providers from its registry, which it does unless told not to."""
        return (
            self.main.get("inherit_defaults") is not False
            and dig(self.main, "registry", "enabled") is not False
        )

    def texts(self, patch: Json | None = None) -> dict[str, str]:
        """Return each file's name, with its content."""
        main, lock = trees.merge(self.main, patch or {}), {}
        if self.lock is not None:
            lock = {LOCK_NAME: yaml.safe_dump(self.lock, sort_keys=False)}
            main = trees.merge(main, {"policy": {"path": f"./{LOCK_NAME}"}})
        return lock | {CONFIG_NAME: yaml.safe_dump(main, sort_keys=False)}

    def write(self, folder: Path, patch: Json | None = None) -> Path:
        for name, text in self.texts(patch).items():
            files.write_text(folder / name, text)
        return folder / CONFIG_NAME


def load(path: Path) -> Config:
    """Read and check a config. Variables that decide where requests go are filled in now."""
    document = read_yaml(path)
    problems = Problems([] if document.data else [f"{path} is empty."])

    def settle(place: Place, value: object) -> object:
        if isinstance(value, Written):
            return float(value)
        if secrets.is_literal(place, value) or (_holds_secret(place) and _is_opaque(place, value)):
            return "${" + _stand_in(place) + "}"
        if not isinstance(value, str) or _holds_secret(place):
            return value
        for match in secrets.VARIABLE.finditer(value):
            if match[1] != SIMULATED_URL:
                if match[1] not in os.environ and match[2] is None:
                    problems.append(f"{document.where(place)}: the variable {match[1]} is not set.")
                value = value.replace(match[0], os.environ.get(match[1]) or match[2] or "")
        if secrets.is_literal(place, value):
            problems.append(f"{document.where(place)}: this URL holds a password. Use `api_key` or a header.")
        return value

    main = trees.rewrite(document.data, settle)
    problems += lint.unknown_keys(main, lint.CONFIG, document)
    problems.check()

    locked = lock_path(path, main)
    lock = load_lock(locked) if dig(main, "policy", "path") or locked.is_file() else None
    config = Config(main=main, lock=lock)
    problems += lint.dangling_names(main, lock, document, has_catalog=config.has_catalog)
    problems.check()
    return config


def lock_path(path: Path, main: Json) -> Path:
    return path.parent / str(dig(main, "policy", "path") or LOCK_NAME)


def load_lock(path: Path) -> Json:
    document = read_yaml(path)
    lock: Json = trees.rewrite(
        document.data, lambda _, value: float(value) if isinstance(value, Written) else value
    )
    Problems(lint.unknown_keys(lock, lint.LOCK, document)).check()
    Problems(lint.dangling_tiers(lock, document)).check()
    return lock


def literals(path: Path, config: Config) -> dict[str, str]:
    """Read the keys that were written into the file, at the moment of use."""
    by_variable = {_stand_in(place): value for place, value in trees.leaves(read_yaml(path).data)}
    try:
        result = {name: str(by_variable[name]) for name in config.variables if name.startswith(LITERAL)}
    except KeyError:
        raise BadInput(f"{path} changed after the plan was made. Plan again.") from None
    return {
        name: secrets.remember(
            secrets.VARIABLE.sub(lambda var: os.environ.get(var[1]) or var[2] or "", value)
        )
        for name, value in result.items()
    }


def _holds_secret(place: Place) -> bool:
    return secrets.is_secret_field(place) or place[0] == "database" or bool({"headers", "env"} & set(place))


def _is_opaque(place: Place, value: object) -> bool:
    """Say whether a value may be a secret.

    A header's value may be a key under any name, and YAML may have read a key as a number.
    """
    if place[0] == "database" or str(place[-1]).endswith("_env") or value is None or isinstance(value, bool):
        return False
    return not isinstance(value, str) or bool(value and not secrets.VARIABLE.search(value))


def _stand_in(place: Place) -> str:
    return LITERAL + files.digest(place)[:8].upper()
