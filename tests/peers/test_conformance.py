"""The official MCP conformance suite against `tidecell mcp --http`."""

import json
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest

from driver import PATIENCE, TOKEN, Tidecell

HERE = Path(__file__).parent

SERVED = [
    "server-initialize",
    "ping",
    "tools-list",
    "tools-call-simple-text",
    "tools-call-image",
    "tools-call-audio",
    "tools-call-embedded-resource",
    "tools-call-mixed-content",
    "tools-call-error",
    "tools-call-with-progress",
    "json-schema-2020-12",
    "dns-rebinding-protection",
]
NOT_SERVED = {
    "Tidecell serves only tools, and declares no resources": [
        "resources-list",
        "resources-read-text",
        "resources-read-binary",
        "resources-templates-read",
        "resources-subscribe",
        "resources-unsubscribe",
    ],
    "Tidecell declares no prompts, and so has no arguments to complete": [
        "prompts-list",
        "prompts-get-simple",
        "prompts-get-with-args",
        "prompts-get-embedded-resource",
        "prompts-get-with-image",
        "completion-complete",
    ],
    "Tidecell declares no logging: a plugin reports through progress": ["logging-set-level", "tools-call-with-logging"],
    "the plugin contract has no way to ask the client's model or user": [
        "tools-call-sampling",
        "tools-call-elicitation",
        "elicitation-sep1034-defaults",
        "elicitation-sep1330-enums",
    ],
    "these need a session id, and the server is stateless": ["server-sse-polling", "server-sse-multiple-streams"],
}
SKIPPED = [
    pytest.param(name, marks=pytest.mark.skip(reason=reason)) for reason, names in NOT_SERVED.items() for name in names
]


@pytest.fixture(scope="module")
def url(binary: Path, compile_cache: Path, tmp_path_factory: pytest.TempPathFactory) -> Iterator[str]:
    folder = tmp_path_factory.mktemp("conformance")
    plugin = folder / "fixtures.wasm"
    build = ["componentize", "fixtures", "--python-path", "conformance", "--output", str(plugin)]
    subprocess.run(["componentize-py", "--wit-path", "../../wit", "--world", "plugin", *build], cwd=HERE, check=True)
    tidecell = Tidecell(binary, folder, compile_cache)
    # A tool's name starts with its plugin's, and the suite's names start in two ways.
    for name in ("test", "json"):
        tidecell("plugin", "install", plugin, "--name", name, "--yes")
    with tidecell.serve_http() as url:
        yield url


def test_every_scenario_is_accounted_for() -> None:
    listed = subprocess.check_output(["conformance", "list", "--server"], text=True)
    known = SERVED + [name for names in NOT_SERVED.values() for name in names]
    assert sorted(re.findall(r"^ +- (\S+)", listed, re.MULTILINE)) == sorted(known)


@pytest.mark.parametrize("scenario", [*SERVED, *SKIPPED])
def test_scenario(url: str, scenario: str, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("NODE_OPTIONS", f"--import={(HERE / 'conformance/authorize.mjs').as_uri()}")
    monkeypatch.setenv("TIDECELL_MCP_TOKEN", TOKEN)
    command = ["conformance", "server", "--url", url, "--scenario", scenario, "--output-dir", str(tmp_path)]
    subprocess.run(command, timeout=PATIENCE, check=True)
    [report] = tmp_path.rglob("checks.json")
    assert {check["status"] for check in json.loads(report.read_bytes())} - {"INFO"} == {"SUCCESS"}
