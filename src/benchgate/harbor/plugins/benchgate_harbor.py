"""Start the Harbor that was installed with benchgate: `python benchgate_harbor.py GRACE ARGUMENTS...`.

With `--standby AGENT` for its arguments, it imports what that agent's jobs need, and then waits for a line on
stdin with the real arguments, more variables and a log file. benchgate never imports this file.
"""

import atexit
import gc
import importlib
import json
import os
import signal
import sys
import tempfile
from contextlib import suppress

_FOR_ANY_JOB = ("harbor.job", "harbor.trial.trial")
_FOR_TERMINUS = (
    "harbor.agents.terminus_2",
    "harbor.llms.lite_llm",
    "litellm.litellm_core_utils.default_encoding",
    "litellm.proxy.openai_files_endpoints.common_utils",
    "openai.resources",
)


def import_for(agent: str) -> None:
    """Load what Harbor would load only once a job has begun, or at its first request."""
    for name in _FOR_ANY_JOB + (_FOR_TERMINUS if agent == "terminus-2" else ()):
        with suppress(ImportError):  # LiteLLM moves its modules between releases
            importlib.import_module(name)


def _wait_for_a_job() -> list[str]:
    arguments, variables, log = json.loads(sys.stdin.readline() or sys.exit())
    os.environ.update(variables)
    tempfile.tempdir = None  # TMPDIR may be among them
    file = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
    os.dup2(file, sys.stdout.fileno())
    os.dup2(file, sys.stderr.fileno())
    os.close(file)
    return list(arguments)


def main(grace: int, arguments: list[str]) -> None:
    gc.set_threshold(50_000)  # collecting garbage less often, and not at exit, saves seconds of the imports
    atexit.register(gc.freeze)
    from harbor.cli import jobs
    from harbor.cli.main import app

    def cancel_trials(signum: object, frame: object) -> None:
        """Treat SIGTERM as Ctrl-C, and exit if that takes too long.

        Harbor's own handler raises KeyboardInterrupt wherever it is, which can hang its event loop.
        """
        signal.alarm(grace)
        signal.raise_signal(signal.SIGINT)

    jobs._handle_sigterm = cancel_trials
    if arguments[0] == "--standby":
        import_for(arguments[1])
        arguments = _wait_for_a_job()
    sys.argv = ["harbor", *arguments]
    app(prog_name="harbor")


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
