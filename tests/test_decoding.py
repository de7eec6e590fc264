"""Compressed values reach the app as they were before compression."""

import struct
import subprocess

import pytest

from harness.chunks import COMPRESS, DECOMPRESS, assert_bodies, chunked, encoded, noise, own_headers, prose
from harness.kafka import Record
from harness.util import KIB, MIB, TOOLS


def test_every_codec_is_decoded_whole_or_chunked_and_its_headers_are_consumed(kafka, topic, group, app, sidecar):
    bodies = [b"x", prose(2 * KIB), prose(MIB + 1)]
    for encoding in COMPRESS:
        small, medium, large = (encoded(body, encoding) for body in bodies)
        kafka.produce(topic, [small, medium, *chunked(large.value, 3, headers=large.headers)])

    sidecar()
    kafka.wait_caught_up(group, topic)

    assert_bodies(app, bodies * len(COMPRESS))
    assert not any(own_headers(request.headers) or request.header("content-encoding") for request in app.requests)


def test_a_codecs_name_may_have_any_letter_case(kafka, topic, group, app, sidecar):
    body, names = prose(KIB), ["GZIP", "Zstd", "LZ4"]
    kafka.produce(topic, [Record(COMPRESS[n.lower()](body), headers=[("content-encoding", n)]) for n in names])

    sidecar()
    kafka.wait_caught_up(group, topic)

    assert_bodies(app, [body] * len(names))


def test_concatenated_members_and_frames_are_read_to_the_end(kafka, topic, group, app, sidecar):
    parts, encodings = [prose(KIB), b"", prose(300 * KIB), b"end"], ["gzip", "zstd", "lz4"]
    for encoding in encodings:
        value, headers = b"".join(map(COMPRESS[encoding], parts)), [("content-encoding", encoding)]
        kafka.produce(topic, [Record(value, headers=headers), *chunked(value, 5, headers=headers)])

    sidecar()
    kafka.wait_caught_up(group, topic)

    assert_bodies(app, [b"".join(parts)] * 2 * len(encodings))


@pytest.fixture
def assert_decoded(kafka, group, dead_letter_topic, app, sidecar):
    """Sends each stream as one record and as chunks. `streams` maps them to the bodies that they hold."""

    def check(encoding, streams):
        topic, headers = kafka.create_topic(config={"max.message.bytes": 4 * MIB}), [("content-encoding", encoding)]
        for stream in streams:
            kafka.produce(topic, [Record(stream, headers=headers), *chunked(stream, 5, headers=headers)])

        sidecar(kafka={"topics": [topic]}, dead_letter={"topic": dead_letter_topic})
        kafka.wait_caught_up(group, topic)

        assert {letter.header("dead-letter-detail") for letter in kafka.read(dead_letter_topic)} == set()
        assert_bodies(app, [*streams.values()] * 2)

    return check


def test_snappy_copies_may_reach_back_to_the_start_of_a_large_body(assert_decoded):
    def literal(data):
        return struct.pack("<BI", 63 << 2, len(data) - 1) + data

    def copy(distance, length):
        return struct.pack("<BI", 63 << 2 | 3, distance) * (length // 64)  # One element copies at most 64 bytes.

    # The usual compressors look back only 64 KiB, so the stream is written by hand.
    block = 64 * KIB
    first, filler = noise(block), noise(block)
    half = first + filler * 95
    body = half + half[:-block] + first
    twelve_mebibytes = b"\x80\x80\x80\x06"
    first_half = literal(first) + literal(filler) + copy(block, 94 * block)
    stream = twelve_mebibytes + first_half + copy(6 * MIB, 6 * MIB - block) + copy(12 * MIB - block, block)
    assert DECOMPRESS["snappy"](stream, len(body)) == body

    assert_decoded("snappy", {stream: body})


@pytest.mark.parametrize("encoding", ["lz4", "zstd"])
def test_skippable_frames_are_skipped_wherever_they_are(assert_decoded, encoding):
    def skippable(variant, size):
        return struct.pack("<II", 0x184D2A50 + variant, size) + noise(size)

    one, two = prose(KIB), prose(200 * KIB)
    first, second = COMPRESS[encoding](one), COMPRESS[encoding](two)
    streams = {
        skippable(0, 12) + first: one,
        first + skippable(15, 100 * KIB) + second: one + two,
        second + skippable(7, 3): two,
        skippable(1, 0) + skippable(2, 1) + first + skippable(3, 0): one,
    }

    assert_decoded(encoding, streams)


def test_lz4s_legacy_frame_is_decoded(assert_decoded):
    def legacy(body):
        blocks = [COMPRESS["lz4-block"](body[start : start + 8 * MIB]) for start in range(0, len(body), 8 * MIB)]
        return struct.pack("<I", 0x184C2102) + b"".join(struct.pack("<I", len(block)) + block for block in blocks)

    small, two_blocks = prose(KIB), noise(9 * KIB) * KIB
    streams = {
        legacy(small): small,
        legacy(two_blocks): two_blocks,
        legacy(small) + legacy(b"again") + COMPRESS["lz4"](b"end"): small + b"againend",
    }

    assert_decoded("lz4", streams)


def test_an_unknown_content_encoding_passes_through(kafka, topic, group, app, sidecar):
    body, names = noise(KIB), ["utf-8", "br"]
    whole = Record(body, "key", [("content-encoding", names[0])])
    kafka.produce(topic, [whole, *chunked(body, 2, "key", [("content-encoding", names[1])])])

    sidecar()
    kafka.wait_caught_up(group, topic)

    assert_bodies(app, [body, body])
    assert [own_headers(request.headers) for request in app.requests] == [[("content-encoding", n)] for n in names]
    assert not any(request.header("content-encoding") for request in app.requests)


def test_a_fixed_encoding_decodes_records_that_name_none(kafka, topic, group, app, sidecar):
    body = prose(10 * KIB)
    packed = COMPRESS["gzip"](body)
    kafka.produce(topic, [Record(packed), *chunked(packed, 2), encoded(body, "zstd"), Record(None, "deleted")])

    sidecar(payload={"encoding": "gzip"})
    kafka.wait_caught_up(group, topic)

    assert_bodies(app, [body, body, body, b""])
    assert [request.key for request in app.requests if request.header("kafka-tombstone")] == [b"deleted"]


def test_without_a_header_or_a_fixed_encoding_nothing_is_guessed(kafka, topic, group, app, sidecar):
    packed = [compress(prose(KIB)) for compress in COMPRESS.values()]
    kafka.produce(topic, map(Record, packed))

    sidecar()
    kafka.wait_caught_up(group, topic)

    assert_bodies(app, packed)


@pytest.fixture(scope="module")
def java_compressed(tmp_path_factory):
    """For each of `rocketmq` and `pulsar`: original, codec and compressed bytes, from that system's own classes."""
    directory = tmp_path_factory.mktemp("codecs")
    bodies = {"byte": b"x", "small": prose(5 * KIB), "noise": noise(300 * KIB), "zeros": bytes(5 * MIB)}
    bodies["large"] = prose(5 * MIB + 1)
    for name, body in bodies.items():
        (directory / name).write_bytes(body)
    classes = f"{TOOLS}/codecs:{TOOLS}/codecs/*"
    subprocess.run(["java", "-XX:TieredStopAtLevel=1", "-cp", classes, "Compress", *bodies], cwd=directory, check=True)

    made = {"rocketmq": [], "pulsar": []}
    for file in directory.glob("*.*.*"):
        name, system, encoding = file.name.split(".")
        made[system].append((bodies[name], encoding, file.read_bytes()))
    return made


@pytest.mark.parametrize(
    ("system", "encodings"),
    [("rocketmq", {"zlib", "lz4", "zstd"}), ("pulsar", {"zlib", "lz4-block", "zstd", "snappy"})],
    ids=["rocketmq", "pulsar"],
)
def test_bodies_from_other_brokers_compressors_decode_exactly(
    kafka, topic, group, app, sidecar, java_compressed, system, encodings
):
    samples = java_compressed[system]
    assert {encoding for _, encoding, _ in samples} == encodings
    for body, encoding, packed in samples:
        # Pulsar carries the original length beside the body; RocketMQ does not.
        size = [("uncompressed-size", str(len(body)))] if system == "pulsar" else []
        headers, count = [("content-encoding", encoding), *size], len(packed) // (512 * KIB) + 1
        kafka.produce(topic, chunked(packed, count, headers=headers) if count > 1 else [Record(packed, None, headers)])

    sidecar()
    kafka.wait_caught_up(group, topic)

    assert_bodies(app, [body for body, _, _ in samples])


def test_pulsars_unfinished_zlib_stream_needs_its_size(
    kafka, topic, group, dead_letter_topic, app, sidecar, java_compressed
):
    streams = [packed for _, encoding, packed in java_compressed["pulsar"] if encoding == "zlib"]
    kafka.produce(topic, [Record(min(streams, key=len), headers=[("content-encoding", "zlib")])])

    sidecar(dead_letter={"topic": dead_letter_topic})
    kafka.wait_caught_up(group, topic)

    assert app.requests == []
    assert [letter.header("dead-letter-reason") for letter in kafka.read(dead_letter_topic)] == ["undecodable"]


def test_a_zstd_batch_that_expands_to_100_mib_is_read(kafka, topic, group, app, sidecar):
    properties = {"compression.type": "zstd", "message.max.bytes": 200 * MIB}
    kafka.produce(topic, [Record(value=bytes(100 * MIB))], properties)

    sidecar()

    kafka.wait_caught_up(group, topic)
    assert_bodies(app, [bytes(100 * MIB)])


def test_a_zstd_batch_past_the_limit_names_the_property_to_raise(kafka, topic, sidecar):
    properties = {"compression.type": "zstd", "message.max.bytes": 20 * MIB}
    kafka.produce(topic, [Record(value=bytes(10 * MIB))], properties)

    running = sidecar(start=False, kafka={"properties": {"receive.message.max.bytes": 2 * MIB}}).start(wait=False)

    assert running.wait_exit() == 1
    assert "raise receive.message.max.bytes" in running.logs
