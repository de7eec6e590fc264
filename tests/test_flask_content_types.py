"""Content types as Spring and other producers write them, read by Flask, which is strict about them."""

import base64
import json

import pytest

from harness.kafka import Record
from harness.servers import GUNICORN, serve
from harness.util import ROOT

JSON, TEXT = "application/json", "text/plain"
# A record's header and value, and the content type that follows.
CASES = [
    (("content-type", '"application/json"'), '{"n":1}', JSON),
    (("contentType", '"text/plain"'), "tea", TEXT),
    (("contentType", "text/plain"), '{"n":2}', TEXT),
    (("contentType", '"application/json"'), '{"n":3}', JSON),
    (("content-type", 'text/plain; charset="utf-8"'), "thé", 'text/plain; charset="utf-8"'),
    # These name no media type, so `app.content_type` holds.
    (("content-type", "json"), '{"n":4}', JSON),
    (("content-type", '""'), '{"n":5}', JSON),
    (("contentType", '{"type":"text","subtype":"plain"}'), '{"n":6}', JSON),
]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serve([*GUNICORN, "flask_app:app"], ROOT / "tests" / "servers", tmp_path_factory.mktemp("flask")) as running:
        yield running


@pytest.fixture
def deliver(server, kafka, topic, group, dead_letter_topic, sidecar):
    """Returns the requests that Flask could read, in order."""

    def run(format):
        server.request_log.write_bytes(b"")
        kafka.produce(topic, [Record(value, "key", [header]) for header, value, _ in CASES])
        sidecar(app={"url": server.url, "format": format}, dead_letter={"topic": dead_letter_topic})
        kafka.wait_caught_up(group, topic)
        return [json.loads(line) for line in server.request_log.read_bytes().splitlines()]

    return run


@pytest.mark.parametrize("format", ["raw", "cloudevents"])
def test_a_request_has_the_media_type_that_its_record_means(format, deliver):
    seen = [(dict(request["headers"])["Content-Type"], request["body"]) for request in deliver(format)]

    assert seen == [(kind, json.loads(value) if kind == JSON else value) for _, value, kind in CASES]


def test_a_batch_embeds_only_the_values_that_their_records_mean_as_json(deliver):
    entries = [entry for request in deliver("json") for entry in request["body"]["records"]]

    assert [(entry.get("value"), entry.get("value_base64")) for entry in entries] == [
        (json.loads(value), None) if kind == JSON else (None, base64.b64encode(value.encode()).decode())
        for _, value, kind in CASES
    ]
