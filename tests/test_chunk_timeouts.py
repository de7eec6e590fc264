"""A message that can never be whole is given up after `payload.chunks.timeout`, and no other is."""

from harness.chunks import assert_bodies, chunked, dead_letter_reasons, noise
from harness.kafka import Record, numbered
from harness.util import KIB, holds_for, wait_until

TIMEOUT = 1
PAYLOAD = {"chunks": {"timeout": f"{TIMEOUT}s"}}
# The log's end, on which a timeout depends, is looked at every 2 s.
WELL_PAST_THE_TIMEOUT = TIMEOUT + 3


def reset_into_a_message(kafka, topic, group):
    _, *tail = kafka.produce(topic, chunked(noise(3 * KIB), 3, "key"))
    kafka.produce(topic, [Record(b"next", "key")])
    kafka.commit(group, topic, 0, tail[0].offset)
    return tail


def test_chunks_behind_a_reset_settle_as_orphans(kafka, topic, group, app, sidecar):
    tail = reset_into_a_message(kafka, topic, group)

    running = sidecar(payload=PAYLOAD)
    kafka.wait_caught_up(group, topic)

    assert_bodies(app, [b"next"])
    running.wait_metric("records_settled_total", len(tail), outcome="orphan")
    assert running.log_lines("orphan", topic)


def test_orphans_go_to_the_dead_letter_topic_if_there_is_one(kafka, topic, group, dead_letter_topic, app, sidecar):
    tail = reset_into_a_message(kafka, topic, group)

    sidecar(payload=PAYLOAD, dead_letter={"topic": dead_letter_topic})
    kafka.wait_caught_up(group, topic)

    assert_bodies(app, [b"next"])
    letters = [(letter.value, letter.header("dead-letter-reason")) for letter in kafka.read(dead_letter_topic)]
    assert letters == [(chunk.value, "orphan") for chunk in tail]


def test_an_abandoned_message_on_a_busy_partition_is_incomplete(kafka, topic, group, dead_letter_topic, app, sidecar):
    running = sidecar(payload=PAYLOAD, dead_letter={"topic": dead_letter_topic})
    running.wait_assigned()
    producer, others = kafka.producer(), []
    sent = kafka.send(producer, topic, chunked(noise(3 * KIB), 3, "abandoned")[:2])

    def keep_busy_until_the_commit_moves():
        others.extend(kafka.send(producer, topic, numbered(20, start=len(others))))
        return kafka.committed(group, topic).get(0, 0) > sent[0].offset

    wait_until(keep_busy_until_the_commit_moves, "the commit to move")

    letters = kafka.read(dead_letter_topic)
    assert [letter.value for letter in letters] == [chunk.value for chunk in sent]
    assert {letter.header("dead-letter-reason") for letter in letters} == {"incomplete"}
    kafka.wait_caught_up(group, topic)
    app.assert_once_in_order(others)
    running.wait_metric("dead_letters_total", 1, reason="incomplete")
    running.wait_metric("partial_messages", 0)


def test_without_a_dead_letter_topic_an_incomplete_message_holds_the_commit(kafka, topic, group, app, sidecar):
    sent = kafka.produce(topic, chunked(noise(3 * KIB), 3, "abandoned")[:2])
    others = kafka.produce(topic, numbered(10))

    running = sidecar(payload=PAYLOAD)
    running.wait_log(topic, "held", "2 of 3 chunks")

    app.wait_delivered(others)
    holds_for(0.5, lambda: kafka.committed(group, topic).get(0, 0) == sent[0].offset, "the commit holds")
    app.assert_once_in_order(others)


def test_each_chunk_starts_the_timeout_anew(kafka, topic, group, dead_letter_topic, app, sidecar):
    running = sidecar(payload={"chunks": {"timeout": "3s"}}, dead_letter={"topic": dead_letter_topic})
    running.wait_assigned()
    body, producer = noise(12 * KIB), kafka.producer()
    *head, last = chunked(body, 12, "slow")

    for chunk in head:
        kafka.send(producer, topic, [chunk])
        holds_for(0.5, lambda: running.metric("dead_letters_total") == 0, "the message is not given up")
    kafka.send(producer, topic, [last])
    kafka.wait_caught_up(group, topic)

    assert_bodies(app, [body])


def test_an_outage_does_not_age_a_message_whose_end_is_in_the_log(kafka, topic, group, dead_letter_topic, app, sidecar):
    running = sidecar(payload=PAYLOAD, dead_letter={"topic": dead_letter_topic}, buffer={"size": "1MiB"})
    running.wait_assigned()
    app.stop()
    body, backlog = noise(2 * KIB), [noise(64 * KIB) for _ in range(128)]
    first, last = chunked(body, 2, "split")

    # The backlog fills the buffer, so reading stops between the two chunks.
    kafka.produce(topic, [first, *map(Record, backlog), last])
    running.wait_metric("app_available", 0)
    holds_for(WELL_PAST_THE_TIMEOUT, lambda: running.metric("partial_messages") == 1, "the message waits")
    app.start()
    kafka.wait_caught_up(group, topic)

    assert_bodies(app, [body, *backlog])
    assert dead_letter_reasons(kafka, dead_letter_topic) == []


def test_the_late_tail_of_a_held_message_that_is_too_large_is_kept(kafka, group, topic, app, sidecar):
    body = noise(30_000)
    head, *tail = chunked(body, 3)
    kafka.produce(topic, [head])
    running = sidecar(payload={"max_size": "20KiB", "chunks": {"timeout": "200ms"}})
    running.wait_log("is held", "too_large")
    kafka.produce(topic, tail)
    running.wait_metric("partial_messages", 0)
    running.stop()
    running.configure({"payload": {"max_size": "1MiB"}}).start()
    kafka.wait_caught_up(group, topic)
    assert [request.body for request in app.successes] == [body]
