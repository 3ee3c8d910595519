"""Turns plain functions into Tidecell tools.

This file also works in an ordinary Python, so tests can call the tools with nothing built.
"""

import asyncio
import inspect
import json
import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

from . import _schema

__all__ = ["Plugin", "data_dir", "lock", "output", "progress"]

Effect = Literal["reads", "edits", "acts"]
Function = TypeVar("Function", bound=Callable[..., object])


def output(text: str) -> None:
    """Streams text while the call runs, as `print` does."""
    sys.stdout.write(_schema.valid(text))


def progress(message: str, fraction: float | None = None) -> None:
    """Replaces the call's status line. `fraction` runs from 0 to 1."""
    if sys.platform == "wasi":
        from wit_world.imports import events

        events.progress(_schema.valid(message), None if fraction is None else float(fraction))


def data_dir() -> Path:
    """The plugin's private folder, which lasts between calls. A `reads` tool cannot write it."""
    if folder := os.environ.get("TIDECELL_DATA"):
        return Path(folder)
    raise RuntimeError("TIDECELL_DATA is not set: call data_dir() inside a tool, and set the variable in tests")


@contextmanager
def lock(path: str | os.PathLike[str], shared: bool = False) -> Iterator[None]:
    """Waits for an advisory lock on a whole file, which holds against other calls and native programs.

    The file must exist, and be writable unless the lock is `shared`. As with `flock`, no other task runs during
    the wait, and a lock that this call already holds is in the way too.
    """
    if sys.platform == "wasi":
        from componentize_py_types import Err
        from wit_world.imports import locks

        # The host knows nothing of `os.chdir`.
        file, pause = Path(path).absolute(), 0.001
        try:
            while (held := locks.try_lock(_schema.valid(str(file)), locks.Range(0, 0), not shared)) is None:
                time.sleep(pause)
                pause = min(pause * 2, 0.05)
        except Err as error:
            # A missing file raises what it does outside Tidecell.
            with suppress(PermissionError):
                file.stat()
            raise OSError(error.value) from None
        with held:
            yield
    else:
        import fcntl

        with Path(path).open("rb" if shared else "r+b") as stream:
            fcntl.flock(stream, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
            yield


@dataclass(frozen=True)
class Tool:
    function: Callable[..., object]
    effect: Effect
    traits: Mapping[str, Any]


class Plugin:
    """A set of tools, and the grants that they need. `state` says that they rely on `data_dir()`."""

    def __init__(
        self, *, name: str, version: str, description: str, needs: Sequence[str] = (), state: bool = False
    ) -> None:
        self.name, self.version, self.description = name, version, description
        self.needs, self.state = list(needs), state
        self.tools: dict[str, Tool] = {}

    def tool(
        self, *, effect: Effect = "acts", traits: Mapping[str, Any] | None = None
    ) -> Callable[[Function], Function]:
        """Adds a function, plain or async, as a tool described by its docstring and type hints.

        In `Annotated`, a string describes the argument and a dict adds JSON Schema keywords. A returned
        string is text, `None` is no content, and any other value is JSON. An exception fails the call, and
        the model reads its message. wit/tool.wit lists the traits.
        """
        if effect not in ("reads", "edits", "acts"):
            raise ValueError(f"the effect must be reads, edits or acts, not {effect!r}")

        def add(function: Function) -> Function:
            if function.__name__ in self.tools:
                raise ValueError(f"two tools are named {function.__name__}")
            self.tools[function.__name__] = Tool(function, effect, traits or {})
            return function

        return add

    def call(self, name: str, arguments: Mapping[str, Any]) -> Any:
        """Calls a tool with JSON values, and gives its result as JSON values too."""
        if name not in self.tools:
            raise LookupError(f"unknown tool: {name}")
        function = self.tools[name].function
        result = function(**_schema.arguments(function, arguments))
        if inspect.iscoroutine(result):
            result = asyncio.run(result)
        return json.loads(_schema.dumps(result))
