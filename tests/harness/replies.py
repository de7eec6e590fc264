"""Apps that answer with replies, and what a `read_committed` reader makes of them."""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import NamedTuple

from harness.app import Answer, Coordinates, Request
from harness.kafka import Record
from harness.load import Faults, Tally
from harness.util import to_bytes


def echo(request: Request) -> Answer:
    return Answer(body=request.body)


class Source(NamedTuple):
    """The message that a reply answers."""

    coordinates: Coordinates
    key: bytes | None


def source_of(reply: Record) -> Source:
    topic, partition, offset, *_ = (reply.header("reply-source") or "").split("/")
    return Source((topic, int(partition), int(offset)), None if reply.key is None else to_bytes(reply.key))


def answered(replies: Iterable[Record]) -> list[Coordinates]:
    return [source_of(reply).coordinates for reply in replies]


def faults(replies: Iterable[Record], letters: Iterable[Record], end_offsets: Mapping[int, int]) -> Faults:
    """For a topic whose every message has one reply with its own key, or else a dead letter."""
    tally = Tally()
    for reply in replies:
        tally.append(source_of(reply))
    for letter in letters:
        partition, offset = (int(letter.header(f"dead-letter-{name}") or -1) for name in ("partition", "offset"))
        tally.append(Source(("", partition, offset), None))
    return tally.faults(end_offsets)


def describe_repeats(replies: Iterable[Record]) -> str:
    """Which offsets of each partition have two replies, and when each set was made, to find the fault in the logs."""
    made_at: dict[Coordinates, int] = {}
    repeats: dict[int, list[tuple[int, int, int]]] = {}
    for reply in replies:
        _, partition, offset = coordinates = source_of(reply).coordinates
        if coordinates in made_at:
            repeats.setdefault(partition, []).append((offset, made_at[coordinates], reply.timestamp))
        made_at[coordinates] = reply.timestamp

    def span(times: Iterable[int]) -> str:
        shown = sorted(datetime.fromtimestamp(time / 1000, UTC).time().isoformat("milliseconds") for time in times)
        return f"{shown[0]} to {shown[-1]}"

    lines = []
    for partition, found in sorted(repeats.items()):
        offsets, first, second = zip(*found, strict=True)
        where = f"partition {partition}: {len(found)} from offset {min(offsets)} to {max(offsets)}"
        lines.append(f"{where}, made {span(first)} and {span(second)}")
    return "\n".join(lines)
