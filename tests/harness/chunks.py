"""Bodies, codecs and chunks, made without the code under test."""

import gzip
import hashlib
import random
import uuid
import zlib
from collections.abc import Callable, Iterable, Sequence
from itertools import zip_longest

import cramjam

from harness.app import App
from harness.kafka import Kafka, Record

Headers = Sequence[tuple[bytes | str, bytes | str | None]]

COMPRESS: dict[str, Callable[[bytes], bytes]] = {
    "zlib": zlib.compress,
    "deflate": zlib.compress,
    "gzip": gzip.compress,
    "zstd": lambda body: bytes(cramjam.zstd.compress(body)),
    "lz4": lambda body: bytes(cramjam.lz4.compress(body)),
    "lz4-block": lambda body: bytes(cramjam.lz4.compress_block(body, store_size=False)),
    "snappy": lambda body: bytes(cramjam.snappy.compress_raw(body)),
}

# Each takes the compressed bytes and the original length.
DECOMPRESS: dict[str, Callable[[bytes, int], bytes]] = {
    "zlib": lambda data, _: zlib.decompress(data),
    "gzip": lambda data, _: gzip.decompress(data),
    "zstd": lambda data, _: bytes(cramjam.zstd.decompress(data)),
    "lz4": lambda data, _: bytes(cramjam.lz4.decompress(data)),
    "lz4-block": lambda data, size: bytes(cramjam.lz4.decompress_block(data, output_len=size)),
    "snappy": lambda data, _: bytes(cramjam.snappy.decompress_raw(data)),
}


def noise(size: int) -> bytes:
    """Bytes that no codec can shorten."""
    return random.randbytes(size)


def prose(size: int) -> bytes:
    """Bytes that every codec shortens to between a fifth and a half."""
    return b"".join(noise(64) * 4 for _ in range(size // 256 + 1))[:size]


def sha256(body: bytes) -> bytes:
    return hashlib.sha256(body).digest()


def pieces(body: bytes, count: int) -> list[bytes]:
    return [body[len(body) * n // count : len(body) * (n + 1) // count] for n in range(count)]


def encoded(body: bytes, encoding: str) -> Record:
    """One record. Only a codec that needs the original length gets it."""
    size = [("uncompressed-size", str(len(body)))] if encoding == "lz4-block" else []
    return Record(COMPRESS[encoding](body), headers=[("content-encoding", encoding), *size])


def chunked(
    body: bytes, count: int, key: bytes | str | None = None, headers: Headers = (), **overrides: str | None
) -> list[Record]:
    """Chunks for partition 0, in order. `headers` go on chunk 0. `crc32="..."` replaces `chunk-crc32`; None omits."""
    shared = {
        "message_id": uuid.uuid4().hex,
        "count": str(count),
        "total_size": str(len(body)),
        "crc32": f"{zlib.crc32(body):08x}",
        **overrides,
    }
    ours = [(f"chunk-{name.replace('_', '-')}", value) for name, value in shared.items() if value is not None]
    return [
        Record(piece, key, [*(() if index else headers), *ours, ("chunk-index", str(index))], partition=0)
        for index, piece in enumerate(pieces(body, count))
    ]


def interleaved(messages: Iterable[Sequence[Record]]) -> list[Record]:
    """Every message's first chunk, then every message's second, and so on."""
    return [chunk for turn in zip_longest(*messages) for chunk in turn if chunk]


def joined(records: Iterable[Record]) -> bytes:
    return b"".join(record.value for record in records if isinstance(record.value, bytes))


def own_headers(headers: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    """The record headers among a request's headers."""
    return [(name.removeprefix("kafka-header-"), value) for name, value in headers if name.startswith("kafka-header-")]


def assert_bodies(app: App, bodies: Iterable[bytes]) -> None:
    """The app has taken exactly these bodies, in any order."""
    expected = sorted((len(body), sha256(body).hex()) for body in bodies)
    assert sorted((request.size, request.digest.hex()) for request in app.successes) == expected


def dead_letter_reasons(kafka: Kafka, dead_letter_topic: str) -> list[str | None]:
    return [letter.header("dead-letter-reason") for letter in kafka.read(dead_letter_topic)]
