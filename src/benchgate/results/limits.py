"""The limits that a report lists: what its figures do not show."""

from collections import defaultdict
from collections.abc import Iterator

from benchgate.results.figures import Comparison
from benchgate.results.outcomes import RouteResults, Study
from benchgate.util.markup import count, some


def of(study: Study, comparisons: list[Comparison]) -> list[str]:
    limits = list(study.limits)
    if study.simulated:
        limits.insert(0, "The models are simulated. These figures say nothing about any real model.")
    if study.post_hoc and comparisons:
        limits.append("The margin was chosen after the results existed (post hoc).")
    if study.what_if:
        limits.append(
            "This is a what-if. The same tokens are priced at other rates, and nothing was run again."
        )
    routes_by_note: dict[str, dict[str, None]] = defaultdict(dict)
    for arm in study.arms:
        for note in _of_route(arm):
            routes_by_note[note][arm.name] = None
    limits += [f"{some(list(names))}: {note}" for note, names in routes_by_note.items()]
    routes_by_limit: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for pair in comparisons:
        for limit in _of_pair(pair):
            routes_by_limit[pair["baseline"], limit][pair["route"]] = None
    return limits + [
        f"{', '.join(names)} against {baseline}: {limit}"
        for (baseline, limit), names in routes_by_limit.items()
    ]


def _of_route(arm: RouteResults) -> Iterator[str]:
    yield from arm.notes
    yield from (f"A damaged trial was left out. {item}." for item in arm.damaged)
    if "agent-estimate" in arm.cost_kinds:
        yield "The cost is the agent's own estimate for the model that it asked for, not the router's."
    if arm.retries:
        yield (
            f"Its harness retried {count(arm.retries, 'failed attempt')} and kept only each trial's last, "
            "so its score is that after retries, and its fault rate is unknown."
        )
    if arm.cost_doubt:
        yield f"It gets no cost verdict, since {arm.cost_doubt}."
    if arm.why_cost_is_unknown:
        yield f"Its cost is only a lower bound, since {arm.why_cost_is_unknown}."
    if arm.complete is None:
        yield "Nothing says how many trials were planned, so it may be incomplete."
    if any(reward and not 0 <= reward <= 1 for reward in {outcome.reward for outcome in arm.outcomes}):
        yield "Some rewards lie outside 0 to 1, so a point is 0.01 of reward."


def _of_pair(pair: Comparison) -> Iterator[str]:
    for why, tasks in pair["left_out"].items():
        if tasks:
            yield f"left out, {why.replace('_', ' ')}: {some(tasks, 10)}."
    if same := pair["paired_despite_checksums"]["same_revision"]:
        yield f"the checksums differ for {count(len(same), 'task')}, but both ran the same revision."
    if by_name := pair["paired_despite_checksums"]["by_name"]:
        yield f"paired by name alone, with different checksums: {some(by_name, 10)}."
    yield from (f"more than the route differs. {setting}." for setting in pair["unequal_settings"])
    if pair["cost_reason"] and pair["cost_verdict"] != "unknown":
        yield f"the cost is unclear, since {pair['cost_reason']}."
    if pair["p_exact"] is False:
        yield "p is sampled, not exact."
