"""A throw-away home and workspace, and timed runs of programs in them."""

import os
import shlex
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Self

import memory
from options import require

DEADLINE = 600  # seconds; a program that takes longer has hung

Command = Sequence[str | Path]


@dataclass(frozen=True)
class Run:
    started: float
    ended: float
    stdout: str
    peaks: memory.Peaks

    @property
    def seconds(self) -> float:
        return self.ended - self.started


def median_run(repeats: int, run: Callable[[], Run]) -> Run:
    """The run of median length, after one more that warms the caches."""
    run()
    return sorted((run() for _ in range(repeats)), key=lambda each: each.seconds)[repeats // 2]


class Scratch:
    """Programs get none of the user's variables but PATH, and so no key, proxy or config."""

    def __init__(self) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="tidecell-bench-")
        self.root = Path(self._folder.name)
        self.home, self.workspace = self.root / "home", self.root / "work"
        self.home.mkdir()
        self.workspace.mkdir()
        self.env = {
            "HOME": str(self.home),
            "PATH": os.environ["PATH"],
            "SHELL": "/bin/bash",
            "TIDECELL_HOME": str(self.home / "tidecell"),
        }

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._folder.cleanup()

    @contextmanager
    def spawn(self, command: Command, stdin: int, stdout: int | IO[bytes]) -> Iterator[subprocess.Popen[bytes]]:
        """Starts a program, which is killed if the block fails. If the program failed first, that is the error."""
        with (
            tempfile.TemporaryFile() as stderr,
            subprocess.Popen(
                command, cwd=self.workspace, env=self.env, stdin=stdin, stdout=stdout, stderr=stderr
            ) as child,
        ):
            # A wait with a timeout polls, which would round every time up.
            watchdog = threading.Timer(DEADLINE, child.kill)
            watchdog.start()
            try:
                yield child
            finally:
                watchdog.cancel()
                status = child.poll()
                child.kill()
                stderr.seek(0)
                said = stderr.read()[-2_000:].decode(errors="replace")
                require(not status, f"`{shlex.join(map(str, command))}` exited with {status}\n{said}")

    def run(self, command: Command, sample: float | None = None, children: bool = False) -> Run:
        """Runs a program to its end, which must be a success. Its memory is read every `sample` seconds."""
        with tempfile.TemporaryFile() as stdout:
            started = time.monotonic()
            with (
                self.spawn(command, subprocess.DEVNULL, stdout) as child,
                memory.watch(child.pid, sample, children) if sample else nullcontext(memory.Peaks()) as peaks,
            ):
                child.wait()
                ended = time.monotonic()
            stdout.seek(0)
            return Run(started, ended, stdout.read().decode(), peaks)
