"""What a request of `app.format: json` holds, and how records are gathered into batches."""

import base64
import json
import os
import random
import time
import zlib

import pytest

from harness.app import Answer
from harness.batches import Batches, batching
from harness.kafka import Record, numbered
from harness.util import KIB, MIB


@pytest.fixture
def deliver(kafka, topic, app, sidecar):
    """Returns the entry of each record."""

    def run(records, **settings):
        batches = Batches(app)
        kafka.produce(topic, records)
        sidecar(app=batching() | settings)
        return batches.wait_done(len(records))

    return run


def value_of(entry):
    return {name: value for name, value in entry.fields.items() if name.startswith("value")}


def encoded(data):
    return {"value_base64": base64.b64encode(data).decode()}


def test_a_batch_has_the_documented_shape(topic, app, deliver):
    deliver([Record('{"any":"JSON"}', "k", [("Tenant_ID", "b"), ("Tenant_ID", "c")], timestamp=1_767_225_600_000)])

    [request] = app.requests
    assert (request.method, request.header("content-type")) == ("POST", "application/json")
    record = {
        "id": f"{topic}/0/0/1767225600000",
        "topic": topic,
        "partition": 0,
        "offset": 0,
        "timestamp": 1_767_225_600_000,
        "attempt": 1,
        "key": "k",
        "headers": [{"name": "Tenant_ID", "value": "b"}, {"name": "Tenant_ID", "value": "c"}],
        "value": {"any": "JSON"},
    }
    assert request.json() == {"records": [record]}


def test_a_json_value_is_embedded_untouched(app, deliver):
    values = [b'{ "b":1.10,\n"a":12345678901234567890123, "a":"\\u00e9" }', b"[]", b'"\xc3\xa9"', b"-0.5e+3", b"null"]
    entries = deliver([Record(value) for value in values])

    assert [value_of(entry) for entry in entries] == [{"value": json.loads(value)} for value in values]
    assert any(values[0] in request.body for request in app.requests)


def test_a_value_that_is_not_exactly_one_json_text_is_base64(deliver):
    broken = [b"", b" ", b"tea", b'{"a":', b"{} {}", b'1,"offset":9', b"1}]}", b"[1,]", b"01", b"NaN", b'{"a":1]']
    bad_strings = [b'"\xff"', b'"a\nb"', b'"\\x"', b'"\\u12"', b"\xef\xbb\xbf{}", b"{}\x00"]
    values = [*broken, *bad_strings, b"[" * 100_000]

    assert [value_of(entry) for entry in deliver([Record(value) for value in values])] == list(map(encoded, values))


def test_a_value_too_large_to_check_in_memory_is_checked_as_strictly(deliver):
    text = "é😀".encode() * (MIB // 4)
    valid, *broken = values = [b'"%b"' % text, b'"%b\xff"' % text, b'"%b' % text, b'"%b" 1' % text]
    entries = deliver([Record(zlib.compress(value), headers=[("content-encoding", "zlib")]) for value in values])

    expected = [{"value": json.loads(valid)}, *map(encoded, broken)]
    assert [value_of(entry) == fields for entry, fields in zip(entries, expected, strict=True)] == [True] * 4


def test_only_a_json_content_type_is_embedded(deliver):
    embedded = ["application/json", "Application/JSON; charset=utf-8", "application/problem+json"]
    opaque = ["text/plain", "application/json-seq"]
    records = [Record(b"12", headers=[("content-type", kind)]) for kind in embedded + opaque]
    entries = deliver([*records, Record(b"12")], content_type="application/octet-stream")

    assert [value_of(entry) for entry in entries] == [{"value": 12}] * 3 + [encoded(b"12")] * 3


def test_a_tombstone_differs_from_an_empty_value_and_from_null(deliver):
    entries = deliver([Record(None, "k"), Record(b"", "k"), Record(b"null", "k")])

    assert [value_of(entry) for entry in entries] == [{}, {"value_base64": ""}, {"value": None}]


def test_any_bytes_in_keys_and_headers_can_be_recovered(deliver):
    odd = [b"\x00\x01\x86", b"\xff\xfe", b" padded ", b'"\\\r\n\x00\x1f', "zoë😀".encode(), b"", None]
    records = [Record(key=data, headers=[(b'a b:"C"\n', data), (b"\xff", b"v")], partition=0) for data in odd]
    entries = deliver(records)

    assert [(entry.key, entry.headers) for entry in entries] == [(r.key, r.raw_headers) for r in records]
    assert ["key_base64" in entry.fields for entry in entries] == [True, True, False, False, False, False, False]


def test_several_batches_are_in_flight_and_each_key_stays_in_order(kafka, topic, group, app, sidecar):
    kafka.grow_topic(topic, 3)
    choose = random.Random(1)
    records = kafka.produce(topic, [Record(key=b"%d" % choose.randrange(400)) for _ in range(4000)])
    batches = Batches(app, lambda _: Answer(delay=choose.uniform(0.005, 0.05)))
    sidecar(app=batching(max_records=25))
    kafka.wait_caught_up(group, topic)

    batches.assert_once_in_order(records)
    assert app.most_open >= 4
    assert max(len(batch.entries) for batch in batches.sent) == 25


def test_the_backlog_of_one_key_travels_in_full_batches_one_at_a_time(kafka, topic, group, app, sidecar):
    records = kafka.produce(topic, numbered(1000, keys=1))
    batches = Batches(app, lambda _: Answer(delay=0.02))
    sidecar(app=batching())
    kafka.wait_caught_up(group, topic)

    batches.assert_once_in_order(records)
    assert app.most_open == 1
    assert max(len(batch.entries) for batch in batches.sent) == 100


def test_without_linger_a_record_does_not_wait_for_company(kafka, topic, app, sidecar):
    batches = Batches(app, lambda _: Answer(hang=True))
    sidecar(app=batching())
    for count, record in enumerate(numbered(3), 1):
        kafka.produce(topic, [record])
        app.wait_open(count)

    assert [len(batch.entries) for batch in batches.sent] == [1, 1, 1]


def test_linger_gathers_records_that_come_apart(kafka, topic, app, sidecar):
    batches = Batches(app)
    running = sidecar(app=batching(linger="2s"))
    running.wait_assigned()
    producer, began = kafka.producer(), time.monotonic()
    for count, record in enumerate(numbered(3), 1):
        kafka.send(producer, topic, [record])
        if count == 1:
            running.wait_metric("pending_records", 1)
    batches.wait_done(3)

    [batch] = batches.sent
    assert batch.request.received_at - began >= 2


def test_a_full_batch_does_not_linger(kafka, topic, app, sidecar):
    batches = Batches(app)
    kafka.produce(topic, numbered(25))
    sidecar(app=batching(max_records=10, linger="10m"))
    batches.wait_done(20)

    assert [len(batch.entries) for batch in batches.sent] == [10, 10]


def test_max_size_bounds_a_batch_and_a_larger_message_goes_alone(kafka, topic, group, app, sidecar):
    def text(size):
        return json.dumps("x" * size).encode()

    plain = [Record(text(10 * KIB), "k") for _ in range(20)]
    opaque = [Record(os.urandom(10 * KIB), "k") for _ in range(20)]
    compressed = [Record(zlib.compress(text(10 * KIB)), "k", [("content-encoding", "zlib")]) for _ in range(20)]
    large = Record(text(100 * KIB), "k")
    records = kafka.produce(topic, [*plain, large, *opaque, *compressed])
    batches = Batches(app)
    sidecar(app=batching(max_size="64KiB", linger="100ms"))
    kafka.wait_caught_up(group, topic)

    batches.assert_once_in_order(records)
    oversized = [batch for batch in batches.sent if batch.request.size > 64 * KIB]
    assert [[entry.offset for entry in batch.entries] for batch in oversized] == [[large.offset]]
    assert max(len(batch.entries) for batch in batches.sent) >= 4


def test_compressed_and_chunked_messages_are_whole_in_a_batch(kafka, topic, group, app, sidecar):
    compressed, chunked = {"text": "tea " * 5000}, {"noise": os.urandom(MIB + MIB // 2).hex()}
    batches = Batches(app)
    running = sidecar(start=False, app=batching(max_size="8MiB", linger="300ms"))
    kafka.produce(topic, [Record("1", "k")])
    for value in compressed, chunked:
        running.cli("produce", "--topic", topic, "--key", "k", "--header", "a=b", stdin=json.dumps(value))
    [last] = kafka.produce(topic, [Record("2", "k")])
    running.start()
    kafka.wait_caught_up(group, topic)

    assert last.offset > 3, "the message was not split"
    assert [(entry.offset, entry.fields["value"], entry.headers) for entry in batches.entries] == [
        (0, 1, []),
        (1, compressed, [(b"a", b"b")]),
        (last.offset - 1, chunked, [(b"a", b"b")]),
        (last.offset, 2, []),
    ]


@pytest.mark.parametrize("is_json", [True, False], ids=["json", "bytes"])
def test_a_huge_message_goes_alone_in_bounded_memory(is_json, full, kafka, topic, make_app, sidecar):
    size = (512 if full else 48) * MIB
    text = os.urandom(KIB // 2).hex().encode() * (size // KIB)
    value = b'"%b"' % text if is_json else text
    app = make_app(keep_bodies_to=2 * size)
    running = sidecar(app={"url": app.url, "timeout": "2m", **batching()}, buffer={"size": "4MiB"})
    kafka.produce(topic, [Record(key="k")])
    app.wait_requests(1)
    before = running.peak_rss()
    running.cli("produce", "--topic", topic, "--key", "k", "--encoding", "zstd", stdin=value)
    kafka.produce(topic, [Record(key="k")])

    [record] = app.wait_requests(3, timeout=120)[1].json()["records"]
    arrived = record["value"].encode() if is_json else base64.b64decode(record["value_base64"])
    intact = arrived == text  # Apart from the assertion, which would print the difference.
    assert intact
    assert running.peak_rss() - before < 24 * MIB
