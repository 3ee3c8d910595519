"""A request that is under way, for code that blocks and for code that awaits."""

import asyncio
import contextlib
import queue
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

from ._connection import Connection, Receiver, is_last
from ._errors import error_of
from ._events import Event
from ._types import Json, T

Started = TypeVar("Started", bound="_Started[Any]")


@dataclass
class Plan(Generic[T]):
    """What to send, and what to make of the result."""

    line: Json
    finish: Callable[[Any], T]
    intercept: Callable[[Json], bool] | None = None
    """Sees each line first, on the reader's thread, and says whether it has dealt with it."""
    is_cancelled: bool = False
    id: str | None = None
    """That of its latest request."""


class _Started(Generic[T]):
    def __init__(self, owner: object, connection: Connection, plan: Plan[T], put: Receiver) -> None:
        self._owner = owner  # whose process would end if it were collected
        self._connection = connection
        self._plan = plan

        def receive(line: Json) -> None:
            if not (plan.intercept and plan.intercept(line)):
                put(line)

        try:
            self._id = plan.id = connection.send(plan.line, receive)
        except BaseException:
            plan.is_cancelled = True
            raise

    def __enter__(self: Started) -> Started:
        return self

    def __exit__(self, *_: object) -> None:
        self.cancel()

    def cancel(self) -> None:
        """Stops it, with all its processes. Its result then says so, unless it had ended already."""
        self._plan.is_cancelled = True
        self._connection.send({"id": self._id, "type": "cancel"})


class Request(_Started[T]):
    """A call or a run that has started. Iterate over it for its events, which are kept until they are read. Leaving
    a `with` block of it cancels it, unless it has ended."""

    def __init__(self, owner: object, connection: Connection, plan: Plan[T]) -> None:
        self._lines: queue.SimpleQueue[Json] = queue.SimpleQueue()
        super().__init__(owner, connection, plan, self._lines.put)

    def __iter__(self) -> Iterator[Event]:
        while not is_last(line := self._next()):
            yield line["event"]

    def result(self) -> T:
        """Waits for the end, and drops the unread events."""
        while not is_last(line := self._next()):
            pass
        return self._plan.finish(line["value"])

    def _next(self) -> Json:
        try:
            line = self._lines.get()
        except BaseException:  # such as a Ctrl-C
            self.cancel()
            raise
        if is_last(line):
            self._lines.put(line)  # for whoever asks next
        if line["type"] == "error":
            raise error_of(line)
        return line


class AsyncRequest(_Started[T]):
    """As `Request`, with `async for`. Cancelling a task that waits for it cancels it too."""

    def __init__(self, owner: object, connection: Connection, plan: Plan[T]) -> None:
        self._lines: asyncio.Queue[Json] = asyncio.Queue()
        super().__init__(owner, connection, plan, partial(_post, asyncio.get_running_loop(), self._lines.put_nowait))

    async def __aiter__(self) -> AsyncIterator[Event]:
        while not is_last(line := await self._next()):
            yield line["event"]

    async def result(self) -> T:
        """Waits for the end, and drops the unread events."""
        while not is_last(line := await self._next()):
            pass
        return self._plan.finish(line["value"])

    async def _next(self) -> Json:
        try:
            line = await self._lines.get()
        except asyncio.CancelledError:
            self.cancel()
            raise
        if is_last(line):
            self._lines.put_nowait(line)  # for whoever asks next
        if line["type"] == "error":
            raise error_of(line)
        return line


async def ask(connection: Connection, plan: Plan[T]) -> T:
    """For a request whose only line is its last. Thousands may be open, and this keeps fewer objects for each."""
    loop = asyncio.get_running_loop()
    ended: asyncio.Future[Json] = loop.create_future()
    id = connection.send(plan.line, partial(_post, loop, partial(_settle, ended)))
    try:
        line = await ended
    except asyncio.CancelledError:
        connection.send({"id": id, "type": "cancel"})
        raise
    if line["type"] == "error":
        raise error_of(line)
    return plan.finish(line["value"])


def _post(loop: asyncio.AbstractEventLoop, receiver: Receiver, line: Json) -> None:
    with contextlib.suppress(RuntimeError):  # the loop has been closed
        loop.call_soon_threadsafe(receiver, line)


def _settle(ended: asyncio.Future[Json], line: Json) -> None:
    if is_last(line) and not ended.cancelled():
        ended.set_result(line)
