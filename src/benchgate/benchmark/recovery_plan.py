"""What a plan says about outages: what `recover` may repeat, or what a long run risks without it."""

from collections.abc import Iterator

from benchgate.benchmark.terms import HarborTerms
from benchgate.runs.plan import Row
from benchgate.util import money
from benchgate.util.markup import count

LONG_RUN_TRIALS_IN_TURN = 5
"""A run is long if this many trials must follow one another."""
SUGGESTED = "recover: {wait_minutes: 60, times: 5}"


def rows(terms: HarborTerms, estimate: int | None) -> Iterator[Row]:
    """Describe how the run meets outages. `estimate` is the whole run's, in micro-dollars."""
    if not (recover := terms.recover):
        in_turn = sum(len(cell.benchmark.tasks) * cell.attempts / cell.concurrency for cell in terms.cells)
        if in_turn >= LONG_RUN_TRIALS_IN_TURN:
            yield Row(
                "recovery",
                "Outages",
                f"An outage stops this run until you resume it. With `{SUGGESTED}` it continues.",
            )
        return
    trials = sum(job.trials for job in terms.jobs)
    routes = len({job.route for job in terms.jobs}) if terms.order == "parallel" else 1
    at_once = min(routes * max(cell.concurrency for cell in terms.cells), trials)
    lines = [
        f"After an outage, waits up to {recover.wait_minutes:g} min and continues, at most "
        f"{count(recover.times, 'time')}. While it waits, it probes each route with one-line requests."
    ]
    repeated = recover.times * at_once
    price = f", about {money.show(estimate * repeated // trials)}" if estimate and trials else ""
    lines.append(
        f"The trials or the smoke under way start again: up to {count(repeated, 'trial')} in all{price}."
    )
    if terms.intent == "official":
        lines.append("No finished trial is rerun, since the run is official.")
    else:
        lines.append("Each trial that a fault decided is rerun once, which at worst doubles the cost.")
    yield Row("recovery", "Recovery", " ".join([*lines, "All of this stays inside the ceiling."]))
