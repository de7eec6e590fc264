"""Other producers' chunks, written here from their layouts."""

import json
import struct
import uuid
import zlib

import pytest

from harness.chunks import assert_bodies, dead_letter_reasons, interleaved, noise, own_headers, pieces
from harness.kafka import Record
from harness.util import KIB


def silverback_4(id_, index, count, _size, piece):
    headers = [("x-message-id", str(id_)), ("x-chunk-index", str(index)), ("x-chunk-count", str(count))]
    return Record(piece, "key", headers)


def silverback_streamed(id_, index, count, _size, piece):
    last = [("x-chunk-last", "True")] if index == count - 1 else []
    return Record(piece, "key", [("x-message-id", str(id_)), ("x-chunk-index", str(index)), *last])


def silverback_5(id_, index, count, _size, piece):
    return Record(piece, str(id_), [("x-chunk-index", str(index)), ("x-chunk-count", str(count))])


def spring(id_, index, count, _size, piece):
    numbers = [("sequenceNumber", str(index + 1)), ("sequenceSize", str(count))]
    return Record(piece, None, [("correlationId", json.dumps(str(id_))), *numbers])


def nifi(id_, index, count, _size, piece):
    numbers = [("fragment.index", str(index + 1)), ("fragment.count", str(count))]
    return Record(piece, None, [("fragment.identifier", str(id_)), *numbers])


def linkedin_prefix(id_, index, count, size, piece):
    high, low = divmod(id_.int, 2**64)
    return Record(struct.pack(">BIQQiii", 0, (high + low) % 2**32, high, low, index, count, size) + piece, id_.bytes)


def linkedin_header(kind):
    def chunk(id_, index, count, size, piece):
        high, low = divmod(id_.int, 2**64)
        header = struct.pack(">BQQiii", kind, low, high, index, count, size if kind else 0)
        value = piece if kind == 2 else linkedin_prefix(id_, index, count, size, piece).value
        return Record(value, id_.bytes, [("_lm", header)])

    return chunk


def mapped(number, first_index):
    def chunk(id_, index, count, size, piece):
        numbers = [("part", number(index + first_index)), ("parts", number(count)), ("bytes", number(size))]
        return Record(piece, None, [("file", id_.bytes), *numbers])

    return chunk


MAPPING = {"id_header": "file", "index_header": "part", "count_header": "parts", "size_header": "bytes"}

FORMATS = {
    "silverback-with-a-count": ("silverback", silverback_4),
    "silverback-with-a-last-flag": ("silverback", silverback_streamed),
    "silverback-with-the-key-as-id": ("silverback", silverback_5),
    "spring": ("spring", spring),
    "nifi": ("nifi", nifi),
    "linkedin-prefix": ("linkedin", linkedin_prefix),
    "linkedin-header-0": ("linkedin", linkedin_header(0)),
    "linkedin-header-1": ("linkedin", linkedin_header(1)),
    "linkedin-header-2": ("linkedin", linkedin_header(2)),
    "mapping-ascii": ({**MAPPING, "first_index": 1}, mapped(str, 1)),
    "mapping-big-endian": ({**MAPPING, "numbers": "big_endian"}, mapped(struct.Struct(">q").pack, 0)),
    "mapping-little-endian": ({**MAPPING, "numbers": "little_endian"}, mapped(struct.Struct("<i").pack, 0)),
}


def split(layout, body, count, id_=None):
    id_ = id_ or uuid.uuid4()
    return [layout(id_, index, count, len(body), piece) for index, piece in enumerate(pieces(body, count))]


@pytest.mark.parametrize(("setting", "layout"), FORMATS.values(), ids=FORMATS)
def test_interleaved_messages_and_plain_records_arrive(kafka, topic, group, app, sidecar, setting, layout):
    bodies = {count: noise(20 * KIB) for count in (1, 3, 300)}
    messages = [split(layout, body, count) for count, body in bodies.items()]
    plain = Record(b"a record that is no chunk, and longer than any prefix")
    for first, *_ in [*messages, [plain]]:
        first.headers = [*first.headers, ("tenant", "a")]
    kafka.produce(topic, interleaved([*messages, [plain]]))

    sidecar(payload={"chunks": {"format": setting}})
    kafka.wait_caught_up(group, topic)

    assert_bodies(app, [*bodies.values(), plain.value])
    assert [own_headers(request.headers) for request in app.requests] == [[("tenant", "a")]] * 4


def test_where_ids_are_keys_chunk_0_starts_a_new_message(kafka, topic, group, dead_letter_topic, app, sidecar):
    bodies = [noise(3 * KIB) for _ in range(3)]
    first, second, third = (split(silverback_5, body, 3, "key") for body in bodies)
    cut_short = split(silverback_5, noise(3 * KIB), 3, "key")[:2]
    kafka.produce(topic, [*first, *second, *cut_short, *third])

    sidecar(payload={"chunks": {"format": "silverback", "timeout": "1s"}}, dead_letter={"topic": dead_letter_topic})
    kafka.wait_caught_up(group, topic)

    assert [request.body for request in app.requests] == bodies
    assert [letter.value for letter in kafka.read(dead_letter_topic)] == [chunk.value for chunk in cut_short]
    assert dead_letter_reasons(kafka, dead_letter_topic) == ["incomplete"] * 2


def test_a_mapping_may_say_that_ids_in_a_header_repeat(kafka, topic, group, app, sidecar):
    bodies, id_ = [noise(KIB), noise(KIB)], uuid.uuid4()
    kafka.produce(topic, [chunk for body in bodies for chunk in split(mapped(str, 0), body, 2, id_)])

    sidecar(payload={"chunks": {"format": {**MAPPING, "ids_repeat": True}}})
    kafka.wait_caught_up(group, topic)

    assert_bodies(app, bodies)


def test_a_mapping_may_take_the_key_as_id_a_last_flag_and_a_checksum(
    kafka, topic, group, dead_letter_topic, app, sidecar
):
    def message(key, crc32):
        last = [("part", "1"), ("final", "true"), ("sum", f"{crc32:08x}")]
        return [Record(b"two ", key, [("part", "0")]), Record(b"halves", key, last)]

    kafka.produce(topic, interleaved([message("intact", zlib.crc32(b"two halves")), message("damaged", 1)]))
    mapping = {"id_from_key": True, "index_header": "part", "last_header": "final", "crc32_header": "sum"}

    sidecar(payload={"chunks": {"format": mapping}}, dead_letter={"topic": dead_letter_topic})
    kafka.wait_caught_up(group, topic)

    assert [(request.key, request.body) for request in app.requests] == [(b"intact", b"two halves")]
    assert dead_letter_reasons(kafka, dead_letter_topic) == ["undecodable"] * 2


@pytest.fixture
def outcomes(kafka, topic, group, dead_letter_topic, app, sidecar):
    """Reads the records in a chunk format. Returns the bodies delivered, and the details of the undecodable."""

    def run(chunk_format, records):
        kafka.produce(topic, records)
        sidecar(payload={"chunks": {"format": chunk_format}}, dead_letter={"topic": dead_letter_topic})
        kafka.wait_caught_up(group, topic)
        letters = kafka.read(dead_letter_topic)
        assert all(letter.header("dead-letter-reason") == "undecodable" for letter in letters)
        return {request.body for request in app.requests}, [letter.header("dead-letter-detail") for letter in letters]

    return run


def test_linkedins_header_of_type_0_or_1_without_a_prefix_marks_an_ordinary_message(outcomes):
    records = [
        Record(b"type %d" % kind + padding, headers=[("_lm", struct.pack(">BQQiii", kind, 7, 8, 0, 1, 0))])
        for kind in (0, 1)
        for padding in (b"", b", and longer than the prefix would be")
    ]

    assert outcomes("linkedin", records) == ({record.value for record in records}, [])


def test_springs_sequence_size_of_0_marks_an_ordinary_message_unless_it_is_numbered(outcomes):
    def unsized(value, *number):
        return Record(value, headers=[("correlationId", json.dumps(value)), ("sequenceSize", "0"), *number])

    records = [unsized("none"), *(unsized(number, ("sequenceNumber", number)) for number in "012")]

    delivered, details = outcomes("spring", records)

    assert delivered == {b"none", b"0"}
    assert ["sequenceSize is 0" in detail for detail in details] == [True, True], details


def test_a_nifi_index_of_0_is_explained(outcomes):
    headers = [("fragment.identifier", "a"), ("fragment.index", "0"), ("fragment.count", "2")]

    delivered, [detail] = outcomes("nifi", [Record(headers=headers)])

    assert delivered == set()
    assert "counts from 1" in detail


def test_another_formats_headers_mean_nothing_unless_it_is_chosen(kafka, topic, group, app, sidecar):
    records = kafka.produce(topic, split(nifi, noise(KIB), 2))

    sidecar()
    kafka.wait_caught_up(group, topic)

    assert_bodies(app, [record.value for record in records])
    assert sorted(request.header("kafka-header-fragment-index") for request in app.requests) == ["1", "2"]
