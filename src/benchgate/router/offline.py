"""Put questions about a config to the router's executable, with no key and no login in its reach."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchgate.router import credentials
from benchgate.router.config import Config


@contextmanager
def offline(source: Config) -> Iterator[tuple[Path, dict[str, str]]]:
    """Yield a scratch copy of a config, and an environment in which the binary finds no login and no key."""
    with tempfile.TemporaryDirectory(prefix="benchgate-") as scratch:
        ours = {"database": {"url": "sqlite://./scratch.db"}, "server": {"listen": "127.0.0.1:9"}}
        yield source.write(Path(scratch), ours), credentials.for_checks(source) | {"HOME": scratch}
