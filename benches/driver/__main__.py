"""Builds, measures in interleaved rounds, and reports."""

import fcntl
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from driver import build, chart, report
from driver.broker import Broker
from driver.contenders import OUTRIGGER, PEERS, Contender, Outrigger
from driver.options import Options, parse
from driver.process import OWN_CORE, SHARED_CORE, RunFailed
from driver.results import Results, describe_machine
from driver.run import Figures, Run, Workload
from harness.util import ROOT

WORK = ROOT / "target" / "benches"


def main() -> int:
    options = parse()
    if OWN_CORE == SHARED_CORE:
        sys.exit("the benchmark needs two cores")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    WORK.mkdir(parents=True, exist_ok=True)
    new = Results()
    with (WORK / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            sys.exit("another benchmark is running in this checkout")
        try:
            if options.rounds:
                measure(options, new)
        finally:
            publish(options, new)
    return 1 if new.faults() else 0


def measure(options: Options, results: Results) -> None:
    contenders: Mapping[str, Contender] = {OUTRIGGER: Outrigger(options.binary, options.overrides), **PEERS}
    build.rig()
    for name in {name for _, name in turns(options)}:
        contenders[name].build()
    results.machine = describe_machine()
    # Kafka, the app and the loader inherit this.
    os.sched_setaffinity(0, SHARED_CORE)
    with Broker(WORK / "kafka", options.keep) as broker:
        for workload, name in turns(options):
            profile = WORK / f"{workload.name}-{name}.perf" if options.profile else None
            start = time.monotonic()
            with tempfile.TemporaryDirectory(prefix="outrigger-bench-") as directory:
                figures = attempt(workload, Run(broker, contenders[name], Path(directory), profile))
            results.add(workload.name, name, figures)
            shown = " ".join(f"{key}={report.number(value)}" for key, value in figures.items() if value)
            print(f"{workload.name} {name} ({time.monotonic() - start:.0f} s): {shown}", file=sys.stderr)


def turns(options: Options) -> Iterator[tuple[Workload, str]]:
    """The comparison's rounds come before the cases', whose many topics would weigh on the broker."""
    for with_peers in (True, False):
        for number in range(options.rounds):
            for workload in options.only:
                if bool(workload.able) == with_peers:
                    names = options.contenders_of(workload)
                    # Another contender goes first in each round.
                    yield from ((workload, names[(number + turn) % len(names)]) for turn in range(len(names)))


def attempt(workload: Workload, run: Run) -> Figures:
    try:
        return workload.measure(run)
    # The harness asserts when a wait times out.
    except (RunFailed, AssertionError, OSError, subprocess.SubprocessError) as error:
        print(f"{workload.name} failed: {error}", file=sys.stderr)
        return {"failed": 1}


def publish(options: Options, new: Results) -> None:
    """Recorded ratios never mix invocations. Others may, so that Outrigger alone can be rerun against older peers."""
    file = ROOT / "benches" / "results.json" if options.record else WORK / "results.json"
    results = new.over(Results.read(file), mix=not options.record)
    if not results.runs:
        return
    results.write(file)
    text = report.markdown(results, with_targets=not options.record)
    for name, picture in chart.pictures(results).items():
        ((ROOT / "docs" if options.record else WORK) / name).write_text(picture)
    if options.record:
        report.fill_in(ROOT / "docs" / "benchmark.md", f"![Outrigger beside its peers](benchmark.svg)\n\n{text}")
    else:
        (WORK / "benchmark.md").write_text(text + "\n")
    measured = {name: runs for name, runs in results.runs.items() if name in new.runs or not new.runs}
    print(report.markdown(Results(results.machine, measured)))


if __name__ == "__main__":
    sys.exit(main())
