"""A real server and model. SmolLM2-135M can do no real task, but it can call a tool. llama.sh installs both."""

import json
import os
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import httpx2
import pytest

from driver import PATIENCE, PROVIDERS, Tidecell, free_port, running, wait_until

# A model this small has to be told the call, which llama.cpp then parses and streams as any other.
PROMPT = 'Repeat exactly:\n<tool_call>\n{"name": "read", "arguments": {"path": "note.txt"}}\n</tool_call>'
NOTE = "The tide turns at noon."


@pytest.fixture
def url(tmp_path: Path) -> Iterator[str]:
    """A fresh server, so that its cache is cold."""
    port = free_port()
    command = [os.environ["LLAMA_SERVER"], "--model", os.environ["LLAMA_MODEL"]]
    command += ["--jinja", "--chat-template-file", str(Path(__file__).parent / "llama/tools.jinja")]
    command += f"--host 127.0.0.1 --port {port} --offline --no-webui --log-verbosity 1".split()
    command += ["--ctx-size", "4096", "--parallel", "1", "--threads", "1", "--temp", "0"]
    with running(command, tmp_path) as server:

        def is_ready() -> bool:
            assert server.poll() is None, "llama-server exited"
            try:
                return httpx2.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success
            except httpx2.TransportError:
                return False

        wait_until(is_ready, "llama-server")
        yield f"http://127.0.0.1:{port}/v1"


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_real_tool_call_and_a_warm_cache(bare: Tidecell, url: str, provider: str) -> None:
    (bare.workspace / "note.txt").write_text(NOTE)
    (bare.home / "config.toml").write_text(f'[models."{provider}/smol"]\nmax_output = 48\n')
    # The model may call anything, and never stop.
    limits = ["--read-only", "--max-turns", "3"]
    command = [bare.binary, "run", "--json", "--model", f"{provider}/smol", "--base-url", url, *limits, PROMPT]
    with running(command, bare.workspace, bare.env) as run:
        events = [json.loads(line) for line in run.communicate(timeout=PATIENCE)[0].splitlines()]

    print()
    for event in events:
        if event["type"] in ("turn.finished", "call.started", "call.finished", "error"):
            print(json.dumps({key: value for key, value in event.items() if key not in ("seq", "time")}))

    finished = [event for event in events if event["type"] == "call.finished"]
    assert any(event["status"] == "ok" and NOTE in json.dumps(event["content"]) for event in finished)
    assert "turn.aborted" not in {event["type"] for event in events}
    usages = [event["usage"] for event in events if event["type"] == "turn.finished"]
    assert len(usages) >= 2
    assert usages[0]["cached"] == 0
    for before, after in pairwise(usages):
        assert 0 < before["input"] <= after["cached"] < after["input"]
