"""Read JSON from a zip that somebody else made, within limits that hold whatever the zip claims."""

import errno
import io
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from benchgate.errors import BadInput
from benchgate.util import files

if sys.version_info >= (3, 14):
    import zipfile

    from compression.zstd import ZstdError
else:
    from backports.zstd import ZstdError, zipfile

MAX_UNPACKED_BYTES = 200 << 20
MAX_INDEX_BYTES = 32 << 20
"""Room for some 400,000 members."""

_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_ZSTANDARD)
_PIECE = 1 << 12


class _File(io.BufferedReader):
    """`ZipFile` reads its whole index in one call, and makes an object of each entry. This bounds that."""

    def read(self, size: int | None = -1) -> bytes:
        if size and size > MAX_INDEX_BYTES:
            raise OSError(errno.EFBIG, f"its index is past the limit of {MAX_INDEX_BYTES:,} bytes")
        return super().read(size)


class Archive:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self.names = dict.fromkeys(archive.namelist())
        """Its members, in order."""

    def load(self, name: str) -> Any:
        member = self._archive.getinfo(name)
        if member.compress_type not in _METHODS:
            raise ValueError(f"{name} is neither stored nor packed with Deflate or Zstandard")
        if member.file_size > MAX_UNPACKED_BYTES:
            raise ValueError(f"{name} unpacks past the limit of {MAX_UNPACKED_BYTES:,} bytes")
        # In pieces, since `read()` would unpack all that is there before it stopped at the stated size.
        unpacked = io.BytesIO()
        with self._archive.open(member) as file:
            while piece := file.read(_PIECE):
                unpacked.write(piece)
        return files.parse(unpacked.getvalue())

    def load_each(self, names: list[str], limit: int) -> Iterator[Any]:
        if sum(self._archive.getinfo(name).file_size for name in names) > limit:
            raise ValueError(f"its members unpack past the limit of {limit:,} bytes")
        return map(self.load, names)


@contextmanager
def opened(path: Path) -> Iterator[Archive]:
    """Open a zip. Whatever is wrong with it or with a member that is loaded becomes a `BadInput`."""
    try:
        with _File(io.FileIO(path)) as file, zipfile.ZipFile(file) as archive:
            yield Archive(archive)
    except zipfile.BadZipFile as error:
        raise BadInput(f"{path} is a zip that is damaged or cut short: {error}.") from None
    except (OSError, ValueError, EOFError, RuntimeError, zlib.error, ZstdError) as error:
        raise BadInput(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None
