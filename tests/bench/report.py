"""Figures, and their Markdown form."""

import os
import platform
import re
import subprocess
from dataclasses import astuple, dataclass
from pathlib import Path

from options import Options

TIMES = "\N{MULTIPLICATION SIGN}"


@dataclass(frozen=True)
class Figure:
    measure: str
    result: str
    target: str
    behind: str


@dataclass(frozen=True)
class Table:
    title: str
    head: tuple[str, ...]
    rows: list[tuple[str, ...]]


def ratio(value: float) -> str:
    return f"{value:.3f}{TIMES}" if value < 0.1 else f"{value:.2f}{TIMES}"


def at_most(limit: float, aim: float | None = None) -> str:
    return f"{limit:g}{TIMES}" + (f", aim {aim:g}{TIMES}" if aim else "")


def duration(seconds: float) -> str:
    if abs(seconds) < 0.001:
        return f"{seconds * 1e6:.0f} µs"
    return f"{seconds * 1e3:.1f} ms" if abs(seconds) < 1 else f"{seconds:.2f} s"


def mebibytes(count: float) -> str:
    return f"{count / 2**20:.1f} MiB"


def time_against(measure: str, ours: float, theirs: float, target: str) -> Figure:
    return Figure(measure, ratio(ours / theirs), target, f"{duration(ours)} against {duration(theirs)}")


def memory_against(measure: str, ours: float, theirs: float, target: str) -> Figure:
    return Figure(measure, ratio(ours / theirs), target, f"{mebibytes(ours)} against {mebibytes(theirs)}")


def hardware() -> str:
    named = re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    processor = named[1] if named else "an unnamed processor"
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    cores = len(os.sched_getaffinity(0))
    return f"{cores} cores of {processor} ({platform.machine()}), {memory:.0f} GiB, Linux {platform.release()}"


def _markdown(table: Table) -> str:
    rows = [table.head, ("---",) * len(table.head), *table.rows]
    return f"## {table.title}\n\n" + "\n".join(f"| {' | '.join(row)} |" for row in rows)


def render(options: Options, results: list[Figure | Table], methods: dict[str, str], load: float) -> str:
    version = subprocess.check_output([options.binary, "--version"], text=True).strip()
    heading = f"{version} on {hardware()}. The load average was {load:.1f} at the start."
    heading += " A quick run: the sizes are too small for the targets to apply." if options.quick else ""
    figures = [astuple(result) for result in results if isinstance(result, Figure)]
    tables = [Table("Figures", ("Measure", "Result", "Target (at most)", "Behind it"), figures)]
    tables += [result for result in results if isinstance(result, Table)]
    method = "\n".join(f"- `{name}`: {' '.join(text.split())}" for name, text in methods.items())
    return "\n\n".join([heading, *map(_markdown, tables), "## Method", method])
