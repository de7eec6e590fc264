"""Shapes of work, with the default settings: how much of what the app could do does it get to do?"""

import subprocess
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace

from driver import reading
from driver.app import Report
from driver.broker import Topic
from driver.deliveries import USUAL
from driver.process import Process
from driver.reading import FewLanes
from driver.run import Figures, Run, Workload
from harness.util import KIB

WARM_UP_SECONDS, WINDOW_SECONDS = 2, 10
JOBS, JOB_SECONDS = 8, 8
SAMPLES_A_SECOND = 10


@dataclass(frozen=True)
class Shape:
    """At its ideal, the app is always working on `ideal` requests that it will take."""

    app: Mapping[str, object]
    ideal: int = 64
    window: float = WINDOW_SECONDS
    topic: Topic = USUAL

    def __call__(self, run: Run) -> Figures:
        topic = run.broker.filled(self.topic)
        with run.app(**self.app) as app, run.contender.start(run.job(topic, app)) as process:
            app.first_delivery(process)
            time.sleep(WARM_UP_SECONDS)
            first, began = app.open_window(), time.monotonic()
            time.sleep(self.window)
            last, seconds = app.report(), time.monotonic() - began
            requests = max(1, last.requests - first.requests)
            return {
                "ideal_percent": 100 * (last.served_seconds - first.served_seconds) / seconds / self.ideal,
                "refused_percent": 100 * (last.refused - first.refused) / requests,
                "queued_s": (last.queued_seconds - first.queued_seconds) / requests,
                "damaged": last.damaged,
                "order_faults": last.order_faults,
            }


def long_jobs(run: Run) -> Figures:
    topic = run.broker.filled(Topic(JOBS, partitions=1, lone=JOBS))
    with (
        run.app(delay=f"{JOB_SECONDS}s", refuse_at_first="3s", unavailable=True) as app,
        run.contender.start(run.job(topic, app)) as process,
    ):
        app.watch(process, lambda now: now.served_seconds > 0)
        began = time.monotonic()
        report = app.watch(process, lambda now: now.messages == JOBS)
        return {"waves": (time.monotonic() - began) / JOB_SECONDS} | run.checks(report, JOBS - report.messages)


def has_answered(messages: int) -> Callable[[Report], bool]:
    return lambda now: now.messages >= messages


def bursts(run: Run) -> Figures:
    """At its ideal a burst takes as long as all workers need for it, from its first request on."""
    size, count, job_seconds, seconds = 3200, 4, 0.05, 0.0
    with run.broker.scratch_topic() as topic, run.app(delay=f"{job_seconds}s") as app:
        subprocess.run(run.broker.loader(topic, Topic(1)), check=True)
        with run.contender.start(run.job(topic, app)) as process:
            report = app.watch(process, lambda now: now.messages == 1)
            for sent in range(1, size * count, size):
                time.sleep(2)
                with subprocess.Popen(run.broker.loader(topic, Topic(sent + size), skip=sent)):
                    app.watch(process, has_answered(sent + 1))
                    began = time.monotonic() - job_seconds
                    report = app.watch(process, has_answered(sent + size))
                    seconds += time.monotonic() - began
    ideal = size * count * job_seconds / 64
    return {"ideal_percent": 100 * ideal / seconds} | run.checks(report, 1 + size * count - report.messages)


def group_rate(run: Run) -> Figures:
    """The most and the least that the group sends in any second, while two members join and one stops."""
    rate, counts = 200, list[int]()
    topic = run.broker.filled(USUAL)
    with run.app() as app, ExitStack() as members:
        job = run.job(topic, app, settings={"workers": {"group_rate_limit": rate}})

        def join() -> Process:
            return members.enter_context(
                run.outrigger.start(run.job(topic, app, settings=job.settings, group=job.group))
            )

        def count() -> None:
            while not is_over.wait(began + (len(counts) + 1) / SAMPLES_A_SECOND - time.monotonic()):
                counts.append(app.report().requests)

        first = join()
        app.first_delivery(first)
        began, is_over = time.monotonic(), threading.Event()
        counter = threading.Thread(target=count)
        counter.start()
        for change in (join, join, first.stop):
            change()
            time.sleep(4)
        is_over.set()
        counter.join()
        report = app.report()
    percents = [100 * (after - before) / rate for before, after in zip(counts, counts[SAMPLES_A_SECOND:], strict=False)]
    return {"least_percent": min(percents), "most_percent": max(percents)} | run.checks(report, 0)


def beside_peer(name: str, what: str, measure: Callable[[Run], Figures]) -> Workload:
    return Workload(name, what, measure, ("pc-vertx",), ("pc-vertx", "pc-threads"))


SLOW = {"delay": "200ms"}
SLOW_RUNS = {"delay": "10ms", "tail_delay": "1s", "tail_run": 300}
FEW_KEYS = Topic(10_000, 10 * KIB, partitions=24, keys=50)
MANY_PARTITIONS = Topic(9600, 10 * KIB, partitions=48)
WITH_TARGETS = [
    beside_peer(
        "refused-1",
        "a 200 ms app; 1 record in 100 always gets 503",
        Shape(SLOW | {"refuse_record_every": 100, "unavailable": True}),
    ),
    beside_peer("refused-5", "the same; 5 in 100 always get 429", Shape(SLOW | {"refuse_record_every": 20})),
    beside_peer("refused-random", "the same; 5% of requests get 429 at random", Shape(SLOW | {"refuse_share": 0.05})),
    beside_peer("slow-runs", "no queue; requests take 10 ms or 1 s, in runs of 300", Shape(SLOW_RUNS, window=20)),
    beside_peer("capacity", "the app takes 6 at a time, and answers 429 to more", Shape(SLOW | {"capacity": 6}, 6)),
    beside_peer("queue", "the app has 4 workers and a queue", Shape(SLOW | {"workers": 4}, 4)),
    beside_peer("long-jobs", "eight jobs of 8 s, after 3 s of 503", long_jobs),
    Workload("scale-up", "a member joins while a long job is open on each partition", reading.scale_up),
    Workload("group-rate", "a group rate of 200, while two members join and one stops", group_rate),
    beside_peer("few-keys", "a 100 ms app; 24 partitions, 50 keys, 10 KiB records", FewLanes(FEW_KEYS)),
    Workload("few-lanes", "the same with 48 partitions in partition order", FewLanes(MANY_PARTITIONS, "partition")),
    beside_peer("hot-key", "the same with 90% of 256 KiB records on one key", FewLanes(Topic(200, 256 * KIB, hot=0.9))),
    Workload("distant", "a broker 50 ms away; 10 KiB records", reading.distant),
    Workload("compressible", "zstd batches that shrink a hundredfold, from three brokers", reading.compressible),
    Workload("all-busy", "`ordering: partition`, an instant app, 12 partitions", reading.all_partitions_busy),
]
# These have no targets of their own.
OTHERS = [
    beside_peer(
        "skewed", "a 20 ms app; one partition has 90%", Shape({"delay": "20ms"}, topic=replace(USUAL, skew=0.9))
    ),
    beside_peer("bursts", "a 50 ms app; 3,200 records at once, after each 2 s of quiet", bursts),
    beside_peer(
        "mixed-sizes",
        "a 50 ms app; 1 record in 20 has 256 KiB",
        Shape({"delay": "50ms"}, topic=Topic(30_000, large_every=20)),
    ),
    beside_peer(
        "warming-up",
        "the app takes 1 s for its first 5 s, and then 50 ms",
        Shape({"delay": "50ms", "tail_delay": "1s", "warm_up": "5s"}),
    ),
    beside_peer(
        "refused-often", "a 200 ms app; 25% of requests get 429 at random", Shape(SLOW | {"refuse_share": 0.25})
    ),
    Workload(
        "small-batches",
        "as few-lanes, with 1 KiB records in batches of 16 KiB",
        FewLanes(replace(MANY_PARTITIONS, size=KIB, batch=16 * KIB), "partition"),
    ),
]
SHAPES = [*WITH_TARGETS, *OTHERS]
