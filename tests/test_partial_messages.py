"""Messages that never get their last chunk take no more memory than `buffer.size` allows."""

import pytest

from harness.chunks import assert_bodies, chunked, noise
from harness.kafka import Record, numbered
from harness.util import KIB, MIB, holds_for, wait_until

FLOOD = 100_000
# The default `buffer.size` of 16 MiB, at 2 KiB a message and 256 bytes a chunk.
ROOM = range(7_000, 7_500)


def first_chunks(count):
    return [chunked(b"ab", 2)[0] for _ in range(count)]


def test_past_the_limit_the_oldest_partial_messages_are_incomplete(kafka, topic, dead_letter_topic, app, sidecar):
    *_, behind = kafka.produce(topic, [*first_chunks(FLOOD), Record(b"behind")])

    running = sidecar(dead_letter={"topic": dead_letter_topic})
    app.wait_delivered([behind], timeout=120)

    def all_accounted_for():
        metrics = running.metrics()
        return metrics.total("partial_messages") + metrics.total("dead_letters_total") == FLOOD

    wait_until(all_accounted_for, "the last dead letters")
    assert running.peak_rss() < 100 * MIB
    waiting = int(running.metric("partial_messages"))
    assert waiting in ROOM
    letters = kafka.read(dead_letter_topic)
    assert sorted(int(letter.header("dead-letter-offset")) for letter in letters) == list(range(FLOOD - waiting))
    assert {letter.header("dead-letter-reason") for letter in letters} == {"incomplete"}


def test_a_message_whose_chunks_keep_coming_outlasts_younger_silent_ones(kafka, topic, dead_letter_topic, app, sidecar):
    body = noise(8 * KIB)
    records = kafka.produce(topic, [each for chunk in chunked(body, 8) for each in (*first_chunks(1000), chunk)])

    # However small the buffer, there are 4 MiB for partial messages: room for 1,000, but not for 8,000.
    running = sidecar(dead_letter={"topic": dead_letter_topic}, buffer={"size": "64KiB"})
    app.wait_delivered(records[-1:], timeout=60)

    assert_bodies(app, [body])
    wait_until(lambda: running.metric("dead_letters_total", reason="incomplete") > 3000, "the silent ones to go")


def test_without_a_dead_letter_topic_the_partition_waits_and_the_others_go_on(kafka, topic, group, app, sidecar):
    kafka.grow_topic(topic, 2)
    kafka.produce(topic, [*first_chunks(FLOOD), Record(b"behind", partition=0)])
    running = sidecar()
    running.wait_log("buffer.size", timeout=60)

    others = kafka.produce(topic, numbered(100, partition=1))
    kafka.wait_committed(group, topic, {1: len(others)})

    holds_for(1, lambda: int(running.metric("partial_messages")) in ROOM, "no more partial messages are read")
    app.assert_once_in_order(others)
    assert kafka.committed(group, topic).get(0, 0) == 0
    assert running.peak_rss() < 100 * MIB


@pytest.mark.parametrize("order", [(0, 1), (1, 0)], ids=["first-chunks-first", "last-chunks-first"])
def test_only_the_messages_past_the_limit_are_given_up(kafka, topic, group, dead_letter_topic, app, sidecar, order):
    messages = [chunked(b"ab", 2) for _ in range(2000)]
    kafka.produce(topic, [chunks[index] for index in order for chunks in messages])

    # Room for a little over 1,790.
    sidecar(dead_letter={"topic": dead_letter_topic}, buffer={"size": "4MiB"})

    kafka.wait_caught_up(group, topic, timeout=60)
    assert 1790 <= len(app.successes) < 2000
    assert len(kafka.read(dead_letter_topic)) == 2 * (2000 - len(app.successes))
