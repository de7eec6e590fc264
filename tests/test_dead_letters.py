"""What is written to the dead-letter topic, and what happens while it cannot be."""

import gzip
import zlib

import pytest

from harness.app import OK, Answer
from harness.chunks import chunked, noise
from harness.kafka import Record, numbered
from harness.util import MIB, holds_for, unique, wait_until

BROKER_LIMIT = 1_048_588


def original(letter):
    """The record without the headers that a dead letter adds."""
    headers = [(name, value) for name, value in letter.raw_headers if not name.startswith(b"dead-letter-")]
    return letter.key, letter.value, headers


def added(letter):
    names = [name.decode() for name, _ in letter.raw_headers if name.startswith(b"dead-letter-")]
    return {name.removeprefix("dead-letter-"): letter.header(name) for name in names}


def test_a_dead_letter_is_the_original_record_and_the_reason(kafka, topic, group, dead_letter_topic, app, sidecar):
    app.handler = lambda request: Answer(422, body=b"no such customer") if request.offset == 1 else OK
    headers = [("content-encoding", "gzip"), ("tag", b"\0\xff"), ("tag", None), ("empty", b""), (b"\xff", "x")]
    _, record = kafka.produce(topic, [Record(), Record(gzip.compress(b"body"), b"\xfe", headers, timestamp=1234)])
    running = sidecar(dead_letter={"topic": dead_letter_topic})
    kafka.wait_caught_up(group, topic)

    [letter] = kafka.read(dead_letter_topic, binary_header_names=True)
    assert original(letter) == original(record)
    reasons = added(letter)
    detail = reasons.pop("detail")
    assert "422" in detail and "no such customer" in detail
    assert reasons == {
        "reason": "rejected",
        "topic": topic,
        "partition": "0",
        "offset": "1",
        "timestamp": "1234",
        "group": group,
        "attempts": "1",
    }
    assert running.metric("dead_letters_total", reason="rejected") == 1


def test_the_detail_is_cut_to_512_bytes(kafka, topic, dead_letter_topic, app, sidecar):
    app.handler = lambda _: Answer(500, body="é".encode() * 50_000)
    kafka.produce(topic, numbered(1))
    sidecar(dead_letter={"topic": dead_letter_topic}, retry={"attempts": 2})

    [letter] = kafka.wait_records(dead_letter_topic, 1)
    assert 400 < len(dict(letter.raw_headers)[b"dead-letter-detail"]) <= 512
    assert (added(letter)["reason"], added(letter)["attempts"]) == ("attempts_exhausted", "2")


def test_a_rejected_chunked_message_arrives_as_its_chunks(kafka, topic, group, dead_letter_topic, app, sidecar):
    kafka.grow_topic(dead_letter_topic, 4)
    app.handler = lambda _: 413
    running = sidecar(dead_letter={"topic": dead_letter_topic})
    running.cli("produce", "--topic", topic, "--encoding", "none", stdin=noise(20 * MIB))
    kafka.wait_caught_up(group, topic, timeout=60)

    chunks, letters = kafka.read(topic), kafka.read(dead_letter_topic)
    assert len(chunks) > 20
    assert [original(letter) for letter in letters] == [original(chunk) for chunk in chunks]
    assert len({letter.partition for letter in letters}) == 1
    assert all(added(letter) == added(letters[0]) for letter in letters)
    assert added(letters[0])["offset"] == str(chunks[-1].offset)


@pytest.mark.parametrize("fault", ["refused", "missing"])
def test_the_commit_holds_while_the_dead_letter_cannot_be_written(kafka, topic, group, app, sidecar, full, fault):
    letters = unique("dead-letters")
    if fault == "refused":
        kafka.create_topic(letters, config={"max.message.bytes": 100})
    app.handler = lambda request: 422 if request.offset == 1 else OK
    before, rejected, after = kafka.produce(topic, numbered(3))
    running = sidecar(dead_letter={"topic": letters})
    app.wait_delivered([before, after])
    running.wait_log("error", "dead letter was not written")
    kafka.wait_committed(group, topic, {0: 1})
    holds_for(60 if full else 1, lambda: kafka.committed(group, topic) == {0: 1}, "the commit holds")

    if fault == "refused":
        kafka.configure_topic(letters, "max.message.bytes", MIB)
    else:
        kafka.create_topic(letters)
    kafka.wait_caught_up(group, topic, timeout=60)
    assert [original(letter) for letter in kafka.read(letters)] == [original(rejected)]


@pytest.mark.parametrize("form", ["plain", "chunked", "fits-only-in-zstd"])
def test_a_letter_with_no_room_for_its_headers_is_cut_and_replayed_whole(kafka, topic, group, app, sidecar, form):
    letters = kafka.create_topic(config={"compression.type": "uncompressed"})
    app.handler = lambda _: 422
    headers = [("tag", "kept"), ("dead-letter-rest", "the producer's own")]
    if form == "chunked":
        body = noise(2 * (BROKER_LIMIT - 300))
        kafka.produce(topic, chunked(body, 2, "key", headers))
    else:
        body = noise(BROKER_LIMIT - 150) if form == "plain" else noise(1000) * 3000
        kafka.produce(
            topic, [Record(body, "key", headers)], {"compression.type": "none" if form == "plain" else "zstd"}
        )
    running = sidecar(dead_letter={"topic": letters})
    kafka.wait_caught_up(group, topic)

    stored = kafka.read(letters)
    last = stored[-1]
    size, checksum, offsets, its_group = added(last)["rest"].split(" ")
    rest = b"".join(stored[int(offset)].value for offset in offsets.split(","))
    assert (int(size), int(checksum, 16), its_group, added(last)["group"]) == (len(rest), zlib.crc32(rest), group, "")
    assert last.value + rest == kafka.read(topic)[-1].value
    assert stored[0].header("dead-letter-piece") == f"{topic}/0/{added(last)['offset']}"
    assert len(running.cli("dead-letters", "list").stdout.splitlines()) == 1

    app.handler = lambda _: OK
    running.cli("dead-letters", "replay")
    [rejected, replayed] = app.requests
    assert replayed.body == body
    for name in ("kafka-key", "kafka-header-tag", "kafka-header-dead-letter-rest", "idempotency-key"):
        assert replayed.header(name) == rejected.header(name) is not None


def test_a_record_whose_headers_are_too_large_for_a_letter_is_held_and_leaves_no_pieces(
    kafka, topic, group, dead_letter_topic, app, sidecar
):
    app.handler = lambda _: 422
    [record] = kafka.produce(topic, [Record(noise(5000), headers=[("large", noise(BROKER_LIMIT - 5100))])])
    running = sidecar(dead_letter={"topic": dead_letter_topic})
    running.wait_log("dead_letter.topic", "too large")

    assert (kafka.lag(group, topic), kafka.end_offsets(dead_letter_topic)) == (1, {0: 0})
    kafka.configure_topic(dead_letter_topic, "max.message.bytes", 2 * MIB)
    kafka.wait_caught_up(group, topic)
    assert [original(letter) for letter in kafka.read(dead_letter_topic)] == [original(record)]


def test_skip_discard_settles_a_record_whose_dead_letter_cannot_be_written(kafka, topic, group, app, sidecar):
    letters = kafka.create_topic(config={"max.message.bytes": 100})
    app.handler = lambda _: 422
    [record] = kafka.produce(topic, numbered(1))
    running = sidecar(dead_letter={"topic": letters})
    wait_until(lambda: running.metric("dead_letter_failures_total") >= 1, "a failed write")

    running.cli("skip", *record.coordinates, "--discard")
    kafka.wait_caught_up(group, topic)
    assert running.metric("records_settled_total", outcome="skipped") == 1
    assert kafka.read(letters) == []


def test_a_missing_dead_letter_topic_is_reported_at_the_start(kafka, topic, app, sidecar):
    missing = unique("missing")
    running = sidecar(dead_letter={"topic": missing})
    running.wait_log("error", missing)

    records = kafka.produce(topic, numbered(1))
    assert len(app.wait_delivered(records)) == 1


@pytest.mark.parametrize("subscription", ["orders.dead", "^orders.*"])
def test_a_dead_letter_topic_that_would_be_consumed_is_refused(sidecar, subscription):
    refused = sidecar(start=False, kafka={"topics": [subscription]}, dead_letter={"topic": "orders.dead"})

    assert "dead_letter.topic" in refused.cli("run", expect=2).stderr


def test_rejected_large_records_take_only_one_record_more_memory_than_accepted_ones(kafka, app, sidecar):
    size = 40 * MIB
    topic, letters = (kafka.create_topic(config={"max.message.bytes": size + MIB}) for _ in range(2))
    body = noise(size)
    kafka.produce(topic, [Record(body) for _ in range(8)])

    def peak_when_answered(answer):
        app.handler = lambda _: answer
        group = unique("group")
        running = sidecar(kafka={"topics": [topic], "group": group}, dead_letter={"topic": letters})
        kafka.wait_caught_up(group, topic, timeout=75)
        peak = running.peak_rss()
        running.stop()
        return peak

    # A slow success lets reading run as far ahead as it may; quick rejections let dead letters pile up.
    accepted, rejected = peak_when_answered(Answer(delay=0.2)), peak_when_answered(Answer(422))

    assert kafka.end_offsets(letters) == {0: 8}
    assert rejected < accepted + size + 24 * MIB, f"{rejected // MIB} MiB against {accepted // MIB} MiB"
    kafka.delete_topic(topic)
    kafka.delete_topic(letters)
