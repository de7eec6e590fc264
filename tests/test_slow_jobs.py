"""The settings for slow jobs, and what `status` says of why no more is going on."""

import time

import pytest

from harness.app import HANG, OK, Answer
from harness.kafka import Record, numbered
from harness.util import KIB, wait_until


def test_the_limit_starts_at_min_concurrency(kafka, topic, app, sidecar):
    kafka.produce(topic, numbered(40))
    app.handler = lambda _: HANG

    running = sidecar(workers={"min_concurrency": 30}, drain={"timeout": "100ms"})

    app.wait_open(30)
    [status] = running.status()["apps"]
    assert (status["in_flight"], status["limited_by"]) == (30, "working_limit")


def test_the_limit_never_falls_below_min_concurrency(kafka, topic, app, sidecar):
    kafka.produce(topic, numbered(300))
    app.handler = lambda request: OK if request.offset % 4 == 0 else 429

    running = sidecar(workers={"min_concurrency": 6})

    app.wait_delivered(75)
    assert running.metric("concurrency_limit") >= 6


def test_min_concurrency_above_concurrency_is_refused(sidecar):
    done = sidecar(start=False, workers={"concurrency": 4, "min_concurrency": 5}).cli("check", expect=2)

    assert "workers.min_concurrency" in done.stderr


def test_a_group_keeps_to_its_rate_as_members_join(kafka, topic, app, sidecar):
    rate = 60
    kafka.grow_topic(topic, 6)
    kafka.produce(topic, [record for partition in range(6) for record in numbered(2000, partition=partition)])
    members = [sidecar(workers={"group_rate_limit": rate})]
    began = app.wait_requests(1)[0].received_at

    members += [sidecar(workers={"group_rate_limit": rate}) for _ in range(2)]
    wait_until(lambda: all(len(member.status()["partitions"]) == 2 for member in members), "an even share")
    app.wait_requests(len(app.requests) + 3 * rate)

    sent, seconds = len(app.requests), time.monotonic() - began
    assert sent <= 1.1 * rate * seconds
    wait_until(lambda: members[0].status()["apps"][0]["limited_by"] == "rate_limit", "the status to name the rate")


def test_a_timeout_warns_that_the_app_may_still_be_working(kafka, topic, app, sidecar):
    kafka.produce(topic, numbered(1))
    app.handler = lambda _: HANG

    sidecar(app={"timeout": "200ms"}).wait_log("app.timeout", "may still be working")


@pytest.mark.parametrize(
    ("keys", "answer", "workers", "reason"),
    [
        (None, OK, {}, "no_records"),
        (None, OK, {"paused": True}, "pause"),
        (1, HANG, {}, "order"),
        (None, HANG, {"concurrency": 2}, "workers.concurrency"),
        (None, Answer(429, headers={"retry-after": "300"}), {}, "backoff"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_status_says_why_no_more_requests_are_open(kafka, topic, app, sidecar, keys, answer, workers, reason):
    kafka.produce(topic, numbered(5, keys=keys))
    app.handler = lambda _: answer

    running = sidecar(workers=workers, drain={"timeout": "100ms"})

    wait_until(lambda: running.status()["apps"][0]["limited_by"] == reason, f"the reason {reason}")
    assert f"limited by {reason}" in running.cli("status").stdout


@pytest.mark.parametrize(("keys", "reason"), [(1, "buffer_full"), (500, "enough_at_hand")])
def test_status_says_why_a_partition_is_not_read(kafka, topic, app, sidecar, keys, reason):
    kafka.produce(topic, [Record(bytes(2 * KIB), b"%d" % (n % keys)) for n in range(500)])
    app.handler = lambda _: HANG

    running = sidecar(buffer={"size": "512KiB"}, drain={"timeout": "100ms"})

    wait_until(lambda: [each["not_read"] for each in running.status()["partitions"]] == [reason], reason)
    assert reason in running.cli("status").stdout
