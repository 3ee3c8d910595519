"""What an ordinary user gets from pip and npm, with neither Rust nor bubblewrap on the PATH."""

import json
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from support import eventually, processes_with, run

NOBODY = {"user": 65534, "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}
INSTALLS = {
    "pip": (
        "python3 -m venv .venv && .venv/bin/pip install --no-index --no-compile ../dist/*.whl",
        ".venv/bin/tidecell",
    ),
    "npm": ("npm install --offline ../dist/*.tgz", "node_modules/.bin/tidecell"),
}
GUARDED = {
    "pip": [
        ".venv/bin/tidecell",
        ".venv/bin/tidecell-bwrap",
        ".venv/lib/*/site-packages/tidecell/__init__.py",
        ".venv/lib/*/site-packages/tidecell-*.dist-info/RECORD",
    ],
    "npm": [
        "node_modules/.bin/tidecell",
        "node_modules/tidecell/lib/launcher.js",
        "node_modules/tidecell/package.json",
        "node_modules/@tidecell/*/bin/tidecell",
        "node_modules/@tidecell/*/bin/tidecell-bwrap",
    ],
}
SHADOWS = {
    "pip": [".venv/lib/*/site-packages/tidecell/_agent.abi3.so", ".venv/lib/*/site-packages/bin/tidecell"],
    "npm": ["node_modules/.bin/node", "node_modules/tidecell/node_modules/@tidecell/linux-x64/package.json"],
}


class User:
    """Has installed Tidecell inside a project."""

    def __init__(self, root, manager):
        self.manager, self.work, self.programs = manager, root / "work", root / "bin"
        shutil.copytree(os.environ["TIDECELL_DIST"], root / "dist")
        for folder in ("work", "home", "bin"):
            (root / folder).mkdir()
            if NOBODY:
                os.chown(root / folder, NOBODY["user"], NOBODY["group"])
        root.chmod(0o755)
        for folder in (Path("/usr/bin"), Path(os.environ["SYSTEM_NODE"]).parent):
            for program in folder.iterdir():
                if program.name not in ("bwrap", "cargo", "rustc") and not (self.programs / program.name).is_symlink():
                    (self.programs / program.name).symlink_to(program)
        self.options = {"cwd": self.work, "env": {"HOME": str(root / "home"), "PATH": str(self.programs)}, **NOBODY}
        install, command = INSTALLS[manager]
        run("bash", "-c", install, **self.options)
        self.command = self.work / command

    def tidecell(self, *args, status=0):
        return run(self.command, *args, status=status, **self.options)

    def call(self, tool, status=0, **arguments):
        lines = self.tidecell("call", "--json", tool, json.dumps(arguments), status=status).splitlines()
        return json.loads(lines[-1])

    def confinement(self):
        return next(it for it in json.loads(self.tidecell("doctor", "--json")) if it["name"] == "confinement")["detail"]


@pytest.fixture(scope="module", params=INSTALLS)
def user(request):
    with tempfile.TemporaryDirectory() as root:
        yield User(Path(root).resolve(), request.param)


def test_the_tour_runs(user):
    events = [json.loads(line) for line in user.tidecell("run", "--model", "script/tour", "--json").splitlines()]
    ended = {event["call"]: event["status"] for event in events if event["type"] == "call.finished"}
    assert (ended["slow"], ended["look"], events[-1]["reason"]) == ("ok", "ok", "completed")


def test_commands_get_the_full_sandbox(user):
    assert user.confinement() == "bubblewrap"
    (user.work.parent / "private").write_text("hidden")
    ended = user.call("shell", command="echo made >here; cat here; test ! -e ../private")
    assert ended["content"][0]["text"] == "made\n"


def test_a_system_bubblewrap_that_is_too_old_is_passed_over(user):
    old = user.programs / "bwrap"
    old.write_text('#!/bin/sh\necho "usage: bwrap"\n[ "$1" = --help ]\n')
    old.chmod(0o755)
    try:
        assert user.confinement() == "bubblewrap"
    finally:
        old.unlink()


def test_without_user_namespaces_doctor_names_the_remedy(user):
    forbid = ["/usr/bin/bwrap", "--unshare-user", "--disable-userns", "--dev-bind", "/", "/"]
    assert "Allow user namespaces" in run(*forbid, user.command, "doctor", **user.options)


def test_no_tool_changes_the_package(user):
    for pattern in GUARDED[user.manager]:
        [file] = user.work.glob(pattern)
        before = (file.is_symlink(), file.read_bytes())
        assert user.call("write", status=1, path=str(file), content="planted")["status"] != "ok"
        attacks = f"""
            echo planted >>{file}; ln {file} second && echo planted >>second; rm -f second
            echo planted >other && mv -f other {file}; ln -sf /bin/true {file}; rm -f {file}
            for folder in {" ".join(map(str, file.relative_to(user.work).parents[:-1]))}; do mv $folder moved; done
            true"""
        assert user.call("shell", command=attacks)["denials"][0]["grant"].startswith("autorun:")
        assert (file.is_symlink(), file.read_bytes()) == before
    assert user.confinement() == "bubblewrap"


def test_a_refused_removal_names_the_installation(user):
    own = next(user.work.glob(GUARDED[user.manager][1]))
    ended = user.call("shell", status=1, command=f"rm -r {own}")
    assert "belongs to Tidecell's installation" in ended["denials"][0]["reason"]
    assert "stopped halfway" in json.dumps(ended["content"])


def test_no_tool_plants_a_file_that_would_be_found_first(user):
    for pattern in SHADOWS[user.manager]:
        version = next((folder.name for folder in user.work.glob(".venv/lib/*")), "")
        file = user.work / pattern.replace("*", version)
        assert user.call("write", status=1, path=str(file), content="planted")["status"] == "denied"
        user.call("shell", command=f"mkdir -p {file.parent}; echo planted >{file}; true")
        assert not file.exists()


def test_the_other_dependencies_can_still_change(user):
    folder = user.command.parents[1]
    user.call("shell", command=f"mkdir {folder}/other && echo 1 >{folder}/other/a && touch {user.command}-not")


def test_the_command_passes_on_its_status_and_signals(user):
    user.tidecell("--no-such-option", status=2)
    command = [user.command, "call", "shell", '{"command": "sleep 4171"}']
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, **user.options) as process:
        eventually(lambda: processes_with("sleep 4171 "))
        process.send_signal(signal.SIGTERM)
    assert process.returncode == 130
    eventually(lambda: not processes_with("sleep 4171"))


def test_the_package_has_the_licence_and_source_of_bubblewrap(user):
    [licence] = user.work.rglob("COPYING-bubblewrap")
    assert "GNU LESSER GENERAL PUBLIC LICENSE" in licence.read_text()
    assert list(user.work.rglob("bubblewrap-*.tar.xz"))


def test_another_copy_of_tidecell_guards_this_one_too(user, work):
    for pattern in GUARDED[user.manager]:
        [file] = user.work.glob(pattern)
        remove = json.dumps({"command": f"rm {file}"})
        assert "autorun:" in run("tidecell", "call", "--json", "shell", remove, status=1, cwd=user.work)


@pytest.mark.parametrize("user", ["pip"], indirect=True)
def test_a_command_imports_the_library_but_leaves_no_bytecode(user):
    ended = user.call("shell", status=1, command=".venv/bin/python -c 'import tidecell; print(7); exit(3)'")
    assert (ended["status"], ended["content"][0]["text"][0], ended.get("denials")) == ("error", "7", None)
    assert not list(user.work.glob(".venv/lib/*/site-packages/tidecell/__pycache__/*"))


@pytest.mark.parametrize("user", ["pip"], indirect=True)
def test_inside_its_own_sandbox_tidecell_names_the_cause(user):
    inner = """.venv/bin/tidecell call shell '{"command": "echo in$((1 + 1))"}'"""
    said = user.call("shell", command=f"{inner}; {inner} --unconfined")["content"][0]["text"]
    assert "inside Tidecell's own sandbox" in said
    assert "in2" in said


def test_a_target_folder_and_a_link_to_its_command_are_guarded(work):
    site = work / "layer/lib/python3/site-packages"
    run("pip", "install", "--no-index", "--target", site, *Path(os.environ["TIDECELL_DIST"]).glob("*.whl"))
    (work / "launcher").symlink_to(site / "bin/tidecell")
    assert run("python3", "-S", "-m", "tidecell", "--version", env=os.environ | {"PYTHONPATH": str(site)})
    remove = json.dumps({"command": f"rm launcher {site}/tidecell/_agent.py"})
    run("./launcher", "call", "shell", remove, status=1)
    assert (work / "launcher").exists()
    assert (site / "tidecell/_agent.py").exists()


def test_with_pnpm_nothing_is_found_before_the_package(work):
    pnpm = Path(os.environ["NODE_PROJECT"]) / "node_modules/.bin/pnpm"
    (work / "package.json").write_text("{}")
    run(pnpm, "add", "--offline", *Path(os.environ["TIDECELL_DIST"]).glob("*.tgz"))
    [binary] = work.glob("node_modules/.pnpm/@tidecell*/node_modules/@tidecell/*/bin/tidecell")
    shadows = ["node_modules/.bin/sed", "node_modules/.pnpm/node_modules/@tidecell/linux-x64/bin/tidecell"]
    for command in ("node_modules/.bin/tidecell", "tidecell"):
        for path in [*shadows, str(binary)]:
            plant = json.dumps({"command": f"mkdir -p {Path(path).parent} && ln -sf /bin/true '{path}'"})
            assert "autorun:" in run(command, "call", "--json", "shell", plant, status=1)
