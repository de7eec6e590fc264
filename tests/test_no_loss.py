"""Crashes, stops and moving logs never pass over a pending record."""

import signal

import pytest

from harness.app import HANG, OK
from harness.kafka import numbered
from harness.util import wait_until

# The next owner waits the backoff out too.
IN_A_WHILE = {"backoff": "6s", "max_backoff": "6s"}


def test_a_crash_repeats_the_open_records_below_a_finished_one(kafka, topic, group, app, sidecar):
    app.handler = lambda request: HANG if request.offset >= 10 else OK
    records = kafka.produce(topic, numbered(13))
    running = sidecar()
    wait_until(lambda: {request.offset for request in app.open} == {10, 11, 12}, "10, 11 and 12 in flight")
    kafka.wait_committed(group, topic, {0: 10})
    before = kafka.commits(group, topic)
    app.release(app.requests_for(records[12])[0])
    wait_until(lambda: kafka.commits(group, topic) != before, "a commit that knows of 12")
    running.kill()

    assert kafka.committed(group, topic) == {0: 10}
    app.handler = lambda _: OK
    running.start()
    kafka.wait_caught_up(group, topic)
    assert sorted(request.offset for request in app.requests[13:]) == [10, 11]


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT], ids=lambda number: number.name)
def test_a_stop_finishes_open_requests_commits_and_leaves_the_group(kafka, topic, group, app, sidecar, stop):
    app.handler = lambda _: HANG
    kafka.produce(topic, numbered(6, keys=3))
    running = sidecar(commit={"interval": "1h"})
    app.wait_open(3)
    running.signal(stop)
    running.wait_state("draining")
    app.release()

    assert running.wait_exit() == 0
    assert len(app.requests) == 3
    assert kafka.committed(group, topic) == {0: 3}
    assert kafka.members(group) == []


def test_a_record_in_its_backoff_stays_pending_at_a_stop(kafka, topic, group, dead_letter_topic, app, sidecar):
    app.handler = lambda request: 500 if request.offset == 1 else OK
    records = kafka.produce(topic, numbered(3))
    running = sidecar(dead_letter={"topic": dead_letter_topic}, retry=IN_A_WHILE)
    app.wait_requests(3)
    running.stop(timeout=10)

    assert kafka.committed(group, topic) == {0: 1}
    app.handler = lambda _: OK
    running.start()
    kafka.wait_caught_up(group, topic)
    app.assert_once_in_order(records)
    assert kafka.read(dead_letter_topic) == []


def test_a_record_in_its_backoff_goes_to_the_next_owner_at_a_revoke(
    kafka, topic, dead_letter_topic, app, make_app, sidecar
):
    kafka.grow_topic(topic, 2)
    app.handler = lambda _: 500
    kafka.produce(topic, numbered(1, partition=0) + numbered(1, partition=1))
    first = sidecar(dead_letter={"topic": dead_letter_topic}, retry=IN_A_WHILE)
    app.wait_requests(2)
    second_app = make_app()
    sidecar(app={"url": second_app.url})

    [moved] = second_app.wait_delivered(1)
    [kept] = first.status()["partitions"]
    assert (kept["partition"], kept["pending"]) == (1 - moved.partition, 1)
    assert kafka.read(dead_letter_topic) == []


def test_a_record_is_sent_again_when_the_app_dies_before_answering(kafka, topic, group, app, sidecar):
    app.handler = lambda _: HANG
    records = kafka.produce(topic, numbered(3))
    running = sidecar()
    app.wait_open(3)
    app.stop()
    running.wait_metric("outages_total", 1)

    assert kafka.lag(group, topic) == 3
    app.handler = lambda _: OK
    app.start()
    kafka.wait_caught_up(group, topic)
    app.assert_once_in_order(records)


def test_a_group_that_starts_from_latest_keeps_that_position_over_a_crash(kafka, topic, group, app, sidecar):
    kafka.grow_topic(topic, 2)
    kafka.produce(topic, numbered(5, partition=0))
    running = sidecar(kafka={"start_from": "latest"}, commit={"interval": "1h"})
    kafka.wait_committed(group, topic, {0: 5, 1: 0})
    running.kill()
    between = kafka.produce(topic, numbered(5, partition=0) + numbered(5, partition=1))
    running.start()

    app.wait_delivered(between)
    app.assert_once_in_order(between)


@pytest.mark.parametrize("start_from", ["earliest", "latest"])
def test_reading_goes_on_from_the_logs_start_when_retention_passed_the_commit(
    kafka, topic, group, app, sidecar, start_from
):
    records = kafka.produce(topic, numbered(100))
    kafka.commit(group, topic, 0, 10)
    kafka.delete_records(topic, 0, before=50)
    running = sidecar(kafka={"start_from": start_from})
    kafka.wait_caught_up(group, topic)

    app.assert_once_in_order(records[50:])
    running.wait_metric("expired_records_total", 40)
    running.wait_log(topic, "retention")
