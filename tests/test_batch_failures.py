"""Answers to batches: the `failed` list, splitting, and outages."""

import codecs
import gzip
import json
from collections import Counter
from itertools import cycle

import pytest

from harness.app import HANG, OK, Answer
from harness.batches import Batches, batching, entries_of, failed_list, failing_whole, naming_failures
from harness.kafka import Record, numbered
from harness.util import holds_for, wait_until


@pytest.fixture
def start(dead_letter_topic, sidecar):
    """Starts a sidecar with a dead-letter topic. A linger makes a small backlog one batch."""

    def run(linger="200ms", **app):
        settings = batching(linger=linger) | app
        return sidecar(app=settings, retry={"attempts": 3}, dead_letter={"topic": dead_letter_topic})

    return run


def test_each_failed_record_is_classed_by_its_own_status(kafka, topic, app, start, dead_letters):
    fine, rejected, failing, later, flaky = kafka.produce(topic, numbered(5))
    statuses = {rejected.offset: [422], failing.offset: [500] * 3, later.offset: [429, 503] * 2, flaky.offset: [500]}
    answers = {offset: iter(each) for offset, each in statuses.items()}
    batches = Batches(app, naming_failures(lambda entry: next(answers.get(entry.offset, iter([])), 200)))
    start(linger="0ms")

    assert dead_letters() == [(rejected.offset, "rejected"), (failing.offset, "attempts_exhausted")]
    batches.assert_once_in_order([fine, later, flaky])
    attempts = [batches.attempts(record) for record in (fine, rejected, failing, later, flaky)]
    assert attempts == [[1], [1], [1, 2, 3], [1] * 5, [1, 2]]


@pytest.mark.parametrize("status", [422, 500])
def test_later_records_of_a_failed_key_come_again_after_it(status, kafka, topic, app, start, dead_letters):
    records = kafka.produce(topic, [Record(key=key) for key in ("a", "a", "b", None, "a", "b", None, "a")])
    bad = {1, 3}
    batches = Batches(app, naming_failures(lambda entry: status if entry.offset in bad else 200))
    start()

    assert [offset for offset, _ in dead_letters()] == sorted(bad)
    assert len(batches.sent[0].entries) == len(records)
    batches.assert_once_in_order(record for record in records if record.offset not in bad)
    assert [len(batches.attempts(records[offset])) for offset in (0, 2, 5, 6)] == [1, 1, 1, 1]
    assert set(batches.attempts(records[4]) + batches.attempts(records[7])) == {1}


def test_listing_the_later_records_of_a_failed_key_costs_them_nothing(kafka, topic, app, start, dead_letters):
    bad, *others = kafka.produce(topic, numbered(4, keys=1))

    def fail_all_from_the_bad_one(entries):
        return failed_list([{"id": entry.id, "status": 422} for entry in entries if entries[0].offset == bad.offset])

    batches = Batches(app, fail_all_from_the_bad_one)
    start()

    assert dead_letters() == [(bad.offset, "rejected")]
    batches.assert_once_in_order(others)


@pytest.mark.parametrize("ordering", ["none", "partition"])
def test_a_skipped_record_comes_again_under_any_ordering(ordering, kafka, topic, group, app, sidecar):
    failed, skipped, _ = kafka.produce(topic, [Record(key=key) for key in "aab"])
    batches = Batches(app, naming_failures(lambda entry: 500 if (entry.offset, entry.attempt) == (0, 1) else 200))
    sidecar(app=batching(linger="200ms"), workers={"ordering": ordering})
    kafka.wait_caught_up(group, topic)

    assert (batches.attempts(failed), batches.attempts(skipped)) == ([1, 2], [1, 1])
    assert {entry.offset for entry in batches.done} == {0, 1, 2}


def test_what_the_app_says_of_a_record_is_in_its_dead_letter(kafka, topic, group, dead_letter_topic, app, start):
    kafka.produce(topic, numbered(2))
    Batches(app, lambda entries: failed_list([{"id": entries[1].id, "status": 422, "error": "no such item"}]))
    start()
    kafka.wait_caught_up(group, topic)

    [letter] = kafka.read(dead_letter_topic)
    assert "422" in letter.header("dead-letter-detail")
    assert "no such item" in letter.header("dead-letter-detail")


def test_a_2xx_body_without_a_failed_list_settles_the_batch(kafka, topic, app, start, dead_letters):
    bodies = [b"", b"OK", b"null", b"{}", b"[1]", b'{"ok":true}', b'{"failed":[]}', b'{"failed":null}']
    kafka.produce(topic, numbered(len(bodies)))
    app.handler = lambda request: Answer(body=bodies[entries_of(request)[0].offset])
    start(batch={"max_records": 1})

    assert dead_letters() == []
    assert len(app.requests) == len(bodies)


def test_an_unreadable_failed_list_fails_the_batch(kafka, topic, app, start, dead_letters):
    bodies = [
        '{"failed":[{"id":ID,"status":422}',
        '{"failed":"all"}',
        '{"failed":[ID]}',
        '{"failed":[{"status":422}]}',
        '{"failed":[{"id":ID,"status":"bad"}]}',
        '{"failed":[{"id":"not in this batch","status":422}]}',
    ]
    kafka.produce(topic, numbered(len(bodies)))

    def garble_first_attempts(request):
        [entry] = entries_of(request)
        return Answer(body=bodies[entry.offset].replace("ID", json.dumps(entry.id)).encode() * (entry.attempt == 1))

    app.handler = garble_first_attempts
    start(batch={"max_records": 1})

    assert dead_letters() == []
    tries = sorted((entry.offset, entry.attempt) for request in app.requests for entry in entries_of(request))
    assert tries == [(offset, attempt) for offset in range(len(bodies)) for attempt in (1, 2)]


@pytest.fixture
def times_sent(kafka, topic, group, app, sidecar):
    """Answers one new batch of two records with each body, and says how often each of the two was sent in all.

    In a body, @1 and @2 stand for the records' ids and @request for the request's body. `encode` makes its bytes.
    """

    def run(bodies, encode=str.encode, headers=None):
        unused, given, sent = list(bodies), {}, Counter()
        # Every other new batch succeeds, or the failures would add up to an outage.
        succeeds = cycle([False, True])

        def answer(request):
            ids = [entry.id for entry in entries_of(request)]
            sent.update(ids)
            if not unused or [sent[each] for each in ids] != [1, 1] or next(succeeds):
                return OK
            body = unused.pop()
            given[body] = ids
            text = body.replace("@1", ids[0]).replace("@2", ids[1]).replace("@request", request.body.decode())
            return Answer(headers=headers or {}, body=encode(text))

        app.handler = answer
        # There are records to spare, since some may share a batch with a retry.
        kafka.produce(topic, numbered(16 * len(bodies)))
        sidecar(app=batching(max_records=2, linger="50ms"))
        kafka.wait_caught_up(group, topic)
        return {body: [sent[each] for each in ids] for body, ids in given.items()}

    return run


@pytest.mark.parametrize(
    ("encode", "headers"),
    [
        (str.encode, {}),
        (lambda text: codecs.BOM_UTF8 + text.encode(), {}),
        (lambda text: gzip.compress(text.encode()), {"content-encoding": "gzip"}),
    ],
    ids=["plain", "bom", "gzip"],
)
def test_a_failed_list_is_read_as_go_writes_an_untagged_struct(times_sent, encode, headers):
    expected = {
        '{"failed":[{"id":"@2","status":500}]}': [1, 2],
        '{"Failed":[{"ID":"@2","Status":500}]}': [1, 2],
        '{"Failed":[{"ID":"@1","Status":0}]}': [2, 1],
        '{"Failed":null}': [1, 1],
    }

    assert times_sent(expected, encode, headers) == expected


def test_the_status_in_a_capitalised_failed_list_counts(kafka, topic, app, start, dead_letters):
    _, rejected = kafka.produce(topic, numbered(2))

    def reject_one(request):
        failed = [{"ID": entry.id, "Status": 422} for entry in entries_of(request) if entry.offset == rejected.offset]
        return Answer(body=json.dumps({"Failed": failed}).encode())

    app.handler = reject_one
    start()

    assert dead_letters() == [(rejected.offset, "rejected")]


def test_anything_else_that_resembles_a_failure_list_fails_the_whole_batch(times_sent):
    bodies = [
        '{"batchItemFailures":[{"itemIdentifier":"@2"}]}',
        '{"data":{"failed":[{"id":"@2","status":500}]}}',
        '{"failures":["@2"]}',
        '{"errors":[{"message":"no such item"}]}',
        '{"error":{"code":7}}',
        '{"Rejected":[1]}',
        '{"to_retry":["@2"]}',
        '{"UnprocessedItems":{"orders":[1]}}',
        '{"results":[{"steps":{"errors":["late"]}}]}',
        '{"failed":[],"errors":["@2"]}',
        '{"failed_count":3}',
        '{"results":[{"id":"@1","status":200},{"id":"@2","status":500}]}',
        '{"id":"@2","status":422}',
        '["@2"]',
        '[{"id":"@2","status":500}]',
        '[{"id":"@2"}]',
        json.dumps('{"failed":[{"id":"@2"}]}'),
        json.dumps({"statusCode": 200, "body": '{"failed":[{"id":"@2"}]}'}),
        "{'failed': [{'id': '@2'}]}",
        "1 record FAILED",
        "could not store @2",
    ]

    assert times_sent(bodies) == {body: [2, 2] for body in bodies}


def test_a_report_of_success_is_not_taken_for_a_failure_list(times_sent):
    bodies = [
        "OK",
        '{"errors":[]}',
        '{"error":null}',
        '{"Processed":3,"Failed":0}',
        '{"processed":["@1","@2"]}',
        '{"results":[{"id":"@1","status":200},{"id":"@2","status":200}]}',
        "@request",
    ]

    assert times_sent(bodies) == {body: [1, 1] for body in bodies}


def test_a_long_failed_list_is_read_to_its_end(kafka, topic, app, start, dead_letters):
    records = kafka.produce(topic, numbered(100))

    def fail_first_attempts(entries):
        return failed_list([{"id": e.id, "status": 500, "error": "x" * 1000} for e in entries[1:] if e.attempt == 1])

    batches = Batches(app, fail_first_attempts)
    start()

    assert dead_letters() == []
    batches.assert_once_in_order(records)
    assert sum(len(batches.attempts(record)) for record in records) == 199


@pytest.mark.parametrize(("status", "reason"), [(422, "rejected"), (500, "attempts_exhausted")])
@pytest.mark.parametrize("policy", [naming_failures, failing_whole])
def test_one_bad_record_among_10000_is_the_only_dead_letter(
    policy, status, reason, kafka, topic, app, start, dead_letters
):
    records = kafka.produce(topic, numbered(10_000, keys=70 if status == 422 else 700))
    bad = records.pop(4321)
    batches = Batches(app, policy(lambda entry: status if entry.offset == bad.offset else 200))
    running = start(linger="0ms")

    assert dead_letters() == [(bad.offset, reason)]
    batches.assert_once_in_order(records)
    assert {entry.attempt for entry in batches.entries if entry.offset != bad.offset} == {1}
    assert max(batches.attempts(bad)) == (1 if status == 422 else 3)
    assert max(len(batch.entries) for batch in batches.sent) == 100
    assert running.metric("outages_total") == 0


@pytest.mark.parametrize("policy", [naming_failures, failing_whole])
@pytest.mark.parametrize(
    ("bad", "status"), [(range(1000, 1500), 422), (range(50, 5500, 100), 500)], ids=["adjacent", "in-every-batch"]
)
def test_many_bad_records_are_exactly_the_dead_letters(
    bad, status, policy, kafka, topic, group, app, start, dead_letters
):
    records = kafka.produce(topic, numbered(5500))
    batches = Batches(app, policy(lambda entry: status if entry.offset in bad else 200))
    start(linger="0ms")

    # On a slow machine the last bad records fail after all good ones are through, and then need a new one as a witness.
    def is_past_the_bad_records():
        records.extend(kafka.produce(topic, numbered(1, start=len(records))))
        return kafka.committed(group, topic).get(0, 0) > bad[-1]

    wait_until(is_past_the_bad_records, "the commit to pass the bad records", timeout=60)
    assert [offset for offset, _ in dead_letters()] == list(bad)
    batches.assert_once_in_order(record for record in records if record.offset not in bad)


def test_a_failed_batch_is_halved_until_the_bad_record_stands_alone(kafka, topic, app, start, dead_letters):
    records = kafka.produce(topic, numbered(64))
    bad = records.pop(40)
    batches = Batches(app, failing_whole(lambda entry: 400 if entry.offset == bad.offset else 200))
    start()

    assert dead_letters() == [(bad.offset, "rejected")]
    batches.assert_once_in_order(records)
    # One record of the second half is kept back as a witness.
    assert [len(batch.entries) for batch in batches.sent if not batch.done] == [64, 31, 16, 8, 4, 2, 1]


def test_a_record_that_makes_its_batch_time_out_is_isolated(kafka, topic, app, start, dead_letters):
    *good, bad = kafka.produce(topic, numbered(4))
    batches = Batches(app, lambda entries: Answer(hang=any(entry.offset == bad.offset for entry in entries)))
    start(timeout="500ms")

    assert dead_letters() == [(bad.offset, "attempts_exhausted")]
    assert {entry.coordinates for entry in batches.done} == {record.coordinates for record in good}


def test_an_app_that_takes_only_small_batches_gets_every_record(kafka, topic, app, start, dead_letters):
    records = kafka.produce(topic, numbered(3000, keys=1500))
    batches = Batches(app, lambda entries: OK if len(entries) <= 10 else Answer(413))
    start(linger="0ms")

    assert dead_letters() == []
    batches.assert_once_in_order(records)
    assert {entry.attempt for entry in batches.entries} == {1}


def test_a_batch_turned_away_for_later_comes_again_and_spends_no_attempt(kafka, topic, app, start, dead_letters):
    records = kafka.produce(topic, numbered(20, keys=5))
    answers = iter([Answer(429, {"retry-after": "1"}), Answer(503)])
    batches = Batches(app, lambda _: next(answers, OK))
    start()

    assert dead_letters() == []
    batches.assert_once_in_order(records)
    assert {entry.attempt for entry in batches.entries} == {1}
    assert batches.sent[1].request.received_at - batches.sent[0].request.answered_at >= 1


@pytest.mark.parametrize(
    ("policy", "status", "keys"),
    [(failing_whole, 400, 1), (failing_whole, 400, None), (failing_whole, 500, None), (naming_failures, 422, None)],
)
def test_a_bad_deploy_gives_at_most_nine_dead_letters(policy, status, keys, kafka, topic, app, start, dead_letters):
    records = kafka.produce(topic, numbered(10_000, keys))
    batches = Batches(app, policy(lambda _: status))
    running = start(linger="0ms")
    wait_until(lambda: running.metric("outages_total"), "the outage")
    holds_for(0.5, lambda: running.metric("app_available") == 0, "the outage lasts")
    batches.policy = lambda _: OK

    given_up = {offset for offset, _ in dead_letters()}
    assert len(given_up) <= (9 if status != 500 else 0)
    batches.assert_once_in_order(record for record in records if record.offset not in given_up)


def test_a_bad_deploy_in_the_middle_of_a_split_gives_at_most_nine_dead_letters(kafka, topic, app, start, dead_letters):
    records = kafka.produce(topic, numbered(100))
    answers = iter([Answer(500), HANG, HANG, OK])
    batches = Batches(app, lambda _: next(answers, Answer(400)))
    running = start()
    app.wait_open(2)
    records += kafka.produce(topic, numbered(1, start=100))
    running.wait_metric("records_settled_total", 1)
    app.release(answer=400)
    wait_until(lambda: running.metric("outages_total") or running.metric("dead_letters_total") > 9, "the outage")
    batches.policy = lambda _: OK

    given_up = {offset for offset, _ in dead_letters()}
    assert len(given_up) <= 9
    batches.assert_once_in_order(record for record in records if record.offset not in given_up)


def test_a_rollback_condemns_nothing_that_was_rejected_in_a_split(kafka, topic, app, start, dead_letters):
    records = kafka.produce(topic, numbered(100))
    rejected_alone = set()

    def rolled_back_after_forty(entries):
        if len(rejected_alone) == 40:
            return OK
        if len(entries) == 1:
            rejected_alone.add(entries[0].offset)
        return Answer(400)

    batches = Batches(app, rolled_back_after_forty)
    start()

    assert dead_letters() == []
    batches.assert_once_in_order(records)


def test_an_undecodable_message_is_left_out_of_its_batch(kafka, topic, app, start, dead_letters):
    broken = Record(b"not zstd", "k", [("content-encoding", "zstd")])
    before, _, after = kafka.produce(topic, [Record(key="k"), broken, Record(key="k")])
    batches = Batches(app)
    start()

    assert dead_letters() == [(broken.offset, "undecodable")]
    assert [entry.offset for entry in batches.entries] == [before.offset, after.offset]


def test_after_a_restart_only_the_failed_record_of_a_batch_comes_again(kafka, topic, group, app, sidecar):
    stuck = kafka.produce(topic, numbered(500))[3]
    Batches(app, naming_failures(lambda entry: 500 if entry.offset == stuck.offset else 200))
    running = sidecar(app=batching())
    running.wait_metric("records_settled_total", 499)
    running.stop()
    assert kafka.committed(group, topic) == {0: stuck.offset}
    again = Batches(app)
    running.start()
    kafka.wait_caught_up(group, topic)

    again.assert_once_in_order([stuck])
