"""One contender's turn at one workload, and the steps that all workloads share."""

import signal
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from driver.app import App, Report
from driver.broker import Broker
from driver.contenders import Contender, Job, Outrigger
from driver.process import Process

Figures = dict[str, float]
# A run is sound only if these figures are 0.
FAULTS = ("failed", "lost", "damaged", "order_faults")


@dataclass(frozen=True)
class Run:
    broker: Broker
    contender: Contender
    directory: Path
    profile: Path | None

    @property
    def outrigger(self) -> Outrigger:
        assert isinstance(self.contender, Outrigger)
        return self.contender

    def app(self, **options: object) -> App:
        return App(**self.contender.app_options, **options)

    def job(self, topic: str, app: App, **options: Any) -> Job:
        return Job(self.broker.bootstrap, topic, app, self.directory, **options)

    @contextmanager
    def profiled(self, process: Process) -> Iterator[None]:
        if not self.profile:
            yield
            return
        command = ["perf", "record", "--quiet", "-g", "-F", "2999", "-p", str(process.pid), "-o", str(self.profile)]
        with subprocess.Popen(command) as perf:
            try:
                yield
            finally:
                perf.send_signal(signal.SIGINT)

    def checks(self, report: Report, lost: int, ordered: bool = True) -> Figures:
        order = "order_faults" if ordered and self.contender.keeps_order else "reordered"
        return {"lost": lost, "damaged": report.damaged, "repeats": report.repeats, order: report.order_faults}

    def check_gaps(self, app: App, process: Process) -> Figures:
        """After a window: every message before a delivered one must come too."""
        report = app.watch(process, lambda now: now.missing == 0)
        return self.checks(report, report.missing)


@dataclass(frozen=True)
class Workload:
    name: str
    what: str
    measure: Callable[[Run], Figures]
    # The peers that can be the best at it, and those that can run it at all.
    rivals: tuple[str, ...] = ()
    able: tuple[str, ...] = ()


def cost(process: Process, messages: int, seconds: float, cpu_seconds: float) -> Figures:
    return {
        "cpu_us": cpu_seconds / messages * 1e6,
        "rate": messages / seconds,
        "mib": process.peak_mib(),
        "seconds": seconds,
    }
