"""What the app sees of a record in the `raw` format."""

from harness.kafka import Record, numbered
from harness.util import unique

TRACEPARENT = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"


def test_a_record_becomes_one_post_with_its_coordinates(kafka, topic, app, sidecar):
    kafka.grow_topic(topic, 3)
    kafka.produce(topic, numbered(2, partition=2))
    headers = [("Trace_Id", "a"), ("tag", "1"), ("tag", "2")]
    [record] = kafka.produce(topic, [Record(b'{"a":1}', "order-1", headers, partition=2, timestamp=1767225600000)])
    sidecar()
    app.wait_delivered(3)

    [request] = app.requests_for(record)
    assert (request.method, request.path, request.body) == ("POST", "/events", b'{"a":1}')
    assert {name: value for name, value in request.headers if not name.startswith(("kafka-header-", "user-"))} == {
        "host": f"127.0.0.1:{app.port}",
        "content-length": "7",
        "content-type": "application/json",
        "kafka-topic": topic,
        "kafka-partition": "2",
        "kafka-offset": "2",
        "kafka-timestamp": "1767225600000",
        "kafka-key": "order-1",
        "kafka-attempt": "1",
        "idempotency-key": f'"{topic}/2/2/1767225600000"',
    }
    assert [header for header in request.headers if header[0].startswith("kafka-header-")] == [
        ("kafka-header-trace-id", "a"),
        ("kafka-header-tag", "1"),
        ("kafka-header-tag", "2"),
    ]


def test_the_records_content_type_wins_over_the_configured_one(kafka, topic, app, sidecar):
    typed, plain = kafka.produce(topic, [Record(headers=[("content-type", "text/csv; charset=utf-8")]), Record()])
    sidecar(app={"content_type": "application/avro"})
    app.wait_delivered(2)

    assert app.requests_for(typed)[0].header("content-type") == "text/csv; charset=utf-8"
    assert app.requests_for(plain)[0].header("content-type") == "application/avro"


def test_fixed_headers_and_the_urls_query_go_with_the_request(kafka, topic, app, sidecar):
    kafka.produce(topic, numbered(1))
    sidecar(app={"url": f"{app.origin}/in?source=kafka", "headers": {"X-Token": "Bearer Abc"}})

    [request] = app.wait_delivered(1)
    assert (request.path, request.header("x-token")) == ("/in?source=kafka", "Bearer Abc")


def test_trace_context_is_passed_on_only_when_valid(kafka, topic, app, sidecar):
    traced = [Record(headers=[("traceparent", parent), ("tracestate", "a=1, b=2")]) for parent in (TRACEPARENT, "00-x")]
    valid, invalid = kafka.produce(topic, traced)
    sidecar()
    app.wait_delivered(2)

    [request] = app.requests_for(valid)
    assert (request.header("traceparent"), request.header("tracestate")) == (TRACEPARENT, "a=1, b=2")
    assert app.requests_for(invalid)[0].header("traceparent") is None


def test_a_retry_counts_the_attempt_and_keeps_the_idempotency_key(kafka, topic, app, sidecar):
    app.handler = lambda request: 200 if request.attempt == 3 else 500
    kafka.produce(topic, numbered(1))
    sidecar()
    app.wait_delivered(1)

    assert [request.attempt for request in app.requests] == [1, 2, 3]
    assert len({request.header("idempotency-key") for request in app.requests}) == 1


def test_topics_are_read_by_name_and_by_pattern(kafka, topic, app, sidecar):
    prefix = unique("family")
    topics = [topic, kafka.create_topic(f"{prefix}-a"), kafka.create_topic(f"{prefix}-b")]
    records = [record for name in topics for record in kafka.produce(name, numbered(5))]
    kafka.produce(kafka.create_topic(f"other-{prefix}-c"), numbered(5))
    sidecar(kafka={"topics": [topic, f"^{prefix}-.*"]}).wait_assigned(3)

    app.wait_delivered(records)
    app.assert_once_in_order(records)
