"""Builds the rig, the peers and Outrigger when they are first needed."""

import os
import subprocess
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path

from harness.util import ROOT, TOOLS

PEERS = ROOT / "benches" / "peers"
BUILT = TOOLS / "peers"
COPY_JARS = "org.apache.maven.plugins:maven-dependency-plugin:3.11.0:copy-dependencies"


def outrigger() -> Path:
    subprocess.run(["cargo", "build", "--release", "--locked"], cwd=ROOT, check=True)
    return ROOT / "target" / "release" / "outrigger"


def rig() -> Path:
    return go_program(ROOT / "benches" / "rig")


@cache
def go_program(source: Path) -> Path:
    program = BUILT / source.name
    # The tag selects Dapr's components, and means nothing to the others.
    command = ["go", "build", "-buildvcs=false", "-tags", "stablecomponents", "-o", str(program), "."]
    inputs = [*source.glob("*.go"), source / "go.mod"]
    _refresh(program, inputs, lambda: subprocess.run(command, cwd=source, check=True))
    return program


@cache
def java_class_path(source: Path) -> str:
    jars = BUILT / source.name

    def compile_peer() -> None:
        subprocess.run(["mvn", "-q", "-B", COPY_JARS, f"-DoutputDirectory={jars}"], cwd=source, check=True)
        # Vert.x's classes name annotations that it does not ship.
        javac = [java_tool("javac"), "--release", "25", "-Xlint:all,-classfile", "-Werror"]
        subprocess.run([*javac, "-cp", f"{jars}/*", "-d", jars, "Peer.java"], cwd=source, check=True)

    _refresh(jars / "Peer.class", [source / "Peer.java", source / "pom.xml"], compile_peer)
    return f"{jars}:{jars}/*"


def java_tool(name: str) -> str:
    home = os.environ.get("JAVA_HOME")
    return f"{home}/bin/{name}" if home else name


def _refresh(output: Path, inputs: list[Path], build: Callable[[], object]) -> None:
    if not output.exists() or any(path.stat().st_mtime > output.stat().st_mtime for path in inputs):
        print(f"building {output.relative_to(ROOT)}", file=sys.stderr)
        build()
        output.touch()
