"""A study's figures and sentences, as the one JSON object from which every form of the report is made."""

from collections import Counter
from dataclasses import asdict
from itertools import groupby
from statistics import fmean

from benchgate import money
from benchgate.analysis import compare, stats
from benchgate.analysis.outcomes import Arm, Study
from benchgate.files import Json
from benchgate.markup import count, some

COST_KINDS = {
    "billed": "billed",
    "computed": "computed from a price table",
    "upper-bound": "an upper bound from a price table",
    "range": "a range",
    "agent-estimate": "the agent's own estimate",
    "unknown": "unknown",
}
RULE_WORDS = {
    "reward-kept": (
        "Every finished trial counts, a missing reward is 0, and an errored trial keeps its reward."
    ),
    "errors-zeroed": "Every finished trial counts, and an errored trial or a missing reward is 0.",
}


def groups(study: Study) -> list[list[Arm]]:
    return [list(arms) for _, arms in groupby(study.arms, key=lambda arm: arm.group)]


def summarize(study: Study, rule: str = "reward-kept") -> Json:
    routes, comparisons = [], []
    for arms in groups(study):
        own = [_route(arm, rule) for arm in arms]
        for route in own:
            route["on_frontier"] = _on_frontier(route, own)
        routes += own
        if study.own.scored:
            comparisons += compare.against(arms[0], arms[1:], study.margin_points / 100, rule)
    for pair in comparisons:
        pair["sentence"] = _sentence(pair, routes, study)
    leads = [(pair["group"], pair["sentence"]) for pair in comparisons] or [
        (r["group"], _score_sentence(r)) for r in routes
    ]
    several = len(groups(study)) > 1
    said = (
        [study.own.headline]
        if study.own.headline
        else [f"{group}: " * several + text for group, text in leads]
    )
    return {
        "title": study.title,
        "headline": " ".join(["Simulated models:"] * study.simulated + said),
        "simulated": study.simulated,
        "margin_points": study.margin_points,
        "margin_post_hoc": study.post_hoc,
        "rule": rule,
        "routes": routes,
        "comparisons": comparisons,
        "spend": study.spend,
        "history": [],
        "provenance": [{"label": label, "text": text} for label, text in study.provenance],
        "limits": _limits(study, comparisons),
        "scored": study.own.scored,
        "resumable": study.own.resumable,
        "tables": [asdict(table) for table in study.own.tables],
        **study.own.data,
    }


def _route(arm: Arm, rule: str) -> Json:
    outcomes = arm.outcomes
    tasks = list(compare.by_task(arm).values())
    means = [fmean(map(compare.RULES[rule], attempts)) for attempts in tasks]
    passed = sum(o.passed and not o.error for o in outcomes)
    errored = sum(bool(o.error) for o in outcomes)
    solved = sum(compare.RULES[rule](o) >= 1 for o in outcomes)
    fewest = min(map(len, tasks), default=0)
    causes = Counter(
        " ".join(
            filter(
                None,
                [
                    o.error,
                    {"route": "(router or provider fault)", "ours": "(host or meter fault)"}.get(
                        o.fault or ""
                    ),
                ],
            )
        )
        for o in outcomes
        if o.error or o.fault
    )
    route: Json = {
        "name": arm.name,
        "group": arm.group,
        "benchmark": arm.benchmark,
        "agent": arm.agent,
        "entry": arm.entry,
        "complete": arm.complete,
        "measured": not compare.nothing_measured(arm),
        "tasks": len(tasks),
        "trials": {
            "planned": arm.planned,
            "finished": len(outcomes),
            "passed": passed,
            "failed": len(outcomes) - passed - errored,
            "errored": errored,
            "unfinished": arm.unfinished + len(arm.damaged)
            if arm.planned is None
            else max(arm.planned - len(outcomes), 0),
            "fault_decided": sum(bool(o.fault) for o in outcomes),
        },
        "score": {
            "reward_kept": fmean(o.score for o in outcomes) if outcomes else None,
            "errors_zeroed": fmean(map(compare.RULES["errors-zeroed"], outcomes)) if outcomes else None,
            "harbor_mean": arm.harbor_mean,
            "with_reruns": fmean(o.latest.score for o in outcomes)
            if any(o.rerun for o in outcomes)
            else None,
            "by_task": fmean(means) if means else None,
            "interval": list(stats.score_interval(means)) if means else None,
            "standard_error": stats.standard_error(means),
            "pass_at_k": {
                str(k): fmean(
                    stats.pass_at(k, len(attempts), sum(compare.RULES[rule](o) >= 1 for o in attempts))
                    for attempts in tasks
                )
                for k in sorted({1, 2, 3, 4, 5, 10, fewest})
                if 0 < k <= fewest
            },
        },
        "cost": {
            "usd": money.usd(arm.cost.value),
            "kind": arm.cost.kind,
            "low_usd": money.usd(arm.cost.low),
            "high_usd": money.usd(arm.cost.high),
            "per_solved_usd": arm.cost.value / money.MICRO / solved
            if arm.cost.value is not None and solved
            else None,
        },
        "traffic": arm.traffic,
        "errors": dict(causes.most_common()),
        "damaged": arm.damaged,
        "reused": arm.reused,
        "sample": None,
    }
    if arm.stage and arm.is_sample:
        route["sample"] = {"tasks": len(tasks), "of": arm.stage.all_tasks, "mean": route["score"]["by_task"]}
        route["score"] = dict.fromkeys(route["score"]) | {"pass_at_k": {}}
    return route


def _on_frontier(route: Json, routes: list[Json]) -> bool | None:
    """Whether no other route is at least as good and as cheap, by point estimates."""

    def point(item: Json) -> tuple[float, float] | None:
        known = (
            item["cost"]["usd"] is not None
            and item["trials"]["finished"]
            and item["complete"] is not False
            and not item["sample"]
        )
        return (
            (item["score"]["by_task"], -item["cost"]["usd"] / item["trials"]["finished"]) if known else None
        )

    if not (own := point(route)):
        return None
    return not any((p := point(other)) and p != own and p[0] >= own[0] and p[1] >= own[1] for other in routes)


def points(fraction: float) -> str:
    return f"{100 * fraction:+.1f}"


def _score_sentence(route: Json) -> str:
    trials, score = route["trials"], route["score"]
    if not route["measured"]:
        return f"Nothing was measured for {route['name']}: " + (
            "every trial errored or was decided by a fault." if trials["finished"] else "no trial finished."
        )
    if sample := route["sample"]:
        return f"{route['name']} has no score: it ran a sample of {sample['tasks']} of {sample['of']} tasks."
    low, high = score["interval"]
    rest = f" It is incomplete: {count(trials['unfinished'], 'trial')} did not finish." * (
        route["complete"] is False
    )
    return (
        f"{route['name']} scored {score['by_task']:.1%} ({low:.1%} to {high:.1%}) over "
        f"{count(trials['finished'], 'trial')} of {count(route['tasks'], 'task')}.{rest}"
    )


def _sentence(pair: Json, routes: list[Json], study: Study) -> str:
    route, baseline, margin = pair["route"], pair["baseline"], f"{study.margin_points:g} points"
    sides = [r for r in routes if r["group"] == pair["group"] and r["name"] in (route, baseline)]
    if empty := [side for side in sides if not side["measured"]]:
        return " ".join(map(_score_sentence, empty))
    if pair["verdict"] == "not-comparable":
        return f"{route} cannot be compared with {baseline}: {pair['reason']}."
    if pair["reason"]:
        return f"There is no verdict on {route} against {baseline}: {pair['reason']}."
    quality = {
        "better": f"{route} scores better than {baseline}",
        "no-worse": f"{route} is no worse than {baseline}, within {margin}",
        "worse": f"{route} scores worse than {baseline}",
        "inconclusive": (
            f"{count(pair['shared_tasks'], 'task')} cannot tell "
            f"whether {route} is within {margin} of {baseline}"
        ),
    }[pair["verdict"]]
    if (stage := pair["stage"]) and stage["round"] < stage["rounds"]:
        quality = f"On a sample of {pair['shared_tasks']} of {stage['all_tasks']} tasks, " + quality.replace(
            count(pair["shared_tasks"], "task"), "the results"
        )
    saving, kinds = pair["saving"], {side["cost"]["kind"] for side in sides}
    amount = "" if saving is None else f"{abs(saving):.1%} "
    direction = "less" if pair["cost_verdict"] == "cheaper" or (saving or 0) > 0 else "more"
    basis = " by the agents' own estimates" * ("agent-estimate" in kinds)
    if pair["cost_verdict"] in ("cheaper", "dearer"):
        return f"{quality}; it costs {amount}{direction}{basis}."
    if pair["cost_verdict"] == "unclear":
        return f"{quality}; which is cheaper is unclear{basis}."
    totals = f", though its {'upper-bound ' * ('upper-bound' in kinds)}total is {amount}{direction}" * (
        saving is not None
    )
    return f"{quality}; whether it is cheaper is unknown{totals}."


def _limits(study: Study, comparisons: list[Json]) -> list[str]:
    limits = [
        "The models are simulated. These figures say nothing about any real model."
    ] * study.simulated + study.limits
    limits += ["The margin was chosen after the results existed (post hoc)."] * (
        study.post_hoc and bool(comparisons)
    )
    shared: dict[str, list[str]] = {}
    for arm in study.arms:
        notes = [*arm.notes, *(f"A damaged trial was left out. {item}." for item in arm.damaged)]
        notes += [
            "The cost is the agent's own estimate for the model that it asked for, not the router's."
        ] * (arm.cost.kind == "agent-estimate")
        notes += ["Nothing says how many trials were planned, so it may be incomplete."] * (
            arm.complete is None
        )
        notes += ["Some rewards lie outside 0 to 1, so a point is 0.01 of reward."] * any(
            not 0 <= o.score <= 1 for o in arm.outcomes
        )
        for note in notes:
            shared.setdefault(note, []).append(arm.name)
    limits += [f"{some(list(dict.fromkeys(names)))}: {note}" for note, names in shared.items()]
    for pair in comparisons:
        lead = f"{pair['route']} against {pair['baseline']}"
        limits += [
            f"{lead}: left out, {why.replace('_', ' ')}: {some(tasks, 10)}."
            for why, tasks in pair["left_out"].items()
            if tasks
        ]
        limits += [f"{lead}: more than the route differs. {setting}." for setting in pair["unequal_settings"]]
        limits += [f"{lead}: p is sampled, not exact."] * (pair["p_exact"] is False)
    return limits
