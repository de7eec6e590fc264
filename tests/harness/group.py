"""Looking into a consumer group, and sharing one with another kind of consumer."""

import struct
import threading
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Self

from confluent_kafka import Consumer

from harness.app import Coordinates
from harness.kafka import Kafka, Record
from harness.sidecar import Sidecar
from harness.util import to_bytes, wait_until


def wait_shared(sidecars: Sequence[Sidecar], partitions: int, timeout: float = 60) -> None:
    """Waits until each of these has its fair share of the partitions."""

    def shares() -> list[float]:
        return [sidecar.metric("assigned_partitions") for sidecar in sidecars]

    def even() -> bool:
        now = shares()
        return sum(now) == partitions and max(now) - min(now) <= 1

    wait_until(even, lambda: f"even shares of {partitions} partitions, saw {shares()}", timeout)


def wait_next_commit(kafka: Kafka, group: str, topic: str, idle_partition: int) -> None:
    """Returns once all that has settled so far is committed: a record on an idle partition marks that commit."""
    [marker] = kafka.produce(topic, [Record(partition=idle_partition)])
    kafka.wait_committed(group, topic, {idle_partition: marker.offset + 1})


def assert_commits_never_moved_back(kafka: Kafka, group: str) -> None:
    """Reads every commit of a group of one topic from the broker's own log of them."""
    prefix = struct.pack(">hh", 1, len(group)) + group.encode()
    history = defaultdict(list)
    for record in kafka.read("__consumer_offsets"):
        key = to_bytes(record.key or b"")
        if key.startswith(prefix) and record.value:
            history[int.from_bytes(key[-4:])].append(int.from_bytes(to_bytes(record.value)[2:10]))
    assert history, "the group has not committed"
    for partition, offsets in history.items():
        assert offsets == sorted(offsets), f"the commit of partition {partition} moved back: {offsets}"


class PlainConsumer:
    """An ordinary member that knows one assignor and commits what it has read."""

    def __init__(self, kafka: Kafka, group: str, topic: str, assignor: str) -> None:
        self.read: set[Coordinates] = set()
        settings = {
            "group.id": group,
            "partition.assignment.strategy": assignor,
            "auto.offset.reset": "earliest",
            "auto.commit.interval.ms": 100,
            "heartbeat.interval.ms": 200,
        }
        self._consumer = Consumer({**kafka.client_properties, **settings})
        self._consumer.subscribe([topic])
        self._leaving = threading.Event()
        self._thread = threading.Thread(target=self._consume, daemon=True)

    def leave(self) -> None:
        self._leaving.set()
        self._thread.join()

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.leave()

    def _consume(self) -> None:
        while not self._leaving.is_set():
            message: Any = self._consumer.poll(0.05)
            if message is not None and not message.error():
                self.read.add((message.topic(), message.partition(), message.offset()))
        self._consumer.close()
