"""`pause`, `resume` and `skip` act on a running sidecar over its control socket."""

import stat

import pytest

from harness.app import HANG, OK
from harness.chunks import chunked
from harness.kafka import Record, numbered
from harness.util import holds_for, wait_until


def test_pause_finishes_open_requests_and_keeps_the_partitions_until_resume(kafka, topic, group, app, sidecar):
    app.handler = lambda request: HANG if request.offset == 0 else OK
    records = kafka.produce(topic, numbered(10, keys=1))
    running = sidecar()
    app.wait_open(1)
    running.cli("pause")
    app.release()
    records += kafka.produce(topic, numbered(10))
    kafka.wait_committed(group, topic, {0: 1})
    holds_for(0.5, lambda: len(app.requests) == 1, "no request while paused")

    assert (running.status()["state"], running.metric("paused")) == ("paused", 1)
    assert len(kafka.members(group)) == 1
    running.cli("resume")
    kafka.wait_caught_up(group, topic)
    app.assert_once_in_order(records)
    assert (running.status()["state"], running.metric("paused")) == ("running", 0)


def test_workers_paused_starts_paused(kafka, topic, app, sidecar):
    records = kafka.produce(topic, numbered(5))
    running = sidecar(workers={"paused": True})
    running.wait_metric("lag_records", 5)
    holds_for(0.5, lambda: not app.requests, "no request while paused")

    running.cli("resume")
    assert len(app.wait_delivered(records)) == 5


def test_resume_ends_an_outage_made_of_records_that_really_are_bad(
    kafka, topic, group, dead_letter_topic, app, sidecar
):
    app.handler = lambda _: 422
    kafka.produce(topic, numbered(12, keys=1))
    running = sidecar(dead_letter={"topic": dead_letter_topic})
    running.wait_metric("outages_total", 1)
    assert kafka.lag(group, topic) > 0

    running.cli("resume")
    kafka.wait_caught_up(group, topic)
    assert len(kafka.read(dead_letter_topic)) == 12


def test_skip_sends_the_record_to_the_dead_letter_topic(kafka, topic, group, dead_letter_topic, app, sidecar):
    app.handler = lambda request: 500 if request.offset == 1 else OK
    before, bad, behind = kafka.produce(topic, numbered(3, keys=1))
    running = sidecar(dead_letter={"topic": dead_letter_topic}, retry={"backoff": "1h", "max_backoff": "1h"})
    wait_until(lambda: running.metric("requests_total", **{"class": "failed"}), "the failure")

    running.cli("skip", *bad.coordinates)
    kafka.wait_caught_up(group, topic)
    [letter] = kafka.read(dead_letter_topic)
    assert (letter.value, letter.header("dead-letter-reason")) == (bad.value, "skipped")
    app.assert_once_in_order([before, behind])


@pytest.mark.parametrize("fault", ["failing", "hanging", "undecodable", "partial"])
def test_skip_settles_a_stuck_record_when_there_is_no_dead_letter_topic(kafka, topic, group, app, sidecar, fault):
    headers = {
        "undecodable": [("content-encoding", "gzip")],
        "partial": chunked(b"xy", 2)[0].headers,
    }
    app.handler = lambda request: OK if request.offset else HANG if fault == "hanging" else 500
    bad, behind, other = kafka.produce(topic, [Record("x", "k", headers.get(fault, [])), Record(key="k"), Record()])
    running = sidecar(app={"timeout": "2s"})
    app.wait_delivered([other])

    running.cli("skip", *bad.coordinates)
    kafka.wait_caught_up(group, topic)
    app.assert_once_in_order([behind, other])
    assert running.metric("records_settled_total", outcome="skipped") == 1
    running.wait_log("skip", topic)


def test_skip_refuses_a_record_that_is_not_pending_here(kafka, topic, group, sidecar):
    kafka.produce(topic, numbered(1))
    running = sidecar()
    kafka.wait_caught_up(group, topic)

    for coordinates in [(topic, 0, 0), (topic, 0, 99), (topic, 7, 0), ("elsewhere", 0, 0)]:
        assert running.cli("skip", *coordinates, expect=1).stderr
    assert running.metric("records_settled_total", outcome="skipped") == 0


def test_control_commands_fail_when_no_sidecar_runs(sidecar):
    absent = sidecar(start=False)

    for command in (["status"], ["pause"], ["resume"], ["drain"], ["skip", "orders", 0, 0]):
        assert "no sidecar" in absent.cli(*command, expect=1).stderr


def test_a_control_socket_at_a_path_is_private_and_outlives_a_crash(sidecar, tmp_path):
    path = tmp_path / "control.sock"
    running = sidecar(admin={"socket": path})
    wait_until(path.exists, "the socket")
    running.kill()
    running.start()
    running.cli("pause")

    assert running.metric("paused") == 1
    assert not path.stat().st_mode & stat.S_IWOTH
