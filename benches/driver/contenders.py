"""How each contender is started, with its best settings."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from string import Template
from typing import ClassVar

from driver import build
from driver.app import App
from driver.process import NOWHERE, OWN_CORE, Process
from harness.sidecar import Settings, merge
from harness.util import free_port, unique


@dataclass(frozen=True)
class Job:
    """What a contender is to do. Only Outrigger reads `settings`."""

    brokers: str
    topic: str
    app: App
    directory: Path
    concurrency: int = 64
    batch: int = 1
    # Where memory is compared, Go's collector keeps its default; elsewhere it may trade memory for CPU.
    lean: bool = False
    # The URL of a schema registry, if the values are to be decoded.
    registry: str = ""
    # Where the answers go, if anywhere.
    reply_topic: str = ""
    settings: Settings = field(default_factory=dict)
    environment: dict[str, str] = field(default_factory=dict)
    output: Path = NOWHERE
    cores: Sequence[int] = tuple(OWN_CORE)
    group: str = field(default_factory=lambda: unique("group"))
    admin_port: int = field(default_factory=free_port)

    def variables(self) -> dict[str, str]:
        names = ("brokers", "topic", "group", "concurrency", "batch", "admin_port", "registry", "reply_topic")
        derived = {"URL": self.app.url, "GOGC": "100" if self.lean else "400"}
        return {name.upper(): str(getattr(self, name)) for name in names} | derived

    def spawn(self, *command: object, **variables: str) -> Process:
        log, environment = self.directory / f"{unique('process')}.log", self.variables() | self.environment | variables
        return Process(command, log, self.cores, environment, self.output)


class Contender:
    keeps_order = True
    is_jvm = False
    app_options: ClassVar[dict[str, object]] = {}

    def build(self) -> object:
        raise NotImplementedError

    def start(self, job: Job) -> Process:
        raise NotImplementedError


@dataclass
class Outrigger(Contender):
    binary: Path | None = None
    overrides: Settings = field(default_factory=dict)

    def build(self) -> Path:
        self.binary = self.binary or build.outrigger()
        return self.binary

    def start(self, job: Job) -> Process:
        return self.command(job, "run")

    def command(self, job: Job, *arguments: object) -> Process:
        settings = {
            "kafka": {"brokers": job.brokers, "group": job.group, "topics": [job.topic]},
            "app": {"url": job.app.url, "format": "json" if job.batch > 1 else "raw"},
            "workers": {"concurrency": job.concurrency},
            "schemas": {"url": job.registry} if job.registry else None,
            "reply": {"topic": job.reply_topic} if job.reply_topic else None,
            "admin": {"listen": f"127.0.0.1:{job.admin_port}"},
        }
        file = job.directory / "outrigger.yaml"
        file.write_text(json.dumps(merge(settings, job.settings, self.overrides), default=str))
        return job.spawn(self.build(), *arguments, "--config", file)


class GoPeer(Contender):
    source: str

    def build(self) -> Path:
        return build.go_program(build.PEERS / self.source)


class Forwarder(GoPeer):
    source = "franz"

    def start(self, job: Job) -> Process:
        return job.spawn(self.build())


class Bento(GoPeer):
    source = "bento"
    keeps_order = False

    def start(self, job: Job) -> Process:
        # Joining lines spares it the parsing that a JSON array would cost.
        batching = {"count": job.batch, "period": "100ms", "processors": [{"archive": {"format": "lines"}}]}
        settings = build.PEERS / "bento" / ("pipeline.yaml" if job.reply_topic else "bento.yaml")
        decoding = [{"schema_registry_decode": {"url": job.registry, "avro_raw_json": True}}] if job.registry else []
        variables = {"BATCHING": json.dumps(batching if job.batch > 1 else {}), "PROCESSORS": json.dumps(decoding)}
        return job.spawn(self.build(), "-c", settings, **variables)


class Dapr(GoPeer):
    source = "dapr"
    app_options: ClassVar[dict[str, object]] = {"dapr": True}

    def start(self, job: Job) -> Process:
        resources = job.directory / "dapr"
        resources.mkdir(exist_ok=True)
        template = Template((build.PEERS / "dapr" / "resources.yaml").read_text())
        text = template.substitute(job.variables(), ROUTE="/events", BULK=json.dumps(job.batch > 1))
        (resources / "resources.yaml").write_text(text)
        options = {
            "app-id": "benchmark",
            "app-port": job.app.port,
            "resources-path": resources,
            "config": build.PEERS / "dapr" / "config.yaml",
            "dapr-listen-addresses": "127.0.0.1",
            "dapr-internal-grpc-listen-address": "127.0.0.1",
            "dapr-http-port": job.admin_port,
            "dapr-grpc-port": free_port(),
            "dapr-internal-grpc-port": free_port(),
            "enable-metrics": "false",
            "log-level": "warn",
        }
        return job.spawn(self.build(), *(f"--{name}={value}" for name, value in options.items()))


@dataclass
class ParallelConsumer(Contender):
    engine: str
    is_jvm = True

    def build(self) -> str:
        return build.java_class_path(build.PEERS / "parallel-consumer")

    def start(self, job: Job) -> Process:
        return job.spawn(build.java_tool("java"), "-Xms512m", "-Xmx512m", "-cp", self.build(), "Peer", self.engine)


OUTRIGGER = "outrigger"
PEERS: dict[str, Contender] = {
    "go": Forwarder(),
    "pc-threads": ParallelConsumer("threads"),
    "pc-vertx": ParallelConsumer("vertx"),
    "dapr": Dapr(),
    "bento": Bento(),
}
TITLES = {
    OUTRIGGER: "Outrigger",
    "go": "Go forwarder",
    "pc-threads": "Parallel Consumer (threads)",
    "pc-vertx": "Parallel Consumer (Vert.x)",
    "dapr": "Dapr",
    "bento": "Bento",
}
