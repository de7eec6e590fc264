"""`peek`, and what it shares with the other commands that print a message."""

import gzip
import json
import os
import pty
import unicodedata
from contextlib import suppress

from harness.app import Answer
from harness.chunks import chunked, encoded, interleaved
from harness.kafka import Record, numbered


def peeked(operator, *arguments):
    return [json.loads(line) for line in operator.cli("peek", "--json", *arguments).stdout.splitlines()]


def offsets(operator, *arguments):
    return [message["offset"] for message in peeked(operator, *arguments)]


def test_messages_are_shown_as_the_app_would_get_them_and_the_group_is_left_alone(kafka, topic, group, app, sidecar):
    zipped = chunked(gzip.compress(b'{"n": 1}'), 3, "a", [("content-encoding", "gzip"), ("tenant", "acme")])
    others = [encoded(b"text", "zstd"), Record(None), Record(b"not gzip", headers=[("content-encoding", "gzip")])]
    kafka.produce(topic, [*interleaved([zipped, chunked(b"[2]", 2, "b")]), *others])
    operator = sidecar(start=False)

    found = {message["offset"]: message for message in peeked(operator)}
    assert sorted(found) == [3, 4, 5, 6, 7]
    assert found[4] == {
        "id": f"{topic}/0/4",
        "topic": topic,
        "partition": 0,
        "offset": 4,
        "timestamp": zipped[-1].timestamp,
        "key": "a",
        "headers": [{"name": "tenant", "value": "acme"}],
        "size": 8,
        "value": {"n": 1},
    }
    assert (found[3]["value"], found[5]["value_base64"], found[6]["tombstone"]) == ([2], "dGV4dA==", True)
    assert "defect" in found[7]
    assert [peeked(operator, f"{topic}/0/{chunk.offset}") for chunk in zipped] == [[found[4]]] * 3
    text = operator.cli("peek", f"{topic}/0/4").stdout
    assert text.startswith(f"{topic}/0/4") and 'key=a  8 bytes\n  tenant: acme\n{"n": 1}\n' in text
    assert (kafka.commits(group, topic), app.requests) == ({}, [])


def test_filters_pick_by_key_and_time_and_only_an_open_question_is_cut_at_ten(kafka, topic, sidecar):
    start = 1_700_000_000_000
    kafka.produce(topic, [Record(key=f"key-{n % 2}", timestamp=start + n) for n in range(30)])
    operator = sidecar(start=False)

    assert offsets(operator) == list(range(10))
    assert offsets(operator, "--limit", 12) == list(range(12))
    assert offsets(operator, "--key", "key-1") == list(range(1, 30, 2))
    assert offsets(operator, "--since", start + 5, "--until", start + 8) == [5, 6, 7]
    assert "no message was found" in operator.cli("peek", "--key", "key").stderr


def test_a_topic_or_an_id_needs_no_topics_in_the_settings(kafka, topic, sidecar):
    kafka.produce(topic, numbered(2))
    operator = sidecar(start=False, kafka={"topics": None})

    assert offsets(operator, "--topic", topic) == [0, 1]
    assert offsets(operator, f"{topic}/0/1") == [1]
    for missing in (f"{topic}/0/2", f"{topic}/1/0", "no-such-topic/0/0"):
        assert operator.cli("peek", missing, expect=1).stderr
    assert "TOPIC/PARTITION/OFFSET" in operator.cli("peek", topic, expect=2).stderr


def test_a_binary_key_is_shown_and_found_in_one_form(kafka, topic, sidecar):
    kafka.produce(topic, [Record(key=key) for key in (b"\xff\x00 %", "a%20b", "a b")])
    operator = sidecar(start=False)

    assert "key=%FF%00%20%25 " in operator.cli("peek").stdout
    assert [offsets(operator, "--key", key) for key in ("%FF%00%20%25", "a%20b", "a b")] == [[0], [1], [2]]


def test_text_cuts_a_long_body_and_json_does_not(kafka, topic, sidecar):
    kafka.produce(topic, [Record(json.dumps("x" * 100_000))])
    operator = sidecar(start=False)

    assert "only its first 64 KiB" in operator.cli("peek").stdout
    assert peeked(operator)[0]["value"] == "x" * 100_000


def on_a_terminal(operator, *arguments):
    ours, its = pty.openpty()
    process, shown = operator.spawn(*arguments, stdout=its, stderr=its), b""
    os.close(its)
    with suppress(OSError), open(ours, "rb", buffering=0) as screen:
        while piece := screen.read(4096):
            shown += piece
    assert process.wait(30) == 0
    return shown.decode()


def test_no_control_character_of_a_message_or_an_answer_gets_through(
    kafka, topic, group, dead_letter_topic, app, sidecar
):
    nasty = "be\x1b]0;title\x07\x9b2J\x7f\x08fore"
    app.handler = lambda _: Answer(422, body=nasty.encode())
    kafka.produce(topic, [Record(nasty, nasty, [(nasty, nasty)]), Record('"be\x9b\x7ffore"')])
    operator = sidecar(dead_letter={"topic": dead_letter_topic})
    kafka.wait_caught_up(group, topic)

    shows = [["dead-letters", "show", f"{topic}/0/{offset}"] for offset in (0, 1)]
    for command in (["peek"], ["dead-letters", "list"], *shows):
        for form in ([], ["--json"]):
            # The progress bar wipes its own line.
            shown = on_a_terminal(operator, *command, *form).replace("\r\x1b[2K", "")
            assert "fore" in shown
            assert {each for each in shown if unicodedata.category(each) == "Cc"} <= {"\r", "\n"}, command
