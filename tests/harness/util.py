"""Paths, names, ports and waiting."""

import fcntl
import os
import random
import socket
import tempfile
import time
import uuid
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TOOLS = ROOT / "target" / "tools"
os.environ["PATH"] = f"{TOOLS}/languages/bin:{os.environ['PATH']}"

KIB = 1024
MIB = 1024 * KIB


# Below the kernel's ephemeral range, so that no outgoing connection takes a port before its server binds it.
_PORTS = range(12000, 30000)
_claims = os.open(Path(tempfile.gettempdir()) / f"outrigger-test-ports-{os.getuid()}", os.O_CREAT | os.O_RDWR, 0o600)
_claimed: set[int] = set()


def free_port() -> int:
    """A loopback port that no other test process is given while this one lives."""
    while True:
        port = random.SystemRandom().choice(_PORTS)
        if port in _claimed:
            continue
        try:
            fcntl.lockf(_claims, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, port)
            with socket.socket() as probe:
                probe.bind(("127.0.0.1", port))
        except OSError:
            continue
        _claimed.add(port)
        return port


def port_open(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def unique(prefix: str) -> str:
    return f"{prefix}-{uuid.uuid4().hex[:10]}"


def to_bytes(text: str | bytes) -> bytes:
    return text.encode() if isinstance(text, str) else text


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def wait_until[T](condition: Callable[[], T | None], what: str | Callable[[], str] = "", timeout: float = 30) -> T:
    """Returns the condition's first true value. A callable `what` describes the state at the timeout."""
    deadline = time.monotonic() + timeout
    pause = 0.01
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout} s for {what() if callable(what) else what or 'a condition'}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return value


def holds_for(seconds: float, condition: Callable[[], object], what: str = "the condition") -> None:
    """Asserts that something stays true: the only way to see that an event does not happen."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        assert condition(), f"no longer true: {what}"
        time.sleep(0.05)
    assert condition(), f"no longer true: {what}"
