"""Choose which of a trial's rewards is its score. A mean of unlike keys would be no score."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import chain

from benchgate.results.outcomes import Outcome, RouteResults
from benchgate.util.markup import count, some

DEFAULT = "reward"


def default_key(rewards: dict[str, float]) -> str | None:
    if len(rewards) == 1:
        return next(iter(rewards))
    return DEFAULT if DEFAULT in rewards else None


def keys(arms: Iterable[RouteResults]) -> list[str]:
    return sorted({key for arm in arms for key in _keys(arm.with_reruns)})


def score(outcomes: Iterable[Outcome], key: str | None) -> None:
    """Score the trials by one reward.

    A trial that lacks the key has no reward. One from a table has no keys, and keeps its own.
    """
    for outcome in outcomes:
        if not outcome.rewards:
            continue
        reward = outcome.rewards.get(key or default_key(outcome.rewards) or DEFAULT)
        if reward != outcome.reward:
            was_passed = outcome.passed
            outcome.reward = reward
            if outcome.passed != was_passed:
                outcome.end_on(outcome.ended_on)


def choose(arms: list[RouteResults], key: str | None) -> None:
    """Score these arms by `key`. Where that gives no score that they share, say why in their `unscored`."""
    graded = list(map(_graded, arms))
    offered = [_keys(outcomes) for outcomes in graded]
    known = sorted(set().union(*offered))
    score(chain(*graded), key)
    problem = None
    if key and any(own and key not in own for own in offered):
        problem = f"a route has no reward called `{key}`. The keys are {some(known, 12)}"
    elif not key and len(known) > 1 and _is_ambiguous(chain(*graded)):
        problem = f"the trials have several rewards ({some(known, 12)}), and none was chosen"
    for arm, outcomes in zip(arms, graded, strict=True):
        arm.unscored = problem
        if problem:
            for outcome in outcomes:
                outcome.reward = None
        elif key and (lacking := sum(key not in (outcome.rewards or ()) for outcome in outcomes)):
            note = f"The reward `{key}` is missing from {count(lacking, 'trial')}, and counts as 0."
            arm.notes = list(dict.fromkeys([*arm.notes, note]))


def _is_ambiguous(graded: Iterable[Outcome]) -> bool:
    used = defaultdict(set)
    for outcome in graded:
        used[outcome.dataset, outcome.task].add(default_key(outcome.rewards or {}))
    return any(None in result or len(result) > 1 for result in used.values())


def _graded(arm: RouteResults) -> list[Outcome]:
    return [outcome for outcome in arm.with_reruns if outcome.rewards]


def _keys(outcomes: list[Outcome]) -> set[str]:
    return {key for outcome in outcomes for key in outcome.rewards or ()}
