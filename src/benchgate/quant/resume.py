"""Plan the rest of a campaign."""

from collections import Counter

from benchgate.errors import BadInput
from benchgate.lifecycle import resume_plan
from benchgate.profiles import planning as profiles
from benchgate.quant import campaign, planning
from benchgate.quant.notebook import Notebook
from benchgate.quant.terms import QuantTerms
from benchgate.runs.folder import Run
from benchgate.runs.plan import Budget, Plan, Row
from benchgate.util.markup import count


def plan(run: Run, fresh: Plan, *, raised: Budget | None = None, rerun_faults: bool = False) -> Plan:
    """Plan the rest of a campaign. `fresh` is the run's spec, resolved again."""
    if rerun_faults:
        raise BadInput(
            "A campaign never repeats a try, so --rerun-faults does not apply. "
            "For more tries, start another campaign with `tried_before`."
        )
    last, terms, book = resume_plan.unchanged(run, fresh), QuantTerms.of(fresh), Notebook.of(run)
    unchanged = (
        f"The bar counts the notebook's {count(len(book.candidates), 'candidate')}. "
        "A call that was under way when the run stopped is sent, and paid for, again."
    )
    again = (row for row in fresh.rows if row.key in resume_plan.SHOWN_AGAIN)
    return resume_plan.plan(
        run,
        last,
        fresh.terms,
        dict(Counter(slot.author for slot in campaign.remaining(terms, book))),
        raised=raised,
        headroom=profiles.headroom(terms, planning.LONGEST_QUESTION)[1],
        rows=[Row("scope", "Unchanged", unchanged), *again],
        unit="candidate",
    )
