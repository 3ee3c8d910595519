"""Every MCP server of the built-in index, installed by its name and called."""

import json
import re
import shutil
import subprocess
import threading
import tomllib
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from driver import Tidecell
from test_servers import PAGE, as_user, run

ENTRIES = tomllib.loads((Path(__file__).parents[2] / "plugins/index.toml").read_text())
INDEX = {name: entry for name, entry in ENTRIES.items() if not entry["source"].startswith("bundled:")}
HOST = "http://granted.invalid"
TABLE = "port,height\nBrest,3\nCork,4\n"
PROGRAM = "def high_water():\n    return 'noon'\n"

Check = Callable[[Tidecell], None]
CHECKS: dict[str, Check] = {}


def check(function: Check) -> Check:
    """Registers the check of the entry that the function is named after."""
    CHECKS[function.__name__.replace("_", "-")] = function
    return function


def call(tidecell: Tidecell, tool: str, **arguments: object) -> str:
    """The text of a call that must succeed, and be refused nothing."""
    done = run(tidecell, "call", tool, json.dumps(arguments))
    assert done.returncode == 0, done.stdout + done.stderr
    assert "denied:" not in done.stderr
    return done.stdout.strip()


def write(tidecell: Tidecell, name: str, text: str) -> Path:
    path = tidecell.workspace / name
    path.write_text(text)
    return path


@contextmanager
def serving(tidecell: Tidecell, media_type: str, body: str) -> Iterator[None]:
    """Sends the plugins' requests to a proxy that gives this answer for every URL."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send_response(404 if self.path.endswith("/robots.txt") else 200)
            self.send_header("content-type", media_type)
            self.end_headers()
            self.wfile.write(body.encode())

        def do_CONNECT(self) -> None:
            """Node.js tunnels plain HTTP too."""
            self.send_response(200)
            self.end_headers()
            self.close_connection = False

        def log_message(self, format: str, *args: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        tidecell.env |= dict.fromkeys(["HTTP_PROXY", "http_proxy", "HTTPS_PROXY", "https_proxy"], address)
        try:
            yield
        finally:
            server.shutdown()


@check
def calculator(tidecell: Tidecell) -> None:
    assert call(tidecell, "calculator_calculate", expression="6 * sqrt(49)") == "42.0"


@check
def code_index(tidecell: Tidecell) -> None:
    write(tidecell, "tides.py", PROGRAM)
    # The index lasts as long as the server, so the calls share one run.
    source = f"""
        await tools["code-index_set_project_path"]({{path: {json.dumps(str(tidecell.workspace))}}});
        await tools["code-index_build_deep_index"]({{}});
        return tools["code-index_get_symbol_body"]({{file_path: "tides.py", symbol_name: "high_water"}});
    """
    assert "return 'noon'" in call(tidecell, "code", source=source)


@check
def context7(tidecell: Tidecell) -> None:
    tidecell("plugin", "grant", "context7", f"net:{HOST}", "env:CONTEXT7_API_URL")
    tidecell.env["CONTEXT7_API_URL"] = HOST
    with serving(tidecell, "text/plain", "Call highWater()."):
        assert "highWater()" in call(tidecell, "context7_query-docs", libraryId="/sea/tides", query="high water")


@check
def duckdb(tidecell: Tidecell) -> None:
    write(tidecell, "tides.csv", TABLE)
    answer = call(tidecell, "duckdb_execute_query", sql="select sum(height) from 'tides.csv'")
    assert json.loads(answer)["rows"] == [[7]]


@check
def eslint(tidecell: Tidecell) -> None:
    write(tidecell, "eslint.config.mjs", 'export default [{rules: {"no-undef": "error"}}];')
    script = write(tidecell, "tides.js", "ebb();")
    assert "'ebb' is not defined" in call(tidecell, "eslint_lint-files", filePaths=[str(script)])


@check
def excel(tidecell: Tidecell) -> None:
    book, table = str(tidecell.workspace / "tides.xlsx"), str(write(tidecell, "tides.csv", TABLE))
    call(tidecell, "excel_create_workbook", path=book, sheets=["Tides"])
    call(tidecell, "excel_import_csv", path=book, csv_path=table, sheet="Tides")
    assert "Brest" in call(tidecell, "excel_read_range", path=book, sheet="Tides")


@check
def fetch(tidecell: Tidecell) -> None:
    tidecell("plugin", "grant", "fetch", f"net:{HOST}")
    with serving(tidecell, "text/html", PAGE):
        page = call(tidecell, "fetch_fetch", url=HOST)
    assert "High water is at" in page
    assert "<p>" not in page


@check
def filesystem(tidecell: Tidecell) -> None:
    write(tidecell, "notes", "high water")
    assert call(tidecell, "filesystem_read_text_file", path="notes") == "high water"


@check
def git(tidecell: Tidecell) -> None:
    subprocess.run(["git", "init", "--quiet"], cwd=tidecell.workspace, env=tidecell.env, check=True)
    write(tidecell, "notes", "high water")
    assert "notes" in call(tidecell, "git_git_status", repo_path=".")


@check
def markitdown(tidecell: Tidecell) -> None:
    page = write(tidecell, "tides.html", PAGE)
    assert "High water is at **noon**" in call(tidecell, "markitdown_convert_to_markdown", uri=page.as_uri())


@check
def memory(tidecell: Tidecell) -> None:
    entity = {"name": "Brest", "entityType": "port", "observations": ["high water at noon"]}
    call(tidecell, "memory_create_entities", entities=[entity])
    assert "high water at noon" in call(tidecell, "memory_search_nodes", query="Brest")


@check
def repomix(tidecell: Tidecell) -> None:
    write(tidecell, "tides.py", PROGRAM)
    source = f"""
        const {{outputId}} = await tools.repomix_pack_codebase({{directory: {json.dumps(str(tidecell.workspace))}}});
        return tools.repomix_grep_repomix_output({{outputId, pattern: "def high"}});
    """
    assert "def high_water" in call(tidecell, "code", source=source)


@check
def thinking(tidecell: Tidecell) -> None:
    step = {"thought": "The moon is full.", "thoughtNumber": 1, "totalThoughts": 2, "nextThoughtNeeded": True}
    assert json.loads(call(tidecell, "thinking_sequentialthinking", **step))["thoughtHistoryLength"] == 1


@check
def time(tidecell: Tidecell) -> None:
    answer = call(tidecell, "time_convert_time", source_timezone="UTC", time="12:00", target_timezone="Asia/Tokyo")
    assert "T21:00:00+09:00" in answer


@check
def word(tidecell: Tidecell) -> None:
    call(tidecell, "word_create_document", filename="tides.docx")
    call(tidecell, "word_add_paragraph", filename="tides.docx", text="High water")
    with zipfile.ZipFile(tidecell.workspace / "tides.docx") as document:
        assert b"High water" in document.read("word/document.xml")


def test_every_entry_is_pinned_and_has_a_check() -> None:
    assert CHECKS.keys() == INDEX.keys()
    for entry in INDEX.values():
        assert re.fullmatch(r"npm:.+@\d+\.\d+\.\d+|pypi:.+==\d[\w.]*", entry["source"])


@pytest.mark.parametrize("name", INDEX)
def test_entry_installs_and_works(bare: Tidecell, name: str) -> None:
    as_user(bare)
    bare("plugin", "install", name, "--yes")
    CHECKS[name](bare)
    shutil.rmtree(bare.home / "plugins")  # Together the packages take gigabytes.
