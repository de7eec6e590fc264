"""Kafka allows any bytes where HTTP does not."""

from urllib.parse import unquote_to_bytes

import pytest

from harness.app import Answer
from harness.kafka import Record


def record_headers(request):
    prefix = "kafka-header-"
    return [(name.removeprefix(prefix), unquote_to_bytes(v)) for name, v in request.headers if name.startswith(prefix)]


def test_any_key_is_recoverable_and_distinct(kafka, topic, app, sidecar):
    keys = [b"\x00\x01\x86", b"\xff\xfe", b"  padded ", b"padded", b"", None, b'%41"', bytes(range(256))]
    records = kafka.produce(topic, [Record(key=key) for key in keys])
    sidecar()
    app.wait_delivered(records)

    requests = sorted(app.requests, key=lambda request: request.offset)
    assert [request.key for request in requests] == keys
    on_the_wire = [request.header("kafka-key") for request in requests[:7]]
    assert on_the_wire == ["%00%01%86", "%FF%FE", "%20%20padded%20", "padded", "", None, "%2541%22"]


def test_any_header_is_delivered_the_first_time(kafka, topic, app, sidecar):
    headers = [("lines", b"a\r\nevil: 1"), ("nul", b"\0"), ("none", None), ("a b", "1"), ("c:d", "2"), (b"e\xff", "3")]
    kafka.produce(topic, [Record(headers=[*headers, ("", "4")])])
    sidecar()
    app.wait_delivered(1)

    [request] = app.requests
    assert request.attempt == 1
    assert request.header("evil") is None
    assert record_headers(request) == [
        ("lines", b"a\r\nevil: 1"),
        ("nul", b"\0"),
        ("none", b""),
        ("a-b", b"1"),
        ("c-d", b"2"),
        ("e-", b"3"),
        ("", b"4"),
    ]


def test_record_headers_cannot_touch_our_headers_or_the_framing(kafka, topic, app, sidecar):
    forged = {
        "Content-Length": b"1",
        "Transfer-Encoding": b"chunked",
        "Host": b"elsewhere",
        "Authorization": b"Basic eA==",
        "kafka-offset": b"99",
        "content-type": b"text/plain\r\nevil: 1",
    }
    kafka.produce(topic, [Record(b"whole body", headers=list(forged.items()))])
    sidecar()

    [request] = app.wait_delivered(1)
    own = [(name, value) for name, value in request.headers if not name.startswith("kafka-header-")]
    assert len(own) == len(dict(own))
    assert request.body == b"whole body"
    assert (request.header("host"), request.offset) == (f"127.0.0.1:{app.port}", 0)
    assert request.header("content-type") == "application/json"
    assert not {"authorization", "transfer-encoding", "evil"} & dict(own).keys()
    assert record_headers(request) == [(name.lower(), value) for name, value in forged.items()]


def test_a_null_value_and_an_empty_one_stay_distinct(kafka, topic, dead_letter_topic, app, sidecar):
    app.handler = lambda _: 422
    kafka.produce(topic, [Record(None, "k"), Record(b"", "k")])
    sidecar(dead_letter={"topic": dead_letter_topic})

    assert [letter.value for letter in kafka.wait_records(dead_letter_topic, 2)] == [None, b""]
    seen = [(request.header("kafka-tombstone"), request.header("content-length")) for request in app.requests]
    assert seen == [("true", "0"), (None, "0")]


def test_null_keys_run_in_parallel(kafka, topic, app, sidecar):
    app.handler = lambda _: Answer(delay=0.1)
    kafka.produce(topic, [Record() for _ in range(1000)])
    sidecar(workers={"concurrency": 100})

    successes = app.wait_delivered(1000)
    # One at a time would take 100 s, and a limit that stayed at its first value 12 s.
    assert successes[-1].answered_at - app.requests[0].received_at < 4
    assert 50 < app.most_open <= 100


@pytest.mark.parametrize("count", [9000, 24_567, 24_568, 24_569])
def test_more_headers_than_a_request_can_hold_make_a_dead_letter(kafka, topic, app, sidecar, dead_letter_topic, count):
    # The larger counts fill the HTTP library's map of headers to the brim, where it would panic.
    crowded = Record(b"crowded", headers=[(f"{number:x}", b"") for number in range(count)])
    _, plain = kafka.produce(topic, [crowded, Record(b"plain")])
    sidecar(dead_letter={"topic": dead_letter_topic})
    (letter,) = kafka.wait_records(dead_letter_topic, 1)
    assert (letter.value, letter.header("dead-letter-reason")) == (b"crowded", "rejected")
    app.wait_delivered([plain])
