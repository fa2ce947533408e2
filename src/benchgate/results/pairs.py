"""Pair a route's trials with its baseline's, task by task."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean

from benchgate.results import settling
from benchgate.results.figures import Scope
from benchgate.results.outcomes import Outcome, RouteResults
from benchgate.results.settling import Estimate
from benchgate.results.stopping_rule import STEP, WIDEST_STEP
from benchgate.util import money

type Tasks = dict[str, list[Outcome]]
type Sides = tuple[list[Outcome], list[Outcome]]
"""One task's trials: the baseline's, and the route's."""

MOSTLY_KNOWN = 0.9
"""With a smaller share of its trials known, an undecided comparison is put down to its faults."""
_ORGANISATION = re.compile(r"^[\w.-]+/(?=[\w.-]+$)")


def by_task(arm: RouteResults, *beside: RouteResults) -> Tasks:
    """Return the trials that count: a rerun stands in the place of the trial that it repeats.

    A name loses its organisation, or gains its dataset, as needed to tell the tasks of all these arms apart.
    """
    arms = [arm, *(other for other in beside if other is not arm)]
    clashing = {name for one in arms for name in in_several_organisations(one)}
    alike = {name for one in arms for name in _in_several_datasets(one)}
    names = {task: short_name(task) for task in {outcome.task for outcome in arm.outcomes}}
    names |= {task: task for task, name in names.items() if name in clashing}
    tasks = defaultdict(list)
    for outcome in arm.outcomes:
        name = f"{outcome.dataset}/{outcome.task}" if outcome.task in alike else names[outcome.task]
        tasks[name].append(outcome.latest if outcome.rerun else outcome)
    return dict(tasks)


def short_name(name: str) -> str:
    return _ORGANISATION.sub("", name) if "/" in name else name


def in_several_organisations(arm: RouteResults) -> list[str]:
    tasks = {outcome.task for outcome in arm.outcomes}
    if "/" not in "".join(tasks):
        return []
    names = Counter(map(short_name, tasks))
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


def _share_a_revision(trials: list[Outcome]) -> bool:
    revisions = {outcome.revision for outcome in trials}
    return len(revisions) == 1 and None not in revisions


def as_of(arm: RouteResults, look: int) -> RouteResults:
    """Return the route's trials up to this look, marked complete."""
    outcomes = [outcome for outcome in arm.outcomes if outcome.look <= look]
    return replace(arm, outcomes=outcomes, planned=len(outcomes))


def _own_cost(outcome: Outcome, *, dearest: bool) -> float:
    """Return a trial's cost with only its own cache.

    One that a fault cut short counts as far as it is known.
    """
    least, most = outcome.cache_subsidy or (0, 0)
    if not dearest or outcome.fault:
        return outcome.cost.low + least
    return math.inf if outcome.cost.high is None or most is None else outcome.cost.high + most


@dataclass
class Pair:
    baseline: RouteResults
    other: RouteResults
    rule: Callable[[Outcome], float]
    scope: Scope = "similar-tasks"
    task_value_usd: float | None = None

    def __post_init__(self) -> None:
        ours, theirs = by_task(self.baseline, self.other), by_task(self.other, self.baseline)
        both = sorted(ours.keys() & theirs.keys())
        unlike = {task for task in both if len({o.checksum for o in ours[task] + theirs[task]} - {None}) > 1}
        same_revision = {task for task in unlike if _share_a_revision(ours[task] + theirs[task])}
        changed = unlike - same_revision
        self.paired_despite_checksums = {"same_revision": sorted(same_revision), "by_name": []}
        if self.other.pair_by_name:
            self.paired_despite_checksums["by_name"] = sorted(changed)
            changed = set()
        self.left_out = {  # a route that a look has stopped lacks the later tasks by design
            "only_in_baseline": [] if self.other.is_sample else sorted(ours.keys() - theirs.keys()),
            "only_in_route": [] if self.baseline.is_sample else sorted(theirs.keys() - ours.keys()),
            "different_checksum": sorted(changed),
        }
        self.refusal = self._refusal(len(both), len(changed))
        self.shared: list[Sides] = (
            [] if self.refusal else [(ours[task], theirs[task]) for task in both if task not in changed]
        )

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

    def is_unknown(self, outcome: Outcome) -> bool:
        """Say whether a fault decided its score.

        Under `errors-zeroed`, one that came after a pass does too.
        """
        return bool(outcome.fault or (outcome.late_fault and self.rule(outcome) < 1))

    def trials(self) -> Iterator[Outcome]:
        return (outcome for sides in self.shared for side in sides for outcome in side)

    @cached_property
    def unknown_trials(self) -> int:
        return sum(map(self.is_unknown, self.trials()))

    @property
    def is_mostly_known(self) -> bool:
        return not self.unknown_trials or self.unknown_trials <= (1 - MOSTLY_KNOWN) * sum(
            1 for _ in self.trials()
        )

    @cached_property
    def score_range(self) -> tuple[float, float]:
        scores = [0.0, 1.0, *map(self.rule, self.trials())]
        return min(scores), max(scores)

    @cached_property
    def known_differences(self) -> list[float]:
        """Route minus baseline, for each task at which both have a trial that no fault decided."""
        scores = (
            [[self.rule(o) for o in side if not self.is_unknown(o)] for side in sides]
            for sides in self.shared
        )
        return [fmean(theirs) - fmean(ours) for ours, theirs in scores if ours and theirs]

    def scored(self, *, for_route: bool) -> list[tuple[list[float], list[float]]]:
        """Score each task's trials, with all that is unknown going for the route, or else against it."""
        ends = self.score_range if for_route else self.score_range[::-1]

        def scores(outcomes: list[Outcome], unknown: float) -> list[float]:
            return [unknown if self.is_unknown(o) else self.rule(o) for o in outcomes]

        return [(scores(ours, ends[0]), scores(theirs, ends[1])) for ours, theirs in self.shared]

    def differences(self, *, for_route: bool) -> list[float]:
        if not self.unknown_trials:
            return self.known_differences
        return [fmean(theirs) - fmean(ours) for ours, theirs in self.scored(for_route=for_route)]

    def estimate(self, *, for_route: bool) -> Estimate:
        """Estimate the difference on the tasks of its scope."""
        return self._in_favour if for_route and self.unknown_trials else self._against

    @cached_property
    def _in_favour(self) -> Estimate:
        return self._estimate(self.scored(for_route=True))

    @cached_property
    def _against(self) -> Estimate:
        return self._estimate(self.scored(for_route=False))

    def _estimate(self, tasks: list[tuple[list[float], list[float]]]) -> Estimate:
        if self.scope == "similar-tasks":
            return settling.estimate_from_sample([fmean(theirs) - fmean(ours) for ours, theirs in tasks])
        least, most = self.score_range
        return settling.estimate(settling.Tally.of(list(zip(*tasks, strict=True))), most - least)

    def net_gain(self, *, for_route: bool) -> Estimate | None:
        """Estimate the difference of score less cost, in solved tasks, if its parts are known.

        Costs are read as if no trial had used another's cache. A range takes the end that goes the same way
        as the unknown scores.
        """
        if not (self.task_value_usd and self.shared and all(arm.cost_by_task for arm in self.arms)):
            return None
        value = self.task_value_usd * money.MICRO

        def net(scores: list[float], trials: list[Outcome], *, dearest: bool) -> list[float]:
            return [
                score - _own_cost(o, dearest=dearest) / value for score, o in zip(scores, trials, strict=True)
            ]

        tasks = [
            (net(scores[0], ours, dearest=for_route), net(scores[1], theirs, dearest=not for_route))
            for scores, (ours, theirs) in zip(self.scored(for_route=for_route), self.shared, strict=True)
        ]
        is_known = all(math.isfinite(sum(ours) + sum(theirs)) for ours, theirs in tasks)
        return self._estimate(tasks) if is_known else None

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
    def cost_tasks(self) -> list[Sides]:
        """The trials whose costs are compared.

        In a repeated run, only fresh trials count. Until every task has one, only the tasks that the baseline
        ran for the first look do, since later looks favour cheap tasks. A trial that a fault decided takes
        its whole task out, unless the claim is about these tasks and each still has two attempts on both
        sides.
        """
        tasks = self.shared
        if self.is_repeated and not self.baseline.reused:
            tasks = [([o for o in ours if not o.stored], theirs) for ours, theirs in tasks]
            is_of_earlier_release = self.other.position and self.other.position.alpha
            if is_of_earlier_release or not all(ours for ours, _ in tasks):
                tasks = [sides for sides in tasks if any(o.look == 1 for o in sides[0])]
        if self.scope == "these-tasks" and len(tasks) == len(self.shared):
            known = [
                ([o for o in ours if not o.fault], [o for o in theirs if not o.fault])
                for ours, theirs in tasks
            ]
            if all(len(side) > 1 for sides in known for side in sides):
                return known
        return [sides for sides in tasks if not any(o.fault for side in sides for o in side)]

    @property
    def ran_together(self) -> bool:
        """Whether one run paid for all the trials whose costs are compared."""
        stored = any(o.stored for sides in self.cost_tasks for side in sides for o in side)
        reused = self.baseline.reused or self.other.reused
        return not stored and not reused and self.baseline.source == self.other.source
