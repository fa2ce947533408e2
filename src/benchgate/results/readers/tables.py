"""Read a table with a row for each trial, or with a row for each task and a column for each route."""

import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from benchgate.errors import BadInput, suggest
from benchgate.results import unrecorded
from benchgate.results.outcomes import Cost, Outcome, RouteResults
from benchgate.results.readers import cells, grids
from benchgate.results.readers.grids import Grid, Header
from benchgate.results.readers.source import Source
from benchgate.util import headers
from benchgate.util.markup import some

MAX_ROUTES = 200

_USUAL = {
    "task": "task_name task task_id instance_id instance sample_id problem_id question_id",
    "reward": "reward score resolved is_resolved passed pass solved success correct",
    "cost": "cost_usd cost total_cost total_cost_usd",
    "route": "route arm model model_name model_name_or_path model_id agent agent_name system submission",
    "attempt": "trial_name trial trial_id attempt epoch repeat repetition rep seed run run_id",
    "dataset": "dataset benchmark group",
    "checksum": "task_checksum checksum",
    "error": "error exception_type",
}
"""The names by which a column is known without being named, the likeliest first."""
_ROUTE_ITSELF = ("route", "arm")
_ATTEMPT_COLUMN = re.compile(r"(attempt|run|trial|epoch|seed|try|repeat|rep)_?\d+")
_NO_OUTCOME = re.compile(
    r"cost|usd|price|token|time|second|duration|latency|difficulty|weight|^(is|has|n|num)_"
)
_TOTALS = {"total", "totals", "grand total", "subtotal", "sum", "mean", "average"}
_NO_ERROR = cells.BLANKS | {"false", "no", "0"}
_NOT_A_REWARD = "is neither a number nor a word such as `passed` or `failed`"
_NOT_A_COST = "is not an amount of dollars, such as 1.25"


def recognises(source: Source) -> bool:
    header = _header(source)
    if not header:
        return False
    is_ungraded = "model_patch" in header.names and not set(_names_for(source, "reward")) & set(header.names)
    return not is_ungraded


def _header(source: Source) -> Header | None:
    """Find the header: the first line that names a task's column, and a reward's if any line does."""
    wanted = {role: set(_names_for(source, role)) for role in ("task", "reward")}
    with_task = [header for header in grids.possible_headers(source) if wanted["task"] & set(header.names)]
    with_both = [header for header in with_task if wanted["reward"] & set(header.names)]
    return next(iter(with_both or with_task), None)


def _names_for(source: Source, role: str) -> list[str]:
    if role in source.options.columns:
        return [headers.column_name(name) for name in source.options.columns[role]]
    return _USUAL[role].split()


@dataclass
class _Table:
    source: Source
    grid: Grid

    def is_named(self, role: str) -> bool:
        return role in self.source.options.columns

    def find(self, role: str) -> list[str]:
        """Find the columns that have a role. One that the user has given another role has no usual one."""
        wanted = _names_for(self.source, role)
        if not self.is_named(role):
            taken = {name for other in self.source.options.columns for name in _names_for(self.source, other)}
            return [name for name in wanted if name in self.grid.titles and name not in taken]
        found = [name for name in wanted if name in self.grid.titles]
        if any(wanted) and not found:
            hint = suggest(wanted[0], self.grid.titles.values())
            raise BadInput(f"--column: {self.source.path} has no `{wanted[0]}`, only {self.listing}.{hint}")
        return found

    def cells(self, role: str) -> list[str]:
        """Return the cells of the role's column, or blanks where it has none."""
        found = self.find(role)
        return self.grid.column(found[0]) if found else [""] * len(self.grid.places)

    def others(self) -> list[str]:
        used = {name for role in _USUAL for name in self.find(role)}
        return [name for name in self.grid.titles if name not in used]

    @property
    def listing(self) -> str:
        return some([f"`{title}`" for title in self.grid.titles.values()], 12)

    def refusal(self, row: int, problem: str) -> BadInput:
        return BadInput(f"{self.source.path}, {self.grid.places[row]}{problem}.")

    def parsed[T](self, name: str, parse: Callable[[str, str | None], T], what: str, problem: str) -> list[T]:
        column = self.grid.column(name)
        distinct = dict.fromkeys(column)
        mark = cells.decimal_mark(distinct)
        values = {}
        for text in distinct:
            try:
                values[text] = parse(text, mark)
            except ValueError as error:
                why = error if isinstance(error, cells.AmbiguousError) else problem
                raise self.refusal(column.index(text), f": the {what} `{text[:40]}` {why}") from None
        return [values[text] for text in column]


def read(source: Source) -> list[RouteResults]:
    header = _header(source)
    assert header
    table = _Table(source, grids.read(source, header))
    tasks = _tasks(table)
    columns = _reward_columns(table)
    in_use = [*columns, *(name for role in _USUAL for name in table.find(role))]
    headers.refuse_repeats(source.path, header.line, header.names, in_use)
    source.check_size(len(tasks) * len(columns))
    names = _route_names(table, tasks)
    are_attempts = all(_ATTEMPT_COLUMN.fullmatch(column) for column in columns)
    trials: dict[str, list[Outcome]] = defaultdict(list)
    for column in columns:
        title = "" if len(columns) == 1 or are_attempts else table.grid.titles[column]
        for name, outcome in zip(names, _outcomes(table, tasks, column, len(columns) > 1), strict=True):
            trials[f"{name} {title}" if title else name].append(outcome)
    if len(trials) > MAX_ROUTES:
        raise BadInput(f"{source.path} is past the limit of {MAX_ROUTES} routes.")
    return [
        RouteResults(
            name.strip() or source.name,
            outcomes,
            planned=len(outcomes),
            knows_its_tasks=False,
            checksums=source.checksums,
            notes=_passed_over(table, columns),
        )
        for name, outcomes in trials.items()
    ]


def _tasks(table: _Table) -> list[str]:
    tasks = table.cells("task")
    if not tasks:
        raise BadInput(f"{table.source.path} has a header and no rows.")
    for task in dict.fromkeys(tasks):
        if not task:
            problem = " does not fit the header: it needs a task and a reward. Correct or remove it"
            raise table.refusal(tasks.index(task), problem)
        if task.lower() in _TOTALS:
            raise table.refusal(tasks.index(task), " looks like a total, not a trial. Remove it")
    return tasks


def _reward_columns(table: _Table) -> list[str]:
    """Find the column of rewards, or else one for each route."""
    found = table.find("reward")
    if found and (table.is_named("reward") or len(found) == 1):
        return found
    if "reward" in found:
        return ["reward"]
    wide = [name for name in table.others() if not _NO_OUTCOME.search(name) and _holds_outcomes(table, name)]
    if len(wide) > 1 and not found:
        return wide
    example = table.grid.titles[(found or wide or table.others() or list(table.grid.titles))[0]]
    raise BadInput(
        f"{table.source.path} is a table with the columns {table.listing}, and it is not clear which is the "
        f"reward. Name it, as in {_flags('reward', example)}."
    )


def _flags(role: str, *titles: str) -> str:
    return shlex.join(word for title in titles for word in ("--column", f"{role}={title}"))


def _holds_outcomes(table: _Table, name: str) -> bool:
    """Say whether most cells are a pass, a failure or a score up to 1. A stray one is refused later."""
    filled = Counter(text for text in table.grid.column(name) if text.lower() not in cells.BLANKS)
    outcomes = 0
    for text, times in filled.items():
        try:
            reward = cells.outcome(text, ",")
        except ValueError:
            continue
        if reward is not None and not 0 <= reward <= 1:
            return False
        outcomes += times
    return 2 * outcomes > filled.total()


def _passed_over(table: _Table, columns: list[str]) -> list[str]:
    """Note the columns of a wide table that are not read, in case one of them was meant as a route."""
    read = {name for column in columns for name in (column, *_costs_of(column))}
    titles = [f"`{table.grid.titles[name]}`" for name in table.others() if name not in read]
    if len(columns) == 1 or not titles:
        return []
    return [f"Each column of outcomes is a route. These were passed over: {some(titles, 12)}."]


def _costs_of(column: str) -> tuple[str, ...]:
    """Name the columns that may hold the costs of a route's column."""
    return f"{column}_cost_usd", f"{column}_cost", f"cost_{column}"


def _outcomes(table: _Table, tasks: list[str], column: str, is_wide: bool) -> list[Outcome]:
    rewards = table.parsed(column, cells.outcome, "reward", _NOT_A_REWARD)
    priced = table.find("cost")
    if is_wide:
        priced = [name for name in _costs_of(column) if name in table.grid.titles]
    costs = table.parsed(priced[0], cells.cost, "cost", _NOT_A_COST) if priced else [Cost()] * len(tasks)
    outcomes = [
        Outcome(task, trial or place, reward, checksum.lower() or None, cost=cost, dataset=dataset)
        for task, trial, place, reward, checksum, cost, dataset in zip(
            tasks,
            table.cells("attempt"),
            table.grid.places,
            rewards,
            table.cells("checksum"),
            costs,
            table.cells("dataset"),
            strict=True,
        )
    ]
    errors = [""] * len(tasks) if is_wide else table.cells("error")
    for outcome, error in zip(outcomes, errors, strict=True):
        if error and error.lower() not in _NO_ERROR:
            outcome.error = " ".join(error.split())[:80]
        if outcome.error or outcome.reward is None:
            outcome.end_on(unrecorded.fault_of_row(outcome.error, outcome.reward))
    if "fault" in table.grid.titles:  # as in the `trials.csv` of a report
        for outcome, fault in zip(outcomes, table.grid.column("fault"), strict=True):
            outcome.end_on(fault if fault in ("route", "ours") else outcome.ended_on)
    return outcomes


def _route_names(table: _Table, tasks: list[str]) -> list[str]:
    """Name each row's route, or leave it blank where the table has only one."""
    keys = tasks
    if table.find("dataset"):
        keys = [f"{dataset}\n{task}" for dataset, task in zip(table.cells("dataset"), tasks, strict=True)]
    names = [""] * len(tasks)
    splitting = []
    for name in table.find("route"):
        column = table.grid.column(name)
        split = [f"{before}\n{value}" for before, value in zip(keys, column, strict=True)]
        # A column of which no task has two values, such as the model that a router chose, is no route.
        if table.is_named("route") or name in _ROUTE_ITSELF or len(set(split)) > len(set(keys)):
            names = [
                f"{before} {value or '(blank)'}".strip() for before, value in zip(names, column, strict=True)
            ]
            keys = split
            splitting.append(name)
        if name in _ROUTE_ITSELF and not table.is_named("route"):
            break
    if not table.source.options.one_route:
        _refuse_unnamed_routes(table, keys, splitting)
    return names


def _refuse_unnamed_routes(table: _Table, keys: list[str], splitting: list[str]) -> None:
    """Refuse a column each of whose values has all the tasks. Only its owner knows if those are attempts."""
    tasks = len(set(keys))
    if not 1 < tasks < len(keys):
        return
    for name in table.others():
        column = table.grid.column(name)
        if _is_crossed(keys, column, tasks):
            title = table.grid.titles[name]
            values = some([value[:40] for value in dict.fromkeys(column)], 4)
            raise BadInput(
                f"{table.source.path} has each task again for each value of `{title}` ({values}). "
                f"If those are routes, add {_flags('route', *splitting, title)}. "
                f"If they are attempts of one route, add {_flags('attempt', title)}."
            )


def _is_crossed(keys: list[str], column: list[str], tasks: int) -> bool:
    """Say whether nearly every task has nearly every value, and each value equally often."""
    values = set(column)
    if not 1 < len(values) <= MAX_ROUTES:
        return False
    rows = Counter(zip(column, keys, strict=True))
    shapes = Counter((value, times) for (value, _), times in rows.items())
    regular = sum(max(n for (other, _), n in shapes.items() if other == value) for value in values)
    return len(rows) >= 0.7 * tasks * len(values) and regular >= 0.9 * len(rows)
