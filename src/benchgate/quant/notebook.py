"""The append-only record of a campaign: its baselines, every candidate, and every look at the holdout.

Each row holds the hash of the one before it, so a failure cannot quietly be taken out to lower the bar.
"""

import csv
import io
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, Field, ValidationError

from benchgate.errors import BadInput
from benchgate.quant.audits import Audit
from benchgate.quant.backtest import Backtest
from benchgate.quant.market import Market
from benchgate.quant.scoring import Score
from benchgate.runs.folder import Run
from benchgate.util import files, jsonl, markup

type Verdict = Literal["accepted", "rejected-no-edge", "rejected-leak", "rejected-contract", "rejected-error"]
type Figures = dict[str, float]


class Row(BaseModel):
    at: str = Field(default_factory=files.now)


class Baselines(Row):
    market: str
    """The digest of the in-sample bars."""
    synthetic: bool
    window_starts: list[int]
    figures: dict[str, Figures]
    window_sharpes: dict[str, list[float]]


class Candidate(Row):
    id: str
    author: str
    profile: str
    """The digest of the author's exact profile."""
    route: str
    model: str | None = None
    """The one that served the author's call, as far as is known."""
    tried: int
    """How many have been tried, with this one."""
    bar: float
    source_hash: str | None = None
    cost: dict[str, int | None] = {}
    """Micro-dollars for the `author` and the `audit`. None is unknown."""
    calls: list[str] = []
    """Their ids in the ledger."""
    mechanical_audit: Audit = Audit()
    model_audit: Audit = Audit()
    score: Score | None = None
    verdict: Verdict = "accepted"
    reasons: list[str] = []
    fault: str | None = None
    """Set where a failed call decided it, and not the author: `route` or `ours`."""

    def reject(self, verdict: Verdict, *reasons: str) -> None:
        self.verdict, self.reasons = verdict, list(reasons)


class Certification(Row):
    candidate: str
    source_hash: str
    holdout: str
    """The digest of its bars."""
    first_day: str
    last_day: str
    forced: list[str] = []
    """The refusals that were overridden."""
    mechanical_audit: Audit
    figures: Figures | None
    baselines: dict[str, Figures]
    certified: bool
    reasons: list[str]
    remarks: list[str] = []
    """About the holdout's files."""


_SCHEMAS = {f"quant-arena.{kind.__name__.lower()}.v1": kind for kind in (Baselines, Candidate, Certification)}


@dataclass
class Notebook:
    """Only the process that owns the run may append."""

    run: Run
    rows: list[Row] = field(default_factory=list)
    _last: str | None = None

    @classmethod
    def of(cls, run: Run) -> Self:
        book = cls(run)
        for number, row in files.read_lines(book.path):
            place = f"{book.path}, line {number}"
            if row.get("previous") != book._last:
                raise BadInput(f"{place} does not follow the line before it. Restore the file from a copy.")
            try:
                book.rows.append(_SCHEMAS[row["schema"]].model_validate(row))
            except (KeyError, TypeError, ValidationError):
                raise BadInput(f"{place} is damaged. Restore the file from a copy.") from None
            book._last = files.digest(row)
        return book

    @property
    def path(self) -> Path:
        return self.run.folder / "notebook.jsonl"

    @property
    def market_file(self) -> Path:
        return self.run.folder / "market.json"

    @property
    def baselines(self) -> Baselines | None:
        return next((row for row in self.rows if isinstance(row, Baselines)), None)

    @property
    def candidates(self) -> list[Candidate]:
        return [row for row in self.rows if isinstance(row, Candidate)]

    @property
    def certifications(self) -> list[Certification]:
        return [row for row in self.rows if isinstance(row, Certification)]

    def append(self, entry: Row) -> None:
        schema = next(name for name, kind in _SCHEMAS.items() if isinstance(entry, kind))
        row = {"schema": schema, "previous": self._last, **entry.model_dump(mode="json")}
        jsonl.append(self.path, row)
        self.rows.append(entry)
        self._last = files.digest(row)

    def folder(self, name: str) -> Path:
        """Return the files of a candidate, by its id, or of a baseline, by its name."""
        return self.run.folder / "strategies" / name

    def source_file(self, name: str) -> Path:
        return self.folder(name) / "strategy.py"

    def keep(self, name: str, market: Market, result: Backtest) -> None:
        orders = [
            (market.dates[day], markup.cell(market.symbols[symbol]), f"{result.orders[day, symbol]:.8g}")
            for day, symbol in zip(*result.orders.nonzero(), strict=True)
        ]
        curve = zip(market.dates, result.equity.tolist(), strict=True)
        for file, rows in (
            ("equity.csv", [("date", "equity"), *curve]),
            ("orders.csv", [("date", "symbol", "shares"), *orders]),
        ):
            csv.writer(text := io.StringIO()).writerows(rows)
            files.write_text(self.folder(name) / file, text.getvalue())

    def curve(self, name: str) -> dict[str, float]:
        """Equity by date."""
        path = self.folder(name) / "equity.csv"
        try:
            return {day: float(worth) for day, worth in csv.reader(path.read_text().splitlines()[1:])}
        except (OSError, ValueError):
            raise BadInput(f"{path} is missing or damaged. Restore the file from a copy.") from None
