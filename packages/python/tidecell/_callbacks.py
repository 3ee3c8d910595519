"""Answers what one run asks of the program: calls of its functions, and questions."""

import asyncio
import inspect
import threading
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import CancelledError, Future
from typing import Any

from ._connection import Connection, is_last
from ._functions import Function
from ._types import Json, Question

Answer = bool | str | None
OnQuestion = Callable[[Question], Answer | Awaitable[Answer]]


class Callbacks:
    """Each runs in a thread of its own, and a coroutine then goes to the agent's loop if it has one."""

    def __init__(
        self,
        connection: Connection,
        functions: Mapping[str, Function],
        on_question: OnQuestion | None,
        loop: asyncio.AbstractEventLoop | None,
    ) -> None:
        self._connection = connection
        self._functions = functions
        self._on_question = on_question
        self._loop = loop
        # Each is cancelled once nothing waits for its callback.
        self._wanted: dict[str, Future[None]] = {}
        self.failure: BaseException | None = None
        """What `on_question` has raised."""

    def take(self, line: Json) -> bool:
        """Says whether the line was one for it."""
        if line["type"] in ("function", "question"):
            wanted = self._wanted[line["callback"]] = Future()
            threading.Thread(target=self._answer, args=(line, wanted), daemon=True).start()
            return True
        if line["type"] == "withdrawn":
            self._withdraw(line["callback"])
            return True
        if is_last(line):
            for callback in list(self._wanted):
                self._withdraw(callback)
        return False

    def _withdraw(self, callback: str) -> None:
        if wanted := self._wanted.pop(callback, None):
            wanted.cancel()

    def _answer(self, line: Json, wanted: Future[None]) -> None:
        reply = {"id": line["callback"], "type": "return"}
        try:
            value = self._invoke(line)
            if inspect.isawaitable(value):
                value = self._await(value, wanted)
            if line["type"] == "question" and not isinstance(value, str):
                value = value is True
            self._connection.send({**reply, "value": value})
        except BaseException as error:
            if isinstance(error, CancelledError) and wanted.cancelled():
                return
            if line["type"] == "function":
                text = f"{type(error).__name__}: {error}".encode(errors="replace").decode()
                self._connection.send({**reply, "error": text})
            else:
                # The model can work around a function's failure, but this one is the program's to handle.
                self.failure = error
                self._connection.send({"id": line["id"], "type": "cancel"})
        finally:
            self._wanted.pop(line["callback"], None)

    def _invoke(self, line: Json) -> Any:
        if line["type"] == "function":
            return self._functions[line["name"]].call(line["arguments"])
        asked = line["question"]
        question = Question(
            kind=line["kind"],
            text=asked["reason"],
            plugin=asked["plugin"],
            grant=asked["grant"],
            command=asked.get("outside"),
            options=asked.get("options", []),
        )
        return self._on_question(question) if self._on_question else None

    def _await(self, value: Awaitable[Any], wanted: Future[None]) -> Any:
        async def awaited() -> Any:
            return await value

        if self._loop is None:
            return asyncio.run(awaited())
        running = asyncio.run_coroutine_threadsafe(awaited(), self._loop)
        wanted.add_done_callback(lambda _: running.cancel())
        return running.result()
