"""An app whose process exits on a record with the value `poison`, and is started again.

This file is also that process's program, so it imports nothing from the harness.
"""

import os
import socket
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Self

POISON = b"poison"


class CrashingApp:
    """With `keep_listening` the port outlives each process, as under gunicorn. Without, it refuses until the next."""

    def __init__(self, port: int, log: Path, keep_listening: bool) -> None:
        self.url = f"http://127.0.0.1:{port}/events"
        self._port, self._log, self._keep_listening = port, log, keep_listening
        self._ended = threading.Event()
        self._supervisor = threading.Thread(target=self._supervise, daemon=True)
        log.touch()

    @property
    def crashes(self) -> int:
        return len(self._logged("crash"))

    @property
    def done(self) -> list[tuple[int, int]]:
        """The offset and attempt of each request that was handled to its end."""
        return self._logged("done")

    def __enter__(self) -> Self:
        self._listener = self._listen()
        self._supervisor.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._supervisor.join()
        self._listener.close()

    def _listen(self) -> socket.socket:
        return socket.create_server(("127.0.0.1", self._port), backlog=socket.SOMAXCONN)

    def _supervise(self) -> None:
        while not self._ended.is_set():
            descriptor = self._listener.fileno()
            command = [sys.executable, "-I", __file__, str(descriptor), str(self._log)]
            with subprocess.Popen(command, pass_fds=[descriptor]) as process:
                if not self._keep_listening:
                    self._listener.close()
                while process.poll() is None and not self._ended.wait(0.02):
                    pass
                process.kill()
            self._ended.wait(0.2)
            if not self._keep_listening:
                self._listener = self._listen()

    def _logged(self, event: str) -> list[tuple[int, int]]:
        lines = (line.split() for line in self._log.read_text().splitlines())
        return [(int(offset), int(attempt)) for found, offset, attempt in lines if found == event]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self) -> None:
        if self.rfile.read(int(self.headers["content-length"])) == POISON:
            self.note("crash")
            os._exit(1)
        time.sleep(0.02)  # So that a crash finds other requests open.
        self.note("done")
        self.send_response_only(204)
        self.end_headers()

    def note(self, event: str) -> None:
        with open(sys.argv[2], "a") as log:
            log.write(f"{event} {self.headers['kafka-offset']} {self.headers['kafka-attempt']}\n")


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler, bind_and_activate=False)
    server.socket = socket.socket(fileno=int(sys.argv[1]))
    server.serve_forever()
