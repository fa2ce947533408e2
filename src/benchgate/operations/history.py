"""Read runs over time: those of a spec or a folder, or any results in the order given."""

from dataclasses import dataclass, replace
from pathlib import Path

from benchgate.errors import BadInput
from benchgate.lifecycle import schedule, trend
from benchgate.operations import sources, specs, successive_results
from benchgate.report import history_page
from benchgate.results import history, stopped_runs, timeline
from benchgate.results.figures import HistoryRow
from benchgate.results.history_figures import History, Timeline
from benchgate.results.route_runs import RouteRun
from benchgate.runs import registry
from benchgate.runs.folder import Run
from benchgate.runs.named_spec import NamedSpec
from benchgate.store import location
from benchgate.util import files

PAGE = "history.html"


@dataclass
class _Series:
    title: str
    seen: list[RouteRun]
    rows: list[HistoryRow]
    timeline: Timeline


def read(names: list[str], *, page_folder: Path | None = None, accept: bool = False) -> History:
    """Read the history. With `accept`, what is alarming at the last run becomes the usual level."""
    every = _series(names, accept=accept)
    if not any(one.timeline["alarms"] or timeline.by_route(one.seen) for one in every):
        nothing = stopped_runs.alarm(every[0].title, "", "no run has measured anything to watch")
        every[0].timeline["alarms"].append(nothing)
    page = None
    if page_folder:
        location.refuse_url(page_folder)
        page = page_folder.expanduser().absolute() / PAGE
        files.write_text(page, history_page.render([(one.title, one.seen, one.timeline) for one in every]))
    return History(
        history=[row for one in every for row in one.rows],
        alarms=[alarm for one in every for alarm in one.timeline["alarms"]],
        past_alarms=[alarm for one in every for alarm in one.timeline["past_alarms"]],
        changes=[change for one in every for change in one.timeline["changes"]],
        pooled=[pooled for one in every for pooled in one.timeline["pooled"]],
        page=str(page) if page else None,
    )


def _series(names: list[str], *, accept: bool) -> list[_Series]:
    if not names:
        raise BadInput("Give a spec, a folder of runs, or results in their order.")
    is_url = location.is_url(names[0])
    path = location.folder_of(names[0]) if is_url else Path(names[0]).expanduser().absolute()
    if len(names) == 1 and (series := _stored_series(path, accept=accept)):
        return series
    if len(names) == 1 and not is_url and not registry.locate(names[0]).exists():
        raise BadInput(f"{path} does not exist. Name a spec, a folder of runs, or results in their order.")
    if accept:
        raise BadInput("--accept needs a spec or a folder of runs, where it can be remembered.")
    return [_of_results(successive_results.read(names))]


def _stored_series(path: Path, *, accept: bool) -> list[_Series]:
    """Read a spec or a folder of runs. For anything else, return nothing."""
    if path.suffix in (".yaml", ".yml", ".json") and path.is_file():
        specs.load(path)
        spec = specs.named(path)
        return [_of_spec(spec, registry.runs_of(spec), accept=accept)]
    if _holds_nothing(path):
        return [_Series(path.name, [], [], timeline.build([]))]
    return [
        _of_spec(replace(registry.spec_of(runs[-1]), name=name), runs, accept=accept)
        for name, runs in registry.by_spec(path).items()
    ]


def _holds_nothing(path: Path) -> bool:
    if location.address_of(path):
        return all(name.startswith(".") for name in location.store_of(path).versions(""))
    return path.is_dir() and all(item.name.startswith(".") for item in path.iterdir())


def _of_spec(spec: NamedSpec, runs: list[Run], *, accept: bool) -> _Series:
    watched = trend.read(spec, runs, sources.of_run, accept=accept)
    if missed := schedule.missed(spec):
        watched.timeline["alarms"].append(missed)
    rows = [row for run in runs for row in history.rows(run)]
    return _Series(spec.name, watched.seen, rows, watched.timeline)


def _of_results(results: list[successive_results.Result]) -> _Series:
    title = f"{results[0].label} to {results[-1].label}"
    seen = [route for result in results for route in result.routes]
    made = timeline.build(seen)
    endings = [stopped_runs.RunEnding(one.label, stopped_runs.problem_with(one.routes)) for one in results]
    timeline.add_alarms(made, list(stopped_runs.find_alarms(title, endings)))
    for result in results:
        trend.add_news(result.rows, timeline.news(made, result.label))
    return _Series(title, seen, [row for result in results for row in result.rows], made)
