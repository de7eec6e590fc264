"""From `outrigger produce` through Kafka and `outrigger run` to an app."""

import hashlib
import random
from collections import defaultdict

from harness.util import MIB


def test_many_keyed_records_and_large_messages_arrive_intact_and_in_order(
    kafka, topic, group, app, sidecar, tmp_path, full
):
    count, large_count, keys = (200_000, 3, 1000) if full else (30_000, 2, 1000)
    kafka.grow_topic(topic, 6)
    running = sidecar()
    sent = defaultdict(list)
    step = count // large_count + 1
    for start in range(0, count, step):
        lines = [(b"key-%d" % (n % keys), b'{"n":%d}' % n) for n in range(start, min(start + step, count))]
        text = b"".join(b"%b=%b\n" % line for line in lines)
        running.cli("produce", "--topic", topic, "--lines", "--key-separator", "=", stdin=text)
        large = random.randbytes(20 * MIB)
        (tmp_path / "large").write_bytes(large)
        running.cli("produce", "--topic", topic, "--key", "key-7", tmp_path / "large")
        for key, value in [*lines, (b"key-7", large)]:
            sent[key].append(hashlib.sha256(value).digest())

    app.wait_delivered(count + large_count, timeout=150)
    kafka.wait_caught_up(group, topic)

    received = defaultdict(list)
    for request in app.successes:
        received[request.key].append(request.digest)
    assert received == sent
    assert kafka.committed(group, topic) == kafka.end_offsets(topic)
