"""A programmable HTTP app that records what it is sent, and the checks of the promises on that record."""

import asyncio
import hashlib
import json
import socket
import socketserver
import ssl
import threading
import time
from collections import Counter
from collections.abc import Callable, Coroutine, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, Self, cast
from urllib.parse import unquote_to_bytes

from harness.util import MIB, free_port, wait_until

Coordinates = tuple[str, int, int]


@dataclass(frozen=True, slots=True)
class Answer:
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict)
    body: bytes = b""
    delay: float = 0
    hang: bool = False  # until `App.release`
    drop: bool = False  # closes the connection instead of answering
    endless: bool = False  # sends the headers, then a body that never ends


OK = Answer()
HANG = Answer(hang=True)
DROP = Answer(drop=True)
REJECT = Answer(422, {"outrigger-verdict": "reject"})


class Request:
    """`headers` has lower-case names, in order, repeats kept. `status` is None until an answer is written."""

    __slots__ = ("_digest", "_head", "answered_at", "body", "coordinates", "key", "received_at", "size", "status")

    def __init__(self, head: str) -> None:
        self._head = head
        self._digest: bytes | None = None
        self.body = b""  # stays empty past the app's `keep_bodies_to`: compare `digest`
        self.received_at = time.monotonic()
        self.answered_at: float | None = None
        self.status: int | None = None
        self.size = int(self.header("content-length") or self.header("Content-Length") or 0)
        key = self.header("kafka-key")
        self.key = None if key is None else unquote_to_bytes(key)
        partition, offset = int(self.header("kafka-partition") or -1), int(self.header("kafka-offset") or -1)
        self.coordinates = (self.header("kafka-topic") or "", partition, offset)

    def header(self, name: str) -> str | None:
        """The first value of a header, whose name the client must write in this letter case."""
        _, found, rest = self._head.partition(f"\r\n{name}:")
        return rest.partition("\r\n")[0].strip() if found else None

    @property
    def headers(self) -> list[tuple[str, str]]:
        lines = (line.partition(":") for line in self._head.split("\r\n")[1:])
        return [(name.lower(), value.strip()) for name, _, value in lines]

    @property
    def method(self) -> str:
        return self._head.split(" ", 1)[0]

    @property
    def path(self) -> str:
        return self._head.split(" ", 2)[1]

    @property
    def topic(self) -> str:
        return self.coordinates[0]

    @property
    def partition(self) -> int:
        return self.coordinates[1]

    @property
    def offset(self) -> int:
        return self.coordinates[2]

    @property
    def attempt(self) -> int:
        return int(self.header("kafka-attempt") or 0)

    @property
    def digest(self) -> bytes:
        """The body's SHA-256."""
        return self._digest or hashlib.sha256(self.body).digest()

    def json(self) -> Any:
        return json.loads(self.body)

    def __repr__(self) -> str:
        return f"<{self.method} {self.path} {self.coordinates} attempt {self.attempt}: {self.status}>"


class Located(Protocol):
    @property
    def coordinates(self) -> Coordinates: ...


class Keyed(Located, Protocol):
    @property
    def key(self) -> bytes | None: ...


def lost(produced: Iterable[Located], successes: Iterable[Located]) -> list[Coordinates]:
    return sorted({record.coordinates for record in produced} - {success.coordinates for success in successes})


def repeated(successes: Iterable[Located]) -> list[Coordinates]:
    """One entry for each success after a record's first."""
    counts = Counter(success.coordinates for success in successes)
    return sorted(coordinates for coordinates, count in counts.items() for _ in range(count - 1))


def out_of_order(successes: Iterable[Keyed], by_key: bool = True) -> list[Coordinates]:
    """Records whose first success came after that of a later record of their key (or of their partition)."""
    seen: set[Coordinates] = set()
    highest: dict[object, int] = {}
    late = []
    for success in successes:
        if success.coordinates in seen or (by_key and success.key is None):
            continue
        seen.add(success.coordinates)
        topic, partition, offset = success.coordinates
        lane = (topic, partition, success.key if by_key else None)
        if offset < highest.get(lane, -1):
            late.append(success.coordinates)
        else:
            highest[lane] = offset
    return late


Handler = Callable[[Request], Answer | int]


class App:
    """Serves from a thread of its own. `handler` picks each answer, may be replaced at any time, and must not block.

    `requests` is in order of arrival and `successes` (the POSTs answered 2xx) in order of answer.
    """

    def __init__(
        self,
        handler: Handler = lambda _: OK,
        *,
        unix_socket: Path | None = None,
        tls: ssl.SSLContext | None = None,
        idle_timeout: float | None = None,
        keep_bodies_to: int = 4 * MIB,
    ) -> None:
        self.handler = handler
        self.unix_socket = unix_socket
        self.tls = tls
        self.idle_timeout = idle_timeout
        self.keep_bodies_to = keep_bodies_to
        self.port = free_port()
        self.origin = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"
        self.url = f"{self.origin}/events"
        self.requests: list[Request] = []
        self.successes: list[Request] = []
        self.delivered: set[Coordinates] = set()
        self.connections_made = 0
        self.most_open = 0
        self._open: dict[Request, _Connection] = {}
        self._connections: set[_Connection] = set()
        self._server: asyncio.Server | None = None
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    @property
    def open(self) -> list[Request]:
        """Requests that wait for their answer on a live connection."""
        return list(self._open)

    def start(self) -> Self:
        async def listen() -> asyncio.Server:
            options: dict[str, Any] = {"ssl": self.tls, "backlog": socket.SOMAXCONN}
            if self.unix_socket:
                return await self._loop.create_unix_server(lambda: _Connection(self), self.unix_socket, **options)
            return await self._loop.create_server(lambda: _Connection(self), "127.0.0.1", self.port, **options)

        self._server = self._run(listen())
        return self

    def stop(self) -> None:
        """Stops listening and breaks every connection, as a crash does. `start` listens on the same port again."""

        async def crash() -> None:
            if self._server:
                self._server.close()
            # Connections that were just accepted are set up over the next turns of the loop.
            for _ in range(4):
                for connection in list(self._connections):
                    connection.transport.abort()
                await asyncio.sleep(0)

        self._run(crash())

    def close(self) -> None:
        self.stop()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.close()

    def release(self, request: Request | None = None, answer: Answer | int = OK) -> None:
        """Answers one open request, or all of them."""

        async def answer_now() -> None:
            for each in [request] if request else self.open:
                if connection := self._open.get(each):
                    connection.answer(each, answer)

        self._run(answer_now())

    def requests_for(self, record: Located) -> list[Request]:
        return [request for request in self.requests if request.coordinates == record.coordinates]

    def wait_requests(self, count: int, timeout: float = 30) -> list[Request]:
        wait_until(lambda: len(self.requests) >= count, lambda: f"{count} requests, saw {len(self.requests)}", timeout)
        return list(self.requests)

    def wait_open(self, count: int, timeout: float = 30) -> list[Request]:
        wait_until(lambda: len(self._open) >= count, lambda: f"{count} open requests, saw {self.open}", timeout)
        return self.open

    def wait_delivered(self, records: Iterable[Located] | int, timeout: float = 30) -> list[Request]:
        """Waits for a success of each of these records, or of that many different ones. Returns `successes`."""
        wanted = set() if isinstance(records, int) else {record.coordinates for record in records}
        count = records if isinstance(records, int) else len(wanted)
        wait_until(
            lambda: len(self.delivered) >= count and wanted <= self.delivered,
            lambda: f"{count} deliveries, saw {len(self.delivered)}; missing {sorted(wanted - self.delivered)[:10]}",
            timeout,
        )
        return list(self.successes)

    def assert_once_in_order(self, records: Iterable[Located]) -> None:
        """Exactly these records succeeded, each once, each key in order."""
        expected, successes = list(records), list(self.successes)
        faults = {
            "lost": lost(expected, successes),
            "unexpected": lost(successes, expected),
            "repeated": repeated(successes),
            "out of order": out_of_order(successes),
        }
        assert not any(faults.values()), {kind: (len(found), found[:5]) for kind, found in faults.items() if found}

    def _run(self, work: Coroutine[Any, Any, Any]) -> Any:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result(30)


class _Connection(asyncio.Protocol):
    def __init__(self, app: App) -> None:
        self.app = app
        self.head = b""
        self.request: Request | None = None
        self.missing = 0
        self.parts: list[bytes] = []
        self.hash: Any = None
        self.idle: asyncio.TimerHandle | None = None
        self.writable = True

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.app.connections_made += 1
        self.app._connections.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self.app._connections.discard(self)
        if self.request:
            self.app._open.pop(self.request, None)

    def pause_writing(self) -> None:
        self.writable = False

    def resume_writing(self) -> None:
        self.writable = True

    def data_received(self, data: bytes) -> None:
        if self.idle:
            self.idle.cancel()
        if not self.missing:
            self.head, ended, data = (self.head + data).partition(b"\r\n\r\n")
            if not ended:
                return
            self.request, self.head = Request(self.head.decode("latin-1")), b""
            self.missing = self.request.size
            self.hash = hashlib.sha256() if self.missing > self.app.keep_bodies_to else None
        assert self.request and len(data) <= self.missing, "more bytes than content-length announced"
        self.missing -= len(data)
        (self.hash.update if self.hash else self.parts.append)(data)
        if not self.missing:
            self.received(self.request)

    def received(self, request: Request) -> None:
        request.body, self.parts = b"".join(self.parts), []
        request._digest = self.hash.digest() if self.hash else None
        app = self.app
        app.requests.append(request)
        app._open[request] = self
        app.most_open = max(app.most_open, len(app._open))
        answer = app.handler(request)
        if isinstance(answer, Answer) and answer.delay:
            app._loop.call_later(answer.delay, self.answer, request, answer)
        else:
            self.answer(request, answer)

    def answer(self, request: Request, answer: Answer | int) -> None:
        answer = Answer(answer) if isinstance(answer, int) else answer
        if answer.hang or request not in self.app._open or self.transport.is_closing():
            return
        if answer.drop:
            self.transport.abort()
            return
        head = f"HTTP/1.1 {answer.status} X\r\n" + "".join(f"{k}: {v}\r\n" for k, v in answer.headers.items())
        if answer.endless:
            self.transport.write(f"{head}transfer-encoding: chunked\r\n\r\n".encode())
            self.flood()
            return
        del self.app._open[request]
        request.status, request.answered_at = answer.status, time.monotonic()
        if 200 <= answer.status < 300 and request._head.startswith("POST"):
            self.app.successes.append(request)
            self.app.delivered.add(request.coordinates)
        self.transport.write(f"{head}content-length: {len(answer.body)}\r\n\r\n".encode() + answer.body)
        if self.app.idle_timeout is not None:
            self.idle = self.app._loop.call_later(self.app.idle_timeout, self.transport.close)

    def flood(self) -> None:
        if self.transport.is_closing():
            return
        if self.writable:
            self.transport.write(b"%x\r\n%b\r\n" % (MIB, bytes(MIB)))
        self.app._loop.call_later(0.005, self.flood)


@dataclass(frozen=True, slots=True)
class RawAnswer:
    data: bytes = b"HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: 0\r\n\r\n"
    read_body: bool = True  # False answers straight after the request's head, and never reads the rest
    close: bool = True  # False keeps the connection open until the app ends


class RawApp:
    """An app that writes its answers byte for byte, one to a connection. Over TLS it closes with no close_notify."""

    def __init__(self, handler: Callable[[Request], RawAnswer], tls: ssl.SSLContext | None = None) -> None:
        self.handler = handler
        self.tls = tls
        self.requests: list[Request] = []
        self._ended = threading.Event()
        self._server = socketserver.ThreadingTCPServer(("127.0.0.1", free_port()), self._serve)
        self._server.socket.listen(socket.SOMAXCONN)
        self._server.daemon_threads = True
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_address[1]}/events"

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._server.shutdown()
        self._server.server_close()

    def _serve(self, accepted: socket.socket, *_: object) -> Any:
        with suppress(OSError):
            accepted.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # An abrupt close drops what is unsent.
            connection = self.tls.wrap_socket(accepted, server_side=True) if self.tls else accepted
            with connection, connection.makefile("rb") as incoming:
                head = b""
                while (line := incoming.readline()).strip():
                    head += line
                if not head:  # The sidecar only looked whether the port accepts.
                    return
                request = Request(head.decode("latin-1").rstrip())
                self.requests.append(request)
                answer = self.handler(request)
                if answer.read_body:
                    request.body = incoming.read(request.size)
                connection.sendall(answer.data)
                if not answer.close:
                    self._ended.wait()
