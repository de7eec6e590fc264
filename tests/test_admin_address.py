"""The default `admin.listen` answers probes over IPv4 and IPv6, since a pod may have only one of them."""

import subprocess
import sys

import pytest

from harness.sidecar import BINARY
from harness.util import wait_until

PROBE = """
import http.client, sys
connection = http.client.HTTPConnection(sys.argv[1], 9464, timeout=10)
connection.request("GET", "/livez")
print(connection.getresponse().status)
"""

# What `ip link set lo up` does, which not every machine has.
LOOPBACK_UP = "import fcntl, socket, struct; fcntl.ioctl(socket.socket(), 0x8914, struct.pack('16sH22x', b'lo', 1))"


@pytest.fixture
def probe(make_sidecar):
    """Asks a sidecar for /livez. It has a network of its own, so the default port is free and nobody else's."""
    nobody = "127.0.0.1:9"
    settings = make_sidecar(
        {
            "kafka": {"brokers": [nobody], "group": "g", "topics": ["t"]},
            "app": {"url": f"http://{nobody}/"},
            "admin": None,
        }
    )
    script = f'{sys.executable} -c "{LOOPBACK_UP}" && echo up && exec env -i "$@"'
    command = ["unshare", "-rn", "sh", "-c", script, "sh", BINARY, "run", "-c", settings.config_file]
    with settings.log_file.open("ab") as log, subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log) as process:

        def ask(host):
            inside = ["nsenter", "--target", str(process.pid), "--user", "--net", "--preserve-credentials"]
            return subprocess.run([*inside, sys.executable, "-c", PROBE, host], capture_output=True, text=True)

        try:
            # Until this line, the process may still be in the machine's network.
            assert process.stdout.readline() == b"up\n", settings.logs
            yield ask
        finally:
            process.kill()


@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
def test_the_default_address_answers(probe, host):
    wait_until(lambda: probe(host).stdout == "200\n", lambda: f"an answer at {host}: {probe(host).stderr[-200:]}")
