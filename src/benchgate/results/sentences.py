"""The report's headline, in words that claim no more than the figures show."""

from benchgate.results.figures import Comparison, ReusedFrom, RouteFigures
from benchgate.results.outcomes import RouteResults, Study
from benchgate.util.markup import count

LOST_CACHE = 0.02
"""The share of the baseline's cost from which a route's lost cache is pointed out."""


def headline(study: Study, routes: list[RouteFigures], comparisons: list[Comparison]) -> str:
    sentences = ["Simulated models:"] if study.simulated else []
    if study.own.headline:
        return " ".join([*sentences, study.own.headline])
    leads = [(pair["group"], pair["sentence"]) for pair in comparisons]
    leads = leads or [(route["group"], of_route(route)) for route in routes]
    several = len({route["group"] for route in routes}) > 1
    sentences += dict.fromkeys(f"{group}: {text}" if several else text for group, text in leads)
    sentences += dict.fromkeys(
        f"The results of {arm.name} are reused, from {reused_on(arm.reused)}."
        for arm in study.arms
        if arm.reused
    )
    sentences += dict.fromkeys(
        f"{arm.name} needs the gold answer to retry or to pick its best shot, so nobody can ship it."
        for arm in study.arms
        if arm.needs_gold
    )
    if any(arm.unscored for arm in study.arms):
        sentences.append("Choose one with --reward KEY.")
    elif not comparisons or any(_is_held_up(pair) for pair in comparisons):
        sentences += remedies(study.arms)
    return " ".join(sentences)


def _is_held_up(pair: Comparison) -> bool:
    """Say whether the trials that faults decided may be what a verdict lacks."""
    undecided = pair["verdict"] in ("inconclusive", "not-comparable") or pair["cost_verdict"] == "unclear"
    return bool(pair["unknown_trials"]) and undecided


def reused_on(reused: ReusedFrom) -> str:
    return str(reused["ended"] or "")[:10] or "an unknown date"


def standard(pair: Comparison) -> str:
    """Name the baseline after "than".

    A claim that rests on stored trials is about the days on which they ran.
    """
    dates = pair["stored_dates"].get(pair["baseline"])
    return f"{pair['baseline']} was on {dates}" if dates else pair["baseline"]


def as_it_was(pair: Comparison, route: str) -> str:
    dates = pair["stored_dates"].get(route)
    return f"{route} as it was on {dates}" if dates else route


def these_tasks(number: int) -> str:
    return "this one task" if number == 1 else f"these {number:,} tasks"


def remedies(arms: list[RouteResults]) -> list[str]:
    """Say how to repeat the trials that faults decided."""
    return list(dict.fromkeys(filter(None, map(_remedy, arms))))


def _remedy(arm: RouteResults) -> str | None:
    if not any(outcome.latest.fault for outcome in arm.outcomes):
        return None
    if arm.reused:
        return f"Faults decided some of the reused trials, so run {arm.name} afresh."
    if arm.rerun_command:
        return f"To repeat the trials that faults decided: `{arm.rerun_command}`."
    return f"Run again the trials of {arm.name} that faults decided."


def of_route(route: RouteFigures) -> str:
    name, trials, score = route["name"], route["trials"], route["score"]
    if route["unscored"]:
        return f"There is no score: {route['unscored']}."
    if not route["measured"]:
        why = "every trial errored or was decided by a fault" if trials["finished"] else "no trial finished"
        return f"Nothing was measured for {name}: {why}."
    if sample := route["sample"]:
        return f"{name} has no score: it ran a sample of {sample['tasks']} of {sample['of']} tasks."
    assert score["interval"]
    low, high = score["interval"]
    text = (
        f"{name} scored {score['by_task']:.1%} ({low:.1%} to {high:.1%}) over "
        f"{count(trials['finished'], 'trial')} of {count(route['tasks'], 'task')}."
    )
    if unknown := route["faults"]["unknown_trials"]:
        text += (
            f" Faults decided {count(unknown, 'trial')}, so the score could be up to {score['at_most']:.1%}."
        )
    if route["complete"] is False:
        text += f" It is incomplete: {count(trials['unfinished'], 'trial')} did not finish."
    return text


def lost_cache(pair: Comparison, routes: list[RouteFigures]) -> str | None:
    """Say that a route lost its cache by switching models, if that is a real part of its cost."""
    parts = pair["saving_parts"]
    if not parts or parts["cache"] > -LOST_CACHE:
        return None
    switches = {
        route["name"]: route["model_switches"] or 0 for route in routes if route["group"] == pair["group"]
    }
    if switches[pair["route"]] <= switches[pair["baseline"]]:
        return None
    times = count(switches[pair["route"]], "time")
    return f"{pair['route']} switched models {times} within a trial, and models share no cache."


def of_pair(pair: Comparison, routes: list[RouteFigures], margin_points: float) -> str:
    route, baseline = pair["route"], pair["baseline"]
    sides = [r for r in routes if r["group"] == pair["group"] and r["name"] in (route, baseline)]
    if empty := [side for side in sides if not side["measured"] and not side["unscored"]]:
        return " ".join(map(of_route, empty))
    if pair["verdict"] == "not-comparable":
        text = f"{route} cannot be compared with {baseline}: {pair['reason']}."
        if "different" in (pair["reason"] or ""):
            text += " If you know that tasks of one name are the same, compare them with --pair-by-name."
        return text
    cost = _cost(
        pair, {kind for side in sides for kind in (side["cost"]["kind"], side["cost"]["known_kind"])}
    )
    if not pair["reason"]:
        text = f"{_quality(pair, margin_points)}; {cost}."
    else:
        text = f"There is no verdict on {route} against {baseline}: {pair['reason']}."
        if pair["cost_verdict"] in ("cheaper", "dearer"):
            text += f" On the {count(pair['cost_tasks'], 'task')} that no fault touched, {cost}."
    if (similar := pair["similar_tasks_interval"]) and not pair["reason"]:
        low, high = (f"{100 * end:+.1f}" for end in similar)
        text += f" For similar tasks, the difference lies between {low} and {high} points."
    if pair["unknown_trials"] and not pair["reason"]:
        text += (
            f" That holds however the {count(pair['unknown_trials'], 'trial')} that a fault decided would go."
        )
    if settings := pair["unequal_names"]:
        text += f" More than the route differs: {', '.join(settings)}."
    if pair["same_model"]:
        text += f" Both were served by {pair['same_model']} throughout."
    return text


def _quality(pair: Comparison, margin_points: float) -> str:
    route = as_it_was(pair, pair["route"])
    baseline = standard(pair)
    held_against = as_it_was(pair, pair["baseline"])
    margin = count(margin_points, "point")
    lead = _scope(pair)
    evidence = "the results" if lead else count(pair["shared_tasks"], "task")
    claims = {
        "better": f"{route} scores better than {baseline}",
        "no-worse": f"{route} is no worse than {baseline}, within {margin}",
        "worse": f"{route} scores worse than {baseline}",
        "inconclusive": f"{evidence} cannot tell whether {route} is within {margin} of {held_against}",
    }
    return lead + claims[pair["verdict"]]


def _scope(pair: Comparison) -> str:
    if pair["scope"] == "these-tasks":
        return f"On {these_tasks(pair['shared_tasks'])}, "
    if (stage := pair["stage"]) and stage["round"] < stage["rounds"]:
        return f"On a sample of {pair['shared_tasks']} of {stage['all_tasks']} tasks, "
    return (
        f"On the {count(pair['shared_tasks'], 'task')} that both ran, "
        if any(pair["left_out"].values())
        else ""
    )


def _cost(pair: Comparison, kinds: set[str]) -> str:
    verdict, saved = pair["cost_verdict"], amount(pair)
    basis = " by the agents' own estimates" if "agent-estimate" in kinds else ""
    if verdict in ("cheaper", "dearer"):
        return f"it costs {saved or ('less' if verdict == 'cheaper' else 'more')}{basis}"
    if verdict == "unclear":
        if not saved:
            return f"which is cheaper is unclear{basis}"
        return f"it cost {saved} here{basis}, but {pair['cost_reason'] or 'which is cheaper is unclear'}"
    if pair["cost_reason"]:
        return f"whether it is cheaper is unknown, since {pair['cost_reason']}"
    if not saved:
        return "whether it is cheaper is unknown"
    total = "upper-bound total" if "upper-bound" in kinds else "total"
    return f"whether it is cheaper is unknown, though its {total} is {saved}"


def amount(pair: Comparison) -> str | None:
    if (saving := pair["saving"]) is not None:
        if abs(saving) < 0.0005:
            return "the same"
        return f"{abs(saving):.1%} {'less' if saving > 0 else 'more'}"
    least, most = pair["saving_bounds"] or (None, None)
    if least is not None and least > 0:
        return f"at least {least:.1%} less"
    return f"at least {-most:.1%} more" if most is not None and most < 0 else None
