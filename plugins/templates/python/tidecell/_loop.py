"""An event loop for a guest, which has neither sockets nor threads."""

# The build generates `wit_world`.
# mypy: disable-error-code="import-not-found"

import asyncio
import math
import time
from collections.abc import Callable
from typing import Any

from wit_world.imports import http as host

# The exchanges that tasks are waiting for.
_waiting: dict[Any, asyncio.Future[Any]] = {}


def milliseconds(seconds: float | None) -> int | None:
    """A wait as the host takes it. It is rounded up, or the loop would spin just before each timer."""
    return None if seconds is None else math.ceil(min(max(seconds, 0) * 1000, 2**32 - 1))


async def next_update(exchange: Any, timeout: float | None) -> Any:
    """As `exchange.next`, but other tasks run meanwhile."""
    _waiting[exchange] = future = asyncio.get_running_loop().create_future()
    try:
        async with asyncio.timeout(timeout):
            return await future
    except TimeoutError:
        return None
    finally:
        _waiting.pop(exchange, None)


def forget(exchange: Any) -> None:
    """Must come before an exchange is dropped, as a task may still be waiting for it."""
    future = _waiting.pop(exchange, None)
    if future and not future.done():
        future.set_result(host.Update_Failed("the response was closed"))


class _Selector:
    def select(self, timeout: float | None) -> list[object]:
        exchanges = [exchange for exchange, future in _waiting.items() if not future.done()]
        if exchanges:
            host.wait(exchanges, milliseconds(timeout))
        elif timeout is None:
            raise RuntimeError("every task is waiting for another, so the call would never end")
        elif timeout > 0:
            time.sleep(timeout)
        for exchange in exchanges:
            if (update := exchange.next(0)) is not None:
                _waiting[exchange].set_result(update)
        return []


class _Loop(asyncio.BaseEventLoop):
    _selector = _Selector()

    def _process_events(self, events: object) -> None:
        pass

    def _write_to_self(self) -> None:
        pass

    def run_in_executor(self, executor: Any, func: Callable[..., Any], *args: Any) -> Any:  # type: ignore[override,unused-ignore]
        """Runs the function at once, which keeps `asyncio.to_thread` working."""
        future = self.create_future()
        try:
            future.set_result(func(*args))
        except Exception as error:
            future.set_exception(error)
        return future


def install() -> None:
    events: Any = asyncio.events
    events._get_event_loop_policy()._loop_factory = _Loop
    # componentize-py marks its own loop as running, though that one serves only async exports.
    events._set_running_loop(None)
    events.set_event_loop(None)
