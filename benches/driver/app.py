"""The app that every contender delivers to: `rig serve`."""

import json
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from driver import build
from driver.process import Process, RunFailed, flags

POLL_SECONDS = 0.01
PATIENCE_SECONDS = 30


@dataclass(frozen=True)
class Report:
    messages: int
    requests: int
    refused: int
    repeats: int
    order_faults: int
    damaged: int
    missing: int
    served_seconds: float
    queued_seconds: float
    first_at: float
    median_delay_ms: float
    p99_delay_ms: float
    longest_lane: int
    waits: list[float] | None


def reply_reader(brokers: str, topic: str, messages: int, warm_up: int = 0) -> subprocess.Popen[str]:
    """Reads this many replies, and gives `report_of` what it has seen."""
    options = flags(brokers=brokers, topic=topic, messages=messages, warm_up=warm_up)
    return subprocess.Popen([str(build.rig()), "read", *options], stdout=subprocess.PIPE, text=True)


def report_of(reader: subprocess.Popen[str]) -> Report:
    return Report(**json.loads(reader.communicate()[0]))


class App:
    def __init__(self, **options: object) -> None:
        command = [str(build.rig()), "serve", *flags(**options)]
        self._child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1)
        self.port = int(self._line())
        scheme = "https" if "certificate" in options else "http"
        self.url = f"{scheme}://127.0.0.1:{self.port or 80}/events"

    def report(self, command: str = "report") -> Report:
        assert self._child.stdin
        self._child.stdin.write(f"{command}\n")
        return Report(**json.loads(self._line()))

    def open_window(self) -> Report:
        """Forgets the delays measured so far."""
        return self.report("open")

    def close_window(self) -> Report:
        """From now on all answers come at once, and `missing` counts the gaps among the messages so far."""
        return self.report("close")

    def watch(self, sender: Process, until: Callable[[Report], bool], patience: float = PATIENCE_SECONDS) -> Report:
        """Returns once the condition holds, or no request has come for `patience` seconds."""
        requests, changed_at = -1, 0.0
        while not until(report := self.report()):
            if sender.exit_status() is not None:
                raise sender.failure("it has ended")
            if report.requests != requests:
                requests, changed_at = report.requests, time.monotonic()
            elif time.monotonic() - changed_at > patience:
                break
            time.sleep(POLL_SECONDS)
        return report

    def first_delivery(self, sender: Process) -> Report:
        report = self.watch(sender, lambda now: now.requests > 0)
        if not report.requests:
            raise sender.failure("it delivers nothing")
        return report

    def _line(self) -> str:
        assert self._child.stdout
        if line := str(self._child.stdout.readline()):
            return line
        raise RunFailed("the app has ended")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._child.kill()
        self._child.wait()
