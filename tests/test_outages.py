"""What ends an outage, how it is probed, and what the operator is told."""

import json
from functools import partial

import pytest

from harness.app import OK, Answer
from harness.kafka import numbered
from harness.util import holds_for, wait_until

LONGEST_GAP_BETWEEN_PROBES = 5


@pytest.fixture
def start(dead_letter_topic, sidecar):
    return partial(sidecar, dead_letter={"topic": dead_letter_topic})


@pytest.fixture
def refuse_connections(kafka, topic, group, app):
    """Stops the app after its first delivery, and waits until these records have begun an outage."""

    def run(running, records):
        kafka.produce(topic, numbered(1))
        kafka.wait_caught_up(group, topic)
        app.stop()
        kafka.produce(topic, records)
        running.wait_metric("outages_total", 1)

    return run


def latest_answers(running):
    return [outage["latest"] for outage in running.status()["outages"]]


def test_a_run_of_bad_records_in_one_lane_is_explained_and_resume_ends_it(kafka, topic, app, start, dead_letters):
    app.handler = lambda request: 422 if request.offset < 12 else OK
    records = kafka.produce(topic, numbered(20))
    running = start(workers={"ordering": "partition"})

    [outage] = wait_until(lambda: running.status()["outages"], "the outage")
    assert (outage["of"], outage["latest"]) == (f"app {app.url}", "status 422")
    assert "outrigger resume" in outage["advice"] and "outrigger-verdict" in outage["advice"]
    assert json.loads(running.cli("status", "--json").stdout)["outages"] == [outage]
    printed = running.cli("status").stdout
    assert [text for text in outage.values() if text not in printed] == []
    running.wait_log("outage", app.url, "status 422", "outrigger resume", "outrigger-verdict")
    running.wait_metric("dead_letters_total", 9)
    assert running.metric("outages_total") == 1
    assert app.successes == []

    running.cli("resume")

    assert dead_letters() == [(offset, "rejected") for offset in range(12)]
    app.assert_once_in_order(records[12:])
    assert running.status()["outages"] == []


def test_resume_vouches_for_what_has_failed_and_refills_the_allowance_once(kafka, topic, app, start):
    app.handler = lambda _: 422
    kafka.produce(topic, numbered(100, keys=1))
    running = start()
    running.wait_metric("outages_total", 1)
    running.wait_metric("dead_letters_total", 9)

    running.cli("resume")

    running.wait_metric("outages_total", 2)
    # The first allowance, the record that began the outage, and the second allowance.
    running.wait_metric("dead_letters_total", 9 + 1 + 9)
    holds_for(0.5, lambda: running.metric("dead_letters_total") == 19, "the rest wait")


def test_an_outage_shows_nothing_of_the_answers_body(kafka, topic, app, start):
    app.handler = lambda _: Answer(422, body=b"private-answer")
    kafka.produce(topic, numbered(100))
    running = start()

    wait_until(lambda: latest_answers(running) == ["status 422"], lambda: f"the outage: {running.status()}")

    assert "private" not in running.http("/status")[1]


def test_a_restarted_app_that_rejects_everything_is_reported_by_its_answer(app, start, refuse_connections):
    running = start()
    refuse_connections(running, numbered(100))
    [latest] = wait_until(lambda: latest_answers(running), "the outage")
    assert "refused" in latest.lower()

    app.handler = lambda _: 422
    app.start()

    wait_until(lambda: latest_answers(running) == ["status 422"], lambda: f"the new answer: {running.status()}")
    running.wait_log("outage", "status 422")
    assert "status 422" in running.cli("status").stdout
    assert running.metric("dead_letters_total") <= 9


@pytest.mark.parametrize("status", [404, 429, 500])
def test_any_answer_ends_an_outage_that_began_with_no_connection(app, start, refuse_connections, status):
    running = start(retry={"attempts": 1000})
    refuse_connections(running, numbered(1))

    app.handler = lambda _: status
    app.start()

    running.wait_metric("app_available", 1)
    wait_until(lambda: running.status()["outages"] == [], "the outage to leave the status")


def test_probes_wait_out_each_records_backoff(kafka, topic, app, start):
    app.handler = lambda _: 500
    kafka.produce(topic, numbered(12))
    running = start(retry={"backoff": "10m", "max_backoff": "10m"})
    running.wait_metric("outages_total", 1)
    app.wait_requests(12)

    holds_for(2, lambda: len(app.requests) == 12, "no record is sent twice")

    assert sorted(request.offset for request in app.requests) == list(range(12))


def test_a_probe_waits_out_its_records_retry_after(kafka, topic, app, start):
    answers = iter([500])
    app.handler = lambda _: next(answers, Answer(503, {"retry-after": "240"}))
    kafka.produce(topic, numbered(1))
    running = start(retry={"outage_after": 1})
    running.wait_metric("outages_total", 1)
    app.wait_requests(2)

    holds_for(LONGEST_GAP_BETWEEN_PROBES + 1, lambda: len(app.requests) == 2, "no further probe")
