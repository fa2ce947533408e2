"""The real Harbor or benchgate, imported once and forked for each launch, since imports outlast a small job.

`python warm.py PROGRAM SOCKET` holds the imports, and `warm_client.py` stands in for the program's command.
"""

import atexit
import gc
import importlib
import json
import os
import signal
import socket
import sys
import tempfile
import threading
import traceback
from functools import partial

LOADED_BY_A_JOB = (
    "harbor.job",
    "harbor.trial.trial",
    "harbor.agents.terminus_2",
    "harbor.llms.lite_llm",
    "litellm.litellm_core_utils.default_encoding",
    "litellm.proxy.openai_files_endpoints.common_utils",
    "openai.resources",
)


def harbor():
    from harbor.cli.main import app
    from typer.main import get_command

    for name in LOADED_BY_A_JOB:
        importlib.import_module(name)
    return partial(get_command(app), prog_name="harbor")


def benchgate():
    """Prefect reads its settings on import, so it is held only where they already name a server."""
    from benchgate.cli import main

    held = ["cli.start", "cli.results", "cli.manage", "api", "report.render", "benchmark.workload"]
    if os.environ.get("PREFECT_API_URL"):
        os.environ["PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL"] = "CRITICAL"  # as the command line sets it
        held.append("flows.catalog")
    for name in held:
        importlib.import_module(f"benchgate.{name}")

    def command():
        try:
            main()
        finally:
            atexit._run_exitfuncs()

    return command


def serve(name, address):
    listener = socket.create_server(address, family=socket.AF_UNIX)
    print("listening", flush=True)
    gc.disable()
    program = {"harbor": harbor, "benchgate": benchgate}[name]()
    gc.freeze()
    gc.set_threshold(50_000)
    gc.enable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        with listener.accept()[0] as caller:
            if os.fork() == 0:
                try:
                    caller.sendall(bytes([_run(name, program, caller)]))
                finally:
                    os.killpg(os.getpid(), signal.SIGKILL)


def _run(name, program, caller):
    def obey():
        while caller.recv(1):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        os.killpg(os.getpid(), signal.SIGKILL)  # the caller was killed

    os.setsid()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    size, streams, _, _ = socket.recv_fds(caller, 4, 3)
    args, env, folder = json.loads(caller.recv(int.from_bytes(size), socket.MSG_WAITALL))
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    sys.stdout = os.fdopen(1, "w")  # the old one takes itself for a file, in which it can seek
    os.environ.clear()
    os.environ.update(env)
    os.chdir(folder)
    sys.argv, tempfile.tempdir = [name, *args], None
    threading.Thread(target=obey, daemon=True).start()
    try:
        program()
    except SystemExit as ended:
        return ended.code or 0
    except BaseException:
        traceback.print_exc()
        return 1
    finally:
        sys.stdout.flush()
        sys.stderr.flush()


if __name__ == "__main__":
    serve(*sys.argv[1:])
