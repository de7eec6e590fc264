"""A forward proxy, of the kind that HTTPS_PROXY names, which reaches only loopback."""

import select
import socket
import socketserver
import threading
from contextlib import suppress
from typing import Self
from urllib.parse import urlsplit

from harness.util import KIB, free_port


class WebProxy(socketserver.ThreadingTCPServer):
    """`ports` has the port that each connection asked for, by CONNECT or by a whole URL."""

    daemon_threads = True

    def __init__(self) -> None:
        port = free_port()
        super().__init__(("127.0.0.1", port), _Connection)
        self.url = f"http://127.0.0.1:{port}"
        self.ports: list[int] = []

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


class _Connection(socketserver.StreamRequestHandler):
    server: WebProxy
    # A buffer would swallow bytes that follow the head, which belong to the target.
    rbufsize = 0

    def handle(self) -> None:
        method, target, version = self.rfile.readline().decode().split()
        url = urlsplit(f"//{target}" if method == "CONNECT" else target)
        assert url.hostname == "127.0.0.1" and url.port, target
        self.server.ports.append(url.port)
        with suppress(OSError), socket.create_connection(("127.0.0.1", url.port)) as upstream:
            if method == "CONNECT":
                while self.rfile.readline().strip():
                    pass
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            else:
                upstream.sendall(f"{method} {url.path} {version}\r\n".encode())
            _relay(self.connection, upstream)


def _relay(one: socket.socket, other: socket.socket) -> None:
    while True:
        for source in select.select([one, other], [], [])[0]:
            if not (data := source.recv(64 * KIB)):
                return
            (other if source is one else one).sendall(data)
