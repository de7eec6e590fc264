"""Shapes of work that are hard on reading: few lanes, a distant broker, batches that expand, a rebalance."""

import subprocess
import sys
import time
from dataclasses import dataclass, replace

from driver.broker import Topic, loader
from driver.deliveries import USUAL
from driver.process import ALL_CORES, OWN_CORE, pinned
from driver.run import Figures, Run
from harness.kafka import Cluster
from harness.util import KIB

JOB_SECONDS, WORKERS = 0.1, 64


@dataclass(frozen=True)
class FewLanes:
    """A whole topic, through a relay that counts what is fetched. At its ideal the longest lane never waits."""

    topic: Topic
    ordering: str = "key"

    def __call__(self, run: Run) -> Figures:
        topic, messages = run.broker.filled(self.topic), self.topic.messages
        with run.broker.relay() as relay, run.app(delay=f"{JOB_SECONDS}s", ordering=self.ordering, watched=True) as app:
            job = replace(run.job(topic, app, settings={"workers": {"ordering": self.ordering}}), brokers=relay.address)
            with run.contender.start(job) as process:
                began = app.first_delivery(process).first_at
                report = app.watch(process, lambda now: now.messages == messages)
                ideal_seconds = JOB_SECONDS * max(report.longest_lane, messages / WORKERS)
                return run.checks(report, messages - report.messages) | {
                    "ideal_percent": 100 * ideal_seconds / (time.time() - began),
                    "fetched": relay.bytes_so_far() / (messages * self.topic.size),
                    "mib": process.peak_mib(),
                }


def distant(run: Run) -> Figures:
    topic, seconds = run.broker.filled(Topic(300_000, 10 * KIB)), 5
    with run.broker.relay("50ms") as relay, run.app() as app:
        plain = [sys.executable, "-m", "driver.plain_consumer", relay.address, topic, seconds]
        plain_rate = float(subprocess.check_output(pinned(OWN_CORE, plain)))
        with run.contender.start(replace(run.job(topic, app), brokers=relay.address)) as process:
            app.first_delivery(process)
            time.sleep(3)
            first = app.open_window()
            time.sleep(seconds)
            rate = (app.close_window().messages - first.messages) / seconds
            figures = {"rate": rate, "plain_percent": 100 * rate / plain_rate, "mib": process.peak_mib()}
            return figures | run.check_gaps(app, process)


def compressible(run: Run) -> Figures:
    topic = Topic(400_000, 2 * KIB, compression="zstd", blank=True)
    with Cluster(nodes=3) as cluster, run.app(delay="1ms") as app:
        name = cluster.create_topic(partitions=topic.partitions, replicas=1, config={"min.insync.replicas": 1})
        subprocess.run(pinned(ALL_CORES, loader(cluster.bootstrap.split(",")[0], name, topic)), check=True)
        stored = sum(file.stat().st_size for file in cluster.directory.glob(f"*/data/{name}-*/*.log"))
        with run.outrigger.start(replace(run.job(name, app), brokers=cluster.bootstrap)) as process:
            report = app.watch(process, lambda now: now.messages == topic.messages)
            figures = {"mib": process.peak_mib(), "shrinks": topic.messages * topic.size / stored}
            return figures | run.checks(report, topic.messages - report.messages)


def scale_up(run: Run) -> Figures:
    """The first message of each partition is a job that outlasts the window, while others keep coming."""
    rate, window = 1000, 12
    live = Topic(rate * (window + 5), keys=1_000_000)
    settings = {"app": {"timeout": "60s"}, "workers": {"min_concurrency": 32}}
    with (
        run.broker.scratch_topic() as topic,
        run.app(hang=1, watched=True) as app,
        subprocess.Popen(run.broker.loader(topic, live, rate=rate)),
    ):
        job = run.job(topic, app, settings=settings)
        with run.outrigger.start(job) as first:
            app.watch(first, lambda now: now.messages > rate)
            app.open_window()
            with run.outrigger.start(run.job(topic, app, settings=settings, group=job.group)):
                time.sleep(window)
                report = app.close_window()
    waits = sorted(report.waits or [])
    staying, moving = waits[: live.partitions // 2], waits[live.partitions // 2 :]
    assert min(moving) > window / 2, "no partition was revoked"
    return {"wait_s": max(staying), "damaged": report.damaged, "order_faults": report.order_faults}


def all_partitions_busy(run: Run) -> Figures:
    topic = run.broker.filled(USUAL)
    with (
        run.app(ordering="partition", watched=True) as app,
        run.outrigger.start(run.job(topic, app, settings={"workers": {"ordering": "partition"}})) as process,
    ):
        report = app.watch(process, lambda now: now.messages == USUAL.messages)
    return {"wait_s": max(report.waits or [])} | run.checks(report, USUAL.messages - report.messages)
