"""Turn an `output` into a folder on this machine and a store, and back.

Harbor needs a disk, so a bucket has a working copy under BENCHGATE_HOME. The copy's path holds all that is
needed to reach the bucket, and so the rest of benchgate passes plain paths around.
"""

import functools
import os
import re
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote

from benchgate.errors import BadInput
from benchgate.store.base import Store
from benchgate.store.folder import FolderStore
from benchgate.util import files, plugins

_URL = re.compile(r"\s*[A-Za-z][A-Za-z0-9+.-]+:/")
_S3 = re.compile(r"(?i:s3)://(?P<path>[a-z0-9][a-z0-9.-]{1,61}[a-z0-9](/[^?]*)?)(\?aws=(?P<block>\w[\w-]*))?")
_DEFAULT = "-"


class Address(NamedTuple):
    bucket: str
    prefix: str
    endpoint: str | None
    block: str | None
    """The AWS block to use in place of the usual credentials."""

    @property
    def url(self) -> str:
        return f"s3://{self.bucket}/{self.prefix}".rstrip("/")


def is_url(name: str | Path) -> bool:
    return bool(_URL.match(str(name)))


def refuse_url(name: str | Path) -> None:
    if is_url(name):
        raise BadInput(
            f"{name}: this output must be on this machine. Only a spec's `output` can be a bucket."
        )


def folder_of(name: str, base: Path = Path()) -> Path:
    """Return the folder that a path names, or the working copy of what an s3:// URL names."""
    if not is_url(name):
        return (base / Path(name).expanduser()).resolve()
    match = _S3.fullmatch(name.strip())
    if not match or {".", ".."} & set(match["path"].split("/")):
        raise BadInput(f"`{name}` is neither a folder nor s3://BUCKET/PREFIX, with an optional ?aws=BLOCK.")
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL") or _DEFAULT
    # Docker cannot mount a path with a colon, and a URI would take a percent sign for its own.
    escaped = quote(endpoint, safe="").replace("%", "+")
    return _working_copies() / escaped / (match["block"] or _DEFAULT) / match["path"]


def address_of(folder: Path) -> Address | None:
    """Return the place in a bucket that this folder is the working copy of, if it is one."""
    root = _working_copies()
    parts = folder.parts[len(root.parts) :]
    if not folder.is_relative_to(root) or len(parts) < 3:
        return None
    endpoint, block, bucket, *prefix = parts
    return Address(
        bucket=bucket,
        prefix="/".join(prefix),
        endpoint=None if endpoint == _DEFAULT else unquote(endpoint.replace("+", "%")),
        block=None if block == _DEFAULT else block,
    )


def name_of(folder: Path) -> str:
    """Return what another machine would pass to `folder_of`."""
    address = address_of(folder)
    if not address:
        return str(folder)
    return f"{address.url}?aws={address.block}" if address.block else address.url


def store_of(output: Path) -> Store:
    address = address_of(output)
    if not address:
        return FolderStore(output)
    store: Store = plugins.load("benchgate.stores", "s3")(address)
    return store


def _working_copies() -> Path:
    return _resolved(files.home()) / "s3"


@functools.cache
def _resolved(home: Path) -> Path:
    return home.resolve()
