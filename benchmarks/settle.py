"""What `until: settled` costs, and how often it is wrong, in seeded runs of the product's own method.

python benchmarks/settle.py ../shared/data/rewards
"""

import heapq
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean

import numpy as np
import targets
import worlds
from targets import Figure
from worlds import Array, World

from benchgate.results import compare, settling, settling_model, stats, stored_baseline
from benchgate.results.settling import Tally
from benchgate.results.settling_model import Played

MARGIN, DOLLARS, PASSES = 0.05, "${:,.0f}", ("no-worse", "better")


def runs(
    folder: Path, kind: str, differences: list[float], count: float, usd: list[float] | None = None
) -> Iterator[World]:
    random = np.random.default_rng([*kind.encode(), round(1000 * abs(differences[0]))])
    return (worlds.world(worlds.read(folder), kind, differences, random, usd) for _ in range(round(count)))


def settled(world: World, *, racing: bool = False) -> Played:
    routes, tasks = world.rates.shape
    scores, paid = world.trials(np.ones((routes, tasks), dtype=np.int64))
    played = settling_model.play(
        settling.design(tasks, 1, MARGIN, routes - 1), world.trials, (scores, paid), racing=racing
    )
    played.spent += paid.sum()
    return played


def power(kind: str, folder: Path, share: float) -> Iterator[Figure]:
    played, bound = [settled(world) for world in runs(folder, kind, [0], 4000 * share)], kind != "quiet"
    yield Figure(
        f'Equal routes, "{kind}": `no-worse`',
        fmean(p.verdicts[1] in PASSES for p in played),
        0.79 if bound else None,
    )
    yield Figure(
        f'Equal routes, "{kind}": mean cost',
        fmean(p.spent for p in played),
        None,
        2650 if bound else None,
        DOLLARS,
    )
    for verdict in ("better", "worse"):
        yield Figure(
            f'Equal routes, "{kind}": false `{verdict}`',
            fmean(p.verdicts[1] == verdict for p in played),
            None,
            0.028,
        )


def weaker(folder: Path, share: float) -> Iterator[Figure]:
    for points, most in ((10, 950), (20, 580)):
        spent = fmean(settled(world).spent for world in runs(folder, "router", [-points / 100], 2000 * share))
        yield Figure(f"A route {points} points weaker: mean cost", spent, None, most, DOLLARS)


def false_no_worse(kind: str, folder: Path, share: float) -> Iterator[Figure]:
    rate = fmean(
        settled(world).verdicts[1] in PASSES for world in runs(folder, kind, [-MARGIN], 10_000 * share)
    )
    yield Figure(
        f'5 points weaker, "{kind}": false `no-worse`', rate, None, 0.038 if kind == "flaky" else 0.028
    )


def continued(folder: Path, share: float) -> Iterator[Figure]:
    """A plain run comes first, and the user settles it unless it has a verdict."""
    for difference, case, most in ((-MARGIN, "5 points weaker: false", 0.028), (0, "equal routes:", None)):
        passes = []
        for world in runs(folder, "router", [difference], 5000 * share):
            scores, paid = world.trials(np.ones(world.rates.shape, dtype=np.int64))
            gaps = (scores.sums[1] - scores.sums[0]).tolist()
            verdict = stats.verdict(gaps, stats.ALPHA, stats.sign_flip(gaps)[0], MARGIN)
            if verdict == "inconclusive":
                plan = settling.design(len(gaps), 1, MARGIN, 1, continued=True)
                verdict = settling_model.play(plan, world.trials, (scores, paid)).verdicts[1]
            passes.append(verdict in PASSES)
        yield Figure(f"A plain run, then `settle`, {case} `no-worse`", fmean(passes), None, most)


def _against_stored(world: World, stored: Tally, stored_costs: Array, seed: str) -> tuple[Played, Tally]:
    """Settle one comparison, and return it with the baseline's trials as the next one finds them."""
    tasks = world.rates.shape[1]
    names = [str(task) for task in range(tasks)]
    fresh = np.bincount(list(map(int, stored_baseline.fresh_trials(names, names, 1, seed))), minlength=tasks)
    scores, paid = world.trials(np.array([fresh, np.ones(tasks, dtype=int)]))
    both, spent = fresh > 0, paid.sum()
    then_and_now = Tally(
        *(
            np.array([getattr(t, part)[0, both] for t in (stored, scores)])
            for part in ("counts", "sums", "squares")
        )
    )
    if stored_baseline.drift(then_and_now, np.array([stored_costs[both], paid[0, both] / fresh[both]])):
        more, extra = world.trials(np.array([1 - both, 0 * fresh]))
        scores, means, spent = scores + more, paid + extra, spent + extra.sum()
    else:
        scores = scores + stored
        means = np.array([(paid[0] + stored_costs * stored.counts[0]) / scores.counts[0], paid[1]])
    played = settling_model.play(settling.design(tasks, 1, MARGIN, 1), world.trials, (scores, means))
    played.spent += spent
    return played, _baseline_of(played)


def _baseline_of(played: Played) -> Tally:
    return Tally(
        *(getattr(played.scores, part) * np.array([[1], [0]]) for part in ("counts", "sums", "squares"))
    )


def in_a_row(folder: Path, share: float) -> Iterator[Figure]:
    """Three comparisons against one baseline. The routes of the first two are equal to it."""
    for last in (0, -MARGIN):
        third = []
        for number, world in enumerate(
            runs(folder, "router", [last, 0, 0], (5000 if last else 1500) * share)
        ):
            pairs = [
                replace(world, rates=world.rates[[0, row]], costs=world.costs[[0, row]]) for row in (3, 2, 1)
            ]
            stored = _baseline_of(settled(pairs[0]))
            for pair in pairs[1:]:
                seen = pair.trials(stored.counts)[1][0] / stored.counts[0]
                played, stored = _against_stored(pair, stored, seen, f"{number} {stored.counts.sum()}")
            third.append(played)
        passed = fmean(one.verdicts[1] in PASSES for one in third)
        if last:
            yield Figure("The third comparison, 5 points weaker: false `no-worse`", passed, None, 0.028)
        else:
            yield Figure(
                "The third comparison against one baseline: mean cost",
                fmean(p.spent for p in third),
                None,
                1350,
                DOLLARS,
            )
            yield Figure("The third comparison: `no-worse`", passed)


def equal_costs(folder: Path, share: float) -> Iterator[Figure]:
    for attempts in (2, 5):
        given = [
            compare.against(arms[0], arms[1:], MARGIN, "reward-kept", "these-tasks")[0]["cost_verdict"]
            for world in runs(folder, "model", [0], 2000 * share, [worlds.BASELINE_USD])
            if (arms := world.results(attempts))
        ]
        yield Figure(
            f"Equal cost on these tasks, {attempts} attempts: false `cheaper`",
            given.count("cheaper") / len(given),
            None,
            0.028,
        )


def race(folder: Path, share: float) -> Iterator[Figure]:
    """Eight candidates. The cheaper a weak one is, the weaker."""
    prices = [worlds.BASELINE_USD * part for part in (0.67, 0.6, 0.55, 0.5, 0.4, 0.3, 0.2, 0.1)]
    weak = [-0.08, -0.08, -0.1, -0.12, -0.15, -0.2, -0.3]
    played = [
        settled(world, racing=True) for world in runs(folder, "router", [0, *weak], 1500 * share, prices)
    ]
    winners = [
        max((route for route, verdict in p.verdicts.items() if verdict in PASSES), default=0) for p in played
    ]
    yield Figure("Eight candidates, one good: it is found", winners.count(1) / len(winners), 0.78)
    yield Figure("Eight candidates, one good: mean cost", fmean(p.spent for p in played), None, 7600, DOLLARS)
    wrong, by_eye = [], []
    for world in runs(folder, "router", [-MARGIN] * 8, 2000 * share, prices):
        wrong.append(any(verdict in PASSES for verdict in settled(world, racing=True).verdicts.values()))
    for world in runs(folder, "router", [0, *weak], 1500 * share, prices):
        means = world.trials(np.ones(world.rates.shape, dtype=np.int64))[0].means.mean(axis=1)
        by_eye.append(np.flatnonzero(means >= means[0] - MARGIN).max() > 1)
    yield Figure("Eight candidates, each 5 points weaker: one is recommended", fmean(wrong), None, 0.03)
    yield Figure("Eight candidates, one good: a weak one is picked by eye from one attempt", fmean(by_eye))


def _makespan(seconds: Array, slots: int) -> float:
    ends = [0.0] * slots
    for duration in seconds.tolist():
        heapq.heapreplace(ends, ends[0] + duration)
    return max(ends)


def waiting(folder: Path, share: float) -> Iterator[Figure]:
    """Time the looks against the same trials in one job. A trial's length follows its real cost."""
    start_seconds, mean_seconds = 10, 370
    for slots in (4, 8):
        with_looks = in_one_job = 0.0
        for world in runs(folder, "router", [0], 300 * share):
            tasks, usual = world.rates.shape[1], worlds.read(folder).costs * mean_seconds
            timed = replace(world, costs=np.tile(usual, (2, 1)))
            first = [timed.draw(np.arange(tasks))[1] for _ in range(2)]
            slow_first, looks = np.argsort(-np.mean(first, axis=0)), [first]
            for more in settled(world).bought:
                parts = [np.array_split(np.repeat(slow_first, row[slow_first]), 4) for row in more]
                looks.append(
                    [
                        timed.draw(np.concatenate([world.random.permutation(p) for p in own]))[1]
                        for own in parts
                    ]
                )
            with_looks += sum(start_seconds + max(_makespan(job, slots) for job in jobs) for jobs in looks)
            whole = (
                world.random.permutation(np.concatenate([jobs[side] for jobs in looks])) for side in (0, 1)
            )
            in_one_job += start_seconds + max(_makespan(job, slots) for job in whole)
        yield Figure(
            f"Time added by waiting at the looks, {slots} trials at once",
            with_looks / in_one_job - 1,
            None,
            0.15,
        )


KINDS = ("twin", "router", "model", "quiet", "broken", "hidden", "fixed", "flaky", "fractional")
STUDIES: list[targets.Study] = [
    *(partial(power, kind) for kind in ("router", "model", "quiet")),
    weaker,
    in_a_row,
    *(partial(false_no_worse, kind) for kind in KINDS),
    continued,
    equal_costs,
    waiting,
    race,
]

if __name__ == "__main__":
    targets.main(STUDIES, __doc__)
