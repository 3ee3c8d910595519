import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from support import Model, files_in

# A shell starts background jobs with Ctrl-C ignored, and the tests of Ctrl-C would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def cache(tmp_path_factory):
    """Compiled components, which all tests share."""
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def work(tmp_path, cache, monkeypatch):
    """An empty workspace, which is the current folder, and an empty home."""
    for name in ("work", "home", "state", "outside"):
        (tmp_path / name).mkdir()
    (tmp_path / "state/cache").symlink_to(cache)
    for name in list(os.environ):
        if name.endswith("_API_KEY") or name.startswith("XDG_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("TIDECELL_HOME", str(tmp_path / "state"))
    monkeypatch.chdir(tmp_path / "work")
    return tmp_path / "work"


@pytest.fixture
def script(work):
    """Gives the name of a model that plays these replies."""

    def write(*replies):
        file = work.parent / "model.jsonl"
        file.write_text("".join(json.dumps(reply) + "\n" for reply in replies))
        return f"script/{file}"

    return write


@pytest.fixture
def model():
    with Model() as server:
        yield server


@pytest.fixture(scope="session")
def built():
    """The TypeScript tests and the manual's examples, checked against the installed package's types and compiled."""
    project = Path(os.environ["NODE_PROJECT"])
    for name, text in files_in("reference/libraries.md").items():
        if name.endswith(".ts"):
            (project / name).write_text(text)
    subprocess.run([project / "node_modules/.bin/tsc", "--project", project], check=True)
    return project / "built"
