"""Run a program that does not outlive us: `python watchdog.py PIPE GRACE COMMAND...`.

This process becomes the program. A forked watcher waits on a pipe whose other end only
benchgate holds, so it hears of any death, SIGKILL too, on Linux and macOS alike. It then
interrupts the program, gives it GRACE seconds to tidy up, and kills what is left.
"""

import os
import signal
import sys
import time


def watch(pipe: int, program: int, grace: float) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    os.closerange(0, 3)
    interrupted = os.read(pipe, 1)
    try:
        if not interrupted and os.getppid() == program:  # a second SIGINT would cut the tidying short
            os.kill(program, signal.SIGINT)
        os.read(pipe, 1)
        deadline = time.monotonic() + grace
        while os.getppid() == program and time.monotonic() < deadline:
            time.sleep(0.05)
    finally:
        os.killpg(program, signal.SIGKILL)


def main() -> None:
    pipe, grace, command, program = int(sys.argv[1]), float(sys.argv[2]), sys.argv[3:], os.getpid()
    if os.fork() == 0:
        watch(pipe, program, grace)
    os.closerange(3, 1024)
    for number in (signal.SIGINT, signal.SIGHUP, signal.SIGPIPE):  # `&` and nohup leave these ignored
        signal.signal(number, signal.SIG_DFL)
    os.execvp(command[0], command)


if __name__ == "__main__":
    main()
