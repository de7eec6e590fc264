"""The official serializers, through a real registry."""

import json
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import SerializationContext

from harness.check import failed_check
from harness.kafka import Record
from harness.registry import Protos, apicurio, java_serdes, orders
from harness.servers import serve
from harness.util import ROOT, unique


@pytest.fixture(scope="session")
def origin(tmp_path_factory):
    with apicurio(tmp_path_factory.mktemp("apicurio") / "log") as running:
        yield running


@pytest.fixture
def url(origin):
    return f"{origin}/apis/ccompat/v6"


@pytest.fixture
def client(url):
    with SchemaRegistryClient({"url": url}) as made:
        yield made


@pytest.fixture
def exchange(kafka, topic, app, sidecar, url):
    """Gives the requests for these values, and the value that `produce --schema` makes of the last one's body."""

    def run(records, *options, **schemas):
        running = sidecar(schemas={"url": url, **schemas}, workers={"ordering": "partition"})
        requests = app.wait_delivered(kafka.produce(topic, records))
        assert {request.header("content-type") for request in requests} == {"application/json"}
        running.cli("produce", "--topic", topic, "--schema", *options, stdin=requests[-1].body)
        return requests, kafka.read(topic)[-1].value

    return run


def record(name, **fields):
    return {"type": "record", "name": name, "fields": [{"name": name, "type": kind} for name, kind in fields.items()]}


def test_avro_across_a_change_of_schema_and_back(topic, client, exchange):
    context, money = SerializationContext(topic, "value"), unique("money")
    price = {"type": "bytes", "logicalType": "decimal", "precision": 32, "scale": 2}
    client.register_schema(money, Schema(json.dumps(record("shop.Money", amount=price)), "AVRO"))
    first = Schema(json.dumps(record("shop.Order", item="string")), "AVRO")
    changed = record(
        "shop.Order", item="string", price=["null", "shop.Money"], day={"type": "int", "logicalType": "date"}
    )
    second = Schema(json.dumps(changed), "AVRO", [SchemaReference("shop.Money", money, 1)])
    order = {"item": "thé", "price": {"amount": Decimal("123456789012345678901234567890.10")}, "day": date(2027, 1, 31)}
    values = [AvroSerializer(client, first)({"item": "tea"}, context), AvroSerializer(client, second)(order, context)]

    requests, published = exchange([Record(value) for value in values])

    assert [request.json() for request in requests] == [
        {"item": "tea"},
        {"item": "thé", "price": {"amount": "123456789012345678901234567890.10"}, "day": "2027-01-31"},
    ]
    assert [(each.header("kafka-schema-id"), each.header("kafka-schema-name")) for each in requests] == [
        (str(int.from_bytes(value[1:5])), "shop.Order") for value in values
    ]
    assert AvroDeserializer(client)(published, context) == order


def test_protobuf_across_a_change_of_schema_and_back(topic, client, exchange, tmp_path):
    def order_type(folder, more):
        text = f"""syntax = "proto3"; package shop; import "google/protobuf/timestamp.proto"; import "{topic}.proto";
            message Other {{}} message Order {{ string item_name = 1; int32 count = 2; {more} }}"""
        files = {
            f"{topic}.proto": 'syntax = "proto3"; package shop; message Money { int64 cents = 1; }',
            "a.proto": text,
        }
        return Protos(tmp_path / folder, files)["shop.Order"]

    first = order_type("first", "")
    second = order_type("second", "Money price = 3; google.protobuf.Timestamp at = 4; map<string, int32> tags = 5;")
    order = second(item_name="tea", price={"cents": 5}, at=datetime(2027, 1, 31, tzinfo=UTC), tags={"a": 0})
    context = SerializationContext(topic, "value")
    values = [ProtobufSerializer(type(each), client)(each, context) for each in (first(item_name="tea"), order)]

    requests, published = exchange([Record(value) for value in values], "--schema-name", "shop.Order")

    assert [request.json() for request in requests] == [
        {"item_name": "tea", "count": 0},
        {"item_name": "tea", "count": 0, "price": {"cents": "5"}, "at": "2027-01-31T00:00:00Z", "tags": {"a": 0}},
    ]
    assert {request.header("kafka-schema-name") for request in requests} == {"shop.Order"}
    assert ProtobufDeserializer(second)(published, context) == order


def test_json_schema_is_passed_on_unchanged_and_back(topic, client, exchange):
    draft = "http://json-schema.org/draft-07/schema#"
    schema, context = (
        json.dumps({"$schema": draft, "title": "Order", "type": "object"}),
        SerializationContext(topic, "value"),
    )
    value = JSONSerializer(schema, client)({"item": "tea", "n": 1.50}, context)

    [request], published = exchange([Record(value)])

    assert (request.body, request.header("kafka-schema-name")) == (value[5:], "Order")
    assert JSONDeserializer(schema)(published, context) == {"item": "tea", "n": 1.5}


@pytest.mark.parametrize("language", ["avro", "protobuf"])
def test_apicurios_java_serializer_by_header_and_by_prefix_and_back(origin, topic, exchange, language):
    url, records = f"{origin}/apis/registry/v2", []
    for value, *headers in map(str.split, java_serdes(url, topic, language).splitlines()):
        pairs = [header.split("=") for header in headers]
        records.append(Record(bytes.fromhex(value), headers=[(name, bytes.fromhex(text)) for name, text in pairs]))

    requests, published = exchange(records, "--schema-name", "shop.Order", url=url, framing="apicurio")

    assert [bool(record.headers) for record in records] == [True, False] * 2
    assert [request.json() for request in requests] == [{"item": "tea"}] * 2 + [{"item": "tea", "count": 0}] * 2
    assert {request.header("kafka-schema-name") for request in requests} == {"shop.Order"}
    assert not any("apicurio" in name for request in requests for name, _ in request.headers)
    assert '"tea"' in java_serdes(url, topic, language, published.hex())


@pytest.mark.parametrize(("path", "framing"), [("ccompat/v6", "confluent"), ("registry/v2", "apicurio")])
def test_an_id_that_it_does_not_know_is_undecodable(
    kafka, topic, dead_letter_topic, sidecar, dead_letters, origin, path, framing
):
    kafka.produce(topic, [Record(b"\0\x70" + bytes(8))])
    schemas = {"url": f"{origin}/apis/{path}", "framing": framing}
    running = sidecar(schemas=schemas, dead_letter={"topic": dead_letter_topic})

    assert dead_letters() == [(0, "undecodable")]
    assert f"no subject {topic}-value" in running.cli("check", "--connect").stderr


def test_a_wrong_path_is_waited_for_and_named(kafka, topic, dead_letter_topic, sidecar, origin):
    kafka.produce(topic, orders(1, 30))
    running = sidecar(schemas={"url": origin}, dead_letter={"topic": dead_letter_topic})

    running.wait_log("check the path of schemas.url")
    assert "check the path of schemas.url" in failed_check(running)
    assert kafka.read(dead_letter_topic) == []


def test_a_change_stream_reaches_a_stock_fastify_app(
    kafka, topic, dead_letter_topic, sidecar, dead_letters, client, url, tmp_path
):
    def connect(kind, name, **more):
        return {"type": kind, "connect.version": 1, "connect.name": name, **more}

    any_scale = record("io.debezium.data.VariableScaleDecimal", scale="int", value="bytes")
    row = record(
        "Value",
        id="long",
        price=connect("bytes", "org.apache.kafka.connect.data.Decimal", logicalType="decimal", scale=2, precision=10),
        weight=["null", any_scale],
        born=connect("int", "io.debezium.time.Date"),
        opens=connect("long", "io.debezium.time.MicroTime"),
        created=connect("long", "io.debezium.time.Timestamp"),
        updated=connect("long", "io.debezium.time.MicroTimestamp"),
        seen=connect("long", "io.debezium.time.NanoTimestamp"),
        zoned=connect("string", "io.debezium.time.ZonedTimestamp"),
    )
    source = record("io.debezium.connector.postgresql.Source", table="string", lsn=["null", "long"])
    envelope = record(
        "db.public.items.Envelope", before=["null", row], after=["null", "Value"], source=source, op="string"
    )
    stored = {"id": 7, "price": Decimal("12.30"), "weight": {"scale": 3, "value": b"\xfb\x2e"}, "born": -1}
    stored |= {"opens": 3_600_000_001, "created": 1, "updated": 1, "seen": 1, "zoned": "2027-01-31T08:00:00+01:00"}
    shown = {"id": 7, "price": "12.30", "weight": "-1.234", "born": "1969-12-31", "opens": "01:00:00.000001"}
    shown |= {"created": "1970-01-01T00:00:00.001Z", "updated": "1970-01-01T00:00:00.000001Z"}
    shown |= {"seen": "1970-01-01T00:00:00.000000001Z", "zoned": "2027-01-31T08:00:00+01:00"}

    def changes(row):
        common = {"before": None, "after": None, "source": {"table": "items", "lsn": 2**40}}
        return [common | {"after": row, "op": "c"}, common | {"before": row, "op": "d"}, None]

    write_key = AvroSerializer(client, json.dumps(record("db.public.items.Key", id="long")))
    key, write = write_key({"id": 7}, SerializationContext(topic, "key")), AvroSerializer(client, json.dumps(envelope))
    kafka.produce(topic, [Record(write(each, SerializationContext(topic, "value")), key) for each in changes(stored)])

    with serve(["node", "fastify_app.cjs"], ROOT / "tests" / "servers", tmp_path) as server:
        sidecar(app={"url": server.url}, schemas={"url": url, "keys": True}, dead_letter={"topic": dead_letter_topic})
        assert dead_letters() == []

    requests = [json.loads(line) for line in server.request_log.read_text().splitlines()]
    assert [request["body"] for request in requests] == changes(shown)
    assert {dict(request["headers"])["kafka-key"] for request in requests} == {"{%22id%22:7}"}
