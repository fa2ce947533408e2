"""Which tests decide a task, from its runs with and without the change."""

from benchgate.mining import checks


def runs(*passed):
    return [checks.TestRun(frozenset(names), frozenset(), [], 0) for names in passed]


def test_a_case_that_always_failed_does_not_count_if_another_case_of_its_test_is_flaky():
    everything = ["test_order[a]", "test_order[b]", "test_total"]

    evidence = checks.Evidence(before=runs([], ["test_order[a]"], []), after=runs(*[everything] * 3))

    assert evidence.fail_to_pass == {"test_total"}
