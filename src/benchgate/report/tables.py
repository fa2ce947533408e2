"""The report's tables, as text. The terminal, Markdown and HTML all show these same cells."""

from collections.abc import Iterator

from benchgate.results.figures import Amount, Comparison, Faults, HistoryRow, Report, RouteFigures
from benchgate.results.outcomes import Table
from benchgate.results.sentences import reused_on
from benchgate.results.summary import COST_KINDS, RULE_WORDS
from benchgate.util.markup import count
from benchgate.util.money import show_usd


def own(report: Report) -> list[Table]:
    """Return a workload's own tables."""
    return [Table(**table) for table in report.get("tables", [])]


def share(value: float | None) -> str:
    return "unknown" if value is None else f"{value:.1%}"


def _points(fraction: float) -> str:
    return f"{100 * fraction:+.1f}"


def _number(value: int | None) -> str:
    return "?" if value is None else f"{value:,}"


def cost_text(cost: Amount) -> str:
    if cost["kind"] == "range":
        return f"{show_usd(cost['low_usd'])} to {show_usd(cost['high_usd'])}"
    if cost["kind"] == "unknown" and cost.get("low_usd"):
        return f"at least {show_usd(cost['low_usd'])}"
    return ("at most " if cost["kind"] == "upper-bound" else "") + show_usd(cost["usd"])


def label(report: Report, item: RouteFigures | Comparison) -> str:
    """Name a route, or the route of a comparison, with its group where the report has several."""
    name = str(item.get("name") or item.get("route"))
    return f"{name} ({item['group']})" if len({route["group"] for route in report["routes"]}) > 1 else name


def titled(report: Report, title: str) -> str:
    marks = [
        mark for mark, holds in (("simulated", report["simulated"]), ("what-if", report["what_if"])) if holds
    ]
    return f"{title} ({', '.join(marks)})" if marks else title


def _saving(pair: Comparison) -> str:
    text = share(pair["saving"])
    if pair["saving_bounds"]:
        least, most = pair["saving_bounds"]
        if least is None:
            text = f"at most {most:.1%}"
        else:
            text = f"at least {least:.1%}" if most == 1 else f"between {least:.1%} and {most:.1%}"
    if pair["saving_interval"]:
        text += " ({:.1%} to {:.1%})".format(*pair["saving_interval"])
    return text


def verdicts(report: Report) -> Table:
    rows = []
    for pair in report["comparisons"]:
        difference = p = "none"
        if pair["interval"] and pair["difference"] is not None and pair["p_value"] is not None:
            difference = "{} ({} to {})".format(*map(_points, [pair["difference"], *pair["interval"]]))
            p = f"{pair['p_value']:.3f}" if pair["p_value"] >= 0.001 else "<0.001"
        rows.append(
            [
                label(report, pair),
                pair["verdict"],
                difference,
                f"{pair['wins']} / {pair['losses']} of {pair['known_tasks']}",
                p,
                pair["cost_verdict"],
                _saving(pair),
            ]
        )
    level = next((pair["level"] for pair in report["comparisons"] if pair["level"]), 0.95)
    several = ", and p is Holm-adjusted" if level > 0.951 else ""
    intervals = f"Intervals are at {100 * level:.3g}%{several}."
    if any(pair.get("stage") for pair in report["comparisons"]):
        intervals = "Intervals and p allow for every look and route, so that all hold together at 95%."
    margin = count(report["margin_points"], "point") + (" (post hoc)" if report["margin_post_hoc"] else "")
    note = f"Margin {margin}. {intervals} Inconclusive does not mean equal."
    if any(pair["scope"] == "these-tasks" for pair in report["comparisons"]):
        note += " These verdicts are about these very tasks."
    if any(pair["unknown_trials"] for pair in report["comparisons"]):
        note += (
            " The difference, wins, losses and saving leave out what faults decided. "
            "The difference's interval allows for those trials going either way."
        )
    baseline = report["routes"][0]["name"] if report["routes"] else ""
    return Table(
        titled(report, f"Against {baseline}"),
        ["Route", "Quality", "Difference, points", "Wins / losses", "p", "Cost", "Saving"],
        rows,
        note,
    )


def scores(report: Report) -> Table:
    if not report.get("scored", True):
        return Table("", [], [])
    rows = [_score_row(report, route) for route in report["routes"]]
    remarks = [remark for route in report["routes"] for remark in _other_scores(route)]
    if any("2" in route["score"]["pass_at_k"] for route in report["routes"]):
        remarks.append(
            "pass@k is the share of tasks at which any of k attempts passes, and pass^k all of them."
        )
    head = ["Route", "Score (95%)", "Trials", "Passed / failed / errored / unfinished", "Cost", "Per solved"]
    note = " ".join([RULE_WORDS[report["rule"]], *remarks, *_about_costs(report)])
    return Table(titled(report, "Scores and costs"), head, rows, note)


def _score_row(report: Report, route: RouteFigures) -> list[str]:
    trials, score, cost = route["trials"], route["score"], route["cost"]
    interval = " ({:.1%} to {:.1%})".format(*score["interval"]) if score["interval"] else ""
    shown = share(score["by_task"]) + interval if route["measured"] else "not measured"
    stored = f" ({route['stored_trials']:,} stored)" if route["stored_trials"] else ""
    if route["unscored"]:
        shown = "none: no reward is chosen"
    if sample := route.get("sample"):
        shown = f"none: a sample of {sample['tasks']} of {count(sample['of'], 'task')}"
    return [
        label(report, route) + (" (reused)" if route["reused"] else stored),
        shown,
        f"{trials['finished']} of {trials['planned'] or '?'}",
        " / ".join(
            map(_number, (trials["passed"], trials["failed"], trials["errored"], trials["unfinished"]))
        ),
        cost_text(cost),
        "unknown" if cost["per_solved_usd"] is None else cost_text(cost | {"usd": cost["per_solved_usd"]}),
    ]


def _other_scores(route: RouteFigures) -> Iterator[str]:
    """Give the other ways of counting a route's score, where they differ."""
    score = route["score"]
    others = {
        "errors kept": score["reward_kept"],
        "errors zeroed": score["errors_zeroed"],
        "Harbor's own mean": score["harbor_mean"],
        "with faults rerun": score["with_reruns"],
    }
    shown = {name: share(value) for name, value in others.items() if value is not None}
    if {*shown.values()} <= {share(score["by_task"])} and score["with_reruns"] is None:
        shown = {}
    k = max(score["pass_at_k"], key=int, default="1")  # the JSON has the smaller ones too
    if k != "1":
        shown |= {f"pass@{k}": share(score["pass_at_k"][k]), f"pass^{k}": share(score["pass_hat_k"][k])}
    if shown:
        yield f"{route['name']}: " + ", ".join(f"{name} {value}" for name, value in shown.items()) + "."
    if route["faults"]["unknown_trials"] and score["at_most"] is not None:
        yield f"{route['name']} could score up to {score['at_most']:.1%} without its faults."


def _about_costs(report: Report) -> list[str]:
    costs = {label(report, route): route["cost"] for route in report["routes"]}
    kinds = (cost["known_kind"] if cost["kind"] == "unknown" else cost["kind"] for cost in costs.values())
    remarks = [f"Cost is {', or '.join(COST_KINDS[kind] for kind in dict.fromkeys(kinds))}."]
    remarks += [
        f"{name} has no cost for {count(cost['unknown_trials'], 'trial')}."
        for name, cost in costs.items()
        if cost["kind"] == "unknown" and cost["known_kind"] != "unknown"
    ]
    if shares := [f"{name} {c['dearest_share']:.0%}" for name, c in costs.items() if c["dearest_share"]]:
        remarks.append(f"The dearest trial's share of the cost: {', '.join(shares)}.")
    return remarks


def _failed(faults: Faults) -> str:
    return (
        "unknown"
        if faults["requests"] is None
        else f"{faults['failed_requests']:,} of {faults['requests']:,}"
    )


def _decided(faults: Faults) -> str:
    text = f"{faults['decided_trials']:,} of {faults['trials']:,}"
    if faults["retries"]:
        text += f", after {count(faults['retries'], 'retried attempt')}"
    return text


def reliability(report: Report) -> Table:
    """Tabulate faults, where the requests were seen, or any fault was."""
    labelled = [(label(report, route), route["faults"]) for route in report["routes"]]
    if not any(faults["requests"] or faults["decided_trials"] or faults["retries"] for _, faults in labelled):
        labelled = []
    rows = [
        [name, _failed(faults), _decided(faults), share(faults["rate"]), f"{faults['unknown_trials']:,}"]
        for name, faults in labelled
    ]
    head = ["Route", "Failed requests", "Trials that a fault decided", "Fault rate", "Still unknown"]
    return Table(titled(report, "Reliability"), head, rows)


def _calls(by_name: dict[str, int]) -> str:
    return ", ".join(f"{name} {calls:,}" for name, calls in by_name.items())


def traffic(report: Report) -> Table:
    rows = []
    for route in (route for route in report["routes"] if route["traffic"]):
        seen = route["traffic"]
        join, latency = seen.get("join"), seen.get("latency_ms")
        mix = _calls(seen["model_mix"]) if "model_mix" in seen else "withheld"
        tiers = _calls(seen.get("tiers", {}))
        rows.append(
            [
                label(report, route),
                f"{seen['requests']:,}",
                mix + (f" (tiers: {tiers})" if tiers else ""),
                "unknown" if seen.get("fallbacks") is None else str(seen["fallbacks"]),
                share(seen.get("cache_share")),
                f"{latency['median']:,.0f} / {latency['p95']:,} ms" if latency else "unknown",
                f"{join['with_record']} / {join['with_trial']} / {join['with_equal_cost']}"
                if join
                else "none",
            ]
        )
    head = [
        "Route",
        "Requests",
        "Served by",
        "Fallbacks",
        "From cache",
        "Latency, median / p95",
        "Joined: record / trial / equal cost",
    ]
    return Table(titled(report, "Requests"), head, rows)


def tokens(report: Report) -> Table:
    buckets = ("input", "cache_read", "cache_write", "output", "reasoning")
    rows = [
        [label(report, route), *(f"{counted[name]:,}" for name in buckets)]
        for route in report["routes"]
        if (counted := route["traffic"].get("tokens"))
    ]
    return Table(
        titled(report, "Tokens"), ["Route", *(name.replace("_", " ").capitalize() for name in buckets)], rows
    )


def errors(report: Report) -> Table:
    rows = [
        [label(report, route), cause, str(n)]
        for route in report["routes"]
        for cause, n in route["errors"].items()
    ]
    return Table("Errors by cause", ["Route", "Cause", "Trials"], rows)


def _past_score(row: HistoryRow) -> str:
    remarks = [] if row["complete"] else ["incomplete"]
    if reused := row.get("reused"):
        remarks.append(f"reused from {reused_on(reused)}")
    if row.get("unknown_trials"):
        remarks.append(f"faults decided {count(row['unknown_trials'], 'trial')}")
    return share(row["score"]) + (f" ({', '.join(remarks)})" if remarks else "")


def over_time(rows: list[HistoryRow]) -> Table:
    several = len({row["group"] for row in rows}) > 1
    cells = [
        [
            row["run"],
            row["name"] + (f" ({row['group']})" if several else ""),
            _past_score(row),
            cost_text(row["cost"]) + (" (simulated)" if row["simulated"] else ""),
            "; ".join(row["flags"]),
        ]
        for row in rows
    ]
    return Table("Over time", ["Run", "Route", "Score", "Cost", "News"], cells)


def history(report: Report) -> Table:
    return over_time(report["history"] if len({row["run"] for row in report["history"]}) > 1 else [])


def spend(report: Report) -> str:
    if not (spent := report["spend"]):
        return ""
    text = (
        f"Spent {show_usd(spent['spend_usd'])}{' of simulated money' if report['simulated'] else ''}, "
        f"of a ceiling of {show_usd(spent['ceiling_usd'])}."
    )
    parts = {
        "on smokes": spent["smoke_usd"],
        "on discarded and replaced trials": spent.get("discarded_usd"),
        "notional, on subscriptions": spent["notional_usd"],
    }
    if named := [f"{show_usd(amount)} {what}" for what, amount in parts.items() if amount]:
        text += f" That includes {' and '.join(named)}."
    if unknown := spent["unknown_calls"]:
        text += f" Calls of unknown cost: {unknown}, counted at their worst case where they have a price."
    return text
