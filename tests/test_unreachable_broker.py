"""Nothing waits for a broker that holds nothing the sidecar needs."""

import json

import pytest

from harness.kafka import numbered
from harness.util import holds_for

EMPTY_BROKER = 2


@pytest.fixture
def kafka(proxied_kafka):
    return proxied_kafka


@pytest.fixture(params=["refusing", "silent"])
def cut_off(request, proxy, dead_letter_topic, sidecar):
    """A sidecar, not started, that cannot reach the empty broker."""
    getattr(proxy, request.param).add(EMPTY_BROKER)
    # Kafka names a random broker as the controller, to which clients send admin requests. This is the unlucky draw.
    proxy.controller = EMPTY_BROKER
    return sidecar(start=False, kafka={"brokers": [proxy.bootstrap]}, dead_letter={"topic": dead_letter_topic})


def test_records_and_dead_letters_flow_and_kafka_counts_as_available(proxy, cut_off, traffic):
    cut_off.start()

    traffic.assert_all_settles()

    holds_for(3, lambda: cut_off.metric("kafka_available") == 1, "Kafka counts as available")
    assert proxy.connections[EMPTY_BROKER] < 100


def test_a_group_that_starts_from_the_latest_records_joins(kafka, topic, group, cut_off):
    kafka.produce(topic, numbered(4))

    cut_off.configure({"kafka": {"start_from": "latest"}}).start()

    kafka.wait_committed(group, topic, {0: 4})


def test_the_commands_work(kafka, topic, group, proxy, cut_off):
    kafka.produce(topic, numbered(4))
    kafka.commit(group, topic, 0, 1)

    cut_off.cli("check", "--connect", timeout=30)
    [row] = json.loads(cut_off.cli("status", "--group", "--json", timeout=30).stdout)["partitions"]
    cut_off.cli("produce", "--topic", topic, stdin="produced", timeout=30)

    assert (row["committed"], row["lag"]) == (1, 3)
    assert kafka.read(topic)[-1].value == b"produced"
    assert proxy.connections[EMPTY_BROKER] < 100
