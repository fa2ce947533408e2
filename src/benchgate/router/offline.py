"""Put questions about a config to the router's executable, with no key and no login in its reach."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from benchgate.errors import BadInput
from benchgate.router import credentials
from benchgate.router.binary import Binary
from benchgate.router.config import CONFIG_NAME, Config
from benchgate.router.terms import Routing
from benchgate.util import trees
from benchgate.util.files import Json
from benchgate.util.userfiles import read_yaml

_AT_A_LINE = re.compile(r"invalid (?P<file>\S+): error: line (?P<line>\d+) column \d+: (?P<cause>.*)")


@contextmanager
def offline(source: Config) -> Iterator[tuple[Path, dict[str, str]]]:
    """Yield a scratch copy of a config, and an environment in which the binary finds no login and no key."""
    with tempfile.TemporaryDirectory(prefix="benchgate-") as scratch:
        ours = {"database": {"url": "sqlite://./scratch.db"}, "server": {"listen": "127.0.0.1:9"}}
        yield source.write(Path(scratch), ours), credentials.for_checks(source) | {"HOME": scratch}


def bundled_policy(source: Config, program: Binary | None) -> Json | None:
    if source.lock is None and program and source.inherits:
        with offline(source) as (path, env), suppress(BadInput):
            return dict(program.ask("policy", "show", "auto", "-c", path, env=env)["policy"])
    return None


def validate(routing: Routing, program: Binary | None) -> None:
    if program and len(program.command) == 1 and routing.config:
        with offline(routing.config) as (path, env):
            try:
                program.ask("config", "validate", "-c", path, env=env)
            except BadInput as error:
                message = _explain(str(error), path, routing.path)
                raise BadInput(f"BitRouter {program.version} rejects {routing.origin}: {message}") from None


def _explain(complaint: str, copy: Path, original: str | None) -> str:
    """Restate why BitRouter rejects a config, in one sentence.

    It saw a rewritten `copy`, whose lines are not the user's, so a line is given as that of the `original`.
    """
    located = _AT_A_LINE.match(complaint)
    if not located:
        return complaint.replace(f"{copy.parent}/", "").rstrip(".") + "."
    cause = located["cause"].partition(", expected one of ")[0]
    if located["file"] != CONFIG_NAME:
        return f"{cause}, in {located['file']}."
    return f"{cause}{_place(copy, int(located['line']), original)}."


def _place(copy: Path, line: int, original: str | None) -> str:
    places = [place for place, number in read_yaml(copy).lines.items() if number == line]
    if not places:
        return ""
    place = max(places, key=len)
    where = f", in `{trees.dotted(place)}`" if len(place) > 1 else ""
    with suppress(BadInput):
        if original and (number := read_yaml(Path(original)).lines.get(place)):
            where += f", at line {number} of {Path(original).name}"
    return where
