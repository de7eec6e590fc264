"""`drain` hands the partitions over while the app is alive, and `/drained` waits for it."""

import time
from concurrent.futures import ThreadPoolExecutor

from harness.app import HANG, OK
from harness.kafka import numbered
from harness.util import holds_for


def test_drain_returns_once_open_requests_are_committed_and_the_process_stays(kafka, topic, group, app, sidecar):
    app.handler = lambda _: HANG
    kafka.produce(topic, numbered(6, keys=3))
    running = sidecar(commit={"interval": "1h"})
    app.wait_open(3)
    drain = running.spawn("drain")
    running.wait_state("draining")
    with ThreadPoolExecutor() as pool:
        drained = pool.submit(running.http, "/drained")
        # Past the two seconds for which /drained waits for a drain to begin.
        holds_for(2.2, lambda: drain.poll() is None and not drained.done(), "both wait for the open requests")
        app.release()
        assert drained.result()[0] == 200
    assert kafka.committed(group, topic) == {0: 3}

    assert drain.wait(10) == 0
    holds_for(0.5, lambda: not kafka.members(group), "the sidecar stays out of the group")
    assert (running.status()["state"], running.http("/livez")[0], len(app.requests)) == ("drained", 200, 3)
    running.cli("drain", timeout=5)
    running.stop(timeout=5)


def test_drain_gives_up_on_a_request_after_drain_timeout_and_leaves_it_pending(kafka, topic, group, app, sidecar):
    app.handler = lambda request: HANG if request.offset == 1 else OK
    kafka.produce(topic, numbered(3))
    running = sidecar(drain={"timeout": "1s"})
    app.wait_requests(3)

    running.cli("drain", timeout=10)
    assert kafka.committed(group, topic) == {0: 1}


def test_resume_after_a_drain_joins_the_group_again(kafka, topic, app, sidecar):
    records = kafka.produce(topic, numbered(5))
    running = sidecar()
    app.wait_delivered(records)
    running.cli("drain")
    records += kafka.produce(topic, numbered(5))
    running.cli("resume")

    app.wait_delivered(records)
    app.assert_once_in_order(records)


def test_drain_before_the_app_was_ever_up_ends_at_once(app, sidecar):
    app.stop()
    running = sidecar()

    running.cli("drain", timeout=10)
    assert running.status()["state"] == "drained"


def test_drained_starts_no_drain_and_waits_at_least_min(kafka, topic, app, sidecar):
    running = sidecar()
    running.wait_state("running")

    assert running.http("/drained", timeout=5)[0] == 200
    began = time.monotonic()
    assert running.http("/drained?min=2s")[0] == 200
    assert time.monotonic() - began >= 2
    assert running.http("/drained?min=soon")[0] == 400
    assert len(app.wait_delivered(kafka.produce(topic, numbered(1)))) == 1
    assert running.status()["state"] == "running"
