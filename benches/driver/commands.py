"""Outrigger alone: its other commands and endpoints."""

import json
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any
from urllib.request import ProxyHandler, build_opener

from driver import build, schemas
from driver.broker import Topic
from driver.contenders import Job
from driver.deliveries import USUAL, Whole, whole_cost
from driver.process import Process, flags
from driver.run import Figures, Run, cost
from driver.workloads import idle_millicores
from harness.util import free_port, port_open, wait_until

SHORT = Topic(100_000)
WIDE = Topic(50_000, partitions=1000)


def finished(run: Run, job: Job, messages: int, *arguments: object) -> Figures:
    with run.outrigger.command(job, *arguments) as process, run.profiled(process):
        process.finish()
        return whole_cost(process, messages)


def check_all(run: Run, job: Job, messages: int, ordered: bool = True) -> Figures:
    report = job.app.report()
    return run.checks(report, messages - report.messages, ordered)


def deliver_all(run: Run, job: Job, messages: int) -> None:
    with run.outrigger.start(job) as process:
        job.app.watch(process, lambda now: now.messages == messages)
        process.stop()


def dead_letters(run: Run) -> Figures:
    with run.broker.scratch_topic() as letters:
        return Whole(SHORT, {"dead_letter": {"topic": letters}}, {"reject_every": 4})(run)


def replay_dead_letters(run: Run) -> Figures:
    topic = run.broker.filled(SHORT)
    with run.broker.scratch_topic() as letters, run.app(reject_every=4) as strict, run.app() as app:
        job = run.job(topic, strict, settings={"dead_letter": {"topic": letters}})
        deliver_all(run, job, SHORT.messages)
        messages, job = sum(run.broker.end_offsets(letters).values()), replace(job, app=app)
        return finished(run, job, messages, "dead-letters", "replay") | check_all(run, job, messages, ordered=False)


def _printed(run: Run, job: Job, records: int, *arguments: object) -> tuple[Figures, list[Any]]:
    job = replace(job, output=run.directory / "output.json")
    figures = finished(run, job, records, *arguments, "--json")
    return figures, [json.loads(line) for line in job.output.read_text().splitlines()]


def peek_key(run: Run) -> Figures:
    topic = Topic(1_000_000, lone=900_000)
    with run.app() as app:
        job = run.job(run.broker.filled(topic), app)
        figures, found = _printed(run, job, topic.messages, "peek", "--key", f"key-{topic.keys}")
    return figures | {"lost": abs(len(found) - 1)}


def show_letter(run: Run) -> Figures:
    topic = Topic(400_000)
    with run.broker.scratch_topic() as letters, run.app(reject_every=4) as app:
        job = run.job(run.broker.filled(topic), app, settings={"dead_letter": {"topic": letters}})
        deliver_all(run, job, topic.messages)
        _, listed = _printed(replace(run, profile=None), job, 1, "dead-letters", "list")
        wanted = listed[len(listed) // 2]["id"]
        figures, [shown] = _printed(run, job, len(listed), "dead-letters", "show", wanted)
    return figures | {"lost": shown["id"] != wanted}


def replay(run: Run) -> Figures:
    topic = run.broker.filled(USUAL)
    with run.app() as app:
        job = run.job(topic, app)
        figures = finished(run, job, USUAL.messages, "replay", "--topic", topic, "--since", "0")
        return figures | check_all(run, job, USUAL.messages)


@dataclass(frozen=True)
class Send:
    """Both ways to send. What was sent is then delivered, to check it."""

    messages: int
    size: int
    encoding: str = "zlib"
    schema: str = ""

    def produce(self, run: Run) -> Figures:
        file = run.directory / "input.json"
        with file.open("wb") as text:
            subprocess.run([build.rig(), "print", *self._documents()], stdout=text, check=True)
        lines = ["--lines"] if self.messages > 1 else []
        arguments = ["--encoding", self.encoding, *lines, *["--schema"] * bool(self.schema), file]
        return self._checked(
            run, lambda job: finished(run, job, self.messages, "produce", "--topic", job.topic, *arguments)
        )

    def publish(self, run: Run) -> Figures:
        port = free_port()
        settings = {"publish": {"listen": f"127.0.0.1:{port}", "encoding": self.encoding, "schema": bool(self.schema)}}

        def post(job: Job) -> Figures:
            options = flags(url=f"http://127.0.0.1:{port}/topics/{job.topic}", concurrency=min(self.messages, 64))
            with (
                run.broker.scratch_topic(1) as empty,
                run.outrigger.start(replace(job, topic=empty, group=empty, settings=settings)) as process,
            ):
                wait_until(lambda: port_open(port), "publish.listen")
                with run.profiled(process):
                    return _during(process, self.messages, [str(build.rig()), "post", *self._documents(), *options])

        return self._checked(run, post)

    def _documents(self) -> list[str]:
        return flags(messages=self.messages, size=self.size)

    def _checked(self, run: Run, send: Callable[[Job], Figures]) -> Figures:
        with (
            schemas.registry(self.schema, schemas.of_documents(self.schema)) as registry,
            run.broker.scratch_topic() as topic,
            run.app(any_size=bool(registry)) as app,
        ):
            job = run.job(topic, app, registry=registry)
            figures = send(job)
            deliver_all(run, job, self.messages)
            return figures | check_all(run, job, self.messages)


def _during(process: Process, messages: int, command: list[str]) -> Figures:
    start, cpu = time.monotonic(), process.cpu_seconds()
    subprocess.run(command, check=True, timeout=90)
    return cost(process, messages, time.monotonic() - start, process.cpu_seconds() - cpu)


@contextmanager
def _caught_up(run: Run, topic: Topic) -> Iterator[tuple[Job, Process]]:
    name = run.broker.filled(topic)
    with run.app() as app, run.outrigger.start(job := run.job(name, app)) as process:
        app.watch(process, lambda now: now.messages == topic.messages)
        run.broker.wait_caught_up(job.group, name)
        yield job, process


def thousand_partitions(run: Run) -> Figures:
    direct = build_opener(ProxyHandler({}))

    def milliseconds(action: Callable[[], object], times: int) -> float:
        start = time.monotonic()
        for _ in range(times):
            action()
        return (time.monotonic() - start) / times * 1000

    with _caught_up(run, WIDE) as (job, process), run.profiled(process):
        admin = f"http://127.0.0.1:{job.admin_port}"
        unprofiled = replace(run, profile=None)
        return check_all(run, job, WIDE.messages) | {
            "idle_millicores": idle_millicores(process, 2),
            "scrape_ms": milliseconds(lambda: direct.open(f"{admin}/metrics").read(), 20),
            "status_ms": milliseconds(lambda: finished(unprofiled, job, 1, "status"), 5),
            "group_status_ms": milliseconds(lambda: finished(unprofiled, job, 1, "status", "--group"), 2),
            "mib": process.peak_mib(),
        }


def start_and_stop(run: Run) -> Figures:
    """The stop comes under load; a second start then finishes the topic, and shows any loss or repeat."""
    topic = run.broker.filled(SHORT)
    with run.app() as app:
        job = run.job(topic, app)
        with run.outrigger.start(job) as process:
            first_delivery = app.first_delivery(process).first_at - process.started_at
            app.watch(process, lambda now: now.messages > SHORT.messages // 4)
            start = time.monotonic()
            process.stop()
            figures = {"first_delivery_s": first_delivery, "stop_s": time.monotonic() - start}
        deliver_all(run, job, SHORT.messages)
        return figures | check_all(run, job, SHORT.messages)
