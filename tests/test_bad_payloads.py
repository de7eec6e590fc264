"""A message that cannot be joined or decoded becomes a dead letter at once; the app sees none of it."""

import pytest

from harness.chunks import COMPRESS, assert_bodies, chunked, dead_letter_reasons, encoded, noise, prose
from harness.kafka import Record
from harness.util import KIB, MIB, holds_for


@pytest.fixture
def assert_dead_letters(kafka, topic, group, dead_letter_topic, app, sidecar):
    """Sends the messages, each a list of records, and then a good one. Returns the sidecar."""

    def check(messages, reason, **payload):
        records = kafka.produce(topic, [record for message in messages for record in message])
        kafka.produce(topic, [Record(b"good")])
        # With these waits, one retry or one timeout would outlast the test.
        slow = {"backoff": "5m", "max_backoff": "5m"}
        running = sidecar(dead_letter={"topic": dead_letter_topic}, retry=slow, payload=payload)
        kafka.wait_caught_up(group, topic)

        assert [request.body for request in app.requests] == [b"good"]
        letters = kafka.read(dead_letter_topic)
        assert sorted(letter.value for letter in letters) == sorted(record.value for record in records)
        assert {letter.header("dead-letter-reason") for letter in letters} == {reason}
        assert all(letter.header("dead-letter-detail") for letter in letters)
        running.wait_metric("dead_letters_total", len(messages), reason=reason)
        assert running.peak_rss() < 96 * MIB
        return running

    return check


def test_a_wrong_checksum_or_total_size_is_undecodable(assert_dead_letters):
    damaged = chunked(noise(3 * KIB), 3)
    damaged[1].value = noise(KIB)
    wrong_size = chunked(noise(3 * KIB), 3, total_size=str(3 * KIB + 1))

    assert_dead_letters([damaged, wrong_size], "undecodable").wait_metric("decode_failures_total", 2)


def test_a_cut_stream_is_undecodable_in_every_codec(assert_dead_letters):
    cuts = []
    for encoding in COMPRESS:
        whole = encoded(prose(600 * KIB), encoding)
        cuts.append([Record(whole.value[:-1], headers=whole.headers)])
        cuts.append(chunked(whole.value[: len(whole.value) // 2], 2, headers=whole.headers))

    assert_dead_letters(cuts, "undecodable").wait_metric("decode_failures_total", len(cuts))


def test_a_value_that_is_not_in_its_codec_is_undecodable(assert_dead_letters):
    plain = [[Record(b'{"not": "compressed"}', headers=[("content-encoding", name)])] for name in COMPRESS]

    assert_dead_letters(plain, "undecodable")


def test_a_wrong_uncompressed_size_is_undecodable(assert_dead_letters):
    records = [
        [Record(compress(prose(KIB)), headers=[("content-encoding", name), ("uncompressed-size", str(KIB + 1))])]
        for name, compress in COMPRESS.items()
    ]

    assert_dead_letters(records, "undecodable")


def test_unreadable_chunk_headers_are_undecodable(assert_dead_letters):
    def first_chunk(**overrides):
        return chunked(noise(KIB), 2, **overrides)[:1]

    def with_count(text):
        return [Record(noise(9), headers=[("chunk-message-id", text), ("chunk-index", "0"), ("chunk-count", text)])]

    counts = [with_count(text) for text in ("two", "-1", "0", "")]
    assert_dead_letters([first_chunk(message_id=None), first_chunk(crc32="not hex"), *counts], "undecodable")


def test_a_value_that_expands_past_the_limit_is_too_large(assert_dead_letters):
    sixteen_mebibytes = bytes(16 * MIB)
    # Frames and members may follow one another, so 64 of them expand to 1 GiB.
    gibibyte = Record(COMPRESS["zstd"](sixteen_mebibytes) * 64, headers=[("content-encoding", "zstd")])
    others = [[encoded(sixteen_mebibytes, encoding)] for encoding in COMPRESS]

    assert_dead_letters([[gibibyte], *others], "too_large", max_size="8MiB")


def test_chunks_that_join_past_the_limit_are_too_large(assert_dead_letters):
    undeclared = chunked(noise(MIB + 1), 4, total_size=None)

    assert_dead_letters([undeclared], "too_large", max_size="1MiB")


def test_a_huge_declared_count_or_size_is_too_large_without_waiting_for_the_rest(assert_dead_letters):
    count = Record(b"count", headers=[("chunk-message-id", "a"), ("chunk-index", "0"), ("chunk-count", str(2**31))])
    total = chunked(noise(KIB), 2, total_size=str(2**40))[0]
    output = Record(b"\x10x", headers=[("content-encoding", "lz4-block"), ("uncompressed-size", str(2**40))])

    assert_dead_letters([[count], [total], [output]], "too_large")


def test_a_message_of_exactly_the_limit_is_delivered(kafka, topic, group, dead_letter_topic, app, sidecar):
    body = prose(MIB)
    kafka.produce(topic, [encoded(body, "zstd"), *chunked(body, 4)])

    sidecar(payload={"max_size": "1MiB"}, dead_letter={"topic": dead_letter_topic})
    kafka.wait_caught_up(group, topic)

    assert_bodies(app, [body, body])
    assert dead_letter_reasons(kafka, dead_letter_topic) == []


def test_without_a_dead_letter_topic_an_undecodable_message_holds_its_key(kafka, topic, group, app, sidecar):
    bad = chunked(noise(KIB), 2, "held", crc32="00000000")
    *_, other = kafka.produce(topic, [*bad, Record(b"behind", "held"), Record(b"other", "free")])

    running = sidecar()
    app.wait_delivered([other])
    running.wait_log(topic, "held", "checksum")

    holds_for(0.5, lambda: kafka.committed(group, topic).get(0, 0) == 0, "the commit holds")
    assert [request.body for request in app.requests] == [b"other"]
