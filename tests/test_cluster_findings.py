"""What this cluster will not accept is named by `check --connect` and by the start, before a record meets it."""

import pytest

from harness.check import failed_check
from harness.util import KIB, MIB, wait_until


@pytest.fixture
def kafka(old_kafka):
    """Kafka 4 has every group protocol, and lowers `min.insync.replicas` to the number of replicas."""
    return old_kafka


def assert_named(settings, *words):
    report = failed_check(settings)
    assert any(all(word in line for word in words) for line in report.splitlines()), report

    settings.start(wait=False).wait_log(*words)


def test_a_group_protocol_that_the_brokers_lack(sidecar):
    assert_named(sidecar(start=False, kafka={"protocol": "consumer"}), "kafka.protocol")


@pytest.mark.parametrize("timeout", [900, 2_000_000], ids=["too-short", "too-long"])
def test_a_session_timeout_outside_the_brokers_range(sidecar, timeout):
    properties = {"session.timeout.ms": timeout, "max.poll.interval.ms": 3_000_000}

    assert_named(sidecar(start=False, kafka={"properties": properties}), "session.timeout.ms")


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"min.insync.replicas": 2}, "min.insync.replicas"),
        ({"max.message.bytes": 64 * KIB}, "max.message.bytes"),
        ({"cleanup.policy": "compact"}, "compact"),
        ({"cleanup.policy": "compact,delete"}, "compact"),
    ],
    ids=["too-few-replicas", "too-small", "compacted", "compacted-and-deleted"],
)
def test_a_dead_letter_topic_that_would_refuse_or_lose_letters(kafka, sidecar, config, cause):
    dead_letter_topic = kafka.create_topic(config=config)

    assert_named(sidecar(start=False, dead_letter={"topic": dead_letter_topic}), dead_letter_topic, cause)

    assert kafka.end_offsets(dead_letter_topic) == {0: 0}


def test_a_dead_letter_topic_is_compared_with_the_largest_source(kafka, topic, dead_letter_topic, sidecar):
    large = kafka.create_topic(config={"max.message.bytes": 8 * MIB})
    settings = sidecar(start=False, kafka={"topics": [topic, large]}, dead_letter={"topic": dead_letter_topic})
    assert_named(settings, dead_letter_topic, "max.message.bytes")

    kafka.configure_topic(dead_letter_topic, "max.message.bytes", 8 * MIB)

    wait_until(lambda: settings.cli("check", "--connect", expect=None).returncode == 0, "the check to pass")
    assert kafka.end_offsets(dead_letter_topic) == {0: 0}
