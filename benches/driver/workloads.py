"""The workloads that Outrigger and its peers run side by side."""

import subprocess
import time
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

from driver import schemas
from driver.app import App, Report, reply_reader, report_of
from driver.broker import Topic
from driver.contenders import PEERS
from driver.process import SHARED_CORE, Process, idle_seconds
from driver.run import Figures, Run, Workload, cost
from harness.util import KIB

JVM_WARM_UP_SECONDS = 25
WINDOW_SECONDS = 4
HUNG = 10

EVENTS = Topic(3_500_000)
LARGE = Topic(100_000, 64 * KIB)
ONE_PARTITION = Topic(1_000_000 + HUNG, partitions=1, lone=HUNG)
STUCK = replace(ONE_PARTITION, messages=100_000 + HUNG)


@dataclass(frozen=True)
class Backlog:
    """A window in the middle of a filled topic. Warm-up and window end early rather than run dry."""

    topic: Topic
    concurrency: int = 64
    batch: int = 1
    warm_up: float = 1.5
    lean: bool = False
    app: Mapping[str, object] = field(default_factory=dict)
    # The app then echoes each body, and these settings say how it is written.
    reply: Mapping[str, object] | None = None

    def __call__(self, run: Run) -> Figures:
        topic = run.broker.filled(self.topic)
        warm_up, its_share = (JVM_WARM_UP_SECONDS, 0.75) if run.contender.is_jvm else (self.warm_up, 0.25)
        options: dict[str, Any] = {"concurrency": self.concurrency, "batch": self.batch, "lean": self.lean}
        options |= {"settings": {"reply": self.reply}} if self.reply else {}
        with (
            run.broker.scratch_topic() if self.reply else nullcontext("") as replies,
            schemas.registry(self.topic.schema, schemas.of_orders(self.topic)) as registry,
            run.app(batches=self.batch > 1, any_size=bool(registry), echo=bool(replies), **self.app) as app,
            run.contender.start(run.job(topic, app, registry=registry, reply_topic=replies, **options)) as process,
        ):
            app.first_delivery(process)
            self._let_run(app, process, warm_up, its_share)
            with run.profiled(process):
                figures = self._window(app, process)
            figures |= run.check_gaps(app, process)
            if not replies:
                return figures
            answered = app.report().messages
            seen = report_of(reply_reader(run.broker.bootstrap, replies, answered))
            of_replies = run.checks(seen, max(0, answered - seen.messages))
            return figures | {name: figures[name] + count for name, count in of_replies.items()}

    def _window(self, app: App, process: Process) -> Figures:
        def clocks() -> tuple[float, ...]:
            return time.monotonic(), process.cpu_seconds(), idle_seconds(SHARED_CORE[0])

        first, before = app.open_window(), clocks()
        self._let_run(app, process, WINDOW_SECONDS, 0.9)
        last, after = app.close_window(), clocks()
        if last.messages == first.messages:
            raise process.failure("it delivered nothing in the window")
        seconds, cpu, idle = (end - start for start, end in zip(before, after, strict=True))
        figures = cost(process, last.messages - first.messages, seconds, cpu)
        if served := last.served_seconds - first.served_seconds:
            figures["bound_percent"] = 100 * served / seconds / self.concurrency
        return figures | {"shared_core_percent": 100 * (1 - idle / seconds)}

    def _let_run(self, app: App, process: Process, seconds: float, share: float) -> None:
        end = time.monotonic() + seconds
        app.watch(process, lambda now: time.monotonic() > end or now.messages > share * self.topic.messages)


def quiet(run: Run) -> Figures:
    rate, idle_for = 200, 4
    warm_up = rate * (JVM_WARM_UP_SECONDS if run.contender.is_jvm else 1)
    live = Topic(warm_up + rate * WINDOW_SECONDS)
    with run.broker.scratch_topic() as topic, run.app(timed=True) as app:
        subprocess.run(run.broker.loader(topic, Topic(1)), check=True)
        with run.contender.start(run.job(topic, app, lean=True)) as process:
            first_delivery = app.first_delivery(process).first_at - process.started_at
            with subprocess.Popen(run.broker.loader(topic, live, skip=1, rate=rate)):
                app.watch(process, lambda now: now.messages >= warm_up)
                app.open_window()
            report = app.watch(process, lambda now: now.messages == live.messages)
            # The last commit is not idleness.
            time.sleep(1.2)
            with run.profiled(process):
                millicores = idle_millicores(process, idle_for)
            return run.checks(report, live.messages - report.messages) | {
                "median_delay_ms": report.median_delay_ms,
                "p99_delay_ms": report.p99_delay_ms,
                "mib": process.peak_mib(),
                "idle_millicores": millicores,
                "first_delivery_s": first_delivery,
            }


def reply_delay(exactly_once: bool) -> Callable[[Run], Figures]:
    """From a record's sending to when a `read_committed` reader has its reply."""

    def measure(run: Run) -> Figures:
        rate = 200
        live = Topic(rate * (2 + WINDOW_SECONDS))
        with run.broker.scratch_topic() as topic, run.broker.scratch_topic() as replies, run.app(echo=True) as app:
            subprocess.run(run.broker.loader(topic, Topic(1)), check=True)
            job = run.job(topic, app, reply_topic=replies, settings={"reply": {"exactly_once": exactly_once}})
            with (
                run.contender.start(job) as process,
                reply_reader(run.broker.bootstrap, replies, live.messages, warm_up=2 * rate) as reader,
            ):
                app.first_delivery(process)
                subprocess.run(run.broker.loader(topic, live, skip=1, rate=rate), check=True)
                seen = report_of(reader)
                delays = {"median_delay_ms": seen.median_delay_ms, "p99_delay_ms": seen.p99_delay_ms}
                return run.checks(seen, live.messages - seen.messages) | delays | {"mib": process.peak_mib()}

    return measure


def idle_millicores(process: Process, seconds: float) -> float:
    before = process.cpu_seconds()
    time.sleep(seconds)
    return (process.cpu_seconds() - before) / seconds * 1000


def stuck(run: Run) -> Figures:
    # The restart waits out the session timeout, which is 45 s where it is not set.
    settings, rejoin_seconds = {"kafka": {"properties": {"session.timeout.ms": "6000"}}}, 60
    # Every contender commits at least every 5 s.
    commit_seconds = 6

    def never(_: Report) -> bool:
        return False

    topic = run.broker.filled(STUCK)
    with run.app(hang=HUNG) as app:
        job = run.job(topic, app, settings=settings)
        with run.contender.start(job) as process:
            app.first_delivery(process)
            passed = app.watch(process, never, commit_seconds).messages - (HUNG - 1)
        app.close_window()
        with run.contender.start(job) as process:
            app.watch(process, lambda now: now.messages == STUCK.messages, rejoin_seconds)
            report = app.watch(process, never, 1)
    return run.checks(report, STUCK.messages - report.messages) | {"passed": passed}


ALL = tuple(PEERS)
WORKLOADS = [
    Workload(
        "instant",
        "1 KiB of JSON, 12 partitions, 10,000 keys; the app answers at once; 64 in flight",
        Backlog(EVENTS, lean=True),
        ("go", "pc-vertx", "dapr", "bento"),
        ALL,
    ),
    Workload("large", "as instant, with records of 64 KiB", Backlog(LARGE, warm_up=1), ("go",), ALL),
    Workload(
        "batch",
        "as instant, with 100 records a request",
        Backlog(EVENTS, batch=100),
        ("pc-threads", "dapr", "bento"),
        tuple(peer for peer in ALL if peer != "go"),
    ),
    Workload(
        "avro",
        "as instant, with orders of 15 lines in 1 KiB of Avro, which the app gets as JSON",
        Backlog(Topic(1_000_000, schema="avro"), lean=True),
        ("go", "bento"),
        ("go", "bento"),
    ),
    Workload(
        "protobuf",
        "the same in Protobuf",
        Backlog(Topic(1_000_000, schema="protobuf"), lean=True),
        ("bento",),
        ("bento",),
    ),
    Workload(
        "pipeline",
        "as instant; the app echoes the body, which goes to a second topic",
        Backlog(EVENTS, lean=True, reply={"exactly_once": False}),
        ("go", "bento"),
        ("go", "bento"),
    ),
    Workload(
        "pipeline-once",
        "the same, exactly once",
        Backlog(EVENTS, lean=True, reply={"exactly_once": True}),
        ("pc-threads",),
        ("pc-threads",),
    ),
    Workload(
        "slow",
        "one partition; the app takes 100 ms; 1,024 in flight, so the bound is 10,240 records a second",
        Backlog(ONE_PARTITION, 1024, warm_up=3, app={"delay": "100ms"}),
        ("pc-vertx", "bento"),
        ALL,
    ),
    Workload(
        "tail",
        "the app takes 10 ms, and 1 s for 1 in 100; 256 in flight, so the bound is 12,860 records a second",
        Backlog(EVENTS, 256, warm_up=3, app={"delay": "10ms", "tail_delay": "1s", "tail_every": 100}),
        ("pc-vertx", "bento"),
        ALL,
    ),
    Workload("quiet", "200 records a second, produced live; then none", quiet, ("go", "dapr", "bento"), ALL),
    Workload(
        "stuck",
        "100,010 records in one partition; the tenth hangs; then `kill -9` and a restart",
        stuck,
        ("pc-vertx",),
        ALL,
    ),
]
