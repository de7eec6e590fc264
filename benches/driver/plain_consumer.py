"""A consumer with librdkafka's defaults, which only counts: `python -m driver.plain_consumer BROKERS TOPIC SECONDS`."""

import sys
import time

from confluent_kafka import Consumer

from harness.util import unique

WARM_UP_SECONDS = 1


def count_for(consumer: Consumer, seconds: float) -> float:
    """Records a second."""
    count, began = 0, time.monotonic()
    while (elapsed := time.monotonic() - began) < seconds:
        count += len(consumer.consume(1000, 0.01))
    return count / elapsed


if __name__ == "__main__":
    brokers, topic, seconds = sys.argv[1:]
    consumer = Consumer({"bootstrap.servers": brokers, "group.id": unique("plain"), "auto.offset.reset": "earliest"})
    consumer.subscribe([topic])
    consumer.poll(30)
    count_for(consumer, WARM_UP_SECONDS)
    print(count_for(consumer, float(seconds)))
    consumer.close()
