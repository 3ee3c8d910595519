"""Letting a model work with a toolbox."""

import asyncio
import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, Generic, Literal, TypeVar, get_origin, overload

from ._callbacks import Callbacks, OnQuestion
from ._connection import is_last, log
from ._errors import ArgumentError, RunError
from ._functions import Function
from ._requests import AsyncRequest, Plan, Request
from ._schemas import Codec, codec_of
from ._toolbox import AsyncToolbox, Toolbox
from ._types import Json, RunResult, T

Tools = TypeVar("Tools", Toolbox, AsyncToolbox)


class Run(Request[RunResult[T]]):
    def send(self, text: str) -> None:
        """Steers the run with another message. It raises ArgumentError if the run has ended."""
        Request(self, self._connection, _send(self._id, text)).result()


class AsyncRun(AsyncRequest[RunResult[T]]):
    async def send(self, text: str) -> None:
        await AsyncRequest(self, self._connection, _send(self._id, text)).result()


def _send(run: str, text: str) -> Plan[None]:
    return Plan({"type": "send", "run": run, "text": text}, lambda _: None)


class _Agent(Generic[Tools]):
    def __init__(
        self,
        tools: Tools,
        *,
        model: str | None = None,
        session: str | None = None,
        instructions: str | None = None,
        functions: Iterable[Function | Callable[..., Any]] = (),
        on_question: OnQuestion | None = None,
        base_url: str | None = None,
        effort: Literal["low", "medium", "high", "xhigh", "max"] | None = None,
        max_turns: int | None = None,
        max_cost: float | None = None,
    ) -> None:
        """`session` resumes a stored conversation. `on_question` returns True to allow what is asked, or a text to
        reply to the model; without it, nothing is asked and nothing more is allowed. The limits hold for each run."""
        self.session = session
        """The conversation's id, once a run has begun."""
        self._tools: Tools = tools
        self._functions = [it if isinstance(it, Function) else Function(it) for it in functions]
        self._on_question = on_question
        self._running: Plan[Any] | None = None
        self._options = {
            "model": model,
            "instructions": instructions,
            "base_url": base_url,
            "effort": effort,
            "max_turns": max_turns,
            "max_cost": max_cost,
            "functions": [function.tool for function in self._functions],
            "questions": on_question is not None,
        }

    def _plan(
        self, prompt: str, output: Any, events: bool, loop: asyncio.AbstractEventLoop | None = None
    ) -> Plan[RunResult[Any]]:
        earlier = self._running
        if earlier and not earlier.is_cancelled:
            raise ArgumentError("this agent has a run under way. Wait for that, steer it, or make another agent")
        codec = None if output is None else _codec(output)
        by_name = {function.name: function for function in self._functions}
        callbacks = Callbacks(self._tools._connection, by_name, self._on_question, loop)

        def intercept(line: Json) -> bool:
            if is_last(line) and self._running is plan:
                self._running = None
            if line["type"] != "event":
                return callbacks.take(line)
            event = line["event"]
            if event["type"] == "session.started":
                self.session = event["session"]
            elif event["type"] == "warning":
                log.warning("%s", event["message"])
            return not events

        def finish(ended: Json) -> RunResult[Any]:
            if callbacks.failure:
                raise callbacks.failure
            return _result(ended, codec)

        schema = codec.schema if codec else None
        line = {"type": "run", "prompt": prompt, "output_schema": schema, **self._options}
        line |= {"replaces": earlier.id if earlier else None, "session": self.session}
        plan: Plan[RunResult[Any]] = Plan(line, finish, intercept)
        self._running = plan
        return plan


def _codec(output: Any) -> Codec:
    if isinstance(output, Mapping):
        return Codec(dict(output), lambda value: value)
    if not (callable(output) or get_origin(output) or hasattr(output, "__value__")):  # the last is an alias
        raise ArgumentError(f"give `output` a type or a JSON Schema, not the value {output!r}")
    return codec_of(output)


def _result(ended: Json, codec: Codec | None) -> RunResult[Any]:
    result = RunResult(
        session=ended["session"],
        status=ended["status"],
        reason=ended["reason"],
        text=ended["answer"] or "",
        output=None,
        usage=ended["usage"],
        cost=ended["cost"],
    )
    if result.status != "ok":
        raise RunError(ended["error"] or f"the run was {result.reason}", result)
    try:
        return replace(result, output=codec.load(json.loads(result.text))) if codec else result
    except Exception as error:
        failed = replace(result, status="error", reason="output_schema")
        raise RunError(f"the answer fits the schema, but its type refuses it: {error}", failed) from error


class Agent(_Agent[Toolbox]):
    """One conversation. Each run goes on from the last, and only one can be under way."""

    @overload
    def run(self, prompt: str, *, output: type[T]) -> RunResult[T]: ...
    @overload
    def run(self, prompt: str, *, output: object = None) -> RunResult[Any]: ...
    def run(self, prompt: str, *, output: Any = None) -> RunResult[Any]:
        """Works until the model has answered. `output` is a type or a JSON Schema that the answer must fit."""
        return Run(self, self._tools._connection, self._plan(prompt, output, events=False)).result()

    @overload
    def start(self, prompt: str, *, output: type[T]) -> Run[T]: ...
    @overload
    def start(self, prompt: str, *, output: object = None) -> Run[Any]: ...
    def start(self, prompt: str, *, output: Any = None) -> Run[Any]:
        """As `run`, but it returns at once, and reports events."""
        return Run(self, self._tools._connection, self._plan(prompt, output, events=True))


class AsyncAgent(_Agent[AsyncToolbox]):
    """As `Agent`, for asyncio."""

    @overload
    async def run(self, prompt: str, *, output: type[T]) -> RunResult[T]: ...
    @overload
    async def run(self, prompt: str, *, output: object = None) -> RunResult[Any]: ...
    async def run(self, prompt: str, *, output: Any = None) -> RunResult[Any]:
        return await self._start(prompt, output, events=False).result()

    @overload
    def start(self, prompt: str, *, output: type[T]) -> AsyncRun[T]: ...
    @overload
    def start(self, prompt: str, *, output: object = None) -> AsyncRun[Any]: ...
    def start(self, prompt: str, *, output: Any = None) -> AsyncRun[Any]:
        return self._start(prompt, output, events=True)

    def _start(self, prompt: str, output: Any, events: bool) -> AsyncRun[Any]:
        plan = self._plan(prompt, output, events, asyncio.get_running_loop())
        return AsyncRun(self, self._tools._connection, plan)
