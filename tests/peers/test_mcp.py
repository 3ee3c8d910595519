"""The official Python client against `tidecell mcp`, on both transports and in both eras of the protocol."""

import asyncio
import base64
import json
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager

import httpx2
import pytest
from mcp import Client, MCPError, StdioServerParameters
from mcp.client.oauth import BearerAuth
from mcp.types import CallToolResult, ImageContent, TextContent

from driver import PATIENCE, PROBE, SLOW, SLOW_OUTPUT, TOKEN, Tidecell, wait_until

pytestmark = pytest.mark.anyio
type Connect = Callable[..., AbstractAsyncContextManager[Client]]


@pytest.fixture
def anyio_backend() -> str:
    return "asyncio"


@pytest.fixture(params=["stdio-legacy", "stdio-auto", "http-legacy", "http-auto"])
def link(request: pytest.FixtureRequest) -> str:
    """`legacy` opens with the initialize handshake, and `auto` with server/discover."""
    return str(request.param)


@pytest.fixture
def connect(link: str, tidecell: Tidecell) -> Connect:
    transport, mode = link.split("-")

    @asynccontextmanager
    async def connect(*args: str) -> AsyncIterator[Client]:
        async with asyncio.timeout(PATIENCE):
            if transport == "stdio":
                server = StdioServerParameters(
                    command=tidecell.binary, args=["mcp", *args], env=tidecell.env, cwd=tidecell.workspace
                )
                async with Client(server, mode=mode) as client:
                    yield client
            else:
                with tidecell.serve_http(*args) as url:
                    async with Client(url, mode=mode, auth=BearerAuth(TOKEN)) as client:
                        yield client

    return connect


def text(result: CallToolResult) -> str:
    return "".join(block.text for block in result.content if isinstance(block, TextContent))


async def names(client: Client) -> set[str]:
    return {tool.name for tool in (await client.list_tools()).tools}


async def test_tools_have_schemas_and_hints(connect: Connect) -> None:
    async with connect() as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
    echo, sleep = tools["probe_echo"], tools["probe_sleep"]
    assert (echo.description, echo.input_schema["required"]) == ("Returns its text.", ["text"])
    assert [tool.annotations and tool.annotations.read_only_hint for tool in (echo, sleep)] == [True, False]


async def test_text_json_and_images(connect: Connect) -> None:
    value = {"exact": 2**53 + 1, "list": [True, None]}
    async with connect() as client:
        echoed = await client.call_tool("probe_echo", {"text": "žluťoučký\n🐎"})
        structured = await client.call_tool("probe_json", {"text": json.dumps(value)})
        array = await client.call_tool("probe_json", {"text": "[1, 2]"})
        [picture] = (await client.call_tool("probe_picture")).content
    assert (echoed.is_error, text(echoed)) == (False, "žluťoučký\n🐎")
    assert structured.structured_content == json.loads(text(structured)) == value
    assert json.loads(text(array)) == [1, 2]
    assert isinstance(picture, ImageContent)
    assert (picture.mime_type, base64.b64decode(picture.data)[:4]) == ("image/png", b"\x89PNG")


async def test_failures_leave_the_server_running(connect: Connect) -> None:
    async with connect() as client:
        for tool, arguments, cause in [
            ("probe_fail", {"text": "out of luck"}, "out of luck"),
            ("probe_panic", {"text": "out of bounds"}, "out of bounds"),
            ("probe_sleep", {"ms": "soon"}, "ms"),
            ("probe_run", {"text": "true"}, "process"),
        ]:
            result = await client.call_tool(tool, arguments)
            assert result.is_error
            assert cause in text(result)
        with pytest.raises(MCPError, match="probe_missing"):
            await client.call_tool("probe_missing")
        assert text(await client.call_tool("probe_echo", {"text": "alive"})) == "alive"


async def test_progress_arrives_and_stdout_stays_out_of_the_protocol(connect: Connect) -> None:
    # The guest prints this. On the protocol's stream it would answer the call in flight.
    forged = "\n".join(json.dumps({"jsonrpc": "2.0", "id": id, "result": {"content": []}}) for id in range(4))
    reports: asyncio.Queue[str | None] = asyncio.Queue()

    async def on_progress(progress: float, total: float | None, message: str | None) -> None:
        reports.put_nowait(message)

    async with connect() as client:
        assert forged in text(await client.call_tool("probe_chatter", {"text": forged}))
        await client.call_tool("probe_chatter", {"text": "halfway"}, progress_callback=on_progress)
        assert await reports.get() == "halfway"


async def test_built_in_tools_only_on_request(connect: Connect) -> None:
    async with connect() as client:
        assert {name.split("_")[0] for name in await names(client)} == {"probe"}
        with pytest.raises(MCPError, match="shell"):
            await client.call_tool("shell", {"command": "true"})
    async with connect("--builtin") as client:
        assert await names(client) >= {"shell", "read", "write", "edit", "search", "probe_echo"}


async def test_calls_run_concurrently(connect: Connect, tidecell: Tidecell) -> None:
    async with connect("--builtin") as client:
        slow = asyncio.create_task(client.call_tool(SLOW.tool, SLOW.arguments))
        sent = [str(number) for number in range(50)]
        echoed = await asyncio.gather(*(client.call_tool("probe_echo", {"text": each}) for each in sent))
        assert list(map(text, echoed)) == sent
        assert not slow.done()
        tidecell.open_gate()
        assert SLOW_OUTPUT in text(await slow)


async def test_cancelling_stops_the_command(connect: Connect, tidecell: Tidecell, link: str) -> None:
    if link == "http-legacy":
        pytest.skip("this client cancels by request id, which identifies no call on a server without sessions")
    fifo = tidecell.workspace / "fifo"
    async with connect("--builtin") as client:
        command = f"mkfifo fifo; sleep {PATIENCE + 10} > fifo"
        call = asyncio.create_task(client.call_tool("shell", {"command": command, "timeout": 2 * PATIENCE}))
        await asyncio.to_thread(wait_until, fifo.exists, "the command to start")
        with await asyncio.to_thread(fifo.open) as pipe:
            call.cancel()
            # The pipe ends when its writer has died.
            assert await asyncio.to_thread(pipe.read) == ""
        assert text(await client.call_tool("probe_echo", {"text": "alive"})) == "alive"


async def test_the_list_follows_installs(connect: Connect, tidecell: Tidecell) -> None:
    async with connect() as client:
        assert "second_echo" not in await names(client)
        tidecell("plugin", "install", PROBE, "--name", "second", "--yes")
        assert "second_echo" in await names(client)
        assert text(await client.call_tool("second_echo", {"text": "new"})) == "new"
        tidecell("plugin", "remove", "second")
        assert "second_echo" not in await names(client)


@pytest.mark.parametrize("link", ["stdio-auto", "http-auto"])
async def test_a_listener_hears_of_an_install(connect: Connect, tidecell: Tidecell) -> None:
    async with connect() as client, client.listen(tools_list_changed=True) as changes:
        await asyncio.to_thread(tidecell, "plugin", "install", PROBE, "--name", "second", "--yes")
        await anext(aiter(changes))
        assert "second_echo" in await names(client)


def test_http_needs_the_token_and_a_local_origin(tidecell: Tidecell) -> None:
    bearer = {"authorization": f"Bearer {TOKEN}"}
    attempts = [{}, {"authorization": "Bearer wrong"}, {**bearer, "origin": "https://example.com"}, bearer]
    accept = {"accept": "application/json, text/event-stream"}
    ping = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
    with tidecell.serve_http() as url, httpx2.Client(headers=accept, timeout=PATIENCE, trust_env=False) as http:
        assert [http.post(url, json=ping, headers=each).status_code for each in attempts] == [401, 401, 403, 200]
