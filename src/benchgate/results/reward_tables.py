"""Read results that come as tables: BitRouter's evidence folders, and reward tables in CSV."""

import csv
import json
import math
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from benchgate.errors import BadInput
from benchgate.results import faults, saving_parts
from benchgate.results.harbor_trials import as_time
from benchgate.results.outcomes import Cost, Outcome, RouteResults
from benchgate.util import files, headers, money
from benchgate.util.files import Json
from benchgate.util.userfiles import read_text

OUTCOMES, USAGE = "benchmark-outcomes.jsonl", "cloud-usage.jsonl"
MAX_BYTES = 256 << 20
_TASK_COLUMNS = ("task_name", "task", "task_id")
_BLANKS = ("", "na", "n/a", "null", "none")
_DECIMAL = re.compile(r"\d+([.,]\d+)?([eE][-+]?\d+)?")


def _rows(path: Path, arm: RouteResults) -> Iterator[tuple[str, Json]]:
    text = read_text(path, limit=MAX_BYTES)
    arm.checksums[str(path)] = files.file_digest(path)
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            try:
                row = json.loads(line)
            except (ValueError, RecursionError):
                row = None
            yield f"{path.name}, line {number}", row if isinstance(row, dict) else {}


def _is_amount(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)


def read_evidence(folder: Path) -> RouteResults:
    arm = RouteResults(name=folder.name)
    for place, row in _rows(folder / OUTCOMES, arm):
        if (
            not isinstance(row.get("task_id"), str)
            or "reward" not in row
            or not (row["reward"] is None or _is_amount(row["reward"]))
        ):
            arm.damaged.append(f"{place} has no task and reward that can be read")
            continue
        reason = row.get("failed_reason")
        error = str(reason) if reason not in (None, "", "verifier_failed") else None
        outcome = Outcome(row["task_id"], str(row.get("trial_name") or place), row["reward"], error=error)
        outcome.end_on(faults.of_row(error, outcome.reward))
        outcome.started, outcome.ended = (
            as_time(row.get(f"agent_{end}_at")) for end in ("started", "finished")
        )
        arm.outcomes.append(outcome)
    if not arm.outcomes:
        raise BadInput(f"{folder / OUTCOMES} has no line with a `task_id` and a numeric `reward`.")
    arm.planned, arm.knows_its_tasks = len(arm.outcomes) + len(arm.damaged), False
    if (folder / USAGE).is_file():
        _add_usage(arm, [row for _, row in _rows(folder / USAGE, arm)])
    return arm


def _add_usage(arm: RouteResults, rows: list[Json]) -> None:
    rows = list({row.get("request_id") or number: row for number, row in enumerate(rows)}.values())
    charges = [row["final_charge_micro_usd"] for row in rows if _is_amount(row.get("final_charge_micro_usd"))]
    has_cache = any("cache_read_tokens" in row for row in rows)
    total = round(sum(charges))
    if len(charges) < len(rows) or not rows:
        arm.cost = Cost(total if has_cache else 0)
        arm.notes.append(
            f"{len(rows) - len(charges)} usage rows have no charge; the others come to {money.show(total)}."
        )
    else:
        arm.cost = Cost(total, total, "computed") if has_cache else Cost(0, total, "upper-bound")
    why = (
        ""
        if has_cache
        else "hold no cache counts, so the charges are upper bounds from a price table, not bills. They "
    )
    arm.notes.append(f"The usage rows {why}name no task, so the cost cannot be split by task.")
    mix = Counter(str(row.get("model_id") or "unknown") for row in rows)
    arm.bill = saving_parts.fitted(rows) if len(charges) == len(rows) else None
    arm.traffic = {"requests": len(rows), "model_mix": dict(mix.most_common())}


def read_rewards(path: Path) -> RouteResults:
    """Read a row for each trial, with a task, a `reward` and perhaps a `cost_usd`. Titles are passed over."""
    lines = read_text(path, limit=MAX_BYTES).split("\n")
    start, delimiter, names = _header(path, lines)
    arm = RouteResults(
        name=path.stem.removesuffix(".rewards"), checksums={str(path): files.file_digest(path)}
    )
    task_column = next(name for name in _TASK_COLUMNS if name in names)
    reader = csv.reader(
        (line + "\n" for line in lines[start + 1 :]), delimiter=delimiter, skipinitialspace=True
    )
    try:
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            if (
                not any(cells)
                or cells[0].startswith("#")
                or [headers.column_name(cell) for cell in cells] == names
            ):
                continue
            place, row = f"{path}, line {start + 1 + reader.line_num}", dict(zip(names, cells, strict=False))
            if not row.get(task_column) or "reward" not in row or any(cells[len(names) :]):
                raise BadInput(
                    f"{place} does not fit the header: it needs a task and a reward. Correct or remove it."
                )
            if row[task_column].lower() in ("total", "totals", "sum", "mean", "average"):
                raise BadInput(f"{place} looks like a total, not a trial. Remove it.")
            trial = row.get("trial_name") or f"line {start + 1 + reader.line_num}"
            arm.outcomes.append(
                Outcome(
                    row[task_column],
                    trial,
                    _reward(row["reward"], place),
                    row.get("task_checksum", "").lower() or None,
                    cost=_cost(row.get("cost_usd", ""), place),
                )
            )
    except csv.Error as error:
        raise BadInput(f"{path}, line {start + 1 + reader.line_num}: {error}.") from None
    for outcome in arm.outcomes:
        outcome.end_on(faults.of_row(None, outcome.reward))
    arm.planned, arm.knows_its_tasks = len(arm.outcomes), False
    arm.cost = Cost.total([outcome.cost for outcome in arm.outcomes])
    arm.cost_by_task = any(outcome.cost.high is not None for outcome in arm.outcomes)
    return arm


def _header(path: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    for number, delimiter, titles in headers.candidates(lines):
        names = [headers.column_name(title) for title in titles]
        if "reward" in names and set(_TASK_COLUMNS) & set(names):
            headers.refuse_repeats(path, number, names, (*_TASK_COLUMNS, "reward", "cost_usd"))
            return number - 1, delimiter, names
    raise BadInput(f"{path} has no header with the columns `task_name` and `reward`.")


def _cost(text: str, place: str) -> Cost:
    if text.lower() in _BLANKS:
        return Cost()
    try:
        # A trial's cost has many decimals, which a spreadsheet may write as 0,0295 or as 2.95E-02.
        dollars = float(text.replace(",", ".")) if _DECIMAL.fullmatch(text) else money.parse_dollars(text)
    except ValueError:
        dollars = None
    if not isinstance(dollars, float) or dollars >= 1e9:
        raise BadInput(f"{place}: the cost `{text[:40]}` is not an amount of dollars, such as 1.25.")
    return Cost(money.micro(dollars), money.micro(dollars), "stated")


def _reward(text: str, place: str) -> float | None:
    words = {"true": 1.0, "false": 0.0} | dict.fromkeys(_BLANKS)
    if text.lower() in words:
        return words[text.lower()]
    try:
        reward = float(text.removesuffix("%").replace(",", ".")) / (100 if text.endswith("%") else 1)
    except ValueError:
        reward = math.nan
    if not math.isfinite(reward):
        raise BadInput(f"{place}: the reward `{text[:40]}` is not a number.")
    return reward
