"""The librdkafka properties that the manual names take the user's values."""

import os
from pathlib import Path

import pytest

from harness.chunks import assert_bodies, noise
from harness.kafka import Record, numbered
from harness.util import KIB, MIB

TUNINGS = {
    "a-distant-broker": {
        "fetch.max.bytes": 16 * MIB,
        "max.partition.fetch.bytes": 4 * MIB,
        "queued.max.messages.kbytes": 32 * KIB,
        "queued.min.messages": 100_000,
        "reconnect.backoff.max.ms": 10_000,
        "compression.type": "zstd",
        "isolation.level": "read_committed",
        "linger.ms": 20,
        "message.copy.max.bytes": MIB,
        "broker.address.ttl": 60_000,
        "allow.auto.create.topics": True,
    },
    "the-least-prefetch": {
        "max.partition.fetch.bytes": KIB,
        "queued.max.messages.kbytes": 1,
        "queued.min.messages": 1,
        "fetch.queue.backoff.ms": 1,
        "check.crcs": False,
        "compression.type": "none",
    },
}


@pytest.mark.parametrize("properties", TUNINGS.values(), ids=TUNINGS)
def test_records_and_dead_letters_flow_under_other_tunings(
    kafka, topic, group, dead_letter_topic, app, sidecar, properties
):
    app.handler = lambda request: 422 if request.key == b"bad" else 200
    good = kafka.produce(topic, [*numbered(500, keys=5), *(Record(noise(900 * KIB)) for _ in range(5))])
    [bad] = kafka.produce(topic, [Record(noise(KIB), "bad")])

    sidecar(kafka={"properties": properties}, dead_letter={"topic": dead_letter_topic})
    kafka.wait_caught_up(group, topic)

    app.assert_once_in_order(good)
    assert_bodies(app, [record.value for record in good])
    assert [letter.value for letter in kafka.read(dead_letter_topic)] == [bad.value]


def test_the_size_and_the_wait_of_a_fetch_are_the_users(kafka, topic, app, sidecar):
    producer = kafka.producer()
    records = [kafka.send(producer, topic, [record])[0] for record in numbered(3)]

    # A fetch can hold only one of the three batches, and the broker waits in vain for more.
    sidecar(kafka={"properties": {"max.partition.fetch.bytes": 1, "fetch.min.bytes": KIB, "fetch.wait.max.ms": 1000}})
    first, _, last = app.wait_delivered(records)

    assert last.received_at - first.received_at > 1


def keepalive_timers(pid, port):
    """Whether the kernel runs a keepalive timer, for each of the process's connections to that port."""
    own = {os.path.realpath(file).rpartition("/")[2] for file in Path(f"/proc/{pid}/fd").iterdir()}
    rows = [line.split() for line in Path(f"/proc/{pid}/net/tcp").read_text().splitlines()[1:]]
    return [row[5].startswith("02:") for row in rows if f"socket:[{row[9]}]" in own and row[2].endswith(f":{port:04X}")]


@pytest.mark.parametrize(("value", "expected"), [(None, True), (False, False)], ids=["default", "off"])
def test_connections_to_brokers_have_keepalive_unless_it_is_turned_off(kafka, sidecar, value, expected):
    running = sidecar(kafka={"properties": {"socket.keepalive.enable": value}})
    running.wait_assigned()

    timers = keepalive_timers(running.pid, int(kafka.bootstrap.rpartition(":")[2]))

    assert timers and any(timers) == expected
