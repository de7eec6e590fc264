"""Kafka requests that confluent-kafka cannot make.

It insists on UTF-8 in header names and commit metadata, and its admin client crashes the process when it asks a broker
that is not (yet) the coordinator for a group's offsets.
"""

import gzip
import io
import socket
import struct
from collections.abc import Callable, Sequence
from typing import Any

import cramjam

RawHeaders = Sequence[tuple[bytes, bytes | None]]

_PRODUCE, _FETCH, _OFFSET_COMMIT, _OFFSET_FETCH, _FIND_COORDINATOR = 0, 1, 8, 9, 10
_BATCH_HEADER_SIZE = 61
_BATCH_CODECS: list[Callable[[bytes], Any]] = [
    bytes,
    gzip.decompress,
    cramjam.snappy.decompress_raw,
    cramjam.lz4.decompress,
]


def produce(
    address: str, topic: str, partition: int, key: bytes | None, value: bytes | None, headers: RawHeaders, time: int
) -> int | None:
    """Appends one record and returns its offset, or None if this broker does not take it."""
    record = b"\0\0\0" + _sized(key) + _sized(value) + _varint(len(headers))
    record += b"".join(_sized(name) + _sized(data) for name, data in headers)
    checked = struct.pack(">hiqqqhii", 0, 0, time, time, -1, -1, -1, 1) + _sized(record)
    batch = struct.pack(">qiibI", 0, len(checked) + 9, -1, 2, _crc32c(checked)) + checked
    body = struct.pack(">hhi", -1, -1, 10_000) + _one(topic, partition) + struct.pack(">i", len(batch)) + batch
    error, offset = struct.unpack_from(">hq", _call(address, _PRODUCE, 3, body), len(_one(topic, partition)))
    return None if error else int(offset)


def fetch_headers(address: str, topic: str, partition: int, offset: int) -> RawHeaders | None:
    """The headers of one record, or None if this broker does not serve it. This version cannot fetch zstd batches."""
    body = struct.pack(">iiiib", -1, 0, 0, 1, 0) + _one(topic, partition) + struct.pack(">qi", offset, 1)
    answer = io.BytesIO(_call(address, _FETCH, 4, body)[4 + len(_one(topic, partition)) :])
    error, *_ = struct.unpack(">hqqii", answer.read(26))
    if error:
        return None
    base, attributes = struct.unpack_from(">q13xh", answer.read(_BATCH_HEADER_SIZE))
    answer = io.BytesIO(_BATCH_CODECS[attributes & 7](answer.read()))
    while True:
        record = io.BytesIO((_read_sized(answer) or b"")[1:])
        _read_varint(record)
        if base + _read_varint(record) == offset:
            _read_sized(record)
            _read_sized(record)
            return [(_read_sized(record) or b"", _read_sized(record)) for _ in range(_read_varint(record))]


def commit(address: str, group: str, topic: str, partition: int, offset: int, metadata: bytes) -> bool:
    """Commits from outside the group, as an operator's tool does. False if this broker refuses."""
    body = _string(group.encode()) + struct.pack(">ihq", -1, 0, -1) + _one(topic, partition)
    return _call(address, _OFFSET_COMMIT, 2, body + struct.pack(">q", offset) + _string(metadata))[-2:] == b"\0\0"


def commits(address: str, group: str) -> list[tuple[str, int, int, bytes]] | None:
    """Topic, partition, offset and metadata of each commit, or None if this broker is not the group's coordinator."""
    data = _call(address, _OFFSET_FETCH, 2, _string(group.encode()) + struct.pack(">i", -1))
    if data[-2:] != b"\0\0":
        # This question makes the offsets topic on a new cluster.
        _call(address, _FIND_COORDINATOR, 0, _string(group.encode()))
        return None
    answer, found = io.BytesIO(data), []

    def number(size: int) -> int:
        return int.from_bytes(answer.read(size), signed=True)

    for _ in range(number(4)):
        topic = answer.read(number(2)).decode()
        for _ in range(number(4)):
            found.append((topic, number(4), number(8), answer.read(max(number(2), 0))))
            number(2)
    return found


def _call(address: str, api: int, version: int, body: bytes) -> bytes:
    host, port = address.rsplit(":", 1)
    request = struct.pack(">hhi", api, version, 1) + _string(b"harness") + body
    with socket.create_connection((host, int(port)), timeout=15) as connection, connection.makefile("rb") as stream:
        connection.sendall(struct.pack(">i", len(request)) + request)
        if not (answer := stream.read(int.from_bytes(stream.read(4)))[4:]):
            raise ConnectionResetError(address)
        return answer


def _one(topic: str, partition: int) -> bytes:
    return struct.pack(">i", 1) + _string(topic.encode()) + struct.pack(">ii", 1, partition)


def _string(data: bytes) -> bytes:
    return struct.pack(">h", len(data)) + data


def _sized(data: bytes | None) -> bytes:
    return _varint(-1) if data is None else _varint(len(data)) + data


def _varint(number: int) -> bytes:
    rest = (number << 1) ^ (number >> 63)
    out = bytearray()
    while rest > 0x7F:
        out.append(rest & 0x7F | 0x80)
        rest >>= 7
    return bytes([*out, rest])


def _read_varint(stream: io.BytesIO) -> int:
    zigzag = shift = 0
    while True:
        byte = stream.read(1)[0]
        zigzag |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            return (zigzag >> 1) ^ -(zigzag & 1)


def _read_sized(stream: io.BytesIO) -> bytes | None:
    size = _read_varint(stream)
    return None if size < 0 else stream.read(size)


def _crc32c(data: bytes) -> int:
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    return crc ^ 0xFFFFFFFF
