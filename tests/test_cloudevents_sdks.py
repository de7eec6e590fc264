"""What the four official CloudEvents SDKs read from `app.format: cloudevents`, each behind a real HTTP server."""

import json
from datetime import UTC, datetime

import pytest

from harness.kafka import Record
from harness.servers import BUILT, GUNICORN, serve
from harness.util import ROOT

JAVA = BUILT / "cloudevents_java"
COMMANDS = {
    "python": [*GUNICORN, "python_app:app"],
    "go": [BUILT / "cloudevents_go_app"],
    "java": ["java", "-cp", f"{JAVA}:{JAVA}/*", "JavaApp"],
    "javascript": ["node", "javascript_app.cjs"],
}
TIME = datetime(2026, 1, 2, 3, 4, 5, 678000, UTC)
REQUIRED = {"specversion": "1.0", "id": "7", "source": "/shop", "type": "placed"}
AS_WRITTEN = ["order 7", "a  b", "100%", "5%z %4", 'say "hi"', '"quoted"', r'"a\"b"', "a+b,c;d=~"]
# A value, and its form in a header. Python's SDK decodes that; the other three hand it to the app as it is.
ESCAPED = {
    "a\r\nb\t\x00\x7f": "a%0D%0Ab%09%00%7F",
    "zoë 😀": "zo%C3%AB %F0%9F%98%80",
    " a b ": "%20a b%20",
    "a%20b%e9": "a%2520b%25e9",
    "100% é": "100% %C3%A9",
    "%%41": "%%2541",
}


@pytest.fixture(scope="module", params=COMMANDS)
def sdk(request):
    return request.param


@pytest.fixture(scope="module")
def server(sdk, tmp_path_factory):
    with serve(COMMANDS[sdk], ROOT / "tests" / "servers" / "cloudevents", tmp_path_factory.mktemp(sdk)) as running:
        yield running


@pytest.fixture
def deliver(server, kafka, topic, group, sidecar):
    """Returns the attributes and the data that the SDK read from each record, in order."""

    def run(*records):
        server.request_log.write_bytes(b"")
        kafka.produce(topic, records)
        sidecar(app={"url": server.url, "format": "cloudevents"}, workers={"ordering": "partition"})
        kafka.wait_caught_up(group, topic)

        events = [json.loads(line) for line in server.request_log.read_bytes().splitlines()]
        assert [event.get("error") for event in events] == [None] * len(records)
        for event in events:
            # Each SDK has its own way to write the zone.
            event["attributes"]["time"] = datetime.fromisoformat(event["attributes"]["time"])
        return [(event["attributes"], event["data"]) for event in events]

    return run


def binary(value="{}", headers=(), **attributes):
    attributes = {**REQUIRED, "time": TIME.isoformat(), **attributes}
    return Record(value, None, [*((f"ce_{name}", text) for name, text in attributes.items()), *headers])


def expected(**attributes):
    return {**REQUIRED, "time": TIME, "datacontenttype": "application/json", **attributes}


def test_printable_ascii_is_read_as_written(deliver):
    events = deliver(*(binary(id=text, subject=text, note=text) for text in AS_WRITTEN))

    assert events == [(expected(id=text, subject=text, note=text), "{}") for text in AS_WRITTEN]


def test_only_pythons_sdk_decodes_what_has_to_be_escaped(sdk, deliver):
    url, escaped_url = "https://shop.example/?till=a%20b", "https://shop.example/?till=a%2520b"
    *events, (with_url, _) = deliver(*(binary(subject=text, note=text) for text in ESCAPED), binary(source=url))

    texts = ESCAPED.keys() if sdk == "python" else ESCAPED.values()
    assert events == [(expected(subject=text, note=text), "{}") for text in texts]
    assert with_url["source"] == (url if sdk == "python" else escaped_url)


def test_a_structured_event_keeps_every_character(deliver):
    attributes = expected(subject=' zoë "a%20b" ')
    body = json.dumps({**attributes, "time": TIME.isoformat(), "data": {"n": 1}}, separators=(",", ":"))
    kind = "application/cloudevents+json"
    labels = [("content-type", kind), ("content-type", f'"{kind}"'), ("contentType", f'"{kind}"')]

    assert deliver(*(Record(body, None, [label]) for label in labels)) == [(attributes, '{"n":1}')] * 3


def test_a_plain_record_is_a_valid_event(topic, group, deliver):
    headers = [("content-type", "text/plain"), ("Note", 'a "b" 100%')]
    [(attributes, data)] = deliver(Record("tea", "order 7", headers, timestamp=1_767_323_045_678))

    assert data == "tea"
    assert attributes == {
        "specversion": "1.0",
        "id": "partition:0/offset:0",
        "source": f"/apis/v1/namespaces/default/kafkasources/{group}#{topic}",
        "type": "dev.knative.kafka.event",
        "subject": "partition:0#0",
        "time": TIME,
        "datacontenttype": "text/plain",
        "key": "order 7",
        "partitionkey": "order 7",
        "knativekafkapartition": "0",
        "knativekafkaoffset": "0",
        "kafkaheadernote": 'a "b" 100%',
    }


def test_an_event_without_data_has_a_content_type_only_if_its_record_names_one(deliver):
    named = binary(None, [("content-type", "application/json")])
    events = deliver(binary(None), binary(b""), Record(None, b"\xff"), named)

    assert [(attributes.get("datacontenttype"), data) for attributes, data in events] == [
        (None, ""),
        (None, ""),
        (None, ""),
        ("application/json", ""),
    ]
