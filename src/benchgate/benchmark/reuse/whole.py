"""Take all of a route's results from a run or job that the spec names, so that the route gets no request."""

from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime

from benchgate.benchmark.reuse import copies, earlier
from benchgate.benchmark.reuse.earlier import Earlier
from benchgate.benchmark.spec import LAST, HarborSpec
from benchgate.benchmark.terms import HarborTerms, Reuse, Reused, reused_by
from benchgate.errors import BadInput, NotApproved, Problems
from benchgate.harbor.terms import Cell
from benchgate.results.designs import bare_name
from benchgate.runs.approval import Approval
from benchgate.runs.folder import Run
from benchgate.runs.plan import Row
from benchgate.util.markup import some


def inspect(spec: HarborSpec, terms: HarborTerms) -> list[Reused]:
    """Find the results of each route that has `from` and no `model`."""
    problems, reused = Problems(), []
    for position, (name, route) in enumerate(spec.routes.items()):
        for cell in terms.cells if not route.model else ():
            with problems.collecting():
                source = earlier.named(str(route.source), cell)
                different = list(_task_differences(source, cell, terms))
                remedy = ["Give it a `model` as well, and only what is missing is run."] if different else []
                if different := different + earlier.differences(source, cell, terms, route.max_age_days):
                    lead = f"{terms.label(name, cell.name)} cannot reuse {route.source}:"
                    raise BadInput("\n    ".join([lead, *different, *remedy]))
                reused.append(
                    Reused(
                        cell=cell.name,
                        route=name,
                        position=position,
                        folder=source.folder,
                        arm=(source.arm.group, source.arm.name) if source.terms else None,
                        digest=source.digest,
                        ended=source.ended,
                    )
                )
    problems.check()
    return reused


def rows(reused: list[Reused], terms: HarborTerms) -> Iterator[Row]:
    for item in reused:
        text = f"{terms.label(item.route, item.cell)}: {copies.in_words(item, datetime.now(UTC))}"
        yield Row("reuse", "Reuses", f"{text} It gets no request and no budget.")


def as_terms(spec: HarborSpec, reused: list[Reused]) -> dict[str, Reuse] | None:
    terms = {}
    for position, (name, route) in enumerate(spec.routes.items()):
        if route.source:
            reuse = terms[name] = Reuse(position=position, max_age_days=route.max_age_days)
            if not route.model:
                reuse.results = [item.digest for item in reused if item.route == name]
            elif route.source != LAST:
                reuse.source = route.source
    return terms or None


def _task_differences(source: Earlier, cell: Cell, terms: HarborTerms) -> Iterator[str]:
    attempts = Counter(bare_name(outcome.selector) for outcome in source.arm.outcomes)
    ours = {bare_name(task.name) for task in cell.benchmark.tasks}
    for what, names in {
        "tasks: no result for": ours - attempts.keys(),
        "tasks: this run lacks": attempts.keys() - ours,
        "task checksums: these differ:": earlier.changed_tasks(source, cell, terms),
    }.items():
        if names:
            yield f"{what} {some(sorted(names))}"
    if (counts := sorted(set(attempts.values()))) and counts != [cell.attempts]:
        yield f"attempts: {' or '.join(map(str, counts))} then, {cell.attempts} now"


def keep(granted: Approval) -> None:
    """Copy the results into the run, so that its report no longer needs their source."""
    terms = HarborTerms.of(granted.plan)
    for item in reused_by(granted.plan):
        if copies.is_kept(granted.run, item.cell, item.route):
            continue
        cell = terms.cell(item.cell)
        source = (
            earlier.of_run(Run(item.folder), item.arm[1], cell)
            if item.arm
            else earlier.named(str(item.folder), cell)
        )
        if source.digest not in ((terms.reuse or {})[item.route].results or [item.digest]):
            raise NotApproved(
                f"The results of {item.source} changed after the plan was shown. Nothing was spent."
            )
        copies.keep(granted.run, item.cell, item.route, source.arm)
