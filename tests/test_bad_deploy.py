"""An app that turns everything away is an outage: the backlog waits in Kafka."""

import pytest

from harness.app import OK, Answer, lost, out_of_order
from harness.kafka import numbered
from harness.util import holds_for


@pytest.mark.parametrize("status", [404, 401, 307, 500])
def test_a_failing_app_costs_no_dead_letter(kafka, topic, group, dead_letter_topic, app, sidecar, status):
    app.handler = lambda _: Answer(status, {"location": f"{app.origin}/moved"})
    records = kafka.produce(topic, numbered(1000, keys=100))
    running = sidecar(dead_letter={"topic": dead_letter_topic}, retry={"attempts": 5})
    running.wait_metric("outages_total", 1)
    # Longer than five attempts would take.
    holds_for(1, lambda: kafka.end_offsets(dead_letter_topic) == {0: 0}, "no dead letters")

    assert len(app.requests) < 100
    app.handler = lambda _: OK
    kafka.wait_caught_up(group, topic)
    app.assert_once_in_order(records)
    assert kafka.read(dead_letter_topic) == []
    assert running.metric("app_available") == 1


@pytest.mark.parametrize("status", [400, 422])
def test_an_app_that_rejects_everything_costs_at_most_nine_dead_letters(
    kafka, topic, group, dead_letter_topic, app, sidecar, status
):
    kafka.grow_topic(topic, 3)
    app.handler = lambda _: status
    records = kafka.produce(topic, numbered(10_000, keys=1000))
    running = sidecar(dead_letter={"topic": dead_letter_topic})
    running.wait_metric("outages_total", 1)
    app.wait_requests(len(app.requests) + 3)
    app.handler = lambda _: OK
    kafka.wait_caught_up(group, topic)

    letters = kafka.read(dead_letter_topic)
    given_up = [(topic, int(d.header("dead-letter-partition")), int(d.header("dead-letter-offset"))) for d in letters]
    assert len(letters) <= 9
    assert lost(records, app.successes) == sorted(given_up)
    assert out_of_order(app.successes) == []


def test_slow_failures_among_quick_successes_are_no_outage(kafka, group, topic, app, sidecar, dead_letter_topic):
    # All of their answers come in a row, after the last good record's.
    app.handler = lambda request: Answer(500, delay=1) if request.offset % 20 == 0 else OK
    kafka.produce(topic, numbered(300))
    running = sidecar(dead_letter={"topic": dead_letter_topic}, retry={"attempts": 2})
    kafka.wait_caught_up(group, topic)
    assert sorted(int(letter.header("dead-letter-offset")) for letter in kafka.read(dead_letter_topic)) == [
        *range(0, 300, 20)
    ]
    assert running.metric("outages_total") == 0
