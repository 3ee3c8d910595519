"""Fixtures that drive the real binary, and a model that a test answers request by request."""

import json
import os
import queue
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest

from model import Call, Json, Model, Reply, Request

PROBE = Path(__file__).parents[1] / "guests/dist/probe.wasm"
PROVIDERS = ["openai", "anthropic", "compatible"]
TOKEN = "a-bearer-token-for-tests"
# Seconds after which a wait counts as a hang. A debug build may have to compile its plugins first.
PATIENCE = 180

# Runs until the test opens the gate, so that its result is late on a machine of any speed.
SLOW = Call("slow", "shell", {"command": "until [ -e gate ]; do sleep 0.05; done; echo slow $((6 * 7))"})
SLOW_OUTPUT = "slow 42"
PICTURE = Call("picture", "probe_picture", {})
OVERFLOW = Reply(status=400, error={"code": "context_length_exceeded", "message": "prompt is too long"})


def wait_until(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.02)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextmanager
def running(command: list[str], cwd: Path, env: dict[str, str] | None = None) -> Iterator[subprocess.Popen[str]]:
    """Starts a process with pipes to stdin and from stdout, and stops it when the block ends."""
    pipe = subprocess.PIPE
    with subprocess.Popen(command, cwd=cwd, env=env, stdin=pipe, stdout=pipe, encoding="utf-8") as process:
        try:
            yield process
        finally:
            process.kill()


class Run:
    """A `tidecell run` in progress, and the model that it talks to."""

    def __init__(self, process: subprocess.Popen[str], pending: queue.Queue[queue.Queue[Reply]]) -> None:
        assert process.stdout
        self.process, self._pending = process, pending
        first = process.stdout.readline()
        assert '"session.started"' in first
        self.session: str = json.loads(first)["session"]

    def wait_for_request(self) -> None:
        wait_until(lambda: not self._pending.empty() or self.process.poll() is not None, "a request")
        assert not self._pending.empty(), f"the run ended early: {self.process.communicate()[0]}"

    def answer(self, reply: Reply) -> None:
        self.wait_for_request()
        self._pending.get().put(reply)

    def wait_for_turn(self, turn: int) -> None:
        events = map(json.loads, self.process.stdout or ())
        assert any(event["type"] == "turn.finished" and event["turn"] == turn for event in events)

    def send(self, line: Json) -> None:
        print(json.dumps(line), file=self.process.stdin, flush=True)

    def finish(self, text: str = "Done.") -> None:
        self.answer(Reply(text))
        events, _ = self.process.communicate(timeout=PATIENCE)
        assert self.process.returncode == 0, events


class Tidecell:
    """The binary, with a home and a workspace of its own."""

    def __init__(self, binary: Path, folder: Path, cache: Path) -> None:
        self.binary = str(binary)
        self.home, self.workspace = folder / "state", folder / "work"
        for path in (self.home, self.workspace, folder / "user"):
            path.mkdir()
        (self.home / "cache").symlink_to(cache)
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(folder / "user"),
            "TIDECELL_HOME": str(self.home),
            "TIDECELL_MCP_TOKEN": TOKEN,
            "ANTHROPIC_API_KEY": "unused",
            "OPENAI_API_KEY": "unused",
        }
        self.requests: list[Request] = []

    def __call__(self, *args: str | Path) -> str:
        """Runs a command that must succeed, and returns its stdout."""
        done = subprocess.run(
            [self.binary, *args],
            cwd=self.workspace,
            env=self.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            timeout=PATIENCE,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def open_gate(self) -> None:
        (self.workspace / "gate").touch()

    @contextmanager
    def run(self, model: str, *args: str) -> Iterator[Run]:
        """Starts an agent. Its requests are added to `requests`."""
        pending: queue.Queue[queue.Queue[Reply]] = queue.Queue()

        def policy(request: Request) -> Reply:
            reply: queue.Queue[Reply] = queue.Queue()
            self.requests.append(request)
            pending.put(reply)
            return reply.get()

        with Model(policy) as server:
            command = [self.binary, "run", "--json", "--model", model, "--base-url", server.url, *args]
            try:
                with running(command, self.workspace, self.env) as process:
                    yield Run(process, pending)
            finally:
                while not pending.empty():
                    pending.get().put(Reply())

    @contextmanager
    def serve_http(self, *args: str) -> Iterator[str]:
        """Starts the MCP server, and gives its URL."""
        port = free_port()
        with running([self.binary, "mcp", "--http", f"127.0.0.1:{port}", *args], self.workspace, self.env) as server:

            def is_listening() -> bool:
                assert server.poll() is None, "the server exited"
                with socket.socket() as probe:
                    return probe.connect_ex(("127.0.0.1", port)) == 0

            wait_until(is_listening, "the MCP server")
            yield f"http://127.0.0.1:{port}/mcp"


@pytest.fixture(scope="session")
def binary() -> Path:
    return Path(os.environ["TIDECELL"]).absolute()


@pytest.fixture(scope="session")
def compile_cache(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def bare(binary: Path, tmp_path: Path, compile_cache: Path) -> Iterator[Tidecell]:
    """Tidecell with only its built-in tools."""
    tidecell = Tidecell(binary, tmp_path, compile_cache)
    yield tidecell
    tidecell.open_gate()  # Lets a command end that a killed run left behind.


@pytest.fixture
def tidecell(bare: Tidecell) -> Tidecell:
    """Tidecell with the probe plugin installed."""
    bare("plugin", "install", PROBE, "--yes")
    return bare
