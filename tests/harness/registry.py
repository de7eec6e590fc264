"""A real schema registry, a mock one that can misbehave, and framed values."""

import io
import json
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote
from urllib.request import ProxyHandler, build_opener

import fastavro
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from harness.app import Answer, App, Request
from harness.kafka import JVM, Record
from harness.kubernetes import server
from harness.util import TOOLS, free_port, wait_until

INSTALLED = TOOLS / "registry"
ORDER = {"type": "record", "name": "shop.Order", "fields": [{"name": "n", "type": "long"}]}
UNKNOWN = Answer(404, body=b'{"error_code": 40403, "message": "Schema not found"}')


@contextmanager
def apicurio(log: Path) -> Iterator[str]:
    """Gives its origin."""
    port = free_port()
    origin, options = f"http://127.0.0.1:{port}", ["-Dquarkus.http.host=127.0.0.1", f"-Dquarkus.http.port={port}"]

    def answers() -> bool:
        with suppress(OSError):
            return bool(build_opener(ProxyHandler({})).open(f"{origin}/apis/ccompat/v6/subjects"))
        return False

    with server(log, *JVM, "-Xmx256m", *options, "-jar", *INSTALLED.glob("*-runner.jar")):
        wait_until(answers, "Apicurio", 110)
        yield origin


def java_serdes(*arguments: str) -> str:
    """See tests/registry/Serdes.java."""
    path = f"{INSTALLED}/serializers:{INSTALLED}/serializers/*"
    return subprocess.check_output([*JVM, "-cp", path, "Serdes", *arguments], text=True, timeout=100)


class MockRegistry:
    """Speaks Confluent's API. While `trouble` is set, that is the answer to everything."""

    def __init__(self, app: App) -> None:
        self.app, self.url = app, app.origin
        self.documents: dict[str, Any] = {}
        self.trouble: Answer | None = None
        self._last_id = 0
        app.handler = self.answer

    def add(self, schema: object, kind: str | None = None, subject: str = "other", **more: object) -> int:
        self._last_id += 1
        text = schema if isinstance(schema, str) else json.dumps(schema)
        document = {"id": self._last_id, "schema": text, **({"schemaType": kind} if kind else {}), **more}
        for path in (f"/schemas/ids/{self._last_id}", *(f"/subjects/{subject}/versions/{v}" for v in (1, "latest"))):
            self.documents[path] = document
        return self._last_id

    def answer(self, request: Request) -> Answer:
        found = self.documents.get(unquote(request.path.partition("?")[0]))
        if self.trouble or found is None:
            return self.trouble or UNKNOWN
        return found if isinstance(found, Answer) else Answer(body=json.dumps(found).encode())

    @property
    def paths(self) -> list[str]:
        return [request.path for request in self.app.requests]


def prefix(schema_id: int) -> bytes:
    return b"\0" + schema_id.to_bytes(4)


def avro(schema: Any, value: object) -> bytes:
    fastavro.schemaless_writer(out := io.BytesIO(), schema, value)
    return out.getvalue()


def orders(schema_id: int, count: int, start: int = 0) -> list[Record]:
    return [Record(prefix(schema_id) + avro(ORDER, {"n": n}), f"key-{n}") for n in range(start, start + count)]


class Protos:
    """Files as the official compiler understands them."""

    def __init__(self, directory: Path, files: Mapping[str, str]) -> None:
        self.descriptor_set = directory / "all.desc"
        for name, text in files.items():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / name).write_text(text)
        includes = [f"-I{folder}" for folder in (directory, Path(fastavro.__file__).parents[1])]
        options = ["--include_imports", f"--descriptor_set_out={self.descriptor_set}"]
        subprocess.run([sys.executable, "-m", "grpc_tools.protoc", *includes, *options, *files], check=True)
        self.pool = descriptor_pool.DescriptorPool()
        for file in descriptor_pb2.FileDescriptorSet.FromString(self.descriptor_set.read_bytes()).file:
            self.pool.Add(file)

    def __getitem__(self, name: str) -> Any:
        return message_factory.GetMessageClass(self.pool.FindMessageTypeByName(name))
