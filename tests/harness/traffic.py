"""A little of each kind of work, to show that a sidecar's way to Kafka is sound."""

import time
from contextlib import closing
from http.client import HTTPConnection

from harness.app import REJECT, Answer, App
from harness.kafka import Kafka, Record, numbered
from harness.sidecar import Sidecar
from harness.util import port_open, wait_until


class Traffic:
    """Good records show that the consumer works; the dead letters of bad ones show that the producer does."""

    def __init__(self, kafka: Kafka, topic: str, group: str, dead_letter_topic: str, app: App) -> None:
        self.kafka, self.app, self.producer = kafka, app, kafka.producer()
        self.topic, self.group, self.dead_letter_topic = topic, group, dead_letter_topic
        self.good: list[Record] = []
        self.bad: list[Record] = []
        # Without the verdict, bad records that pile up during a pause could pass for an outage.
        app.handler = lambda request: REJECT if request.body == b"bad" else Answer(delay=0.02)

    def send(self) -> None:
        self.good += self.kafka.send(self.producer, self.topic, numbered(10, keys=3, start=len(self.good)))
        self.bad += self.kafka.send(self.producer, self.topic, [Record(b"bad")])

    def flow_for(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            self.send()
            time.sleep(0.2)

    def assert_all_settles(self) -> None:
        self.send()
        self.kafka.wait_caught_up(self.group, self.topic)
        self.app.assert_once_in_order(self.good)
        letters = self.kafka.read(self.dead_letter_topic)
        assert {letter.header("dead-letter-offset") for letter in letters} == {str(bad.offset) for bad in self.bad}


def publish(sidecar: Sidecar, topic: str, body: bytes) -> int:
    """The status of a POST to a `publish.listen` on a port."""
    address = sidecar.settings["publish"]["listen"]
    wait_until(lambda: port_open(int(address.rpartition(":")[2])), "the publishing port")
    with closing(HTTPConnection(address, timeout=40)) as connection:
        connection.request("POST", f"/topics/{topic}", body)
        return connection.getresponse().status
