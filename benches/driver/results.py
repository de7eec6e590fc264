"""Every run's figures, kept as JSON so that reports can be redrawn and workloads rerun."""

import json
import os
import re
import subprocess
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import median
from typing import Self

from driver import build
from driver.contenders import OUTRIGGER
from driver.process import ALL_CORES
from driver.run import FAULTS, Figures


@dataclass
class Results:
    machine: str = ""
    # By workload and contender, one entry a round.
    runs: dict[str, dict[str, list[Figures]]] = field(default_factory=dict)

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls(**json.loads(path.read_text())) if path.exists() else cls()

    def write(self, path: Path) -> None:
        text = json.dumps(asdict(self), indent=1)
        one_line_a_run = re.sub(r"\{[^{}]*\}", lambda run: " ".join(run[0].split()), text)
        path.write_text(one_line_a_run + "\n")

    def add(self, workload: str, contender: str, figures: Figures) -> None:
        rounded = {name: round(value, 4) for name, value in figures.items()}
        self.runs.setdefault(workload, {}).setdefault(contender, []).append(rounded)

    def over(self, older: Results, mix: bool) -> Results:
        """With `mix`, a workload keeps the older figures of contenders that did not run it this time."""
        runs = {name: (older.runs.get(name, {}) if mix else {}) | new for name, new in self.runs.items()}
        return Results(self.machine or older.machine, older.runs | runs)

    def figure(self, workload: str, name: str, contender: str = OUTRIGGER) -> float | None:
        """The median over the rounds."""
        values = [run[name] for run in self.runs.get(workload, {}).get(contender, []) if name in run]
        return median(values) if values else None

    def of_peers(self, workload: str, name: str) -> dict[str, float]:
        figures = {peer: self.figure(workload, name, peer) for peer in self.runs.get(workload, {}) if peer != OUTRIGGER}
        return {peer: value for peer, value in figures.items() if value is not None}

    def faults(self) -> list[str]:
        return [
            f"{workload}, {contender}: {name.replace('_', ' ')} {total:,.0f}"
            for workload, contenders in self.runs.items()
            for contender, runs in contenders.items()
            for name in FAULTS
            if (total := sum(run.get(name, 0) for run in runs))
        ]


def describe_machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    java = subprocess.check_output([build.java_tool("java"), "--version"], text=True).split()[1]
    go = subprocess.check_output(["go", "env", "GOVERSION"], text=True).strip().removeprefix("go")
    linux = os.uname().release.split("-")[0]
    cores = f"{len(ALL_CORES)} cores of {model[1] if model else os.uname().machine}"
    return f"{cores}, {memory:.0f} GiB of memory, Linux {linux}; peers on Go {go} and Java {java}"
