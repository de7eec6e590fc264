"""`workers.delay`."""

import time

from harness.app import OK
from harness.kafka import Record, numbered
from harness.util import holds_for, now_ms, wait_until

HOUR_MS = 3_600_000


def test_no_message_is_sent_before_its_timestamp_plus_the_delay(kafka, topic, group, app, sidecar):
    sent_at = {}
    app.handler = lambda request: sent_at.setdefault(request.offset, now_ms()) and OK
    running = sidecar(workers={"delay": "2s"})
    running.wait_assigned()

    records = kafka.produce(topic, [Record(key="key", timestamp=now_ms() + step) for step in (-5000, -1000, -400, 0)])
    kafka.wait_caught_up(group, topic)

    app.assert_once_in_order(records)
    assert all(sent_at[record.offset] >= record.timestamp + 2000 for record in records)


def test_what_is_due_goes_and_the_status_says_why_the_rest_waits(kafka, topic, group, app, sidecar):
    due, _ = kafka.produce(topic, [Record(timestamp=now_ms() - HOUR_MS), Record()])

    running = sidecar(workers={"delay": "1h"})

    kafka.wait_committed(group, topic, {0: 1})
    running.wait_metric("delayed", 1)
    assert [each["not_read"] for each in running.status()["partitions"]] == ["workers.delay"]
    running.stop()
    assert [request.offset for request in app.requests] == [due.offset]


def test_a_backlog_from_the_future_waits_the_delay_once(kafka, topic, group, app, sidecar):
    records = kafka.produce(topic, [Record(timestamp=now_ms() + HOUR_MS) for _ in range(1000)])
    began = time.monotonic()

    sidecar(workers={"delay": "2s"})

    # One delay for each record would take half an hour.
    kafka.wait_caught_up(group, topic)
    assert min(request.received_at for request in app.wait_delivered(records)) >= began + 2


def test_a_replay_leaves_out_what_is_not_yet_due(kafka, topic, app, sidecar):
    due, _ = kafka.produce(topic, [Record(timestamp=now_ms() - 2 * HOUR_MS), Record()])

    sidecar(start=False, workers={"delay": "1h"}).cli("replay", "--topic", topic, "--since", "3h")

    assert [request.offset for request in app.requests] == [due.offset]


def test_a_record_that_fails_once_it_is_due_is_not_taken_for_delayed(kafka, topic, app, sidecar):
    kafka.produce(topic, [Record(timestamp=now_ms() - HOUR_MS), *numbered(1)])
    app.handler = lambda _: 500

    running = sidecar(workers={"delay": "1h"})

    wait_until(lambda: [each["not_read"] for each in running.status()["partitions"]] == ["workers.delay"], "the delay")
    holds_for(0.3, lambda: running.metric("delayed") == 0, "the alert may fire")
