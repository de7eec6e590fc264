"""`dead-letters`: list, show, replay and retire, and the state of each letter."""

import base64
import gzip
import json
import random
import subprocess
from dataclasses import replace

import pytest

from harness.app import HANG, OK, REJECT, Answer
from harness.chunks import chunked, noise, prose, sha256
from harness.kafka import Record, numbered
from harness.util import MIB, now_ms, unique, wait_until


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


def states(sidecar):
    return {letter["offset"]: letter["state"] for letter in listed(sidecar)}


def test_list_shows_this_groups_dead_letters(topic, give_up):
    began = now_ms()
    operator = give_up([Record(key="customer-7", timestamp=1234)])
    give_up([], group=unique("other"))

    [letter] = listed(operator)
    assert began <= letter.pop("dead_lettered_at") <= now_ms()
    assert "not today" in letter.pop("detail")
    assert letter == {
        "id": f"{topic}/0/0",
        "key": "customer-7",
        "state": "open",
        "topic": topic,
        "partition": 0,
        "offset": 0,
        "timestamp": 1234,
        "reason": "rejected",
        "attempts": 1,
    }
    [line] = [line for line in operator.cli("dead-letters", "list").stdout.splitlines() if topic in line]
    assert f"{topic}/0/0  open  rejected  attempts=1  key=customer-7  status 422: not today" in line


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


def test_no_success_is_sent_again_however_the_failures_are_scattered(kafka, dead_letter_topic, app, give_up, full):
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
    assert len(app.successes) == len(app.delivered) == count


def test_replay_stops_at_the_end_that_it_saw_when_it_began(kafka, dead_letter_topic, app, give_up):
    operator = give_up(numbered(1))
    app.handler = lambda _: HANG
    replay = operator.spawn("dead-letters", "replay", stdout=subprocess.PIPE, text=True)
    app.wait_open(1)
    [letter] = kafka.read(dead_letter_topic)
    kafka.produce(dead_letter_topic, [replace(letter, headers=[*letter.headers, ("dead-letter-offset", "1")])])
    app.release()

    assert "1 delivered, 0 failed" in replay.communicate(timeout=20)[0]
    assert states(operator) == {0: "replayed", 1: "open"}


def test_an_interrupted_replay_goes_on_where_it_stopped(app, give_up):
    records = numbered(10, keys=1)
    operator = give_up(records)
    app.handler = lambda request: HANG if request.offset == 6 else OK
    replay = operator.spawn("dead-letters", "replay")
    wait_until(lambda: len(listed(operator, "--state", "replayed")) == 6, "six marks")
    replay.kill()
    app.handler = lambda _: OK

    assert "4 delivered, 0 failed" in operator.cli("dead-letters", "replay").stdout
    app.assert_once_in_order(records)


def test_three_letters_are_shown_mended_retired_and_replayed(kafka, topic, app, sidecar, give_up, tmp_path):
    large, shown = prose(50 * MIB), tmp_path / "shown"
    typo = Record(gzip.compress(b'{"itme":1}'), "typo", [("content-encoding", "gzip"), ("tenant", "acme")])
    kafka.produce(topic, [Record(b"obsolete", "old"), typo])
    sidecar(start=False).cli("produce", "--topic", topic, "--key", "large", stdin=large)
    operator = give_up([])
    ids = {letter["key"]: letter["id"] for letter in listed(operator)}

    assert operator.cli("dead-letters", "show", ids["old"]).stdout == "obsolete"
    about = operator.cli("dead-letters", "show", ids["typo"])
    assert about.stdout == '{"itme":1}'
    assert all(text in about.stderr for text in ("key=typo", "tenant: acme", "rejected", "not today"))
    with shown.open("wb") as file:
        assert operator.spawn("dead-letters", "show", ids["large"], stdout=file).wait(60) == 0
    assert sha256(shown.read_bytes()) == sha256(large)

    operator.cli("dead-letters", "retire", ids["old"])
    operator.cli("dead-letters", "replay", ids["typo"], "--body", "-", stdin='{"item":1}')
    assert "1 delivered, 0 failed" in operator.cli("dead-letters", "replay").stdout
    mended, whole = app.successes
    assert (mended.body, mended.key, mended.header("kafka-header-tenant")) == (b'{"item":1}', b"typo", "acme")
    assert (mended.offset, whole.digest) == (typo.offset, sha256(large))
    other_pod = sidecar(start=False, dead_letter=operator.settings["dead_letter"])
    found = {letter["key"]: letter["state"] for letter in listed(other_pod)}
    assert found == {"old": "retired", "typo": "replayed", "large": "replayed"}


def test_show_as_json_has_the_letter_and_the_message(topic, give_up):
    operator = give_up([Record(b"\xff\x00", b"\xfe", [("tenant", "acme")])])

    shown = json.loads(operator.cli("dead-letters", "show", f"{topic}/0/0", "--json").stdout)
    assert listed(operator)[0].items() <= shown.items()
    assert [base64.b64decode(shown[name]) for name in ("key_base64", "value_base64")] == [b"\xfe", b"\xff\x00"]
    assert shown["headers"] == [{"name": "tenant", "value": "acme"}]


def test_an_undecodable_letter_is_shown_as_stored_and_can_be_mended(topic, app, give_up):
    operator = give_up([Record(b"not gzip", headers=[("content-encoding", "gzip")])])

    shown = operator.cli("dead-letters", "show", f"{topic}/0/0")
    assert (shown.stdout, "as stored" in shown.stderr) == ("not gzip", True)
    assert "is empty" in operator.cli("dead-letters", "replay", f"{topic}/0/0", "--body", "-", expect=1).stderr
    operator.cli("dead-letters", "replay", f"{topic}/0/0", "--body", "-", stdin="\ufeffplain")
    assert [request.body for request in app.successes] == [b"plain"]


def test_a_key_or_a_dry_run_sends_no_more_than_was_asked(app, give_up):
    operator = give_up(numbered(6, keys=3))

    dry = operator.cli("dead-letters", "replay", "--key", "key-1", "--dry-run")
    assert (len(dry.stdout.splitlines()), "would replay 2 letters" in dry.stderr, app.successes) == (2, True, [])
    done = operator.cli("dead-letters", "replay", "--key", "key-1", "--json")
    assert json.loads(done.stdout) == {"delivered": 2, "failed": 0, "cut_short": None}
    assert [request.offset for request in app.successes] == [1, 4]
    assert {letter["state"] for letter in listed(operator, "--key", "key-1")} == {"replayed"}
    assert len(listed(operator, "--state", "open")) == 4


def test_a_letter_that_is_not_open_is_sent_only_with_its_state(topic, app, give_up):
    operator, first, second = give_up(numbered(2)), f"{topic}/0/0", f"{topic}/0/1"
    assert json.loads(operator.cli("dead-letters", "retire", first, "--json").stdout) == {"retired": [first]}

    assert "--state retired" in operator.cli("dead-letters", "replay", first, second, expect=1).stderr
    assert "no such dead letter" in operator.cli("dead-letters", "retire", second, f"{topic}/0/2", expect=1).stderr
    assert (app.successes, states(operator)) == ([], {0: "retired", 1: "open"})
    operator.cli("dead-letters", "replay", first, "--state", "retired")
    operator.cli("dead-letters", "replay", "--state", "replayed")
    assert [request.offset for request in app.successes] == [0, 0]


def test_a_replay_says_why_it_leaves_a_letter_that_it_was_given(topic, give_up):
    operator = give_up(numbered(1))

    assert "passes the filters" in operator.cli("dead-letters", "replay", f"{topic}/0/0", "--key", "x", expect=1).stderr
    operator.configure({"app": {"routes": [{"topic": topic, "drop": True}]}})
    assert "a route drops 1 letter" in operator.cli("dead-letters", "replay").stderr
    assert states(operator) == {0: "open"}


def test_what_an_operator_skipped_is_sent_only_when_asked_for(kafka, topic, group, dead_letter_topic, app, sidecar):
    app.handler = lambda _: 429
    kafka.produce(topic, numbered(1))
    operator = sidecar(dead_letter={"topic": dead_letter_topic})
    app.wait_requests(1)
    operator.cli("skip", operator.status()["partitions"][0]["oldest"]["id"])
    kafka.wait_caught_up(group, topic)
    app.handler = lambda _: OK

    left_out = operator.cli("dead-letters", "replay")
    assert "0 delivered" in left_out.stdout and "leaving out 1 letter" in left_out.stderr
    assert "1 delivered" in operator.cli("dead-letters", "replay", "--reason", "skipped").stdout


def test_a_message_that_is_given_up_again_is_open_again(topic, give_up):
    operator = give_up(numbered(1))
    operator.cli("dead-letters", "retire", f"{topic}/0/0")
    operator.cli("seek", "--to", "earliest", "--execute")

    assert [letter["state"] for letter in listed(give_up([]))] == ["open"]


def test_replays_at_once_send_no_letter_twice(app, give_up):
    records = numbered(200, keys=20)
    operator = give_up(records)
    app.handler = lambda _: Answer(delay=0.1)

    replays = [operator.spawn("dead-letters", "replay", "--json", stdout=subprocess.PIPE) for _ in range(3)]
    assert sum(json.loads(replay.communicate(timeout=90)[0])["delivered"] for replay in replays) == 200
    app.assert_once_in_order(records)


def test_a_replay_that_begins_later_waits_for_the_one_that_runs(app, give_up, tmp_path):
    records, log = numbered(3), tmp_path / "second.log"
    operator = give_up(records)
    app.handler = lambda _: HANG
    first = operator.spawn("dead-letters", "replay")
    app.wait_open(3)

    with log.open("w") as errors:
        second = operator.spawn("dead-letters", "replay", stdout=subprocess.PIPE, stderr=errors, text=True)
    wait_until(lambda: "waiting for another" in log.read_text(), "the second to say why it waits")
    app.release()
    assert first.wait(60) == 0
    assert "0 delivered" in second.communicate(timeout=60)[0]
    app.assert_once_in_order(records)


def test_marks_are_stored_as_the_manual_says(kafka, topic, group, dead_letter_topic, give_up):
    give_up([Record(timestamp=1234)]).cli("dead-letters", "retire", f"{topic}/0/0")

    _, mark = kafka.read(dead_letter_topic)
    assert (mark.key, json.loads(mark.value)) == (None, [f"{topic}/0/0/1234"])
    assert mark.raw_headers == [(b"dead-letter-mark", b"retired"), (b"dead-letter-mark-group", group.encode())]


def test_the_first_releases_progress_counts_and_outlives_its_group(kafka, group, dead_letter_topic, app, give_up):
    operator = give_up(numbered(5, keys=1))
    kafka.commit(f"{group}.replay", dead_letter_topic, 0, 3)

    assert len(listed(operator, "--state", "replayed")) == 3
    operator.cli("dead-letters", "replay")
    assert [request.offset for request in app.successes] == [3, 4]
    kafka.admin.delete_consumer_groups([f"{group}.replay"])[f"{group}.replay"].result()
    assert set(states(operator).values()) == {"replayed"}
