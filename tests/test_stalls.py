"""Bad records and odd answers hold up nothing but their own keys."""

import random
import time

import pytest

from harness.app import HANG, OK, Answer
from harness.kafka import Record, numbered
from harness.util import KIB, MIB, wait_until


def seconds_to_deliver(kafka, topic, app, records):
    """The tests' apps answer after a delay, so this measures the requests in flight, not the machine."""
    began = time.monotonic()
    app.wait_delivered(kafka.produce(topic, records), timeout=60)
    return time.monotonic() - began


def dead_letter_offsets(kafka, dead_letter_topic):
    return sorted(int(letter.header("dead-letter-offset")) for letter in kafka.read(dead_letter_topic))


def test_a_stuck_key_that_fills_the_buffer_does_not_slow_other_partitions(kafka, group, topic, app, sidecar):
    def others():
        return [Record(bytes(KIB), b"%d" % n, partition=1 + n % 3) for n in range(900)]

    kafka.grow_topic(topic, 4)
    app.handler = lambda request: HANG if request.key == b"stuck" else Answer(delay=0.02)
    running = sidecar(buffer={"size": "1MiB"}, workers={"concurrency": 16})
    running.wait_assigned(4)
    usual = seconds_to_deliver(kafka, topic, app, others())

    stuck = kafka.produce(topic, [Record(bytes(8 * KIB), b"stuck", partition=0) for _ in range(1000)])
    wait_until(lambda: running.metric("pending_records", partition=0) > 1, "the stuck key's records to be read")
    assert seconds_to_deliver(kafka, topic, app, others()) < 1.5 * usual + 1
    assert running.metric("pending_records", partition=0) < len(stuck) / 2

    app.handler = lambda _: OK
    app.release()
    kafka.wait_caught_up(group, topic)
    app.assert_once_in_order(kafka.read(topic))


def test_records_that_always_hang_leave_the_others_half_their_speed(kafka, topic, app, sidecar):
    app.handler = lambda request: HANG if request.body == b"hang" else Answer(delay=0.05)
    running = sidecar(app={"timeout": "400ms"}, workers={"concurrency": 32})
    running.wait_assigned()
    usual = seconds_to_deliver(kafka, topic, app, numbered(1200))

    # Half of them lie side by side, which looks like an outage at first, and half among good records.
    mixed = [Record(b"hang") for _ in range(100)]
    for good in range(0, 300, 3):
        mixed += [Record(b"hang"), *numbered(3, start=good)]
    kafka.produce(topic, mixed)
    app.wait_delivered([record for record in mixed if record.value != b"hang"], timeout=60)

    assert seconds_to_deliver(kafka, topic, app, numbered(1200)) < 2 * usual + 0.5
    running.wait_metric("pending_records", 200)


def test_the_timeout_ends_an_endless_body_in_flat_memory(kafka, group, topic, app, sidecar):
    running = sidecar(app={"timeout": "1s"})
    app.wait_delivered(kafka.produce(topic, numbered(1)))
    usual = running.peak_rss()

    statuses = [200, 500]
    app.handler = lambda _: Answer(statuses.pop(), endless=True) if statuses else OK
    kafka.produce(topic, numbered(2))
    endless = app.wait_requests(3)[1:3]
    wait_until(lambda: not set(endless) & set(app.open), "the endless answers to be cut off", timeout=6)
    kafka.wait_caught_up(group, topic)
    assert running.peak_rss() - usual < 16 * MIB


def test_one_failing_record_in_a_hundred_is_dead_lettered_on_a_quiet_topic(
    kafka, group, topic, dead_letter_topic, app, sidecar
):
    app.handler = lambda request: 500 if request.offset % 100 == 99 else OK
    records = kafka.produce(topic, numbered(2000))
    running = sidecar(dead_letter={"topic": dead_letter_topic})
    kafka.wait_caught_up(group, topic)
    assert dead_letter_offsets(kafka, dead_letter_topic) == list(range(99, 2000, 100))
    app.assert_once_in_order(record for record in records if record.offset % 100 != 99)
    running.wait_metric("lag_records", 0)


def test_a_run_of_rejected_records_among_good_ones_is_dead_lettered_exactly(
    kafka, group, topic, dead_letter_topic, app, sidecar
):
    bad = range(2500, 3000)
    app.handler = lambda request: 422 if request.offset in bad else OK
    records = kafka.produce(topic, numbered(2500, keys=200) + numbered(500, start=1000) + numbered(2500, keys=200))
    sidecar(dead_letter={"topic": dead_letter_topic})
    kafka.wait_caught_up(group, topic, timeout=90)
    assert dead_letter_offsets(kafka, dead_letter_topic) == list(bad)
    app.assert_once_in_order(record for record in records if record.offset not in bad)


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
def test_compressed_kafka_batches_are_read(kafka, topic, app, sidecar, codec):
    records = [Record(b"%d " % n * 200, b"key") for n in range(50)]
    kafka.produce(topic, records, {"compression.type": codec})
    sidecar()
    assert [request.body for request in app.wait_delivered(records)] == [record.value for record in records]


def test_connections_that_the_app_closes_when_idle_cost_no_attempt(kafka, topic, app, sidecar, full):
    app.idle_timeout = 2 if full else 0.05
    running = sidecar()
    running.wait_assigned()
    producer, dice, records = kafka.producer(), random.Random(0), []
    for _ in range(40):
        records += kafka.send(producer, topic, numbered(4))
        # The next records arrive just before, as, or just after the app closes.
        time.sleep(app.idle_timeout + dice.uniform(-0.01, 0.005))
    app.wait_delivered(records)
    assert app.connections_made > 8
    assert {request.attempt for request in app.requests} == {1}
    assert running.metric("requests_total", **{"class": "failed"}) == 0
    app.assert_once_in_order(records)
