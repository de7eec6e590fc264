"""The log names every record that is discarded, and never holds up delivery."""

import fcntl
import json
import os
import re

import pytest

from harness.chunks import chunked
from harness.kafka import Record, numbered
from harness.util import wait_until

# Well above the three times that a repeated line is shown.
MANY = 12


@pytest.fixture
def topic(kafka, group):
    """The group starts at offset 7000, so that no other number in a log line looks like an offset."""
    name = kafka.create_topic()
    kafka.produce(name, numbered(7000))
    kafka.commit(group, name, 0, 7000)
    return name


def assert_named(running, records, *words):
    """Stops the sidecar, so that its log is complete."""
    running.stop()
    lines = "\n".join(running.log_lines(records[0].topic, *words))
    numbers = {int(number) for number in re.findall(r"\b\d+\b", lines)}
    assert [record.offset for record in records if record.offset not in numbers] == []


def test_every_orphan_that_is_discarded_is_named(kafka, topic, group, sidecar):
    orphans = kafka.produce(topic, [chunk for _ in range(200) for chunk in chunked(b"abc", 3)[1:]])

    running = sidecar(payload={"chunks": {"timeout": "200ms"}})
    kafka.wait_caught_up(group, topic)

    assert_named(running, orphans, "orphan")


@pytest.mark.parametrize("discard", [False, True], ids=["no-dead-letter-topic", "discard"])
def test_every_record_that_is_skipped_with_no_dead_letter_is_named(
    kafka, topic, group, dead_letter_topic, app, sidecar, discard
):
    # The good records in between show that the app is up.
    app.handler = lambda request: 200 if request.offset % 2 else 500
    records = kafka.produce(topic, numbered(2 * MANY))[::2]
    running = sidecar(
        retry={"backoff": "1h", "max_backoff": "1h"},
        dead_letter={"topic": dead_letter_topic} if discard else None,
    )
    running.wait_metric("requests_total", MANY, **{"class": "failed"})

    for record in records:
        running.cli("skip", *record.coordinates, *(["--discard"] if discard else []))
    kafka.wait_caught_up(group, topic)

    assert_named(running, records, "warn", "skip")


def test_every_record_that_a_route_drops_is_named_at_level_debug(kafka, topic, group, sidecar):
    running = sidecar(app={"routes": [{"topic": topic, "drop": True}]})
    kafka.produce(topic, numbered(MANY))
    kafka.wait_caught_up(group, topic)
    running.stop()
    assert running.log_lines(topic, "drop") == []

    records = kafka.produce(topic, numbered(200))
    running.configure({"log": {"level": "debug"}}).start()
    kafka.wait_caught_up(group, topic)

    assert_named(running, records, "debug", "drop")


@pytest.mark.parametrize("log_format", ["json", "text"])
def test_the_format_is_as_set(sidecar, log_format):
    running = sidecar(log={"format": log_format})
    running.wait_assigned()
    running.stop()

    lines = running.logs.splitlines()
    assert lines
    assert all(json.loads(line) if log_format == "json" else not line.startswith("{") for line in lines)


def test_a_full_pipe_as_standard_error_costs_only_log_lines(kafka, topic, group, app, sidecar):
    running = sidecar(
        start=False, app={"routes": [{"headers": {"type": "ping"}, "drop": True}]}, log={"level": "debug"}
    )
    reading, writing = os.pipe()
    with open(reading, "rb"), open(writing, "wb", buffering=0) as pipe:
        pipe.write(bytes(fcntl.fcntl(pipe, fcntl.F_GETPIPE_SZ)))
        running.start(stderr=pipe)

        def log_more_until_lines_are_dropped():
            kafka.produce(topic, [Record(headers=[("type", "ping")]) for _ in range(10_000)])
            kafka.wait_caught_up(group, topic)
            return running.metric("log_lines_dropped_total")

        wait_until(log_more_until_lines_are_dropped, "dropped lines")
        app.wait_delivered(kafka.produce(topic, numbered(100)))
        running.stop()

    assert kafka.lag(group, topic) == 0
