"""Runs the tests of the TypeScript library, which are in node/."""

import os

from support import ROOT, run


def test_the_typescript_library(built, work):
    env = os.environ | {"PROBE": str(ROOT / "tests/guests/dist/probe.wasm")}
    said = run(os.environ["SYSTEM_NODE"], "--expose-gc", "--test-reporter=tap", built / "library.test.js", env=env)
    assert "# fail 0" in said
    assert "# pass 0" not in said
