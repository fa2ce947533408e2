"""Where a campaign's market comes from: the synthetic generator, or a folder of the user's files."""

from bisect import bisect_left
from datetime import date
from itertools import pairwise
from pathlib import Path
from statistics import median

import numpy as np

from benchgate.errors import BadInput, Problems, Unresolved, suggest
from benchgate.quant import exports, synthetic
from benchgate.quant.exports import Series
from benchgate.quant.market import Market
from benchgate.quant.settings import Data
from benchgate.util import files
from benchgate.util.markup import count, some

MAX_SYMBOLS = 500
MAX_GAP_DAYS = 7
"""From one trading day to the next. Longer than any ordinary holiday."""
MOST_PROBLEMS = 100
_INDEX = "IDX"
_JUMP = 1.8


def in_sample(data: Data) -> tuple[Market, list[str]]:
    """Return the market, and what the user should know about it. This never touches the holdout's folder."""
    return read(data.csv, data) if data.csv else (synthetic.in_sample(data.seed), [])


def holdout(data: Data, before: Market) -> tuple[Market, list[str]]:
    """Return the days that follow `before`, with the symbols in the same order."""
    if not data.csv:
        return synthetic.holdout(data.seed), []
    if not data.holdout:
        raise BadInput("The campaign's spec names no holdout. Give its folder with --holdout.")
    later, remarks = read(data.holdout, data.model_copy(update={"index": before.symbols[0]}))
    if later.symbols != before.symbols:
        raise BadInput(
            f"{data.holdout} must hold the campaign's symbols. "
            f"These are on one side only: {some(sorted({*later.symbols} ^ {*before.symbols}))}."
        )
    last, first = date.fromisoformat(before.dates[-1]), date.fromisoformat(later.dates[0])
    if first <= last:
        raise BadInput(f"{data.holdout} starts on {first}, but the campaign saw the days up to {last}.")
    if (first - last).days > MAX_GAP_DAYS and data.gaps == "refuse":
        raise BadInput(
            f"There is a gap between the campaign's last day, {last}, and the holdout's first, {first}."
        )
    seam = before.days(len(before) - 1, len(before)).followed_by(later.days(0, 1))
    if jumps := _jumps(seam):
        raise BadInput(f"The holdout does not continue the campaign's prices. {jumps[0]}")
    return later, remarks


def read(source: Path, data: Data) -> tuple[Market, list[str]]:
    """Read a folder with a file for each symbol, or one file. Folders inside the folder are not entered."""
    by_symbol = _series(source, data)
    index = data.index or (next(iter(by_symbol)) if len(by_symbol) == 1 else _INDEX)
    if index not in by_symbol:
        raise BadInput(
            f"{source} has no symbol `{index}`. Set `index` to the one that stands for the market: "
            f"{some(sorted(by_symbol))}.{suggest(index, by_symbol)}"
        )
    series = sorted(by_symbol.values(), key=lambda one: (one.symbol != index, one.symbol))
    days, remarks = _shared_days(source, series, data)
    bars = np.array([[one.bars[day] for one in series] for day in days])
    market = Market(tuple(one.symbol for one in series), tuple(map(str, days)), bars)
    if unadjusted := [one.symbol for one in series if one.adjusted_differs]:
        remarks.append(f"The adjusted close of {some(unadjusted)} is not used. Set `adjust` to use it.")
    if silent := [one.symbol for one in series if one.lacks_volume]:
        remarks.append(f"Some volumes of {some(silent)} are missing. Strategies are shown 0 for them.")
    remarks += [
        f"Mended: {one.symbol} opens or closes just outside its range on {some(one.widened, 3)}. "
        "The high or the low was moved to hold it."
        for one in series
        if one.widened
    ]
    remarks += [
        f"Left out: {place}, which has a time and no date, so its day is not over."
        for one in series
        for place in one.left_out
    ]
    return market, remarks + _jumps(market)[:5]


def _series(source: Path, data: Data) -> dict[str, Series]:
    try:
        paths = [source] if source.is_file() else sorted(filter(_is_export, source.iterdir()))
    except OSError as error:
        raise BadInput(f"Cannot read {source}: {error.strerror}.") from None
    if any(path.suffix.lower() != ".txt" for path in paths):  # then a .txt file may be just a note
        paths = [path for path in paths if path.suffix.lower() != ".txt" or exports.has_header(path)]
    if not paths:
        raise BadInput(f"{source} holds no .csv, .tsv or .txt file.")
    problems, result = Problems(), dict[str, Series]()
    for path in paths:
        with problems.collecting():
            for one in exports.read(path, data):
                if (first := result.setdefault(one.symbol, one)) is not one:
                    raise BadInput(f"{path}: {one.symbol} is a duplicate of the symbol in {first.path}.")
    _check(source, problems)
    if len(result) > MAX_SYMBOLS:
        raise BadInput(f"{source} has {len(result):,} symbols, past the limit of {MAX_SYMBOLS}.")
    return result


def _is_export(path: Path) -> bool:
    """macOS and Excel leave files of their own beside the user's, and a download may have its notes."""
    is_litter = path.name.lower().startswith((".", "~$", "readme", "license"))
    return path.suffix.lower() in (".csv", ".tsv", ".txt") and not is_litter


def _check(source: Path, problems: list[str]) -> None:
    if more := problems[MOST_PROBLEMS:]:
        problems = [*problems[:MOST_PROBLEMS], f"There are {len(more):,} more."]
    if problems:
        raise Unresolved(problems, f"The prices in {source} cannot be used:")


def _shared_days(source: Path, series: list[Series], data: Data) -> tuple[list[date], list[str]]:
    first, last = max(min(one.bars) for one in series), min(max(one.bars) for one in series)
    known = sorted({day for one in series for day in one.bars})
    span = [day for day in known if first <= day <= last]
    days = [day for day in span if all(day in one.bars for one in series)]
    if len(days) < 2:
        raise BadInput(f"The symbols in {source} share {count(len(days), 'day')}, which is too few.")
    if median((after - before).days for before, after in pairwise(span)) > 4:
        raise BadInput(f"{source} does not hold daily bars: most are more than four days apart.")
    gaps = _gaps(source, series, span)
    if gaps and data.gaps == "refuse":
        remedy = "Add the missing rows, or set `gaps` to skip to use the shared days only."
        _check(source, [*gaps[:10], remedy])
    remarks = [f"Only the days that all symbols share are used. {gap}" for gap in gaps[:5]]
    if outside := len(known) - len(span):
        remarks.append(
            f"Left out: {count(outside, 'day')} before {first} or after {last}, which some symbols lack."
        )
    return days, remarks


def _gaps(source: Path, series: list[Series], span: list[date]) -> list[str]:
    gaps = [
        f"{one.path}: {one.symbol} has a gap: no bar for {some(missing, 3)}, when other symbols traded."
        for one in series
        if (missing := [str(day) for day in span if day not in one.bars])
    ]
    return gaps + [
        f"{source}: there is a gap in every symbol, from {before} to {after}."
        for before, after in pairwise(span)
        if (after - before).days > MAX_GAP_DAYS
    ]


def _jumps(market: Market) -> list[str]:
    ratios = market.close[1:] / market.close[:-1]
    return [
        f"{market.symbols[symbol]} moves {ratios[day, symbol] - 1:+.0%} on {market.dates[day + 1]}. "
        "If that is a split, use adjusted prices."
        for day, symbol in np.argwhere((ratios > _JUMP) | (ratios < 1 / _JUMP))
    ]


def split(market: Market, holdout_from: str, folder: Path) -> dict[Path, Market]:
    """Write the days before `holdout_from` and the rest to two new folders."""
    cut = bisect_left(market.dates, holdout_from)
    if not 1 < cut < len(market) - 1:
        raise BadInput(
            f"{holdout_from} is not well inside the days from {market.dates[0]} to {market.dates[-1]}."
        )
    parts = {folder / "in-sample": market.days(0, cut), folder / "holdout": market.days(cut, len(market))}
    if taken := [path for path in parts if path.exists()]:
        raise BadInput(f"{taken[0]} exists already. Choose another --output.")
    for path, part in parts.items():
        write(part, path)
    return parts


def write(market: Market, folder: Path) -> None:
    """Write a plain file for each symbol, which `read` turns into the same market."""
    for column, symbol in enumerate(market.symbols):
        rows = zip(market.dates, market.bars[:, column].tolist(), strict=True)
        lines = ["Date,Open,High,Low,Close,Volume", *(",".join([day, *map(repr, bar)]) for day, bar in rows)]
        files.write_text(folder / f"{symbol}.csv", "\n".join(lines) + "\n")
