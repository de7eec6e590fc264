"""With `outrigger-verdict: reject` the app says that it is sure, so a dead letter needs no other evidence."""

from functools import partial

import pytest

from harness.app import OK, REJECT, Answer
from harness.batches import Batches, batching, failed_list
from harness.kafka import numbered
from harness.util import holds_for, wait_until


@pytest.fixture
def start(dead_letter_topic, sidecar):
    return partial(sidecar, dead_letter={"topic": dead_letter_topic})


def rejected(offsets):
    return [(offset, "rejected") for offset in offsets]


@pytest.mark.parametrize(("ordering", "bad"), [("partition", range(12)), ("key", range(500))], ids=["partition", "key"])
def test_a_run_of_verdicts_is_no_outage(kafka, topic, app, start, dead_letters, ordering, bad):
    app.handler = lambda request: REJECT if request.offset in bad else OK
    records = kafka.produce(topic, numbered(len(bad) + 20, keys=20))

    running = start(workers={"ordering": ordering})

    assert dead_letters() == rejected(bad)
    app.assert_once_in_order(records[len(bad) :])
    assert len(app.requests) == len(records)
    assert running.metric("outages_total") == 0


def test_a_verdict_counts_on_any_status_and_in_any_letter_case(kafka, topic, app, start, dead_letters):
    spellings = [{"outrigger-verdict": "reject"}, {"Outrigger-Verdict": "Reject"}, {"OUTRIGGER-VERDICT": "REJECT"}]
    answers = [Answer(status, headers) for status in (200, 204, 307, 400, 404, 429, 500, 503) for headers in spellings]
    app.handler = lambda request: answers[request.offset]
    kafka.produce(topic, numbered(len(answers)))

    running = start()

    assert dead_letters() == rejected(range(len(answers)))
    assert len(app.requests) == len(answers)
    assert running.metric("outages_total") == 0


def test_another_value_is_no_verdict(kafka, topic, app, start, dead_letters):
    values = ["accept", "do not reject", ""]
    app.handler = lambda request: Answer(200, {"outrigger-verdict": values[request.offset]})
    records = kafka.produce(topic, numbered(len(values)))

    start()

    assert dead_letters() == []
    app.assert_once_in_order(records)


def test_verdicts_leave_the_allowance_to_other_rejections(kafka, topic, app, start, dead_letters):
    answers = [REJECT] * 20 + [422] * 9
    app.handler = lambda request: answers[request.offset]
    kafka.produce(topic, numbered(len(answers), keys=1))

    running = start()

    assert dead_letters() == rejected(range(len(answers)))
    assert running.metric("outages_total") == 0


def test_a_verdict_counts_in_an_outage(kafka, topic, app, start, dead_letters):
    app.handler = lambda _: 422
    kafka.produce(topic, numbered(12, keys=1))
    running = start()
    running.wait_metric("outages_total", 1)

    app.handler = lambda _: REJECT

    assert dead_letters() == rejected(range(12))


def test_without_a_dead_letter_topic_a_verdict_gives_nothing_up(kafka, topic, group, app, sidecar):
    app.handler = lambda request: REJECT if request.offset == 0 else OK
    bad, other, behind = kafka.produce(topic, numbered(3, keys=2))
    sidecar()
    app.wait_delivered([other])
    wait_until(lambda: len(app.requests_for(bad)) > 1, "a second try")

    holds_for(0.5, lambda: kafka.committed(group, topic).get(0, 0) == bad.offset, "the commit holds")

    assert app.requests_for(behind) == []


@pytest.mark.parametrize("status", [{"status": 422}, {"status": 503}, {}], ids=["422", "503", "no-status"])
def test_a_verdict_in_a_failed_list_is_no_outage(kafka, topic, app, start, dead_letters, status):
    records, bad = kafka.produce(topic, numbered(50)), range(30)

    def name_the_bad(entries):
        return failed_list([{"id": each.id, "verdict": "reject", **status} for each in entries if each.offset in bad])

    batches = Batches(app, name_the_bad)
    running = start(app=batching())

    assert dead_letters() == rejected(bad)
    batches.assert_once_in_order(records[len(bad) :])
    assert len(batches.entries) == len(records)
    assert running.metric("outages_total") == 0


@pytest.mark.parametrize("bad", [[40], range(20, 32)], ids=["one", "twelve-in-a-row"])
def test_a_verdict_on_a_whole_batch_only_splits_it(kafka, topic, app, start, dead_letters, bad):
    records = kafka.produce(topic, numbered(64, keys=1))
    batches = Batches(app, lambda entries: REJECT if any(entry.offset in bad for entry in entries) else OK)

    running = start(app=batching(linger="200ms"))

    assert dead_letters() == rejected(bad)
    batches.assert_once_in_order(record for record in records if record.offset not in bad)
    assert max(len(batch.entries) for batch in batches.sent if not batch.done) > 1
    assert running.metric("outages_total") == 0
