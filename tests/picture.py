#!/usr/bin/env python3
"""Runs the tour, and draws what it prints as docs/tour.svg.

The binary is $TIDECELL, or else target/release/tidecell.
"""

import argparse
import html
import itertools
import os
import re
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
ARGUMENTS = ["run", "--model", "script/tour"]
COLUMNS = 96
FONT_SIZE, CELL_WIDTH, LINE_HEIGHT, MARGIN = 13, 8, 19, 16
BACKGROUND, FOREGROUND = "#0d1117", "#e6edf3"
# By SGR code: reset, dim, red, green and yellow.
COLOURS = {"0": FOREGROUND, "2": "#8b949e", "31": "#ff7b72", "32": "#3fb950", "33": "#d29922"}

Cell = tuple[str, str]  # A character, and its colour.


def tour(binary: Path) -> str:
    """Both output streams of the second of two runs. The first fills the compile cache."""
    with tempfile.TemporaryDirectory() as scratch:
        workspace = Path(scratch, "project")
        workspace.mkdir()
        (workspace / "README.md").write_text("# A project\n")
        environment = {**os.environ, "TIDECELL_HOME": str(Path(scratch, "state")), "CLICOLOR_FORCE": "1"}
        environment.pop("NO_COLOR", None)
        for _ in range(2):
            run = subprocess.run(
                [binary, *ARGUMENTS],
                cwd=workspace,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
            )
            if run.returncode != 0:
                sys.exit(f"the tour failed:\n{run.stdout}")
        return run.stdout


def rows(line: str) -> list[list[Cell]]:
    """One line of output, wrapped between words."""
    pieces = ["0", *re.split(r"\x1b\[(\d+)m", line)]
    cells: list[Cell] = []
    colour = FOREGROUND
    for code, text in zip(pieces[::2], pieces[1::2], strict=True):
        colour = COLOURS.get(code, colour)
        cells += [(character, colour) for character in text]
    plain = "".join(character for character, _ in cells)
    wrapped, end = [], 0
    for part in textwrap.wrap(plain, COLUMNS, expand_tabs=False, replace_whitespace=False):
        start = plain.index(part, end)
        end = start + len(part)
        wrapped.append(cells[start:end])
    return wrapped or [[]]


def spans(row: list[Cell]) -> str:
    return "".join(
        f'<tspan fill="{colour}">{html.escape("".join(character for character, _ in cells), quote=False)}</tspan>'
        for colour, cells in itertools.groupby(row, key=lambda cell: cell[1])
    )


def draw(output: str) -> str:
    screen = [row for line in output.splitlines() for row in rows(line)]
    width, height = COLUMNS * CELL_WIDTH + 2 * MARGIN, len(screen) * LINE_HEIGHT + 2 * MARGIN
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
        f' font-family="Menlo, DejaVu Sans Mono, Consolas, monospace" font-size="{FONT_SIZE}" xml:space="preserve">',
        f'<rect width="{width}" height="{height}" rx="8" fill="{BACKGROUND}"/>',
        *(
            f'<text x="{MARGIN}" y="{MARGIN + FONT_SIZE + number * LINE_HEIGHT}">{spans(row)}</text>'
            for number, row in enumerate(screen)
            if row
        ),
        "</svg>",
    ]
    return "\n".join(lines) + "\n"


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    binary = Path(os.environ.get("TIDECELL", ROOT / "target/release/tidecell")).resolve()
    if not binary.is_file():
        sys.exit(f"{binary} is missing. Run `cargo build --release`, or set TIDECELL")
    picture = draw(f"$ tidecell {' '.join(ARGUMENTS)}\n{tour(binary)}")
    (ROOT / "docs/tour.svg").write_text(picture, encoding="utf-8")


if __name__ == "__main__":
    main()
