"""The manual's examples do what it says."""

import json
import os
import re
import shlex
import subprocess

import pytest
import yaml

from support import ROOT, blocks_in, call, file_name, files_in, run

GUIDES = sorted(page.name for page in (ROOT / "docs/guides").iterdir())
SEPARATOR = "\x1e"
# What differs from one run to the next.
VARYING = [r"\b[0-9a-f]{12,13}\b", r"\([\d.]+s\)", r"\d{4}-\d\d-\d\dT[\d:.]+Z"]


def steady(text):
    return re.sub("|".join(VARYING), "*", text).strip()


@pytest.mark.parametrize("guide", GUIDES)
def test_a_guide_prints_what_it_shows(guide, tmp_path):
    commands, shown = [], {}
    for language, block in blocks_in(f"guides/{guide}"):
        if language == "text":
            shown[len(commands) - 1] = block
        elif language == "sh":
            commands.append(block)
        else:
            commands.append(f"printf %s {shlex.quote(block)} > {file_name(block)}\n")
    # The guides show a newcomer's home as /home/you.
    home = tmp_path.resolve() / "you"
    home.mkdir()
    whole = "exec 2>&1\n" + f"printf {SEPARATOR}\n".join(commands)
    printed = run("bash", "-euc", whole, cwd=home, env={"HOME": str(home), "PATH": os.environ["PATH"]})
    printed = printed.replace(str(home), "/home/you").split(SEPARATOR)
    assert shown
    for index, text in shown.items():
        assert steady(printed[index]) == steady(text), printed[index]


@pytest.fixture(params=["py", "ts"])
def example(request, work, built):
    """Runs an example of the libraries' page, in each language."""

    def run_example(name, **env):
        if request.param == "ts":
            return run("node", built / f"{name}.js", env=os.environ | env)
        file = work.parent / f"{name}_example.py"
        file.write_text(files_in("reference/libraries.md")[f"{name}.py"])
        run("mypy", "--strict", "--cache-dir", built / "mypy", file)
        return run("python3", file, env=os.environ | env)

    return run_example


def test_the_example_of_tools(example):
    assert example("tools").splitlines()[-2:] == ["3", "cancelled"]


def test_the_example_of_an_agent(example, script, work):
    model = script(call("a", "ticket", number=7), {"after": ["a"], "text": '{"fixed": true}'})
    (work.parent / "state/config.toml").write_text(f'model = "{model}"')
    assert example("agent").lower() == "true\n"
    [log] = (work.parent / "state/sessions").glob("*/log.jsonl")
    assert "Ticket 7: totals are too low." in log.read_text()


def test_another_framework_gets_the_tools_and_their_sandbox(example, model, work):
    (work / "tide.txt").write_text("high at noon")
    outside = work.parent / "outside/planted"
    model.calls = [("shell", {"command": "cat tide.txt"}), ("write", {"path": str(outside), "content": "x"})]
    said = example("lend", OPENAI_BASE_URL=model.url, OPENAI_API_KEY="none", OPENAI_AGENTS_DISABLE_TRACING="1")
    read, refused = json.loads(said)
    assert read == "high at noon"
    assert "--allow write:" in refused
    assert not outside.exists()
    assert sorted(model.offered) == ["edit", "read", "search", "shell", "write"]


@pytest.mark.parametrize(("blockers", "status"), [([], 0), (["it leaks"], 1)])
def test_the_recipe_for_github_actions(blockers, status, work, script):
    recipe = work.parent / "review.yml"
    recipe.write_text(files_in("reference/scripts.md")["review.yml"])
    run("actionlint", recipe)
    commit = "git -c user.name=t -c user.email=t@example.com commit -qam change"
    run("bash", "-c", f"git init -q && echo 1 >a && git add a && {commit} && echo 2 >a && {commit}")
    model = script({"text": "Looks fine."}, {"text": json.dumps({"blockers": blockers})})
    (work.parent / "state/config.toml").write_text(f'model = "{model}"')
    summary = work.parent / "summary"
    step = yaml.safe_load(recipe.read_text())["jobs"]["review"]["steps"][-1]["run"]
    env = os.environ | {"RUNNER_TEMP": str(work.parent), "GITHUB_STEP_SUMMARY": str(summary)}
    run("bash", "-eo", "pipefail", "-c", step, env=env, status=status)
    assert json.loads(summary.read_text()) == {"blockers": blockers}


def test_the_example_of_the_protocol(work):
    request, reply = blocks_in("reference/protocol.md")[0][1].splitlines()
    with subprocess.Popen(["tidecell", "rpc"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        print(request, file=server.stdin, flush=True)
        assert json.loads(server.stdout.readline()) == json.loads(reply)
    assert server.returncode == 0
