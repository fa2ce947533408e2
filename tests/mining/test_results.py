"""A poor yield comes with its likeliest cause."""

from pathlib import Path

import pytest

from benchgate.mining.records import Reason
from benchgate.mining.results import LeftOut, MinedTasks


@pytest.mark.parametrize(
    ("kept", "failed_builds", "cause"),
    [
        (2, 4, "Few changes come with tests"),
        (2, 30, "The environment does not build"),
        (0, 4, "The environment does not build"),
        (30, 4, ""),
    ],
)
def test_the_cause_is_what_lost_most_tasks(kept, failed_builds, cause):
    reasons = [Reason.BUILD_FAILED] * failed_builds + [Reason.NO_TESTS] * (200 - kept - failed_builds)
    left_out = [LeftOut("commit", "subject", reason, "") for reason in reasons]

    mined = MinedTasks("shop", Path(), Path(), 200, [None] * kept, [], left_out, [])

    assert (mined.likeliest_cause or "").partition(".")[0] == cause
