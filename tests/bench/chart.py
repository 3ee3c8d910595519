"""The race as an SVG: three panels of bars, with a row for each harness."""

from collections.abc import Callable, Iterator
from html import escape

from heat import Score

LABELS_WIDTH, PANEL_WIDTH, BAR_WIDTH = 160, 220, 150
TOP, ROW_HEIGHT, BAR_HEIGHT = 44, 28, 18
STYLE = """
text { font: 13px system-ui, sans-serif; fill: #1f2328 }
.title { font-weight: 600 } .note { font-size: 11px; fill: #59636e }
.paper { fill: #fff } .ours { fill: #0e7c86 } .other { fill: #b6bfc9 }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 } .note { fill: #9198a1 }
  .paper { fill: #0d1117 } .ours { fill: #39c5cf } .other { fill: #4a535e }
}
"""
PANELS: dict[str, Callable[[Score], float]] = {
    "Seconds": lambda score: score.seconds,
    "Billed input, 1,000 tokens": lambda score: score.billed / 1_000,
    "Peak memory, MiB": lambda score: score.peaks.with_children / 2**20,
}


def _text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}"{attributes}>{escape(words)}</text>'


def _baseline(row: int) -> int:
    return TOP + row * ROW_HEIGHT + BAR_HEIGHT - 4


def _panel(x: int, title: str, values: list[float]) -> Iterator[str]:
    yield _text(x, TOP - 16, title, ' class="title"')
    for row, value in enumerate(values):
        width, kind = BAR_WIDTH * value / max(values), "other" if row else "ours"
        y = TOP + row * ROW_HEIGHT
        yield f'<rect class="{kind}" x="{x}" y="{y}" width="{width:.1f}" height="{BAR_HEIGHT}" rx="2"/>'
        yield _text(x + width + 6, _baseline(row), f"{value:.1f}")


def draw(totals: dict[str, Score], tasks: int) -> str:
    """The first harness is highlighted."""
    width, height = LABELS_WIDTH + PANEL_WIDTH * len(PANELS), TOP + ROW_HEIGHT * len(totals) + 32
    ideal = next(iter(totals.values())).ideal
    note = f"{tasks} tasks with a scripted model, whose critical paths sum to {ideal:.1f} s. Shorter is better."
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}">',
        "<title>Time, billed input and peak memory of each harness in the race</title>",
        f"<style>{STYLE}</style>",
        f'<rect class="paper" width="{width}" height="{height}" rx="6"/>',
        *(_text(LABELS_WIDTH - 12, _baseline(row), name, ' text-anchor="end"') for row, name in enumerate(totals)),
    ]
    for index, (title, value) in enumerate(PANELS.items()):
        lines += _panel(LABELS_WIDTH + index * PANEL_WIDTH, title, [value(score) for score in totals.values()])
    return "\n".join([*lines, _text(LABELS_WIDTH, height - 14, note, ' class="note"'), "</svg>\n"])
