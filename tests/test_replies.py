"""What becomes of the body of a success, in each format. Transactions' own faults are in test_exactly_once.py."""

import base64
import gzip
import json
import re
import socket
import struct

import pytest

from harness.app import OK, REJECT, Answer
from harness.check import failed_check
from harness.chunks import assert_bodies, noise
from harness.kafka import Record, numbered
from harness.registry import ORDER, avro, orders, prefix
from harness.replies import answered, echo
from harness.util import KIB, MIB, free_port, holds_for, unique, wait_until

TRACE = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
EVENT = {"ce-specversion": "1.0", "ce-id": "7", "ce-source": "/shop", "ce-type": "priced"}
STRUCTURED = {"content-type": "application/cloudevents+json"}
in_both_modes = pytest.mark.parametrize("exactly_once", [False, True], ids=["at-least-once", "exactly-once"])


@pytest.fixture
def exactly_once():
    return False


@pytest.fixture
def start(sidecar, reply_topic, exactly_once):
    def start(reply=None, **sections):
        return sidecar(reply={"topic": reply_topic, "exactly_once": exactly_once, **(reply or {})}, **sections)

    return start


@pytest.fixture
def replies(kafka, topic, group, reply_topic):
    def read(name=reply_topic):
        kafka.wait_caught_up(group, topic, 60)
        return kafka.read_settled(name)

    return read


def batch(answer):
    """A handler for the json format, from a function of the batch's records."""
    return lambda request: Answer(body=json.dumps(answer(request.json()["records"])).encode())


def details(kafka, dead_letter_topic):
    return [letter.header("dead-letter-detail") for letter in kafka.read_settled(dead_letter_topic)]


@in_both_modes
def test_a_body_is_written_with_its_messages_key_source_and_trace(kafka, topic, app, start, replies):
    sent = Record(b"order", b"k\xff", [("traceparent", TRACE), ("tracestate", "a=b"), ("other", "1")])
    kafka.produce(topic, [sent, Record(b"")])
    app.handler = lambda request: Answer(
        body=request.body.upper(), headers={"content-type": "text/plain", "x-own": "1"}
    )

    running = start()

    [reply] = replies()
    assert (reply.key, reply.value) == (b"k\xff", b"ORDER")
    source = app.requests_for(sent)[0].header("idempotency-key").strip('"')
    expected = {"content-type": "text/plain", "traceparent": TRACE, "tracestate": "a=b", "reply-source": source}
    assert {name.decode(): value.decode() for name, value in reply.headers} == expected
    running.wait_metric("replies_total", 1)


def test_an_answer_sets_the_key_headers_and_topic_or_a_tombstone(kafka, topic, app, start, replies):
    other = kafka.create_topic()
    kafka.produce(topic, numbered(2, keys=1))
    answers = [
        Answer(body=b"x", headers={"kafka-key": "a%20b", "kafka-header-tenant": "%C3%A9", "kafka-topic": other}),
        Answer(204, headers={"kafka-tombstone": "true"}),
    ]
    app.handler = lambda request: answers[request.offset]

    start(reply={"topics": [other]})

    assert [(reply.key, reply.header("tenant")) for reply in replies(other)] == [(b"a b", "é")]
    assert [(reply.key, reply.value) for reply in replies()] == [(b"key-0", None)]


def test_an_answers_own_trace_context_wins(kafka, topic, app, start, replies):
    own = TRACE.replace("b7ad", "1234")
    kafka.produce(topic, [Record(headers=[("traceparent", TRACE), ("tracestate", "a=b")])])
    app.handler = lambda _: Answer(body=b"x", headers={"traceparent": own})

    start()

    assert [(reply.header("traceparent"), reply.header("tracestate")) for reply in replies()] == [(own, None)]


def test_a_route_has_its_own_topic_or_none(kafka, topic, app, start, replies):
    own = kafka.create_topic()
    kafka.produce(topic, [Record(kind, headers=[("kind", kind)]) for kind in ("own", "mute", "usual")])
    app.handler = echo

    start(app={"routes": [{"headers": {"kind": "own"}, "reply": own}, {"headers": {"kind": "mute"}, "reply": "none"}]})

    assert [[reply.value for reply in found] for found in (replies(own), replies())] == [[b"own"], [b"usual"]]


@in_both_modes
@pytest.mark.parametrize("form", ["raw", "json"])
def test_each_keys_replies_are_in_order(kafka, topic, app, start, replies, form):
    records = kafka.produce(topic, numbered(3000, keys=5))
    each = batch(lambda records: {"replies": [{"id": record["id"], "value": record["value"]} for record in records]})
    app.handler = echo if form == "raw" else each

    start(app={"format": form})

    found = replies()
    for key in {record.key for record in records}:
        assert answered(r for r in found if r.key == key) == [r.coordinates for r in records if r.key == key]


@in_both_modes
@pytest.mark.parametrize("form", ["raw", "json"])
def test_a_large_reply_is_split_and_another_sidecar_joins_it(
    kafka, topic, reply_topic, app, make_app, sidecar, start, form
):
    bodies = [noise(12 * MIB), noise(300 * KIB)]
    kafka.produce(topic, numbered(2))

    def entry(record):
        return {"id": record["id"], "value_base64": base64.b64encode(bodies[record["offset"]]).decode()}

    each = batch(lambda records: {"replies": [entry(record) for record in records]})
    app.handler = each if form == "json" else lambda request: Answer(body=bodies[request.offset])
    start(app={"format": form})
    next_stage = make_app()

    sidecar(kafka={"group": unique("next"), "topics": [reply_topic]}, app={"url": next_stage.url})

    next_stage.wait_delivered(2)
    assert_bodies(next_stage, bodies)


def test_a_batch_has_any_number_of_replies_beside_its_failures(kafka, topic, app, start, replies, dead_letter_topic):
    other = kafka.create_topic()
    kafka.produce(topic, numbered(4))

    def answer(records):
        ids = [record["id"] for record in records]
        listed = [
            {"id": ids[0], "value": {"errors": ["its own"]}},
            {"id": ids[0], "value_base64": "AP8=", "key": 7, "headers": [{"name": "Tenant_ID", "value": "acme"}]},
            {"id": ids[1], "value": None, "key_base64": "/w=="},
            {"id": ids[1], "value": "text", "topic": other},
            {"id": ids[2], "value": "of a failed record"},
        ]
        return {"replies": listed, "failed": [{"id": ids[2], "verdict": "reject"}]}

    app.handler = batch(answer)
    batches = {"format": "json", "batch": {"max_records": 4, "linger": "1m"}}
    start(app=batches, reply={"topics": [other]}, dead_letter={"topic": dead_letter_topic})

    assert [(r.key, r.value, r.header("content-type"), r.header("Tenant_ID")) for r in replies()] == [
        (b"key-0", b'{"errors": ["its own"]}', "application/json", None),
        (b"7", b"\0\xff", None, "acme"),
        (b"\xff", None, None, None),
    ]
    assert [reply.value for reply in replies(other)] == [b'"text"']
    assert [letter.key for letter in kafka.read(dead_letter_topic)] == [b"key-2"]


def test_a_compressed_answer_to_a_batch_is_read(kafka, topic, app, start, replies):
    kafka.produce(topic, numbered(1))
    plain = batch(lambda records: {"Replies": [{"ID": records[0]["id"], "Value": 1}]})
    app.handler = lambda request: Answer(body=gzip.compress(plain(request).body), headers={"content-encoding": "gzip"})

    start(app={"format": "json"})

    assert [(reply.value, reply.header("content-encoding")) for reply in replies()] == [(b"1", None)]


def test_an_event_is_written_in_the_kafka_binding(kafka, topic, app, start, replies):
    kafka.produce(topic, numbered(4, keys=1))
    structured = json.dumps({"specversion": "1.0", "id": "8", "source": "/", "type": "t", "partitionkey": "s"}).encode()
    answers = [
        Answer(body=b"{}", headers={**EVENT, "ce-subject": "zo%C3%AB", "content-type": "application/json"}),
        Answer(headers={**EVENT, "ce-partitionkey": "b"}),
        Answer(body=structured, headers=STRUCTURED),
        OK,
    ]
    app.handler = lambda request: answers[request.offset]

    start(app={"format": "cloudevents"})

    assert [
        (r.key, r.value, r.header("ce_type"), r.header("ce_subject"), r.header("content-type")) for r in replies()
    ] == [
        (b"key-0", b"{}", "priced", "zoë", "application/json"),
        (b"b", b"", "priced", None, None),
        (b"s", structured, None, None, "application/cloudevents+json"),
    ]


@pytest.mark.parametrize(
    ("form", "answer", "reason"),
    [
        ("raw", lambda _: Answer(body=b"x", headers={"kafka-topic": "elsewhere"}), "elsewhere is not in reply.topics"),
        ("raw", lambda _: Answer(body=b"x", headers={"kafka-tombstone": "true"}), "a tombstone has no body"),
        ("raw", lambda _: Answer(endless=True), "payload.max_size"),
        ("cloudevents", lambda _: Answer(body=b"x", headers={"ce-id": "1"}), "needs ce-specversion"),
        ("cloudevents", lambda _: Answer(body=b'{"id": 1}', headers=STRUCTURED), "with specversion"),
        ("cloudevents", lambda _: Answer(headers={**EVENT, "ce-subject": "zo%EB"}), "not UTF-8"),
        ("json", batch(lambda records: {"replies": [{"id": records[0]["id"], "valeu": 1}]}), "has no value"),
        ("json", batch(lambda _: {"replies": [{"id": "other", "value": 1}]}), "no record in the batch"),
        ("json", batch(lambda records: [{"id": records[0]["id"], "value": 1}]), "cannot be read"),
        ("json", batch(lambda _: {"replies": [{}] * 100_001}), "over 100,000 replies"),
    ],
    ids=[
        "topic",
        "tombstone",
        "endless",
        "half-an-event",
        "no-event",
        "latin-1",
        "misspelt",
        "foreign-id",
        "bare-list",
        "too-many",
    ],
)
def test_a_reply_that_can_never_be_written_fails_its_message(
    kafka, topic, app, start, replies, dead_letter_topic, form, answer, reason
):
    kafka.produce(topic, numbered(1))
    app.handler = answer

    limits = {"retry": {"attempts": 2}, "payload": {"max_size": "2MiB"}}
    start(app={"format": form}, dead_letter={"topic": dead_letter_topic}, **limits)

    assert (replies(), len(app.requests)) == ([], 2)
    [detail] = details(kafka, dead_letter_topic)
    assert reason in detail


def test_an_answer_to_a_batch_may_have_64_mib(kafka, topic, app, start, replies, dead_letter_topic):
    kafka.produce(topic, numbered(2, keys=1))
    app.handler = lambda request: Answer(body=b"{}".ljust(64 * MIB + request.json()["records"][0]["offset"]))

    batches = {"format": "json", "batch": {"max_records": 1}}
    start(app=batches, retry={"attempts": 1}, dead_letter={"topic": dead_letter_topic})

    assert replies() == []
    [letter] = kafka.read(dead_letter_topic)
    assert letter.header("dead-letter-offset") == "1" and "64 MiB" in letter.header("dead-letter-detail")


@in_both_modes
def test_a_reply_that_its_topic_refuses_is_a_dead_letter_and_the_others_go_on(
    kafka, topic, app, start, replies, dead_letter_topic
):
    compacted = kafka.create_topic(config={"cleanup.policy": "compact"})
    records = kafka.produce(topic, [*numbered(20), Record(), *numbered(20)])
    app.handler = echo

    running = start(reply={"topic": compacted}, dead_letter={"topic": dead_letter_topic})

    assert f"reply.topic {compacted}: it is compacted" in running.cli("check", "--connect").stderr
    assert sorted(answered(replies(compacted))) == [record.coordinates for record in records if record.key]
    [detail] = details(kafka, dead_letter_topic)
    assert "no key" in detail and len(app.requests) == len(records)


def test_a_topic_that_refuses_every_reply_makes_no_more_dead_letters_than_the_allowance(
    kafka, topic, app, start, replies, dead_letter_topic
):
    compacted = kafka.create_topic(config={"cleanup.policy": "compact"})
    kafka.produce(topic, [Record() for _ in range(12)])
    app.handler = echo
    running = start(reply={"topic": compacted}, dead_letter={"topic": dead_letter_topic}, retry={"outage_after": 3})
    running.wait_log("a reply was not written")

    kafka.configure_topic(compacted, "cleanup.policy", "delete")

    assert (len(replies(compacted)), len(details(kafka, dead_letter_topic))) == (10, 2)


@in_both_modes
def test_a_missing_topic_is_waited_for_in_bounded_memory(kafka, topic, group, app, start, replies, dead_letter_topic):
    missing, body = unique("missing"), noise(200 * KIB)
    records = kafka.produce(topic, numbered(600, keys=30))
    app.handler = lambda _: Answer(body=body)

    running = start(reply={"topic": missing}, dead_letter={"topic": dead_letter_topic})

    running.wait_log("outage", missing, "does not exist")
    wait_until(lambda: running.status()["apps"][0]["limited_by"] == "replies", "the app to be left alone")
    holds_for(1, lambda: len(app.requests) < 150 and kafka.committed(group, topic).get(0, 0) == 0, "nothing settles")
    assert running.metric("replies_available") == 0 and running.metric("reply_bytes") >= 4 * MIB
    assert running.status()["partitions"][0]["oldest"]["state"] == "replying"
    kafka.create_topic(missing)
    found = replies(missing)
    assert sorted(answered(found), key=lambda place: place[2] % 30) == [
        r.coordinates for n in range(30) for r in records[n::30]
    ]
    assert (len(app.requests), details(kafka, dead_letter_topic)) == (len(records), [])
    running.wait_metric("replies_available", 1)
    assert running.metric("reply_failures_total") > 0 and running.peak_rss() < 96 * MIB


@in_both_modes
def test_one_missing_topic_holds_only_its_own_keys_and_no_stop(kafka, topic, reply_topic, app, start):
    missing = unique("missing")
    kafka.produce(topic, [Record(b"lost", b"a"), Record(b"behind", b"a"), Record(b"other", b"b")])
    app.handler = lambda request: Answer(
        body=request.body, headers={"kafka-topic": missing} if request.offset == 0 else {}
    )

    running = start(reply={"topics": [missing]}, drain={"timeout": "4m"})

    running.wait_metric("replies_total", 1)
    running.stop()
    assert [reply.value for reply in kafka.read_settled(reply_topic)] == [b"other"]


def test_skip_gives_up_a_message_whose_reply_waits(kafka, topic, app, start, dead_letter_topic, dead_letters):
    kafka.produce(topic, numbered(1))
    app.handler = echo
    running = start(reply={"topic": unique("missing")}, dead_letter={"topic": dead_letter_topic})
    running.wait_metric("replies_available", 0)

    running.cli("skip", f"{topic}/0/0")

    assert dead_letters() == [(0, "skipped")]


def test_replies_are_encoded_and_wait_for_their_schema(
    kafka, topic, reply_topic, app, registry, start, replies, dead_letter_topic
):
    kafka.produce(topic, orders(registry.add(ORDER), 2))
    app.handler = lambda request: Answer(body=b'{"n": "text"}') if request.offset else echo(request)
    sections = {"schemas": {"url": registry.url}, "publish": {"schema": True}, "retry": {"attempts": 1}}
    running = start(dead_letter={"topic": dead_letter_topic}, **sections)
    running.wait_log("replies wait", f"{reply_topic}-value")
    assert f"{reply_topic}-value" in running.cli("status").stdout

    schema_id = registry.add(ORDER, subject=f"{reply_topic}-value")

    assert [reply.value for reply in replies()] == [prefix(schema_id) + avro(ORDER, {"n": 0})]
    [detail] = details(kafka, dead_letter_topic)
    assert "does not fit the topic's schema" in detail and len(app.requests) == 2


@pytest.mark.parametrize("form", ["raw", "json"])
def test_a_reply_names_its_branch_of_the_schema(kafka, topic, reply_topic, app, registry, start, replies, form):
    schema_id = registry.add([ORDER, ORDER | {"name": "shop.Refund"}], subject=f"{reply_topic}-value")
    kafka.produce(topic, numbered(1))
    entry = {"value": {"n": 1}, "schema_name": "shop.Refund"}
    alone = Answer(body=b'{"n": 1}', headers={"kafka-schema-name": "shop.Refund"})
    each = batch(lambda records: {"replies": [{"id": records[0]["id"], **entry}]})
    app.handler = each if form == "json" else lambda _: alone

    start(app={"format": form}, schemas={"url": registry.url}, publish={"schema": True})

    assert [reply.value for reply in replies()] == [prefix(schema_id) + b"\2\2"]


def test_a_reply_that_waits_for_its_schema_holds_up_no_stop(kafka, topic, app, registry, start):
    kafka.produce(topic, numbered(1))
    app.handler = echo
    running = start(schemas={"url": registry.url}, publish={"schema": True}, drain={"timeout": "4m"})
    running.wait_metric("replies_available", 0)

    running.stop()

    assert len(app.requests) == 1


def test_a_reply_whose_connection_is_reset_before_its_end_is_not_written(kafka, topic, start, reply_topic):
    kafka.produce(topic, numbered(1))
    with socket.create_server(("127.0.0.1", free_port())) as server:
        running = start(app={"url": f"http://127.0.0.1:{server.getsockname()[1]}/"})
        while not (connection := server.accept()[0]).recv(4096):
            connection.close()
        connection.sendall(b"HTTP/1.0 200 OK\r\n\r\nthe first half")
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        connection.close()

        running.wait_log("will be tried again")

    assert kafka.read(reply_topic) == []


def test_a_decoded_key_goes_on_as_its_own_bytes(kafka, topic, app, registry, start, replies):
    key = prefix(registry.add(ORDER)) + avro(ORDER, {"n": 1})
    kafka.produce(topic, [Record(key=key)])
    app.handler = echo

    start(schemas={"url": registry.url, "keys": True})

    assert [reply.key for reply in replies()] == [key]


@in_both_modes
def test_both_replays_write_replies_and_say_so(kafka, topic, app, start, replies, dead_letter_topic):
    kafka.produce(topic, numbered(2))
    app.handler = lambda request: REJECT if request.offset else echo(request)
    running = start(dead_letter={"topic": dead_letter_topic})
    assert len(replies()) == len(details(kafka, dead_letter_topic)) == 1
    app.handler = echo

    for command, count in [(("dead-letters", "replay"), 1), (("replay", "--topic", topic, "--since", "1h"), 2)]:
        done = running.cli(*command)
        assert "at least once" in done.stderr and re.search(rf"{count} repl(y|ies) written", done.stdout)

    assert sorted(offset for _, _, offset in answered(replies())) == [0, 0, 1, 1]


def test_a_replay_ends_when_its_replies_cannot_be_written(kafka, topic, app, start):
    kafka.produce(topic, numbered(1))
    app.handler = echo

    idle = start(start=False, reply={"topic": unique("missing")}, app={"timeout": "1s"})

    assert "replies cannot be written" in idle.cli("replay", "--topic", topic, "--since", "1h", expect=1).stderr


def test_settings_that_could_never_work_are_refused(topic, start):
    cases = [
        ({"reply": {"topic": topic}}, "reply.topic: is matched by kafka.topics"),
        ({"reply": {"topics": ["a b"]}}, "reply.topics: is no valid name"),
        ({"app": {"routes": [{"reply": topic}]}}, "app.routes[0].reply: is matched"),
        ({"reply": {"topic": None, "exactly_once": True}}, "reply.topic: is required"),
        (
            {"reply": {"exactly_once": True}, "kafka": {"properties": {"isolation.level": "read_uncommitted"}}},
            "isolation",
        ),
        (
            {"reply": {"exactly_once": True}, "kafka": {"properties": {"delivery.timeout.ms": 60_000}}},
            "transaction.timeout",
        ),
    ]
    for sections, complaint in cases:
        assert complaint in start(start=False, **sections).cli("check", expect=2).stderr


@in_both_modes
def test_check_connect_names_a_missing_topic_and_leaves_a_running_sidecar_alone(kafka, topic, app, start, replies):
    app.handler, missing = echo, unique("missing")
    running = start()
    app.wait_delivered(kafka.produce(topic, numbered(1)))

    running.cli("check", "--connect")
    report = failed_check(start(start=False, reply={"topics": [missing]}))

    kafka.produce(topic, numbered(1))
    assert f"reply.topics {missing}" in report and len(replies()) == 2 and not running.log_lines("warn")
