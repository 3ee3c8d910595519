"""Python's Toolbox."""

import asyncio
import gc
import os
import pickle
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import tidecell

from support import ROOT, eventually, processes_with, run

PROBE = ROOT / "tests/guests/dist/probe.wasm"


@pytest.fixture
def tools(work):
    with tidecell.Toolbox() as toolbox:
        yield toolbox
    assert processes_with(f"rpc -C {work}") == []


def test_text_goes_in_and_comes_out_whole(tools):
    text = "tide \u2028 \U0001f30a\n" * 20_000
    tools.install(PROBE)
    assert tools.call("probe_echo", {"text": text}).text == text


def test_a_failure_is_raised_or_returned(tools):
    with pytest.raises(tidecell.ToolError, match="broken") as raised:
        tools.call("shell", {"command": "echo broken; exit 3"})
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (type(copy), str(copy), copy.result.status) == (tidecell.ToolError, str(raised.value), "error")
    assert tools.call("shell", {"command": "exit 3"}, check=False).status == "error"


def nested(depth):
    return {"path": nested(depth - 1)} if depth else {}


@pytest.mark.parametrize(
    ("tool", "arguments", "said"),
    [
        ("raed", {}, "no tool `raed`"),
        ("read", {"path": []}, "Invalid arguments"),
        ("read", {"path": object()}, "cannot be sent"),
        ("read", {"path": "\udc80"}, "cannot be sent"),
        ("read", {"path": "a", "limit": float("nan")}, "cannot be sent"),
        ("read", nested(200), "cannot be read"),
        (7, {}, "expected a string"),
    ],
)
def test_a_bad_call_fails_alone(tools, tool, arguments, said):
    other = tools.start("shell", {"command": "sleep 0.2; echo fine"})
    with pytest.raises(tidecell.ArgumentError, match=said):
        tools.call(tool, arguments)
    assert other.result().text == tools.call("shell", {"command": "echo fine"}).text == "fine\n"


@pytest.mark.parametrize(("options", "said"), [({"allow": "nett:x"}, "nett"), ({"workspace": "absent"}, "absent")])
def test_a_bad_option_is_named(work, options, said):
    with pytest.raises(tidecell.ArgumentError, match=said), tidecell.Toolbox(**options):
        pass


def test_a_missing_binary_is_named(work):
    with pytest.raises(tidecell.ProcessError, match="absent"):
        tidecell.Toolbox(binary="absent")


def test_a_denial_names_the_grant_that_then_works(tools, work):
    write = {"path": work.parent / "outside/note", "content": "x"}
    with pytest.raises(tidecell.DeniedError) as raised:
        tools.call("write", write)
    assert not write["path"].exists()
    tools.allow(raised.value.grant, plugin=raised.value.plugin)
    tools.install(PROBE)  # which makes the server load its tools anew
    tools.call("write", write)
    assert write["path"].read_text() == "x"


def test_a_command_that_reads_outside_is_denied_with_the_grant_to_read(tools, work):
    (work.parent / "outside/note").write_text("seen")
    read = {"command": f"cat {work.parent}/outside/note"}
    with pytest.raises(tidecell.DeniedError) as raised:
        tools.call("shell", read)
    assert raised.value.grant.startswith("read:")
    tools.allow(raised.value.grant)
    assert tools.call("shell", read).text == "seen"


def test_an_unknown_tool_is_answered_with_the_listed_ones(tools):
    with pytest.raises(tidecell.ArgumentError) as raised:
        tools.call("absent")
    assert str(raised.value).endswith(f"are: {', '.join(tool.name for tool in tools.list())}.")


def test_a_plugin_gets_only_what_it_is_given(work):
    (work / "a.json").write_text("[1]")
    query = {"path": "a.json", "filter": ".[0]"}
    with tidecell.Toolbox(allow=["net:example.com"]) as tools:
        with pytest.raises(tidecell.ConsentError) as raised:
            tools.install("jq")
        assert raised.value.needs == ["read:."]
        assert "jq_query" not in [tool.name for tool in tools.list()]
        for _ in range(2):
            plugin = tools.install("jq", accept=True)
            assert (plugin.grants, plugin.tools) == (["read:."], ["jq_query"])
        assert tools.call("jq_query", query).text.strip() == "1"
        run("tidecell", "plugin", "revoke", "jq", "read:.")
        with pytest.raises(tidecell.DeniedError):
            tools.call("jq_query", query)


def test_the_options_reach_the_sandbox(work):
    (work / "key.pem").write_text("secret")
    with tidecell.Toolbox(
        hide=["*.pem"], read_only=True, disable=["search"], timeout=1, env={"A": "b"}, allow="env:A"
    ) as tools:
        assert "search" not in [tool.name for tool in tools.list()]
        assert "secret" not in tools.call("read", {"path": "key.pem"}, check=False).text
        assert tools.call("write", {"path": "a", "content": ""}, check=False).status != "ok"
        ended = tools.call("shell", {"command": "echo $A; sleep 60"}, check=False)
        assert (ended.status, ended.text[:2]) == ("timeout", "b\n")


def test_threads_share_a_toolbox(tools):
    tools.install(PROBE)
    texts = [str(number) for number in range(400)]
    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(lambda text: tools.call("probe_echo", {"text": text}).text, texts)) == texts


def test_a_thousand_calls_run_at_once(work):
    async def main():
        async with tidecell.AsyncToolbox() as tools:
            await tools.install(PROBE)
            calls = [tools.start("probe_sleep", {"ms": 500_000}, check=False) for _ in range(1_000)]
            for call in calls:
                assert (await anext(aiter(call)))["type"] == "call.started"
            for call in calls:
                call.cancel()
            return await asyncio.gather(*(call.result() for call in calls))

    assert {result.status for result in asyncio.run(main())} == {"cancelled"}


def test_a_cancelled_task_ends_its_command(work):
    async def main():
        async with tidecell.AsyncToolbox() as tools:
            task = asyncio.create_task(tools.call("shell", {"command": "sleep 4172"}))
            await asyncio.to_thread(eventually, lambda: processes_with("sleep 4172 "))
            task.cancel()
            await asyncio.to_thread(eventually, lambda: not processes_with("sleep 4172"))
            assert (await tools.call("shell", {"command": "echo on"})).text == "on\n"

    asyncio.run(main())


def test_leaving_a_started_call_ends_its_command(tools):
    with tools.start("shell", {"command": "echo up; sleep 4173"}) as started:
        next(event for event in started if event["type"] == "call.output")
    eventually(lambda: not processes_with("sleep 4173"))


def test_a_dead_process_fails_every_call(tools, work):
    call = tools.start("shell", {"command": "sleep 4173"})
    eventually(lambda: processes_with("sleep 4173 "))
    [server] = processes_with(f"rpc -C {work}")
    os.kill(server, signal.SIGKILL)
    for wait in (call.result, call.result, tools.list):
        with pytest.raises(tidecell.ProcessError, match="signal 9"):
            wait()
    eventually(lambda: not processes_with("sleep 4173"))


def test_a_request_that_ctrl_c_cuts_short_does_not_swallow_the_next(tools, work):
    [server] = processes_with(f"rpc -C {work}")
    os.kill(server, signal.SIGSTOP)
    threading.Timer(0.5, signal.pthread_kill, (threading.get_ident(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        tools.call("write", {"path": "a", "content": "x" * 5_000_000})
    os.kill(server, signal.SIGCONT)
    assert tools.call("shell", {"command": "ls"}).text == ""


def test_closing_ends_all_work(tools):
    call = tools.start("shell", {"command": "sleep 4174"})
    tools.call("shell", {"command": "sleep 4174", "background": True})
    tools.close()
    assert processes_with("sleep 4174") == []
    for wait in (call.result, tools.list):
        with pytest.raises(tidecell.ProcessError, match="closed"):
            wait()


def test_a_forgotten_toolbox_is_closed(work):
    assert tidecell.Toolbox().start("shell", {"command": "echo hi"}).result().text == "hi\n"
    gc.collect()
    eventually(lambda: not processes_with(f"rpc -C {work}"))


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
def test_nothing_outlives_the_program(work, ending):
    program = "import tidecell; tidecell.Toolbox().call('shell', {'command': 'sleep ' + '4175'})"
    with subprocess.Popen([sys.executable, "-c", program], stderr=subprocess.DEVNULL) as process:
        eventually(lambda: processes_with("sleep 4175 "))
        process.send_signal(ending)
    eventually(lambda: not processes_with("sleep 4175") and not processes_with(f"rpc -C {work}"))


def test_a_fork_neither_uses_nor_closes_its_parents_toolbox(work):
    program = """
import os, sys, tidecell
tools = tidecell.Toolbox()
if os.fork() == 0:
    try:
        tools.list()
    except tidecell.ProcessError as error:
        sys.exit(print(error))
os.wait()
print(tools.call("shell", {"command": "echo alive"}).text)"""
    assert run(sys.executable, "-c", program).splitlines()[:2] == [
        "a toolbox cannot be used after a fork. Make one in each process",
        "alive",
    ]


def test_the_module_runs_the_command(work):
    assert run(sys.executable, "-m", "tidecell", "--version") == run("tidecell", "--version")
