"""The batches that the sidecar writes are taken by any broker, and read by any consumer."""

import pytest

from harness.kafka import Record, numbered
from harness.traffic import publish
from harness.util import KIB, free_port

# A producer sends a batch as it is when its codec does not shrink it, so only such a value shows the codec.
COMPRESSIBLE = b"compressible " * 200


@pytest.fixture
def kafka(proxied_kafka):
    return proxied_kafka


@pytest.fixture
def writer(proxy, app, sidecar):
    """Starts a sidecar whose app rejects compressible records, on brokers that take no LZ4, as Event Hubs."""
    proxy.refused_codecs = {"lz4"}
    app.handler = lambda request: 422 if request.body.startswith(COMPRESSIBLE) else 200
    return lambda **sections: sidecar(kafka={"brokers": [proxy.bootstrap]}, **sections)


def test_dead_letters_are_not_compressed(kafka, topic, group, dead_letter_topic, proxy, writer):
    kafka.produce(topic, [*numbered(3), Record(COMPRESSIBLE), *numbered(3)])

    writer(dead_letter={"topic": dead_letter_topic})

    kafka.wait_caught_up(group, topic)
    assert [letter.value for letter in kafka.read(dead_letter_topic)] == [COMPRESSIBLE]
    assert proxy.codecs == {dead_letter_topic: {"none"}}


def test_published_records_are_not_compressed(kafka, proxy, writer):
    other = kafka.create_topic()
    running = writer(publish={"listen": f"127.0.0.1:{free_port()}"})

    assert publish(running, other, COMPRESSIBLE) == 200
    running.cli("produce", "--topic", other, stdin=COMPRESSIBLE)

    assert [record.value for record in kafka.read(other)] == [COMPRESSIBLE] * 2
    assert proxy.codecs == {other: {"none"}}


@pytest.mark.parametrize("limit", [64 * KIB, 1024 * KIB])
def test_a_dead_letter_that_only_fits_compressed_goes_in_gzip(kafka, topic, group, proxy, writer, limit):
    dead_letter_topic = kafka.create_topic(config={"max.message.bytes": limit})
    kafka.configure_topic(topic, "max.message.bytes", limit)
    value = COMPRESSIBLE * (3 * limit // len(COMPRESSIBLE))
    kafka.produce(topic, [*numbered(3), Record(value), *numbered(3)], {"compression.type": "zstd"})

    writer(dead_letter={"topic": dead_letter_topic})

    kafka.wait_caught_up(group, topic)
    assert [letter.value == value for letter in kafka.read(dead_letter_topic)] == [True]
    # It may try without a codec first.
    assert proxy.codecs[dead_letter_topic] - {"none"} == {"gzip"}
