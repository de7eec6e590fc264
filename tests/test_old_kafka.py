"""On Kafka 2.7 the manual's rights are enough, though they leave out IdempotentWrite."""

import pytest

from harness.traffic import publish
from harness.util import free_port


@pytest.fixture
def kafka(old_kafka):
    return old_kafka


@pytest.fixture
def settings(kafka, topic, group, dead_letter_topic, sidecar):
    kafka.grant("READ", topic)
    kafka.grant("READ", group, "GROUP")
    kafka.grant("WRITE", dead_letter_topic)
    return sidecar(start=False, kafka=kafka.settings(), dead_letter={"topic": dead_letter_topic})


@pytest.fixture
def writable_topic(kafka):
    name = kafka.create_topic()
    kafka.grant("WRITE", name)
    return name


def test_records_and_dead_letters_flow(settings, traffic):
    settings.cli("check", "--connect")

    settings.start()

    traffic.assert_all_settles()


def test_produce_works(kafka, settings, writable_topic):
    settings.cli("produce", "--topic", writable_topic, stdin="produced")

    assert [record.value for record in kafka.read(writable_topic)] == [b"produced"]


def test_publishing_works(kafka, settings, writable_topic):
    settings.configure({"publish": {"listen": f"127.0.0.1:{free_port()}"}}).start()

    assert [publish(settings, writable_topic, body) for body in (b"first", b"second")] == [200, 200]

    assert [record.value for record in kafka.read(writable_topic)] == [b"first", b"second"]
