"""Schemas in each format and command, with routes, keys and files, and in publishing."""

import gzip
import json
from http.client import HTTPConnection

import pytest

from harness.app import OK, REJECT, Answer
from harness.chunks import chunked
from harness.kafka import Record
from harness.registry import ORDER, Protos, avro, orders, prefix
from harness.util import free_port, port_open, wait_until

REFUND = {**ORDER, "name": "shop.Refund"}
FILES = {
    "shop/money.proto": 'syntax = "proto3"; package shop; message Money { int32 cents = 1; }',
    "shop/order.proto": 'syntax = "proto3"; package shop; import "shop/money.proto";'
    "message A {} message Order { Money m = 1; }",
}


def test_other_values_pass_and_a_framed_one_is_decoded_after_joining_and_decompressing(
    kafka, topic, app, sidecar, registry
):
    [framed] = orders(registry.add(ORDER), 1, start=7)
    plain = [Record(b'{"a":1}'), Record(b"\0\0"), Record(b""), Record(None, framed.value)]
    kafka.produce(topic, [*plain, *chunked(gzip.compress(framed.value), 3, headers=[("content-encoding", "gzip")])])
    sidecar(schemas={"url": registry.url}, workers={"ordering": "partition"})

    requests = app.wait_delivered(5)
    assert [request.body for request in requests] == [b'{"a":1}', b"\0\0", b"", b"", b'{"n":7}']
    assert [request.header("kafka-schema-id") for request in requests] == [None] * 4 + ["1"]
    assert requests[3].key == framed.value


def test_a_batch_embeds_the_json_and_names_the_schema(kafka, topic, group, app, sidecar, registry):
    records = [*orders(registry.add(ORDER), 50), Record(prefix(registry.add({}, "JSON")) + b"{")]
    kafka.produce(topic, [Record(record.value, "one") for record in records])
    sidecar(schemas={"url": registry.url}, app={"format": "json", "content_type": "application/octet-stream"})
    kafka.wait_caught_up(group, topic)

    *entries, broken = [entry for request in app.successes for entry in request.json()["records"]]
    assert [(each["value"], each["schema_id"], each["schema_name"]) for each in entries] == [
        ({"n": n}, "1", "shop.Order") for n in range(50)
    ]
    assert (broken["value_base64"], "schema_name" in broken) == ("ew==", False)


def test_a_cloudevent_carries_the_json(kafka, topic, app, sidecar, registry):
    attributes = {"specversion": "1.0", "id": "1", "source": "/s", "type": "t", "datacontenttype": "application/avro"}
    [record] = orders(registry.add(ORDER), 1)
    record.headers = [(f"ce_{name}", value) for name, value in attributes.items()]
    sidecar(schemas={"url": registry.url}, app={"format": "cloudevents"})

    [request] = app.wait_delivered(kafka.produce(topic, [record]))
    assert (request.json(), request.header("content-type"), request.header("ce-type")) == (
        {"n": 0},
        "application/json",
        "t",
    )


@pytest.mark.parametrize("is_compressed", [False, True])
def test_routes_go_by_the_schemas_name_and_keys_keep_their_order(
    kafka, topic, group, app, sidecar, registry, is_compressed
):
    ids = [registry.add(schema) for schema in (ORDER, REFUND, {**ORDER, "name": "Ping"})]
    union = registry.add([ORDER, REFUND])
    values = [*(prefix(ids[n % 3]) + b"\0" for n in range(90)), prefix(union) + b"\2\0", b"{}"]
    headers = [("content-encoding", "gzip")] * is_compressed
    records = [
        Record(gzip.compress(value) if is_compressed else value, str(n % 2), headers) for n, value in enumerate(values)
    ]
    kafka.produce(topic, records)
    routes = [{"schema": "shop.Refund", "url": f"{app.origin}/refunds"}, {"schema": "Ping", "drop": True}]
    running = sidecar(schemas={"url": registry.url}, app={"routes": routes})
    kafka.wait_caught_up(group, topic)

    app.assert_once_in_order([record for record in records if record.offset % 3 < 2])
    assert sorted(each.offset for each in app.successes if each.path == "/refunds") == [*range(1, 90, 3), 90]
    assert running.metric("records_settled_total", outcome="dropped") == 30


def test_a_dead_letter_is_shown_mended_and_replayed_as_json(
    kafka, topic, dead_letter_topic, app, sidecar, dead_letters, registry
):
    app.handler = lambda _: REJECT
    key = prefix(registry.add('"string"')) + avro("string", "k")
    records = kafka.produce(topic, [Record(each.value, key) for each in orders(registry.add(REFUND), 2)])
    routes = [{"schema": "shop.Refund", "url": f"{app.origin}/refunds"}]
    operator = sidecar(
        schemas={"url": registry.url, "keys": True}, app={"routes": routes}, dead_letter={"topic": dead_letter_topic}
    )
    assert len(dead_letters()) == 2
    assert [(each.key, each.value) for each in kafka.read(dead_letter_topic)] == [(key, each.value) for each in records]
    app.handler = lambda _: OK

    shown = operator.cli("dead-letters", "show", f"{topic}/0/0")
    assert (shown.stdout, "schema 2 shop.Refund" in shown.stderr) == ('{"n":0}', True)
    operator.cli("dead-letters", "replay", f"{topic}/0/0", "--body", "-", stdin='{"n":9}')
    operator.cli("dead-letters", "replay")
    operator.cli("replay", "--topic", topic, "--key", "%00%00%00%00%01%02k")
    assert [request.json()["n"] for request in app.successes] == [9, 1, 0, 1]
    assert {(each.path, each.key, each.header("kafka-schema-id")) for each in app.successes} == {
        ("/refunds", b'"k"', "2")
    }


@pytest.mark.parametrize("form", ["avsc", "proto", "descriptors"])
def test_a_file_decodes_and_encodes_bare_values(kafka, topic, app, sidecar, tmp_path, form):
    protos = Protos(tmp_path, FILES)
    (tmp_path / "order.avsc").write_text("\ufeff" + json.dumps(ORDER, indent=1).replace("\n", "\r\n"))
    file = {"avsc": tmp_path / "order.avsc", "proto": tmp_path / "shop/order.proto"}.get(form, protos.descriptor_set)
    body, value = ({"n": 0}, b"\0") if form == "avsc" else ({"m": {"cents": 5}}, b"\x0a\x02\x08\x05")
    running = sidecar(schemas={"file": file, "message": None if form == "avsc" else "shop.Order"})

    running.cli("produce", "--topic", topic, "--schema", "--lines", stdin=f"{json.dumps(body)}\r\n")
    [request] = app.wait_delivered(1)
    assert (kafka.read(topic)[0].value, request.json()) == (value, body)
    assert (request.header("kafka-schema-name"), request.header("kafka-schema-id")) == ("shop.Order", None)


def test_a_bare_value_that_looks_framed_keeps_its_routes_file(kafka, topic, app, sidecar, registry, tmp_path):
    (file := tmp_path / "numbers.avsc").write_text(json.dumps({"type": "fixed", "name": "F", "size": 6}))
    routes = [{"schema": "shop.Refund", "drop": True}, {"topic": topic, "schemas": {"file": file}}]
    sidecar(schemas={"url": registry.url}, app={"routes": routes})

    [request] = app.wait_delivered(kafka.produce(topic, [Record(bytes(6))]))
    assert (request.json(), registry.paths) == ("AAAAAAAA", [])


def test_a_route_may_name_its_own_file(kafka, topic, app, sidecar, registry, tmp_path):
    Protos(tmp_path, FILES)
    route = {"headers": {"kind": "bare"}, "schemas": {"file": tmp_path / "shop/order.proto", "message": "Order"}}
    kafka.produce(topic, [Record(b"", headers=[("kind", "bare")]), *orders(registry.add(ORDER), 1)])
    running = sidecar(schemas={"url": registry.url}, app={"routes": [route]}, workers={"ordering": "partition"})

    assert [request.json() for request in app.wait_delivered(2)] == [{}, {"n": 0}]
    assert [json.loads(line)["value"] for line in running.cli("peek", "--json").stdout.splitlines()] == [{}, {"n": 0}]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"schemas": {"file": "missing.avsc"}}, "schemas.file (missing.avsc): No such file"),
        ({"schemas": {"file": "shop/order.proto"}}, "name one with `message`"),
        ({"schemas": {"file": "shop/order.proto", "message": "Nope"}}, "no message Nope"),
        ({"schemas": {"file": "broken.proto"}}, "2:"),
        ({"schemas": {"url": "http://127.0.0.1:1", "framing": "apicurio"}}, "/apis/registry/v2"),
        ({"schemas": {"url": "http://127.0.0.1:1", "username": "al"}}, "schemas.password"),
        ({"schemas": {"keys": True}}, "needs schemas.url"),
        ({"publish": {"schema": True}}, "needs schemas.url"),
        ({"app": {"routes": [{"schema": "A", "drop": True}]}}, "needs schemas.url"),
    ],
)
def test_settings_that_cannot_work_are_refused(sidecar, tmp_path, settings, cause):
    for name, text in (FILES | {"broken.proto": 'syntax = "proto3";\nmessage {'}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)

    assert cause in sidecar(start=False, **settings).cli("check", "--connect", expect=2, cwd=tmp_path).stderr


def test_publishing_follows_the_latest_schema_and_outlasts_the_registry(kafka, topic, sidecar, registry):
    port, other = free_port(), kafka.create_topic()
    sidecar(schemas={"url": registry.url}, publish={"listen": f"127.0.0.1:{port}", "schema": True})
    wait_until(lambda: port_open(port), "publish.listen")

    def post(body='{"n": 1}', to=topic, **headers):
        connection = HTTPConnection("127.0.0.1", port)
        connection.request("POST", f"/topics/{to}", body, {name.replace("_", "-"): v for name, v in headers.items()})
        status = connection.getresponse().status
        connection.close()
        return status

    registry.add(ORDER, subject=f"{topic}-value")
    assert [
        post(content_type="application/json", **{"kafka-header-apicurio.value.x": "1"}),
        post("", kafka_tombstone="true"),
        post(to=other),
    ] == [200, 200, 404]
    assert [(each.value, each.headers) for each in kafka.read(topic)] == [(prefix(1) + b"\2", []), (None, [])]
    registry.add([ORDER, REFUND], subject=f"{topic}-value")
    wait_until(lambda: post(kafka_schema_name="shop.Refund") == 200, "the new schema")
    assert kafka.read(topic)[-1].value == prefix(2) + b"\2\2"

    registry.trouble, asked = Answer(503), len(registry.paths)
    wait_until(lambda: post() != 200 or len(registry.paths) > asked, "another lookup")
    assert [post(), post(to=kafka.create_topic())] == [200, 503]
    assert {request.method for request in registry.app.requests} == {"GET"}
