"""What happens to open requests and to membership when a partition changes hands."""

import signal

import pytest

from harness.app import HANG, OK
from harness.group import PlainConsumer, wait_shared
from harness.kafka import Record, numbered
from harness.load import Load
from harness.util import KIB, holds_for, wait_until


@pytest.fixture
def topic(kafka):
    return kafka.create_topic(partitions=2)


@pytest.fixture
def hanging(kafka, topic, app):
    """One record on each partition, whose requests stay open."""
    app.handler = lambda _: HANG
    return kafka.produce(topic, [Record(partition=0), Record(partition=1)])


@pytest.mark.parametrize(("assignor", "revoked"), [("cooperative-sticky", 1), ("range", 2)])
def test_an_answer_after_a_revoke_is_ignored_and_counted(kafka, group, topic, app, sidecar, hanging, assignor, revoked):
    """Under `range` one partition returns to its owner, whose old answer must not settle the new request."""
    settings = {"kafka": {"assignor": assignor}, "drain": {"timeout": "300ms"}}
    first = sidecar(**settings)
    early = app.wait_open(2)
    sidecar(**settings)
    again = {request.partition for request in app.wait_requests(2 + revoked)[2:]}

    for request in early:
        app.release(request)
    first.wait_metric("late_answers_total", revoked)
    holds_for(0.5, lambda: not any(kafka.committed(group, topic).get(p) for p in again), "nothing is committed")
    assert first.metric("records_settled_total") == 2 - revoked

    app.release()
    kafka.wait_caught_up(group, topic)


@pytest.mark.parametrize(("event", "protocol"), [("stop", "classic"), ("revoke", "classic"), ("revoke", "consumer")])
def test_a_long_request_finishes_and_is_not_repeated(kafka, group, topic, app, sidecar, hanging, full, event, protocol):
    first = sidecar(kafka={"protocol": protocol})
    app.wait_open(2)
    if event == "stop":
        first.signal(signal.SIGTERM)
    second = sidecar(kafka={"protocol": protocol})
    holds_for(25 if full else 2, lambda: len(app.open) == len(app.requests) == 2, "only the two requests are open")

    app.handler = lambda _: OK
    app.release()
    if event == "stop":
        assert first.wait_exit() == 0
    wait_shared([second] if event == "stop" else [first, second], 2)
    later = kafka.produce(topic, [Record(partition=0), Record(partition=1)])
    kafka.wait_caught_up(group, topic)
    app.assert_once_in_order(hanging + later)


def test_an_app_that_stalls_past_the_poll_interval_causes_no_rebalance(kafka, group, topic, app, sidecar):
    app.handler = lambda _: HANG
    records = kafka.produce(topic, [Record(bytes(4 * KIB), b"%d" % n) for n in range(2000)])
    running = sidecar(
        kafka={"properties": {"session.timeout.ms": "3000", "max.poll.interval.ms": "3000"}},
        drain={"timeout": "1s"},
        buffer={"size": "1MiB"},
    )
    app.wait_open(1)
    [member] = kafka.members(group)
    holds_for(4.5, lambda: running.metric("rebalances_total") == 1, "the first assignment stands")

    app.handler = lambda _: OK
    app.release()
    kafka.wait_caught_up(group, topic)
    app.assert_once_in_order(records)
    assert [now.member_id for now in kafka.members(group)] == [member.member_id]
    assert running.metric("rebalances_total") == 1


def test_a_range_group_is_taken_over_one_member_at_a_time(kafka, group, app, sidecar):
    topic = kafka.create_topic(partitions=6)
    with (
        PlainConsumer(kafka, group, topic, "range") as one,
        PlainConsumer(kafka, group, topic, "range") as two,
        Load(kafka, topic),
    ):
        wait_until(lambda: one.read and two.read, "both old members to read")
        for old in (one, two):
            new = sidecar(kafka={"topics": [topic], "assignor": "range"})
            wait_until(lambda new=new: new.metric("records_settled_total"), "the new member to deliver")
            old.leave()
    kafka.wait_caught_up(group, topic)
    assert one.read | two.read | app.delivered == {record.coordinates for record in kafka.read(topic)}


def test_an_assignor_that_the_group_refuses_is_named_and_joining_is_retried(kafka, group, topic, app, sidecar):
    with PlainConsumer(kafka, group, topic, "range") as old:
        kafka.produce(topic, numbered(1))
        wait_until(lambda: old.read, "the old member to read")
        running = sidecar()
        running.wait_log("error", "kafka.assignor")
        assert running.metric("group_joined") == 0
    records = kafka.produce(topic, numbered(10))
    app.wait_delivered(records)
    app.assert_once_in_order(records)


def test_a_fenced_static_member_exits_with_the_reason(kafka, topic, app, sidecar):
    static = {"properties": {"group.instance.id": "pod-0"}}
    first = sidecar(kafka=static)
    first.wait_assigned(2)
    second = sidecar(kafka=static)
    assert first.wait_exit() == 1
    assert first.log_lines("error", "fenced")

    second.wait_assigned(2)
    app.wait_delivered(kafka.produce(topic, numbered(10)))


def test_a_second_claim_to_an_instance_id_exits_under_the_consumer_protocol(kafka, topic, app, sidecar):
    static = {"protocol": "consumer", "properties": {"group.instance.id": "pod-0"}}
    sidecar(kafka=static).wait_assigned(2)
    second = sidecar(start=False, kafka=static).start(wait=False)
    assert second.wait_exit() == 1
    assert second.log_lines("error", "instance")

    app.wait_delivered(kafka.produce(topic, numbered(10)))
