"""Draw an explanation in the terminal."""

from collections.abc import Iterator
from itertools import zip_longest

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table as Grid
from rich.text import Text

from benchgate.report import render
from benchgate.report import steps as wording
from benchgate.results.outcomes import Table
from benchgate.trajectories import facts
from benchgate.util.files import Json
from benchgate.util.markup import count, plain, some

_STYLES = {
    "model": "bold",
    "flag": "yellow",
    "note": "dim",
    "said": "italic",
    "did": "cyan",
    "saw": "dim",
    "pass": "bold green",
    "fail": "bold red",
}
_MARGINS = {"did": "> ", "saw": "| "}
"""What tells the kinds of line apart where there is no colour."""


def _text(text: str, style: str = "") -> Text:
    return Text(plain(text), style=style)


def _cell(lines: list[wording.StyledLine]) -> Text:
    return Text("\n").join(
        Text(_MARGINS.get(style, "") + part, style=_STYLES[style])
        for style, text in lines
        for part in text.split("\n")
    )


def _heading(result: Json, name: str, group: str, groups: set[str]) -> str:
    return name + (f" ({group})" if len(groups) > 1 else "") + (" (simulated)" if result["simulated"] else "")


def task(explained: Json, *, full: bool) -> Group:
    parts: list[RenderableType] = []
    for view in explained["views"]:
        heading = _heading(
            explained, view["task"], view["group"], {view["group"] for view in explained["views"]}
        )
        parts += [_text(heading, "bold cyan"), *_view(view, full=full), ""]
    remarks = [*wording.unsearched(explained["unsearched"]), wording.OBSERVED]
    return Group(*parts, *(_text(remark, "dim") for remark in remarks))


def _view(view: Json, *, full: bool) -> Iterator[RenderableType]:
    by_name = {(trial["route"], trial["trial"]): trial for trial in view["trials"]}
    shown = [by_name[item["route"], item["trial"]] for item in view["shown"]]
    yield from (_text(difference["sentence"], "bold") for difference in view["differences"])
    grid = Grid(box=box.SQUARE, show_lines=True, expand=True)
    grid.add_column("Step", no_wrap=True, width=6)
    for trial in shown:
        grid.add_column(_text(f"{trial['route']}\n{trial['trial']}"), overflow="fold", ratio=1)
    differing = {difference["step"] for difference in view["differences"]}
    for n, steps in enumerate(zip_longest(*(trial["steps"] for trial in shown)), 1):
        label = _text(f"{n}\ndiffer", "bold yellow") if n in differing else _text(str(n))
        grid.add_row(label, *(_cell(wording.step(step, full=full) if step else []) for step in steps))
    grid.add_row("End", *(_cell(wording.ending(trial, full=full)) for trial in shown))
    yield grid
    unknown: dict[str, list[str]] = {}
    for trial in shown:
        for text in trial["unknown"]:
            unknown.setdefault(text, []).append(trial["trial"])
    yield from (_text(f"- {', '.join(names)}: {text}") for text, names in unknown.items())
    yield from (_text(f"- {note}") for note in view["notes"])
    if len(shown) < len(view["trials"]):
        rows = [
            [
                trial["route"],
                trial["trial"] + (" (rerun)" if trial["rerun"] else ""),
                wording.result(trial),
                str(len(trial["steps"]) or "unknown"),
                wording.cost(trial["cost"]),
                ", ".join(trial["facts"]),
            ]
            for trial in view["trials"]
        ]
        head = ["Route", "Trial", "Result", "Steps", "Cost", "Recorded"]
        yield ""
        yield render.table(Table("All trials of this task", head, rows, "--trial NAME shows another."))


def losses(explained: Json) -> Group:
    parts: list[RenderableType] = []
    groups = {route["group"] for route in explained["routes"]}
    for route in explained["routes"]:
        parts.append(
            _text(f"{_heading(explained, route['name'], route['group'], groups)} {_lead(route)}", "bold")
        )
        parts += [_text(f"- {remark}") for remark in _remarks(route)]
        for table in _tables(route):
            parts += ["", render.table(table)] if table.rows else []
        parts.append("")
    return Group(*parts, _text(f"{wording.OBSERVED} Name a task to see its steps.", "dim"))


def _lead(route: Json) -> str:
    what = f"scored below {route['baseline']}" if route["baseline"] else "fell short of a pass"
    tasks = count(route["tasks"], "shared task" if route["baseline"] else "task")
    return f"{what} on {len(route['lost_tasks'])} of {tasks}."


def _remarks(route: Json) -> Iterator[str]:
    if route["not_comparable"]:
        yield f"It is not held against its baseline: {route['not_comparable']}."
    if route["complete"] is False:
        yield "It did not finish."
    if route["sample"]:
        yield "It stopped early, so these tasks are a sample."
    if route["reused"]:
        yield f"These are the results of {route['reused']['source']}, which ran at another time."
    if not route["joined"]:
        named = " Models are the agent's own word." if route["by_model"] else ""
        yield f"No requests are joined to its trials, so tiers and fallbacks are unknown.{named}"
    if route["tasks_of_unknown_cost"]:
        yield f"The cost of {count(route['tasks_of_unknown_cost'], 'task')} is unknown."


def _share(value: float | None) -> str:
    return "none" if value is None else f"{value:.0%}"


def _tables(route: Json) -> Iterator[Table]:
    lost, other = route["lost_trials"], route["other_trials"]
    yield Table(
        "Losses by what was recorded",
        ["Recorded", "Lost trials", "Other trials", "Lost tasks"],
        [
            [
                f"{row['fact']}: {facts.WORDS[row['fact']]}",
                f"{row['trials']} of {lost}",
                f"{row['other_trials']} of {other}",
                some(row["tasks"]),
            ]
            for row in route["by_fact"]
        ],
        ("A trial may be in several rows." if len(route["by_fact"]) > 1 else ""),
    )
    for noun in ("tier", "model") if lost else ():
        yield Table(
            f"Share of steps on each {noun}",
            [noun.capitalize(), "In lost trials", "In other trials", "Lost tasks with most steps on it"],
            [
                [row["name"], _share(row["share_in_lost"]), _share(row["share_in_other"]), some(row["tasks"])]
                for row in route[f"by_{noun}"]
            ],
        )
    yield _dearest(route)


def _dearest(route: Json) -> Table:
    head = ["Task", "Cost", "Share", "Trials", "Score"]
    if route["baseline"]:
        head.append(f"Cost on {route['baseline']}")
    rows = []
    for row in route["dearest"]:
        share = "unknown" if row["share"] is None else _share(row["share"])
        cells = [row["task"], wording.cost(row["cost"]), share, str(row["trials"]), _share(row["score"])]
        if route["baseline"]:
            cells.append(wording.cost(row["baseline_cost"]) if row["baseline_cost"] else "")
        rows.append(cells)
    return Table("Tasks that cost most", head, rows)
