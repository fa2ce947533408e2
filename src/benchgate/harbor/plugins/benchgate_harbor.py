"""Start the Harbor that was installed with benchgate: `python benchgate_harbor.py GRACE ARGUMENTS...`.

benchgate never imports this file.
"""

import signal
import sys

from harbor.cli import jobs
from harbor.cli.main import app


def main(grace: int, arguments: list[str]) -> None:
    def cancel_trials(signum: object, frame: object) -> None:
        """Treat SIGTERM as Ctrl-C, and exit if that takes too long.

        Harbor's own handler raises KeyboardInterrupt wherever it is, which can hang its event loop.
        """
        signal.alarm(grace)
        signal.raise_signal(signal.SIGINT)

    jobs._handle_sigterm = cancel_trials
    sys.argv = ["harbor", *arguments]
    app(prog_name="harbor")


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
