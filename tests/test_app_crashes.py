"""When the app dies, only a record that was alone with it takes the blame."""

import pytest

from harness.app import HANG, Answer
from harness.crashing import POISON, CrashingApp
from harness.kafka import numbered
from harness.util import free_port


@pytest.fixture(params=["port-closes", "port-stays-open"])
def crashing(request, tmp_path):
    with CrashingApp(free_port(), tmp_path / "app.log", keep_listening=request.param == "port-stays-open") as app:
        yield app


@pytest.mark.parametrize(
    ("count", "keys"), [(1, None), (200, None), (20, 1)], ids=["alone", "in-traffic", "in-one-lane"]
)
def test_a_record_that_kills_the_app_is_the_only_dead_letter(
    count, keys, kafka, topic, dead_letter_topic, crashing, sidecar, dead_letters
):
    records = numbered(count, keys)
    poison = records[count // 2]
    poison.value = POISON
    kafka.produce(topic, records)

    sidecar(app={"url": crashing.url}, retry={"attempts": 3}, dead_letter={"topic": dead_letter_topic})

    assert dead_letters(timeout=60) == [(poison.offset, "attempts_exhausted")]
    assert 3 <= crashing.crashes <= 5
    assert set(crashing.done) == {(record.offset, 1) for record in records if record is not poison}


def test_records_that_were_open_at_a_crash_go_alone_and_spend_no_attempt(
    kafka, topic, dead_letter_topic, app, sidecar, dead_letters
):
    app.handler = lambda _: HANG
    records = kafka.produce(topic, numbered(5))
    running = sidecar(retry={"attempts": 1}, dead_letter={"topic": dead_letter_topic})
    app.wait_open(5)

    app.stop()
    running.wait_metric("app_available", 0)
    app.most_open = 0
    app.handler = lambda _: Answer(delay=0.1)
    app.start()

    assert dead_letters() == []
    app.assert_once_in_order(records)
    assert app.most_open == 1
    assert {request.attempt for request in app.requests} == {1}


def test_a_record_that_only_waits_for_a_dead_app_spends_no_attempt(
    kafka, topic, group, dead_letter_topic, app, sidecar, dead_letters
):
    running = sidecar(retry={"attempts": 1}, dead_letter={"topic": dead_letter_topic})
    records = kafka.produce(topic, numbered(1))
    kafka.wait_caught_up(group, topic)

    app.stop()
    records += kafka.produce(topic, numbered(1))
    running.wait_metric("app_available", 0)
    app.start()

    assert dead_letters() == []
    app.assert_once_in_order(records)
    assert {request.attempt for request in app.requests} == {1}
