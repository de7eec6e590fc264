"""Real Apache Kafka on loopback: `Cluster` runs it, and `Kafka` is a test's view of one that runs."""

import base64
import shutil
import subprocess
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

from confluent_kafka import Consumer, IsolationLevel, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient
from confluent_kafka.admin._config import AlterConfigOpType, ConfigEntry, ConfigResource
from confluent_kafka.admin._listoffsets import OffsetSpec
from confluent_kafka.cimpl import NewPartitions, NewTopic

from harness import wire
from harness.util import MIB, TOOLS, free_port, now_ms, port_open, to_bytes, unique, wait_until

Properties = Mapping[str, Any]

JVM = ["java", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]
CLASS_PATH = f"{TOOLS}/kafka/*"
# Java does without it if it is missing or is another release's, and warns of the latter.
CLASS_ARCHIVE = TOOLS / "kafka" / "classes.jsa"
# Java would warn on standard output, which tests read.
WARN_ON_STDERR = ["-Xlog:disable", "-Xlog:all=warning:stderr"]
JAVA = [*JVM, f"-XX:SharedArchiveFile={CLASS_ARCHIVE}", *WARN_ON_STDERR, "-cp", CLASS_PATH]
CLIENT_DEFAULTS = {"log_level": 0, "reconnect.backoff.max.ms": 500, "retry.backoff.ms": 20}


@dataclass(slots=True)
class Record:
    """`Kafka.produce` fills in where it lies. Records that are read back hold bytes only, header names too."""

    value: bytes | str | None = b"{}"
    key: bytes | str | None = None
    headers: Sequence[tuple[bytes | str, bytes | str | None]] = ()
    partition: int = -1
    timestamp: int = 0
    topic: str = ""
    offset: int = -1

    @property
    def coordinates(self) -> tuple[str, int, int]:
        return self.topic, self.partition, self.offset

    @property
    def raw_headers(self) -> wire.RawHeaders:
        return [(to_bytes(name), _nullable(value)) for name, value in self.headers]

    def header(self, name: str) -> str | None:
        """The last value of that name, as text."""
        value = dict(self.raw_headers).get(name.encode())
        return None if value is None else value.decode(errors="replace")


class Commit(NamedTuple):
    offset: int
    metadata: str


def numbered(count: int, keys: int | None = None, start: int = 0, partition: int = -1) -> list[Record]:
    """Records with the values {"n":0}, {"n":1}, ... that take `keys` keys in turn (by default, one key each)."""
    numbers = range(start, start + count)
    return [Record(b'{"n":%d}' % n, b"key-%d" % (n % keys if keys else n), partition=partition) for n in numbers]


class Kafka:
    def __init__(self, bootstrap: str, client_properties: Properties | None = None) -> None:
        self.bootstrap = bootstrap
        self.client_properties = {"bootstrap.servers": bootstrap, **CLIENT_DEFAULTS, **(client_properties or {})}

    @cached_property
    def admin(self) -> AdminClient:
        return AdminClient(self.client_properties)

    def producer(self, properties: Properties | None = None) -> Producer:
        """One request at a time keeps the order; an idempotent producer would take half a second to start."""
        defaults = {"max.in.flight": 1, "partitioner": "murmur2_random", "message.max.bytes": 64 * MIB, "linger.ms": 2}
        return Producer({**self.client_properties, **defaults, **(properties or {})})

    def create_topic(
        self, name: str | None = None, partitions: int = 1, config: Properties | None = None, replicas: int = -1
    ) -> str:
        name = name or unique("topic")
        topic = NewTopic(name, partitions, replicas, config={key: str(value) for key, value in (config or {}).items()})
        self.admin.create_topics([topic])[name].result()
        self._wait_for_leaders(name, partitions)
        return name

    def grow_topic(self, topic: str, partitions: int) -> None:
        self.admin.create_partitions([NewPartitions(topic, partitions)])[topic].result()
        self._wait_for_leaders(topic, partitions)

    def configure_topic(self, topic: str, name: str, value: object) -> None:
        entry = ConfigEntry(name, str(value), incremental_operation=AlterConfigOpType.SET)
        resource = ConfigResource("topic", topic, incremental_configs=[entry])
        self.admin.incremental_alter_configs([resource])[resource].result()

    def delete_topic(self, topic: str) -> None:
        self.admin.delete_topics([topic])[topic].result()
        wait_until(lambda: not self.partitions(topic), f"{topic} to go")

    def delete_records(self, topic: str, partition: int, before: int) -> None:
        for future in self.admin.delete_records([TopicPartition(topic, partition, before)]).values():
            future.result()

    def partitions(self, topic: str) -> list[int]:
        return sorted(self.admin.list_topics(topic, timeout=30).topics[topic].partitions)

    def produce(self, topic: str, records: Iterable[Record], properties: Properties | None = None) -> list[Record]:
        """Returns the records once all are acknowledged. `{"compression.type": "zstd"}` picks a batch codec."""
        return self.send(self.producer(properties), topic, records)

    def transaction(self, topic: str, records: Iterable[Record], commit: bool = True) -> list[Record]:
        producer = self.producer({"transactional.id": unique("transaction")})
        producer.init_transactions(30)
        producer.begin_transaction()
        sent = self.send(producer, topic, records)
        (producer.commit_transaction if commit else producer.abort_transaction)(30)
        # The broker writes the markers after it has answered.
        markers = {record.partition: record.offset + 1 for record in sent}
        wait_until(lambda: all(self.end_offsets(topic)[p] > offset for p, offset in markers.items()), "the markers")
        return sent

    def send(self, producer: Producer, topic: str, records: Iterable[Record]) -> list[Record]:
        """`produce`, with a producer that the caller keeps."""
        sent, errors = list(records), []
        for record in sent:
            record.topic, record.timestamp = topic, record.timestamp or now_ms()
            try:
                headers: Any = [(name.decode(), value) for name, value in record.raw_headers]
            except UnicodeDecodeError:
                producer.flush(60)
                self._send_raw(record)
                continue

            def note(error: Any, message: Any, record: Record = record) -> None:
                if error:
                    errors.append(error)
                record.partition, record.offset = message.partition(), message.offset()

            while len(producer) >= 50_000:
                producer.poll(0.05)
            producer.produce(
                topic, record.value, record.key, record.partition, note, timestamp=record.timestamp, headers=headers
            )
        assert producer.flush(120) == 0 and not errors, f"could not produce to {topic}: {errors[:1]}"
        return sent

    def read(self, topic: str, binary_header_names: bool = False) -> list[Record]:
        """All that the topic holds now, by partition and offset.

        Header names that are not UTF-8 can crash confluent-kafka, so a topic that has them must be announced.
        """
        return sorted(self.stream(topic, binary_header_names), key=lambda record: record.coordinates)

    def stream(self, topic: str, binary_header_names: bool = False) -> Iterator[Record]:
        """The same, for a topic too large to keep. Only each partition's records are in order."""
        ends = self.end_offsets(topic)
        unread = {partition for partition, start in self.start_offsets(topic).items() if start < ends[partition]}
        settings = {"group.id": "harness", "enable.auto.commit": False, "enable.partition.eof": True}
        consumer = Consumer({**self.client_properties, **settings, "fetch.wait.max.ms": 10})
        consumer.assign([TopicPartition(topic, partition, -2) for partition in unread])
        try:
            while unread:
                message: Any = consumer.poll(30)
                assert message is not None, f"could not read {topic}"
                if message.error():
                    assert message.error().name() == "_PARTITION_EOF", message.error()
                    unread.discard(message.partition())
                else:
                    yield self._record(message, binary_header_names)
        finally:
            consumer.close()

    def wait_records(self, topic: str, count: int, timeout: float = 30) -> list[Record]:
        """`read`, once the topic has that many."""
        wait_until(
            lambda: sum(self.end_offsets(topic).values()) >= count,
            lambda: f"{count} records in {topic}, which ends at {self.end_offsets(topic)}",
            timeout,
        )
        return self.read(topic)

    def read_settled(self, topic: str) -> list[Record]:
        """`read`, once no transaction is open in the topic."""
        self.wait_no_transaction(topic)
        return self.read(topic)

    def wait_no_transaction(self, topic: str) -> None:
        latest = OffsetSpec.latest()  # type: ignore[no-untyped-call]
        stable = {"isolation_level": IsolationLevel.READ_COMMITTED}
        wait_until(lambda: self._offsets(topic, latest, **stable) == self.end_offsets(topic), "transactions to end", 60)

    def start_offsets(self, topic: str) -> dict[int, int]:
        return self._offsets(topic, OffsetSpec.earliest())  # type: ignore[no-untyped-call]

    def end_offsets(self, topic: str) -> dict[int, int]:
        return self._offsets(topic, OffsetSpec.latest())  # type: ignore[no-untyped-call]

    def commits(self, group: str, topic: str) -> dict[int, Commit]:
        """By partition; those with no commit are left out."""
        found = self._ask_each(lambda broker: wire.commits(broker, group))
        return {p: Commit(offset, data.decode(errors="replace")) for name, p, offset, data in found if name == topic}

    def committed(self, group: str, topic: str) -> dict[int, int]:
        return {partition: commit.offset for partition, commit in self.commits(group, topic).items()}

    def commit(self, group: str, topic: str, partition: int, offset: int, metadata: bytes | str = b"") -> None:
        """Sets an offset of a group that has no members."""
        self._ask_each(lambda broker: wire.commit(broker, group, topic, partition, offset, to_bytes(metadata)) or None)

    def lag(self, group: str, topic: str) -> int:
        committed = self.committed(group, topic)
        return sum(end - committed.get(partition, 0) for partition, end in self.end_offsets(topic).items())

    def wait_caught_up(self, group: str, topic: str, timeout: float = 30) -> None:
        wait_until(
            lambda: self.lag(group, topic) == 0,
            lambda: f"the commits {self.committed(group, topic)} to reach the ends {self.end_offsets(topic)}",
            timeout,
        )

    def wait_committed(self, group: str, topic: str, offsets: Mapping[int, int], timeout: float = 30) -> None:
        wait_until(
            lambda: offsets.items() <= self.committed(group, topic).items(),
            lambda: f"the commits {self.committed(group, topic)} to be {offsets}",
            timeout,
        )

    def members(self, group: str) -> list[Any]:
        """confluent-kafka's `MemberDescription`s."""
        return list(_retry(lambda: self.admin.describe_consumer_groups([group])[group].result()).members)

    def _offsets(self, topic: str, spec: Any, **options: Any) -> dict[int, int]:
        def ask() -> dict[int, int]:
            request = {TopicPartition(topic, partition): spec for partition in self.partitions(topic)}
            futures = self.admin.list_offsets(request, **options) if request else {}
            return {where.partition: future.result().offset for where, future in futures.items()}

        return _retry(ask)

    def _wait_for_leaders(self, topic: str, partitions: int) -> None:
        wait_until(lambda: len(self.end_offsets(topic)) == partitions, f"the leaders of {topic}")

    def _send_raw(self, record: Record) -> None:
        record.partition = max(record.partition, 0)
        fields = (_nullable(record.key), _nullable(record.value), record.raw_headers, record.timestamp)
        record.offset = self._ask_each(lambda broker: wire.produce(broker, record.topic, record.partition, *fields))

    def _record(self, message: Any, binary_header_names: bool) -> Record:
        topic, partition, offset = message.topic(), message.partition(), message.offset()
        if binary_header_names:
            headers = self._ask_each(lambda broker: wire.fetch_headers(broker, topic, partition, offset))
        else:
            headers = [(name.encode(), value) for name, value in message.headers() or []]
        return Record(message.value(), message.key(), headers, partition, message.timestamp()[1], topic, offset)

    def _ask_each[T](self, ask: Callable[[str], T | None]) -> T:
        """Finds the leader or coordinator by trying every broker."""

        def attempt() -> list[T]:
            for broker in self.bootstrap.split(","):
                with suppress(OSError):
                    if (answer := ask(broker)) is not None:
                        return [answer]
            return []

        return wait_until(attempt, "a broker to take the request", 90)[0]


@dataclass
class Node:
    """One broker and controller. `ports` has a port for each listener's name."""

    id: int
    directory: Path
    ports: dict[str, int]
    jvm_args: Sequence[str]
    java: Sequence[str]
    process: subprocess.Popen[bytes] | None = field(default=None, repr=False)

    @property
    def properties_file(self) -> Path:
        return self.directory / "server.properties"

    @property
    def log(self) -> str:
        return (self.directory / "server.log").read_text(errors="replace")

    def start(self, wait: bool = True) -> None:
        command = [*self.java, "-Xmx512m", *self.jvm_args, "kafka.Kafka", str(self.properties_file)]
        with (self.directory / "server.log").open("ab") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, stdin=subprocess.DEVNULL)
        if wait:
            self.wait_listening()

    def wait_listening(self) -> None:
        def listening() -> bool:
            assert self.process and self.process.poll() is None, f"Kafka exited:\n{self.log[-4000:]}"
            return port_open(self.ports["PLAINTEXT"])

        wait_until(listening, f"Kafka node {self.id} to listen", 120)

    def stop(self) -> None:
        if self.process:
            self.process.terminate()
            self.process.wait(90)

    def kill(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()

    def restart(self) -> None:
        self.stop()
        self.start()


class Cluster(Kafka):
    """KRaft nodes on free loopback ports: `with Cluster(nodes=3) as cluster`.

    `listeners` maps more listeners' names to their security protocols; `address(name)` gives their addresses. The
    brokers and this class always talk over the listener PLAINTEXT.
    """

    java: Sequence[str] = JAVA

    def __init__(
        self,
        nodes: int = 1,
        properties: Properties | None = None,
        listeners: Mapping[str, str] | None = None,
        jvm_args: Sequence[str] = (),
        format_args: Sequence[str] = (),
    ) -> None:
        self.directory = Path(tempfile.mkdtemp(prefix="outrigger-kafka-"))
        self._protocols = {"PLAINTEXT": "PLAINTEXT", "CONTROLLER": "PLAINTEXT", **(listeners or {})}
        self._properties = properties or {}
        self._format_args = format_args
        self.nodes = [
            Node(n, self.directory / f"node-{n}", {name: free_port() for name in self._protocols}, jvm_args, self.java)
            for n in range(1, nodes + 1)
        ]
        super().__init__(self.address("PLAINTEXT"))

    def address(self, listener: str, host: str = "127.0.0.1") -> str:
        return ",".join(f"{host}:{node.ports[listener]}" for node in self.nodes)

    def start(self) -> Self:
        """Starts every node, for the first time or again, and returns once groups can be used."""
        if not self.nodes[0].directory.exists():
            self._format()
        for node in self.nodes:
            node.start(wait=False)
        for node in self.nodes:
            node.wait_listening()
        wait_until(lambda: len(_retry(lambda: self.admin.list_topics(timeout=5)).brokers) == len(self.nodes), "brokers")
        self._make_offsets_topic()
        return self

    def stop(self) -> None:
        for node in self.nodes:
            node.stop()

    def kill(self) -> None:
        for node in self.nodes:
            node.kill()

    def close(self) -> None:
        self.__dict__.pop("admin", None)
        self.kill()
        shutil.rmtree(self.directory, ignore_errors=True)

    def __enter__(self) -> Self:
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *_: object) -> None:
        self.close()

    def _make_offsets_topic(self) -> None:
        # The first question about any group makes it, which takes a while.
        self.commits("warm-up", "")

    def _format(self) -> None:
        assert any(TOOLS.glob("kafka/*.jar")), "Kafka's jars are missing: run scripts/setup/core.sh"
        cluster_id = base64.urlsafe_b64encode(b"\0" + uuid.uuid4().bytes[1:]).decode().rstrip("=")
        for node in self.nodes:
            self._write_properties(node)
            tool = ["kafka.tools.StorageTool", "format", "-t", cluster_id, "-c", str(node.properties_file)]
            done = subprocess.run([*JAVA, *node.jvm_args, *tool, *self._format_args], capture_output=True, text=True)
            assert done.returncode == 0, f"could not format Kafka's storage:\n{done.stdout}{done.stderr[-4000:]}"

    def _write_properties(self, node: Node) -> None:
        node.directory.mkdir()
        node.properties_file.write_text("".join(f"{k}={v}\n" for k, v in self._server_properties(node).items()))

    def _server_properties(self, node: Node) -> Properties:
        replicas = min(len(self.nodes), 3)
        return {
            "process.roles": "broker,controller",
            "node.id": node.id,
            "controller.quorum.voters": ",".join(f"{n.id}@127.0.0.1:{n.ports['CONTROLLER']}" for n in self.nodes),
            "listeners": ",".join(f"{name}://127.0.0.1:{port}" for name, port in node.ports.items()),
            "listener.security.protocol.map": ",".join(f"{name}:{kind}" for name, kind in self._protocols.items()),
            "controller.listener.names": "CONTROLLER",
            "inter.broker.listener.name": "PLAINTEXT",
            "log.dirs": node.directory / "data",
            "auto.create.topics.enable": "false",
            "default.replication.factor": replicas,
            "min.insync.replicas": max(replicas - 1, 1),
            "offsets.topic.replication.factor": replicas,
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.replication.factor": replicas,
            "transaction.state.log.min.isr": 1,
            "transaction.state.log.num.partitions": 1,
            "group.initial.rebalance.delay.ms": 0,
            "group.min.session.timeout.ms": 1000,
            "group.consumer.min.heartbeat.interval.ms": 300,
            "group.consumer.heartbeat.interval.ms": 300,
            "group.consumer.min.session.timeout.ms": 6000,
            "group.consumer.session.timeout.ms": 6000,
            # Tests write records with old timestamps, which retention would delete.
            "log.retention.ms": -1,
            "log.cleaner.dedupe.buffer.size": 8 * MIB,
            **self._properties,
        }


def _nullable(data: bytes | str | None) -> bytes | None:
    return None if data is None else to_bytes(data)


def _retry[T](ask: Callable[[], T]) -> T:
    """A broker refuses questions while leaders and coordinators move."""
    errors = []

    def attempt() -> list[T]:
        try:
            return [ask()]
        except KafkaException as error:
            errors.append(error)
            return []

    return wait_until(attempt, lambda: f"Kafka to answer: {errors[-1]}", 90)[0]
