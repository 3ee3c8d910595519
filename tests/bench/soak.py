"""A long session with every feature at once, which is killed at random and resumed."""

import json
import random
import re
import subprocess
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import memory
from model import Call, Json, Model, Reply, Request
from options import Options, require
from report import Figure, at_most, duration, mebibytes, memory_against, time_against
from rig import Rig

SERVER = Path(__file__).resolve().parents[1] / "integration/servers/server.py"
PROJECT_CONFIG = 'allow = ["net:@packages"]\nhide = ["*.pem"]\n'
CONFIG = """
[models."compatible/soak"]
context_window = 40_000
prices = { input = 1.0, output = 4.0, cached = 0.1 }

[[hooks]]
on = "before"
tools = ["write"]
command = "grep -q notes"

[[hooks]]
on = "after"
tools = ["code"]
command = "echo checked"

[[hooks]]
on = "stop"
command = "test -s effects"
"""
TURNS_BETWEEN_KILLS = 40  # on average
PATIENCE = 20  # seconds for what a killed run leaves to go away


def step(number: int, workspace: Path) -> Call:
    """Its result holds `seen-NUMBER.`, and its arguments do not. Most also add their number to the file `effects`."""
    command = f"echo {number} >>{workspace}/effects; echo seen-$(({number}))."
    tools: list[tuple[str, Json]] = [
        ("shell", {"command": f"{command}; seq 1500"}),
        ("server_python", {"command": command}),
        ("code", {"source": f"return await tools.shell({json.dumps({'command': command})})"}),
        ("agent", {"task": command}),
        ("shell", {"command": f"sleep 0.0{number % 7}; {command}"}),
        ("write", {"path": f"notes/{number % 50}.txt", "content": f"note {number}\n" * 100}),
        ("read", {"path": "chart.txt"}),
        ("search", {"pattern": "fathoms 1$"}),
        ("jq_query", {"path": "schema.json", "filter": ".type"}),
        ("agent", {"task": f"echo seen-$(({number})).", "worktree": True}),
    ]
    return Call(f"step_{number}", *tools[number % len(tools)])


class Work:
    """The model. It gives the next step at each request, and notes the results that it is shown."""

    def __init__(self, turns: int, workspace: Path) -> None:
        self.turns, self.workspace = turns, workspace
        self.given, self.seen = 0, set[int]()
        self.stop_at = turns
        self.has_reached_stop = threading.Event()

    def __call__(self, request: Request) -> Reply:
        text, messages = request.text, request.body["messages"]
        if not request.body.get("tools"):
            return Reply("The steps go on.")
        if "You are a subagent" in text:
            if len(messages) == 2:
                return Reply(calls=[Call("own", "shell", {"command": messages[1]["content"]})])
            return Reply(" ".join(re.findall(r"seen-\d+\.", text)) or "Waiting.")
        self.seen.update(map(int, re.findall(r"seen-(\d+)\.", text)))
        if self.given >= self.stop_at:
            self.has_reached_stop.set()
        if self.given == self.turns:
            return Reply('{"done": true}')
        self.given += 1
        return Reply(calls=[step(self.given, self.workspace)])


@dataclass(frozen=True)
class Soaked:
    seconds: float
    peak: int
    kills: int
    interrupted: int
    descriptors: tuple[int, int]
    records: Counter[str]


def open_descriptors(pid: int, until: threading.Event, counts: list[int]) -> None:
    while not until.wait(0.01):
        with suppress(OSError):
            counts.append(len(list(Path(f"/proc/{pid}/fd").iterdir())))


def leftovers(rig: Rig) -> list[str]:
    """Processes that name its folder, temporary files, and drafts."""
    found = [*map(str, (rig.root / "tmp").iterdir()), *map(str, rig.root.rglob("*.tmp"))]
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            if str(rig.root).encode() in (line := file.read_bytes()) + file.with_name("environ").read_bytes():
                found.append(line.decode(errors="replace"))
    return found


def check(rig: Rig, work: Work) -> tuple[int, Counter[str]]:
    """Gives the number of interrupted calls, and of each kind of record."""
    session = json.loads(rig.run([rig.binary, "session", "list", "--json"]).stdout)[0]["id"]
    lines = (rig.home / "tidecell/sessions" / session / "log.jsonl").read_text().splitlines()
    records = [json.loads(line)["record"] for line in lines[1:]]
    parts = [part for record in records if "response" in record for part in record["response"]["response"]["parts"]]
    made = [part["id"] for part in parts if part["type"] == "call"]
    results = [record["result"] for record in records if "result" in record]
    require(sorted(made) == sorted(result["call"] for result in results), "a call has no result, or two")
    effects = Counter(map(int, (rig.workspace / "effects").read_text().split()))
    require(max(effects.values()) == 1, f"an effect was repeated: {effects.most_common(3)}")
    for result in results:
        number, status = int(result["call"].removeprefix("step_")), result["outcome"]["status"]
        require(status in ("ok", "interrupted"), f"a call failed: {result}")
        if status == "ok" and "effects" in json.dumps(step(number, rig.workspace).arguments):
            require(number in effects and number in work.seen, f"the effect or the result of {number} was lost")
    deadline = time.monotonic() + PATIENCE
    while left := leftovers(rig):
        require(time.monotonic() < deadline, f"these were left: {left[:5]}")
        time.sleep(0.1)
    kinds = Counter(next(iter(record)) for record in records)
    require(all(kinds[kind] for kind in ("checkpoint", "subagent")), f"a feature was not used: {kinds}")
    return sum(result["outcome"]["status"] == "interrupted" for result in results), kinds


def soak(options: Options, turns: int) -> Soaked:
    rng, kills, counts = random.Random(turns), 0, list[int]()
    with Rig(options) as rig, Model(work := Work(turns, rig.workspace), keeps_requests=False) as model:
        (rig.root / "tmp").mkdir()
        rig.env["TMPDIR"] = str(rig.root / "tmp")
        (rig.workspace / "chart.txt").write_text("".join(f"fathoms {n}\n" for n in range(400)))
        rig.run([rig.binary, "plugin", "add", "server", "--allow", "write:.", "--", "/usr/bin/python3", SERVER])
        rig.run([rig.binary, "plugin", "install", "jq", "--yes"])
        (rig.home / "tidecell/config.toml").write_text(CONFIG)
        (rig.workspace / "key.pem").write_text("private")
        (rig.workspace / "schema.json").write_text('{"type": "object", "required": ["done"]}')
        (rig.workspace / ".tidecell").mkdir()
        (rig.workspace / ".tidecell/config.toml").write_text(PROJECT_CONFIG)
        rig.run([rig.binary, "trust", "--yes"])
        for tool, arguments in ("code", '{"source": ""}'), ("search", "{}"), ("read", '{"path": "chart.txt"}'):
            rig.run([rig.binary, "call", tool, arguments])  # compiles it
        command = [str(rig.binary), "run", "--model", "compatible/soak", "--base-url", model.url, "Go on."]
        command += ["--output-schema", "schema.json"]

        started = time.monotonic()
        # The last third has no kill, so that a leak can show.
        while work.given < turns * 2 // 3:
            work.stop_at = work.given + rng.randrange(1, min(2 * TURNS_BETWEEN_KILLS, turns // 3))
            work.stop_at = min(work.stop_at, turns * 2 // 3)
            work.has_reached_stop.clear()
            resumed = [*command, *["--continue"] * bool(kills)]
            with rig.spawn(resumed, subprocess.DEVNULL, subprocess.DEVNULL) as child:
                while not work.has_reached_stop.wait(0.1) and child.poll() is None:
                    pass
                time.sleep(rng.uniform(0, 0.08))
            kills += 1
        with (
            rig.spawn([*command, "--continue"], subprocess.DEVNULL, subprocess.DEVNULL) as child,
            memory.watch(child.pid, 0.05, children=False) as peaks,
        ):
            watcher = threading.Thread(target=open_descriptors, args=(child.pid, ended := threading.Event(), counts))
            watcher.start()
            status = child.wait()
            ended.set()
        require(status == 0, f"the last run ended with status {status}")
        seconds, peak = time.monotonic() - started, peaks.alone
        interrupted, records = check(rig, work)
    middle = len(counts) // 2
    return Soaked(seconds, peak, kills, interrupted, (max(counts[:middle]), max(counts[middle:])), records)


def measure(options: Options) -> Iterator[Figure]:
    """A session whose turns call `shell`, an MCP server, `code`, a plugin, subagents with and without a worktree and
    the file tools, with hooks, a project's settings, hidden files, an output schema, checkpoints, clearing and
    compaction. For two thirds of it, it is killed at random and resumed with a new message.
    It fails if a call lacks its one result, the model misses one, an effect happens twice, descriptors pile up, or a
    process or a temporary file is left. Memory is the peak of the last third."""
    turns = options.size(3_000)
    small, large = soak(options, turns // 10), soak(options, turns)
    require(large.records["cleared"], "nothing was cleared")
    early, late = large.descriptors
    require(late <= early + 20, f"the open descriptors grew from {early} to {late}")
    label = f"A soak of {turns:,} turns against one of {turns // 10:,}"
    yield time_against(f"{label}: time", large.seconds, small.seconds, at_most(10))
    yield memory_against(f"{label}: peak memory", large.peak, small.peak, at_most(10))
    behind = (
        f"{large.kills} kills, {large.interrupted} interrupted calls, {large.records['subagent']} subagents, "
        f"{large.records['cleared']} clearings, {large.records['checkpoint']} checkpoints; at most {early} and then "
        f"{late} descriptors; {duration(large.seconds)}, {mebibytes(large.peak)}"
    )
    yield Figure("Results lost, effects repeated and things left in that soak", "0", "0", behind)
