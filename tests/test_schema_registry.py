"""The registry as a dependency: lookups, logins, failover, and what happens while it is away."""

import base64
import json
import ssl
import time
import uuid

import pytest

from harness.app import DROP, HANG, Answer
from harness.check import failed_check
from harness.kafka import Record, numbered
from harness.registry import ORDER, UNKNOWN, MockRegistry, avro, orders, prefix
from harness.secure import SecretVolume
from harness.util import free_port, holds_for

pytest_plugins = ["harness.secure"]

TROUBLES = {
    "down": DROP,
    "hung": HANG,
    "refusing": Answer(401),
    "busy": Answer(429),
    "no-registry": Answer(body=b"<html>"),
}


def test_a_schema_is_looked_up_once_however_many_records_wait(kafka, topic, app, sidecar, registry):
    records = kafka.produce(topic, orders(registry.add(ORDER), 2000))
    registry.trouble = HANG
    running = sidecar(schemas={"url": registry.url})
    running.wait_metric("pending_records", 2000)
    status = running.status()
    assert (status["partitions"][0]["oldest"]["state"], status["apps"][0]["limited_by"]) == (
        "awaiting_schema",
        "schemas",
    )
    registry.trouble = None
    for request in registry.app.open:
        registry.app.release(request, registry.answer(request))

    app.wait_delivered(records)
    assert set(registry.paths) == {f"/schemas/ids/1?subject={topic}-value"}
    assert len(registry.paths) == 1 + running.metric("schema_lookups_total", result="failed")
    assert running.metric("schema_lookups_total", result="found") == 1


@pytest.mark.parametrize("trouble", TROUBLES)
def test_while_it_is_away_known_schemas_flow_and_new_ones_wait_unharmed(
    kafka, topic, dead_letter_topic, app, sidecar, registry, trouble, full
):
    known, new = registry.add(ORDER), registry.add(ORDER)
    running = sidecar(schemas={"url": registry.url}, dead_letter={"topic": dead_letter_topic}, retry={"attempts": 1})
    app.wait_delivered(records := kafka.produce(topic, orders(known, 1)))
    registry.trouble = TROUBLES[trouble]
    records += kafka.produce(topic, orders(new, 200, start=1))
    running.wait_metric("registry_available", 0)

    began = time.monotonic()
    while time.monotonic() < began + (60 if full else 1):
        records += kafka.produce(topic, [*orders(known, 200, start=len(records)), Record()])
        app.wait_delivered(records[-201:])
    assert len(registry.paths) < 10 + time.monotonic() - began
    assert "outage of the schema registry" in running.cli("status").stdout
    assert "schemas.url" in failed_check(running)
    registry.trouble = None

    app.wait_delivered(records)
    app.assert_once_in_order(records)
    assert ({request.attempt for request in app.requests}, kafka.read(dead_letter_topic)) == ({1}, [])
    running.wait_metric("registry_available", 1)


def test_a_stop_does_not_wait_for_it_and_a_record_that_waits_can_be_skipped(kafka, topic, group, sidecar, registry):
    registry.trouble = HANG
    kafka.produce(topic, orders(1, 3))
    running = sidecar(schemas={"url": registry.url})
    running.wait_metric("pending_records", 3)

    running.cli("skip", f"{topic}/0/0")
    running.stop()
    assert (kafka.committed(group, topic), running.log_lines("did not finish")) == ({0: 1}, [])


@pytest.mark.parametrize("has", ["nothing", "another-schema"])
def test_the_wrong_registry_makes_at_most_nine_dead_letters_even_among_plain_records(
    kafka, topic, dead_letter_topic, app, sidecar, registry, has
):
    if has == "another-schema":
        registry.add({**ORDER, "fields": [{"name": "n", "type": "double"}]})
    framed, plain = orders(1, 100), numbered(100, start=100)
    kafka.produce(topic, [record for pair in zip(framed, plain, strict=True) for record in pair])
    running = sidecar(schemas={"url": registry.url}, dead_letter={"topic": dead_letter_topic})

    app.wait_delivered(plain)
    running.wait_log("outage", "schemas settings")
    holds_for(1, lambda: kafka.end_offsets(dead_letter_topic)[0] <= 9, "at most 9 dead letters")
    registry.documents["/schemas/ids/1"] = {"schema": json.dumps(ORDER)}
    running.stop()
    running.start()
    app.wait_delivered(200 - kafka.end_offsets(dead_letter_topic)[0])


def test_an_unknown_id_among_good_records_is_a_dead_letter_with_its_own_bytes(
    kafka, topic, dead_letter_topic, sidecar, dead_letters, registry
):
    good = orders(registry.add(ORDER), 30)
    bad = [Record(prefix(id) + b"\2") for id in (99, 99, 2**32 - 1)]
    kafka.produce(topic, [*bad, *good])
    sidecar(schemas={"url": registry.url}, dead_letter={"topic": dead_letter_topic})

    assert dead_letters() == [(offset, "undecodable") for offset in range(3)]
    letters = kafka.read(dead_letter_topic)
    assert sorted(letter.value for letter in letters) == [record.value for record in bad]
    assert "for the value, the registry has no schema 99" in {letter.header("dead-letter-detail") for letter in letters}


def test_the_next_url_stands_in_for_one_that_is_away(kafka, topic, app, sidecar, registry):
    records = kafka.produce(topic, orders(registry.add(ORDER), 1) + orders(registry.add(ORDER), 1))
    running = sidecar(schemas={"url": f"http://127.0.0.1:{free_port()},{registry.url}/"})

    app.wait_delivered(records)
    assert running.metric("schema_lookups_total", result="failed") == 0


def test_a_guid_in_a_header_wins_and_references_are_followed(kafka, topic, app, sidecar, registry):
    def refer(name, subject):
        return {"name": name, "subject": subject, "version": 1}

    guid = uuid.uuid4()
    registry.add(ORDER, subject="a/b c")
    registry.add(
        {**ORDER, "name": "Box", "fields": [{"name": "o", "type": "shop.Order"}]},
        subject="box",
        references=[refer("shop.Order", "a/b c")],
    )
    references = [refer("Box", "box"), refer("shop.Order", "a/b c")]
    registry.documents[f"/schemas/guids/{guid}"] = {"schema": '["shop.Order", "Box"]', "references": references}
    headers = [("__value_schema_id", b"\1" + guid.bytes), ("content-type", "application/avro")]
    sidecar(schemas={"url": registry.url})

    [request] = app.wait_delivered(kafka.produce(topic, [Record(b"\2\x0e", headers=headers)]))
    assert (request.json(), request.header("content-type")) == ({"o": {"n": 7}}, "application/json")
    assert (request.header("kafka-schema-id"), request.header("kafka-schema-name")) == (str(guid), "Box")
    assert not any("value-schema-id" in name for name, _ in request.headers)
    assert registry.paths[1:] == [f"/subjects/{name}/versions/1?deleted=true" for name in ("box", "a%2Fb%20c")]


def test_apicurio_3_is_asked_by_content_id(kafka, topic, app, sidecar, registry):
    base, text = "/apis/registry/v3", 'syntax = "proto3"; import "b.proto"; message A {} message Order { B b = 1; }'
    reference = {"groupId": None, "artifactId": "b", "version": "1.0", "name": "b.proto"}
    registry.documents |= {
        f"{base}/ids/contentIds/5": Answer(body=text.encode()),
        f"{base}/ids/contentIds/5/references": [reference],
        f"{base}/groups/default/artifacts/b/versions/1.0/content": Answer(body=b'syntax = "proto3"; message B {}'),
        f"{base}/groups/default/artifacts/b/versions/1.0/references": [],
        f"{base}/groups/default/artifacts/{topic}-value/versions/branch=latest": {"globalId": 9, "contentId": 5},
    }
    running = sidecar(schemas={"url": registry.url + base, "framing": "apicurio"})

    running.cli("produce", "--topic", topic, "--schema", "--schema-name", "Order", stdin='{"b": {}}')
    assert kafka.read(topic)[0].value == prefix(5) + b"\x07\x0a\x05Order\x0a\x00"
    assert app.wait_delivered(1)[0].json() == {"b": {}}


@pytest.mark.parametrize("login", ["password", "password_file", "token_file"])
def test_logins_are_sent_rotated_and_never_shown(kafka, topic, app, sidecar, registry, tmp_path, login):
    def expected(secret):
        return (
            f"Bearer {secret}"
            if login == "token_file"
            else "Basic " + base64.b64encode(f"al:{secret}".encode()).decode()
        )

    volume = SecretVolume(tmp_path, {"secret": "\ufeffS3CRET-1\n"})
    schemas = {
        "url": registry.url,
        "headers": {"X-Pool": "S3CRET-0"},
        "username": None if login == "token_file" else "al",
    }
    running = sidecar(schemas=schemas | {login: "S3CRET-1" if login == "password" else volume["secret"]})
    app.wait_delivered(kafka.produce(topic, orders(registry.add(ORDER), 1)))
    volume.swap({"secret": "S3CRET-2"})
    registry.trouble = Answer(401, body=b'{"message": "S3CRET-2 is wrong"}')
    kafka.produce(topic, orders(registry.add(ORDER), 1))
    running.wait_log("401", "check the login")

    first, second, *_ = registry.app.requests
    assert (first.header("authorization"), first.header("x-pool")) == (expected("S3CRET-1"), "S3CRET-0")
    assert second.header("authorization") == expected("S3CRET-1" if login == "password" else "S3CRET-2")
    assert "S3CRET" not in running.logs + running.cli("check").stdout + running.cli("status").stdout


def test_mutual_tls(kafka, topic, app, make_app, sidecar, authority):
    context, identity = authority.server_context(), authority.issue("sidecar")
    context.verify_mode = ssl.CERT_REQUIRED
    context.load_verify_locations(authority.ca_file)
    registry = MockRegistry(make_app(tls=context))
    operator = sidecar(start=False, schemas={"url": registry.url, "ca_file": authority.ca_file})
    assert "schemas.url" in failed_check(operator)

    operator.configure({"schemas": {"cert_file": identity.cert_file, "key_file": identity.key_file}}).start()
    app.wait_delivered(kafka.produce(topic, orders(registry.add(ORDER), 1)))


def test_an_id_that_its_subject_lacks_is_asked_for_without_one(kafka, topic, app, sidecar, registry):
    registry.app.handler = lambda request: UNKNOWN if "subject=" in request.path else registry.answer(request)
    sidecar(schemas={"url": registry.url})

    assert app.wait_delivered(kafka.produce(topic, orders(registry.add(ORDER), 1)))[0].json() == {"n": 0}


def test_commands_give_up_on_it_with_the_cause(kafka, topic, sidecar, registry):
    registry.trouble = Answer(503)
    kafka.produce(topic, [Record(prefix(1) + avro(ORDER, {"n": 1}))])
    operator = sidecar(start=False, schemas={"url": registry.url}, app={"timeout": "1s"})

    for command in (["peek"], ["replay", "--topic", topic, "--since", 0], ["produce", "--topic", topic, "--schema"]):
        assert "503" in operator.cli(*command, stdin="{}", expect=1).stderr.splitlines()[-1]
