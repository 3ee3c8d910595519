"""Measure Tidecell beside its peers, and print the figures as Markdown. Linux only.

A missed target is a figure like any other. The exit status is 1 only if a benchmark could not be taken.
The peers are installed on first use into $TIDECELL_TOOLS, or else into tidecell-tools in the user's cache.
"""

import argparse
import inspect
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import calls
import checkpoints
import isolation
import libraries
import race
import replay
import report
import resume
import scaling
import search
import servers
import soak
import startup
import subagents
import tools
import workers
import worktrees
from options import BenchError, Options

BENCHMARKS: dict[str, Callable[[Options], Iterator[report.Figure | report.Table]]] = {
    "race": race.measure,
    "replay": replay.measure,
    "marathons": replay.marathons,
    "batch": calls.batch,
    "mcp": calls.mcp,
    "libraries": libraries.measure,
    "startup": startup.measure,
    "search": search.measure,
    "sleepers": calls.sleepers,
    "scale-calls": scaling.calls,
    "scale-turns": scaling.turns,
    "scale-plugins": scaling.plugins,
    "scale-output": scaling.output,
    "neighbour": isolation.neighbour,
    "cancel": isolation.cancel,
    "confinement": isolation.confinement,
    "servers": servers.measure,
    "tools": tools.measure,
    "checkpoints": checkpoints.measure,
    "worktrees": worktrees.measure,
    "resume": resume.measure,
    "soak": soak.measure,
    "subagents": subagents.measure,
    "worker-latency": workers.latency,
    "worker-scaling": workers.scaling,
}


def parse() -> tuple[list[str], Options]:
    parser = argparse.ArgumentParser(
        "run.sh", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"all if none is named: {', '.join(BENCHMARKS)}")
    parser.add_argument("--quick", action="store_true", help="use small sizes, to check that the benchmarks work")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the race there, as SVG")
    parser.add_argument("--tasks", type=Path, metavar="FILE", action="append", help="race these, not those in tasks/")
    args = parser.parse_intermixed_args()
    if unknown := [name for name in args.names if name not in BENCHMARKS]:
        parser.error(f"there is no benchmark {unknown[0]}; choose from {', '.join(BENCHMARKS)}")
    binary = shutil.which(os.environ.get("TIDECELL", ""))
    if binary is None:
        parser.error("TIDECELL must name the binary to measure")
    tasks = args.tasks or [Path(__file__).with_name("tasks") / f"{name}.json" for name in ("everyday", "awkward")]
    return args.names or list(BENCHMARKS), Options(Path(binary).resolve(), args.quick, tasks, args.chart)


def main() -> int:
    names, options = parse()
    load, _, _ = os.getloadavg()
    results: list[report.Figure | report.Table] = []
    methods: dict[str, str] = {}
    for name in names:
        print(f"{name}: ", end="", file=sys.stderr, flush=True)
        started = time.monotonic()
        try:
            results += list(BENCHMARKS[name](options))
        except (BenchError, OSError, subprocess.SubprocessError) as error:
            print(f"failed: {error}", file=sys.stderr)
        else:
            print(f"took {time.monotonic() - started:.0f} s", file=sys.stderr)
            methods[name] = inspect.getdoc(BENCHMARKS[name]) or ""
    print(report.render(options, results, methods, load))
    return 0 if set(methods) == set(names) else 1


if __name__ == "__main__":
    sys.exit(main())
