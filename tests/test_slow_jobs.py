"""The settings for slow jobs, and what `status` says of why no more is going on."""

import time

import pytest

from harness.app import HANG, OK, Answer
from harness.group import wait_shared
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


def test_members_with_other_topics_keep_to_the_groups_rate_together(kafka, topic, app, sidecar):
    rate, other = 60, kafka.create_topic(partitions=3)
    for name in (topic, other):
        kafka.produce(name, numbered(9000))
    sidecar(workers={"group_rate_limit": rate}).wait_assigned()
    sidecar(kafka={"topics": [topic, other]}, workers={"group_rate_limit": rate}).wait_assigned(3)

    def has_kept_to_it():
        first = len(app.requests)
        requests = app.wait_requests(first + 2 * rate)[first:]
        return len(requests) <= 1.1 * rate * (requests[-1].received_at - requests[0].received_at)

    wait_until(has_kept_to_it, "the first member to learn of the other topic")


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


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"app": {"max_in_flight_size": "3KiB"}}, "app.max_in_flight_size"),
        ({"app": {"format": "json", "batch": {"linger": "1h"}}}, "app.batch.linger"),
    ],
    ids=["in-flight", "linger"],
)
def test_status_names_the_setting_that_holds_requests_back(kafka, topic, app, sidecar, settings, reason):
    kafka.produce(topic, [Record(bytes(2 * KIB)) for _ in range(5)])
    app.handler = lambda _: HANG

    running = sidecar(**settings)

    wait_until(lambda: running.status()["apps"][0]["limited_by"] == reason, f"the reason {reason}")


def test_status_says_that_the_ledger_is_full(kafka, topic, app, sidecar):
    kafka.produce(topic, numbered(15_000, keys=1))
    app.handler = lambda _: HANG

    running = sidecar()

    wait_until(lambda: [each["not_read"] for each in running.status()["partitions"]] == ["ledger_full"], "the reason")


def test_a_commit_that_waits_for_another_members_drain_is_logged(kafka, topic, app, make_app, sidecar):
    kafka.grow_topic(topic, 6)
    app.handler, quick = lambda _: HANG, make_app()
    members = [sidecar(app={"timeout": "10m"}), sidecar(app={"url": quick.url})]
    wait_shared(members, 6)
    kafka.produce(topic, [Record(partition=partition) for partition in range(6)])
    app.wait_open(3)

    sidecar(app={"url": quick.url})

    def has_warned():
        kafka.produce(topic, [Record(partition=each["partition"]) for each in members[1].status()["partitions"]])
        return members[1].log_lines("a commit has had no answer")

    wait_until(has_warned, "the warning", timeout=60)


@pytest.mark.parametrize(("keys", "reason"), [(1, "buffer_full"), (500, "enough_at_hand")])
def test_status_says_why_a_partition_is_not_read(kafka, topic, app, sidecar, keys, reason):
    kafka.produce(topic, [Record(bytes(2 * KIB), b"%d" % (n % keys)) for n in range(500)])
    app.handler = lambda _: HANG

    running = sidecar(buffer={"size": "512KiB"}, drain={"timeout": "100ms"})

    wait_until(lambda: [each["not_read"] for each in running.status()["partitions"]] == [reason], reason)
    assert reason in running.cli("status").stdout
