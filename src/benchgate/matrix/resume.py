"""Plan the rest of a matrix."""

from collections import Counter

from benchgate.lifecycle import resume_plan
from benchgate.matrix import records
from benchgate.matrix.terms import MatrixTerms
from benchgate.runs.folder import Run
from benchgate.runs.plan import Budget, Plan, Row
from benchgate.util import money
from benchgate.util.markup import count


def plan(run: Run, fresh: Plan, *, raised: Budget | None = None, rerun_faults: bool = False) -> Plan:
    """Plan the rest of a matrix. `fresh` is the run's spec, resolved again."""
    last = resume_plan.unchanged(
        run, fresh, ignore=("reruns", "unavailable"), derived=("benchmarks.*.grading",)
    )
    terms, now = MatrixTerms.of(last), MatrixTerms.of(fresh)
    terms.installs, terms.routers = now.installs, now.routers
    left_out = records.unavailable(run, terms)
    each = terms.questions(benchmark for benchmark in terms.benchmarks if benchmark.name not in left_out)
    left, reruns = Counter({cell.name: each for cell in terms.cells}), dict.fromkeys(terms.reruns)
    for trial in records.trials(run):
        if rerun_faults and trial.fault:
            reruns[trial.id] = None
        left[trial.cell] += (trial.id in reruns) - 1
    added, terms.reruns = len(reruns) - len(terms.reruns), list(reruns)
    unchanged = (
        "Tasks, profiles and routing are as first approved. Replies that were paid for are read from the "
        "journal, and a call that was under way when the run stopped is sent, and paid for, again."
    )
    rows = [Row("scope", "Unchanged", unchanged)]
    if added:
        again = f"{count(added, 'trial')} that a fault decided, each paid for afresh."
        rows.append(Row("scope", "Reruns", again))
    rows += [row for row in fresh.rows if row.key in resume_plan.SHOWN_AGAIN]
    rows.append(Row("output", "Keeps", f"Everything in {run.folder}."))
    headroom = money.micro(fresh.notes.headroom_usd or 0)  # for a warning
    return resume_plan.plan(run, last, terms, dict(+left), raised=raised, headroom=headroom, rows=rows)
