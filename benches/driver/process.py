"""Starting a program on chosen cores, and reading its CPU time and memory."""

import os
import re
import signal
import subprocess
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Self

from harness.sidecar import environment

ALL_CORES = sorted(os.sched_getaffinity(0))
SHARED_CORE = ALL_CORES[:1]
OWN_CORE = ALL_CORES[-1:]
NOWHERE = Path(os.devnull)


class RunFailed(Exception):
    pass


def pinned(cores: Iterable[int], command: Sequence[object]) -> list[str]:
    return ["taskset", "--cpu-list", ",".join(map(str, cores)), *map(str, command)]


def flags(**options: object) -> list[str]:
    """The rig's form of options."""
    return [f"-{name.replace('_', '-')}={value}" for name, value in options.items()]


def idle_seconds(core: int) -> float:
    line = next(line for line in Path("/proc/stat").read_text().splitlines() if line.startswith(f"cpu{core} "))
    idle, waiting = line.split()[4:6]
    return (int(idle) + int(waiting)) / os.sysconf("SC_CLK_TCK")


class Process:
    """A measured program. It is reaped only on leaving `with`, so its CPU time can be read after it has ended."""

    def __init__(
        self,
        command: Sequence[object],
        log: Path,
        cores: Sequence[int] = OWN_CORE,
        env: Mapping[str, str] | None = None,
        output: Path = NOWHERE,
    ) -> None:
        self.log = log
        self._peak_kib = 0
        with log.open("wb") as errors, output.open("wb") as out:
            self.started_at = time.time()
            self._child = subprocess.Popen(
                pinned(cores, command),
                env=environment(env),
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=errors,
            )
        self.pid = self._child.pid

    def cpu_seconds(self) -> float:
        """User and system time of all threads, from the clock that clock_getcpuclockid(3) names."""
        return time.clock_gettime(~self.pid << 3 | 2)

    def peak_mib(self) -> float:
        if found := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{self.pid}/status").read_text()):
            self._peak_kib = int(found[1])
        return self._peak_kib / 1024

    def exit_status(self) -> int | None:
        ended = os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        return ended.si_status if ended else None

    def failure(self, what: str) -> RunFailed:
        return RunFailed(f"{what}\n{self.log.read_text(errors='replace')[-1500:]}".strip())

    def finish(self, timeout: float = 90) -> None:
        """Waits for a successful end."""
        deadline = time.monotonic() + timeout
        while (status := self.exit_status()) is None:
            if time.monotonic() > deadline:
                raise self.failure(f"it has not ended after {timeout} s")
            self.peak_mib()
            time.sleep(0.002)
        if status:
            raise self.failure(f"it ended with status {status}")

    def stop(self) -> None:
        os.kill(self.pid, signal.SIGTERM)
        self.finish()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._child.kill()
        self._child.wait()
