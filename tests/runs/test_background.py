"""Work that is repeated beside a run."""

import threading

from benchgate.runs import background


def test_work_is_repeated_and_its_thread_ends_with_the_block():
    callers = []
    has_repeated = threading.Event()

    def work():
        callers.append(threading.current_thread())
        if len(callers) == 3:
            has_repeated.set()

    with background.every(0, work):
        assert has_repeated.wait(60)
    assert not callers[0].is_alive()


def test_a_block_that_ends_before_the_first_pause_has_no_call():
    calls = []
    with background.every(3600, lambda: calls.append(1)):
        pass
    assert not calls
