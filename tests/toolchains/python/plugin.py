"""The scenario that every language shares, and then the tools that python_checks.py calls."""

# The build installs the dependencies, so a checkout has none.
# mypy: disable-error-code="import-not-found, import-untyped"

import asyncio
import logging
import mimetypes
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Literal
from urllib.request import Request, urlopen
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import httpx
import openpyxl
import requests
from packaging.version import Version
from tidecell import Plugin, data_dir, lock

Client = Literal["urllib", "requests", "httpx", "httpx-async"]

plugin = Plugin(name="scenario", version="0.1.0", description="Asks an API for its version.", state=True)


@plugin.tool()
def ask(url: str) -> dict[str, int]:
    """Gives the API's major version, and how often it has been asked."""
    logging.info("asking")
    response = requests.get(url, headers={"Authorization": f"Bearer {os.environ['TOKEN']}"})
    response.raise_for_status()
    major = Version(response.json()["version"]).major

    file = data_dir() / "count"
    count = int(file.read_text()) + 1 if file.exists() else 1
    file.write_text(str(count))
    return {"major": major, "count": count}


@plugin.tool()
def fail() -> None:
    """Always fails."""
    raise RuntimeError("it failed")  # the line that fails


@contextmanager
def lines_of(client: Client, url: str, timeout: float | None = None) -> Iterator[Iterator[str]]:
    """A response's lines as they come. Leaving the block closes the response."""
    if client == "urllib":
        with urlopen(url, timeout=timeout) as response:
            yield (line.decode().strip() for line in response)
    elif client == "requests":
        with requests.get(url, stream=True, timeout=timeout) as response:
            yield (line.decode() for line in response.iter_lines())
    elif client == "httpx":
        with httpx.stream("GET", url, timeout=timeout) as response:
            yield response.iter_lines()
    else:
        with asyncio.Runner() as runner:
            session = httpx.AsyncClient(timeout=timeout)
            response = runner.run(session.send(session.build_request("GET", url), stream=True))
            lines = response.aiter_lines()

            async def next_line() -> str | None:
                return await anext(lines, None)

            try:
                yield iter(lambda: runner.run(next_line()), None)
            finally:
                runner.run(response.aclose())


def get(url: str) -> str:
    with urlopen(url) as response:
        return response.read().decode()


@plugin.tool()
def whole(client: Client, method: str, url: str, body: str = "") -> tuple[int, str]:
    """Gives a response's status and text."""
    if client == "urllib":
        with urlopen(Request(url, body.encode() or None, method=method)) as response:
            return response.status, response.read().decode()
    if client == "requests":
        response = requests.request(method, url, data=body)
    elif client == "httpx":
        response = httpx.request(method, url, content=body, timeout=None)
    else:
        response = asyncio.run(httpx.AsyncClient(timeout=None).request(method, url, content=body))
    return response.status_code, response.text


@plugin.tool()
def stream(client: Client, url: str) -> list[str]:
    """Reads a line, tells the server so, and reads the rest."""
    with lines_of(client, f"{url}/pieces/{client}") as lines:
        first = next(lines)
        get(f"{url}/tell/{client}")
        return [first, *lines]


@plugin.tool()
def abort(client: Client, url: str) -> str:
    """Closes a response early, and asks whether the server has noticed."""
    with lines_of(client, f"{url}/stalled/{client}") as lines:
        next(lines)
    return get(f"{url}/await/{client}-closed")


@plugin.tool()
def failure(client: Client, url: str, timeout: float | None = None) -> str:
    """Names the exception that reading a response raises."""
    try:
        with lines_of(client, url, timeout) as lines:
            return f"none, but {list(lines)}"
    except Exception as error:
        return type(error).__name__


@plugin.tool()
async def gather(url: str) -> list[str]:
    """Makes five requests at once."""
    async with httpx.AsyncClient(timeout=None) as client:
        responses = await asyncio.gather(*(client.get(f"{url}/together/{number}") for number in range(5)))
    return [response.text for response in responses]


@plugin.tool()
async def cancel(url: str) -> str:
    """Cancels a request that has no answer yet, and asks whether the server has noticed."""
    async with httpx.AsyncClient(timeout=None) as client:
        task = asyncio.create_task(client.get(f"{url}/silent/task"))
        await client.get(f"{url}/await/task-open")
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task
        return (await client.get(f"{url}/await/task-closed")).text


@plugin.tool(effect="reads")
def scratch() -> dict[str, object]:
    """Saves a workbook in a temporary folder, and reads it back."""
    with tempfile.TemporaryDirectory() as folder:
        file, book = Path(folder, "book.xlsx"), openpyxl.Workbook()
        book.active["A1"] = "tide"
        book.save(file)
        cell = openpyxl.load_workbook(file).active["A1"].value
    with tempfile.TemporaryFile() as unnamed:
        unnamed.write(b"cell")
        unnamed.seek(0)
        text = unnamed.read().decode()
    is_inside = file.is_relative_to(os.environ["TMPDIR"])
    return {"name": file.parent.name, "found": [cell, text, is_inside, file.parent.exists()]}


@plugin.tool(effect="reads")
def offsets(zone: str) -> list[str]:
    """Gives a time zone's offsets in winter and in summer."""
    return [datetime(2024, month, 1, tzinfo=ZoneInfo(zone)).strftime("%z") for month in (1, 7)]


@plugin.tool()
def fail_later(url: str) -> None:
    """Fails after using what would look into the system's folders."""
    scratch()
    offsets("Europe/Paris")
    with suppress(ZoneInfoNotFoundError):
        offsets("Nowhere/Town")
    mimetypes.init()
    # A traceback quotes the files of the project, of a dependency and of Python itself.
    try:
        requests.get(url).json()
    except ValueError:
        logging.exception("not JSON")
    httpx.get(url, timeout=None)
    raise RuntimeError("unrelated")


@plugin.tool()
def locked(path: str, shared: bool, url: str) -> str:
    """Reads a file under a lock, which it holds until the server lets it go on."""
    get(f"{url}/tell/locking")
    with lock(path, shared=shared):
        text = Path(path).read_text()
        get(f"{url}/tell/locked")
        get(f"{url}/await/unlock")
    get(f"{url}/tell/unlocked")
    get(f"{url}/await/return")
    return text
