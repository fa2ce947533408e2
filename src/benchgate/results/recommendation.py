"""The one recommendation with which a report opens."""

import math
from collections import defaultdict
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

from benchgate.results import easy_tasks, economics, savings, sentences
from benchgate.results.figures import Action, Comparison, Recommendation, RouteFigures
from benchgate.results.outcomes import HandOver, Study
from benchgate.util import money
from benchgate.util.markup import count

type Standing = Literal["out", "broken", "open", "earned"]
_WORST_FIRST: tuple[Standing, ...] = ("out", "broken", "open", "earned")


@dataclass(frozen=True)
class _Candidate:
    """A route, by the comparison in which it stands worst. It must earn `ship` on every benchmark."""

    pair: Comparison
    route: RouteFigures
    baseline: RouteFigures
    standing: Standing
    why_out: str | None
    saving: float


@dataclass(frozen=True)
class _Words:
    """The advice as a paragraph, and the two parts of it that a report's first screen shows."""

    reason: str
    why: str
    next_step: str


def of(
    study: Study, routes: list[RouteFigures], comparisons: list[Comparison], ceiling: float | None
) -> Recommendation | None:
    """Recommend one action. `ceiling` is one under which an unfinished run could finish."""
    if not comparisons:
        return None
    margin = study.margin_points / 100
    candidates = _candidates(routes, comparisons, margin)
    by_standing = {standing: [c for c in candidates if c.standing == standing] for standing in _WORST_FIRST}

    def promise(candidate: _Candidate) -> tuple[bool, float]:
        difference = candidate.pair["difference"] or 0
        if economics.ending_of(candidate.pair) == "dropped":
            return False, -math.inf
        return (True, candidate.saving) if difference > -margin else (False, difference)

    action: Action
    if earned := by_standing["earned"]:
        best = max(earned, key=lambda candidate: candidate.saving)
        action, route, words = "ship", best.route["name"], _ship(study, best, by_standing["open"])
        caveat = easy_tasks.caveat(route, routes, comparisons)
        if caveat:
            words = _Words(f"{words.reason} {caveat}", f"{words.why} {caveat}".strip(), words.next_step)
    elif broken := by_standing["broken"]:
        best = broken[0]
        action, route, words = "fix-the-run", None, _fix(study, best, ceiling)
    elif undecided := by_standing["open"]:
        best = max(undecided, key=promise)
        action, route, words = "measure-more", best.route["name"], _measure(study, best, ceiling)
    else:
        best = max(candidates, key=promise)
        action, route, words = "keep", comparisons[0]["baseline"], _keep(best, candidates)
    lead = "What if, at other prices: " if study.what_if else ""
    lead += "Simulated models: " if study.simulated else ""
    advice = Recommendation(
        action=action,
        route=route,
        reason=lead + words.reason,
        config=None,
        about=best.route["name"],
        why=words.why,
        next_step=words.next_step,
    )
    handed = study.handed_over.get(route or "") if action == "ship" else None
    return with_config(advice, handed) if handed else advice


def with_config(advice: Recommendation, handed: HandOver) -> Recommendation:
    reason = f"{advice['reason']} {handed.sentence}"
    return advice | {"config": handed.config, "reason": reason, "next_step": handed.sentence}


def _candidates(routes: list[RouteFigures], comparisons: list[Comparison], margin: float) -> list[_Candidate]:
    figures = {(route["group"], route["name"]): route for route in routes}
    by_name = defaultdict(list)
    for pair in comparisons:
        by_name[pair["route"]].append(pair)
    candidates = []
    for name, pairs in by_name.items():
        saving = fmean(savings.least_seen(pair) for pair in pairs)
        each = []
        for pair in pairs:
            route, baseline = figures[pair["group"], name], figures[pair["group"], pair["baseline"]]
            why_out = _why_out(pair, route, baseline, margin)
            each.append(
                _Candidate(pair, route, baseline, "out" if why_out else _standing(pair), why_out, saving)
            )
        candidates.append(min(each, key=lambda candidate: _WORST_FIRST.index(candidate.standing)))
    return candidates


def _why_out(pair: Comparison, route: RouteFigures, baseline: RouteFigures, margin: float) -> str | None:
    """Say why the evidence rules this route out, if it does. A pause alone does not."""
    ending = economics.ending_of(pair)
    loss = -100 * (pair["difference"] or 0)
    if route["needs_gold"]:
        return "needs the gold answer, so nobody can ship it"
    if ending == "dropped":
        return "dropped out unjudged, since its provider failed"
    if economics.has_lost(pair, margin):
        if loss < 100 * margin:
            return f"scored {loss:.1f} points lower, which is worth more than it saves"
        if pair["verdict"] == "worse":
            return f"scores {loss:.1f} points worse than {sentences.standard(pair)}"
        return f"scored {loss:.1f} points lower than {sentences.standard(pair)}, which is beyond the margin"
    if pair["cost_verdict"] == "dearer":
        return f"costs {sentences.amount(pair) or 'more'}"
    if pair["obstacle"]:
        return None
    if pair["reliability"] == "worse":
        ours, theirs = (f"{side['faults']['rate'] or 0:.1%}" for side in (baseline, route))
        return f"lost {theirs} of its trials to faults, against {ours}"
    if ending == "dearer":
        return "is clearly dearer than a route that is no worse"
    if pair["saving_interval"] and not savings.could_be_shown(pair) and pair["cost_verdict"] == "unclear":
        return "saves nothing"
    return None


def _standing(pair: Comparison) -> Standing:
    passes = economics.passes(pair)
    if pair["obstacle"] or (passes and pair["cost_verdict"] == "unknown"):
        return "broken"
    if passes and pair["cost_verdict"] == "cheaper" and pair["reliability"] == "no-worse":
        return "earned"
    return "open"


def _ship(study: Study, best: _Candidate, undecided: list[_Candidate]) -> _Words:
    pair = best.pair
    name = best.route["name"]
    quality = f"is no worse than {sentences.standard(pair)}, within {count(study.margin_points, 'point')},"
    if pair["verdict"] == "better":
        quality = f"scores better than {sentences.standard(pair)}"
    amount = sentences.amount(pair) or "less"
    if pair["expected_saving"] != pair["saving"]:
        amount = f"about {pair['expected_saving']:.1%} less, allowing for the luck of a winner"
    text = f"Ship {name}. On {_tasks(best)} it {quality} and costs {amount}"
    if pair["monthly_saving_usd"]:
        text += f", which saves about {money.about(pair['monthly_saving_usd'])} a month"
    text += "."
    if pair["unequal_names"]:
        text += f" More than the route differs: {', '.join(pair['unequal_names'])}."
    why = []
    if study.task_value_usd:
        why.append(f"It is shown to pay, if a solved task is worth {money.whole(study.task_value_usd)}.")
    if cheaper := [other.route["name"] for other in undecided if other.saving > best.saving]:
        why.append(f"{', '.join(cheaper)} cost still less, but the evidence on that is short.")
    next_step = f"Use {name} in place of {pair['baseline']}, and repeat these tasks now and then to watch it."
    return _Words(" ".join([text, *why]), " ".join(why), next_step)


def _tasks(candidate: _Candidate) -> str:
    """Name the tasks that a claim is about, or say of what they are a sample."""
    pair = candidate.pair
    these = sentences.these_tasks(pair["shared_tasks"])
    if pair["scope"] == "these-tasks":
        return these
    benchmark = candidate.baseline["benchmark"]
    return f"work of which {these}{f' of {benchmark}' if benchmark else ''} are a fair sample,"


def _keep(closest: _Candidate, candidates: list[_Candidate]) -> _Words:
    pair, name = closest.pair, closest.route["name"]
    subject = f"{name} came closest, but it" if len(candidates) > 1 else name
    scope = f" on {sentences.these_tasks(pair['shared_tasks'])}" if pair["scope"] == "these-tasks" else ""
    why = f"No route earned its place{scope}: {subject} {closest.why_out}."
    for other in candidates:
        if other is not closest and economics.ending_of(other.pair) == "dropped":
            why += f" {other.route['name']} {other.why_out}."
    return _Words(f"Keep {pair['baseline']}. {why}", why, "Change nothing, or try another route.")


def _fix(study: Study, broken: _Candidate, ceiling: float | None) -> _Words:
    pair = broken.pair
    cause = pair["reason"] or f"faults decided {count(pair['unknown_trials'], 'trial')}"
    if not pair["obstacle"]:
        cause = f"its cost is {pair['cost_verdict']}" + (
            f", since {pair['cost_reason']}" if pair["cost_reason"] else ""
        )
    reruns = " ".join(sentences.remedies(study.arms))
    remedies = {
        "not-comparable": "Run both on the same version of the same benchmark.",
        "unscored": "Choose one with --reward KEY.",
        "unfinished": f"To finish it: `{_resume(study, ceiling)}`."
        if study.next_steps
        else "Finish it, and compare again.",
        "errored": reruns or "See the errors by cause, mend them, and run again.",
        "faults": reruns,
        "too-low": "Use tasks that the baseline can solve, or a smaller margin.",
        None: reruns or "A saving needs each trial's cost, which the router's records give.",
    }
    why = f"{pair['route']} cannot be judged against {pair['baseline']}: {cause}."
    remedy = remedies[pair["obstacle"]]
    return _Words(f"Fix the run before you decide. {why} {remedy}", why, remedy)


def _resume(study: Study, ceiling: float | None) -> str:
    assert study.next_steps
    return study.next_steps.resume_command + _raised(study, ceiling)


def _raised(study: Study, ceiling: float | None) -> str:
    approved = study.spend["ceiling_usd"] if study.spend else None
    is_short = ceiling is not None and approved is not None and ceiling > approved
    return f" --ceiling {ceiling:.10g}" if is_short else ""


def _measure(study: Study, best: _Candidate, ceiling: float | None) -> _Words:
    pair = best.pair
    name = best.route["name"]
    lean = _lean(best, study.margin_points / 100)
    these = "these " if pair["scope"] == "these-tasks" else ""
    text = (
        f"Keep {pair['baseline']} for now, and measure more. The evidence leans {lean} {name}: on "
        f"{these}{count(pair['shared_tasks'], 'task')} it scored {_score(best.route)} against "
        f"{_score(best.baseline)}"
    )
    if dates := pair["stored_dates"].get(pair["baseline"]):
        text += f" for {pair['baseline']} as it was on {dates},"
    if amount := sentences.amount(pair):
        text += f" and cost {amount}"
    is_open = _what_is_open(pair, study.margin_points)
    why = f"The evidence leans {lean} {name}, but it is too little to decide on."
    if economics.passes(pair):
        why = f"{name} is no worse than {sentences.standard(pair)}, but {is_open}."
    next_step = _how_to_measure(study, pair, ceiling)
    return _Words(f"{text.rstrip(',')}, but {is_open}. {next_step}", why, next_step)


def _lean(candidate: _Candidate, margin: float) -> str:
    pair = candidate.pair
    difference = pair["difference"] or 0
    is_paused = economics.ending_of(pair) in ("paused", "unlikely")
    if difference <= -margin or candidate.saving < 0 or is_paused or pair["verdict"] == "worse":
        return "against"
    if difference > -margin / 2 and pair["reliability"] == "no-worse":
        return "towards"
    return "neither for nor against"


def _score(route: RouteFigures) -> str:
    score = route["sample"]["mean"] if route["sample"] else route["score"]["by_task"]
    return f"{score or 0:.1%}"


def _what_is_open(pair: Comparison, margin: float) -> str:
    if pair["verdict"] in ("inconclusive", "worse"):
        loss = 100 * (pair["loss_ruled_out"] or 0)
        return f"it may still be up to {loss:.1f} points worse, and the margin is {margin:g}"
    if pair["cost_verdict"] == "unclear":
        return pair["cost_reason"] or "it is not yet shown to be cheaper"
    if pair["pays"] is False:
        return "its saving is not yet shown to outweigh what it may lose"
    return "faults decided more of its trials, which may be chance"


def _how_to_measure(study: Study, pair: Comparison, ceiling: float | None) -> str:
    """Say what to do next. Settling is offered only where it could end in `ship`."""
    if pair["shared_tasks"] < 2:
        return "One task cannot show that a route is cheaper, so add tasks."
    steps = study.next_steps
    is_repeated = bool(pair["stage"] and pair["stage"]["repeats"])
    if steps and is_repeated and not economics.ending_of(pair):
        how = f"To go on: `{_resume(study, ceiling)}`."
    elif steps and not pair["settle_usd"]:
        return "No route can be shipped without each trial's cost, so run it again where that is recorded."
    elif steps and steps.settle_command and study.as_planned:
        how = f"To do that: `{steps.settle_command}{_raised(study, ceiling)}`."
    else:
        how = "Run more attempts of each task, and compare them with `--scope these-tasks`."
    if not (pair["settle_usd"] and pair["settle_high_usd"]):
        return how
    what = "the cost" if economics.passes(pair) and pair["scope"] == "these-tasks" else "it"
    likely = money.about(pair["settle_usd"])
    return (
        f"Settling {what} would cost about {likely}, and seldom over "
        f"{money.about(pair['settle_high_usd'])}. {how}"
    )
