"""Request headers beyond the record's own: `app.headers` and trace context."""

import pytest

from harness.kafka import Record

TRACEPARENT = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
TRACESTATE = "congo=t61rcWkgMzE, rojo=00f0%67"


def values(request, name):
    return [value for found, value in request.headers if found == name]


@pytest.mark.parametrize("app_format", ["raw", "json", "cloudevents"])
def test_fixed_headers_are_on_every_request_and_no_record_can_replace_them(app_format, kafka, topic, app, sidecar):
    kafka.produce(topic, [Record(headers=[("Authorization", "forged")]), Record(headers=[("type", "refund")])])
    fixed = {"Authorization": "Bearer a b%", "x-Api.Version": "007"}
    routes = [{"headers": {"type": "refund"}, "url": f"{app.origin}/refunds"}]
    sidecar(app={"format": app_format, "headers": fixed, "routes": routes})

    found = {r.path: (values(r, "authorization"), values(r, "x-api.version")) for r in app.wait_requests(2)}
    assert found == dict.fromkeys(["/events", "/refunds"], (["Bearer a b%"], ["007"]))


@pytest.mark.parametrize("header", [{"bad name": "x"}, {"x-token": "a\r\nb"}, {"Content-Length": "0"}])
def test_a_fixed_header_that_would_break_the_request_is_refused(header, sidecar):
    assert "app.headers" in sidecar(start=False, app={"headers": header}).cli("check", expect=2).stderr


@pytest.mark.parametrize("app_format", ["raw", "cloudevents"])
def test_trace_context_is_passed_on_unchanged_only_when_valid(app_format, kafka, topic, app, sidecar):
    invalid = [
        "tea",
        TRACEPARENT.upper(),
        TRACEPARENT[:-1],
        f"{TRACEPARENT}\r\nx: y",
        f"ff{TRACEPARENT[2:]}",
        f"00-{'0' * 32}-b7ad6b7169203331-01",
        f"{TRACEPARENT[:36]}{'0' * 16}-01",
    ]
    cases = [
        ([("traceparent", TRACEPARENT), ("tracestate", TRACESTATE)], [TRACEPARENT], [TRACESTATE]),
        ([("traceparent", TRACEPARENT), ("tracestate", b"a=\r\n\xff")], [TRACEPARENT], []),
        ([("tracestate", TRACESTATE)], [], []),
        *(([("traceparent", parent), ("tracestate", TRACESTATE)], [], []) for parent in invalid),
    ]
    records = kafka.produce(topic, [Record(headers=headers) for headers, _, _ in cases])
    sidecar(app={"format": app_format})
    requests = sorted(app.wait_delivered(records), key=lambda request: request.offset)

    assert [(values(r, "traceparent"), values(r, "tracestate")) for r in requests] == [case[1:] for case in cases]
