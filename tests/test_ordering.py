"""`workers.ordering`, and the pool that runs whatever it allows in parallel."""

import random

import pytest

from harness.app import HANG, OK, Answer, out_of_order
from harness.kafka import numbered
from harness.util import holds_for


def slow_and_flaky(request):
    fails = request.offset % 23 == 0 and request.attempt == 1
    return Answer(500 if fails else 200, delay=random.random() / 200)


@pytest.mark.parametrize("threads", [1, 2])
def test_each_key_keeps_its_order_through_delays_and_retries(kafka, topic, group, app, sidecar, threads):
    kafka.grow_topic(topic, 3)
    app.handler = slow_and_flaky
    records = kafka.produce(topic, numbered(3000, keys=100))
    sidecar(workers={"threads": threads, "concurrency": 32})
    kafka.wait_caught_up(group, topic)

    app.assert_once_in_order(records)
    assert 3 < app.most_open <= 32


def test_an_open_request_holds_back_only_its_own_key(kafka, topic, app, sidecar):
    app.handler = lambda request: HANG if request.offset == 0 else OK
    records = kafka.produce(topic, numbered(100, keys=10))
    sidecar()

    app.wait_delivered(record for record in records if record.key != b"key-0")
    assert [request.offset for request in app.requests if request.key == b"key-0"] == [0]
    app.release()
    app.wait_delivered(records)
    app.assert_once_in_order(records)


def test_one_key_in_two_partitions_is_two_lanes(kafka, topic, app, sidecar):
    kafka.grow_topic(topic, 2)
    app.handler = lambda _: HANG
    kafka.produce(topic, numbered(2, keys=1, partition=0) + numbered(2, keys=1, partition=1))
    sidecar()

    assert sorted((request.partition, request.offset) for request in app.wait_open(2)) == [(0, 0), (1, 0)]


def test_partition_ordering_sends_one_record_of_each_partition_at_a_time(kafka, topic, app, sidecar):
    kafka.grow_topic(topic, 3)
    app.handler = lambda request: HANG if request.offset == 0 else slow_and_flaky(request)
    records = kafka.produce(topic, numbered(300))
    sidecar(workers={"ordering": "partition"})
    app.wait_open(3)
    app.release()
    app.wait_delivered(records)

    assert out_of_order(app.successes, by_key=False) == []
    assert app.most_open == 3


def test_no_ordering_sends_one_keys_records_together_up_to_the_concurrency(kafka, topic, app, sidecar):
    app.handler = lambda _: HANG
    kafka.produce(topic, numbered(20, keys=1))
    sidecar(workers={"ordering": "none", "concurrency": 5})

    app.wait_open(5)
    holds_for(0.3, lambda: len(app.requests) == 5, "no request beyond the concurrency")
    app.handler = lambda _: OK
    app.release()
    assert len(app.wait_delivered(20)) == 20
