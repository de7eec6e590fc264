"""Common servers take what the sidecar sends, both sides on their default settings."""

import json
import sys
from urllib.parse import unquote_to_bytes

import pytest

from harness.app import out_of_order
from harness.batches import Entry
from harness.kafka import Record
from harness.servers import BUILT, GUNICORN, serve
from harness.util import KIB, ROOT

COMMANDS = {
    "gunicorn-sync": [*GUNICORN, "flask_app:app"],
    "gunicorn-threads": [*GUNICORN, "--threads", "4", "flask_app:app"],
    "uvicorn": [sys.executable, "-m", "uvicorn", "--port", "{port}", "fastapi_app:app"],
    "express": ["node", "express_app.cjs"],
    "fastify": ["node", "fastify_app.cjs"],
    "go": [BUILT / "go_app"],
}
TRACEPARENT = b"00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
# A record header's name and value, and its name in a `raw` request.
HEADERS = [
    (b"Tenant_ID", b"acme", "tenant-id"),
    (b"a.b c:d", b" padded ", "a-b-c-d"),
    (b"binary", b'\x00\r\n\xff"%', "binary"),
    (b"empty", b"", "empty"),
    (b"Host", "zoë".encode(), "host"),
    (b"repeat", b"one", "repeat"),
    (b"repeat", b"two", "repeat"),
    (b"traceparent", TRACEPARENT, "traceparent"),
]


@pytest.fixture(scope="module", params=COMMANDS)
def server(request, tmp_path_factory):
    with serve(COMMANDS[request.param], ROOT / "tests" / "servers", tmp_path_factory.mktemp("server")) as running:
        yield running


@pytest.fixture
def records(kafka, topic):
    headers = [(name, value) for name, value, _ in HEADERS]
    values = (json.dumps({"n": n, "text": "é" + "x" * KIB}, ensure_ascii=False) for n in range(300))
    return kafka.produce(topic, [Record(value, b"\xff %d" % (n % 150), headers) for n, value in enumerate(values)])


@pytest.fixture
def deliver(server, kafka, topic, group, dead_letter_topic, sidecar):
    """Returns the requests that reached the server's handler, and the sidecar's metrics."""

    def run(**app):
        server.request_log.write_bytes(b"")
        running = sidecar(app={"url": server.url, **app}, retry=None, dead_letter={"topic": dead_letter_topic})
        kafka.wait_caught_up(group, topic)
        return [json.loads(line) for line in server.request_log.read_bytes().splitlines()], running.metrics()

    return run


def joined(headers):
    """Some servers join repeated headers with commas; this does it for the others."""
    found = {}
    for name, value in headers:
        found.setdefault(name.lower(), []).extend(part.strip() for part in value.split(","))
    return {name: b",".join(map(unquote_to_bytes, values)) for name, values in found.items()}


def test_raw_requests_arrive_with_every_header_on_the_first_attempt(records, deliver):
    requests, metrics = deliver()

    seen = sorted(((joined(r["headers"]), r["body"]) for r in requests), key=lambda r: int(r[0]["kafka-offset"]))
    for (headers, body), record in zip(seen, records, strict=True):
        expected = {
            "content-type": b"application/json",
            "kafka-topic": record.topic.encode(),
            "kafka-partition": b"0",
            "kafka-offset": b"%d" % record.offset,
            "kafka-timestamp": b"%d" % record.timestamp,
            "kafka-key": record.key,
            "kafka-attempt": b"1",
            "idempotency-key": f'"{record.topic}/0/{record.offset}/{record.timestamp}"'.encode(),
            "traceparent": TRACEPARENT,
            **{f"kafka-header-{name}": value for _, value, name in HEADERS},
            "kafka-header-repeat": b"one,two",
        }
        assert {name: headers.get(name) for name in expected} == expected
        assert body == json.loads(record.value)
    assert metrics.total("requests_total", **{"class": "failed"}) == 0
    assert metrics.total("outages_total") == 0


@pytest.mark.parametrize("format", ["raw", "cloudevents"])
def test_tombstones_and_empty_values_reach_the_handler(format, kafka, topic, deliver):
    kafka.produce(topic, [Record(value, b"\xff") for value in (None, b"", '{"n":1}', None)])
    requests, _ = deliver(format=format)

    seen = [(joined(request["headers"]), request["body"]) for request in requests]
    assert [(headers.get("content-type"), headers.get("kafka-tombstone"), body) for headers, body in seen] == [
        (None, b"true", None),
        (None, None, None),
        (b"application/json", None, {"n": 1}),
        (None, b"true", None),
    ]


def test_batches_arrive_with_every_header_on_the_first_attempt(records, deliver):
    requests, metrics = deliver(format="json")

    entries = [Entry(fields) for request in requests for fields in request["body"]["records"]]
    assert out_of_order(entries) == []
    for entry, record in zip(sorted(entries, key=lambda entry: entry.offset), records, strict=True):
        assert (entry.coordinates, entry.key, entry.attempt) == (record.coordinates, record.key, 1)
        assert entry.headers == record.raw_headers
        assert entry.fields["value"] == json.loads(record.value)
    assert len(requests) < len(records)
    assert metrics.total("requests_total", **{"class": "failed"}) == 0
    assert metrics.total("outages_total") == 0
