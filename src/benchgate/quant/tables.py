"""The notebook as tables, for the report and the terminal."""

from benchgate.profiles.answer import total_cost
from benchgate.quant.notebook import Baselines, Candidate, Certification, Figures
from benchgate.report.tables import cost_text
from benchgate.results.outcomes import Table
from benchgate.util import money
from benchgate.util.files import Json


def yields(routes: list[Json]) -> Table:
    rows = [
        [
            route["route"],
            ", ".join(route["authors"]),
            f"{route['accepted']} of {route['tried']}",
            cost_text(route["writing"]),
            cost_text(route["auditing"]),
            "unknown"
            if route["accepted_per_usd"] is None
            else ("at least " if route["lower_bound"] else "") + f"{route['accepted_per_usd']:,.2f}",
        ]
        for route in routes
    ]
    return Table(
        "Accepted candidates per dollar",
        ["Author route", "Authors", "Accepted", "Writing", "Auditing", "Per dollar"],
        rows,
        "Per dollar of both costs, for all of the route's tries. These are counts, with no interval.",
    )


def candidates(entries: list[Candidate]) -> Table:
    rows = [
        [
            one.id,
            one.author,
            one.verdict,
            f"{one.mechanical_audit.result} / {one.model_audit.result}",
            f"{one.score.wins} of {len(one.score.windows)}" if one.score else "",
            f"{one.score.mean_excess:+.3f}" if one.score else "",
            f"{one.bar:.3f}",
            money.show(total_cost(list(one.cost.values()))),
            (one.source_hash or "").removeprefix("sha256:")[:8],
        ]
        for one in entries
    ]
    head = ["Id", "Author", "Verdict", "Audits", "Wins", "Mean excess", "Bar", "Cost", "Source"]
    note = "The first audit is the rerun on data cut short. The second is model-labelled."
    return Table("Candidates", head, rows, note)


def rejections(candidates: list[Candidate]) -> Table:
    rows = [[one.id, " ".join(one.reasons)] for one in candidates if one.reasons]
    return Table("Reasons for rejection", ["Id", "Why"], rows)


def _cells(figures: Figures | None) -> list[str]:
    if not figures:
        return ["", "", ""]
    return [f"{figures['sharpe']:.3f}", f"{figures['return']:+.1%}", f"{figures['drawdown']:.1%}"]


def in_sample(baselines: Baselines | None, candidates: list[Candidate]) -> Table:
    rivals = baselines.figures if baselines else {}
    rows = [[f"{name} (baseline)", *_cells(own), f"{own['fills']:,.0f}"] for name, own in rivals.items()]
    rows += [[one.id, *_cells(one.score.figures), f"{one.score.fills:,}"] for one in candidates if one.score]
    return Table("All in-sample days", ["Strategy", "Sharpe", "Return", "Drawdown", "Fills"], rows)


def certifications(entries: list[Certification]) -> Table:
    rows = [
        [
            one.candidate,
            ("certified" if one.certified else "not certified") + (" (forced)" if one.forced else ""),
            f"{one.first_day} to {one.last_day}",
            *_cells(one.figures),
            "{1} {0:.3f}".format(*max((own["sharpe"], name) for name, own in one.baselines.items())),
        ]
        for one in entries
    ]
    remarks = [
        f"{one.candidate}: {text}" for one in entries for text in (*one.forced, *one.reasons, *one.remarks)
    ]
    head = ["Id", "Result", "Days", "Sharpe", "Return", "Drawdown", "Best baseline"]
    return Table("On the holdout", head, rows, " ".join(remarks))
