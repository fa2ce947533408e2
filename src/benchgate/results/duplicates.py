"""Count each trial once, and each task once. Either, counted twice, would pass for more evidence."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator

from benchgate.results import pairs
from benchgate.results.outcomes import Outcome, RouteResults
from benchgate.util.markup import count, some

_RANDOM_NAME = re.compile(r"__[A-Za-z0-9]{7}$")
"""How Harbor ends a trial's name."""
_DIGEST = re.compile(r"(sha256:)?[0-9a-f]{8,}")


def drop_repeated_trials(route: RouteResults) -> None:
    """Keep one of each trial that was copied, and the last grade of each that was graded again."""
    distinct = _without_copies(route.outcomes)
    kept = _last_grades(distinct)
    if len(distinct) < len(route.outcomes):
        copies = count(len(route.outcomes) - len(distinct), "copied trial")
        route.notes.append(f"Each trial counts once, so the report leaves out {copies}.")
    if len(kept) < len(distinct):
        earlier = count(len(distinct) - len(kept), "earlier grade")
        route.notes.append(f"A regraded trial replaces its source, so the report leaves out {earlier}.")
    if route.planned and not route.knows_its_tasks:
        route.planned -= len(route.outcomes) - len(kept)
    route.outcomes = kept


def _without_copies(outcomes: list[Outcome]) -> list[Outcome]:
    if len({outcome.trial for outcome in outcomes}) == len(outcomes):
        return outcomes
    first: dict[Hashable, Outcome] = {}
    for number, o in enumerate(outcomes):
        if o.trial_id or o.started or _RANDOM_NAME.search(o.trial):
            first.setdefault((o.trial_id, o.trial, o.task, o.started, o.reward, o.tokens, o.cost), o)
        else:  # a name such as `1` is used again by every repeat
            first[number] = o
    return list(first.values())


def _last_grades(outcomes: list[Outcome]) -> list[Outcome]:
    if not any(outcome.regrade_of for outcome in outcomes):
        return outcomes
    known = {name: outcome for outcome in outcomes for name in (outcome.trial, outcome.trial_id) if name}
    last: dict[Hashable, tuple[tuple[int, float], Outcome]] = {}
    for outcome in outcomes:
        rollout, regrades = _rollout(outcome, known)
        recency = regrades, outcome.ended.timestamp() if outcome.ended else 0
        if rollout not in last or recency >= last[rollout][0]:
            last[rollout] = recency, outcome
    return [outcome for _, outcome in last.values()]


def _rollout(outcome: Outcome, known: dict[str, Outcome]) -> tuple[Hashable, int]:
    """Follow regrades back to the trial in which the agent ran. Return its identity, and the steps taken."""
    followed: set[str] = set()
    while outcome.regrade_of and outcome.regrade_of not in followed:
        followed.add(outcome.regrade_of)
        if outcome.regrade_of not in known:
            return outcome.regrade_of, len(followed)
        outcome = known[outcome.regrade_of]
    return id(outcome), len(followed)


def merge_task_names(routes: list[RouteResults]) -> list[str]:
    """Give one name to each task that these routes hold under several, and return a note that says so."""
    renamed: dict[str, str] = {}
    for names in (*_with_one_checksum(routes), *_with_and_without_organisation(routes)):
        group = {renamed.get(name, name) for name in names}
        kept = min(group, key=lambda name: (len(name), name))
        renamed |= {name: kept for name in group if name != kept}
    if not renamed:
        return []
    for name in renamed:
        while renamed[name] in renamed:
            renamed[name] = renamed[renamed[name]]
    for route in routes:
        for outcome in route.with_reruns:
            outcome.task = renamed.get(outcome.task, outcome.task)
    aliases = [f"{name} is {kept}" for name, kept in sorted(renamed.items())]
    return [f"A task that is there under several names counts once: {some(aliases)}."]


def _with_one_checksum(routes: list[RouteResults]) -> Iterator[set[str]]:
    names = defaultdict(set)
    versions = set()
    for route in routes:
        tasks = {(outcome.checksum, outcome.task) for outcome in route.outcomes if outcome.checksum}
        for checksum, task in tasks:
            names[checksum].add(task)
        checksums = {checksum for checksum, _ in tasks}
        if len(checksums) == 1:  # a table may put its benchmark's version in that column
            versions |= {checksum for checksum in checksums if not _DIGEST.fullmatch(checksum)}
    for checksum, alike in names.items():
        if len(alike) > 1 and checksum not in versions and len(set(map(pairs.short_name, alike))) > 1:
            yield alike


def _with_and_without_organisation(routes: list[RouteResults]) -> Iterator[set[str]]:
    """Yield names such as `lab/sort` and `sort` in one route, unless something shows two tasks."""
    for route in routes:
        clashing = set(pairs.in_several_organisations(route))
        if not clashing:
            continue
        trials = defaultdict(list)
        for outcome in route.outcomes:
            trials[pairs.short_name(outcome.task)].append(outcome)
        for short in clashing:
            names = {outcome.task for outcome in trials[short]}
            checksums = {outcome.checksum for outcome in trials[short]}
            is_same_content = len(checksums) == 1 and None not in checksums
            is_one_dataset = len({outcome.dataset for outcome in trials[short]}) == 1
            may_be_same = is_one_dataset and len(checksums - {None}) <= 1
            if is_same_content or (may_be_same and len(names - {short}) == 1):
                yield names
