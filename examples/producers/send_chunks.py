"""Sends a file as one compressed, chunked message: send_chunks.py BROKERS TOPIC KEY FILE."""

import sys
import uuid
import zlib
from pathlib import Path

from confluent_kafka import KafkaError, KafkaException, Message, Producer

CHUNK_SIZE = 900_000  # Under Kafka's default limit, with room for a dead letter's headers.


def raise_on_error(error: KafkaError | None, _chunk: Message) -> None:
    if error is not None:
        raise KafkaException(error)


def send(producer: Producer, topic: str, key: str, body: bytes) -> None:
    """The key puts all chunks on one partition. Returns once the broker has them all."""
    packed = zlib.compress(body, 5)
    starts = range(0, len(packed), CHUNK_SIZE)
    shared = {
        "content-encoding": "zlib",
        "chunk-message-id": str(uuid.uuid4()),
        "chunk-count": str(len(starts)),
        "chunk-total-size": str(len(packed)),
        "chunk-crc32": f"{zlib.crc32(packed):08x}",
    }
    for index, start in enumerate(starts):
        chunk = packed[start : start + CHUNK_SIZE]
        headers = [*shared.items(), ("chunk-index", str(index))]
        producer.produce(topic, chunk, key, headers=[*headers], on_delivery=raise_on_error)
    producer.flush()


if __name__ == "__main__":
    brokers, topic, key, file = sys.argv[1:]
    # murmur2_random gives a key the partition that the Java client gives it.
    producer = Producer({"bootstrap.servers": brokers, "enable.idempotence": True, "partitioner": "murmur2_random"})
    send(producer, topic, key, Path(file).read_bytes())
