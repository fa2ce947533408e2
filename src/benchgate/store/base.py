"""What every store offers. A key is a path under the spec's `output`."""

import json
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

from benchgate.errors import BadInput, BenchgateError
from benchgate.util import files


class StoreError(BenchgateError):
    """The store cannot be reached, or refuses."""


class Conflict(StoreError):
    """Another writer came first."""


class Busy(BenchgateError):
    """Another process holds a lock or a lease."""


class Stored(NamedTuple):
    data: bytes
    version: str
    age: float
    """Seconds since it was written, by the store's own clock."""


class Store(Protocol):
    url: str
    """The same for every machine that reaches this store."""

    def read(self, key: str) -> Stored | None: ...

    def write(self, key: str, data: bytes, *, replacing: str | None) -> str:
        """Replace that version, or with None create the key. Return the new version, or raise `Conflict`."""

    def delete(self, key: str) -> None: ...

    def versions(self, folder: str, *, deep: bool = False) -> dict[str, str]:
        """List a folder by the names inside it. Unless `deep`, each inner folder is one name, ending in /."""

    def lock(self, key: str) -> AbstractContextManager[object]:
        """Wait to be the one holder. The lock comes free however its holder dies."""


def encode(data: Mapping[str, object]) -> bytes:
    return (json.dumps({"format": files.FORMAT, **data}, indent=2) + "\n").encode()


def decode[T](store: Store, key: str, stored: Stored, parse: Callable[[files.Json], T]) -> T:
    place = f"{store.url}/{key}"
    try:
        return parse(files.checked_format(json.loads(stored.data), place))
    except ValueError:  # which includes pydantic's error
        raise BadInput(f"{place} is damaged. Restore the file from a copy.") from None


def read_json(store: Store, key: str) -> files.Json | None:
    stored = store.read(key)
    return decode(store, key, stored, dict) if stored else None
