"""Live load, and an app that counts what arrives in a byte a record, so that millions fit."""

import threading
import time
from collections import defaultdict, deque
from collections.abc import Mapping
from typing import Any, NamedTuple, Self, cast

from harness.app import App, Keyed
from harness.kafka import Kafka
from harness.util import wait_until


class Faults(NamedTuple):
    lost: int = 0
    repeated: int = 0
    out_of_order: int = 0


class Tally:
    """Counts the successes of one topic whose offsets have no gaps. Order is that of each key's first successes."""

    def __init__(self) -> None:
        self.delivered = 0
        self._repeated = 0
        self._out_of_order = 0
        self._seen: dict[int, bytearray] = defaultdict(bytearray)
        self._highest: dict[tuple[int, bytes], int] = {}

    def append(self, success: Keyed) -> None:
        _, partition, offset = success.coordinates
        seen = self._seen[partition]
        if offset >= len(seen):
            seen.extend(bytes(offset + 1))
        if seen[offset]:
            self._repeated += 1
            return
        seen[offset] = 1
        self.delivered += 1
        if success.key is None:
            return
        if offset < self._highest.get((partition, success.key), -1):
            self._out_of_order += 1
        else:
            self._highest[partition, success.key] = offset

    def faults(self, end_offsets: Mapping[int, int]) -> Faults:
        lost = sum(end - self._seen[partition].count(1, 0, end) for partition, end in end_offsets.items())
        return Faults(lost, self._repeated, self._out_of_order)


class _Discard:
    def add(self, _: object) -> None:
        pass


class CountingApp(App):
    """Keeps a `tally` in place of its requests."""

    def __init__(self) -> None:
        super().__init__()
        self.tally = Tally()
        self.requests = cast(Any, deque(maxlen=0))
        self.successes = cast(Any, self.tally)
        self.delivered = cast(Any, _Discard())

    def wait_count(self, count: int, timeout: float = 60) -> None:
        wait_until(lambda: self.tally.delivered >= count, lambda: f"{count}, saw {self.tally.delivered}", timeout)

    def wait_more(self, count: int, timeout: float = 60) -> None:
        self.wait_count(self.tally.delivered + count, timeout)


class Load:
    """Produces `rate` keyed records a second to an empty topic while the `with` block lasts."""

    def __init__(self, kafka: Kafka, topic: str, rate: int = 500, keys: int = 50) -> None:
        self.sent = 0
        self._kafka, self._topic, self._rate, self._keys = kafka, topic, rate, keys
        self._producer = kafka.producer({"enable.idempotence": True, "linger.ms": 20, "max.in.flight": 5})
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._produce, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self._stopping.set()
        self._thread.join()
        if not failure:
            assert self._producer.flush(120) == 0
            wait_until(lambda: self._stored() == self.sent, lambda: f"{self.sent} in the log, saw {self._stored()}")

    def _stored(self) -> int:
        return sum(self._kafka.end_offsets(self._topic).values())

    def _produce(self) -> None:
        began = time.monotonic()
        while not self._stopping.wait(0.02):
            self._producer.poll(0)
            due = int((time.monotonic() - began) * self._rate)
            room = 50_000 - len(self._producer)
            for n in range(self.sent, min(due, self.sent + room)):
                self._producer.produce(self._topic, b'{"n":%d}' % n, b"key-%d" % (n % self._keys))
                self.sent += 1
