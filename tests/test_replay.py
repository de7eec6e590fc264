"""`replay` delivers a stretch of a topic again, outside the group."""

import subprocess
from datetime import datetime, timedelta, timezone

import pytest

from harness.app import HANG, OK
from harness.chunks import chunked
from harness.kafka import Record, numbered
from harness.util import now_ms

START = 1_767_225_600_000


def one_a_second(records):
    for n, record in enumerate(records):
        record.timestamp = START + 1000 * n
    return records


def test_replay_delivers_exactly_its_stretch_and_leaves_the_group_alone(kafka, topic, group, app, sidecar):
    kafka.grow_topic(topic, 3)
    records = kafka.produce(topic, one_a_second(numbered(300, keys=20)))
    for partition in range(3):
        kafka.commit(group, topic, partition, 7, "untouched")
    before = kafka.commits(group, topic)

    stretch = ["--since", records[100].timestamp, "--until", records[200].timestamp]
    assert "100 delivered, 0 failed" in sidecar(start=False).cli("replay", "--topic", topic, *stretch).stdout
    app.assert_once_in_order(records[100:200])
    assert {request.header("kafka-replay") for request in app.requests} == {"true"}
    assert kafka.commits(group, topic) == before


def test_each_replay_has_its_own_idempotency_keys_beside_a_running_sidecar(kafka, topic, app, sidecar):
    kafka.produce(topic, one_a_second(numbered(1)))
    running = sidecar()
    app.wait_delivered(1)
    for _ in range(2):
        running.cli("replay", "--topic", topic, "--since", START)

    keys = [request.header("idempotency-key") for request in app.successes]
    assert len(set(keys)) == len(keys) == 3
    assert all(key.startswith(f'"{topic}/0/0/{START}') for key in keys)
    assert running.metric("rebalances_total", kind="revoked") == 0


@pytest.mark.parametrize("form", ["rfc3339", "ago"])
def test_times_are_also_dates_or_durations_ago(kafka, topic, app, sidecar, form):
    _, recent = kafka.produce(topic, [Record(timestamp=now_ms() - hours * 3_600_000) for hours in (3, 1)])
    two_hours_ago = datetime.now(timezone(timedelta(hours=5, minutes=30))) - timedelta(hours=2)
    since = two_hours_ago.isoformat() if form == "rfc3339" else "2h"

    sidecar(start=False).cli("replay", "--topic", topic, "--since", since)
    app.assert_once_in_order([recent])


def test_records_outside_the_stretch_are_left_out_when_timestamps_are_not_in_order(kafka, topic, app, sidecar):
    records = kafka.produce(topic, [Record(timestamp=START + seconds) for seconds in (0, 10, 1, 30, 11, 31)])

    sidecar(start=False).cli("replay", "--topic", topic, "--since", START + 10, "--until", START + 20)
    app.assert_once_in_order([records[1], records[4]])


def test_a_chunked_message_is_picked_by_its_last_chunk_and_arrives_whole(kafka, topic, app, sidecar):
    early, straddling, within, late = (chunked(body, 2) for body in (b"early", b"straddling", b"within", b"late"))
    earlier = [straddling[0], *early, *numbered(3)]
    inside = [within[0], straddling[1], late[0], within[1]]
    later = [late[1]]
    kafka.produce(topic, one_a_second(earlier + inside + later))

    stretch = ["--since", inside[0].timestamp, "--until", later[0].timestamp]
    assert "2 delivered, 0 failed" in sidecar(start=False).cli("replay", "--topic", topic, *stretch).stdout
    assert sorted(request.body for request in app.requests) == [b"straddling", b"within"]


def test_an_empty_stretch_ends_at_once(kafka, topic, app, sidecar):
    kafka.grow_topic(topic, 2)
    kafka.produce(topic, one_a_second(numbered(3, partition=0)))

    done = sidecar(start=False).cli("replay", "--topic", topic, "--since", START + 60_000, timeout=15)
    assert "0 delivered, 0 failed" in done.stdout
    assert app.requests == []


def test_replay_ends_at_the_logs_end_as_it_was_at_the_start_even_after_a_transaction(kafka, topic, app, sidecar):
    records = kafka.transaction(topic, numbered(1))
    app.handler = lambda _: HANG
    replay = sidecar(start=False).spawn("replay", "--topic", topic, "--since", "1h", stdout=subprocess.PIPE, text=True)
    app.wait_open(1)
    kafka.produce(topic, numbered(5))
    app.release()

    assert "1 delivered, 0 failed" in replay.communicate(timeout=20)[0]
    app.assert_once_in_order(records)


def test_a_failure_is_reported_and_makes_no_dead_letter(kafka, topic, dead_letter_topic, app, sidecar):
    app.handler = lambda request: 422 if request.offset == 1 else OK
    kafka.produce(topic, numbered(3, keys=1))
    operator = sidecar(start=False, dead_letter={"topic": dead_letter_topic})

    failed = operator.cli("replay", "--topic", topic, "--since", "1h", expect=1)
    assert "2 delivered, 1 failed" in failed.stdout
    assert "422" in failed.stdout + failed.stderr
    assert kafka.read(dead_letter_topic) == []


def test_replay_ends_with_an_error_when_the_app_goes_away(kafka, topic, app, sidecar):
    app.handler = lambda _: HANG
    kafka.produce(topic, numbered(3))
    operator = sidecar(start=False, app={"timeout": "1s"})
    replay = operator.spawn("replay", "--topic", topic, "--since", "1h", stderr=subprocess.PIPE, text=True)
    app.wait_requests(3)
    app.stop()

    assert "did not reach its end" in replay.communicate(timeout=20)[1]
    assert replay.returncode == 1


def test_a_missing_topic_and_an_unreadable_time_are_named(topic, sidecar):
    operator = sidecar(start=False)

    assert "no-such-topic" in operator.cli("replay", "--topic", "no-such-topic", "--since", "1h", expect=1).stderr
    assert "--since" in operator.cli("replay", "--topic", topic, "--since", "yesterday-ish", expect=2).stderr


def test_records_behind_an_open_transaction_are_said_to_be_left_out(kafka, topic, sidecar):
    kafka.produce(topic, numbered(2))
    producer = kafka.producer({"transactional.id": topic})
    producer.init_transactions(30)
    producer.begin_transaction()
    kafka.send(producer, topic, numbered(1))
    kafka.produce(topic, numbered(5))

    done = sidecar(start=False).cli("replay", "--topic", topic, "--since", "1h")
    producer.abort_transaction(30)

    assert "2 delivered" in done.stdout and "a transaction is open" in done.stderr


def test_one_key_is_replayed_with_no_time_given(kafka, topic, app, sidecar):
    records = kafka.produce(topic, numbered(9, keys=3))

    assert "3 delivered" in sidecar(start=False).cli("replay", "--topic", topic, "--key", "key-1").stdout
    app.assert_once_in_order(records[1::3])
