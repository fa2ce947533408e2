"""Daily bars for a few symbols on shared dates."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from benchgate.util import files
from benchgate.util.markup import count, some

type Floats = NDArray[np.float64]

FIELDS = ("open", "high", "low", "close", "volume")


@dataclass(frozen=True, eq=False)
class Market:
    symbols: tuple[str, ...]
    """The first is the index."""
    dates: tuple[str, ...]
    """In ISO form, rising."""
    bars: Floats
    """Indexed by day, symbol and field."""

    def __len__(self) -> int:
        return len(self.dates)

    @property
    def open(self) -> Floats:
        return self.bars[:, :, FIELDS.index("open")]

    @property
    def close(self) -> Floats:
        return self.bars[:, :, FIELDS.index("close")]

    @cached_property
    def digest(self) -> str:
        return files.digest([self.symbols, self.dates, hashlib.sha256(self.bars.tobytes()).hexdigest()])

    @property
    def summary(self) -> str:
        span = f"{count(len(self), 'day')} from {self.dates[0]} to {self.dates[-1]}"
        return f"{some(list(self.symbols), 4)}; {span}; digest {self.digest[:12]}"

    def days(self, start: int, end: int) -> "Market":
        """Return a copy, from which the other days cannot be reached."""
        return Market(self.symbols, self.dates[start:end], self.bars[start:end].copy())

    def followed_by(self, later: "Market") -> "Market":
        return Market(self.symbols, self.dates + later.dates, np.concatenate([self.bars, later.bars]))

    def write(self, path: Path) -> None:
        data = {"symbols": self.symbols, "dates": self.dates, "bars": self.bars.tolist()}
        files.write_text(path, json.dumps({"format": files.FORMAT, **data}) + "\n")

    @classmethod
    def read(cls, path: Path) -> Self:
        data = files.read_json(path)
        return cls(tuple(data["symbols"]), tuple(data["dates"]), np.array(data["bars"], dtype=float))
