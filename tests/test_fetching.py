"""What the broker is asked for: each byte once, in fetches that fit, and with no break for a rebalance."""

from pathlib import Path

import pytest

from harness.app import HANG, OK, Answer
from harness.chunks import noise
from harness.kafka import Record, numbered
from harness.util import KIB, MIB, holds_for, now_ms, wait_until

SMALL_BATCHES = {"batch.size": 32 * KIB}
HOUR_MS = 3_600_000


@pytest.fixture
def kafka(proxied_kafka):
    return proxied_kafka


@pytest.fixture
def start(proxy, sidecar):
    return lambda kafka=None, **sections: sidecar(kafka={"brokers": [proxy.bootstrap], **(kafka or {})}, **sections)


@pytest.mark.parametrize(
    ("partitions", "ordering", "key_of"),
    [(24, "key", lambda n: n % 48), (48, "partition", lambda n: n), (6, "key", lambda n: n if n % 10 == 1 else 0)],
    ids=["few-keys", "partition-order", "hot-key"],
)
def test_few_lanes_fetch_each_byte_about_once(kafka, topic, group, app, proxy, start, partitions, ordering, key_of):
    kafka.grow_topic(topic, partitions)
    value, count = noise(10 * KIB), 4800 if partitions > 6 else 2400
    keys = [key_of(n) for n in range(count)]
    records = kafka.produce(topic, [Record(value, str(key), partition=key % partitions) for key in keys], SMALL_BATCHES)
    app.handler = lambda _: Answer(delay=0.03 if partitions > 6 else 0.001)

    start(workers={"ordering": ordering})
    kafka.wait_caught_up(group, topic, timeout=90)

    app.assert_once_in_order(records)
    assert proxy.fetched_bytes <= 1.5 * count * len(value)


def test_a_long_delay_leaves_a_large_backlog_in_kafka(kafka, topic, app, proxy, start):
    kafka.grow_topic(topic, 13)
    value = noise(10 * KIB)
    kafka.produce(topic, [Record(value, partition=n % 12) for n in range(12_000)], SMALL_BATCHES)

    running = start(workers={"delay": "1h"})

    running.wait_metric("delayed", 12)
    [due] = kafka.produce(topic, [Record(partition=12, timestamp=now_ms() - HOUR_MS)])
    app.wait_delivered([due])
    # The backlog has 117 MiB, and the shelves have room for 24.
    holds_for(3, lambda: proxy.fetched_bytes < 32 * MIB and len(app.requests) == 1, "little is fetched")
    assert running.peak_rss() < 64 * MIB


def test_fetches_grow_for_a_distant_broker_with_no_rebalance_and_leave_no_client_behind(
    kafka, topic, group, app, proxy, start
):
    value = noise(200 * KIB)
    records = kafka.produce(topic, [Record(value, "key") for _ in range(300)], SMALL_BATCHES)
    proxy.delay = 0.1

    running = start()
    kafka.wait_caught_up(group, topic, timeout=90)

    app.assert_once_in_order(records)
    assert min(proxy.partition_fetch_sizes) == 64 * KIB and max(proxy.partition_fetch_sizes) > 640 * KIB
    assert running.metric("rebalances_total") == 1

    def clients():
        return [file.read_text() for file in Path(f"/proc/{running.pid}/task").glob("*/comm")].count("rdk:main\n")

    wait_until(lambda: clients() == 2, lambda: f"only the member and one fetcher, of {clients()} clients")


def test_batches_that_shrink_a_hundredfold_take_bounded_memory(kafka, topic, group, app, start):
    kafka.grow_topic(topic, 6)
    records = [Record(noise(200) + bytes(30 * KIB), partition=n % 6) for n in range(12_000)]
    kafka.produce(topic, records, {"compression.type": "zstd", "linger.ms": 50})

    running = start()
    kafka.wait_caught_up(group, topic, timeout=90)

    assert running.peak_rss() < 96 * MIB


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_a_partition_that_stays_is_delivered_while_another_is_drained(kafka, topic, group, app, start, protocol):
    kafka.grow_topic(topic, 2)
    jobs = kafka.produce(topic, [Record(key="job", partition=partition) for partition in (0, 1)])
    app.handler = lambda request: HANG if request.key == b"job" else OK
    settings = {"kafka": {"protocol": protocol}, "app": {"timeout": "10m"}}
    first = start(**settings)
    app.wait_open(2)

    start(**settings)

    def reasons():
        return {each["not_read"]: each["partition"] for each in first.status()["partitions"]}

    staying = wait_until(lambda: "draining" in (found := reasons()) and found, "a revoke")[None]
    later = kafka.produce(topic, numbered(100, partition=staying))
    app.wait_delivered(later)
    assert len(app.open) == 2 and "draining" in reasons()
    app.release()
    kafka.wait_caught_up(group, topic)
    app.assert_once_in_order(jobs + later)
