"""Chunks that repeat, swap or interleave still make each message once."""

from dataclasses import replace

import pytest

from harness.app import HANG, OK
from harness.chunks import assert_bodies, chunked, interleaved, noise, own_headers
from harness.kafka import Record
from harness.util import KIB, holds_for


@pytest.mark.parametrize(
    "indexes", [(0, 0, 1, 2), (0, 1, 0, 2), (0, 2, 1), (2, 1, 0), (0, 1, 2, 1), (0, 1, 2, 0, 1, 2)], ids=str
)
def test_repeated_and_swapped_chunks_make_one_body(kafka, topic, group, dead_letter_topic, app, sidecar, indexes):
    body = noise(3 * KIB)
    chunks = chunked(body, 3, "key")
    kafka.produce(topic, [replace(chunks[index]) for index in indexes])

    running = sidecar(dead_letter={"topic": dead_letter_topic})
    kafka.wait_caught_up(group, topic)

    assert_bodies(app, [body])
    assert kafka.read(dead_letter_topic) == []
    running.wait_metric("records_settled_total", 3, outcome="delivered")
    running.wait_metric("records_settled_total", len(indexes) - 3, outcome="repeated_chunk")
    running.wait_metric("partial_messages", 0)


def test_a_chunk_repeated_after_its_message_settled_is_released(kafka, topic, group, dead_letter_topic, app, sidecar):
    body = noise(3 * KIB)
    chunks = kafka.produce(topic, chunked(body, 3, "key"))
    sidecar(dead_letter={"topic": dead_letter_topic})
    kafka.wait_caught_up(group, topic)

    kafka.produce(topic, [chunks[2], chunks[0]])
    kafka.wait_caught_up(group, topic)

    assert_bodies(app, [body])
    assert kafka.read(dead_letter_topic) == []


@pytest.mark.parametrize("fate", ["rejected", "skipped", "discarded"])
def test_a_message_that_was_given_up_is_delivered_when_its_chunks_come_again(
    kafka, topic, group, dead_letter_topic, app, sidecar, fate
):
    body = noise(3 * KIB)
    app.handler = lambda _: 422 if fate == "rejected" else 500
    chunks = kafka.produce(topic, chunked(body, 3, "key"))
    running = sidecar(dead_letter={"topic": dead_letter_topic}, retry={"backoff": "1h", "max_backoff": "1h"})
    if fate != "rejected":
        running.wait_metric("requests_total", 1, **{"class": "failed"})
        running.cli("skip", *chunks[-1].coordinates, *(["--discard"] if fate == "discarded" else []))
    kafka.wait_caught_up(group, topic)
    app.handler = lambda _: OK

    copies = kafka.produce(topic, chunks if fate == "discarded" else kafka.read(dead_letter_topic))
    kafka.wait_caught_up(group, topic)
    assert_bodies(app, [body])

    # Now that it is delivered, its chunks are repeats.
    kafka.produce(topic, copies)
    kafka.wait_caught_up(group, topic)
    assert_bodies(app, [body])
    running.wait_metric("records_settled_total", 3, outcome="repeated_chunk")


def test_a_message_has_the_headers_of_chunk_0_and_the_place_of_its_last_chunk(kafka, topic, group, app, sidecar):
    body = noise(3 * KIB)
    first, second, third = chunked(body, 3, "key", [("content-type", "image/png"), ("tenant", "a")])
    second.headers = [*second.headers, ("tenant", "b")]
    second.timestamp = 1_700_000_000_000
    kafka.produce(topic, [first, third, Record(b"between", "key"), second, Record(b"after", "key")])

    sidecar()
    kafka.wait_caught_up(group, topic)

    assert [request.body for request in app.requests] == [b"between", body, b"after"]
    message = app.requests[1]
    assert (message.key, message.offset) == (b"key", second.offset)
    assert message.header("kafka-timestamp") == str(second.timestamp)
    assert message.header("content-type") == "image/png"
    assert [header for header in own_headers(message.headers) if header[0] != "content-type"] == [("tenant", "a")]


def test_the_size_and_checksum_are_optional(kafka, topic, group, app, sidecar):
    bodies = [noise(KIB), noise(KIB)]
    kafka.produce(topic, chunked(bodies[0], 2, total_size=None, crc32=None) + chunked(bodies[1], 1))

    sidecar()
    kafka.wait_caught_up(group, topic)

    assert_bodies(app, bodies)


def test_a_settled_messages_tail_is_skipped_after_a_restart(kafka, topic, group, dead_letter_topic, app, sidecar):
    a, b = noise(2 * KIB), noise(2 * KIB)
    _, b0, _, _ = kafka.produce(topic, interleaved([chunked(a, 2, "a"), chunked(b, 2, "b")]))
    app.handler = lambda request: HANG if request.key == b"b" else OK
    running = sidecar(
        kafka={"properties": {"group.instance.id": "only"}},
        dead_letter={"topic": dead_letter_topic},
        payload={"chunks": {"timeout": "500ms"}},
    )
    app.wait_requests(2)
    kafka.wait_committed(group, topic, {0: b0.offset})

    running.kill()
    app.handler = lambda _: OK
    running.start()
    kafka.wait_caught_up(group, topic)

    assert_bodies(app, [a, b])
    assert kafka.read(dead_letter_topic) == []


def test_a_partial_message_moves_to_the_partitions_next_owner(kafka, topic, group, dead_letter_topic, app, sidecar):
    body = noise(3 * KIB)
    *head, last = chunked(body, 3, "large")
    kafka.produce(topic, [*head, Record(b"small", "small")])
    leaving = sidecar(dead_letter={"topic": dead_letter_topic})
    app.wait_delivered(1)
    leaving.wait_metric("partial_messages", 1)

    leaving.stop()
    assert kafka.committed(group, topic) == {0: head[0].offset}
    sidecar(dead_letter={"topic": dead_letter_topic}).wait_metric("partial_messages", 1)
    holds_for(0.3, lambda: len(app.requests) == 1, "no part of the message is delivered")
    kafka.produce(topic, [last])
    kafka.wait_caught_up(group, topic)

    assert_bodies(app, [b"small", body])
    assert kafka.read(dead_letter_topic) == []


@pytest.mark.parametrize(("policy", "warned"), [("compact", True), ("delete", False)])
def test_a_compacted_topic_brings_one_warning(kafka, group, app, sidecar, policy, warned):
    topic = kafka.create_topic(config={"cleanup.policy": policy})
    kafka.produce(topic, chunked(noise(KIB), 2, "a") + chunked(noise(KIB), 2, "b"))

    running = sidecar(kafka={"topics": [topic]})
    kafka.wait_caught_up(group, topic)

    if warned:
        running.wait_log("warn", "compact", topic)
    holds_for(0.5, lambda: len(running.log_lines("compact")) == warned, "the number of warnings")
    assert len(app.successes) == 2
