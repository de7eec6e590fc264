"""Values compressed by other libraries than ours reach the app decoded."""

from harness.chunks import COMPRESS, encoded
from harness.kafka import Record

BODY = b"".join(b'{"line":%d}\n' % n for n in range(20_000))


def test_every_encoding_is_decoded_in_any_letter_case(kafka, topic, app, sidecar):
    size = [("uncompressed-size", str(len(BODY)))]
    records = [encoded(BODY, encoding) for encoding in COMPRESS]
    for encoding, compress in COMPRESS.items():
        records.append(Record(compress(BODY), headers=[("content-encoding", encoding.upper()), *size]))
    kafka.produce(topic, records)
    sidecar()

    successes = app.wait_delivered(records)
    assert [request.offset for request in successes if request.body != BODY] == []
    names = {name for request in successes for name, _ in request.headers}
    assert not names & {"content-encoding", "kafka-header-content-encoding", "kafka-header-uncompressed-size"}


def test_an_unknown_encoding_passes_through_with_its_header(kafka, topic, app, sidecar):
    kafka.produce(topic, [Record(b"plain", headers=[("content-encoding", "utf-8")])])
    sidecar()

    [request] = app.wait_delivered(1)
    assert (request.body, request.header("kafka-header-content-encoding")) == (b"plain", "utf-8")


def test_an_undecodable_record_is_held_and_reported_when_there_is_no_dead_letter_topic(
    kafka, topic, group, app, sidecar
):
    broken = Record(COMPRESS["gzip"](BODY)[:-100], "broken", [("content-encoding", "gzip")])
    before, _, after = kafka.produce(topic, [Record(), broken, Record()])
    running = sidecar()
    app.wait_delivered([before, after])
    running.wait_log(topic, "decod")
    running.stop()

    assert app.requests_for(broken) == []
    assert kafka.committed(group, topic) == {0: broken.offset}
