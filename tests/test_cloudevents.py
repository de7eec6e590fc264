"""`app.format: cloudevents`, between the Kafka and HTTP bindings of the official CloudEvents SDK."""

import json
import os
from datetime import UTC, datetime
from urllib.parse import unquote

import pytest
from cloudevents.core.bindings.http import HTTPMessage, from_http_event
from cloudevents.core.bindings.kafka import to_binary_event, to_structured_event
from cloudevents.core.v1.event import CloudEvent

from harness.kafka import Record
from harness.util import MIB

REQUIRED = [("ce_specversion", "1.0"), ("ce_id", "7"), ("ce_source", "/shop"), ("ce_type", "placed")]
PLAIN_TYPE = "dev.knative.kafka.event"


@pytest.fixture
def deliver(kafka, topic, app, sidecar):
    """Returns the request of each record."""

    def run(*records):
        kafka.produce(topic, records)
        sidecar(app={"format": "cloudevents"})
        app.wait_delivered(records)
        return sorted(app.requests, key=lambda request: request.coordinates)

    return run


def parse(request):
    """What the SDK reads, after the checks of the HTTP binding that it leaves out."""
    attributes = [(name, value) for name, value in request.headers if name.startswith("ce-")]
    assert len(dict(attributes)) == len(attributes), "an attribute is repeated"
    assert "ce-datacontenttype" not in dict(attributes)
    for _, value in attributes:
        unquote(value, errors="strict")
    return from_http_event(HTTPMessage(dict(request.headers), request.body))


def event(content_type, data):
    attributes = {
        "specversion": "1.0",
        "id": "order 7",
        "source": "https://shop.example/orders?till=a%20b",
        "type": "com.example.order.placed",
        "subject": ' Euro € 😀 "100%" ',
        "time": datetime(2026, 1, 2, 3, 4, 5, 678000, UTC),
        "dataschema": "https://shop.example/order.json",
        "datacontenttype": content_type,
        "partitionkey": "customer-1",
        "tenant": "a,b",
    }
    return CloudEvent(attributes, data)


@pytest.mark.parametrize("write", [to_binary_event, to_structured_event], ids=["binary", "structured"])
def test_events_written_by_the_sdk_are_read_back_unchanged(write, deliver):
    events = [
        event("application/json", {"item": "thé"}),
        event("text/plain; charset=utf-8", "tea"),
        event("application/avro", b"\x00\xff\xfe"),
        event("application/json", None),
    ]
    written = [write(each) for each in events]
    requests = deliver(*(Record(each.value, each.key, list(each.headers.items())) for each in written))

    assert [request.body for request in requests] == [each.value for each in written]
    assert [(read.get_attributes(), read.get_data()) for read in map(parse, requests)] == [
        (each.get_attributes(), each.get_data()) for each in events
    ]


def test_a_structured_event_is_known_in_any_letter_case_and_gets_no_attribute_headers(deliver):
    sent = event("application/json", {"item": "tea"})
    content_type = "Application/CloudEvents+JSON; charset=UTF-8"
    [request] = deliver(Record(to_structured_event(sent).value, "k", [("content-type", content_type), *REQUIRED]))

    assert request.header("content-type") == content_type
    assert [name for name, _ in request.headers if name.startswith("ce-")] == []
    assert parse(request).get_attributes() == sent.get_attributes()


def test_odd_headers_of_a_binary_event_still_give_a_valid_event(deliver):
    odd = [("ce_datacontenttype", "text/plain"), ("ce_id", "8"), ("ce_not valid", "x"), ("ce_note", b"a\r\n\xff")]
    [request] = deliver(Record("tea", "k", [*REQUIRED, *odd, ("tenant", "acme")]))

    attributes = parse(request).get_attributes()
    assert (attributes["id"], attributes["type"], attributes["datacontenttype"]) == ("8", "placed", "text/plain")
    assert attributes["note"] == "a\r\n\ufffd"
    assert request.header("kafka-header-tenant") == "acme"


def test_a_plain_record_gets_the_attributes_of_knatives_kafka_source(kafka, topic, group, deliver):
    kafka.grow_topic(topic, 3)
    headers = [("Content-Type", "text/plain"), ("Tenant_ID-2", "a b"), ("repeat", "first"), ("RE.PEAT", "last")]
    _, request = deliver(Record(partition=2), Record("tea", "zoë", headers, partition=2, timestamp=1_767_323_045_678))

    read = parse(request)
    assert read.get_data() == "tea"
    assert read.get_attributes() == {
        "specversion": "1.0",
        "id": "partition:2/offset:1",
        "source": f"/apis/v1/namespaces/default/kafkasources/{group}#{topic}",
        "type": PLAIN_TYPE,
        "subject": "partition:2#1",
        "time": datetime(2026, 1, 2, 3, 4, 5, 678000, UTC),
        "datacontenttype": "text/plain",
        "key": "zoë",
        "partitionkey": "zoë",
        "knativekafkapartition": "2",
        "knativekafkaoffset": "1",
        "kafkaheadertenantid2": "a b",
        "kafkaheaderrepeat": "last",
    }


def test_null_and_binary_parts_of_a_plain_record_give_valid_events(deliver):
    keyless, tombstone = deliver(Record('{"n":1}'), Record(None, b"\xff\xfe", [("null", None), (b"\xff", b"\xc0\xa0")]))

    assert parse(keyless).get_data() == {"n": 1}
    assert parse(keyless).get_attributes().keys().isdisjoint({"key", "partitionkey"})
    assert (parse(tombstone).get_data(), parse(tombstone).get_extension("kafkaheadernull")) == (None, "")
    assert (tombstone.key, tombstone.header("kafka-tombstone")) == (b"\xff\xfe", "true")


def test_a_record_without_all_required_attributes_is_a_plain_record(deliver):
    [request] = deliver(Record(headers=[("ce_specversion", "1.0"), ("ce_type", "placed")]))

    read = parse(request)
    assert (read.get_type(), read.get_extension("kafkaheadercetype")) == (PLAIN_TYPE, "placed")


def test_a_compressed_and_chunked_event_arrives_whole(topic, kafka, app, sidecar):
    data = {"noise": os.urandom(MIB + MIB // 2).hex()}
    running = sidecar(app={"format": "cloudevents"})
    headers = [word for name, value in REQUIRED for word in ("--header", f"{name}={value}")]
    running.cli("produce", "--topic", topic, *headers, stdin=json.dumps(data))

    [request] = app.wait_delivered(1)
    assert kafka.end_offsets(topic)[0] > 1
    assert (parse(request).get_id(), parse(request).get_data()) == ("7", data)
    assert [name for name, _ in request.headers if "chunk" in name or "encoding" in name] == []


def test_answers_count_as_in_the_raw_format(kafka, topic, group, dead_letter_topic, app, sidecar):
    rejected, retried = kafka.produce(topic, [Record("a", "k", REQUIRED), Record("b", "k")])
    app.handler = lambda request: 422 if request.offset == rejected.offset else 500 if request.attempt == 1 else 200
    sidecar(app={"format": "cloudevents"}, dead_letter={"topic": dead_letter_topic})
    kafka.wait_caught_up(group, topic)

    first, second = app.requests_for(retried)
    assert (first.attempt, second.attempt) == (1, 2)
    assert parse(first).get_attributes() == parse(second).get_attributes()
    [letter] = kafka.read(dead_letter_topic)
    assert (letter.value, letter.header("ce_id"), letter.header("dead-letter-reason")) == (b"a", "7", "rejected")
