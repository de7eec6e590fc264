"""`app.routes`: where a record goes, and that one route's trouble stays its own."""

import json

import pytest

from harness.app import HANG, Answer
from harness.batches import Batches, batching
from harness.kafka import Record, numbered
from harness.sidecar import outrigger
from harness.util import KIB, holds_for, wait_until

ROUTES_VARIABLE = "OUTRIGGER__APP__ROUTES"


def typed(kind, count, keys=None, value=b"{}"):
    return [Record(value, f"{kind}-{n % (keys or count)}", [("type", kind)]) for n in range(count)]


def test_the_first_route_that_matches_topic_and_headers_wins(kafka, topic, app, sidecar):
    other = kafka.create_topic()
    routes = [
        {"topic": other, "headers": {"type": "refund", "Tenant.ID": "Acme"}, "url": f"{app.origin}/all-three"},
        {"headers": {"type": "refund"}, "url": f"{app.origin}/header?a=b"},
        {"topic": f"^{other[:-1]}.$", "url": f"{app.origin}/topic"},
    ]
    cases = [
        (other, [("Tenant.ID", "Acme"), ("more", "x"), ("type", "refund")], "/all-three"),
        (other, [("Tenant.ID", "acme"), ("type", "refund")], "/header?a=b"),
        (topic, [("Tenant.ID", "Acme"), ("type", "refund")], "/header?a=b"),
        (other, [("Tenant.ID", "Acme")], "/topic"),
        (topic, [("type", "refunded")], "/events"),
        (topic, [("type", None)], "/events"),
        (topic, [], "/events"),
    ]
    producer = kafka.producer()
    records = [kafka.send(producer, name, [Record(headers=headers)])[0] for name, headers, _ in cases]
    sidecar(kafka={"topics": [topic, other]}, app={"routes": routes})
    app.wait_delivered(records)

    assert [[request.path for request in app.requests_for(r)] for r in records] == [[path] for *_, path in cases]


def test_a_dropped_record_settles_without_a_request_and_is_counted(kafka, topic, group, app, sidecar):
    kept, undecodable = typed("order", 3), Record(b"not zstd", headers=[("type", "ping"), ("content-encoding", "zstd")])
    kafka.produce(topic, [*typed("ping", 50), *kept, undecodable, *typed("ping", 50)])
    running = sidecar(app={"routes": [{"headers": {"type": "ping"}, "drop": True}]})
    kafka.wait_caught_up(group, topic)

    app.assert_once_in_order(kept)
    running.wait_metric("records_settled_total", 101, topic=topic, outcome="dropped")
    running.wait_metric("records_settled_total", 3, topic=topic, outcome="delivered")


@pytest.mark.parametrize("source", ["file", "variable"])
def test_an_empty_condition_is_refused_since_it_would_match_everything(sidecar, source):
    conditions = [
        {"topic": ""},
        {"topic": None},
        {"topic": "^"},
        {"headers": {}},
        {"headers": None},
        {"headers": {"type": None}},
        {"headers": {"type": ""}},
        {"tombstone": None},
    ]
    for condition in conditions:
        routes = [{"headers": {"type": "ping"}, "drop": True}, {**condition, "drop": True}]
        given = {"file": {"app": {"routes": routes}}, "variable": {"env": {ROUTES_VARIABLE: json.dumps(routes)}}}

        error = sidecar(start=False, **given[source]).cli("check", expect=2).stderr

        [key] = condition
        assert f"app.routes[1].{key}" in error, condition


def test_a_route_may_match_tombstones_or_all_but_them_or_everything(kafka, topic, app, sidecar):
    routes = [
        {"tombstone": False, "headers": {"type": "order"}, "url": f"{app.origin}/orders"},
        {"tombstone": True, "url": f"{app.origin}/deleted"},
        {"url": f"{app.origin}/rest"},
    ]
    cases = [
        (None, "order", "/deleted"),
        (b"", "order", "/orders"),
        (b"{}", "order", "/orders"),
        (None, "note", "/deleted"),
        (b"", "note", "/rest"),
    ]
    records = kafka.produce(topic, [Record(value, "key", [("type", kind)]) for value, kind, _ in cases])
    sidecar(app={"routes": routes})

    assert [request.path for request in app.wait_delivered(records)] == [path for *_, path in cases]


def test_the_routes_that_check_prints_load_again(topic, app, sidecar, tmp_path):
    routes = [
        {"topic": topic, "drop": True},
        {"headers": {"type": "note"}, "content_type": "text/plain"},
        {"tombstone": False, "url": f"{app.origin}/live"},
        {"drop": True},
    ]
    printed = sidecar(start=False, app={"routes": routes}).cli("check").stdout
    (tmp_path / "printed.yaml").write_text(printed)

    assert outrigger("check", "-c", tmp_path / "printed.yaml").stdout == printed
    assert "tombstone: false" in printed


def test_check_warns_of_a_route_for_a_topic_that_is_not_read(sidecar):
    topics = ["orders", "ordres", "audit-eu", "^ord.*", "^audit-e.*", "audit"]
    routes = [{"topic": topic, "drop": True} for topic in topics]

    warnings = (
        sidecar(start=False, kafka={"topics": ["orders", "^audit-.*"]}, app={"routes": routes}).cli("check").stderr
    )

    assert [topic for n, topic in enumerate(topics) if f"app.routes[{n}].topic" in warnings] == ["ordres", "audit"]


def test_a_chunked_message_is_routed_by_the_headers_of_its_first_chunk(kafka, topic, group, app, sidecar):
    def chunks(kind):
        place = [[("chunk-message-id", kind), ("chunk-index", str(index)), ("chunk-count", "2")] for index in (0, 1)]
        return [Record("ab", "k", [*place[0], ("type", kind)]), Record("cd", "k", place[1])]

    kafka.produce(topic, chunks("ping") + chunks("refund"))
    routes = [{"headers": {"type": "ping"}, "drop": True}, {"headers": {"type": "refund"}, "url": f"{app.origin}/r"}]
    running = sidecar(app={"routes": routes})
    kafka.wait_caught_up(group, topic)

    assert [(request.path, request.body) for request in app.requests] == [("/r", b"abcd")]
    running.wait_metric("records_settled_total", 2, outcome="dropped")


def test_a_routes_content_type_is_the_fallback_for_its_records(kafka, topic, app, sidecar):
    own = Record(headers=[("type", "note"), ("content-type", "text/csv")])
    records = kafka.produce(topic, [*typed("note", 1), own, *typed("order", 1)])
    sidecar(app={"routes": [{"headers": {"type": "note"}, "content_type": "text/plain"}]})
    app.wait_delivered(records)

    found = [app.requests_for(record)[0].header("content-type") for record in records]
    assert found == ["text/plain", "text/csv", "application/json"]


def test_a_key_stays_in_order_across_routes(kafka, topic, group, app, sidecar):
    records = kafka.produce(topic, [Record(key=f"{n % 7}", headers=[("type", f"{n % 2}")]) for n in range(140)])
    app.handler = lambda request: Answer(delay=0.01 if request.path == "/slow" else 0)
    sidecar(app={"routes": [{"headers": {"type": "1"}, "url": f"{app.origin}/slow"}]})
    kafka.wait_caught_up(group, topic)

    app.assert_once_in_order(records)
    assert sum(request.path == "/slow" for request in app.requests) == 70


def test_a_batch_holds_the_records_of_one_url(kafka, topic, group, app, sidecar):
    records = kafka.produce(topic, [Record(b"1", f"{n % 50}", [("type", f"{n % 3}")]) for n in range(600)])
    routes = [
        {"headers": {"type": "1"}, "url": f"{app.origin}/text", "content_type": "text/plain"},
        {"headers": {"type": "2"}, "drop": True},
    ]
    batches = Batches(app)
    sidecar(app={"routes": routes, **batching()})
    kafka.wait_caught_up(group, topic)

    batches.assert_once_in_order(record for record in records if record.header("type") != "2")
    found = {(b.request.path, e.offset % 3, "value" in e.fields) for b in batches.sent for e in b.entries}
    assert found == {("/events", 0, True), ("/text", 1, False)}


@pytest.mark.parametrize("fault", ["down", 404, 503, "hanging"])
def test_a_failing_route_holds_its_backlog_while_the_others_go_on(
    fault, kafka, topic, group, dead_letter_topic, app, make_app, sidecar
):
    failing = make_app(lambda _: HANG if fault == "hanging" else fault)
    if fault == "down":
        failing.stop()
    held, healthy = typed("refund", 200, keys=50), typed("order", 400, keys=50)
    kafka.produce(topic, [record for pair in zip(held, healthy[:200], strict=True) for record in pair])
    running = sidecar(
        app={"routes": [{"headers": {"type": "refund"}, "url": failing.url}], "timeout": "1s"},
        retry={"attempts": 4, "outage_after": 5},
        dead_letter={"topic": dead_letter_topic},
    )
    wait_until(lambda: running.metric("outages_total"), "the route's outage")
    kafka.produce(topic, healthy[200:])
    app.wait_delivered(healthy)
    holds_for(0.5, lambda: running.metric("app_available", url=failing.url) == 0, "the route's outage lasts")
    assert running.metric("app_available", url=app.url) == 1
    assert kafka.committed(group, topic).get(0, 0) == 0

    failing.handler = lambda _: 200
    if fault == "down":
        failing.start()
    kafka.wait_caught_up(group, topic)
    failing.assert_once_in_order(held)
    assert kafka.read(dead_letter_topic) == []


def test_a_busy_route_that_starts_to_hang_leaves_requests_for_the_others(kafka, topic, app, make_app, sidecar):
    hanging = make_app(lambda _: Answer(delay=0.02))
    route = {"headers": {"type": "refund"}, "url": hanging.url}
    sidecar(app={"routes": [route], "timeout": "2m"}, workers={"concurrency": 16})
    hanging.wait_delivered(kafka.produce(topic, typed("refund", 300)))
    hanging.handler = lambda _: HANG
    kafka.produce(topic, typed("refund", 100))
    hanging.wait_open(8)

    healthy = kafka.produce(topic, typed("order", 100))
    app.wait_delivered(healthy, timeout=15)
    app.assert_once_in_order(healthy)


def test_a_backlog_beyond_the_buffer_on_a_route_that_is_down_does_not_stop_other_topics(
    kafka, topic, app, make_app, sidecar
):
    down, other = make_app(), kafka.create_topic()
    down.stop()
    held = kafka.produce(other, typed("refund", 800, value=b"x" * 8 * KIB))
    running = sidecar(
        kafka={"topics": [topic, other]}, app={"routes": [{"topic": other, "url": down.url}]}, buffer={"size": "1MiB"}
    )
    wait_until(lambda: running.metric("outages_total"), "the route's outage")
    app.wait_delivered(kafka.produce(topic, numbered(1000)))
    assert running.metric("pending_records", topic=other) < len(held)

    down.start()
    down.wait_delivered(held)
    down.assert_once_in_order(held)
