"""Spans, beside a producer and an app that use OpenTelemetry's own SDK; and the log's line for each try."""

import gzip
import json
from urllib.request import ProxyHandler, Request, build_opener

import pytest
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.propagate import extract, inject
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from harness.app import HANG, OK, Answer
from harness.kafka import Record, numbered
from harness.util import MIB, free_port, port_open, wait_until

ENDPOINT = "OTEL_EXPORTER_OTLP_ENDPOINT"


@pytest.fixture
def collector(make_app):
    return make_app()


@pytest.fixture
def sdk(collector):
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(f"{collector.origin}/v1/traces")))
    yield provider
    provider.shutdown()


def exported(collector):
    for request in collector.successes:
        assert (request.path, dict(request.headers)["content-type"]) == ("/v1/traces", "application/x-protobuf")
        body = gzip.decompress(request.body) if request.header("content-encoding") == "gzip" else request.body
        yield from ExportTraceServiceRequest.FromString(body).resource_spans


def spans(collector):
    found = [span for resource in exported(collector) for scope in resource.scope_spans for span in scope.spans]
    return sorted(found, key=lambda span: span.start_time_unix_nano)


def attributes(holder):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in holder.attributes}


def context(number, flags="01"):
    return [("traceparent", f"00-{number:032x}-{number:016x}-{flags}")]


def test_a_producer_the_sidecar_and_an_app_give_one_trace_with_its_retry(
    kafka, topic, group, app, sidecar, collector, sdk
):
    tracer, headers = sdk.get_tracer("shop"), {}

    def handle(request):
        with tracer.start_as_current_span("handle", extract(dict(request.headers))):
            return Answer(500, body=b"secret answer") if request.attempt == 1 else OK

    app.handler = handle
    with tracer.start_as_current_span("order"):
        inject(headers)
        kafka.produce(topic, [Record(b"secret value", "secret key", [*headers.items(), ("secret", "secret")])])
    running = sidecar(env={ENDPOINT: collector.origin}, log={"level": "debug"})
    kafka.wait_caught_up(group, topic)
    running.stop()
    sdk.force_flush()

    order, failed, first, done, second = found = spans(collector)
    assert [span.name for span in found] == ["order", *[f"process {topic}", "handle"] * 2]
    assert {span.trace_id for span in found} == {order.trace_id}
    assert [span.parent_span_id for span in (failed, first, done, second)] == [
        span.span_id for span in (order, failed, order, done)
    ]
    assert (failed.status.code, attributes(failed)["error.type"]) == (Status.STATUS_CODE_ERROR, "failed")
    assert (done.kind, done.status.code) == (Span.SPAN_KIND_CONSUMER, Status.STATUS_CODE_UNSET)
    assert attributes(done) == {
        "messaging.system": "kafka",
        "messaging.operation.name": "process",
        "messaging.operation.type": "process",
        "messaging.destination.name": topic,
        "messaging.destination.partition.id": "0",
        "messaging.consumer.group.name": group,
        "messaging.message.id": f"{topic}/0/0",
        "messaging.kafka.offset": 0,
        "outrigger.attempt": 2,
        "http.response.status_code": 200,
    }
    assert "outrigger" in {attributes(each.resource)["service.name"] for each in exported(collector)}
    assert not any(b"secret" in request.body for request in collector.requests)
    tries = [json.loads(line) for line in running.log_lines('"a try"')]
    assert [(line["id"], line["attempt"], line["answer"], line["trace_id"]) for line in tries] == [
        (f"{topic}/0/0", attempt, f"status {status}", order.trace_id.hex()) for attempt, status in ((1, 500), (2, 200))
    ]
    assert all(line["seconds"] > 0 for line in tries)


def test_a_batch_is_linked_to_each_of_its_records(kafka, topic, group, app, sidecar, collector):
    kafka.produce(topic, [Record(headers=context(n)) for n in range(1, 201)])
    running = sidecar(env={ENDPOINT: collector.origin}, app={"format": "json", "batch": {"max_records": 200}})
    kafka.wait_caught_up(group, topic)
    running.stop()

    found = spans(collector)
    assert sorted(int.from_bytes(link.span_id) for span in found for link in span.links) == list(range(1, 201))
    assert {span.parent_span_id for span in found} == {b""}
    assert sum(attributes(span)["messaging.batch.message_count"] for span in found) == 200
    assert {each.header("traceparent").split("-")[2] for each in app.requests} == {span.span_id.hex() for span in found}


def test_a_published_message_is_sent_and_processed_in_its_callers_trace(kafka, topic, group, app, sidecar, collector):
    port = free_port()
    running = sidecar(env={ENDPOINT: collector.origin}, publish={"listen": f"127.0.0.1:{port}"})
    wait_until(lambda: port_open(port), "publish.listen")
    build_opener(ProxyHandler({})).open(Request(f"http://127.0.0.1:{port}/topics/{topic}", b"{}", dict(context(7))))
    kafka.wait_caught_up(group, topic)
    running.stop()

    send, process = spans(collector)
    assert (send.name, send.kind, int.from_bytes(send.parent_span_id)) == (f"send {topic}", Span.SPAN_KIND_PRODUCER, 7)
    assert (process.trace_id, process.parent_span_id) == (send.trace_id, send.span_id)


def test_a_reply_is_sent_in_the_trace_of_its_try(kafka, topic, group, reply_topic, app, sidecar, collector):
    kafka.produce(topic, [Record(headers=context(7))])
    app.handler = lambda _: Answer(body=b"{}")
    running = sidecar(env={ENDPOINT: collector.origin}, reply={"topic": reply_topic})
    kafka.wait_caught_up(group, topic)
    running.stop()

    process, send = spans(collector)
    assert (send.name, send.trace_id, send.parent_span_id) == (f"send {reply_topic}", process.trace_id, process.span_id)
    assert send.span_id.hex() in kafka.read(reply_topic)[0].header("traceparent")


def test_the_standard_variables_are_obeyed(kafka, topic, group, app, sidecar, collector):
    kafka.produce(topic, [Record(headers=context(1, "03")), Record(headers=context(2, "00")), Record()])
    variables = {
        "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"{collector.origin}/v1/traces",
        "OTEL_EXPORTER_OTLP_HEADERS": "x-api-key=a%20b",
        "OTEL_EXPORTER_OTLP_COMPRESSION": "gzip",
        "OTEL_SERVICE_NAME": "orders",
        "OTEL_RESOURCE_ATTRIBUTES": "team=the%20shop,service.name=other",
        "OTEL_TRACES_SAMPLER": "parentbased_traceidratio",
        "OTEL_TRACES_SAMPLER_ARG": "0",
    }
    running = sidecar(env=variables)
    kafka.wait_caught_up(group, topic)
    running.stop()

    assert [attributes(span)["messaging.kafka.offset"] for span in spans(collector)] == [0]
    [request], [resource] = collector.requests, exported(collector)
    assert (request.header("x-api-key"), request.header("content-encoding")) == ("a b", "gzip")
    assert {"service.name": "orders", "team": "the shop"}.items() <= attributes(resource.resource).items()
    flags = {request.offset: request.header("traceparent")[-2:] for request in app.requests}
    assert flags == {0: "03", 1: "00", 2: "00"}


@pytest.mark.parametrize(
    "variable", ["OTEL_SDK_DISABLED=true", "OTEL_TRACES_EXPORTER=none", "OTEL_EXPORTER_OTLP_PROTOCOL=grpc"]
)
def test_with_spans_off_the_records_context_passes_unchanged(kafka, topic, group, app, sidecar, collector, variable):
    kafka.produce(topic, [Record(headers=context(1))])
    running = sidecar(env=dict([(ENDPOINT, collector.origin), variable.split("=")]))
    kafka.wait_caught_up(group, topic)
    running.stop()

    assert (app.requests[0].header("traceparent"), collector.requests) == (context(1)[0][1], [])
    assert bool(running.log_lines("error", "no spans are sent")) == ("grpc" in variable)


@pytest.mark.parametrize("trouble", ["down", "hung"])
def test_a_collector_in_trouble_costs_no_delivery_and_no_memory(kafka, topic, app, sidecar, collector, trouble):
    collector.handler = lambda _: HANG
    if trouble == "down":
        collector.stop()
    running = sidecar(env={ENDPOINT: collector.origin})
    early = kafka.produce(topic, numbered(10_000))
    app.wait_delivered(early, 60)
    before = running.peak_rss()
    late = kafka.produce(topic, numbered(20_000))
    app.wait_delivered(late, 90)

    # Kept spans would take 20 MiB.
    assert running.peak_rss() < before + 12 * MIB
    running.stop()
    app.assert_once_in_order(early + late)
