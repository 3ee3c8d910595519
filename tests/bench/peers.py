"""Finds the harnesses, programs and MCP servers that are measured, and installs those that are missing."""

import json
import os
import re
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

from options import BenchError, require

CODEX_VERSION = "0.177.3"
PI_VERSION = "1.10.0"
SERVERS_VERSION = "2026.8.31"
JQ_SERVER_VERSION = "1.1.0"
SEARXNG_VERSION = "2.4.0"
# Each has an environment of its own, as they need different versions of `mcp`.
PYTHON_PEERS = {
    "ast-grep": ["ast-grep-cli==0.51.3"],
    "code-index-mcp": ["code-index-mcp==2.17.1"],
    "fastmcp": ["fastmcp==4.2.12"],
    "markitdown-mcp": ["markitdown-mcp==0.0.1a8"],
    "mcp-server-motherduck": ["mcp-server-motherduck==1.1.0"],
    # It sets no upper bound, and does not start with version 2.
    "mcp-server-sqlite": ["mcp-server-sqlite==2025.4.25", "mcp<2"],
}
PLUGIN_PACKAGES = {"@octokit/rest": "22.0.1", "esbuild": "0.28.2", "yaml": "2.9.1", "zod": "4.6.7"}
SYSTEM_PACKAGES = {"jq": "jq", "pdftotext": "poppler-utils", "sqlite3": "sqlite3", "uv": "uv"}
NODE_VERSION = (22, 19)  # the oldest that pi runs on


def _folder() -> Path:
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("TIDECELL_TOOLS") or user_cache / "tidecell-tools").absolute()


def node_version(path: str) -> tuple[int, ...]:
    """The version of the Node.js on this PATH, or () if there is none."""
    node = shutil.which("node", path=path)
    version = subprocess.check_output([node, "--version"], text=True) if node else ""
    return tuple(map(int, re.findall(r"\d+", version)))


@cache
def path_with_node() -> str:
    """A value for PATH that leads with a Node.js that is recent enough."""
    own = _folder() / "node22/bin/node"
    if not own.exists():
        if node_version(os.environ["PATH"]) >= NODE_VERSION:
            return os.environ["PATH"]
        oldest = ".".join(map(str, NODE_VERSION))
        require(shutil.which("micromamba"), f"install Node.js {oldest} or later, or micromamba to fetch it")
        create = [
            "micromamba",
            "create",
            "-qy",
            "-p",
            str(own.parents[1]),
            "-c",
            "conda-forge",
            f"nodejs>={oldest}",
        ]
        subprocess.run(create, stdout=sys.stderr, check=True)
    return f"{own.parent}{os.pathsep}{os.environ['PATH']}"


def _install(package: str, version: str, *flags: str, within: str = ".") -> Path:
    prefix = _folder() / within
    modules = prefix / "node_modules"
    manifest = modules / package / "package.json"
    if not manifest.exists() or json.loads(manifest.read_text())["version"] != version:
        prefix.mkdir(parents=True, exist_ok=True)
        install = ["npm", "install", "--save-exact", *flags, "--prefix", str(prefix), f"{package}@{version}"]
        subprocess.run(install, env={**os.environ, "PATH": path_with_node()}, stdout=sys.stderr, check=True)
    return modules


def pi() -> Path:
    return _install("@earendil-works/pi-coding-agent", PI_VERSION) / ".bin/pi"


def mcp_server(name: str) -> Path:
    """The script of one of the protocol's reference servers."""
    package = f"@modelcontextprotocol/server-{name}"
    return _install(package, SERVERS_VERSION) / package / "dist/index.js"


def codex() -> Path:
    """The native binary, so that the memory of its Node.js launcher is not held against it."""
    for binary in _install("@openai/codex", CODEX_VERSION).glob("@openai/codex-linux-*/vendor/*/bin/codex"):
        return binary
    raise BenchError("npm installed no Codex binary for this system")


def jq_server() -> Path:
    """It is to run the system's `jq`, so the script that would download another is left out."""
    modules = _install("@berrydev-ai/json-mcp-server", JQ_SERVER_VERSION, "--ignore-scripts", within="bench/jq")
    return modules / "@berrydev-ai/json-mcp-server/index.js"


def searxng_server() -> Path:
    return _install("mcp-searxng", SEARXNG_VERSION) / ".bin/mcp-searxng"


def system_program(name: str) -> Path:
    found = shutil.which(name)
    if found is None:
        raise BenchError(f"`{name}` is not on PATH; install {SYSTEM_PACKAGES[name]}")
    return Path(found)


def python_program(name: str) -> Path:
    """One of PYTHON_PEERS. The `python` beside it can import its package."""
    environment = _folder() / "bench" / name
    # Written last, so that an install that was cut short is done again.
    installed = environment / "installed.txt"
    requirements = PYTHON_PEERS[name]
    if not installed.exists() or installed.read_text().split() != requirements:
        uv = system_program("uv")
        subprocess.run([uv, "venv", "-q", "--clear", "--python", sys.executable, environment], check=True)
        subprocess.run([uv, "pip", "install", "-q", "--python", environment, *requirements], check=True)
        installed.write_text("\n".join(requirements))
    return environment / "bin" / name
