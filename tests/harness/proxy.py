"""A proxy that makes real brokers look distant, unreachable, or like a service that only speaks Kafka's protocol.

It reads just the messages that it changes or reports, in the "flexible" versions that librdkafka sends to Kafka 4.
The layouts are at https://kafka.apache.org/protocol.
"""

import socket
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from enum import IntEnum
from typing import NamedTuple, Self

from confluent_kafka.cimpl import NewTopic

from harness.kafka import Cluster, Node, Properties
from harness.util import free_port, unique


class Api(IntEnum):
    PRODUCE = 0
    FETCH = 1
    METADATA = 3
    OFFSET_COMMIT = 8
    OFFSET_FETCH = 9
    FIND_COORDINATOR = 10
    DESCRIBE_GROUPS = 15
    API_VERSIONS = 18
    INIT_PRODUCER_ID = 22
    OFFSET_FOR_LEADER_EPOCH = 23
    END_TXN = 26
    TXN_OFFSET_COMMIT = 28
    DESCRIBE_CONFIGS = 32
    SASL_AUTHENTICATE = 36
    DESCRIBE_CLUSTER = 60
    CONSUMER_GROUP_HEARTBEAT = 68
    CONSUMER_GROUP_DESCRIBE = 69


CODECS = ["none", "gzip", "snappy", "lz4", "zstd"]
# Later versions name topics by their ids, so a service that has no ids does not offer them.
LAST_VERSION_WITH_NAMES: dict[int, int] = {Api.PRODUCE: 12, Api.FETCH: 12, Api.OFFSET_COMMIT: 9, Api.OFFSET_FETCH: 9}
OPERATIONS_LEFT_OUT = -(2**31)
UNSUPPORTED_FOR_MESSAGE_FORMAT = 43
UNKNOWN_SERVER_ERROR = -1
FENCED_MEMBER_EPOCH = 110


class Route(NamedTuple):
    listen: int
    target: int


class Request(NamedTuple):
    api: int
    version: int
    refused: bool


class Message:
    """A cursor over a request or a response, which it can change in place."""

    def __init__(self, data: bytes) -> None:
        self.data, self.at = bytearray(data), 0

    def take(self, size: int) -> bytes:
        self.at += size
        return bytes(self.data[self.at - size : self.at])

    def number(self, size: int) -> int:
        return int.from_bytes(self.take(size), signed=True)

    def varint(self) -> int:
        number = shift = 0
        while (byte := self.take(1)[0]) >= 0x80:
            number |= (byte & 0x7F) << shift
            shift += 7
        return number | byte << shift

    def length(self) -> int:
        """Of an array or a string; null counts as empty."""
        return max(self.varint() - 1, 0)

    def string(self) -> bytes:
        return self.take(self.length())

    def skip_tags(self) -> None:
        for _ in range(self.varint()):
            self.varint()
            self.take(self.varint())

    def replace_since(self, start: int, data: bytes) -> None:
        self.data[start : self.at] = data
        self.at = start + len(data)

    def overwrite(self, size: int, number: int | None) -> None:
        """Moves past a number, and changes it unless `number` is None."""
        self.take(size)
        if number is not None:
            self.replace_since(self.at - size, number.to_bytes(size, signed=True))


class Proxy:
    """`routes` has the ports of each broker's id. Set the faults before the client connects."""

    def __init__(self, routes: Mapping[int, Route]) -> None:
        self.routes = routes
        self.bootstrap = f"127.0.0.1:{routes[min(routes)].listen}"

        self.delay = 0.0  # in seconds, before each response
        self.refusing: set[int] = set()  # brokers whose connections are closed at once: a closed port could not count
        self.silent: set[int] = set()  # brokers that accept and never answer
        self.controller: int | None = None  # the id that metadata gives instead of the real one
        self.no_cluster_id = False
        self.no_topic_ids = False
        self.no_authorized_operations = False
        self.hidden_apis: set[int] = set()
        self.refused_codecs: set[str] = set()
        self.hidden_endings: list[bool] = []  # whether each next transaction really commits; its client hears an error
        self.held_offsets: list[threading.Event] = []  # each next transaction's offsets wait here for their event
        self.fences_member = (
            False  # the next heartbeat of the protocol `consumer` is told so, though the group keeps it
        )

        self.connections: Counter[int] = Counter()  # by broker
        self.codecs: dict[str, set[str]] = {}  # of the batches produced, by topic
        self.partition_fetch_sizes: set[int] = set()
        self.fetched_bytes = 0
        self.logins: list[bytes] = []

        self._sockets: set[socket.socket] = set()
        self._listeners: list[tuple[socket.socket, threading.Thread]] = []

    def __enter__(self) -> Self:
        for broker, route in self.routes.items():
            listener = socket.create_server(("127.0.0.1", route.listen))
            self._listeners.append((listener, _in_background(self._accept, broker, listener)))
        return self

    def __exit__(self, *_: object) -> None:
        for listener, thread in self._listeners:
            _hang_up(listener)
            thread.join()
        _hang_up(*self._sockets.copy())

    def _accept(self, broker: int, listener: socket.socket) -> None:
        with suppress(OSError):
            while True:
                client, _ = listener.accept()
                self.connections[broker] += 1
                if broker in self.refusing:
                    client.close()
                    continue
                self._sockets.add(client)
                if broker not in self.silent:
                    _in_background(self._forward_requests, broker, client)

    def _forward_requests(self, broker: int, client: socket.socket) -> None:
        asked: dict[int, Request] = {}
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.routes[broker].target)) as server:
            _in_background(self._forward_responses, server, client, asked)
            for message in _messages(client):
                api, version, correlation = message.number(2), message.number(2), message.number(4)
                if api in self.hidden_apis:
                    break
                message.take(max(message.number(2), 0))  # client id
                asked[correlation] = Request(api, version, refused=not self._admit(api, version, message))
                _send(server, message)
            _hang_up(server)
        _hang_up(client)

    def _forward_responses(self, server: socket.socket, client: socket.socket, asked: dict[int, Request]) -> None:
        for message in _messages(server):
            request = asked.pop(message.number(4))
            if request.api == Api.API_VERSIONS:
                self._edit_versions(message)
            elif request.api == Api.METADATA:
                self._edit_metadata(request.version, message)
            elif request.api == Api.DESCRIBE_CLUSTER:
                self._edit_cluster(request.version, message)
            elif request.api == Api.FETCH:
                self.fetched_bytes += len(message.data)
            elif request.api == Api.END_TXN and request.refused:
                message.take(4)  # throttle time
                message.overwrite(2, UNKNOWN_SERVER_ERROR)
            elif request.api == Api.CONSUMER_GROUP_HEARTBEAT and self.fences_member:
                self.fences_member = False
                message.skip_tags()
                message.take(4)  # throttle time
                message.overwrite(2, FENCED_MEMBER_EPOCH)
            elif request.refused:
                _refuse_batch(message)
            time.sleep(self.delay)
            with suppress(OSError):
                _send(client, message)
        _hang_up(client)

    def _admit(self, api: int, version: int, request: Message) -> bool:
        """Takes note of a request. False if it is to be refused."""
        if api == Api.PRODUCE:
            return self._admit_batch(request)
        if api == Api.END_TXN and self.hidden_endings and request.data[-1]:
            assert version < 3, "tags follow the last field, which asks for a commit"
            request.data[-1] = self.hidden_endings.pop(0)
            return False
        if api == Api.FETCH:
            self._note_fetch(version, request)
        elif api == Api.TXN_OFFSET_COMMIT and self.held_offsets:
            self.held_offsets.pop(0).wait(90)
        elif api == Api.SASL_AUTHENTICATE:
            self.logins.append(bytes(request.data[request.at :]))
        elif api == Api.DESCRIBE_GROUPS and version >= 3 and self.no_authorized_operations:
            # The last field asks for them; from version 5, empty tags follow it.
            request.data[-2 if version >= 5 else -1] = 0
        elif api == Api.CONSUMER_GROUP_DESCRIBE and self.no_authorized_operations:
            request.data[-2] = 0
        return True

    def _admit_batch(self, request: Message) -> bool:
        request.skip_tags()
        request.string()  # transactional id
        request.take(6)  # acks, timeout
        assert request.length() == 1, "more than one topic in a Produce request"
        topic = request.string().decode()
        assert request.length() == 1, "more than one partition in a Produce request"
        request.take(4)  # partition
        if not request.length():
            return True
        request.take(17)  # base offset, length, leader epoch, magic
        checksum_at = request.at
        request.take(4)
        codec = CODECS[request.number(2) & 7]
        self.codecs.setdefault(topic, set()).add(codec)
        if codec in self.refused_codecs:
            # With a wrong checksum the broker stores nothing, and still answers in turn.
            request.data[checksum_at] ^= 0xFF
        return codec not in self.refused_codecs

    def _note_fetch(self, version: int, request: Message) -> None:
        request.skip_tags()
        request.take(21 if version >= 15 else 25)  # replica, wait, sizes, isolation, session
        for _ in range(request.length()):
            request.take(16 if version >= 13 else request.length())  # the topic's id or name
            for _ in range(request.length()):
                request.take(28)  # partition, epochs, offsets
                self.partition_fetch_sizes.add(request.number(4))
                request.skip_tags()
            request.skip_tags()

    def _edit_versions(self, response: Message) -> None:
        if response.number(2):
            return
        start, offered = response.at, []
        for _ in range(response.length()):
            api, first, last = response.number(2), response.number(2), response.number(2)
            response.skip_tags()
            # Produce is always held back, so that `codecs` can name topics.
            if self.no_topic_ids or api == Api.PRODUCE:
                last = min(last, LAST_VERSION_WITH_NAMES.get(api, last))
            if api not in self.hidden_apis:
                offered.append(api.to_bytes(2) + first.to_bytes(2) + last.to_bytes(2) + b"\0")
        assert len(offered) < 127, "the count no longer fits one byte"
        response.replace_since(start, bytes([len(offered) + 1]) + b"".join(offered))

    def _edit_metadata(self, version: int, response: Message) -> None:
        assert version >= 10, f"Metadata version {version}"
        response.skip_tags()
        response.take(4)  # throttle time
        for _ in range(response.length()):
            response.take(4)  # id
            response.string()  # host
            response.take(4)  # port
            response.string()  # rack
            response.skip_tags()
        self._edit_identity(response, no_id=b"\0")
        for _ in range(response.length()):
            response.take(2)  # error
            response.string()  # name
            response.overwrite(16, 0 if self.no_topic_ids else None)
            response.take(1)  # is internal
            for _ in range(response.length()):
                response.take(14)  # error, partition, leader, epoch
                for _ in ("replicas", "in sync", "offline"):
                    response.take(4 * response.length())
                response.skip_tags()
            response.overwrite(4, OPERATIONS_LEFT_OUT if self.no_authorized_operations else None)
            response.skip_tags()

    def _edit_cluster(self, version: int, response: Message) -> None:
        response.skip_tags()
        response.take(6)  # throttle time, error
        response.string()  # error message
        response.take(1 if version >= 1 else 0)  # endpoint type
        # Here the id may be empty, but not null.
        self._edit_identity(response, no_id=b"\1")

    def _edit_identity(self, response: Message, no_id: bytes) -> None:
        start = response.at
        response.string()
        if self.no_cluster_id:
            response.replace_since(start, no_id)
        response.overwrite(4, self.controller)


class ProxiedCluster(Cluster):
    """Two brokers, which advertise a proxy's ports on the listener PROXIED. All topics lie on the first."""

    def __init__(self) -> None:
        internal = ["offsets.topic.replication.factor", "transaction.state.log.replication.factor"]
        super().__init__(2, dict.fromkeys(internal, 1), listeners={"PROXIED": "PLAINTEXT"})
        self._routes = {node.id: Route(free_port(), node.ports["PROXIED"]) for node in self.nodes}

    def proxy(self) -> Proxy:
        return Proxy(self._routes)

    def create_topic(
        self, name: str | None = None, partitions: int = 1, config: Properties | None = None, replicas: int = -1
    ) -> str:
        assert replicas == -1, "topics have one replica here"
        name, settings = name or unique("topic"), {key: str(value) for key, value in (config or {}).items()}
        topic = NewTopic(name, partitions, replica_assignment=[[1]] * partitions, config=settings)
        self.admin.create_topics([topic])[name].result()
        self._wait_for_leaders(name, partitions)
        return name

    def _make_offsets_topic(self) -> None:
        self.create_topic("__consumer_offsets", config={"cleanup.policy": "compact"})
        super()._make_offsets_topic()

    def _server_properties(self, node: Node) -> Properties:
        ports = {"PLAINTEXT": node.ports["PLAINTEXT"], "PROXIED": self._routes[node.id].listen}
        advertised = ",".join(f"{name}://127.0.0.1:{port}" for name, port in ports.items())
        return {**super()._server_properties(node), "advertised.listeners": advertised}


def _refuse_batch(response: Message) -> None:
    response.skip_tags()
    response.length()  # topics
    response.string()  # name
    response.length()  # partitions
    response.take(4)  # partition
    response.overwrite(2, UNSUPPORTED_FOR_MESSAGE_FORMAT)


def _messages(connection: socket.socket) -> Iterator[Message]:
    with suppress(OSError), connection.makefile("rb") as stream:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while (size := int.from_bytes(stream.read(4))) and len(data := stream.read(size)) == size:
            yield Message(data)


def _send(connection: socket.socket, message: Message) -> None:
    connection.sendall(len(message.data).to_bytes(4) + message.data)


def _hang_up(*sockets: socket.socket) -> None:
    for each in sockets:
        # `close` alone would not wake a thread that waits on the socket.
        with suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
        each.close()


def _in_background(work: Callable[..., None], *args: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=args, daemon=True)
    thread.start()
    return thread
