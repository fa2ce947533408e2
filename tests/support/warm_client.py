"""Stand in for a program that `warm.py` holds: `python warm_client.py SOCKET ARGUMENTS...`.

It hands over its environment, folder and streams, passes a SIGINT on, and exits as the program does.
"""

import json
import os
import signal
import socket
import sys

if __name__ == "__main__":
    with socket.socket(socket.AF_UNIX) as program:
        program.connect(sys.argv[1])
        request = json.dumps([sys.argv[2:], dict(os.environ), os.getcwd()]).encode()  # noqa: PTH109 (pathlib is slow)
        socket.send_fds(program, [len(request).to_bytes(4)], [0, 1, 2])
        program.sendall(request)
        signal.signal(signal.SIGINT, lambda *_: program.sendall(b"!"))
        sys.exit((program.recv(1) or b"\x01")[0])
