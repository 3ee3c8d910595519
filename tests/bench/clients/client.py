"""Times calls through the Python library: client.py blocking|async BINARY CALLS SLEEPERS."""

import asyncio
import json
import subprocess
import sys
from collections.abc import Awaitable, Callable
from statistics import median
from time import perf_counter
from typing import Any

import tidecell

ROUNDS = 5
ECHO = {"text": "hello"}
STYLE, BINARY, CALLS, SLEEPERS = sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4])
Calls = Callable[[str, dict[str, Any], int], Awaitable[list[str]]]


async def timed(work: Awaitable[list[str]], count: int, expected: str | None = "hello") -> float:
    started = perf_counter()
    texts = await work
    seconds = perf_counter() - started
    assert len(texts) == count and (expected is None or set(texts) == {expected})
    return seconds


async def measure(calls: Calls) -> dict[str, float]:
    command = [BINARY, "call", "--batch", "-", "--json"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:

        async def through_batch() -> list[str]:
            assert child.stdin and child.stdout
            child.stdin.write(json.dumps({"tool": "probe_echo", "arguments": ECHO}).encode() + b"\n")
            child.stdin.flush()
            while (event := json.loads(child.stdout.readline()))["type"] != "call.finished":
                pass
            return [event["content"][0]["text"]]

        batch, library = list[float](), list[float]()
        for _ in range(ROUNDS):
            batch += [await timed(through_batch(), 1) for _ in range(CALLS // 10)]
            library += [await timed(calls("probe_echo", ECHO, 1), 1) for _ in range(CALLS // 10)]
    return {
        "batch": median(batch),
        "library": median(library),
        "together": median([await timed(calls("probe_echo", ECHO, CALLS), CALLS) / CALLS for _ in range(ROUNDS)]),
        "sleeping": await timed(calls("probe_sleep", {"ms": 3_000}, SLEEPERS), SLEEPERS, None),
    }


async def blocking() -> dict[str, float]:
    async def calls(tool: str, arguments: dict[str, Any], count: int) -> list[str]:
        if count == 1:
            return [tools.call(tool, arguments).text]
        return [call.result().text for call in [tools.start(tool, arguments) for _ in range(count)]]

    with tidecell.Toolbox(binary=BINARY) as tools:
        return await measure(calls)


async def awaiting() -> dict[str, float]:
    async def calls(tool: str, arguments: dict[str, Any], count: int) -> list[str]:
        if count == 1:
            return [(await tools.call(tool, arguments)).text]
        return [result.text for result in await asyncio.gather(*(tools.call(tool, arguments) for _ in range(count)))]

    async with tidecell.AsyncToolbox(binary=BINARY) as tools:
        return await measure(calls)


print(json.dumps(asyncio.run(blocking() if STYLE == "blocking" else awaiting())))
