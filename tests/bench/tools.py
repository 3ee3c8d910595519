"""The first-party tools beside the programs and the MCP servers that do the same."""

from collections.abc import Iterator

import large_jobs
import peers
import small_calls
import snapshots
from options import Options
from report import Figure
from rig import Rig

PLUGINS = ("ast", "jq", "openapi", "sqlite", "websearch")


def measure(options: Options) -> Iterator[Figure]:
    """The inputs are generated from a seed, the two sides take turns, and both must give the same answer. A large job
    is a whole `tidecell call` against a whole native command, with files and compiled code in their caches; the median
    of seven runs. `read` converts the whole PDF, which is plain paragraphs, and prints its first 30 kB; its first and
    last words are checked. Nine in ten source files match. A small warm call is a Python client's round trip, to
    `tidecell mcp` with its audit log or to an unconfined server; the median of 100, after as many more. Tidecell keeps
    nothing between calls, so it parses the source file and the API's description of 20 operations each time. The API
    and SearXNG are a mock on loopback, and no search is repeated. The TypeScript plugin makes a zod schema and an
    Octokit client as it loads, and its tool parses and validates five lines of YAML. It is timed as a small call is.
    If TIDECELL_BEFORE names a binary from before the snapshots, which parses the plugin for each call, that is
    compared too, over 30 calls."""
    # What is missing is reported before the plugins take their time to compile.
    for name in ("jq", "pdftotext", "sqlite3"):
        peers.system_program(name)
    for name in peers.PYTHON_PEERS:
        peers.python_program(name)
    before = snapshots.earlier_binary()

    with Rig(options) as rig:
        rig.env["PATH"] = peers.path_with_node()
        for name in PLUGINS:
            rig.run([rig.binary, "plugin", "install", name, "--yes"])
        yield from large_jobs.measure(options, rig)
        yield from small_calls.measure(options, rig)
        yield from snapshots.measure(options, rig, before)
