"""Sessions side by side: the time until each has its copy of the project, and the memory of those that wait."""

import json
import os
import random
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median

import memory
from checkpoints import GIT
from options import Options, require
from report import Figure, at_most, duration, mebibytes, time_against
from rig import DONE, Rig, call
from scratch import DEADLINE
from sources import write_sources

DEPENDENCY_BYTES = 1 << 30
PATIENCE = 120  # seconds


def _wait(holds: Callable[[], object], otherwise: str) -> None:
    deadline = time.monotonic() + PATIENCE
    while not holds():
        require(time.monotonic() < deadline, otherwise)
        time.sleep(0.1)


def _pids(rig: Rig, session: str) -> list[int]:
    return [int(folder.suffix[1:]) for folder in (rig.home / "tidecell/running").glob(f"{session}.*")]


@contextmanager
def _detached(rig: Rig, script: Path, *flags: str) -> Iterator[tuple[str, float]]:
    """Gives the session's id, and the seconds that it took to start."""
    run = rig.run([rig.binary, "run", *flags, "--detach", "--model", f"script/{script}", "go"])
    session = run.stdout.strip()
    try:
        yield session, run.seconds
    finally:
        rig.run([rig.binary, "session", "stop", session])
        # What it still deletes must not land in the next timing.
        _wait(lambda: not _pids(rig, session), f"session {session} did not stop")


def _write_dependencies(folder: Path, count: int, size: int) -> None:
    """Most are small and a few are huge. Random bytes leave a file system nothing to compress."""
    rng = random.Random(0)
    weights = [rng.lognormvariate(0, 2) for _ in range(count)]
    scale = size / sum(weights)
    for n, weight in enumerate(weights):
        file = folder / f"package_{n // 25}/lib/part_{n // 5 % 5}/file_{n}.js"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(rng.randbytes(round(weight * scale)))


def _write_project(rig: Rig, options: Options) -> str:
    sources, modules, module_bytes = options.size(30_000), options.size(5_000), options.size(DEPENDENCY_BYTES)
    size = write_sources(rig.workspace, sources, mean_lines=100)
    (rig.workspace / ".gitignore").write_text("node_modules\n")
    _write_dependencies(rig.workspace / "node_modules", modules, module_bytes)
    for step in ["init", "-q"], ["add", "."], ["commit", "-qm", "all"], ["gc", "-q"]:
        rig.run([*GIT, *step])
    return f"{sources:,} files of {mebibytes(size)}, and {modules:,} of {mebibytes(module_bytes)} in node_modules"


def _shares_blocks(rig: Rig) -> bool:
    # A tiny file may live in the file system's metadata, and have no blocks.
    probe = rig.root / "probe"
    probe.write_bytes(os.urandom(1 << 16))
    return subprocess.run(["cp", "--reflink=always", probe, rig.home], capture_output=True).returncode == 0


def _sizes(root: Path) -> dict[Path, int]:
    paths = (path for top in root.iterdir() if top.name != ".git" for path in (top, *top.rglob("*")))
    return {path.relative_to(root): path.stat().st_size for path in paths if path.is_file()}


def _copy(rig: Rig, files: dict[Path, int]) -> float:
    script = rig.write_lines("slow.jsonl", [{**DONE, "delay_ms": DEADLINE * 1000}])
    os.sync()
    with _detached(rig, script, "--worktree") as (session, seconds):
        copy = Path(rig.run([rig.binary, "session", "open", session, "--print"]).stdout.strip())
        require(not copy.samefile(rig.workspace), "the session works in the project itself")
        wrong = files.items() - _sizes(copy).items()
        require(not wrong, f"the copy lacks {len(wrong)} of {len(files)} files, as in {sorted(wrong)[:1]}")
    require(not copy.exists(), "stopping the session left its unchanged copy")
    return seconds


def _git_worktree(rig: Rig) -> float:
    folder = rig.root / "checkout"
    os.sync()
    seconds = rig.run([*GIT, "worktree", "add", "-q", "--detach", folder]).seconds
    rig.run([*GIT, "worktree", "remove", "--force", folder])
    return seconds


def _ready(options: Options) -> Iterator[Figure]:
    with Rig(options) as rig:
        yield Figure("The project to copy", _write_project(rig, options), "", "")
        files = _sizes(rig.workspace)
        first, _ = _copy(rig, files), _git_worktree(rig)
        pairs = [(_copy(rig, files), _git_worktree(rig)) for _ in range(options.size(5))]
        ours, theirs = map(median, zip(*pairs, strict=True))
        how, target = ("shared blocks", at_most(2, 0.5)) if _shares_blocks(rig) else ("plain copying", "")
        yield time_against(f"A copy is ready, against `git worktree add`: {how}", ours, theirs, target)
        yield Figure("The first copy, in an empty home", duration(first), "", "")


def _all_ask(rig: Rig, sessions: list[str]) -> bool:
    listed = json.loads(rig.run([rig.binary, "session", "list", "--json"]).stdout)
    states = [session["state"] for session in listed if session["id"] in sessions]
    require("ended" not in states, "a session ended without asking")
    return states == ["asking"] * len(sessions)


def _warm(rig: Rig, script: Path) -> None:
    """A session also compiles tools that it has not called, in the background. A short run ends before that does."""

    def is_done(pid: int) -> bool:
        # Two looks, as one may fall between two compilers.
        was_compiling = memory.is_compiling(pid)
        time.sleep(1)
        return not was_compiling and not memory.is_compiling(pid)

    with _detached(rig, script) as (session, _):
        _wait(lambda: _all_ask(rig, [session]), "the first session did not come to ask")
        _wait(lambda: all(map(is_done, _pids(rig, session))), "the compile cache did not fill")


def _waiting(options: Options) -> Figure:
    count = options.size(20)
    with Rig(options) as rig, ExitStack() as stack:
        (rig.workspace / "chart.txt").write_text("six fathoms\n")
        outside = rig.root / "outside.txt"
        outside.write_text("seven fathoms\n")
        loading = [call("run", "shell", command="true"), call("look", "read", path="chart.txt")]
        # A detached session would hide a failure of these calls.
        rig.play([loading], "--blocking")
        asking = {"calls": [call("ask", "read", path=str(outside))], "after": ["run", "look"]}
        script = rig.write_lines("asking.jsonl", [{"calls": loading}, asking])
        _warm(rig, script)
        sessions = [stack.enter_context(_detached(rig, script))[0] for _ in range(count)]
        _wait(lambda: _all_ask(rig, sessions), "not every session came to ask")
        families = [memory.private(pid) for session in sessions for pid in _pids(rig, session)]
        require(len(families) == count, f"{count} sessions have {len(families)} processes")
    largest = max(families, key=sum)
    behind = f"{mebibytes(sum(largest[1:]))} of it in helpers; the median is {mebibytes(median(map(sum, families)))}"
    return Figure(f"The largest of {count} waiting sessions: private memory", mebibytes(sum(largest)), "25 MiB", behind)


def measure(options: Options) -> Iterator[Figure]:
    """A packed repository of 30,000 source files with 1 GiB of ignored, incompressible dependencies, in $TMPDIR, whose
    file system decides whether blocks are shared. A copy is ready when `run --worktree --detach` returns. It holds the
    dependencies, which `git worktree add` leaves out. The times are medians of five alternating rounds after a first,
    with a `sync` before each. A waiting session is detached, has run `shell` and `read` with a warm compile cache, and
    asks to read outside its workspace. Its memory is `Private_Clean` and `Private_Dirty`, with that of its helpers."""
    yield from _ready(options)
    yield _waiting(options)
