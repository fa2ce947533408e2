"""Pair a route's trials with its baseline's, task by task."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from benchgate.results import settling, trials
from benchgate.results.figures import Rule, Scope
from benchgate.results.outcomes import Outcome, RouteResults
from benchgate.results.settling import Estimate, Floats
from benchgate.results.stopping_rule import STEP, WIDEST_STEP
from benchgate.results.trials import Trials
from benchgate.util import money

type Tasks = dict[str, list[Outcome]]
type Sides = tuple[Trials, Trials]
"""The baseline's trials and the route's, of the same tasks."""

MOSTLY_KNOWN = 0.9
"""With a smaller share of its trials known, an undecided comparison is put down to its faults."""
_ORGANISATION = re.compile(r"^[\w.-]+/(?=[\w.-]+$)")


def task_names(arm: RouteResults, *beside: RouteResults) -> list[str]:
    """Name the task of each trial.

    A name loses its organisation, or gains its dataset, as needed to tell the tasks of all these arms apart.
    """
    arms = [arm, *(other for other in beside if other is not arm)]
    alike = {name for one in arms for name in _in_several_datasets(one)}
    tasks = [outcome.task for outcome in arm.outcomes]
    if not alike and "/" not in "".join(tasks):
        return tasks
    clashing = {name for one in arms for name in in_several_organisations(one)}
    names = {task: short_name(task) for task in set(tasks)}
    names |= {task: task for task, name in names.items() if name in clashing}
    return [f"{o.dataset}/{o.task}" if o.task in alike else names[o.task] for o in arm.outcomes]


def trials_of(arm: RouteResults, *beside: RouteResults) -> Trials:
    """Return the trials that count: a rerun stands in the place of the trial that it repeats."""
    names = task_names(arm, *beside)
    return Trials.of(arm.outcomes, names, list(dict.fromkeys(names)))


def by_task(arm: RouteResults, *beside: RouteResults) -> Tasks:
    return trials_of(arm, *beside).by_task


def short_name(name: str) -> str:
    return _ORGANISATION.sub("", name) if "/" in name else name


def in_several_organisations(arm: RouteResults) -> list[str]:
    tasks = [outcome.task for outcome in arm.outcomes]
    if "/" not in "".join(tasks):
        return []
    names = Counter(map(short_name, set(tasks)))
    return [name for name, times in names.items() if times > 1]


def _in_several_datasets(arm: RouteResults) -> list[str]:
    """Name the tasks that several datasets have, unless their checksums show that they are the same."""
    if len({outcome.dataset for outcome in arm.outcomes}) < 2:
        return []
    datasets, checksums = defaultdict(set), defaultdict(set)
    for outcome in arm.outcomes:
        datasets[outcome.task].add(outcome.dataset)
        checksums[outcome.task].add(outcome.checksum)
    return [
        name for name, own in checksums.items() if len(datasets[name]) > 1 and (len(own) > 1 or None in own)
    ]


def _with_several_checksums(sides: Sides) -> set[str]:
    seen = {
        (side.tasks[place], outcome.checksum)
        for side in sides
        for place, outcome in zip(side.places.tolist(), side.outcomes, strict=True)
        if outcome.checksum is not None
    }
    return {task for task, times in Counter(task for task, _ in seen).items() if times > 1}


def _share_a_revision(sides: Sides, task: str) -> bool:
    revisions = {outcome.revision for side in sides for outcome in side.by_task[task]}
    return len(revisions) == 1 and None not in revisions


def as_of(arm: RouteResults, look: int) -> RouteResults:
    """Return the route's trials up to this look, marked complete."""
    outcomes = [outcome for outcome in arm.outcomes if outcome.look <= look]
    return replace(arm, outcomes=outcomes, planned=len(outcomes))


@dataclass
class Pair:
    baseline: RouteResults
    other: RouteResults
    rule: Rule
    scope: Scope = "similar-tasks"
    task_value_usd: float | None = None

    def __post_init__(self) -> None:
        our_names = task_names(self.baseline, self.other)
        their_names = task_names(self.other, self.baseline)
        our_tasks = dict.fromkeys(our_names)
        their_tasks = dict.fromkeys(their_names)
        both = sorted(task for task in our_tasks if task in their_tasks)
        ours = Trials.of(self.baseline.outcomes, our_names, both)
        theirs = Trials.of(self.other.outcomes, their_names, both)
        unlike = _with_several_checksums((ours, theirs))
        same_revision = {task for task in unlike if _share_a_revision((ours, theirs), task)}
        changed = unlike - same_revision
        self.paired_despite_checksums = {"same_revision": sorted(same_revision), "by_name": []}
        if self.other.pair_by_name:
            self.paired_despite_checksums["by_name"] = sorted(changed)
            changed = set()
        self.left_out = {  # a route that a look has stopped lacks the later tasks by design
            "only_in_baseline": [] if self.other.is_sample else sorted(our_tasks.keys() - their_tasks),
            "only_in_route": [] if self.baseline.is_sample else sorted(their_tasks.keys() - our_tasks),
            "different_checksum": sorted(changed),
        }
        self.refusal = self._refusal(len(both), len(changed))
        kept = np.array([not self.refusal and task not in changed for task in both], dtype=bool)
        self.shared: Sides = ours.on(kept), theirs.on(kept)
        self.shared_tasks = int(kept.sum())

    @property
    def arms(self) -> tuple[RouteResults, RouteResults]:
        return self.baseline, self.other

    @property
    def other_benchmark(self) -> str | None:
        """Say how their datasets are known to differ, if they are."""
        ours, theirs = self.baseline.versions, self.other.versions
        for name in ours.keys() & theirs.keys():
            if ours[name] != theirs[name] and ours[name].startswith("sha256:") == theirs[name].startswith(
                "sha256:"
            ):
                return f"they ran different versions of {name}"
        if ours and theirs and not ours.keys() & theirs.keys():
            return "they ran different benchmarks"
        return None

    def _refusal(self, both: int, changed: int) -> str | None:
        if self.other_benchmark and not self.other.pair_by_name:
            return self.other_benchmark
        if 2 * changed > both:
            return (
                f"{changed} of their {both} common tasks have different checksums, "
                "so these are different benchmark versions"
            )
        return None if both else "they have no finished task in common"

    def trials(self) -> Iterator[Outcome]:
        return (outcome for side in self.shared for outcome in side.outcomes)

    @cached_property
    def known_scores(self) -> list[Floats]:
        """Each side's scores, with NaN where a fault decided one.

        Under `errors-zeroed`, a fault that came after a pass does too.
        """
        sides = []
        for side in self.shared:
            scores = side.scores(self.rule)
            is_late = np.array([bool(outcome.late_fault) for outcome in side.outcomes], dtype=bool)
            sides.append(np.where(side.faulted | (is_late & (scores < 1)), np.nan, scores))
        return sides

    @cached_property
    def unknown_trials(self) -> int:
        return sum(int(np.isnan(scores).sum()) for scores in self.known_scores)

    @property
    def shared_trials(self) -> int:
        return sum(len(side.outcomes) for side in self.shared)

    @property
    def is_mostly_known(self) -> bool:
        return self.unknown_trials <= (1 - MOSTLY_KNOWN) * self.shared_trials

    @cached_property
    def score_range(self) -> tuple[float, float]:
        scores = np.concatenate([[0, 1], *(side.scores(self.rule) for side in self.shared)])
        return float(scores.min()), float(scores.max())

    @property
    def known_differences(self) -> list[float]:
        """Route minus baseline, for each task at which both have a trial that no fault decided."""
        return self._differences(self.known_scores)

    def differences(self, *, for_route: bool) -> list[float]:
        return self._differences(self._scored(for_route=for_route))

    def _differences(self, amounts: list[Floats]) -> list[float]:
        differences = self.shared[1].means(amounts[1]) - self.shared[0].means(amounts[0])
        return list(differences[~np.isnan(differences)].tolist())

    def _scored(self, *, for_route: bool) -> list[Floats]:
        """Score each side's trials, with all that is unknown going for the route, or else against it."""
        ends = self.score_range if for_route else self.score_range[::-1]
        return [np.nan_to_num(scores, nan=end) for scores, end in zip(self.known_scores, ends, strict=True)]

    def estimate(self, *, for_route: bool) -> Estimate:
        """Estimate the difference on the tasks of its scope."""
        return self._estimate(self._scored(for_route=for_route))

    def _estimate(self, amounts: list[Floats]) -> Estimate:
        if self.scope == "similar-tasks":
            return settling.estimate_from_sample(self._differences(amounts))
        least, most = self.score_range
        return settling.estimate(trials.tally(self.shared, amounts), most - least)

    def net_gain(self, *, for_route: bool) -> Estimate | None:
        """Estimate the difference of score less cost, in solved tasks, if its parts are known.

        Costs are read as if no trial had used another's cache. A range takes the end that goes the same way
        as the unknown scores. A trial that a fault cut short counts as far as its cost is known.
        """
        if not (self.task_value_usd and self.shared_tasks and all(arm.cost_by_task for arm in self.arms)):
            return None
        nets = self._scored(for_route=for_route)
        for row, is_dearest in enumerate((for_route, not for_route)):
            least, most = self.shared[row].with_own_cache
            costs = np.where(self.shared[row].faulted, least, most) if is_dearest else least
            nets[row] -= costs / (self.task_value_usd * money.MICRO)
        return self._estimate(nets) if all(np.isfinite(net).all() for net in nets) else None

    @property
    def faults_were_rerun(self) -> bool:
        return all(outcome.rerun for arm in self.arms for outcome in arm.outcomes if outcome.fault)

    @property
    def is_repeated(self) -> bool:
        """Whether the route's run repeats its tasks until it is settled."""
        return bool(self.other.position and self.other.position.repeats)

    def step(self, margin: float) -> float:
        """Return how far apart the looks of their run are, or would be, for a claim at this margin."""
        trials = min(arm.trials_a_look for arm in self.arms)
        return min(trials * margin**2, WIDEST_STEP) if trials else STEP

    @property
    def shares_cache(self) -> bool:
        return self.baseline.shares_cache or self.other.shares_cache

    @cached_property
    def costed(self) -> Sides:
        """The trials whose costs are compared.

        In a repeated run, only fresh trials count. Until every task has one, only the tasks that the baseline
        ran for the first look do, since later looks favour cheap tasks. A trial that a fault decided takes
        its whole task out, unless the claim is about these tasks and each still has two attempts on both
        sides.
        """
        ours, theirs = self.shared
        kept = np.ones(self.shared_tasks, dtype=bool)
        if self.is_repeated and not self.baseline.reused:
            ours = ours.where(~ours.stored)
            is_of_earlier_release = self.other.position and self.other.position.alpha
            if is_of_earlier_release or not ours.attempts.all():
                kept = ours.sums(ours.of_first_look) > 0
        if self.scope == "these-tasks" and kept.all():
            known = ours.where(~ours.faulted), theirs.where(~theirs.faulted)
            if (trials.attempts(known) > 1).all():
                return known
        kept &= ours.sums(ours.faulted) + theirs.sums(theirs.faulted) == 0
        return ours.on(kept), theirs.on(kept)

    @property
    def cost_tasks(self) -> int:
        return len(self.costed[0].tasks)

    @property
    def ran_together(self) -> bool:
        """Whether one run paid for all the trials whose costs are compared."""
        stored = any(side.stored.any() for side in self.costed)
        reused = self.baseline.reused or self.other.reused
        return not stored and not reused and self.baseline.source == self.other.source
