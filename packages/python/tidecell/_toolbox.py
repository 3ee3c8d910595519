"""Listing, installing and calling tools."""

import asyncio
import builtins
import os
import weakref
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from ._connection import Connection, packaged_binary
from ._errors import ArgumentError, DeniedError, ToolError
from ._requests import AsyncRequest, Plan, Request, ask
from ._types import Denial, Json, Plugin, T, Tool, ToolResult

StrPath = str | os.PathLike[str]
Arguments = Mapping[str, Any] | None
Blocking = TypeVar("Blocking", bound="Toolbox")
Awaiting = TypeVar("Awaiting", bound="AsyncToolbox")


class _Toolbox:
    def __init__(
        self,
        workspace: StrPath = ".",
        *,
        allow: Iterable[str] = (),
        hide: Iterable[str] = (),
        disable: Iterable[str] = (),
        read_only: bool = False,
        unconfined: bool = False,
        timeout: float | None = None,
        home: StrPath | None = None,
        env: Mapping[str, str] | None = None,
        binary: StrPath | None = None,
    ) -> None:
        """The options are those of the command line. `home` is a folder for plugins, sessions and settings, in place
        of the user's own, and `env` adds to the variables of Tidecell's process."""
        command = [str(binary or packaged_binary()), "rpc", "-C", str(Path(workspace).absolute())]
        for flag, values in (("allow", allow), ("hide", hide), ("disable-tool", disable)):
            command += [f"--{flag}={value}" for value in _listed(values)]
        if read_only:
            command.append("--read-only")
        if unconfined:
            command.append("--unconfined")
        if timeout is not None:
            command.append(f"--timeout={timeout}")
        variables = dict(env or {})
        if home is not None:
            variables["TIDECELL_HOME"] = str(Path(home).absolute())
        self._connection = Connection(command, variables)
        self._close = weakref.finalize(self, self._connection.close)


class Toolbox(_Toolbox):
    """The tools of one workspace. Any number of threads may use it at once."""

    def __enter__(self: Blocking) -> Blocking:
        try:
            self._wait(_VERSION)  # so that a wrong option is raised here
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stops all calls and runs, and waits until their processes are gone."""
        self._close()

    def list(self) -> builtins.list[Tool]:
        return self._wait(_TOOLS)

    def allow(self, grant: str, *, plugin: str | None = None) -> None:
        """Gives a plugin, or else the built-in tools, one more grant for as long as this toolbox lasts."""
        self._wait(_allow(grant, plugin))

    def install(
        self,
        source: StrPath,
        *,
        allow: Iterable[str] = (),
        accept: bool = False,
        without: Iterable[str] = (),
        name: str | None = None,
        sha256: str | None = None,
        key: str | None = None,
        args: Iterable[str] = (),
    ) -> Plugin:
        """As `tidecell plugin install`. It raises ConsentError if the plugin asks for more than `allow` and `without`
        name, unless `accept` gives it all that it asks for."""
        return self._wait(_install(source, allow, accept, without, name, sha256, key, args))

    def call(self, tool: str, arguments: Arguments = None, *, check: bool = True) -> ToolResult:
        """Runs a tool to its end. Without `check`, a failure is returned and not raised."""
        return self._wait(_call(tool, arguments, check, events=False))

    def start(self, tool: str, arguments: Arguments = None, *, check: bool = True) -> Request[ToolResult]:
        """As `call`, but it returns at once, and reports events."""
        return Request(self, self._connection, _call(tool, arguments, check, events=True))

    def _wait(self, plan: Plan[T]) -> T:
        return Request(self, self._connection, plan).result()


class AsyncToolbox(_Toolbox):
    """As `Toolbox`, for asyncio."""

    async def __aenter__(self: Awaiting) -> Awaiting:
        try:
            await ask(self._connection, _VERSION)
        except BaseException:
            await self.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await asyncio.to_thread(self._close)

    async def list(self) -> builtins.list[Tool]:
        return await ask(self._connection, _TOOLS)

    async def allow(self, grant: str, *, plugin: str | None = None) -> None:
        await ask(self._connection, _allow(grant, plugin))

    async def install(
        self,
        source: StrPath,
        *,
        allow: Iterable[str] = (),
        accept: bool = False,
        without: Iterable[str] = (),
        name: str | None = None,
        sha256: str | None = None,
        key: str | None = None,
        args: Iterable[str] = (),
    ) -> Plugin:
        return await ask(self._connection, _install(source, allow, accept, without, name, sha256, key, args))

    async def call(self, tool: str, arguments: Arguments = None, *, check: bool = True) -> ToolResult:
        return await ask(self._connection, _call(tool, arguments, check, events=False))

    def start(self, tool: str, arguments: Arguments = None, *, check: bool = True) -> AsyncRequest[ToolResult]:
        return AsyncRequest(self, self._connection, _call(tool, arguments, check, events=True))


_VERSION = Plan({"type": "version"}, str)
_TOOLS = Plan({"type": "tools"}, lambda tools: [Tool(**tool) for tool in tools])


def _listed(values: Iterable[str]) -> list[str]:
    return [values] if isinstance(values, str) else list(values)


def _allow(grant: str, plugin: str | None) -> Plan[None]:
    return Plan({"type": "allow", "grant": f"{plugin}={grant}" if plugin else grant}, lambda _: None)


def _install(
    source: StrPath,
    allow: Iterable[str],
    accept: bool,
    without: Iterable[str],
    name: str | None,
    sha256: str | None,
    key: str | None,
    args: Iterable[str],
) -> Plan[Plugin]:
    line = {
        "type": "install",
        # A Path has lost the `./` that tells a folder from a name in the index.
        "source": source if isinstance(source, str) else str(Path(source).absolute()),
        "allow": _listed(allow),
        "accept": accept,
        "without": _listed(without),
        "name": name,
        "sha256": sha256,
        "key": key,
        "args": _listed(args),
    }
    return Plan(line, lambda plugin: Plugin(**plugin))


def _call(tool: str, arguments: Arguments, check: bool, events: bool) -> Plan[ToolResult]:
    line = {"type": "call", "tool": tool, "arguments": arguments, "events": events}
    return Plan(line, _checked_result if check else _result)


def _result(outcome: Json) -> ToolResult:
    content = outcome["content"]
    return ToolResult(
        status=outcome["status"],
        text="\n".join([block["text"] for block in content if block.get("type") == "text" and "text" in block]),
        content=content,
        structured=outcome.get("structured"),
        denials=[Denial(it["plugin"], it["grant"], it["reason"]) for it in outcome.get("denials", ())],
        omitted_bytes=outcome.get("omitted_bytes", 0),
    )


def _checked_result(outcome: Json) -> ToolResult:
    result = _result(outcome)
    if result.status == "ok":
        return result
    if "mistake" in outcome:
        raise ArgumentError(result.text)
    raise DeniedError(result) if result.status == "denied" else ToolError(result)
