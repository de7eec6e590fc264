"""Every partition is read, whatever the others hold, and nothing is read in vain."""

import signal
from collections import Counter

from harness.app import HANG, OK, Answer
from harness.kafka import Record, numbered
from harness.util import KIB, holds_for, unique, wait_until


def test_partitions_with_a_backlog_take_turns(kafka, group, topic, app, sidecar):
    # librdkafka alone would finish the first partitions before it fetched anything of the last.
    partitions, each = 5, 600
    kafka.grow_topic(topic, partitions)
    records = [Record(bytes(60 * KIB), partition=p) for p in range(partitions) for _ in range(each)]
    kafka.produce(topic, records)
    app.handler = lambda _: Answer(delay=0.04)
    sidecar(workers={"concurrency": 4})

    def served():
        return Counter(request.partition for request in list(app.successes))

    wait_until(lambda: len(served()) == partitions, lambda: f"every partition's turn: {served()}", timeout=60)
    assert max(served().values()) < each

    app.handler = lambda _: OK
    kafka.wait_caught_up(group, topic, timeout=60)
    app.assert_once_in_order(records)


def test_a_stop_does_not_read_the_backlog_while_it_waits(kafka, topic, app, sidecar):
    kafka.produce(topic, [Record(bytes(100 * KIB), partition=0) for _ in range(400)])
    app.handler = lambda _: HANG
    running = sidecar(workers={"concurrency": 1}, kafka={"properties": {"debug": "fetch"}}, log={"level": "debug"})
    app.wait_open(1)
    running.signal(signal.SIGTERM)
    running.wait_state("draining")
    holds_for(1, lambda: not running.log_lines("at offset 400"), "the log's end is not fetched")
    assert running.log_lines("at offset ")
    app.release()
    assert running.wait_exit() == 0
    assert len(app.requests) == 1


def test_a_deleted_topic_does_not_stop_the_others(kafka, group, topic, app, sidecar):
    doomed = kafka.create_topic()
    properties = {"topic.metadata.refresh.interval.ms": "200"}
    running = sidecar(kafka={"topics": [topic, doomed], "properties": properties}, commit={"interval": "1ms"})
    running.wait_assigned(2)
    app.handler = lambda _: Answer(delay=0.002)
    records = kafka.produce(topic, numbered(1000, keys=1))
    kafka.delete_topic(doomed)
    running.wait_metric("assigned_partitions", 1)
    records += kafka.produce(topic, numbered(10, start=1000))
    kafka.wait_caught_up(group, topic)
    app.assert_once_in_order(records)


def test_a_pattern_means_the_same_under_both_protocols(kafka, app, sidecar):
    prefix = unique("orders")
    records = kafka.produce(kafka.create_topic(f"{prefix}-eu"), numbered(3))
    for protocol in ("classic", "consumer"):
        sidecar(kafka={"topics": [rf"^{prefix}-\w"], "protocol": protocol, "group": unique("group")})
    app.wait_requests(2 * len(records))
    refused = sidecar(start=False, kafka={"topics": ["^orders-("]}).cli("check", expect=2)
    assert "kafka.topics" in refused.stderr


def test_a_slow_apps_backlog_on_one_partition_holds_up_no_other(kafka, topic, app, sidecar):
    kafka.grow_topic(topic, 2)
    kafka.produce(topic, numbered(30_000, partition=0))
    app.handler = lambda _: Answer(delay=0.1)
    sidecar(workers={"concurrency": 4})
    app.wait_requests(20)

    app.wait_delivered(kafka.produce(topic, numbered(1, partition=1)), timeout=60)

    # One fetch holds thousands.
    assert len(app.requests) < 1000
