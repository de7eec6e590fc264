"""The binary under test: `outrigger run` as a process, and its other commands with the same settings."""

import http.client
import json
import os
import re
import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import yaml

from harness import coverage
from harness.util import KIB, ROOT, free_port, port_open, to_bytes, unique, wait_until

BINARY = Path(os.environ.get("OUTRIGGER_BIN") or ROOT / "target" / "debug" / "outrigger").absolute()

Settings = Mapping[str, Any]

QUICK_SETTINGS = {
    "commit": {"interval": "100ms"},
    "retry": {"backoff": "20ms", "max_backoff": "200ms"},
    "log": {"format": "json"},
}
# The group protocol `consumer` refuses these: there the broker sets them.
QUICK_CLASSIC_SESSION = {"kafka": {"properties": {"session.timeout.ms": "4000", "heartbeat.interval.ms": "200"}}}


def merge(*layers: Settings) -> dict[str, Any]:
    """Merges nested settings. Later layers win, and None removes a key."""
    merged: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            if value is None:
                merged.pop(key, None)
            elif isinstance(value, Mapping):
                below = merged.get(key)
                merged[key] = merge(below if isinstance(below, Mapping) else {}, value)
            else:
                merged[key] = value
    return merged


def environment(extra: Mapping[str, str] | None = None) -> dict[str, str]:
    """For programs that need this shell's variables. The tests give the binary none of them."""
    return {name: value for name, value in os.environ.items() if not name.startswith("OUTRIGGER_")} | dict(extra or {})


def limited(**limits: int) -> list[str]:
    """A wrapper that sets soft and hard resource limits, by the names of `prlimit`: `limited(nofile=1024)`."""
    return ["prlimit", *(f"--{name}={value}" for name, value in limits.items())]


def launch(
    *args: object,
    env: Mapping[str, str] | None = None,
    wrapper: Sequence[object] = (),
    binary: Path = BINARY,
    **popen: Any,
) -> subprocess.Popen[bytes]:
    """Starts the binary with no variable but `env`, as in its image: one such as `SSL_CERT_FILE` can hide a fault.

    `wrapper` is a command that goes before the binary's. It must `exec` the binary, or signals miss it.
    """
    words, variables = [str(arg) for arg in args], dict(env or {})
    # No test may reach a cloud's metadata server.
    variables.setdefault("GCE_METADATA_HOST", "127.0.0.1:1")
    coverage.note(words, variables)
    return subprocess.Popen([*map(str, wrapper), str(binary), *words], env=variables, **popen)


def outrigger(
    *args: object,
    env: Mapping[str, str] | None = None,
    stdin: bytes | str = b"",
    expect: int | None = 0,
    timeout: float = 60,
    wrapper: Sequence[object] = (),
    cwd: Path | None = None,
    binary: Path = BINARY,
) -> subprocess.CompletedProcess[str]:
    """Runs a command to its end and asserts its exit code, unless `expect` is None."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with launch(*args, env=env, wrapper=wrapper, binary=binary, cwd=cwd, **pipes) as done:
        try:
            out, err = (text.decode(errors="replace") for text in done.communicate(to_bytes(stdin), timeout))
        finally:
            done.kill()
    assert expect in (None, done.returncode), f"{args} exited {done.returncode}, not {expect}:\n{out}\n{err[-4000:]}"
    return subprocess.CompletedProcess(done.args, done.returncode, out, err)


class Metrics:
    """One scrape. Names may leave out the prefix `outrigger_`."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.samples = [
            (name.removeprefix("outrigger_"), dict(re.findall(r'(\w+)="((?:[^"\\]|\\.)*)"', labels)), float(value))
            for name, labels, value in re.findall(r"^(\w+)(?:\{(.*)\})? (\S+)$", text, re.MULTILINE)
        ]

    def series(self, name: str, /, **labels: object) -> list[tuple[dict[str, str], float]]:
        name, wanted = name.removeprefix("outrigger_"), {key: str(value) for key, value in labels.items()}
        return [(has, value) for found, has, value in self.samples if found == name and wanted.items() <= has.items()]

    def total(self, name: str, /, **labels: object) -> float:
        """The sum of the series with these labels; 0 if there is none."""
        return sum(value for _, value in self.series(name, **labels))


class Sidecar:
    """The layers go over `QUICK_SETTINGS` and a free admin port. It can be started again after it has ended.

    Set `wrapper` before a start or a command to run it under another: `sidecar.wrapper = limited(nofile=1024)`.
    """

    def __init__(self, directory: Path, *layers: Settings, env: Mapping[str, str] | None = None) -> None:
        self.name = unique("sidecar")
        self.admin_port = free_port()
        self.env = dict(env or {})
        self.wrapper: Sequence[object] = ()
        self.binary = BINARY
        self.config_file = directory / f"{self.name}.yaml"
        self.log_file = directory / f"{self.name}.log"
        self.log_file.touch()
        self.process: subprocess.Popen[bytes] | None = None
        self._spawned: list[subprocess.Popen[bytes]] = []
        session = {} if merge(*layers).get("kafka", {}).get("protocol") == "consumer" else QUICK_CLASSIC_SESSION
        self.settings = merge(QUICK_SETTINGS, session, {"admin": {"listen": f"127.0.0.1:{self.admin_port}"}})
        self.configure(*layers)

    def configure(self, *layers: Settings) -> Self:
        """Changes the settings for the next start or command."""
        self.settings = merge(self.settings, *layers)
        self.config_file.write_text(yaml.safe_dump(json.loads(json.dumps(self.settings, default=str))))
        return self

    def start(self, wait: bool = True, **popen: Any) -> Self:
        """Starts `outrigger run` and waits for its admin port. The options are those of `subprocess.Popen`."""
        assert not self.running
        with self.log_file.open("ab") as log:
            self.process = self.spawn("run", **{"stdout": log, "stderr": log, **popen})
        if wait:
            wait_until(lambda: port_open(self.admin_port) or not self.running, "the admin port")
            assert self.running, f"the sidecar exited with {self.process.returncode}:\n{self.logs}"
        return self

    def cli(self, *args: object, **options: Any) -> subprocess.CompletedProcess[str]:
        """Runs another command with these settings; the options are those of `outrigger`."""
        env = self.env | options.pop("env", {})
        return outrigger(
            *args, "--config", self.config_file, env=env, binary=self.binary, **{"wrapper": self.wrapper, **options}
        )

    def spawn(self, *args: object, **popen: Any) -> subprocess.Popen[bytes]:
        """Starts a command with these settings in the background; `close` ends it."""
        self._spawned.append(
            launch(*args, "--config", self.config_file, env=self.env, wrapper=self.wrapper, binary=self.binary, **popen)
        )
        return self._spawned[-1]

    @property
    def running(self) -> bool:
        return self.process is not None and self.process.poll() is None

    @property
    def pid(self) -> int:
        assert self.process and self.running, "the sidecar is not running"
        return self.process.pid

    def signal(self, number: int) -> None:
        os.kill(self.pid, number)

    def freeze(self) -> None:
        self.signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self.signal(signal.SIGCONT)

    def wait_exit(self, timeout: float = 30) -> int:
        assert self.process
        return self.process.wait(timeout)

    def stop(self, timeout: float = 30) -> None:
        """SIGTERM, which must end in exit code 0."""
        self.signal(signal.SIGTERM)
        code = self.wait_exit(timeout)
        assert code == 0, f"the sidecar exited with {code} on SIGTERM"

    def kill(self) -> None:
        self.signal(signal.SIGKILL)
        self.wait_exit()

    def close(self) -> None:
        for process in self._spawned:
            process.kill()
            process.wait()

    @property
    def logs(self) -> str:
        """Standard output and error of every `run` so far."""
        return self.log_file.read_text(errors="replace")

    def log_lines(self, *words: str) -> list[str]:
        """The lines that contain all these words, in any letter case."""
        return [line for line in self.logs.splitlines() if all(word.lower() in line.lower() for word in words)]

    def wait_log(self, *words: str, timeout: float = 30) -> str:
        return wait_until(lambda: self.log_lines(*words), f"a log line with {words}", timeout)[0]

    def http(self, path: str, method: str = "GET", timeout: float = 30) -> tuple[int, str]:
        connection = http.client.HTTPConnection("127.0.0.1", self.admin_port, timeout=timeout)
        try:
            connection.request(method, path)
            answer = connection.getresponse()
            return answer.status, answer.read().decode()
        finally:
            connection.close()

    def metrics(self) -> Metrics:
        return Metrics(self.http("/metrics")[1])

    def metric(self, name: str, /, **labels: object) -> float:
        return self.metrics().total(name, **labels)

    def wait_metric(self, name: str, value: float, /, timeout: float = 30, **labels: object) -> None:
        wait_until(
            lambda: (found := self.metrics().series(name, **labels)) and sum(v for _, v in found) == value,
            lambda: f"{name}{labels} to be {value}; it is {self.metrics().series(name, **labels)}",
            timeout,
        )

    def status(self) -> Any:
        return json.loads(self.http("/status")[1])

    def wait_state(self, state: str, timeout: float = 30) -> None:
        wait_until(lambda: self.status()["state"] == state, lambda: f"the state {state}: {self.status()}", timeout)

    def wait_assigned(self, partitions: int = 1, timeout: float = 30) -> None:
        self.wait_metric("assigned_partitions", partitions, timeout)

    def peak_rss(self) -> int:
        return peak_rss(self.pid)

    def cpu_seconds(self) -> float:
        return cpu_seconds(self.pid)


def peak_rss(pid: int) -> int:
    """In bytes."""
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) * KIB


def cpu_seconds(pid: int) -> float:
    """User and system time."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
