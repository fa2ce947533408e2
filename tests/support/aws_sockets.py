"""Forward connections between loopback ports and Unix sockets, and nowhere else."""

import ipaddress
import socket
import threading
from contextlib import suppress


def _socket(address):
    if isinstance(address, str):
        return socket.socket(socket.AF_UNIX)
    assert ipaddress.ip_address(address[0]).is_loopback, address
    made = socket.socket()
    made.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    made.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return made


def _apart(target, *args):
    (thread := threading.Thread(target=target, args=args, daemon=True)).start()
    return thread


def _carry(source, sink):
    with suppress(OSError):
        while chunk := source.recv(1 << 18):
            sink.sendall(chunk)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


def forward(near, far, admitted=lambda: True):
    """Returns the listener, and the thread that serves it."""
    listener = _socket(near)
    listener.bind(near)
    listener.listen(128)

    def serve(client):
        with client, _socket(far) as server, suppress(OSError):
            if admitted():
                server.connect(far)
                back = _apart(_carry, server, client)
                _carry(client, server)
                back.join()

    def accept():
        with suppress(OSError):
            while True:
                _apart(serve, listener.accept()[0])

    return listener, _apart(accept)


def stop(listener):
    with listener, suppress(OSError):
        listener.shutdown(socket.SHUT_RDWR)
