"""A pattern takes only users' topics. Kafka's own are read only when they are named."""

import pytest

from harness.kafka import numbered
from harness.util import unique

either_protocol = pytest.mark.parametrize("protocol", ["classic", "consumer"])


@pytest.fixture
def kafka(proxied_kafka):
    """On the shared broker, `^.*` would take in the topics of every other test."""
    return proxied_kafka


@either_protocol
def test_a_pattern_leaves_out_kafkas_own_topics(kafka, topic, group, app, sidecar, protocol):
    underscored = kafka.create_topic(unique("_orders"))
    records = kafka.produce(topic, numbered(3)) + kafka.produce(underscored, numbered(3))

    sidecar(kafka={"topics": ["^.*"], "protocol": protocol})

    app.wait_delivered(records)
    kafka.wait_caught_up(group, topic)
    [member] = kafka.members(group)
    assert "__consumer_offsets" not in {partition.topic for partition in member.assignment.topic_partitions}
    assert "__consumer_offsets" not in {request.topic for request in app.requests}


@either_protocol
def test_one_that_is_named_is_read(kafka, topic, app, sidecar, protocol):
    kafka.commit(unique("group"), topic, 0, 0)

    sidecar(kafka={"topics": ["__consumer_offsets", f"^{topic}$"], "protocol": protocol})

    assert app.wait_requests(1)[0].topic == "__consumer_offsets"
