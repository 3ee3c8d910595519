"""Peak resident memory, sampled from /proc.

`wait4` would be simpler, but its figure includes the commands that a process ran and the Python that started it.
"""

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

# What the race's steps are made of. Every harness runs these, so they count for none.
TASK_PROGRAMS = {"bash", "cat", "dash", "sh", "sleep"}
FORKED_WITHOUT_EXEC = 0x40  # PF_FORKNOEXEC


@dataclass
class Peaks:
    """In bytes."""

    alone: int = 0
    with_children: int = 0
    with_compiler: int = 0


@dataclass(frozen=True)
class _Process:
    program: Path
    peak: int
    private: int
    mapped: int
    is_compiler: bool
    is_fork: bool


def _read(pid: int) -> _Process:
    folder = Path(f"/proc/{pid}")
    sizes = {key: int(kib) * 1024 for key, kib in re.findall(r"(\w+):\s+(\d+) kB", (folder / "status").read_text())}
    flags = int((folder / "stat").read_text().rpartition(")")[2].split()[6])
    return _Process(
        program=(folder / "exe").readlink(),
        peak=sizes["VmHWM"],
        private=sizes["RssAnon"] + sizes["RssShmem"],
        mapped=sizes["RssFile"],
        is_compiler=(folder / "cmdline").read_bytes().split(b"\0")[1:2] == [b"compile"],
        is_fork=bool(flags & FORKED_WITHOUT_EXEC),
    )


def _children(pid: int) -> list[int]:
    children: list[int] = []
    with suppress(OSError):
        for thread in Path(f"/proc/{pid}/task").iterdir():
            with suppress(OSError):
                children += map(int, (thread / "children").read_text().split())
    return children


def _descendants(pid: int) -> Iterator[_Process]:
    for child in _children(pid):
        with suppress(OSError, KeyError):  # it has just ended
            yield _read(child)
        yield from _descendants(child)


def is_compiling(pid: int) -> bool:
    return any(process.is_compiler for process in _descendants(pid))


def private(pid: int) -> list[int]:
    """The bytes that no other process shares, now: of this process, and then of each of its descendants."""
    rollup = Path(f"/proc/{pid}/smaps_rollup").read_text()
    sizes = [sum(int(kib) * 1024 for kib in re.findall(r"Private_(?:Clean|Dirty):\s+(\d+) kB", rollup))]
    for child in _children(pid):
        with suppress(FileNotFoundError, ProcessLookupError):  # it has just ended
            sizes += private(child)
    return sizes


def _together(processes: list[_Process]) -> int:
    """Processes of one program share its mapped pages. PSS would also share them with the race's other runs."""
    programs = {process.program for process in processes}
    mapped = sum(max(process.mapped for process in processes if process.program == program) for program in programs)
    return mapped + sum(process.private for process in processes)


def _sample(pid: int, peaks: Peaks, children: bool) -> None:
    root = _read(pid)
    # Until a fork of the harness runs another program, its pages are the harness's own.
    family = [root] + [
        process
        for process in (_descendants(pid) if children else ())
        if process.program.name not in TASK_PROGRAMS and not (process.is_fork and process.program == root.program)
    ]
    peaks.alone = max(peaks.alone, root.peak)
    peaks.with_children = max(peaks.with_children, root.peak, _together([p for p in family if not p.is_compiler]))
    peaks.with_compiler = max(peaks.with_compiler, root.peak, _together(family))


@contextmanager
def watch(pid: int, interval: float, children: bool) -> Iterator[Peaks]:
    peaks, done = Peaks(), threading.Event()

    def keep_sampling() -> None:
        while not done.wait(interval):
            with suppress(OSError, KeyError):  # it has just ended
                _sample(pid, peaks, children)

    sampler = threading.Thread(target=keep_sampling)
    sampler.start()
    try:
        yield peaks
    finally:
        done.set()
        sampler.join()
