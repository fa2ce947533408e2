"""Score and cost over the runs of one spec, and what changed since the run before."""

from contextlib import suppress

from benchgate.errors import BadInput
from benchgate.results import compare, history
from benchgate.results.figures import HistoryRow, Report
from benchgate.results.outcomes import Collect, RouteResults, Study
from benchgate.results.summary import points
from benchgate.runs import approval
from benchgate.runs.folder import Run

MIX_SHIFT = 0.10
"""A model's share of requests must move by this much to be flagged."""
KEPT_RUNS = 20


def rows(run: Run, report: Report, flags: dict[tuple[str, str], list[str]]) -> list[HistoryRow]:
    return [
        {
            "run": run.id,
            "group": route["group"],
            "name": route["name"],
            "score": route["score"]["by_task"],
            "cost": route["cost"],
            "complete": route["complete"],
            "reused": route["reused"],
            "unknown_trials": route["faults"]["unknown_trials"],
            "simulated": report["simulated"],
            "flags": flags.get((route["group"], route["name"]), []),
        }
        for route in report["routes"]
    ]


def of(run: Run, study: Study, report: Report, collect: Collect) -> list[HistoryRow]:
    """Return this run's rows, after those of the earlier runs of its spec."""
    own = run.recorded()
    earlier = [
        (other, figures)
        for other, figures in history.reports(run.folder.parent)
        if (state := other.recorded()).get("spec") == own.get("spec")
        and state.get("created_at", "") < own.get("created_at", "")
    ]
    earlier.sort(key=lambda item: item[0].recorded()["created_at"])
    flags: dict[tuple[str, str], list[str]] = {}
    complete = [other for other, figures in earlier if all(route["complete"] for route in figures["routes"])]
    with suppress(BadInput):
        workload = approval.latest_plan(run).workload
        last = [other for other in complete[-1:] if approval.latest_plan(other).workload == workload]
        before = {(arm.group, arm.name): arm for other in last for arm in collect(other).arms}
        flags = {
            key: _flags(before[key], arm, study.margin_points)
            for arm in study.arms
            if study.own.scored and (key := (arm.group, arm.name)) in before
        }
    past = [row for other, figures in earlier[-KEPT_RUNS:] for row in history.own_rows(other, figures)]
    return past + rows(run, report, flags)


def _flags(before: RouteResults, now: RouteResults, margin_points: float) -> list[str]:
    (pair,) = compare.against(before, [now], margin_points / 100, "reward-kept")
    flags = (
        [f"regression: {points(pair['difference'] or 0)} points against the previous run"]
        if pair["verdict"] == "worse"
        else []
    )
    mixes = [arm.traffic.get("model_mix") for arm in (before, now)]
    if all(mixes):
        old, new = (
            {model: calls / sum(mix.values()) for model, calls in mix.items()} for mix in mixes if mix
        )
        flags += [
            f"model mix: {model} from {old.get(model, 0):.0%} to {new.get(model, 0):.0%}"
            for model in old | new
            if (model in old) != (model in new) or abs(old[model] - new[model]) >= MIX_SHIFT
        ]
    return flags
