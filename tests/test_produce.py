"""`outrigger produce` compresses, splits and sends; its records are checked without the sidecar's help."""

import fcntl
import os
import pty
import struct
import termios
import zlib
from contextlib import suppress

import pytest

from harness.chunks import DECOMPRESS, assert_bodies, joined, noise, own_headers, prose
from harness.kafka import Record
from harness.sidecar import outrigger
from harness.util import KIB, MIB, unique


@pytest.fixture
def produce(kafka, topic):
    """Runs the command with nothing but the brokers set, and returns what the topic then holds."""

    def run(*args, topic=topic, env=None, **options):
        env = {"OUTRIGGER__KAFKA__BROKERS": kafka.bootstrap, **(env or {})}
        outrigger("produce", "--topic", topic, *args, env=env, **options)
        return kafka.read(topic)

    return run


def test_each_file_is_one_message(produce, tmp_path):
    files = {tmp_path / "a": b"first\n", tmp_path / "empty": b"", tmp_path / "b": b"\0second\xff"}
    for path, body in files.items():
        path.write_bytes(body)

    records = produce("--key", "k", "--header", "tenant=a=b", *files)

    expected = [(b"k", body, [(b"tenant", b"a=b")]) for body in files.values()]
    assert [(record.key, record.value, record.headers) for record in records] == expected


def test_standard_input_is_one_message(produce):
    assert [(record.key, record.value) for record in produce(stdin=b"one\ntwo\n")] == [(None, b"one\ntwo\n")]


def test_with_lines_each_line_is_a_message(produce):
    records = produce("--lines", stdin=b"one\ntwo\r\n\xff\nlast without an end")

    assert [record.value for record in records] == [b"one", b"two", b"\xff", b"last without an end"]


def test_keys_go_where_the_java_client_puts_them_and_keep_their_order(kafka, topic, produce):
    kafka.grow_topic(topic, 7)
    keys = [f"key-{'x' * (n % 5)}é{n}" for n in range(100)]
    # The harness's producer uses librdkafka's port of the Java client's partitioner.
    expected = kafka.produce(kafka.create_topic(partitions=7), [Record(key=key) for key in keys])
    lines = "".join(f"{key}:{turn}:rest\n" for turn in range(3) for key in keys)

    records = produce("--lines", "--key-separator", ":", stdin=lines)

    for reference in expected:
        found = [(record.partition, record.value) for record in records if record.key == reference.key.encode()]
        assert found == [(reference.partition, b"%d:rest" % turn) for turn in range(3)]


def test_chunks_follow_the_wire_format_and_share_a_partition_without_a_key(kafka, topic, produce):
    kafka.grow_topic(topic, 8)
    body = prose(12 * MIB)

    chunks = produce("--header", "tenant=a", stdin=body)

    packed = joined(chunks)
    assert zlib.decompress(packed) == body
    assert len(chunks) > 2
    assert [chunk.header("chunk-index") for chunk in chunks] == [str(index) for index in range(len(chunks))]
    assert len({(chunk.partition, chunk.key, chunk.header("chunk-message-id")) for chunk in chunks}) == 1
    shared = {"chunk-count": len(chunks), "chunk-total-size": len(packed), "chunk-crc32": f"{zlib.crc32(packed):08x}"}
    assert all(chunk.header(name) == str(value) for chunk in chunks for name, value in shared.items())
    assert (chunks[0].header("content-encoding"), chunks[0].header("tenant")) == ("zlib", "a")


def test_each_sending_has_an_id_of_its_own(produce, tmp_path):
    (tmp_path / "file").write_bytes(noise(MIB + 1))

    chunks = produce("--key", "k", tmp_path / "file", tmp_path / "file")

    assert len({chunk.header("chunk-message-id") for chunk in chunks}) == 2
    assert {chunk.key for chunk in chunks} == {b"k"}


@pytest.mark.parametrize("encoding", DECOMPRESS)
def test_other_libraries_decode_each_encoding(produce, encoding):
    body = prose(600 * KIB)

    [record] = produce("--encoding", encoding, stdin=body)

    assert record.header("content-encoding") == encoding
    assert DECOMPRESS[encoding](record.value, int(record.header("uncompressed-size"))) == body


@pytest.mark.parametrize(
    ("args", "env"),
    [((), {}), (("--encoding", "auto"), {"OUTRIGGER__PUBLISH__ENCODING": "zstd"})],
    ids=["default", "flag"],
)
def test_auto_compresses_only_what_does_not_fit_one_record(produce, tmp_path, args, env):
    bodies = [b"a" * 4212, prose(1000 * KIB), prose(1100 * KIB)]
    files = [tmp_path / str(len(body)) for body in bodies]
    for file, body in zip(files, bodies, strict=True):
        file.write_bytes(body)

    *fitting, larger = produce(*args, *files, env=env)

    assert [record.headers for record in fitting] == [[], []]
    assert [record.value for record in fitting] == bodies[:2]
    assert (larger.header("content-encoding"), larger.header("chunk-index")) == ("zlib", None)
    assert zlib.decompress(larger.value) == bodies[2]


def test_what_fits_one_record_depends_on_the_topic(kafka, produce):
    small, large = (kafka.create_topic(config={"max.message.bytes": limit}) for limit in (16 * KIB, 4 * MIB))
    body = b"a" * 2 * MIB

    assert [record.header("content-encoding") for record in produce(topic=small, stdin=body[: 20 * KIB])] == ["zlib"]
    assert [(record.headers, record.value == body) for record in produce(topic=large, stdin=body)] == [([], True)]


def test_a_higher_level_compresses_further(produce):
    body = b"".join(b'{"line":%d}\n' % (n * n) for n in range(20_000))

    [quick] = produce("--encoding", "zlib", stdin=body, env={"OUTRIGGER__PUBLISH__LEVEL": "1"})
    _, thorough = produce("--encoding", "zlib", stdin=body, env={"OUTRIGGER__PUBLISH__LEVEL": "9"})

    assert zlib.decompress(quick.value) == zlib.decompress(thorough.value) == body
    assert len(thorough.value) < len(quick.value)


def test_a_body_is_compressed_only_from_the_minimum_size_and_only_if_that_helps(produce):
    bodies = [b"a" * 4095, b"a" * 4096, noise(100 * KIB).replace(b"\n", b"x") + b"."]

    small, compressed, incompressible = produce("--lines", "--encoding", "lz4", stdin=b"\n".join(bodies))

    assert (small.value, small.headers) == (bodies[0], [])
    assert compressed.header("content-encoding") == "lz4"
    assert (incompressible.value, incompressible.headers) == (bodies[2], [])


def test_the_publish_settings_choose_the_codec_and_the_minimum_size(produce):
    settings = {"OUTRIGGER__PUBLISH__ENCODING": "zstd", "OUTRIGGER__PUBLISH__MIN_SIZE": "100"}

    [record] = produce(stdin=b"a" * 100, env=settings)

    assert DECOMPRESS["zstd"](record.value, 100) == b"a" * 100


def test_chunks_fit_a_small_topic_with_room_for_a_dead_letter(kafka, group, app, sidecar, produce):
    limit = {"max.message.bytes": 16 * KIB}
    topic, dead_letter_topic = kafka.create_topic(config=limit), kafka.create_topic(config=limit)
    body = noise(300 * KIB)

    chunks = produce("--key", "k" * 1000, "--header", "long=" + "h" * 1000, topic=topic, stdin=body)
    app.handler = lambda _: 422
    sidecar(kafka={"topics": [topic]}, dead_letter={"topic": dead_letter_topic})
    kafka.wait_caught_up(group, topic)

    assert max(len(chunk.value) for chunk in chunks) <= 16 * KIB - 4 * KIB - 1000
    assert [request.body for request in app.requests] == [body]
    assert joined(kafka.read(dead_letter_topic)) == body


def test_a_topic_too_small_for_any_chunk_takes_small_records_and_refuses_large_ones(kafka, produce):
    topic = kafka.create_topic(config={"max.message.bytes": 2 * KIB})

    produce(topic=topic, stdin=b"small")

    assert [record.value for record in produce(topic=topic, stdin=noise(10 * KIB), expect=1)] == [b"small"]


def test_what_is_produced_reaches_the_app_unchanged(kafka, topic, group, app, sidecar, produce):
    bodies = [prose(6 * MIB), noise(2 * MIB)]
    for body in bodies:
        produce("--header", "tenant=a", stdin=body)

    sidecar()
    kafka.wait_caught_up(group, topic)

    assert_bodies(app, bodies)
    assert [own_headers(request.headers) for request in app.requests] == [[("tenant", "a")]] * 2


def test_a_failure_exits_1_and_names_its_cause(kafka, topic, tmp_path):
    env = {"OUTRIGGER__KAFKA__BROKERS": kafka.bootstrap, "OUTRIGGER__PAYLOAD__MAX_SIZE": "1MiB"}
    missing = unique("missing")

    def error(*args, stdin=b"x"):
        return outrigger("produce", "--topic", *args, env=env, stdin=stdin, expect=1).stderr

    assert missing in error(missing)
    assert missing in error(topic, tmp_path / missing)
    assert "payload.max_size" in error(topic, stdin=bytes(MIB + 1))
    assert "chunk-index" in error(topic, "--header", "chunk-index=0")
    assert kafka.read(topic) == []


def test_a_progress_bar_shows_on_a_terminal_only(topic, sidecar, tmp_path):
    (tmp_path / "file").write_bytes(noise(8 * MIB))
    command, settings = ("produce", "--topic", topic, tmp_path / "file"), sidecar(start=False, env={"TERM": "xterm"})
    screen, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 120, 0, 0))

    process = settings.spawn(*command, stdout=terminal, stderr=terminal)
    os.close(terminal)
    shown = b""
    with suppress(OSError):  # Reading fails once the process has closed the terminal.
        while data := os.read(screen, 4096):
            shown += data
    os.close(screen)
    piped = settings.cli(*command)

    erase_line = "\x1b[2K"
    assert process.wait() == 0
    assert erase_line in shown.decode() and "MiB" in shown.decode()
    assert erase_line not in piped.stdout + piped.stderr
