"""Read runs over time: those of a spec or a folder, or any results in the order given."""

from dataclasses import dataclass
from pathlib import Path

from benchgate.errors import BadInput
from benchgate.lifecycle import schedule, trend
from benchgate.operations import sources, specs
from benchgate.report import history_page
from benchgate.results import history, observations, summary, timeline
from benchgate.results.figures import HistoryRow
from benchgate.results.history_figures import History, Timeline
from benchgate.results.observations import Observation
from benchgate.results.outcomes import RouteResults
from benchgate.runs import registry
from benchgate.runs.folder import Run
from benchgate.runs.named_spec import NamedSpec
from benchgate.util import files

PAGE = "history.html"


@dataclass
class _Series:
    title: str
    seen: list[Observation]
    rows: list[HistoryRow]
    timeline: Timeline


def read(names: list[str], *, page_folder: Path | None = None, accept: bool = False) -> History:
    """Read the history. With `accept`, what is alarming at the last run becomes the usual level."""
    every, page = _series(names, accept=accept), None
    if page_folder and any(one.seen for one in every):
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
    path = Path(names[0]).expanduser().absolute()
    if len(names) == 1 and path.suffix in (".yaml", ".yml", ".json") and path.is_file():
        specs.load(path)
        spec = specs.named(path)
        return [_of_spec(spec, registry.runs_of(spec), accept=accept)]
    if len(names) == 1 and not path.exists() and not any(run.id == names[0] for run in registry.known()):
        raise BadInput(f"{path} does not exist. Name a spec, a folder of runs, or results in their order.")
    is_empty = path.is_dir() and not (path.suffix or any(path.glob("*/")) or any(path.glob("*.json*")))
    if len(names) == 1 and ((by_spec := registry.by_spec(path)) or is_empty):
        return [_of_spec(registry.spec_of(runs[-1]), runs, accept=accept) for runs in by_spec.values()]
    if accept:
        raise BadInput("--accept needs a spec or a folder of runs, where it can be remembered.")
    return [_in_order(names)]


def _of_spec(spec: NamedSpec, runs: list[Run], *, accept: bool) -> _Series:
    output = spec.output
    seen = [one for run in runs for one in observations.of_run(run, sources.of_run)]
    if accept:
        for last in {own[-1]["run"] for own in timeline.by_route(seen).values()}:
            trend.accept(Run(output / last))
    made = timeline.of(seen, trend.accepted(output))
    made["alarms"] += filter(None, [schedule.missed(spec)])
    return _Series(spec.name, seen, [row for run in runs for row in history.rows(run)], made)


def _in_order(names: list[str]) -> _Series:
    """Read results that each hold one route as runs of the same route, whatever they call it."""
    studies, labels = [sources.read(name) for name in names], [Path(name).resolve().name for name in names]
    labels = labels if len(set(labels)) == len(labels) else names
    if len({Path(name).resolve() for name in names}) < len(names):
        raise BadInput("A source is given twice, which would count its trials as new evidence.")
    is_one_route = all(len(study.arms) == 1 for study in studies)
    own_names = {study.arms[0].name for study in studies}
    for arm in (arm for study in studies for arm in study.arms):
        arm.setup = arm.setup or _setup(arm)
        if is_one_route:
            arm.name, arm.group = min(own_names) if len(own_names) == 1 else "route", ""
    seen = [
        one
        for study, label in zip(studies, labels, strict=True)
        for one in observations.of_study(study, label, None)
    ]
    made = timeline.of(seen)
    rows = [
        row
        for study, label in zip(studies, labels, strict=True)
        for row in trend.rows(label, summary.summarize(study), timeline.news(made, label))
    ]
    return _Series(f"{labels[0]} to {labels[-1]}", seen, rows, made)


def _setup(arm: RouteResults) -> dict[str, str]:
    """Digest what results from elsewhere show of their setup. Their tasks are held each against itself."""
    return {
        "config": files.digest(arm.entry),
        "agent": files.digest(arm.settings),
        "tasks": files.digest(arm.versions),
    }
