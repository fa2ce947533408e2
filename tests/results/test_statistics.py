import csv
import math
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchgate.results import stats


@given(st.lists(st.sampled_from([-1, -0.6, -1 / 3, 0, 0.2, 0.5, 1, 0.123456789]), max_size=9))
def test_the_sign_flip_p_equals_full_enumeration(differences):
    flips = [abs(np.dot(signs, differences)) for signs in product((-1, 1), repeat=len(differences))]
    assert stats.sign_flip(differences) == (
        pytest.approx(np.mean(np.array(flips) >= abs(sum(differences)) - 1e-12)),
        True,
    )


def test_the_worked_case():
    differences = [1] * 6 + [-1] * 7 + [0] * 75
    assert [round(100 * end, 1) for end in stats.difference_interval(differences)] == [-9.5, 7.3]
    assert [round(100 * stats.detectable(tasks, 1, discordant=0.15)) for tasks in (10, 30, 89)] == [
        34,
        20,
        11,
    ]
    assert stats.needed(0.05, 1, discordant=0.15) == 470


def test_known_values():
    assert stats.holm([0.01, 0.04, 0.03]) == pytest.approx([0.03, 0.06, 0.06])
    assert stats.score_interval([1] * 8 + [0] * 2) == pytest.approx((0.4902, 0.9433), abs=1e-4)
    assert stats.pass_at(2, 5, 2) == pytest.approx(0.7)


@pytest.mark.parametrize(
    ("wins", "losses", "ties", "p", "verdict"),
    [
        (12, 1, 76, 0.01, "better"),
        (12, 1, 76, 0.06, "no-worse"),
        (0, 40, 1960, 0.01, "no-worse"),
        (1, 12, 76, 0.01, "worse"),
        (6, 7, 75, 1, "inconclusive"),
    ],
)
def test_the_first_verdict_that_holds_is_given(wins, losses, ties, p, verdict):
    assert stats.verdict([1] * wins + [-1] * losses + [0] * ties, 0.05, p, 0.05) == verdict


def test_seventy_ties_are_not_enough_since_a_route_at_the_margin_gives_them_too_often():
    assert stats.difference_interval([0] * 70)[0] > -0.05
    assert [stats.verdict([0] * ties, 0.05, 1, 0.05) for ties in (70, 71)] == ["inconclusive", "no-worse"]


@pytest.mark.parametrize(
    ("alpha", "degrees", "tabled"), [(0.05, 10, 2.2281), (0.05, 40, 2.0211), (0.001, 40, 3.5510)]
)
def test_students_t_equals_its_table(alpha, degrees, tabled):
    assert stats.t_quantile(alpha, degrees) == pytest.approx(tabled, abs=1e-4)


@given(st.lists(st.tuples(st.integers(0, 10**7), st.integers(0, 10**7)), min_size=10, max_size=12))
def test_the_ratios_interval_holds_the_ratio_and_inverts_with_the_sides(costs):
    base, other = zip(*costs, strict=True)
    low, high = stats.ratio_interval(base, other)
    if sum(base):
        assert low * (1 - 1e-9) <= sum(other) / sum(base) <= high * (1 + 1e-9)
    if all(base) and all(other) and 1e-9 < low <= high < 1e9:
        assert stats.ratio_interval(other, base) == pytest.approx((1 / high, 1 / low), rel=1e-3)


def worst_coverage(rates, tasks, attempts, draws=2000):
    """The other route is equal, 10% weaker, or broken on 5% or 15% of tasks."""
    random, worst = np.random.default_rng(tasks + attempts), 1.0
    for scale, broken in ((1, 0), (0.9, 0), (1, 0.05), (1, 0.15)):
        base = random.choice(rates, (draws, tasks))
        other = base * scale * (random.random(base.shape) >= broken)
        ours, theirs = (random.binomial(attempts, side) / attempts for side in (base, other))
        truth = rates.mean() * (scale * (1 - broken) - 1)
        intervals = np.array([stats.difference_interval(row) for row in (theirs - ours).tolist()])
        worst = min(worst, np.mean((intervals[:, 0] <= truth) & (truth <= intervals[:, 1])))
    return worst


@pytest.mark.parametrize(("tasks", "attempts"), list(product((10, 30, 89), (1, 5))))
def test_the_interval_covers_the_true_difference(tasks, attempts):
    assert worst_coverage(np.random.default_rng(0).beta(0.6, 0.15, 500), tasks, attempts) >= 0.94


@pytest.mark.parametrize(("tasks", "attempts"), list(product((10, 30, 89), (1, 5))))
def test_it_covers_on_real_pass_rates_too(shared, tasks, attempts):
    rates = []
    for table in sorted((shared / "rewards").glob("*.rewards.csv")):
        rows = list(csv.DictReader(table.read_text().splitlines()))
        rates += [
            np.mean([float(row["reward"]) for row in rows if row["task_name"] == name])
            for name in sorted({row["task_name"] for row in rows})
        ]
    assert worst_coverage(np.array(rates), tasks, attempts) >= 0.94


def test_the_sign_flip_test_is_exact_for_thousands_of_tasks():
    exact = 2 * sum(math.comb(5000, wins) for wins in range(2401)) / 2**5000
    assert stats.sign_flip([0.2] * 2400 + [-0.2] * 2600) == (pytest.approx(exact, rel=1e-6), True)


def test_both_exact_forms_of_the_sign_flip_test_agree(monkeypatch):
    differences = [0.2] * 30 + [-0.4] * 25 + [0.6] * 5 + [-1] * 7
    in_turn, _ = stats.sign_flip(differences)
    monkeypatch.setattr(stats, "_MOST_ADDED_IN_TURN", 0)
    assert stats.sign_flip(differences) == (pytest.approx(in_turn), True)


@pytest.mark.parametrize("counts", [(3, 4, 1, 4), (0, 10, 2, 10), (5, 5, 0, 1), (25, 1000, 200, 20_000)])
def test_an_excess_of_faults_has_fishers_exact_p(counts):
    struck, trials, other_struck, other_trials = counts
    both = struck + other_struck
    ways = sum(math.comb(trials, k) * math.comb(other_trials, both - k) for k in range(struck, both + 1))
    assert stats.excess_p(*counts) == pytest.approx(ways / math.comb(trials + other_trials, both), rel=1e-8)
