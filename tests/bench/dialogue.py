"""Conversations in lines of JSON with a running program: plain ones, and MCP."""

import json
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count

from model import Json
from options import BenchError, require
from rig import Rig
from scratch import Command, Scratch


class Pipe:
    def __init__(self, child: subprocess.Popen[bytes]) -> None:
        assert child.stdin and child.stdout
        self._stdin, self._stdout = child.stdin, child.stdout

    def send(self, message: Json) -> None:
        self._stdin.write(json.dumps(message).encode() + b"\n")
        self._stdin.flush()

    def receive(self, **fields: object) -> Json:
        """The next message that has these fields."""
        for line in self._stdout:
            message: Json = json.loads(line)
            if fields.items() <= message.items():
                return message
        raise BenchError(f"the output ended with no message like {fields}")


@contextmanager
def converse(scratch: Scratch, command: Command) -> Iterator[Pipe]:
    with scratch.spawn(command, subprocess.PIPE, subprocess.PIPE) as child:
        yield Pipe(child)


class McpClient:
    def __init__(self, pipe: Pipe) -> None:
        self._pipe, self._ids = pipe, count(1)
        hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "bench", "version": "1"}}
        pipe.receive(id=self._request("initialize", hello))
        pipe.send({"jsonrpc": "2.0", "method": "notifications/initialized"})

    def _request(self, method: str, params: Json) -> int:
        id = next(self._ids)
        self._pipe.send({"jsonrpc": "2.0", "id": id, "method": method, "params": params})
        return id

    def start(self, tool: str, **arguments: object) -> int:
        return self._request("tools/call", {"name": tool, "arguments": arguments})

    def call(self, tool: str, **arguments: object) -> tuple[float, str]:
        """The seconds of one round trip, which must succeed with one text, and that text. No other call may end
        meanwhile."""
        started = time.monotonic()
        id = self.start(tool, **arguments)
        while "id" not in (answer := self._pipe.receive(jsonrpc="2.0")):
            pass  # a notification
        seconds = time.monotonic() - started
        result = answer.get("result", {})
        kinds = [part["type"] for part in result.get("content", [])]
        if answer["id"] != id or result.get("isError") or kinds != ["text"]:
            raise BenchError(f"{tool} was answered with {answer}")
        return seconds, result["content"][0]["text"]

    def time(self, tool: str, expected: str, **arguments: object) -> float:
        """The seconds of one round trip, which must give that text."""
        seconds, text = self.call(tool, **arguments)
        require(text == expected, f"{tool} was answered with {text!r}")
        return seconds

    def time_echo(self) -> float:
        return self.time("probe_echo", "hello", text="hello")


@contextmanager
def serve_mcp(rig: Rig) -> Iterator[McpClient]:
    with converse(rig, [rig.binary, "mcp"]) as pipe:
        client = McpClient(pipe)
        client.time_echo()  # loads the plugin
        yield client
