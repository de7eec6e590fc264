"""The results as Markdown."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from driver.cases import CASES
from driver.contenders import OUTRIGGER, TITLES
from driver.results import Results
from driver.shapes import SHAPES
from driver.targets import targets
from driver.workloads import WORKLOADS

LABELS = {
    "cpu_us": "CPU µs a message",
    "rate": "messages a second",
    "bound_percent": "% of the bound",
    "ideal_percent": "% of the ideal",
    "refused_percent": "% refused",
    "queued_s": "s in the app's queue",
    "least_percent": "% of the rate in the slowest second",
    "most_percent": "% of the rate in the fastest second",
    "waves": "waves",
    "wait_s": "s that a partition waited",
    "fetched": "bytes fetched for each delivered",
    "plain_percent": "% of a plain consumer's rate",
    "shrinks": "times smaller in Kafka",
    "median_delay_ms": "median delay, ms",
    "p99_delay_ms": "99th percentile delay, ms",
    "mib": "MiB resident",
    "idle_millicores": "millicores when idle",
    "first_delivery_s": "seconds to the first delivery",
    "passed": "records that passed it",
    "repeats": "repeats",
    "zstd_cpu_s": "CPU seconds of `zstd -d`",
    "stop_s": "seconds to stop",
    "scrape_ms": "ms a scrape",
    "status_ms": "ms for `status`",
    "group_status_ms": "ms for `status --group`",
}
COLUMNS = ("cpu_us", "rate", "mib")
START, END = "<!-- results: written by benches/run --record -->", "<!-- end of results -->"


def number(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def markdown(results: Results, with_targets: bool = True) -> str:
    sections = {
        "Targets": _targets(results) if with_targets else "",
        "Beside the peers": _peers(results),
        "Shapes of work": _shapes(results),
        "Outrigger alone": _cases(results),
    }
    parts = [f"### {title}\n\n{table}" for title, table in sections.items() if table]
    return "\n\n".join([_summary(results), *parts])


def fill_in(page: Path, text: str) -> None:
    before, rest = page.read_text().split(START)
    page.write_text(f"{before}{START}\n\n{text}\n\n{END}{rest.split(END)[1]}")


def _summary(results: Results) -> str:
    faults = results.faults()
    checks = f"Faults: {'; '.join(faults)}." if faults else "No run lost or damaged a message, or broke its order."
    return f"Machine: {results.machine}.\n{checks}"


def _targets(results: Results) -> str:
    rows = [
        (
            target.workload,
            target.what,
            number(target.value),
            f"{'≥' if target.at_least else '≤'} {target.limit:g}",
            "met" if target.met else "**missed**",
        )
        for target in targets(results)
    ]
    return _table(("Workload", "Figure", "Measured", "Target", ""), rows)


def _peers(results: Results) -> str:
    present = [name for name in TITLES if any(name in results.runs.get(w.name, {}) for w in WORKLOADS)]
    rows = []
    for workload in WORKLOADS:
        for name, label in LABELS.items():
            figures = [results.figure(workload.name, name, contender) for contender in present]
            # No repeats is news only after a crash.
            if any(figures) or (name == "repeats" and workload.name == "stuck" and 0 in figures):
                cells = map(number, figures)
                rows.append((workload.name, label, *cells))
    return _table(("Workload", "Figure", *(TITLES[name] for name in present)), rows)


def _shapes(results: Results) -> str:
    def figures(shape: str, contender: str) -> str:
        values = {label: results.figure(shape, name, contender) for name, label in LABELS.items()}
        return "; ".join(f"{number(value)} {label}" for label, value in values.items() if value)

    contenders = (OUTRIGGER, "pc-vertx")
    rows = [
        (shape.name, shape.what, *(figures(shape.name, contender) for contender in contenders))
        for shape in SHAPES
        if shape.name in results.runs
    ]
    table = _table(("Shape", "What", *(TITLES[contender] for contender in contenders)), rows)
    return table and f"![How busy the app is kept](shapes.svg)\n\n{table}"


def _cases(results: Results) -> str:
    rows = []
    for case in CASES:
        if case.name in results.runs:
            figures = {name: number(results.figure(case.name, name) or None) for name in LABELS}
            others = "; ".join(
                f"{text} {LABELS[name]}" for name, text in figures.items() if text and name not in COLUMNS
            )
            rows.append((case.name, case.what, *(figures[name] for name in COLUMNS), others))
    return _table(("Case", "What", *(LABELS[name] for name in COLUMNS), "Also"), rows)


def _table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *rows)]
    return "\n".join(lines) if len(lines) > 2 else ""
