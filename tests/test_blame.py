"""A failed record is given up when a later success shows the app sound (a witness), or out of a small allowance."""

from functools import partial

import pytest

from harness.app import HANG, OK, Answer
from harness.batches import Batches, batching, failing_whole, naming_failures
from harness.chunks import COMPRESS
from harness.kafka import Record, numbered
from harness.util import holds_for, wait_until

ALLOWANCE = 9  # one less than the default `retry.outage_after`


@pytest.fixture
def start(dead_letter_topic, sidecar):
    return partial(sidecar, dead_letter={"topic": dead_letter_topic})


@pytest.fixture(params=["raw", "failed-list", "whole-batch"])
def start_judging(request, app, start):
    """Starts a sidecar in each format. `judge` gives a record's status. Also returns who knows what the app took."""

    def run(judge):
        if request.param == "raw":
            app.handler = judge
            return start(), app
        batches = Batches(app, naming_failures(judge) if request.param == "failed-list" else failing_whole(judge))
        return start(app=batching()), batches

    return run


def rejected(offsets):
    return [(offset, "rejected") for offset in offsets]


def compressed(records):
    return [Record(COMPRESS["gzip"](each.value), each.key, [("content-encoding", "gzip")]) for each in records]


def assert_outage_within_the_allowance(running):
    def within_the_allowance():
        return running.metric("dead_letters_total") <= ALLOWANCE

    wait_until(lambda: running.status()["outages"] or not within_the_allowance(), "the outage")
    holds_for(0.5, within_the_allowance, f"at most {ALLOWANCE} dead letters")


def test_a_lone_bad_record_is_a_dead_letter_at_once(kafka, topic, app, start, dead_letters):
    app.handler = lambda _: 422
    kafka.produce(topic, numbered(1))

    start(retry={"backoff": "10m", "max_backoff": "10m"})

    assert dead_letters() == rejected([0])
    assert len(app.requests) == 1


def test_a_rejection_waits_for_a_witness_that_is_on_its_way(kafka, topic, dead_letter_topic, app, start, dead_letters):
    app.handler = lambda request: HANG if request.offset else 422
    bad, witness = kafka.produce(topic, numbered(2))
    start(workers={"concurrency": 1})
    wait_until(lambda: app.requests_for(witness), "the second request")

    holds_for(0.5, lambda: kafka.end_offsets(dead_letter_topic) == {0: 0}, "no dead letter")
    app.release()

    assert dead_letters() == rejected([bad.offset])
    assert len(app.requests_for(bad)) == 1


def test_rejections_that_wait_when_an_outage_begins_are_tried_afresh(kafka, topic, app, start, dead_letters):
    app.handler = lambda _: HANG
    records = kafka.produce(topic, numbered(500))
    running = start()
    app.wait_open(8)

    app.handler = lambda _: 422
    app.release(answer=422)
    running.wait_metric("outages_total", 1)
    app.wait_requests(len(app.requests) + 3)
    app.handler = lambda _: OK

    assert dead_letters() == []
    app.assert_once_in_order(records)


def test_each_success_refills_the_allowance(kafka, topic, app, start, dead_letters):
    records = kafka.produce(topic, numbered(3 * (ALLOWANCE + 1), keys=1))
    good = records[ALLOWANCE :: ALLOWANCE + 1]
    bad = [record.offset for record in records if record not in good]
    app.handler = lambda request: 422 if request.offset in bad else OK

    running = start()

    assert dead_letters() == rejected(bad)
    app.assert_once_in_order(good)
    assert running.metric("outages_total") == 0


def test_a_success_at_another_url_is_no_witness(kafka, topic, app, make_app, start, dead_letters):
    broken = make_app(lambda _: 422)
    records = numbered(400)
    refunds, orders = records[::2], records[1::2]
    for refund in refunds:
        refund.headers = [("type", "refund")]
    kafka.produce(topic, records)

    running = start(app={"routes": [{"headers": {"type": "refund"}, "url": broken.url}]})
    app.wait_delivered(orders)
    assert_outage_within_the_allowance(running)
    assert [outage["of"] for outage in running.status()["outages"]] == [f"app {broken.url}"]
    broken.handler = lambda _: OK

    given_up = dict(dead_letters())
    assert len(given_up) <= ALLOWANCE
    broken.assert_once_in_order(refund for refund in refunds if refund.offset not in given_up)


def test_a_bad_deploy_after_many_429s_stays_within_the_allowance(kafka, topic, app, start, dead_letters):
    app.handler = lambda request: OK if request.offset % 3 else 429
    records = kafka.produce(topic, numbered(2000))
    running = start()
    app.wait_delivered([record for record in records if record.offset % 3], timeout=60)

    app.handler = lambda _: 400
    wait_until(lambda: sum(request.status == 400 for request in app.requests) > ALLOWANCE, "the rejections")
    assert_outage_within_the_allowance(running)
    app.handler = lambda _: OK

    given_up = dict(dead_letters())
    assert len(given_up) <= ALLOWANCE
    app.assert_once_in_order(record for record in records if record.offset not in given_up)


def test_a_bad_deploy_on_compressed_records_in_few_keys_stays_within_the_allowance(
    kafka, topic, start_judging, dead_letters
):
    records = kafka.produce(topic, compressed(numbered(300, keys=3)))
    status = 400
    running, taken = start_judging(lambda _: status)

    assert_outage_within_the_allowance(running)
    status = 200

    given_up = dict(dead_letters())
    assert len(given_up) <= ALLOWANCE
    taken.assert_once_in_order(record for record in records if record.offset not in given_up)


def test_scattered_rejections_of_compressed_records_in_few_keys_are_all_dead_letters(
    kafka, topic, start_judging, dead_letters
):
    records, bad = kafka.produce(topic, compressed(numbered(300, keys=3))), range(5, 300, 10)

    _, taken = start_judging(lambda record: 422 if record.offset in bad else 200)

    assert dead_letters() == rejected(bad)
    taken.assert_once_in_order(record for record in records if record.offset not in bad)


def test_slow_rejections_among_quick_successes_are_all_dead_letters(kafka, topic, app, start, dead_letters):
    records, bad = kafka.produce(topic, numbered(600)), range(0, 600, 20)
    app.handler = lambda request: Answer(422, delay=1) if request.offset in bad else OK

    running = start()

    assert dead_letters() == rejected(bad)
    app.assert_once_in_order(record for record in records if record.offset not in bad)
    assert running.metric("outages_total") == 0


def test_good_records_behind_a_run_of_rejections_in_every_key_arrive(kafka, topic, start_judging, dead_letters):
    records, bad = kafka.produce(topic, numbered(1500, keys=100)), range(500, 1000)

    _, taken = start_judging(lambda record: 422 if record.offset in bad else 200)

    assert dead_letters(timeout=60) == rejected(bad)
    taken.assert_once_in_order(record for record in records if record.offset not in bad)


def test_good_records_behind_a_run_of_failures_in_every_key_arrive(kafka, topic, app, start, dead_letters):
    records, bad = kafka.produce(topic, numbered(50, keys=5)), range(10)
    app.handler = lambda request: 500 if request.offset in bad else OK

    # Five keys can only begin an outage if it takes fewer than five failures.
    start(retry={"attempts": 2, "outage_after": 4})

    assert dead_letters(timeout=60) == [(offset, "attempts_exhausted") for offset in bad]
    app.assert_once_in_order(records[len(bad) :])


def test_a_restarted_app_that_rejects_its_first_record_gets_the_rest(
    kafka, topic, group, app, start_judging, dead_letters
):
    running, taken = start_judging(lambda record: 422 if record.offset == 1 else 200)
    before = kafka.produce(topic, numbered(1, keys=1))
    kafka.wait_caught_up(group, topic)
    app.stop()
    bad, *behind = kafka.produce(topic, numbered(20, keys=1))
    running.wait_metric("outages_total", 1)

    app.start()

    assert dead_letters() == rejected([bad.offset])
    taken.assert_once_in_order(before + behind)
