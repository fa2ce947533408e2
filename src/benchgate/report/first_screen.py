"""What every form of a report opens with: the action, the saving, the worst case and the next step.

It is written for the person who pays, so it uses none of the verdicts' own words.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import assert_never

from benchgate.results import sentences
from benchgate.results.figures import Comparison, Recommendation, Report, RouteFigures
from benchgate.util import money
from benchgate.util.markup import count


@dataclass(frozen=True)
class FirstScreen:
    title: str
    marks: str
    """What follows the title where the models are simulated, or the prices are not the run's."""
    why: str
    facts: dict[str, str]
    """A paragraph under each label."""


@dataclass(frozen=True)
class _Sides:
    pair: Comparison
    baseline: RouteFigures
    route: RouteFigures


def describe(report: Report) -> FirstScreen:
    advice = report["recommendation"]
    if not advice:
        return FirstScreen(report["headline"], "", "", {})
    routes = {(route["group"], route["name"]): route for route in report["routes"]}
    groups = [
        _Sides(pair, routes[pair["group"], pair["baseline"]], routes[pair["group"], pair["route"]])
        for pair in report["comparisons"]
        if pair["route"] == advice["about"]
    ]

    def of_each_group(words: Callable[[Report, _Sides], str]) -> str:
        if len(groups) == 1:
            return words(report, groups[0])
        return "\n".join(f"{sides.pair['group']}: {words(report, sides)}" for sides in groups)

    is_projected = advice["action"] in ("ship", "measure-more") and all(map(_has_month, groups))
    facts = {
        "Cost": of_each_group(_cost),
        "A month": of_each_group(_month) if is_projected else "",
        "Quality": of_each_group(_quality),
        "Compared": of_each_group(_compared),
        "Next": advice["next_step"],
    }
    title = _action(advice, groups[0].pair["baseline"])
    return FirstScreen(
        title, _marks(report), advice["why"], {label: text for label, text in facts.items() if text}
    )


def _action(advice: Recommendation, baseline: str) -> str:
    action = advice["action"]
    match action:
        case "ship":
            return f"Ship {advice['route']}"
        case "keep":
            return f"Keep {baseline}"
        case "measure-more":
            return f"Keep {baseline} for now, and measure more"
        case "fix-the-run":
            return "Fix the run before you decide"
        case _:
            assert_never(action)


def _marks(report: Report) -> str:
    marks = []
    if report["simulated"]:
        marks.append("simulated models")
    if report["what_if"]:
        marks.append("at other prices")
    return f" ({', '.join(marks)})" if marks else ""


def _cost(_report: Report, sides: _Sides) -> str:
    pair = sides.pair
    amount = sentences.amount(pair)
    if pair["cost_verdict"] == "unknown" and not amount:
        return f"Not known, since {pair['cost_reason']}." if pair["cost_reason"] else "Not known."
    if not amount:
        return "It is not clear which costs less."
    text = f"{pair['route']} cost {amount}"
    costs = [side["cost"] for side in (sides.baseline, sides.route)]
    if prices := _prices_of_a_task(sides):
        text += f": {money.show_usd(prices[1])} a task, against {money.show_usd(prices[0])}"
    kinds = {cost["known_kind"] for cost in costs} | {cost["kind"] for cost in costs}
    if "agent-estimate" in kinds:
        text += ", by the agents' own estimates"
    if pair["cost_verdict"] == "unknown":
        basis = "upper bounds" if "upper-bound" in kinds else "totals"
        return f"{text}. These are only {basis}, so they prove no saving."
    if pair["cost_verdict"] == "unclear" and amount != "the same":
        return f"{text}. That is not certain yet."
    if _is_flattered(pair):
        return f"{text}. It was picked from close rivals, so expect {pair['expected_saving']:.1%} less."
    return f"{text}."


def _is_flattered(pair: Comparison) -> bool:
    return pair["cost_verdict"] == "cheaper" and pair["expected_saving"] != pair["saving"]


def _prices_of_a_task(sides: _Sides) -> tuple[float, float] | None:
    """Return the baseline's and the route's, where they give the saving that stands beside them."""
    before = sides.baseline["cost"]["per_task_usd"]
    after = sides.route["cost"]["per_task_usd"]
    saving = sides.pair["saving"]
    if not before or after is None or saving is None or abs(1 - after / before - saving) > 0.005:
        return None
    return before, after


def _has_month(sides: _Sides) -> bool:
    return sides.pair["monthly_saving_usd"] is not None and sides.baseline["cost"]["monthly_usd"] is not None


def _month(report: Report, sides: _Sides) -> str:
    pair = sides.pair
    saved = pair["monthly_saving_usd"] or 0
    change = f"save about {money.about(saved)} of" if saved >= 0 else f"add about {money.about(-saved)} to"
    if bill := report["usd_per_month"]:
        return (
            f"It would {change} today's {money.whole(bill)}. "
            f"That assumes that {pair['baseline']} makes up the whole bill, on work like these tasks, "
            "and that prices and the amount of work stay the same."
        )
    return (
        f"It would {change} {money.about(sides.baseline['cost']['monthly_usd'] or 0)}. "
        f"That assumes {count(report['tasks_per_month'] or 0, 'task')} a month, at the cost of these."
    )


def _quality(report: Report, sides: _Sides) -> str:
    pair = sides.pair
    if pair["difference"] is None:
        return "Not known."
    text = _scores(sides)
    loss = pair["loss_ruled_out"]
    if loss is None:
        return f"{text} The worst case is not known."
    limit = f"Up to {report['margin_points']:g} counts as no worse"
    if report["margin_post_hoc"]:
        limit += ", a limit that was chosen after the results were in"
    return f"{text} At worst: {worst_case(loss)}. {limit}." if loss else f"{text} At worst: no lower."


def worst_case(loss: float) -> str:
    return f"{100 * loss:.1f} points lower" if loss else "no lower"


def _scores(sides: _Sides) -> str:
    """Give both scores, or only their difference where it rests on fewer trials than they do."""
    pair = sides.pair
    difference = pair["difference"] or 0
    before = sides.baseline["score"]["by_task"]
    after = sides.route["score"]["by_task"]
    if before is not None and after is not None and abs(after - before - difference) < 0.0005:
        return f"{pair['route']} scored {after:.1%}, against {before:.1%}."
    gap = f"{100 * abs(difference):.1f} points {'higher' if difference > 0 else 'lower'}"
    if abs(difference) < 0.0005:
        gap = "the same"
    return f"{pair['route']} scored {gap} on the {count(pair['known_tasks'], 'task')} that can be compared."


def _compared(report: Report, sides: _Sides) -> str:
    pair = sides.pair
    text = f"{_named(sides.route)} with {_named(sides.baseline)}"
    if not pair["shared_tasks"]:
        return f"{text}."
    text += f", on {count(pair['shared_tasks'], 'task')}"
    benchmark = sides.baseline["benchmark"]
    if benchmark and benchmark != "tasks":  # the usual name of a folder of one's own says nothing
        text += f" of {benchmark}"
    trials = sides.baseline["trials"]["finished"] + sides.route["trials"]["finished"]
    text += f", in {count(trials, 'trial')}."
    for route, dates in pair["stored_dates"].items():
        text += f" Stored trials count, so this is {route} as it was on {dates}."
    if others := sum(other["group"] == pair["group"] for other in report["comparisons"]) - 1:
        text += f" {count(others, 'other route')} also ran."
    if pair["scope"] == "these-tasks":
        text += " The figures are about these very tasks."
    else:
        text += " The figures stand for work of which these tasks are a fair sample."
    if pair["unequal_names"]:
        text += f" More than the route differs: {', '.join(pair['unequal_names'])}."
    if pair["same_model"]:
        text += f" Both were served by {pair['same_model']} throughout."
    return text


def _named(route: RouteFigures) -> str:
    """Name a route with the models that served it, or else with the one that it asks for."""
    mix = route["traffic"].get("model_mix") or {}
    models = sorted(mix, key=mix.__getitem__, reverse=True)
    served = route["entry"] or ""
    if len(models) == 1:
        served = models[0]
    elif models:
        served = f"{mix[models[0]] / sum(mix.values()):.0%} {models[0]}"
    return route["name"] if served in route["name"] else f"{route['name']} ({served})"
