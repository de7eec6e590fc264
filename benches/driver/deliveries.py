"""Outrigger alone, delivering a whole topic: the measure runs from its start to the last answer."""

import subprocess
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from driver import build, schemas
from driver.app import App
from driver.broker import Topic
from driver.process import ALL_CORES, OWN_CORE, Process, flags, pinned
from driver.run import Figures, Run, cost
from harness.app import App as Collector
from harness.sidecar import Settings
from harness.util import KIB, MIB

GIB = 1024 * MIB
CHUNK = 900 * KIB
USUAL = Topic(300_000)


@dataclass(frozen=True)
class Whole:
    topic: Topic
    settings: Settings = field(default_factory=dict)
    app: Mapping[str, object] = field(default_factory=dict)
    concurrency: int = 64
    batch: int = 1
    cores: tuple[int, ...] = tuple(OWN_CORE)
    environment: dict[str, str] = field(default_factory=dict)
    # For settings that name the app's address.
    settings_for: Callable[[App], Settings] | None = None

    def __call__(self, run: Run) -> Figures:
        topic = run.broker.filled(self.topic)
        expected = self.topic.messages - ("hang" in self.app)
        ordering = self.settings.get("workers", {}).get("ordering", "key")
        with (
            schemas.registry(self.topic.schema, schemas.of_orders(self.topic)) as registry,
            run.app(batches=self.batch > 1, ordering=ordering, any_size=bool(registry), **self.app) as app,
        ):
            settings = self.settings_for(app) if self.settings_for else self.settings
            options = {"concurrency": self.concurrency, "batch": self.batch, "cores": self.cores}
            job = run.job(topic, app, settings=settings, environment=self.environment, registry=registry, **options)
            with run.outrigger.start(job) as process:
                with run.profiled(process):
                    report = app.watch(process, lambda now: now.messages == expected)
                    figures = whole_cost(process, expected)
                if not report.messages:
                    raise process.failure("it delivers nothing")
                return figures | run.checks(report, expected - report.messages, ordering != "none")


def whole_cost(process: Process, messages: int) -> Figures:
    return cost(process, messages, time.time() - process.started_at, process.cpu_seconds())


def over_tls(run: Run) -> Figures:
    certificate = run.directory / "app.pem"
    return Whole(USUAL, {"app": {"ca_file": certificate}}, {"certificate": certificate})(run)


def over_unix_socket(run: Run) -> Figures:
    socket = run.directory / "app.sock"
    return Whole(USUAL, {"app": {"socket": socket}}, {"socket": socket})(run)


def traced(share: float) -> Callable[[Run], Figures]:
    def measure(run: Run) -> Figures:
        with Collector(keep_bodies_to=0) as collector:
            environment = {
                "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": collector.url,
                "OTEL_TRACES_SAMPLER": "traceidratio",
                "OTEL_TRACES_SAMPLER_ARG": str(share),
            }
            figures = Whole(USUAL, environment=environment)(run)
            assert collector.requests, "no span was sent"
            return figures

    return measure


def with_replies(topic: Topic) -> Callable[[Run], Figures]:
    def measure(run: Run) -> Figures:
        with run.broker.scratch_topic() as replies:
            return Whole(topic, {"reply": {"topic": replies, "exactly_once": True}}, {"echo": True})(run)

    return measure


def ten_routes(app: App) -> Settings:
    """Only the last one matches."""
    values = [*(f"other-{n}" for n in range(9)), "value-of-field-19"]
    return {"app": {"routes": [{"headers": {"x-field-19": value}, "url": f"{app.url}/{value}"} for value in values]}}


def gigabyte(run: Run) -> Figures:
    file = run.broker.directory / "gigabyte.zst"
    if not file.exists():
        with subprocess.Popen([build.rig(), "print", *flags(size=GIB)], stdout=subprocess.PIPE) as text:
            subprocess.run(pinned(ALL_CORES, ["zstd", "--quiet", "-o", file]), stdin=text.stdout, check=True)
    message = Topic(1, GIB, partitions=1, encoding="zstd", chunk=CHUNK, file=str(file))
    figures = Whole(message)(run)
    with Process(["zstd", "--decompress", "--stdout", file], run.directory / "zstd.log") as zstd:
        zstd.finish()
        return figures | {"zstd_cpu_s": zstd.cpu_seconds()}


def on_all_cores(topic: Topic, threads: int) -> Whole:
    return replace(Whole(topic, {"workers": {"threads": threads}}), cores=tuple(ALL_CORES))
