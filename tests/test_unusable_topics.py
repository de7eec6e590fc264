"""A topic that is forbidden, missing or deleted is named in the log, and never stops the others."""

import pytest

from harness.kafka import numbered
from harness.secure import ALICE
from harness.util import unique, wait_until

pytest_plugins = ["harness.secure"]

QUICK_METADATA = {"topic.metadata.refresh.interval.ms": "500"}

either_protocol = pytest.mark.parametrize("protocol", ["classic", "consumer"])


@pytest.fixture
def kafka(secure_kafka):
    return secure_kafka


def wait_named(running, topic):
    """The settings that a start logs name every topic, so only a complaint counts."""
    wait_until(lambda: running.log_lines(topic, "warn") or running.log_lines(topic, "error"), f"a warning on {topic}")


@either_protocol
@pytest.mark.parametrize("start_from", ["earliest", "latest"])
@pytest.mark.parametrize("fault", ["hidden", "unreadable", "missing"])
def test_the_others_flow_and_it_follows_once_mended(kafka, topic, group, app, connect, fault, start_from, protocol):
    other = unique("other")
    if fault != "missing":
        kafka.create_topic(other)
        kafka.restrict(other, *{"hidden": ("bob", "ALL"), "unreadable": ("alice", "DESCRIBE")}[fault])
    settings = {"topics": [other, topic], "start_from": start_from, "protocol": protocol, "properties": QUICK_METADATA}
    running = connect("SASL", sasl=ALICE, **settings)

    if start_from == "latest":
        kafka.wait_committed(group, topic, {0: 0})
    records = kafka.produce(topic, numbered(10))
    kafka.wait_caught_up(group, topic)
    wait_named(running, other)

    if fault == "missing":
        kafka.create_topic(other)
    else:
        kafka.restrict(other, "alice", "READ")
    records += kafka.produce(other, numbered(10)) + kafka.produce(topic, numbered(10))
    for name in (other, topic):
        kafka.wait_caught_up(group, name)
    app.assert_once_in_order(records)


@either_protocol
@pytest.mark.parametrize("fault", ["hidden", "unreadable", "deleted"])
def test_a_topic_that_is_lost_underway_does_not_stop_the_others(kafka, topic, group, app, connect, fault, protocol):
    other = kafka.create_topic()
    running = connect("SASL", sasl=ALICE, topics=[other, topic], protocol=protocol, properties=QUICK_METADATA)
    app.wait_delivered(kafka.produce(other, numbered(10)))

    if fault == "deleted":
        kafka.delete_topic(other)
    else:
        kafka.restrict(other, *{"hidden": ("bob", "ALL"), "unreadable": ("alice", "DESCRIBE")}[fault])
    wait_named(running, other)

    app.wait_delivered(kafka.produce(topic, numbered(10)))
    kafka.wait_caught_up(group, topic)


@either_protocol
@pytest.mark.parametrize("event", ["stop", "rebalance"])
def test_a_drain_does_not_wait_for_a_deleted_topic(kafka, topic, group, app, sidecar, event, protocol):
    kafka.grow_topic(topic, 2)
    doomed = kafka.create_topic(partitions=2)
    settings = {
        # The eager assignor takes every partition away at a rebalance.
        "kafka": {
            "topics": [doomed, topic],
            "protocol": protocol,
            "assignor": "range" if protocol == "classic" else None,
        },
        # The drain has commits left to make, and would wait far longer than this test does.
        "commit": {"interval": "10m"},
        "drain": {"timeout": "2m"},
    }
    first = sidecar(**settings)
    app.wait_delivered(kafka.produce(doomed, numbered(20)) + kafka.produce(topic, numbered(20)))

    kafka.delete_topic(doomed)
    if event == "stop":
        first.stop()
        assert kafka.lag(group, topic) == 0
    else:
        second = sidecar(**settings)
        wait_until(lambda: second.metric("assigned_partitions") > 0, "the second sidecar's share")
        app.wait_delivered(kafka.produce(topic, numbered(20)))


@either_protocol
def test_it_goes_on_when_the_right_to_the_group_comes_back(kafka, topic, group, app, connect, protocol):
    quick = {"heartbeat.interval.ms": 300, "session.timeout.ms": 6000} if protocol == "classic" else {}
    running = connect("SASL", sasl=ALICE, protocol=protocol, properties=quick)
    records = kafka.produce(topic, numbered(10))
    kafka.wait_caught_up(group, topic)

    kafka.restrict(group, "bob", kind="GROUP")
    running.wait_log("roup authorization failed")
    kafka.restrict(group, "alice", kind="GROUP")

    records += kafka.produce(topic, numbered(10, start=10))
    kafka.wait_caught_up(group, topic, timeout=60)
    app.assert_once_in_order(records)
    assert running.running
