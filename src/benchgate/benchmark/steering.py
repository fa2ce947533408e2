"""Let the baseline's earlier trials steer which tasks get more attempts. They are no evidence."""

from collections import defaultdict
from pathlib import Path

from benchgate.benchmark import conditions, study
from benchgate.benchmark.events import Steered
from benchgate.benchmark.terms import HarborTerms
from benchgate.harbor.terms import Cell
from benchgate.results import allocation, observations
from benchgate.results.pairs import short_name
from benchgate.runs import approval
from benchgate.runs.approval import Approval


def expected_noise(terms: HarborTerms, cell: Cell, output: Path) -> dict[str, float]:
    """Say what to expect of each task. Trials that may count as evidence must not steer as well."""
    if terms.intent != "comparison" or terms.reuse or (terms.until and terms.until.reuse_days):
        return {}
    setup = conditions.setup(terms, cell, terms.baseline.name)
    scores = defaultdict[str, list[float]](list)
    for seen in observations.recent(output, "harbor", study.of):
        is_same_route = all(seen["setup"].get(part) == setup[part] for part in ("config", "agent"))
        if is_same_route and seen["simulated"] == terms.routers.simulated:
            for task, trials in seen["tasks"].items():
                scores[task] += trials["scores"]
    return {
        task.name: allocation.expected_noise(scores[short_name(task.name)])
        for task in cell.benchmark.tasks
        if short_name(task.name) in scores
    }


def keep(granted: Approval) -> None:
    """Record that at a run's first approval, when it has no results of its own that could steer it."""
    run = granted.run
    if len(approval.history(run)) > 1:
        return
    terms = HarborTerms.of(granted.plan)
    for cell in terms.cells:
        if noise := expected_noise(terms, cell, run.folder.parent):
            text = f"Earlier trials of {terms.baseline.name} steer any further attempts, and are no evidence."
            run.events.append(Steered(text=text, cell=cell.name, noise=noise))
