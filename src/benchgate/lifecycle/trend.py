"""Watch the runs of a spec: their alarms, the rows that a report shows, and the levels that were accepted."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchgate.results import history, observations, signals, stopped_runs, timeline
from benchgate.results.figures import HistoryRow, Report
from benchgate.results.history_figures import Signal, Timeline
from benchgate.results.observations import Observation
from benchgate.results.outcomes import Collect, Study
from benchgate.results.route_runs import Packer, RouteRun
from benchgate.results.stopped_runs import RunEnding
from benchgate.runs import approval, registry
from benchgate.runs.folder import Run
from benchgate.runs.named_spec import NamedSpec
from benchgate.store.base import encode, read_json
from benchgate.store.location import name_of, store_of
from benchgate.util import files

KEPT_RUNS = 20
ACCEPTED = ".accepted"

type Observe = Callable[[Run], list[Observation]]


class Watched(NamedTuple):
    seen: list[RouteRun]
    endings: list[RunEnding]
    timeline: Timeline


def watch(spec: NamedSpec, runs: list[Run], observe: Observe, *, ending: Run | None = None) -> Watched:
    """Read a spec's runs, oldest first. The run that is `ending` has not yet recorded its state."""
    packer = Packer()
    reference = [packer.pack(one) for one in _reference(spec, runs, observe)]
    seen: list[RouteRun] = []
    endings: list[RunEnding] = []
    for run in runs:
        routes = [packer.pack(one) for one in observe(run)]
        seen += routes
        endings += _ending(run, routes, is_ending=run is ending)
    accepted = set(_accepted(spec.output))
    made = timeline.build(seen, accepted, reference)
    timeline.add_alarms(made, list(stopped_runs.find_alarms(spec.name, endings, accepted)))
    if _lacks_reference(spec, seen, reference):
        text = (
            f"its `reference`, {spec.reference}, is no finished run of these routes "
            f"under {name_of(spec.output)}. "
            "Restore that run, or remove the key"
        )
        made["alarms"].append(stopped_runs.alarm(spec.name, seen[-1].run, text))
    return Watched(seen, endings, made)


def _reference(spec: NamedSpec, runs: list[Run], observe: Observe) -> list[Observation]:
    if not spec.reference or any(run.id == spec.reference for run in runs):
        return []
    run = Run(spec.output / spec.reference)
    return [one for one in observe(run) if one["complete"] and one["tasks"]] if run.exists else []


def _lacks_reference(spec: NamedSpec, seen: list[RouteRun], reference: list[RouteRun]) -> bool:
    if not spec.reference or not seen:
        return False
    names = {one.name for one in reference}
    return not any(one.name in names or one.run == spec.reference for one in seen)


def _ending(run: Run, routes: list[RouteRun], *, is_ending: bool) -> Iterator[RunEnding]:
    """Yield how a run ended, unless it is still going, was turned down by hand, or has nothing to score."""
    state = run.state()
    if is_ending or state["state"] == "completed":
        if routes:
            yield RunEnding(run.id, stopped_runs.problem_with(routes))
    elif state["state"] not in ("waiting", "running", "ready"):
        was_declined = state["state"] == "declined" and not approval.history(run)
        if state.get("is_sweep") or not was_declined:
            yield RunEnding(run.id, state.get("reason") or f"It is {state['state']}.")


def rows(run: str, report: Report) -> list[HistoryRow]:
    return [
        {
            "run": run,
            "group": route["group"],
            "name": route["name"],
            "score": route["score"]["by_task"],
            "cost": route["cost"],
            "complete": route["complete"],
            "reused": route["reused"],
            "unknown_trials": route["faults"]["unknown_trials"],
            "simulated": report["simulated"],
            "flags": [],
        }
        for route in report["routes"]
    ]


def add_news(routes: list[HistoryRow], news: Iterable[timeline.News]) -> None:
    """Flag the rows of one run. What concerns the whole run goes on the first."""
    for item in news:
        concerned = [row for row in routes if item.route in (None, (row["group"], row["name"]))]
        for row in concerned[:1]:
            row["flags"].append(item.text)


def of(run: Run, study: Study, report: Report, collect: Collect) -> list[HistoryRow]:
    """Return this run's rows, after those of the earlier runs of its spec."""
    spec = registry.spec_of(run)
    siblings = registry.with_siblings(run)
    earlier = siblings[: siblings.index(run)]
    latest = rows(run.id, report)

    def observe(other: Run) -> list[Observation]:
        if other is run:
            return observations.of_study(study, run.id, run.recorded().get("created_at"))
        return observations.of_run(other, collect)

    if earlier or spec.reference or run.recorded().get("is_sweep"):
        add_news(latest, timeline.news(watch(spec, [*earlier, run], observe, ending=run).timeline, run.id))
    return [*(row for other in earlier[-KEPT_RUNS:] for row in history.rows(other)), *latest]


def read(spec: NamedSpec, runs: list[Run], collect: Collect, *, accept: bool) -> Watched:
    """Watch stored runs. With `accept`, whatever is alarming now becomes the usual level."""
    observe = partial(observations.of_run, collect=collect)
    watched = watch(spec, runs, observe)
    if not (accept and watched.timeline["alarms"]):
        return watched
    last_runs = {route: same[-1].run for route, same in timeline.by_route(watched.seen).items()}
    for alarm in watched.timeline["alarms"]:
        if alarm["signal"] != "stopped":
            _accept(spec.output, last_runs[alarm["group"], alarm["route"]], alarm["signal"])
    if watched.endings and watched.endings[-1].problem:
        _accept(spec.output, watched.endings[-1].run, "stopped")
    return watch(spec, runs, observe)


def _accepted(output: Path) -> Iterator[tuple[str, Signal]]:
    """Yield each run after which a signal's level was accepted. Releases up to 0.3.1 accepted them all."""
    store = store_of(output)
    for name in store.versions(ACCEPTED):
        if name.endswith(".json") and (record := read_json(store, f"{ACCEPTED}/{name}")):
            for signal in record.get("signals", signals.LEVELS):
                yield name.removesuffix(".json"), signal


def _accept(output: Path, run: str, signal: Signal) -> None:
    store = store_of(output)
    key = f"{ACCEPTED}/{run}.json"
    stored = store.read(key)
    earlier = {other for other_run, other in _accepted(output) if other_run == run}
    record = {"at": files.now(), "signals": sorted({*earlier, signal})}
    store.write(key, encode(record), replacing=stored.version if stored else None)
