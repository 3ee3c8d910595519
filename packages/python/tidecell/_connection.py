"""One `tidecell rpc` process, and the lines to and from it."""

import contextlib
import itertools
import json
import logging
import os
import subprocess
import tempfile
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, cast

from ._errors import ArgumentError, ProcessError
from ._schemas import plain
from ._types import Json

Receiver = Callable[[Json], None]

log = logging.getLogger("tidecell")
_USAGE_STATUS = 2
_STOP_SECONDS = 10
_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=plain).encode


def packaged_binary() -> Path:
    """Never one from PATH, where a tool could have put it. Tidecell guards both of these places."""
    site = Path(__file__).absolute().parents[1]
    beside = site / "bin" / "tidecell"  # after `pip install --target`
    return beside if beside.exists() else Path(os.path.normpath(site / "../../../bin/tidecell"))


def is_last(line: Json) -> bool:
    return line["type"] in ("result", "error")


class Connection:
    """Any thread may send. One thread reads, and passes each line to the receiver of its request."""

    def __init__(self, command: list[str], env: Mapping[str, str]) -> None:
        # Not a pipe, which would need a reader of its own.
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            # In a session of its own it outlasts a Ctrl-C. It ends when its input does, however this process ends.
            self._process = subprocess.Popen(
                command,
                env={**os.environ, **env},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._stderr,
                start_new_session=True,
            )
        except (TypeError, ValueError) as error:
            self._stderr.close()
            raise ArgumentError(f"an option cannot be passed to a process: {error}") from error
        except OSError as error:
            self._stderr.close()
            raise ProcessError(f"cannot start {command[0]}: {error}. Install the package again") from error
        self._stdin = cast(IO[bytes], self._process.stdin)
        self._owner = os.getpid()
        self._writing = threading.Lock()
        self._ids = itertools.count(1)
        self._is_mid_line = False
        self._receivers: dict[str, Receiver] = {}
        self._failure: Json | None = None
        self._is_closed = False
        self._reader = threading.Thread(target=self._read, name="tidecell", daemon=True)
        self._reader.start()

    def send(self, line: Json, receiver: Receiver | None = None) -> str:
        """With a receiver, the line is a request, and gets the id that this returns."""
        if os.getpid() != self._owner:
            raise ProcessError("a toolbox cannot be used after a fork. Make one in each process")
        id = str(next(self._ids))
        try:
            data = (_encode({"id": id, **line}) + "\n").encode()
        except (TypeError, ValueError, RecursionError) as error:
            raise ArgumentError(f"this cannot be sent as JSON: {error}") from error
        with self._writing:
            if self._failure is None:
                if receiver:
                    self._receivers[id] = receiver
                self._write(data)
            elif receiver:
                receiver(self._failure)
        return id

    def _write(self, data: bytes) -> None:
        # A line that a Ctrl-C has cut short must not swallow this one.
        if self._is_mid_line:
            data = b"\n" + data
        self._is_mid_line = True
        with contextlib.suppress(BrokenPipeError):  # the process has died, which the reader reports
            self._stdin.write(data)
            self._stdin.flush()
        self._is_mid_line = False

    def close(self) -> None:
        if os.getpid() != self._owner:
            return
        self._is_closed = True
        # Closing its input would not do, as a fork of this process may hold that open.
        self._process.terminate()
        try:
            self._process.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def _read(self) -> None:
        with cast(IO[bytes], self._process.stdout) as stdout:
            try:
                for data in stdout:
                    # The last line of a killed process may be cut short.
                    if data.endswith(b"\n"):
                        self._route(json.loads(data))
            except BaseException:
                self._process.kill()
                raise
            finally:
                self._fail_all()

    def _route(self, line: Json) -> None:
        if line["type"] == "warning":
            log.warning("%s", line["message"])
            return
        find = self._receivers.pop if is_last(line) else self._receivers.get
        if receiver := find(line["id"], None):
            receiver(line)

    def _fail_all(self) -> None:
        status = self._process.wait()
        with self._stderr:
            self._stderr.seek(0)
            said = self._stderr.read().decode(errors="replace").strip()[-2000:]
        if self._is_closed:
            kind, message = "process", "the toolbox is closed"
        elif status == _USAGE_STATUS:
            kind, message = "usage", said.removeprefix("error: ").split("\n\n")[0]
        else:
            how = f"signal {-status}" if status < 0 else f"status {status}"
            kind, message = "process", f"Tidecell's process ended with {how}. {said or 'Make a new toolbox'}"
        with self._writing:
            self._failure = {"type": "error", "kind": kind, "message": message}
            with contextlib.suppress(BrokenPipeError):
                self._stdin.close()
        while self._receivers:
            self._receivers.popitem()[1](self._failure)
