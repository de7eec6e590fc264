"""The comparison as SVG: one panel of bars for each main figure."""

from html import escape

from driver.contenders import OUTRIGGER, TITLES
from driver.report import number
from driver.results import Results
from driver.shapes import SHAPES

PANELS = [
    ("instant", "cpu_us", "1 KiB records: CPU µs a record", "less"),
    ("instant", "rate", "1 KiB records: records a second on one core", "more"),
    ("instant", "mib", "1 KiB records: MiB resident", "less"),
    ("batch", "cpu_us", "Batches of 100: CPU µs a record", "less"),
    ("large", "cpu_us", "64 KiB records: CPU µs a record", "less"),
    ("pipeline", "cpu_us", "Replies to a topic: CPU µs a record", "less"),
    ("pipeline-once", "cpu_us", "Replies exactly once: CPU µs a record", "less"),
    ("quiet", "median_delay_ms", "A quiet topic: median delay, ms", "less"),
    ("slow", "bound_percent", "A 100 ms app: % of the possible rate", "more"),
    ("tail", "bound_percent", "An app with a 1 s tail: % of the possible rate", "more"),
]
SHAPE_PANELS = [(shape.name, "ideal_percent", f"{shape.name}: % of the ideal", "more") for shape in SHAPES]
COLUMN, LABEL, BAR, ROW, HEAD, MARGIN = 450, 175, 190, 22, 34, 20


def pictures(results: Results) -> dict[str, str]:
    """By their files' names."""
    return {"benchmark.svg": _svg(results, PANELS), "shapes.svg": _svg(results, SHAPE_PANELS)}


def _svg(results: Results, wanted: list[tuple[str, str, str, str]]) -> str:
    panels = []
    for workload, name, title, better in wanted:
        figures = {contender: results.figure(workload, name, contender) for contender in TITLES}
        if bars := {contender: value for contender, value in figures.items() if value}:
            panels.append((title, better, bars))
    shapes, top = [], MARGIN
    for first in range(0, len(panels), 2):
        pair = panels[first : first + 2]
        for column, panel in enumerate(pair):
            shapes.append(f'<g transform="translate({MARGIN + column * COLUMN} {top})">\n{_panel(*panel)}\n</g>')
        top += HEAD + ROW * max(len(bars) for _, _, bars in pair) + MARGIN
    size = f'width="{2 * COLUMN + MARGIN}" height="{top}"'
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12" fill="#1f2328">',
            "<title>Outrigger beside its peers</title>",
            f'<rect {size} rx="6" fill="#fff"/>',
            *shapes,
            "</svg>\n",
        ]
    )


def _panel(title: str, better: str, bars: dict[str, float]) -> str:
    shapes = [
        f'<text y="10" font-size="13" font-weight="bold">{escape(title)}</text>',
        f'<text y="25" font-size="11" fill="#656d76">{better} is better</text>',
    ]
    whole = max(*bars.values(), 100 if "%" in title else 0)
    for row, (contender, value) in enumerate(bars.items()):
        top, length = HEAD + row * ROW, max(1, round(BAR * value / whole))
        colour = "#0b6bcb" if contender == OUTRIGGER else "#afb8c1"
        shapes += [
            f'<text x="{LABEL}" y="{top + 12}" text-anchor="end">{escape(TITLES[contender])}</text>',
            f'<rect x="{LABEL + 8}" y="{top}" width="{length}" height="16" rx="2" fill="{colour}"/>',
            f'<text x="{LABEL + 14 + length}" y="{top + 12}">{number(value)}</text>',
        ]
    return "\n".join(shapes)
