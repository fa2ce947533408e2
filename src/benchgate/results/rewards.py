"""Choose which of a trial's rewards is its score. A mean of unlike keys would be no score."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from benchgate.results.outcomes import Outcome, RouteResults
from benchgate.util.markup import count, some

DEFAULT = "reward"


def default_key(rewards: dict[str, float]) -> str | None:
    if len(rewards) == 1:
        return next(iter(rewards))
    return DEFAULT if DEFAULT in rewards else None


def keys(arms: Iterable[RouteResults]) -> list[str]:
    return sorted({key for outcome in _graded(arms) for key in outcome.rewards})


def score(outcomes: Iterable[Outcome], key: str | None) -> None:
    """Score the trials by one reward.

    A trial that lacks the key has no reward. One from a table has no keys, and keeps its own.
    """
    for outcome in (outcome for outcome in outcomes if outcome.rewards):
        reward = outcome.rewards.get(key or default_key(outcome.rewards) or DEFAULT)
        if reward != outcome.reward:
            was_passed = outcome.passed
            outcome.reward = reward
            if outcome.passed != was_passed:
                outcome.end_on(outcome.ended_on)


def choose(arms: list[RouteResults], key: str | None) -> None:
    """Score these arms by `key`. Where that gives no score that they share, say why in their `unscored`."""
    score(_graded(arms), key)
    problem = None
    if key and any((offered := keys([arm])) and key not in offered for arm in arms):
        problem = f"a route has no reward called `{key}`. The keys are {some(keys(arms), 12)}"
    elif not key and _is_ambiguous(arms):
        problem = f"the trials have several rewards ({some(keys(arms), 12)}), and none was chosen"
    for arm in arms:
        arm.unscored = problem
        if problem:
            for outcome in _graded([arm]):
                outcome.reward = None
        elif key and (lacking := sum(key not in outcome.rewards for outcome in _graded([arm]))):
            note = f"The reward `{key}` is missing from {count(lacking, 'trial')}, and counts as 0."
            arm.notes = list(dict.fromkeys([*arm.notes, note]))


def _is_ambiguous(arms: list[RouteResults]) -> bool:
    if len(keys(arms)) < 2:
        return False
    used = defaultdict(set)
    for outcome in _graded(arms):
        used[outcome.dataset, outcome.task].add(default_key(outcome.rewards))
    return any(None in result or len(result) > 1 for result in used.values())


def _graded(arms: Iterable[RouteResults]) -> Iterator[Outcome]:
    return (outcome for arm in arms for outcome in arm.with_reruns if outcome.rewards)
