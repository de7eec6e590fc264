"""`seek`."""

import json

import pytest

from harness.app import HANG, OK
from harness.chunks import chunked
from harness.kafka import Record, numbered
from harness.util import wait_until

START = 1_700_000_000_000


def sought(operator, *arguments):
    return json.loads(operator.cli("seek", "--json", "--to", *arguments).stdout)


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_a_drained_group_is_rewound_by_time_and_a_running_one_is_refused(kafka, topic, group, app, sidecar, protocol):
    kafka.grow_topic(topic, 2)
    kafka.produce(topic, [Record(partition=n % 2, timestamp=START + n) for n in range(20)])
    running = sidecar(kafka={"protocol": protocol, "properties": {"client.id": "pod-7"}})
    kafka.wait_caught_up(group, topic)

    assert "pod-7" in running.cli("seek", "--to", START + 14, "--execute", expect=1).stderr
    running.cli("drain")
    assert "6 records repeated and 0 skipped" in running.cli("seek", "--to", START + 14).stdout
    assert kafka.committed(group, topic) == {0: 10, 1: 10}
    running.cli("seek", "--to", START + 14, "--execute")
    assert kafka.committed(group, topic) == {0: 7, 1: 7}
    running.cli("resume")
    kafka.wait_caught_up(group, topic)
    again = app.successes[20:]
    assert sorted((each.partition, each.offset) for each in again) == [(p, o) for p in (0, 1) for o in (7, 8, 9)]
    assert all(each.header("idempotency-key") == app.requests_for(each)[0].header("idempotency-key") for each in again)


def test_a_backlog_is_skipped_and_what_the_ledger_has_settled_is_not_counted(kafka, topic, group, app, sidecar):
    app.handler = lambda request: HANG if request.offset == 2 else OK
    kafka.produce(topic, numbered(10))
    running = sidecar(drain={"timeout": "100ms"})
    app.wait_delivered(9)
    wait_until(lambda: running.metric("pending_records") == 1, "the answers to be taken")
    running.stop()
    kafka.produce(topic, numbered(90))

    assert {"executed": False, "repeated": 9, "skipped": 0}.items() <= sought(running, "earliest").items()
    assert {"executed": True, "repeated": 0, "skipped": 91}.items() <= sought(running, "latest", "--execute").items()
    later = kafka.produce(topic, numbered(1))
    running.start()
    assert [request.offset for request in app.wait_delivered(later)[9:]] == [100]


def test_an_offset_is_for_one_partition_and_within_its_log(kafka, topic, group, sidecar):
    kafka.grow_topic(topic, 2)
    kafka.produce(topic, numbered(5, partition=1))
    operator = sidecar(start=False)

    assert "--partition" in operator.cli("seek", "--to", 3, expect=1).stderr
    assert "0 up to 5" in operator.cli("seek", "--to", 6, "--topic", topic, "--partition", 1, expect=1).stderr
    sought(operator, 3, "--topic", topic, "--partition", 1, "--execute")
    assert kafka.committed(group, topic) == {1: 3}


def test_it_says_when_it_lands_in_the_middle_of_a_chunked_message(kafka, topic, sidecar):
    first, second, third = chunked(b"abc", 3)
    kafka.produce(topic, [Record(), first, Record(), Record(), second, third, Record(), chunked(b"ab", 2)[0]])
    operator = sidecar(start=False)

    splits = [bool(sought(operator, offset)["partitions"][0]["splits_message_at"]) for offset in range(9)]
    assert splits == [False, False, True, True, True, True, False, False, True]
    assert "middle of a chunked message" in operator.cli("seek", "--to", 3, "--execute").stderr


def test_latest_passes_over_an_open_transaction_and_a_time_says_that_it_cannot(kafka, topic, group, sidecar):
    producer = kafka.producer({"transactional.id": group})
    producer.init_transactions(30)
    producer.begin_transaction()
    kafka.send(producer, topic, numbered(1))
    kafka.produce(topic, numbered(20))
    operator = sidecar(start=False)

    assert "a transaction is open" in operator.cli("seek", "--to", "0s").stderr
    assert sought(operator, "latest", "--execute")["skipped"] == 21
    assert kafka.committed(group, topic) == {0: 21}
    producer.abort_transaction(30)


def test_a_new_group_that_starts_from_latest_still_does_on_its_other_partitions(kafka, topic, group, sidecar):
    kafka.grow_topic(topic, 2)
    kafka.produce(topic, numbered(5, partition=0) + numbered(5, partition=1))
    operator = sidecar(start=False, kafka={"start_from": "latest"})

    moved = sought(operator, 3, "--topic", topic, "--partition", 0, "--execute")
    assert (moved["repeated"], moved["skipped"], kafka.committed(group, topic)) == (2, 0, {0: 3, 1: 5})
