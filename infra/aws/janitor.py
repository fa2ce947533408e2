"""Revoke a run's temporary rules and end its sandboxes, if its process is killed.

It waits as a child of the run, whose guard sends it SIGINT when the run is gone, however it went.
"""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchgate.aws import journal
from benchgate.errors import BenchgateError
from benchgate.runs.folder import Run
from benchgate.util import processes

GRACE_SECONDS = 50
"""Less than a resume waits for the programs of a crashed run."""
HARBOR_EXIT_SECONDS = 21
"""Harbor's own guard has killed it by then. Until then, it may still launch."""
_READY = "Watching"


@contextmanager
def watching(run: Run, hold: list[int]) -> Iterator[None]:
    """Enter before the first rule is made, and leave after the last rule and sandbox are gone."""
    from benchgate.infra.aws import cleanup

    log = run.log("aws-janitor")
    before = log.read_text().count(_READY) if log.exists() else 0
    inherited = {"AWS_EC2_METADATA_DISABLED": "false"}  # on EC2, the operator may be the machine's role
    inherited |= {
        name: value for name, value in os.environ.items() if name.startswith(("AWS_", "PYTHONPATH"))
    }
    waits = (HARBOR_EXIT_SECONDS, cleanup.SETTLE_SECONDS)
    command = [sys.executable, "-m", __name__, str(run.folder), *map(str, waits)]
    child = processes.Child(command, env=inherited, log=log, grace=GRACE_SECONDS, hold=hold)
    try:
        if not child.wait_until(lambda: log.read_text().count(_READY) > before):
            raise BenchgateError(f"The watcher of temporary rules did not start: {child.output_tail()}")
        yield
    finally:
        child.stop()


def main() -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    print(_READY, flush=True)
    signal.sigwait([signal.SIGINT])
    run = Run(Path(sys.argv[1]))
    if entries := journal.unremoved(run, "rule", "sandboxes"):
        from benchgate.infra.aws import cleanup

        harbor_leaves_in, cleanup.SETTLE_SECONDS = map(float, sys.argv[2:])
        removed, left = cleanup.remove(run, entries, harbor_leaves_in=harbor_leaves_in)
        print(f"Removed: {removed}. Failed: {[item.error for item in left]}.")


if __name__ == "__main__":
    main()
