"""The tables under the recommendation: each route's figures for a budget, and the parts of its saving."""

from dataclasses import replace

from benchgate.report.first_screen import worst_case
from benchgate.report.tables import label, share, titled
from benchgate.results import sentences
from benchgate.results.descriptions import LABELS
from benchgate.results.endings import in_words
from benchgate.results.figures import Comparison, Consumption, CostFactors, Report, RouteFigures
from benchgate.results.outcomes import Table
from benchgate.util import money

_UNSURE = " (unsure)"
_DESCRIPTIONS = (
    "A breakdown is a description and not a verdict: few tasks stand behind a row, and no error rate is held."
)


def decision(report: Report) -> Table:
    if not report["comparisons"]:
        return Table("", [], [])
    pairs = {(pair["group"], pair["route"]): pair for pair in report["comparisons"]}
    rows = [
        _decision_row(report, route, pairs.get((route["group"], route["name"]))) for route in report["routes"]
    ]
    head = [name for name in rows[0] if any(row[name] not in ("", "unknown") for row in rows)]
    notes = []
    if any(pair["break_even_usd"] is not None for pair in pairs.values()):
        notes.append(
            "A route pays for its worst case if a solved task is worth less to you than its break-even."
        )
    else:
        head = [name for name in head if name != "Break-even"]
    if any(row["A solved task"].endswith(_UNSURE) for row in rows):
        notes.append("Where a solved task is unsure, too few tasks ran to show that it costs less or more.")
    if "A month" in head and any(pair["stage"] and pair["stage"]["repeats"] for pair in pairs.values()):
        notes.append("A month is priced as if no attempt had read another's cache.")
    cells = [[row[name] for name in head] for row in rows]
    return Table(titled(report, "For the decision"), head, cells, " ".join(notes))


def _decision_row(report: Report, route: RouteFigures, pair: Comparison | None) -> dict[str, str]:
    cost = route["cost"]
    time = route["seconds"]
    row = {
        "Route": label(report, route) + ("" if pair else " (baseline)"),
        "At worst": "",
        "A task": money.show_usd(cost["per_task_usd"]),
        "A solved task": money.show_usd(cost["per_solved_usd"]),
        "A month": "unknown" if cost["monthly_usd"] is None else money.about(cost["monthly_usd"]),
        "Break-even": "",
        "Fault rate": share(route["faults"]["rate"]),
        "Typical time": _duration(time["median"]) if time else "unknown",
        "Slowest tenth": _duration(time["p90"]) if time else "unknown",
    }
    if pair:
        loss = pair["loss_ruled_out"]
        row["At worst"] = "unknown" if loss is None else worst_case(loss)
        row["Break-even"] = _break_even(pair)
        if cost["per_solved_usd"] is not None and pair["per_solved_verdict"] == "unclear":
            row["A solved task"] += _UNSURE
    return row


def _break_even(pair: Comparison) -> str:
    if pair["break_even_usd"] is not None:
        return money.about(pair["break_even_usd"])
    if pair["cost_verdict"] != "cheaper":
        return "no saving is shown"
    return "it pays at any value" if pair["verdict"] == "better" else "too few tasks to say"


def _duration(seconds: float) -> str:
    return f"{seconds / 60:.1f} min" if seconds >= 120 else f"{seconds:.0f} s"


def savings(report: Report) -> list[Table]:
    """Explain each route's saving by figures that a price list and a bill also have."""
    tables = [
        _saving(report, pair, factors) for pair in report["comparisons"] if (factors := pair["cost_factors"])
    ]
    if tables:
        notes = ["The factors multiply. Where several models served a route, a price is their average."]
        if any(pair["stage"] and pair["stage"]["repeats"] for pair in report["comparisons"]):
            notes.append("The cache's factor leaves out what one attempt read of another's.")
        tables[0] = replace(tables[0], note=" ".join([*notes, tables[0].note]).strip())
    return tables


def _saving(report: Report, pair: Comparison, factors: CostFactors) -> Table:
    sides = factors["baseline"], factors["route"]
    is_cached = any(side["cached_share"] >= 0.0005 for side in sides)
    rates = [_rates(side, is_cached) for side in sides]
    rows = [
        ["Price of a million tokens", *rates, *_effect(factors["price"])],
        ["Tokens for a task", *map(_tokens, sides), *_effect(factors["tokens"])],
    ]
    if is_cached:
        shares = [f"{side['cached_share']:.0%}" for side in sides]
        rows.append(["Input read from the cache", *shares, *_effect(factors["cache"])])
    if any(side["decision_model_usd"] for side in sides):
        dollars = [money.show_usd(side["decision_model_usd"]) for side in sides]
        rows.append(["Decision model for a task", *dollars, *_effect(factors["decision_model"])])
    rows.append(["Together", "", "", *_effect(1 - (pair["saving"] or 0))])
    note = sentences.lost_cache(pair, report["routes"]) or ""
    head = ["Part", pair["baseline"], pair["route"], "Effect on cost", "Factor"]
    return Table(titled(report, f"What sets the cost of {label(report, pair)}"), head, rows, note)


def _rates(side: Consumption, is_cached: bool) -> str:
    rates = {"in": side["input_rate"], "cached": side["cache_read_rate"], "out": side["output_rate"]}
    if not is_cached:
        del rates["cached"]
    return ", ".join(f"{_rate(rate)} {kind}" for kind, rate in rates.items())


def _rate(dollars: float) -> str:
    """Write a rate as a price list does, to three digits."""
    rounded = float(f"{dollars:.3g}")
    return money.whole(rounded) if rounded == round(rounded, 2) else f"${rounded:f}".rstrip("0")


def _tokens(side: Consumption) -> str:
    return f"{side['input_tokens']:,.0f} in, {side['output_tokens']:,.0f} out"


def _effect(factor: float) -> tuple[str, str]:
    words = f"{abs(factor - 1):.1%} {'more' if factor > 1 else 'less'}"
    return "none" if abs(factor - 1) < 0.0005 else words, f"{factor:.3f}"


def looks(report: Report) -> Table:
    """Tabulate where and why each route of a repeated run stopped."""
    routes = {(route["group"], route["name"]): route for route in report["routes"]}
    rows = []
    for pair in report["comparisons"]:
        if (stage := pair["stage"]) and stage["repeats"]:
            trials = routes[pair["group"], pair["route"]]["trials"]["finished"]
            rows.append([label(report, pair), str(stage["round"]), f"{trials:,}", in_words(stage["ending"])])
    return Table(titled(report, "Where each route stopped"), ["Route", "Look", "Trials", "Why"], rows)


def _by_label(report: Report, kind: str) -> Table:
    rows = []
    for route in report["routes"]:
        for part in route["breakdown"].get(kind, []):
            figures = [str(part["tasks"]), share(part["score"]), money.show_usd(part["per_task_usd"])]
            rows.append([part["label"], label(report, route), *figures])
    head = [kind.capitalize(), "Route", "Tasks", "Score", "A task"]
    return Table(titled(report, f"By {kind}"), head, sorted(rows, key=lambda row: row[0]))


def _by_tier(report: Report) -> Table:
    rows = []
    for route in report["routes"]:
        total = sum(route["cost_by_tier"].values()) or 1
        for tier, dollars in route["cost_by_tier"].items():
            rows.append([label(report, route), tier, money.show_usd(dollars), share(dollars / total)])
    return Table(titled(report, "Cost by tier"), ["Route", "Tier", "Cost", "Share"], rows)


def breakdowns(report: Report) -> list[Table]:
    tables = [*(_by_label(report, kind) for kind in LABELS), _by_tier(report)]
    tables = [table for table in tables if table.rows]
    if tables:
        tables[-1] = replace(tables[-1], note=_DESCRIPTIONS)
    return tables
