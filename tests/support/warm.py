"""The real Harbor, imported once and forked for each launch, since its imports take longer than a small job.

`python warm.py SOCKET` holds the imports. With more arguments it stands in for the `harbor` command: it hands
over its environment, folder and streams, passes a SIGINT on, and exits as Harbor does.
"""

import gc
import json
import os
import signal
import socket
import sys

IMPORTS = (
    "harbor.job",
    "harbor.agents.terminus_2",
    "harbor.llms.lite_llm",
    "harbor.trial.trial",
    "litellm.litellm_core_utils.default_encoding",
    "litellm.proxy.openai_files_endpoints.common_utils",
    "openai.resources",
)
"""What a job of Terminus 2 loads, in part only at its first request."""


def serve(address):
    listener = socket.create_server(address, family=socket.AF_UNIX)
    print("listening", flush=True)
    from harbor.cli.main import app
    from typer.main import get_command

    for name in IMPORTS:
        __import__(name)
    harbor = get_command(app)
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        with listener.accept()[0] as caller:
            if os.fork() == 0:
                try:
                    caller.sendall(bytes([_run(harbor, caller)]))
                finally:
                    os.killpg(os.getpid(), signal.SIGKILL)


def _run(harbor, caller):
    import tempfile
    import threading
    import traceback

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
    os.environ.clear()
    os.environ.update(env)
    os.chdir(folder)
    sys.argv, tempfile.tempdir = ["harbor", *args], None
    threading.Thread(target=obey, daemon=True).start()
    try:
        harbor(prog_name="harbor")
    except SystemExit as ended:
        return ended.code or 0
    except BaseException:
        traceback.print_exc()
        return 1
    finally:
        sys.stdout.flush()
        sys.stderr.flush()


def call(address, args):
    with socket.socket(socket.AF_UNIX) as harbor:
        harbor.connect(address)
        request = json.dumps([args, dict(os.environ), os.getcwd()]).encode()  # noqa: PTH109 (pathlib is slow)
        socket.send_fds(harbor, [len(request).to_bytes(4)], [0, 1, 2])
        harbor.sendall(request)
        signal.signal(signal.SIGINT, lambda *_: harbor.sendall(b"!"))
        return (harbor.recv(1) or b"\x01")[0]


if __name__ == "__main__":
    sys.exit(call(sys.argv[1], sys.argv[2:]) if sys.argv[2:] else serve(sys.argv[1]))
