"""The tables under the recommendation: each route's figures for a budget, and the parts of its saving."""

from benchgate.report.tables import label, share, titled
from benchgate.results import sentences
from benchgate.results.descriptions import LABELS
from benchgate.results.endings import describe_ending
from benchgate.results.figures import Comparison, Report, RouteFigures
from benchgate.results.outcomes import Table
from benchgate.util import money

_DESCRIPTIONS = (
    "These are descriptions and not verdicts: few tasks stand behind each, and no error rate is held."
)


def decision(report: Report) -> Table:
    pairs = {(pair["group"], pair["route"]): pair for pair in report["comparisons"]}
    monthly = report["tasks_per_month"]
    head = [
        "Route",
        "Loss ruled out",
        "Per solved task",
        "Break-even",
        "A task",
        "A month",
        "Fault rate",
        "Time",
    ]
    rows = [
        _decision_row(report, route, pairs.get((route["group"], route["name"]))) for route in report["routes"]
    ]
    note = (
        "A loss larger than the one shown is ruled out. A route pays for what it may lose if a solved task "
        "is worth less to you than its break-even. Time is the median and the 90th percentile of a task."
    )
    if monthly:
        is_repeated = any(pair["stage"] and pair["stage"]["repeats"] for pair in pairs.values())
        own_cache = ", priced as if no attempt had read another's cache" if is_repeated else ""
        note += f" A month is {monthly:,} tasks{own_cache}."
    else:
        head, rows = [*head[:5], *head[6:]], [[*row[:5], *row[6:]] for row in rows]
    return Table(titled(report, "For the decision"), head, rows if pairs else [], note)


def _decision_row(report: Report, route: RouteFigures, pair: Comparison | None) -> list[str]:
    against = ["baseline", "", ""]
    if pair:
        loss, even = pair["loss_ruled_out"], pair["break_even_usd"]
        unbounded = (
            "any value" if (pair["verdict"], pair["cost_verdict"]) == ("better", "cheaper") else "not shown"
        )
        against = [
            "unknown" if loss is None else f"over {100 * loss:.1f} points" if loss else "any",
            pair["per_solved_verdict"],
            unbounded if even is None else money.about(even),
        ]
    cost, time = route["cost"], route["seconds"]
    return [
        label(report, route),
        *against,
        money.show_usd(cost["per_task_usd"]),
        "unknown" if cost["monthly_usd"] is None else money.about(cost["monthly_usd"]),
        share(route["faults"]["rate"]),
        f"{_duration(time['median'])} / {_duration(time['p90'])}" if time else "unknown",
    ]


def _duration(seconds: float) -> str:
    return f"{seconds / 60:.1f} min" if seconds >= 120 else f"{seconds:.0f} s"


def saving(report: Report) -> Table:
    rows = [
        [
            label(report, pair),
            *map(
                _points,
                (
                    pair["saving"] or 0,
                    parts["price"],
                    parts["tokens"],
                    parts["cache"],
                    parts["decision_model"],
                ),
            ),
        ]
        for pair in report["comparisons"]
        if (parts := pair["saving_parts"])
    ]
    causes = filter(None, (sentences.lost_cache(pair, report["routes"]) for pair in report["comparisons"]))
    note = " ".join(["Each is a share of the baseline's cost, and the parts add up to the saving.", *causes])
    head = ["Route", "Saving", "Price", "Tokens", "Cache", "Decision model"]
    return Table(titled(report, "Where the saving comes from"), head, rows, note)


def _points(fraction: float) -> str:
    return f"{round(100 * fraction, 1) + 0:+.1f}%"


def looks(report: Report) -> Table:
    """Tabulate where and why each route of a repeated run stopped."""
    routes = {(route["group"], route["name"]): route for route in report["routes"]}
    rows = [
        [
            label(report, pair),
            f"{stage['round']} of {stage['rounds']}",
            f"{routes[pair['group'], pair['route']]['trials']['finished']:,}",
            f"it {describe_ending(stage['ending'])}" if stage["ending"] else "it is still in",
        ]
        for pair in report["comparisons"]
        if (stage := pair["stage"]) and stage["repeats"]
    ]
    return Table(titled(report, "Where each route stopped"), ["Route", "Look", "Trials", "Why"], rows)


def breakdowns(report: Report) -> list[Table]:
    tables = [
        Table(
            titled(report, f"By {kind}"),
            [kind.capitalize(), "Route", "Tasks", "Score", "A task"],
            sorted(
                (
                    [
                        part["label"],
                        label(report, route),
                        str(part["tasks"]),
                        share(part["score"]),
                        money.show_usd(part["per_task_usd"]),
                    ]
                    for route in report["routes"]
                    for part in route["breakdown"].get(kind, [])
                ),
                key=lambda row: row[0],
            ),
            _DESCRIPTIONS,
        )
        for kind in LABELS
    ]
    tiers = [
        [
            label(report, route),
            tier,
            money.show_usd(dollars),
            share(dollars / (sum(route["cost_by_tier"].values()) or 1)),
        ]
        for route in report["routes"]
        for tier, dollars in route["cost_by_tier"].items()
    ]
    note = "This is a description and not a verdict."
    return [*tables, Table(titled(report, "Cost by tier"), ["Route", "Tier", "Cost", "Share"], tiers, note)]
