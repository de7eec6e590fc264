"""Partial messages beyond the memory budget wait on disk, or in Kafka; none is evicted."""

import resource

import pytest

from harness.chunks import assert_bodies, chunked, encoded, interleaved, noise, prose
from harness.kafka import Record
from harness.sidecar import limited
from harness.util import KIB, MIB, holds_for, wait_until


@pytest.fixture
def spill_dir(tmp_path):
    (tmp_path / "spill").mkdir()
    return tmp_path / "spill"


def test_a_thousand_partial_messages_far_beyond_the_buffer_all_arrive(
    kafka, topic, group, dead_letter_topic, app, sidecar, spill_dir
):
    bodies = [noise(96 * KIB) for _ in range(1000)]
    chunks = interleaved(chunked(body, 3, f"key-{n}") for n, body in enumerate(bodies))
    kafka.produce(topic, chunks[:2000])
    running = sidecar(buffer={"size": "2MiB", "spill_dir": spill_dir}, dead_letter={"topic": dead_letter_topic})

    running.wait_metric("pending_records", 2000)
    running.wait_metric("partial_messages", 1000)
    wait_until(lambda: running.metric("spilled_bytes") >= 2000 * 32 * KIB - 2 * MIB, "the chunks to be on disk")
    assert list(spill_dir.iterdir()) == [], "spill files have no names, so that a crash leaves none behind"
    kafka.produce(topic, chunks[2000:])
    kafka.wait_caught_up(group, topic)

    assert_bodies(app, bodies)
    assert kafka.read(dead_letter_topic) == []
    assert running.peak_rss() < 64 * MIB
    running.wait_metric("partial_messages", 0)
    running.wait_metric("spilled_bytes", 0)


def test_partial_messages_that_together_outgrow_the_spill_all_arrive(
    kafka, topic, group, dead_letter_topic, app, sidecar, spill_dir
):
    bodies = [noise(2 * MIB) for _ in range(12)]
    kafka.produce(topic, interleaved(chunked(body, 8, f"key-{n}") for n, body in enumerate(bodies)))
    running = sidecar(
        buffer={"size": "1MiB", "spill_dir": spill_dir, "spill_size": "8MiB"},
        payload={"max_size": "4MiB"},
        dead_letter={"topic": dead_letter_topic},
    )

    def within_the_limit_until_done():
        assert running.metric("spilled_bytes") <= 8 * MIB
        return kafka.lag(group, topic) == 0

    wait_until(within_the_limit_until_done, "every message", 60)

    assert_bodies(app, bodies)
    assert kafka.read(dead_letter_topic) == []


@pytest.mark.parametrize("file_in_its_place", [False, True], ids=["missing", "a-file"])
def test_an_unusable_spill_folder_holds_the_commit_until_it_is_mended(
    kafka, topic, group, dead_letter_topic, app, sidecar, spill_dir, file_in_its_place
):
    running = sidecar(
        buffer={"size": "1MiB", "spill_dir": spill_dir}, dead_letter={"topic": dead_letter_topic}, retry={"attempts": 2}
    )
    running.wait_assigned()
    spill_dir.rmdir()
    if file_in_its_place:
        spill_dir.touch()
    split, expanding = noise(6 * MIB), prose(2 * MIB) * 3
    packed = encoded(expanding, "zstd")
    *_, small = kafka.produce(
        topic, [*chunked(split, 8, "split"), *chunked(packed.value, 4, "packed", packed.headers), Record(b"small")]
    )

    running.wait_log("buffer.spill_dir", str(spill_dir))
    app.wait_delivered([small])
    holds_for(1.5, lambda: kafka.committed(group, topic).get(0, 0) == 0, "the commit holds")
    spill_dir.unlink(missing_ok=True)
    spill_dir.mkdir()
    kafka.wait_caught_up(group, topic)

    assert_bodies(app, [split, expanding, b"small"])
    assert {request.attempt for request in app.requests} == {1}
    assert kafka.read(dead_letter_topic) == []


def test_a_spill_too_small_for_a_message_holds_the_commit_until_it_is_raised(
    kafka, topic, group, dead_letter_topic, app, sidecar
):
    body = bytes(16 * MIB)
    _, small = kafka.produce(topic, [encoded(body, "zstd"), Record(b"small")])
    running = sidecar(buffer={"spill_size": "2MiB"}, dead_letter={"topic": dead_letter_topic}, retry={"attempts": 1})

    running.wait_log("buffer.spill_size")
    app.wait_delivered([small])
    running.stop()
    assert kafka.committed(group, topic) == {0: 0}
    running.configure({"buffer": {"spill_size": "32MiB"}}).start()
    kafka.wait_caught_up(group, topic)

    assert_bodies(app, [body, b"small"])
    assert kafka.read(dead_letter_topic) == []


def test_a_limit_on_the_size_of_files_acts_as_a_full_disk(kafka, topic, group, dead_letter_topic, app, sidecar):
    running = sidecar(buffer={"size": "1MiB"}, dead_letter={"topic": dead_letter_topic}, retry={"attempts": 1})
    soft, hard = resource.prlimit(running.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(running.pid, resource.RLIMIT_FSIZE, (MIB, hard))
    split, expanding = noise(6 * MIB), bytes(16 * MIB)
    *_, small = kafka.produce(topic, [*chunked(split, 8, "split"), encoded(expanding, "zstd"), Record(b"small")])

    wait_until(lambda: running.log_lines("buffer.spill_dir") or not running.running, "the spill to fail")
    assert running.running, f"the sidecar exited with {running.wait_exit()}"
    app.wait_delivered([small])
    holds_for(0.5, lambda: kafka.committed(group, topic).get(0, 0) == 0, "the commit holds")
    resource.prlimit(running.pid, resource.RLIMIT_FSIZE, (soft, hard))
    kafka.wait_caught_up(group, topic)

    assert_bodies(app, [split, expanding, b"small"])
    assert kafka.read(dead_letter_topic) == []


def test_produce_names_the_spill_when_a_limit_on_the_size_of_files_stops_it(kafka, topic, sidecar):
    command = ("produce", "--topic", topic)

    done = sidecar(start=False).cli(*command, stdin=noise(32 * MIB), wrapper=limited(fsize=MIB), expect=1)

    assert "buffer.spill_dir" in done.stderr
    assert kafka.read(topic) == []
