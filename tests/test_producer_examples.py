"""The producers under examples/producers write what the sidecar reads."""

import subprocess
import sys

from harness.chunks import assert_bodies, prose
from harness.kafka import JAVA
from harness.util import MIB, ROOT

EXAMPLES = ROOT / "examples" / "producers"


def test_python_java_and_produce_send_one_key_to_one_partition(kafka, topic, group, app, sidecar, tmp_path):
    kafka.grow_topic(topic, 7)
    body, file = prose(8 * MIB), tmp_path / "file"
    file.write_bytes(body)
    subprocess.run(
        ["javac", "-Xlint:all", "-Werror", *JAVA[-2:], "-d", tmp_path, EXAMPLES / "SendChunks.java"], check=True
    )
    python = [sys.executable, EXAMPLES / "send_chunks.py"]
    java = [*JAVA[:-1], f"{JAVA[-1]}:{tmp_path}", "SendChunks"]

    for example in (python, java):
        subprocess.run([*example, kafka.bootstrap, topic, "report-7", file], check=True)
    sidecar().cli("produce", "--topic", topic, "--key", "report-7", file)
    kafka.wait_caught_up(group, topic)

    assert_bodies(app, [body] * 3)
    assert len({(request.key, request.partition) for request in app.requests}) == 1
    assert sum(kafka.end_offsets(topic).values()) >= 3 * 2, "each message is in several chunks"
