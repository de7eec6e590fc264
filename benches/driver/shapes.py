"""Shapes of work, with the default settings: how much of what the app could do does it get to do?"""

import time
from collections.abc import Mapping
from dataclasses import dataclass

from driver.broker import Topic
from driver.deliveries import USUAL
from driver.run import Figures, Run, Workload

WARM_UP_SECONDS, WINDOW_SECONDS = 2, 10
JOBS, JOB_SECONDS = 8, 8


@dataclass(frozen=True)
class Shape:
    """At its ideal, the app is always working on `ideal` requests that it will take."""

    app: Mapping[str, object]
    ideal: int = 64
    window: float = WINDOW_SECONDS

    def __call__(self, run: Run) -> Figures:
        topic = run.broker.filled(USUAL)
        with run.app(**self.app) as app, run.outrigger.start(run.job(topic, app)) as process:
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
        run.app(delay=f"{JOB_SECONDS}s", refuse_at_first="3s") as app,
        run.outrigger.start(run.job(topic, app)) as process,
    ):
        app.watch(process, lambda now: now.served_seconds > 0)
        began = time.monotonic()
        report = app.watch(process, lambda now: now.messages == JOBS)
        return {"waves": (time.monotonic() - began) / JOB_SECONDS} | run.checks(report, JOBS - report.messages)


SLOW = {"delay": "200ms"}
SHAPES = [
    Workload("refused-1", "a 200 ms app; 1 record in 100 always gets 429", Shape(SLOW | {"refuse_record_every": 100})),
    Workload("refused-5", "the same, 5 in 100", Shape(SLOW | {"refuse_record_every": 20})),
    Workload("refused-random", "the same, 5% of requests at random", Shape(SLOW | {"refuse_share": 0.05})),
    Workload(
        "slow-runs",
        "no queue; requests take 10 ms or 1 s, in runs of 300",
        Shape({"delay": "10ms", "tail_delay": "1s", "tail_run": 300}, window=20),
    ),
    Workload("capacity", "the app takes 6 at a time, and answers 429 to more", Shape(SLOW | {"capacity": 6}, 6)),
    Workload("queue", "the app has 4 workers and a queue", Shape(SLOW | {"workers": 4}, 4)),
    Workload("long-jobs", "eight jobs of 8 s, after 3 s of 429", long_jobs),
]
