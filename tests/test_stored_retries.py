"""A message's attempts and its next try outlive a restart and a rebalance."""

import re
import time

from harness.app import HANG, OK, Answer
from harness.group import wait_shared
from harness.kafka import Record, numbered
from harness.util import holds_for, wait_until

# A static member takes its partitions back without waiting for the dead one's session to end.
STATIC = {"properties": {"group.instance.id": "pod-0"}}


def wait_version(kafka, group, topic, version, partitions=1):
    def versions():
        return [commit.metadata[:3] for commit in kafka.commits(group, topic).values()]

    wait_until(lambda: versions() == [version] * partitions, lambda: f"{version} in place of {versions()}")


def oldest(running):
    return [(each["oldest"] or {}) for each in running.status()["partitions"]]


def seconds_to_next_try(metadata):
    """Reads the first retry of a ledger by the manual."""
    date, retries = metadata.split(":")[4:6]
    digits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_"
    bits, numbers = "".join(f"{digits.index(digit):06b}" for digit in retries), []
    while zeros := re.match("0*1", bits):
        numbers.append(int(bits[: 2 * zeros.end() - 1], 2) - 1)
        bits = bits[2 * zeros.end() - 1 :]
    assert numbers[:3] == [0, 1, 1]
    return int(date) + numbers[3] - time.time()


def test_a_retry_that_is_due_in_an_hour_still_is_after_a_crash_and_a_rebalance(kafka, topic, group, app, sidecar):
    kafka.grow_topic(topic, 2)
    kafka.produce(topic, [Record(key="bad", partition=partition) for partition in (0, 1)])
    app.handler = lambda request: 500 if request.key == b"bad" else OK
    # With its jitter, the backoff is between one hour and two.
    first = sidecar(kafka=STATIC, retry={"backoff": "2h", "max_backoff": "2h"})
    wait_version(kafka, group, topic, "or2", 2)
    due = {p: time.time() + seconds_to_next_try(each.metadata) for p, each in kafka.commits(group, topic).items()}
    assert min(due.values()) > time.time() + 3500

    first.kill()
    first.start()
    second = sidecar(retry={"backoff": "2h", "max_backoff": "2h"})
    wait_shared([first, second], 2)
    later = kafka.produce(topic, numbered(1, partition=0) + numbered(1, partition=1))
    app.wait_delivered(later)

    for member in (first, second):
        assert [(each["state"], each["attempts"]) for each in oldest(member)] == [("backoff", 1)]
        member.stop()
    assert len(app.requests) == 4
    for partition, commit in kafka.commits(group, topic).items():
        assert abs(time.time() + seconds_to_next_try(commit.metadata) - due[partition]) < 1


def test_restarts_do_not_keep_a_bad_record_from_being_given_up(kafka, topic, group, dead_letter_topic, app, sidecar):
    kafka.produce(topic, numbered(1))
    app.handler = lambda _: HANG
    running = sidecar(
        start=False,
        dead_letter={"topic": dead_letter_topic},
        retry={"attempts": 3, "backoff": "1s", "max_backoff": "1s"},
    )

    for attempt in (1, 2, 3):
        running.start()
        [request] = app.wait_open(1)
        running.cli("pause")
        app.release(request, 500)
        wait_until(lambda: running.metric("requests_total", **{"class": "failed"}) == 1, "the answer")
        if attempt == 3:
            kafka.wait_caught_up(group, topic)
        running.stop()

    assert [request.attempt for request in app.requests] == [1, 2, 3]
    assert [letter.header("dead-letter-attempts") for letter in kafka.read(dead_letter_topic)] == ["3"]


def test_retry_after_outlives_a_restart(kafka, topic, group, app, sidecar):
    kafka.produce(topic, numbered(1))
    app.handler = lambda _: Answer(429, {"retry-after": "200"})
    running = sidecar()
    wait_version(kafka, group, topic, "or2")

    running.stop()
    running.start()

    wait_until(lambda: [each.get("state") for each in oldest(running)] == ["backoff"], "the backoff")
    holds_for(0.5, lambda: len(app.requests) == 1, "it is not sent")


def test_the_ledger_is_or1_again_once_no_message_is_being_retried(kafka, topic, group, app, sidecar):
    kafka.produce(topic, numbered(3))
    failing = {1}
    app.handler = lambda request: HANG if request.offset == 0 else 500 if request.offset in failing else OK
    sidecar(app={"timeout": "1h"}, retry={"backoff": "50ms", "max_backoff": "50ms"})
    wait_version(kafka, group, topic, "or2")

    failing.clear()

    wait_version(kafka, group, topic, "or1")
    assert kafka.committed(group, topic) == {0: 0}
