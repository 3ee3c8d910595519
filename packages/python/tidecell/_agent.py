"""Letting a model work with a toolbox."""

import asyncio
import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Generic, Literal, TypeVar, overload

from ._callbacks import Callbacks, OnQuestion
from ._connection import log
from ._errors import RunError
from ._functions import Function
from ._requests import AsyncRequest, Plan, Request
from ._schemas import load, schema_of
from ._toolbox import AsyncToolbox, Toolbox
from ._types import Json, RunResult, T

Schema = Mapping[str, Any] | None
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
        is_type = output is not None and not isinstance(output, Mapping)
        by_name = {function.name: function for function in self._functions}
        callbacks = Callbacks(self._tools._connection, by_name, self._on_question, loop)

        def intercept(line: Json) -> bool:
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
            is_ok = ended["status"] == "ok"
            answer = json.loads(ended["answer"]) if is_ok and output is not None else None
            result = RunResult(
                session=ended["session"],
                status=ended["status"],
                reason=ended["reason"],
                text=ended["answer"] or "",
                output=load(output, answer) if is_ok and is_type else answer,
                usage=ended["usage"],
                cost=ended["cost"],
            )
            if not is_ok:
                raise RunError(ended["error"] or f"the run was {result.reason}", result)
            return result

        schema = schema_of(output) if is_type else output
        line = {"type": "run", "prompt": prompt, "session": self.session, "output_schema": schema, **self._options}
        return Plan(line, finish, intercept)


class Agent(_Agent[Toolbox]):
    """One conversation. Each run goes on from the last, and they run one at a time."""

    @overload
    def run(self, prompt: str, *, output: type[T]) -> RunResult[T]: ...
    @overload
    def run(self, prompt: str, *, output: Schema = None) -> RunResult[Any]: ...
    def run(self, prompt: str, *, output: Any = None) -> RunResult[Any]:
        """Works until the model has answered. `output` is a type or a JSON Schema that the answer must fit."""
        return Run(self, self._tools._connection, self._plan(prompt, output, events=False)).result()

    @overload
    def start(self, prompt: str, *, output: type[T]) -> Run[T]: ...
    @overload
    def start(self, prompt: str, *, output: Schema = None) -> Run[Any]: ...
    def start(self, prompt: str, *, output: Any = None) -> Run[Any]:
        """As `run`, but it returns at once, and reports events."""
        return Run(self, self._tools._connection, self._plan(prompt, output, events=True))


class AsyncAgent(_Agent[AsyncToolbox]):
    """As `Agent`, for asyncio."""

    @overload
    async def run(self, prompt: str, *, output: type[T]) -> RunResult[T]: ...
    @overload
    async def run(self, prompt: str, *, output: Schema = None) -> RunResult[Any]: ...
    async def run(self, prompt: str, *, output: Any = None) -> RunResult[Any]:
        return await self._start(prompt, output, events=False).result()

    @overload
    def start(self, prompt: str, *, output: type[T]) -> AsyncRun[T]: ...
    @overload
    def start(self, prompt: str, *, output: Schema = None) -> AsyncRun[Any]: ...
    def start(self, prompt: str, *, output: Any = None) -> AsyncRun[Any]:
        return self._start(prompt, output, events=True)

    def _start(self, prompt: str, output: Any, events: bool) -> AsyncRun[Any]:
        plan = self._plan(prompt, output, events, asyncio.get_running_loop())
        return AsyncRun(self, self._tools._connection, plan)
