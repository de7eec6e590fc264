"""The command line."""

import argparse
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from driver.cases import CASES
from driver.contenders import OUTRIGGER, TITLES
from driver.run import Workload
from driver.shapes import SHAPES
from driver.workloads import WORKLOADS
from harness.sidecar import Settings, merge

GROUPS = {"peers": WORKLOADS, "cases": CASES, "shapes": SHAPES}
GROUPS |= {workload.name: [workload] for workload in (*WORKLOADS, *CASES, *SHAPES)}


@dataclass(frozen=True)
class Options:
    only: list[Workload]
    contenders: list[str] | None
    rounds: int
    binary: Path | None
    settings: list[Settings]
    keep: bool
    profile: bool
    record: bool

    def contenders_of(self, workload: Workload) -> list[str]:
        if self.contenders is None:
            return [OUTRIGGER, *workload.rivals]
        return [name for name in self.contenders if name in (OUTRIGGER, *workload.able)]

    @property
    def overrides(self) -> Settings:
        return merge(*self.settings)


def parse() -> Options:
    parser = argparse.ArgumentParser(
        prog="benches/run",
        description="Measures Outrigger beside its peers on real Kafka. JAVA_HOME picks the JVM of the Java peer.",
        epilog="\n\n".join(f"{group}:\n{_listing(GROUPS[group])}" for group in ("peers", "cases", "shapes")),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--only", type=_workloads, default="peers,cases,shapes", metavar="NAME,...", help="groups or their members")
    add("--contenders", type=_contenders, metavar="NAME,...", help=f"{', '.join(TITLES)}, or all")
    add("--rounds", type=int, default=3, metavar="N", help="default 3; 0 only redraws the report")
    add("--binary", type=_binary, metavar="PATH", help="measure this Outrigger, and build none")
    add("--set", type=_setting, action="append", default=[], dest="settings", metavar="KEY=VALUE", help="a setting")
    add("--keep", action="store_true", help="keep the filled topics for the next invocation")
    add("--profile", action="store_true", help="run `perf record` on the contender during each window")
    add("--record", action="store_true", help="write benches/results.json and docs/benchmark.{md,svg}")
    options = Options(**vars(parser.parse_args()))
    if options.record and (options.settings or options.profile):
        parser.error("--record is for default settings, without --set or --profile")
    return options


def _listing(workloads: list[Workload]) -> str:
    return "\n".join(f"  {workload.name:21} {workload.what}" for workload in workloads)


def _names(text: str, known: list[str]) -> list[str]:
    names = text.split(",")
    if unknown := [name for name in names if name not in known]:
        raise argparse.ArgumentTypeError(f"unknown: {', '.join(unknown)}; see --help")
    return names


def _workloads(text: str) -> list[Workload]:
    return list({w.name: w for name in _names(text, list(GROUPS)) for w in GROUPS[name]}.values())


def _contenders(text: str) -> list[str]:
    return list(TITLES) if text == "all" else _names(text, list(TITLES))


def _binary(text: str) -> Path:
    if not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"no such file: {text}")
    return Path(text).absolute()


def _setting(text: str) -> Settings:
    key, equals, written = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text} is not KEY=VALUE")
    try:
        value: Any = json.loads(written)
    except ValueError:
        value = written
    # The names of Kafka's properties have dots of their own.
    for name in reversed(key.split(".", 2 if key.startswith("kafka.properties.") else -1)):
        value = {name: value}
    return dict(value)
