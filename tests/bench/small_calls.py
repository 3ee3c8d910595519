"""Small warm calls of the first-party tools, beside the MCP servers that do the same."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import count
from statistics import median

import peers
import samples
import web_api
from dialogue import McpClient, converse
from options import BenchError, Options
from report import Figure, at_most, time_against
from rig import Rig
from scratch import Command

ROWS = 1_000
FROM_OPENAPI = """
import json, sys
from fastmcp import FastMCP
with open(sys.argv[1]) as file:
    FastMCP.from_openapi(json.load(file)).run(show_banner=False)
"""

# It gives its seconds and its text.
Call = Callable[[], tuple[float, str]]


@contextmanager
def connect(rig: Rig, command: Command) -> Iterator[McpClient]:
    with converse(rig, command) as pipe:
        yield McpClient(pipe)


def in_turns(repeats: int, calls: Sequence[Call], answer: Callable[[str], object]) -> list[float]:
    """The median seconds of each, after as many turns more. Every text must hold the same answer."""
    turns = []
    for _ in range(2 * repeats):
        seconds, texts = zip(*(call() for call in calls), strict=True)
        first, *others = map(answer, texts)
        if not first or any(other != first for other in others):
            raise BenchError("the answers differ:\n" + "\n".join(text[:500] for text in texts))
        turns.append(seconds)
    return [median(column) for column in zip(*turns[repeats:], strict=True)]


def _compare(options: Options, job: str, ours: Call, theirs: Call, answer: Callable[[str], object]) -> Figure:
    our_time, their_time = in_turns(options.size(100), (ours, theirs), answer)
    return time_against(f"A small warm call: {job}", our_time, their_time, at_most(1))


def _documents(options: Options, rig: Rig, tidecell: McpClient) -> Iterator[Figure]:
    files = {
        "a PDF of one page": samples.write_pdf(rig.workspace / "small.pdf", 1),
        "a Word file of ten paragraphs": samples.write_docx(rig.workspace / "small.docx", 10),
    }
    with connect(rig, [peers.python_program("markitdown-mcp")]) as server:
        for kind, file in files.items():
            ours = partial(tidecell.call, "read", path=file.name)
            theirs = partial(server.call, "convert_to_markdown", uri=file.as_uri())
            yield _compare(options, f"`read` of {kind}, against `markitdown-mcp`", ours, theirs, samples.words)


def _jq(options: Options, rig: Rig, tidecell: McpClient) -> Figure:
    file = samples.write_json(rig.workspace / "small.json", ROWS)
    rig.env["JQ_PATH"] = str(peers.system_program("jq"))  # for its package node-jq
    with connect(rig, ["node", peers.jq_server()]) as server:
        ours = partial(tidecell.call, "jq_query", path=file.name, filter=samples.JQ_FILTER)
        theirs = partial(server.call, "query_json", filePath=str(file), query=samples.JQ_FILTER)
        job = f"`jq_query` of {ROWS:,} objects, against `json-mcp-server`, which runs `jq`"
        return _compare(options, job, ours, theirs, samples.totals)


def _database(options: Options, rig: Rig, tidecell: McpClient) -> Figure:
    file = samples.write_database(rig.workspace / "small.db", ROWS)
    with connect(rig, [peers.python_program("mcp-server-sqlite"), "--db-path", file]) as server:
        ours = partial(tidecell.call, "sqlite_query", path=file.name, sql=samples.SQL)
        theirs = partial(server.call, "read_query", query=samples.SQL)
        job = f"`sqlite_query` of {ROWS:,} rows of a database, against `mcp-server-sqlite`"
        return _compare(options, job, ours, theirs, samples.totals)


def _csv(options: Options, rig: Rig, tidecell: McpClient) -> Figure:
    path = "small/tides.csv"
    (rig.workspace / "small").mkdir()
    samples.write_csv(rig.workspace / path, ROWS)
    command: Command = [peers.python_program("mcp-server-motherduck"), "--db-path", ":memory:", "--read-write"]
    with connect(rig, command) as server:
        ours = partial(tidecell.call, "sqlite_query", path=path, sql=samples.SQL)
        theirs = partial(server.call, "execute_query", sql=samples.SQL.replace("from tides", f"from '{path}'"))
        job = f"`sqlite_query` of {ROWS:,} rows of CSV, against DuckDB's `mcp-server-motherduck`"
        return _compare(options, job, ours, theirs, samples.totals)


def _function(text: str) -> list[str]:
    """The words and numbers of a function, whether it is plain or quoted in JSON."""
    found = re.search(r"def gauge_.*?return total", text.replace("\\n", "\n"), re.DOTALL)
    return re.findall(r"\w+", found[0]) if found else []


def _symbol(options: Options, rig: Rig, tidecell: McpClient) -> Figure:
    folder = samples.write_sources(rig.workspace / "project", 1)
    index = rig.root / "index"
    with connect(rig, [peers.python_program("code-index-mcp"), "--indexer-path", index]) as server:
        server.call("set_project_path", path=str(folder))
        server.call("build_deep_index")
        ours = partial(tidecell.call, "ast_symbol", path="project/unit_0.py", name="gauge_30")
        theirs = partial(server.call, "get_symbol_body", file_path="unit_0.py", symbol_name="gauge_30")
        job = "`ast_symbol` in 20 kB of Python, against `code-index-mcp` with its index built"
        return _compare(options, job, ours, theirs, _function)


def _openapi(options: Options, rig: Rig, tidecell: McpClient, url: str) -> Figure:
    spec = rig.workspace / "openapi.json"
    spec.write_text(json.dumps(web_api.description(url)))
    with connect(rig, [peers.python_program("fastmcp").with_name("python"), "-c", FROM_OPENAPI, spec]) as server:
        ours = partial(tidecell.call, "openapi_call", spec=spec.name, operation="get_gauge0", parameters={"id": 7})
        theirs = partial(server.call, "get_gauge0", id=7)
        return _compare(options, "`openapi_call`, against FastMCP's `from_openapi`", ours, theirs, samples.words)


def _websearch(options: Options, rig: Rig, tidecell: McpClient) -> Figure:
    def search(client: McpClient, tool: str) -> Call:
        # A query that came before would be answered from the server's cache.
        queries = (f"tides {n}" for n in count())
        return lambda: client.call(tool, query=next(queries))

    with connect(rig, [peers.searxng_server()]) as server:
        ours, theirs = search(tidecell, "websearch_search"), search(server, "searxng_web_search")
        return _compare(options, "`websearch_search`, against `mcp-searxng`", ours, theirs, samples.words)


def measure(options: Options, rig: Rig) -> Iterator[Figure]:
    with web_api.serve() as url:
        rig.env |= {"SEARXNG_URL": url, "FASTMCP_CHECK_FOR_UPDATES": "off"}
        rig.run([rig.binary, "plugin", "grant", "openapi", f"net:GET@{url}"])
        rig.run([rig.binary, "plugin", "grant", "websearch", f"net:GET@{url}", "env:SEARXNG_URL"])
        with connect(rig, [rig.binary, "mcp", "--builtin"]) as tidecell:
            yield from _documents(options, rig, tidecell)
            yield _jq(options, rig, tidecell)
            yield _database(options, rig, tidecell)
            yield _csv(options, rig, tidecell)
            yield _symbol(options, rig, tidecell)
            yield _openapi(options, rig, tidecell, url)
            yield _websearch(options, rig, tidecell)
