"""`publish.listen`: an app sends a message of any size with one request."""

import http.client
import json
import resource
import socket
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from itertools import cycle

import pytest

from harness.chunks import DECOMPRESS, assert_bodies, joined, noise, own_headers, pieces, prose
from harness.kafka import Record
from harness.sidecar import limited
from harness.util import KIB, MIB, free_port, port_open, unique, wait_until


def connect(sidecar):
    address = sidecar.settings["publish"]["listen"]
    if not address.startswith("unix:"):
        return http.client.HTTPConnection(address, timeout=30)
    connection = http.client.HTTPConnection("localhost")
    connection.sock = socket.socket(socket.AF_UNIX)
    connection.sock.connect(address.removeprefix("unix:"))
    return connection


def post(sidecar, topic, body, headers=None, method="POST"):
    with closing(connect(sidecar)) as connection:
        connection.request(method, f"/topics/{topic}", body, headers or {})
        answer = connection.getresponse()
        return answer.status, answer.read().decode()


@pytest.fixture
def publisher(sidecar):
    def start(encoding=None, **sections):
        port = free_port()
        running = sidecar(publish={"listen": f"127.0.0.1:{port}", "encoding": encoding}, **sections)
        wait_until(lambda: port_open(port), "the publishing port")
        return running

    return start


@pytest.fixture
def many_open_files():
    """Many systems let a process open only 1,024 files unless it asks for more."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 4096), hard))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def test_the_answer_comes_once_every_chunk_is_in_the_log(kafka, topic, publisher):
    kafka.grow_topic(topic, 4)
    body = noise(5 * MIB)

    status, answer = post(publisher(), topic, body)
    ends = kafka.end_offsets(topic)

    chunks = kafka.read(topic)
    last = chunks[-1]
    assert status == 200
    place = {"topic": topic, "partition": last.partition, "offset": last.offset}
    assert json.loads(answer) == place | {"id": "{topic}/{partition}/{offset}".format(**place), "chunks": 6}
    assert ends[last.partition] == len(chunks) == 6
    assert joined(chunks) == body


def test_the_key_and_headers_come_back_in_the_delivery(kafka, topic, app, publisher):
    headers = {
        "kafka-key": "%00%FF%20k",
        "kafka-header-tenant": "a%0D%0Ab",
        "content-type": "text/csv",
        "user-agent": "not a record header",
    }
    body = prose(2 * MIB)

    assert post(publisher(), topic, body, headers)[0] == 200
    [request] = app.wait_delivered(1)

    [record] = kafka.read(topic)
    assert (record.key, record.header("tenant")) == (b"\0\xff k", "a\r\nb")
    assert (record.header("content-encoding"), record.header("user-agent")) == ("zlib", None)
    assert (request.body, request.key, request.header("content-type")) == (body, record.key, "text/csv")
    assert ("tenant", "a%0D%0Ab") in own_headers(request.headers)


def test_a_message_that_fits_one_record_is_written_as_it_is(kafka, topic, publisher):
    bodies, running = [json.dumps({"text": "a" * size}).encode() for size in (4200, 900 * KIB)], publisher()

    for body in bodies:
        post(running, topic, body, {"content-type": "application/json"})
        post(running, topic, iter(pieces(body, 3)), {"content-type": "application/json"})

    records = kafka.read(topic)
    assert [record.headers for record in records] == [[(b"content-type", b"application/json")]] * 4
    assert [record.value for record in records] == [bodies[0], bodies[0], bodies[1], bodies[1]]


def test_a_named_codec_compresses_from_the_minimum_size(kafka, topic, publisher):
    running = publisher(encoding="gzip")

    post(running, topic, b"a" * 4095)
    post(running, topic, b"a" * 4096)

    small, compressed = kafka.read(topic)
    assert (small.value, small.headers) == (b"a" * 4095, [])
    assert (compressed.header("content-encoding"), DECOMPRESS["gzip"](compressed.value, 4096)) == ("gzip", b"a" * 4096)


def test_a_tombstone_differs_from_an_empty_body(kafka, topic, publisher):
    running = publisher()

    post(running, topic, b"", {"kafka-key": "k", "kafka-tombstone": "true"})
    post(running, topic, b"", {"kafka-key": "k"})

    assert [record.value for record in kafka.read(topic)] == [None, b""]


def test_a_key_goes_where_the_java_client_puts_it(kafka, topic, publisher):
    kafka.grow_topic(topic, 7)
    expected = kafka.produce(topic, [Record(key=f"key-{n}") for n in range(20)])
    running = publisher()

    answers = [json.loads(post(running, topic, b"{}", {"kafka-key": record.key})[1]) for record in expected]

    assert [answer["partition"] for answer in answers] == [record.partition for record in expected]


def test_concurrent_requests_of_unknown_length_stay_apart(kafka, topic, group, app, publisher):
    bodies, running = [noise(2 * MIB + n) for n in range(8)], publisher()

    with ThreadPoolExecutor(len(bodies)) as pool:
        answers = list(pool.map(lambda body: post(running, topic, iter(pieces(body, 20))), bodies))
    kafka.wait_caught_up(group, topic)

    assert {status for status, _ in answers} == {200}
    assert_bodies(app, bodies)
    running.wait_metric("published_messages_total", len(bodies))


@pytest.mark.usefixtures("many_open_files")
def test_800_clients_at_once_stay_within_the_memory_bound(kafka, publisher):
    unread, body, running = kafka.create_topic(), noise(250_000), publisher()
    together = threading.Barrier(800)

    def client(_):
        together.wait()
        return post(running, unread, body)[0]

    with ThreadPoolExecutor(together.parties) as pool:
        statuses = Counter(pool.map(client, range(together.parties)))

    assert statuses == {200: 800}
    assert kafka.end_offsets(unread) == {0: 800}
    assert running.peak_rss() < 100 * MIB
    kafka.delete_topic(unread)


def test_stalled_uploads_hold_up_no_other_client(kafka, publisher):
    unread, running = kafka.create_topic(), publisher()
    bodies = [noise(size) for size in (10, 250 * KIB, 900 * KIB, 3 * MIB)]

    with ExitStack() as connections:
        stalled = [connections.enter_context(closing(connect(running))) for _ in range(20)]
        for connection, body in zip(stalled, cycle(bodies)):
            connection.request("POST", f"/topics/{unread}", body[:-1], {"content-length": str(len(body))})

        assert [post(running, unread, body)[0] for body in bodies] == [200] * len(bodies)

        # Had the others waited until these timed out, these could not be finished.
        for connection, body in zip(stalled, cycle(bodies)):
            connection.send(body[-1:])
        assert [connection.getresponse().status for connection in stalled] == [200] * 20
    kafka.delete_topic(unread)


@pytest.mark.usefixtures("many_open_files")
@pytest.mark.parametrize("listener", ["admin", "publish"])
def test_more_idle_connections_than_the_process_may_open_files_stop_nothing(
    kafka, topic, group, dead_letter_topic, app, sidecar, listener
):
    ports = {"publish": free_port()}
    running = sidecar(
        start=False, publish={"listen": f"127.0.0.1:{ports['publish']}"}, dead_letter={"topic": dead_letter_topic}
    )
    ports["admin"], running.wrapper = running.admin_port, limited(nofile=1024)
    running.start().wait_assigned()
    app.handler = lambda _: 422

    with ExitStack() as idle:
        for _ in range(1050):
            idle.enter_context(socket.create_connection(("127.0.0.1", ports[listener]), timeout=30))

        assert running.http("/livez")[0] == 200
        assert post(running, topic, b"rejected")[0] == 200
        kafka.wait_caught_up(group, topic)

    assert [letter.value for letter in kafka.read(dead_letter_topic)] == [b"rejected"]
    assert running.log_lines("too many open files") == []


def test_it_listens_on_a_unix_socket_and_again_after_a_crash(kafka, topic, sidecar, tmp_path):
    running = sidecar(publish={"listen": f"unix:{tmp_path}/s"})
    running.wait_assigned()
    assert post(running, topic, b"before")[0] == 200

    running.kill()
    running.start().wait_state("joining")

    assert post(running, topic, b"after")[0] == 200
    assert [record.value for record in kafka.read(topic)] == [b"before", b"after"]


def test_it_takes_messages_while_the_app_is_not_ready(kafka, topic, app, publisher):
    app.stop()

    assert post(publisher(), topic, b"early")[0] == 200
    assert [record.value for record in kafka.read(topic)] == [b"early"]


def test_a_bad_request_is_refused_and_sends_nothing(kafka, topic, publisher):
    running, missing = publisher(payload={"max_size": "64KiB"}), unique("missing")

    status, answer = post(running, missing, b"{}")
    assert status == 404 and missing in answer
    assert post(running, topic, bytes(64 * KIB + 1))[0] == 413
    assert post(running, topic, iter([bytes(64 * KIB + 1)]))[0] == 413
    assert post(running, topic, b"{}", {"kafka-header-chunk-index": "0"})[0] == 400
    assert post(running, topic, None, method="GET")[0] == 405

    assert kafka.read(topic) == []
    assert running.metric("published_messages_total") == 0


def test_a_request_that_breaks_off_sends_nothing(kafka, topic, publisher):
    running = publisher()
    with closing(connect(running)) as connection:
        connection.request("POST", f"/topics/{topic}", noise(3 * MIB), {"content-length": str(4 * MIB)})
        connection.sock.shutdown(socket.SHUT_WR)
        answer = connection.sock.recv(KIB)

    assert not answer.startswith(b"HTTP/1.1 2")
    assert post(running, topic, b"whole")[0] == 200
    assert [record.value for record in kafka.read(topic)] == [b"whole"]


def test_a_message_that_kafka_does_not_take_is_answered_503(old_kafka, publisher):
    # Kafka 4 would lower `min.insync.replicas` to the one replica that there is.
    short_of_replicas = old_kafka.create_topic(config={"min.insync.replicas": 2})
    settings = {"brokers": [old_kafka.bootstrap], "properties": {"delivery.timeout.ms": 1000}}

    assert post(publisher(kafka=settings), short_of_replicas, b"body")[0] == 503
    assert old_kafka.end_offsets(short_of_replicas) == {0: 0}


@pytest.mark.parametrize("every_interface", ["0.0.0.0", "[::]"])
def test_an_address_beyond_loopback_is_refused(sidecar, every_interface):
    settings = sidecar(start=False, publish={"listen": f"{every_interface}:{free_port()}"})

    error = settings.cli("check", expect=2).stderr

    assert "publish.listen" in error and "loopback" in error


def test_a_record_that_the_topic_can_never_take_is_a_bad_request(kafka, publisher):
    compacted, running = kafka.create_topic(config={"cleanup.policy": "compact"}), publisher()

    assert post(running, compacted, b"no key")[0] == 400
    assert post(running, compacted, b"a key", {"kafka-key": "k"})[0] == 200
