#!/usr/bin/env python3
"""Runs the terminal UI in tmux with a scripted model, and draws one screen as docs/terminal.svg.

The binary is $TIDECELL, or else target/release/tidecell. Needs tmux, make and bubblewrap.
"""

import argparse
import html
import itertools
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
COLUMNS, ROWS = 96, 30
HOME = "/home/you"  # the UI shows whole paths, so the temporary folder is mounted here
PATIENCE = 60  # seconds; a debug build is slow to compile the built-in tools
FONT_SIZE, CELL_WIDTH, LINE_HEIGHT, MARGIN = 15, 9, 21, 18
BACKGROUND, FOREGROUND, DIM = "#0d1117", "#e6edf3", "#8b949e"
# The eight colours of a terminal.
PALETTE = [DIM, "#ff7b72", "#3fb950", "#d29922", "#58a6ff", "#bc8cff", "#39c5cf", FOREGROUND]

PROJECT = {
    "Makefile": "test:\n\t@sleep 60\n",
    "shop/cart.py": (
        "def total(items, tax):\n    net = sum(item.price for item in items)\n    return int(net * (1 + tax))\n"
    ),
    "shop/invoice.py": "from shop.cart import total\n\n\ndef due(order):\n    return total(order.items, order.tax)\n",
    "docs/prices.md": "# Prices\n\nTotals are in cents, rounded to the nearest.\n",
}
REQUEST = "Cart totals are a cent too low. Fix that, and check it against the billing service's rules."


def call(id: str, tool: str, **arguments: object) -> dict[str, object]:
    return {"id": id, "tool": tool, "arguments": arguments}


AGENT = [
    {
        "text": "`int` cuts off the fraction. I'll round instead.",
        "calls": [
            call("fix", "edit", path="shop/cart.py", old="int(net", new="round(net"),
            call("tests", "shell", command="make test"),
            call("callers", "search", pattern="import total", path="shop"),
        ],
    },
    {
        "after": ["fix", "callers"],
        "text": "While the tests run, a subagent can check the rules.",
        "calls": [call("rules", "agent", task="Check the rounding rules")],
    },
]
SUBAGENT = [
    {"delay_ms": 1500, "calls": [call("ours", "read", path="docs/prices.md")]},
    {
        "after": ["ours"],
        "delay_ms": 4000,
        "calls": [call("theirs", "read", path="~/billing/rounding.md")],
    },
]
QUESTION = "for this session"


@dataclass(frozen=True)
class Style:
    colour: str | None = None
    bold: bool = False
    dim: bool = False
    reverse: bool = False

    def after(self, code: str) -> "Style":
        """The style that an SGR code leaves."""
        match code:
            case "0":
                return Style()
            case "1":
                return replace(self, bold=True)
            case "2":
                return replace(self, dim=True)
            case "7":
                return replace(self, reverse=True)
            case "39":
                return replace(self, colour=None)
            case "49":
                return self
            case _ if re.fullmatch("(3|38;5;)[0-7]", code):
                return replace(self, colour=PALETTE[int(code[-1])])
        sys.exit(f"the screen has SGR code {code}, which this script cannot draw")

    @property
    def ink(self) -> str:
        return self.colour or (DIM if self.dim else FOREGROUND)


class Terminal:
    """A tmux server of its own, whose programs get none of the user's variables but PATH."""

    def __init__(self, scratch: Path) -> None:
        self.socket = scratch / "tmux"
        self.state = scratch / "state"
        self.environment = {
            "HOME": HOME,
            "TIDECELL_HOME": f"{HOME}/state",
            "PATH": os.environ["PATH"],
            "LANG": "C.UTF-8",
        }

    def tmux(self, *arguments: str | Path) -> str:
        command = ["tmux", "-u", "-f", os.devnull, "-S", str(self.socket), *map(str, arguments)]
        return subprocess.check_output(command, env=self.environment, encoding="utf-8")

    def wait_for(self, text: str) -> None:
        deadline = time.monotonic() + PATIENCE
        while text not in (screen := self.tmux("capture-pane", "-p")):
            if time.monotonic() > deadline:
                sys.exit(f"the screen never showed {text!r}:\n{screen}")
            time.sleep(0.2)

    @contextmanager
    def running(self, binary: Path, *command: str | Path) -> Iterator[None]:
        self.tmux("new-session", "-d", "-x", str(COLUMNS), "-y", str(ROWS), *command)
        try:
            yield
        finally:
            self.tmux("kill-server")
            # A session outlives its terminal, and this one would wait for an answer.
            for folder in self.state.glob("running/*"):
                stop = [str(binary), "session", "stop", folder.stem]
                subprocess.check_output(stop, env={"TIDECELL_HOME": str(self.state)})


def capture(binary: Path) -> str:
    """The screen, with its colours, while the sandbox's question waits."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        scratch = Path(folder).resolve()
        files = {f"shop/{name}": text for name, text in PROJECT.items()}
        files["state/config.toml"] = 'subagent_model = "script/../subagent"\n'
        files["billing/rounding.md"] = "Round to the nearest cent.\n"
        for name, script in (("shop/demo", AGENT), ("subagent", SUBAGENT)):
            files[name] = "".join(f"{json.dumps(reply)}\n" for reply in script)
        for name, text in files.items():
            (scratch / name).parent.mkdir(parents=True, exist_ok=True)
            (scratch / name).write_text(text, encoding="utf-8")
        terminal = Terminal(scratch)
        with terminal.running(
            binary,
            *("bwrap", "--dev-bind", "/", "/", "--tmpfs", "/home", "--bind", scratch, HOME),
            *("--ro-bind", binary, "/home/tidecell", "--chdir", f"{HOME}/shop"),
            *("/home/tidecell", "--model", "script/demo"),
        ):
            terminal.wait_for("script/demo")
            terminal.tmux("send-keys", "-l", REQUEST)
            terminal.wait_for(REQUEST)
            terminal.tmux("send-keys", "Enter")
            terminal.wait_for(QUESTION)
            time.sleep(1.5)  # the question takes no answer in its first second
            screen = terminal.tmux("capture-pane", "-p", "-e")
        if scratch.name in screen:
            sys.exit(f"the screen shows a temporary path:\n{screen}")
        return screen


def cells(screen: str) -> Iterator[list[tuple[str, Style]]]:
    """Each row's characters, with their styles. A style lasts from one row into the next."""
    style = Style()
    for line in screen.strip("\n").splitlines():
        row = []
        for codes, character in re.findall(r"\x1b\[([\d;]*)m|(.)", line):
            if character:
                row.append((character, style))
            else:
                for code in re.findall(r"38;5;\d+|\d+", codes or "0"):
                    style = style.after(code)
        yield row


def texts(row: list[tuple[str, Style]], y: int) -> Iterator[str]:
    """Each word stands at its own column, so that the grid holds whatever font the reader has."""
    column = 0
    for (blank, style), run in itertools.groupby(row, key=lambda cell: (cell[0] == " ", cell[1])):
        word = "".join(character for character, _ in run)
        x, width = MARGIN + column * CELL_WIDTH, len(word) * CELL_WIDTH
        column += len(word)
        if style.reverse:
            yield f'<rect x="{x}" y="{y - FONT_SIZE}" width="{width}" height="{FONT_SIZE + 4}" fill="{style.ink}"/>'
        if not blank:
            look = f'fill="{BACKGROUND if style.reverse else style.ink}"' + (' font-weight="bold"' * style.bold)
            yield f'<text x="{x}" y="{y}" textLength="{width}" {look}>{html.escape(word, quote=False)}</text>'


def draw(screen: str) -> str:
    rows = list(cells(screen))
    width, height = COLUMNS * CELL_WIDTH + 2 * MARGIN, len(rows) * LINE_HEIGHT + 2 * MARGIN
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
        f' font-family="Menlo, DejaVu Sans Mono, Consolas, monospace" font-size="{FONT_SIZE}">',
        f'<rect width="{width}" height="{height}" rx="8" fill="{BACKGROUND}"/>',
        *("".join(texts(row, MARGIN + FONT_SIZE + number * LINE_HEIGHT)) for number, row in enumerate(rows) if row),
        "</svg>",
    ]
    return "\n".join(lines) + "\n"


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    binary = Path(os.environ.get("TIDECELL", ROOT / "target/release/tidecell")).resolve()
    if not binary.is_file():
        sys.exit(f"{binary} is missing. Run `cargo build --release`, or set TIDECELL")
    (ROOT / "docs/terminal.svg").write_text(draw(capture(binary)), encoding="utf-8")


if __name__ == "__main__":
    main()
