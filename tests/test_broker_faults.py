"""A broker that goes away, or that refuses the ledger. Each test has a broker of its own."""

import signal
import time

import pytest

from harness.app import HANG, OK
from harness.chaos import QUICK_FAILOVER
from harness.kafka import Cluster, numbered
from harness.util import holds_for, wait_until


@pytest.fixture
def kafka(request):
    with Cluster(properties=QUICK_FAILOVER | getattr(request, "param", {})) as cluster:
        yield cluster


def test_delivery_recovers_unaided_once_the_broker_is_back(kafka, group, topic, app, sidecar, full):
    app.handler = lambda request: HANG if request.offset == 50 else OK
    before = kafka.produce(topic, numbered(100))
    running = sidecar()
    app.wait_delivered(99)
    running.wait_metric("kafka_available", 1)

    kafka.kill()
    app.handler = lambda _: OK
    app.release()
    running.wait_metric("kafka_available", 0)
    holds_for(
        120 if full else 2,
        lambda: running.http("/livez")[0] == 200 and running.metric("kafka_available") == 0,
        "the sidecar is alive and reports the broker as gone",
    )

    kafka.start()
    after = kafka.produce(topic, numbered(100))
    app.wait_delivered(before + after, timeout=60)
    kafka.wait_caught_up(group, topic, timeout=60)
    running.wait_metric("kafka_available", 1)


def test_a_stop_does_not_wait_for_a_silent_or_dead_broker(kafka, group, topic, app, sidecar):
    app.handler = lambda _: HANG
    kafka.produce(topic, numbered(2))
    # At the default session timeout, a commit or a leave that nobody answers would block for 45 s.
    sidecars = [
        sidecar(kafka={"group": f"{group}-{n}", "properties": {"session.timeout.ms": "45000"}}, drain={"timeout": "1s"})
        for n in range(2)
    ]
    requests = app.wait_open(4)

    for running, fault in zip(sidecars, (signal.SIGSTOP, signal.SIGKILL), strict=True):
        kafka.nodes[0].process.send_signal(fault)
        for request in requests:
            if request.offset == 0:
                app.release(request)
        began = time.monotonic()
        running.signal(signal.SIGTERM)
        assert running.wait_exit(60) in (0, 1)
        assert time.monotonic() - began < 1 + 7, fault


@pytest.mark.parametrize("kafka", [{"offset.metadata.max.bytes": 64}], indirect=True, ids=["64 bytes"])
def test_offsets_commit_when_the_broker_refuses_the_ledger(kafka, group, topic, app, sidecar):
    # A hundred pending offsets at uneven distances do not fit in 64 bytes.
    stuck = {10 + n * (n + 1) // 2 for n in range(100)}
    app.handler = lambda request: 500 if request.offset in stuck else OK
    records = kafka.produce(topic, numbered(max(stuck) + 100))
    running = sidecar(retry={"max_backoff": "1s"})
    app.wait_delivered(len(records) - len(stuck), timeout=60)
    wait_until(lambda: running.metric("commits_total", result="refused"), "the broker to refuse a ledger")

    for _ in range(2):
        stuck.remove(min(stuck))
        kafka.wait_committed(group, topic, {0: min(stuck)})
    stuck.clear()
    kafka.wait_caught_up(group, topic)
    app.assert_once_in_order(records)
