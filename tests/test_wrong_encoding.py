"""A topic of which nothing decodes points at the settings, not at its records: the backlog waits in Kafka."""

import json
from functools import partial

import pytest

from harness.chunks import encoded
from harness.kafka import Record, numbered
from harness.util import holds_for, wait_until

ALLOWANCE = 9  # one less than the default `retry.outage_after`


@pytest.fixture
def start(dead_letter_topic, sidecar):
    return partial(sidecar, dead_letter={"topic": dead_letter_topic})


def damaged():
    return Record(b"not gzip", headers=[("content-encoding", "gzip")])


def outage_within_the_allowance(running):
    def within_the_allowance():
        return running.metric("dead_letters_total") <= ALLOWANCE

    wait_until(lambda: running.status()["outages"] or not within_the_allowance(), "the outage")
    holds_for(0.5, within_the_allowance, f"at most {ALLOWANCE} dead letters")
    [outage] = running.status()["outages"]
    return outage


@pytest.mark.parametrize("keys", [None, 3], ids=["a-key-each", "three-keys"])
def test_a_wrong_encoding_is_explained_and_the_backlog_waits_for_the_right_one(
    kafka, topic, app, start, dead_letters, keys
):
    records = kafka.produce(topic, numbered(3000, keys))
    running = start(payload={"encoding": "gzip"})

    outage = outage_within_the_allowance(running)
    assert outage["of"] == f"topic {topic}"
    assert outage["latest"] and "payload.encoding" in outage["advice"]
    assert [each["of"] for each in json.loads(running.cli("status", "--json").stdout)["outages"]] == [outage["of"]]
    printed = running.cli("status").stdout
    assert outage["of"] in printed and outage["advice"] in printed
    running.wait_log("outage", topic, "payload.encoding")
    assert running.metric("outages_total") == 1
    assert app.requests == []

    running.stop()
    running.configure({"payload": None}).start()

    given_up = dict(dead_letters())
    assert len(given_up) <= ALLOWANCE
    app.assert_once_in_order(record for record in records if record.offset not in given_up)


def test_a_tombstone_is_no_witness(kafka, topic, start):
    records = numbered(200)
    for record in records[1::2]:
        record.value = None
    kafka.produce(topic, records)

    running = start(payload={"encoding": "gzip"})

    assert outage_within_the_allowance(running)["of"] == f"topic {topic}"


def test_a_record_of_another_topic_is_no_witness_and_goes_on(kafka, topic, app, start):
    healthy = kafka.create_topic()
    kafka.produce(topic, [damaged() for _ in range(100)])
    running = start(kafka={"topics": [topic, healthy]})
    running.wait_metric("outages_total", 1)

    records = kafka.produce(healthy, [encoded(b"{}", "gzip") for _ in range(100)])
    app.wait_delivered(records)

    assert outage_within_the_allowance(running)["of"] == f"topic {topic}"
    app.assert_once_in_order(records)


@pytest.mark.parametrize("make_good", [Record, lambda: encoded(b"{}", "gzip")], ids=["plain", "compressed"])
def test_a_good_record_ends_the_outage_and_shows_the_damaged_ones_up(kafka, topic, app, start, dead_letters, make_good):
    bad = kafka.produce(topic, [damaged() for _ in range(30)])
    running = start()
    outage_within_the_allowance(running)

    good = kafka.produce(topic, [make_good()])

    assert dead_letters() == [(record.offset, "undecodable") for record in bad]
    app.assert_once_in_order(good)
    assert running.status()["outages"] == []


@pytest.mark.parametrize("make_good", [Record, lambda: encoded(b"{}", "gzip")], ids=["plain", "compressed"])
def test_damaged_records_among_good_ones_are_all_dead_letters(kafka, topic, app, start, dead_letters, make_good):
    bad = range(0, 300, 10)
    records = kafka.produce(topic, [damaged() if offset in bad else make_good() for offset in range(300)])

    start()

    assert dead_letters() == [(offset, "undecodable") for offset in bad]
    app.assert_once_in_order(record for record in records if record.offset not in bad)


def test_a_lone_damaged_record_is_a_dead_letter_at_once(kafka, topic, start, dead_letters):
    kafka.produce(topic, [damaged()])

    running = start(retry={"backoff": "10m", "max_backoff": "10m"})

    assert dead_letters() == [(0, "undecodable")]
    assert running.metric("outages_total") == 0


def test_resume_gives_up_a_run_of_records_that_really_are_damaged(kafka, topic, start, dead_letters):
    kafka.produce(topic, [damaged() for _ in range(15)])
    running = start()
    outage_within_the_allowance(running)

    running.cli("resume")

    assert dead_letters() == [(offset, "undecodable") for offset in range(15)]
    assert running.status()["outages"] == []
