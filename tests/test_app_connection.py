"""How the sidecar reaches the app, when it begins to, and how fast."""

import signal

from harness.app import HANG, OK
from harness.kafka import Record, numbered
from harness.util import KIB, holds_for


def test_records_go_over_a_unix_socket(kafka, topic, make_app, sidecar, tmp_path):
    app = make_app(unix_socket=tmp_path / "app.sock")
    records = kafka.produce(topic, numbered(200, keys=10))
    sidecar(app={"url": "http://app/orders", "socket": app.unix_socket})
    app.wait_delivered(records)

    app.assert_once_in_order(records)
    assert {(request.path, request.header("host")) for request in app.requests} == {("/orders", "app")}


def test_connections_are_kept_alive(kafka, topic, app, sidecar):
    kafka.produce(topic, numbered(1000))
    sidecar(workers={"concurrency": 4})
    app.wait_delivered(1000)

    # One more is the look at the port before joining.
    assert app.connections_made <= 5


def test_the_group_is_joined_only_once_the_apps_port_accepts(kafka, topic, group, app, sidecar):
    app.stop()
    kafka.produce(topic, numbered(1))
    running = sidecar()

    holds_for(1, lambda: not kafka.members(group), "the group is empty")
    assert running.status()["state"] == "waiting_for_app"
    assert running.http("/livez")[0] == 200
    app.start()
    assert app.wait_delivered(1)[0].attempt == 1


def test_the_group_is_joined_only_once_the_ready_url_answers_2xx(kafka, topic, group, app, sidecar):
    app.handler = lambda _: 503
    kafka.produce(topic, numbered(1))
    sidecar(app={"ready_url": f"{app.origin}/ready"})

    app.wait_requests(3)
    assert {(request.method, request.path) for request in app.requests} == {("GET", "/ready")}
    assert kafka.members(group) == []
    app.handler = lambda _: 204
    assert app.wait_delivered(1)[0].attempt == 1


def test_sigterm_ends_the_wait_for_the_app(app, sidecar):
    app.stop()
    running = sidecar()
    running.signal(signal.SIGTERM)

    assert running.wait_exit(timeout=10) == 0


def test_the_rate_limit_spreads_records_over_time(kafka, topic, app, sidecar):
    kafka.produce(topic, numbered(250))
    sidecar(workers={"rate_limit": 100})
    app.wait_delivered(250)

    # A burst of up to one second's worth would still take 1.5 s.
    assert 1.4 < app.requests[-1].received_at - app.requests[0].received_at < 10


def test_open_requests_stay_within_their_size_limit_but_for_one_larger_message(kafka, topic, app, sidecar):
    app.handler = lambda _: HANG
    records = kafka.produce(topic, [Record(bytes(size * KIB)) for size in (300, 300, 100, 100, 100, 100)])
    sidecar(app={"max_in_flight_size": "250KiB"})

    app.wait_open(3)
    holds_for(0.5, lambda: sorted(request.size // KIB for request in app.open) == [100, 100, 300], "the open requests")
    app.handler = lambda _: OK
    app.release()
    app.wait_delivered(records)
    app.assert_once_in_order(records)
