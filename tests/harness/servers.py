"""Apps on real HTTP servers, each a process on a free loopback port."""

import http.client
import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from harness.util import TOOLS, free_port, port_open, wait_until

BUILT = TOOLS / "apps"
GUNICORN = [sys.executable, "-m", "gunicorn", "--bind", "127.0.0.1:{port}"]


@dataclass(frozen=True)
class Server:
    url: str
    output: Path
    request_log: Path


@contextmanager
def serve(command: Sequence[str | Path], source: Path, scratch: Path) -> Iterator[Server]:
    """Runs the command in `source`. It finds its port in `{port}` or the variable `PORT`."""
    port = free_port()
    server = Server(f"http://127.0.0.1:{port}/events", scratch / "server.out", scratch / "requests.jsonl")
    variables = {
        "PORT": str(port),
        "REQUEST_LOG": str(server.request_log),
        "NODE_PATH": str(BUILT / "node_modules"),
        # gunicorn keeps a control socket there.
        "XDG_RUNTIME_DIR": str(scratch),
    }
    arguments = [str(part).replace("{port}", str(port)) for part in command]
    with server.output.open("ab") as output:
        process = subprocess.Popen(
            arguments, cwd=source, env=os.environ | variables, stdout=output, stderr=output, process_group=0
        )
    try:
        wait_until(lambda: port_open(port) or process.poll() is not None, f"{arguments} to listen", 60)
        assert process.poll() is None, server.output.read_text()
        # gunicorn listens before it has loaded the app.
        with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
            connection.request("GET", "/")
            connection.getresponse().read()
        yield server
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
