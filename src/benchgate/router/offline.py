"""Put questions about a config to the router's executable, with no key and no login in its reach."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchgate.router.config import SIMULATED_URL, Config
from benchgate.util import secrets


def placeholders(names: list[str], *, keep: bool = False) -> dict[str, str]:
    """Return values with which a config loads. With `keep`, those that this shell has are the real ones."""
    env = {name: "http://127.0.0.1:9" if name == SIMULATED_URL else "placeholder" for name in names}
    return env | {name: secrets.remember(os.environ[name]) for name in names if keep and name in os.environ}


@contextmanager
def offline(source: Config) -> Iterator[tuple[Path, dict[str, str]]]:
    """Yield a scratch copy of a config, and an environment in which the binary finds no login and no key."""
    with tempfile.TemporaryDirectory(prefix="benchgate-") as scratch:
        path = source.write(Path(scratch), {"database": {"url": "sqlite://./scratch.db"}})
        yield path, placeholders(source.variables) | {"HOME": scratch}
