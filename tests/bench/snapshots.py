"""What a call of a TypeScript plugin pays for the packages that it imports."""

import json
import os
import shutil
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import peers
from options import BenchError, Options
from report import Figure, at_most, time_against
from rig import Rig
from small_calls import connect, in_turns

PLUGIN = """
import { Octokit } from "@octokit/rest";
import { parse } from "yaml";
import { z } from "zod";
import { definePlugin } from "./tidecell.js";

const Port = z.object({ name: z.string().min(1), depth: z.number().positive(), berths: z.array(z.string()) });
const github = new Octokit({ userAgent: "bench" });

function check({ text }: { text: string }): string {
  const port = Port.parse(parse(text));
  return `${port.name} ${port.berths.length} ${typeof github.rest.repos.get}`;
}

const input = z.object({ text: z.string() });
export const tools = definePlugin({ name: "ports", tools: { check: { effect: "reads", input, run: check } } });
"""
YAML = "name: Brest\ndepth: 12.5\nberths:\n  - north\n  - south\n"
ANSWER = "Brest 2 function"
BARE = f"""import {{ definePlugin }} from "./tidecell.js";
export const tools = definePlugin({{ name: "bare", tools: {{ check: {{ effect: "reads", run: () => "{ANSWER}" }} }} }});
"""
MEASURE = "A warm call of a TypeScript plugin with zod, yaml and Octokit"


def earlier_binary() -> Path | None:
    name = os.environ.get("TIDECELL_BEFORE")
    if not name:
        return None
    binary = shutil.which(name)
    if binary is None:
        raise BenchError("TIDECELL_BEFORE must name a binary from before the snapshots, or be unset")
    return Path(binary).resolve()


def _install(rig: Rig) -> None:
    """Each binary writes the project anew, as `tidecell.js` belongs to its version."""
    rig.run([rig.binary, "plugin", "new", "ports", "--lang", "js"])
    project = rig.workspace / "ports"
    (project / "plugin.js").unlink()
    (project / "plugin.ts").write_text(PLUGIN)
    manifest = {"name": "ports", "private": True, "type": "module", "dependencies": peers.PLUGIN_PACKAGES}
    (project / "package.json").write_text(json.dumps(manifest))

    # The build runs npm, which needs the user's registry, proxy and certificates.
    clean = rig.env
    rig.env = {**os.environ, "PATH": peers.path_with_node(), "TIDECELL_HOME": clean["TIDECELL_HOME"]}
    rig.run([rig.binary, "plugin", "install", "./ports", "--yes"])
    rig.env = clean


def _is_right(text: str) -> bool:
    return text == ANSWER


def measure(options: Options, rig: Rig, before: Path | None) -> Iterator[Figure]:
    _install(rig)
    (rig.workspace / "bare.js").write_text(BARE)
    rig.run([rig.binary, "plugin", "install", "./bare.js", "--yes"])
    with connect(rig, [rig.binary, "mcp"]) as tidecell:
        ours = partial(tidecell.call, "ports_check", text=YAML)
        bare = partial(tidecell.call, "bare_check")
        our_time, bare_time = in_turns(options.size(100), (ours, bare), _is_right)
        yield time_against(f"{MEASURE}, against a script of one line", our_time, bare_time, "")
        if before is None:
            return
        with Rig(replace(options, binary=before)) as earlier_rig:
            _install(earlier_rig)
            with connect(earlier_rig, [before, "mcp"]) as earlier:
                parsed = partial(earlier.call, "ports_check", text=YAML)
                our_time, parsed_time = in_turns(options.size(30), (ours, parsed), _is_right)
        yield time_against(f"{MEASURE}, against one that parses it", our_time, parsed_time, at_most(0.1))
