"""What being able to undo costs in a large repository."""

import os
import re
import shlex
import shutil
import subprocess
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median

from model import Call, Model, Reply, Request
from options import Options, require
from report import Figure, at_most, duration, mebibytes, time_against
from rig import Rig, call, events, require_successes
from scratch import Run, median_run
from sources import write_sources

GIT = ["git", "-c", "user.name=Bench", "-c", "user.email=bench@example.com", "-c", "gc.auto=0"]
PACKAGES = ["eslint@9", "typescript@5", "jest@29", "webpack@5"]
DATA_FILE_BYTES = 32 << 20
UNCONFINED = "--unconfined"


def _write_project(rig: Rig, options: Options) -> str:
    count = options.size(30_000)
    size = write_sources(rig.workspace, count)
    (rig.workspace / ".gitignore").write_text("/data\nnode_modules\n")
    (rig.workspace / "data").mkdir()
    for number in range(options.size(64)):
        (rig.workspace / f"data/part_{number}.bin").write_bytes(os.urandom(DATA_FILE_BYTES))
    # With the user's own settings, which may name a mirror.
    install = ["npm", "install", "--silent", "--ignore-scripts", "--prefix", str(rig.workspace), *PACKAGES]
    subprocess.run(install, check=True)
    for step in ["init", "-q"], ["add", "."], ["commit", "-qm", "all"], ["gc", "-q"]:
        rig.run([*GIT, *step])
    os.sync()
    modules = sum(path.is_file() for path in (rig.workspace / "node_modules").rglob("*"))
    data = options.size(64) * DATA_FILE_BYTES
    return f"{count:,} files of {mebibytes(size)}, {mebibytes(data)} of data, {modules:,} files in node_modules"


def _configure(rig: Rig, checkpoints: bool) -> Path:
    """Gives the folder of the store, which it empties."""
    state = rig.home / "tidecell"
    state.mkdir(exist_ok=True)
    (state / "config.toml").write_text(f"checkpoints = {str(checkpoints).lower()}")
    shutil.rmtree(state / "checkpoints", ignore_errors=True)
    return state / "checkpoints"


def _disk(store: Path) -> int:
    """A second name for one of the project's files takes no room."""
    files = [path.stat() for path in store.rglob("*") if path.is_file()]
    return sum(file.st_size for file in files if file.st_nlink == 1)


def _first_request(rig: Rig, checkpoints: bool) -> float:
    _configure(rig, checkpoints)
    with Model(lambda _: Reply("Done.")) as model:
        run = rig.run([rig.binary, "run", "--model", "compatible/any", "--base-url", model.url, "Go."])
        return model.requests[0].at - run.started


def _session(rig: Rig, count: int, *flags: str) -> float:
    """The seconds of a session of short commands, with a model that takes a second for each reply."""
    commands = [
        "ls crate_0/src",
        "echo change >>crate_0/src/module_0/unit_{0}.rs",
        "git status --short",
        "sed -i s/value/other/ crate_1/src/module_0/unit_10{0}.rs",
        shlex.join([*GIT, "commit", "-qam", "more"]),
    ]
    left = iter(range(count))

    def reply(_: Request) -> Reply:
        time.sleep(1)
        number = next(left, None)
        if number is None:
            return Reply("Done.")
        return Reply(calls=[Call(f"call_{number}", "shell", {"command": commands[number % 5].format(number // 5)})])

    with Model(reply) as model:
        words = ["run", "--json", "--blocking", "--model", "compatible/any", "--base-url", model.url, *flags, "Go."]
        return require_successes(rig.run([rig.binary, *words]), count).seconds


def _command(rig: Rig, command: str, *flags: str) -> Run:
    return rig.play([[call("work", "shell", command=command)]], "--blocking", *flags)


def _snapshots(rig: Rig, number: int) -> list[float]:
    """The seconds of the two snapshots around an unconfined command that changes ten files."""
    command = f"for file in crate_{number}/src/module_0/*; do echo {number} >>$file; done"
    run = rig.agent([{"calls": [call("change", "shell", command=command)]}], "-v", UNCONFINED)
    traced = subprocess.run(run, cwd=rig.workspace, env=rig.env, capture_output=True, text=True, check=True).stderr
    times = [int(micros) / 1e6 for micros in re.findall(r"checkpoint micros=(\d+)", traced)]
    require(len(times) == 2, f"a command took {len(times)} snapshots")
    return times


def _followed(rig: Rig, status: float) -> Iterator[Figure]:
    """With default settings, where each change is recorded as it is made."""

    def commit() -> Run:
        return _command(rig, f"sed -i 1d crate_2/src/module_0/*; {shlex.join(GIT)} commit -qam more")

    _configure(rig, False)
    plain = median_run(9, commit).seconds
    store = _configure(rig, True)
    first = commit().seconds - plain
    yield Figure("The first checkpoint: ten files and a commit", duration(first), "", mebibytes(_disk(store)))
    later = max(median_run(9, commit).seconds - plain, 0)
    yield time_against("What a later one adds, against `git status`", later, status, at_most(2))

    for title, command in (
        ("Copying 1,000 files", "mkdir copy; cp -r crate_? copy"),
        ("Copying node_modules", "mkdir copy; cp -r node_modules copy"),
    ):
        times = []
        for checkpoints in True, False:
            _configure(rig, checkpoints)
            runs = []
            for _ in range(3):
                runs.append(_command(rig, command).seconds)
                shutil.rmtree(rig.workspace / "copy")
            times.append(median(runs))
        yield time_against(f"{title}, against no checkpoints", times[0], times[1], "")

    store = _configure(rig, True)
    removal = _command(rig, "rm -rf data")
    undo = rig.run([rig.binary, "session", "undo", events(removal)[0]["session"]])
    require(all(path.stat().st_size == DATA_FILE_BYTES for path in (rig.workspace / "data").iterdir()), "data is lost")
    behind = f"{mebibytes(_disk(store))} of disk; the undo takes {duration(undo.seconds)}"
    yield Figure("A run that removes the data folder", duration(removal.seconds), "", behind)


def measure(options: Options) -> Iterator[Figure]:
    """A packed repository of 30,000 source files, with 2 GiB of ignored data and a node_modules from npm, all in the
    page cache. With default settings, a checkpoint's time is what it adds to a run that changes ten files and commits
    them, as a median of nine. An unconfined command gets snapshots, whose time is what `-v` traces, as a median of
    ten. The session's commands list, edit, run `git status` and commit. It starts with no store by default, and after
    the first snapshot if it is unconfined."""
    commands = options.size(50)
    with Rig(options) as rig:
        yield Figure("The project", _write_project(rig, options), "", "")
        status = median_run(9, partial(rig.run, ["git", "status"])).seconds
        pairs = [(_first_request(rig, True), _first_request(rig, False)) for _ in range(31)]
        on, off = map(median, zip(*pairs, strict=True))
        yield time_against("Start to first request, against no checkpoints", on, off, "no delay")

        plain, plain_unconfined = _session(rig, commands), _session(rig, commands, UNCONFINED)
        title = f"A session of {commands} short commands, against no checkpoints"
        _configure(rig, True)
        yield time_against(title, _session(rig, commands), plain, at_most(1.15))
        yield from _followed(rig, status)

        store = _configure(rig, True)
        first = _snapshots(rig, 0)[0]
        yield Figure("Unconfined: the first snapshot", duration(first), "", mebibytes(_disk(store)))
        later = median(_snapshots(rig, number)[1] for number in range(options.size(10)))
        yield time_against("Unconfined: a later snapshot, against `git status`", later, status, at_most(2))
        recorded = _session(rig, commands, UNCONFINED)
        yield time_against(f"Unconfined: {title.lower()}", recorded, plain_unconfined, at_most(1.15))
