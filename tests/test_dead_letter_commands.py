"""`dead-letters list` and `dead-letters replay`."""

import gzip
import json
import random
import subprocess
from dataclasses import replace

import pytest

from harness.app import HANG, OK, REJECT, Answer
from harness.chunks import chunked, noise
from harness.kafka import Record, numbered
from harness.util import MIB, now_ms, unique


@pytest.fixture
def give_up(kafka, topic, group, dead_letter_topic, app, sidecar):
    """Makes dead letters of these records, and returns a stopped sidecar to run commands with. The app is mended."""

    def run(records, answer=REJECT, group=group):
        app.handler = lambda _: replace(answer, body=b"not today")
        kafka.produce(topic, records)
        running = sidecar(kafka={"group": group}, dead_letter={"topic": dead_letter_topic}, retry={"attempts": 2})
        kafka.wait_caught_up(group, topic)
        running.stop()
        app.handler = lambda _: OK
        return running

    return run


def listed(sidecar, *filters):
    return [json.loads(line) for line in sidecar.cli("dead-letters", "list", "--json", *filters).stdout.splitlines()]


def test_list_shows_this_groups_dead_letters(topic, give_up):
    began = now_ms()
    operator = give_up([Record(timestamp=1234)])
    give_up([], group=unique("other"))

    [letter] = listed(operator)
    assert began <= letter.pop("dead_lettered_at") <= now_ms()
    assert "not today" in letter.pop("detail")
    assert letter == {
        "topic": topic,
        "partition": 0,
        "offset": 0,
        "timestamp": 1234,
        "reason": "rejected",
        "attempts": 1,
    }
    [line] = [line for line in operator.cli("dead-letters", "list").stdout.splitlines() if topic in line]
    assert "rejected" in line and "not today" in line


def test_list_and_replay_of_an_empty_topic_find_nothing(dead_letter_topic, sidecar):
    operator = sidecar(start=False, dead_letter={"topic": dead_letter_topic})

    assert listed(operator) == []
    assert "0 delivered, 0 failed" in operator.cli("dead-letters", "replay").stdout


@pytest.mark.parametrize("command", ["list", "replay"])
def test_the_commands_need_a_dead_letter_topic(sidecar, command):
    assert "dead_letter.topic" in sidecar(start=False).cli("dead-letters", command, expect=2).stderr


def test_filters_pick_by_reason_and_time_and_leave_the_rest_replayable(app, give_up):
    give_up(numbered(1), Answer(422))
    between = now_ms()
    operator = give_up(numbered(1), Answer(500))

    def offsets(*filters):
        return [letter["offset"] for letter in listed(operator, *filters)]

    assert offsets() == offsets("--since", "1h") == [0, 1]
    assert offsets("--reason", "rejected") == offsets("--until", between) == [0]
    assert offsets("--reason", "attempts_exhausted") == offsets("--since", between) == [1]
    operator.cli("dead-letters", "replay", "--reason", "attempts_exhausted")
    assert [request.offset for request in app.successes] == [1]
    operator.cli("dead-letters", "replay")
    assert [request.offset for request in app.successes] == [1, 0]


def test_replay_delivers_each_once_under_its_original_coordinates(kafka, topic, group, dead_letter_topic, app, give_up):
    kafka.grow_topic(topic, 2)
    kafka.grow_topic(dead_letter_topic, 3)
    compressed = Record(gzip.compress(b"body"), "zipped", [("content-encoding", "gzip"), ("tag", "x")])
    records = [*numbered(30, keys=4), compressed]
    operator = give_up(records)
    first_tries = {request.coordinates: request for request in app.requests}
    source = kafka.commits(group, topic), kafka.end_offsets(topic)

    assert "31 delivered, 0 failed" in operator.cli("dead-letters", "replay").stdout
    app.assert_once_in_order(records)
    for request in app.successes:
        first = first_tries[request.coordinates]
        assert request.body == first.body
        assert sorted(request.headers) == sorted([*first.headers, ("kafka-replay", "true")])
    assert (kafka.commits(group, topic), kafka.end_offsets(topic)) == source
    assert kafka.lag(f"{group}.replay", dead_letter_topic) == 0
    assert "0 delivered, 0 failed" in operator.cli("dead-letters", "replay").stdout
    assert len(app.successes) == 31


def test_replay_leaves_other_groups_dead_letters_alone(app, give_up):
    operator = give_up(numbered(2))
    give_up(numbered(1), group=unique("other"))

    operator.cli("dead-letters", "replay")
    assert sorted(request.offset for request in app.successes) == [0, 1]


def test_a_chunked_message_is_listed_once_and_replayed_whole(kafka, topic, app, sidecar, give_up):
    body = noise(3 * MIB)
    sidecar(start=False).cli("produce", "--topic", topic, "--key", "large", stdin=body)
    operator = give_up([])
    last_chunk = kafka.end_offsets(topic)[0] - 1

    assert [letter["offset"] for letter in listed(operator)] == [last_chunk]
    operator.cli("dead-letters", "replay")
    [request] = app.successes
    assert (request.offset, request.key) == (last_chunk, b"large")
    assert request.body == body


def test_what_fails_again_is_reported_and_stays_replayable(topic, app, give_up):
    records = numbered(5)
    operator = give_up(records)
    app.handler = lambda request: {1: 422, 3: 500}.get(request.offset, 200)

    failed = operator.cli("dead-letters", "replay", expect=1)
    assert "3 delivered, 2 failed" in failed.stdout
    assert all(word in failed.stdout + failed.stderr for word in (topic, "422", "500"))
    app.handler = lambda _: OK
    assert "2 delivered, 0 failed" in operator.cli("dead-letters", "replay").stdout
    app.assert_once_in_order(records)


def test_an_undecodable_dead_letter_fails_again_without_a_request(app, give_up):
    operator = give_up([Record(b"not gzip", headers=[("content-encoding", "gzip")])])

    assert "0 delivered, 1 failed" in operator.cli("dead-letters", "replay", expect=1).stdout
    assert app.requests == []


def test_a_message_that_lacks_a_chunk_fails_again_without_waiting_for_it(kafka, topic, dead_letter_topic, app, sidecar):
    kafka.produce(topic, chunked(b"abc", 3)[:2])
    running = sidecar(dead_letter={"topic": dead_letter_topic}, payload={"chunks": {"timeout": "200ms"}})
    kafka.wait_records(dead_letter_topic, 2)
    running.configure({"payload": None})

    assert [letter["reason"] for letter in listed(running)] == ["incomplete"]
    assert "0 delivered, 1 failed" in running.cli("dead-letters", "replay", expect=1, timeout=20).stdout
    assert app.requests == []


def test_a_replay_ends_when_more_fails_again_than_a_ledger_can_hold(kafka, dead_letter_topic, app, give_up, full):
    count = 100_000 if full else 20_000
    operator = give_up(numbered(1))
    [letter] = kafka.read(dead_letter_topic)
    copies = [replace(letter, headers=[*letter.headers, ("dead-letter-offset", str(n))]) for n in range(1, count)]
    kafka.produce(dead_letter_topic, copies)
    bad = set(random.sample(range(count), count // 2))
    app.handler = lambda request: 422 if request.offset in bad else OK

    assert f"{count // 2} delivered, {count // 2} failed" in operator.cli("dead-letters", "replay", expect=1).stdout
    app.handler = lambda _: OK
    operator.cli("dead-letters", "replay")
    assert len(app.delivered) == count


def test_replay_stops_at_the_end_that_it_saw_when_it_began(kafka, dead_letter_topic, app, give_up):
    operator = give_up(numbered(1))
    app.handler = lambda _: HANG
    replay = operator.spawn("dead-letters", "replay", stdout=subprocess.PIPE, text=True)
    app.wait_open(1)
    kafka.produce(dead_letter_topic, kafka.read(dead_letter_topic))
    app.release()

    assert "1 delivered, 0 failed" in replay.communicate(timeout=20)[0]
    assert kafka.end_offsets(dead_letter_topic) == {0: 2}


def test_an_interrupted_replay_goes_on_where_it_stopped(kafka, group, dead_letter_topic, app, give_up):
    records = numbered(10, keys=1)
    operator = give_up(records)
    app.handler = lambda request: HANG if request.offset == 6 else OK
    replay = operator.spawn("dead-letters", "replay")
    kafka.wait_committed(f"{group}.replay", dead_letter_topic, {0: 6})
    replay.kill()
    app.handler = lambda _: OK

    assert "4 delivered, 0 failed" in operator.cli("dead-letters", "replay").stdout
    app.assert_once_in_order(records)
