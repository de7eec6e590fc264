"""Kafka with topics that are filled once, and can be kept between invocations."""

import os
import subprocess
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from driver import build
from driver.process import ALL_CORES, flags, pinned
from harness.kafka import Cluster, Node, Properties
from harness.util import KIB, free_port


@dataclass(frozen=True)
class Topic:
    """What `rig load` takes."""

    messages: int
    size: int = KIB
    partitions: int = 12
    keys: int = 10_000
    headers: int = 0
    encoding: str = ""
    compression: str = ""
    chunk: int = 0
    lone: int = 0
    file: str = ""
    large_every: int = 0
    batch: int = 1_000_012
    hot: float = 0
    skew: float = 0
    blank: bool = False
    # With a schema, the size follows from the next three.
    schema: str = ""
    lines: int = 15
    wide: int = 0
    deep: int = 0

    @property
    def name(self) -> str:
        # Only what is set counts, so that a kept topic outlives a new field.
        own = {name: value for name, value in asdict(self).items() if value != getattr(Topic, name, None)}
        return f"filled-{zlib.crc32(repr(own).encode()):08x}"


def loader(brokers: str, name: str, topic: Topic, **more: object) -> list[str]:
    return [str(build.rig()), "load", *flags(brokers=brokers, topic=name, **asdict(topic), **more)]


@dataclass(frozen=True)
class Relay:
    """A client that starts from `address` reaches the broker only through `rig relay`."""

    address: str
    child: subprocess.Popen[str]

    def bytes_so_far(self) -> int:
        assert self.child.stdin and self.child.stdout
        self.child.stdin.write("\n")
        return int(self.child.stdout.readline())


class Broker(Cluster):
    def __init__(self, directory: Path, keep: bool) -> None:
        super().__init__(properties={"log.segment.delete.delay.ms": 0}, listeners={"RELAYED": "PLAINTEXT"})
        self._relay_port = free_port()
        self.directory.rmdir()
        self.directory, self._keep = directory, keep
        self._node = self.nodes[0]
        self._node.directory = directory / "node"
        directory.mkdir(parents=True, exist_ok=True)

    def start(self) -> Self:
        if self._node.directory.exists():
            # The ports are new.
            properties = self._server_properties(self._node)
            self._node.properties_file.write_text("".join(f"{key}={value}\n" for key, value in properties.items()))
        return super().start()

    def close(self) -> None:
        if self._keep:
            self.stop()
        else:
            super().close()

    def filled(self, topic: Topic) -> str:
        """The name of such a topic, once it is on the disk and in the page cache."""
        complete = self.directory / f"{topic.name}.complete"
        if not complete.exists():
            print(f"filling a topic: {topic.messages:,} messages of {topic.size:,} bytes", file=sys.stderr)
            if self.partitions(topic.name):
                self.delete_topic(topic.name)
            self.create_topic(topic.name, topic.partitions)
            subprocess.run(pinned(ALL_CORES, self.loader(topic.name, topic)), check=True)
            complete.touch()
        os.sync()
        for segment in self._node.directory.glob(f"data/{topic.name}-*/*.log"):
            _read_into_cache(segment)
        return topic.name

    def loader(self, name: str, topic: Topic, **more: object) -> list[str]:
        return loader(self.bootstrap, name, topic, **more)

    @contextmanager
    def relay(self, round_trip: str = "0s") -> Iterator[Relay]:
        options = flags(port=self._relay_port, broker_port=self._node.ports["RELAYED"], delay=round_trip)
        command = [str(build.rig()), "relay", *options]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1) as child:
            relay = Relay(f"127.0.0.1:{self._relay_port}", child)
            # It answers once it listens.
            relay.bytes_so_far()
            yield relay

    def _server_properties(self, node: Node) -> Properties:
        advertised = f"PLAINTEXT://{self.bootstrap},RELAYED://127.0.0.1:{self._relay_port}"
        return {**super()._server_properties(node), "advertised.listeners": advertised}

    @contextmanager
    def scratch_topic(self, partitions: int = 12) -> Iterator[str]:
        name = self.create_topic(partitions=partitions)
        try:
            yield name
        finally:
            self.delete_topic(name)


def _read_into_cache(path: Path) -> None:
    """Touches every byte: in a virtual machine the first touch of a cached page can cost a fault on the host."""
    buffer = bytearray(256 * KIB)
    with path.open("rb", buffering=0) as source:
        while source.readinto(buffer):
            pass
