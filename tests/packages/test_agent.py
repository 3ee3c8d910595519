"""Python's Agent."""

import asyncio
import datetime
import enum
import functools
import json
import threading
from dataclasses import dataclass, field
from typing import Annotated, Literal, TypedDict

import pydantic
import pytest
import tidecell

from support import call, run


@pytest.fixture
def tools(work):
    with tidecell.Toolbox() as toolbox:
        yield toolbox


def results(started):
    ended = [event for event in started if event["type"] == "call.finished"]
    return {event["call"]: (event["status"], "".join(it["text"] for it in event["content"])) for event in ended}


def test_runs_continue_a_session_that_can_be_resumed_and_undone(tools, script, work):
    model = script(call("a", "write", path="a", content="1"), {"text": "one"}, {"text": "two"}, {"text": "three"})
    agent = tidecell.Agent(tools, model=model)
    assert [agent.run(prompt).text for prompt in ("first", "second")] == ["one", "two"]
    with tidecell.Toolbox() as later:
        resumed = tidecell.Agent(later, session=agent.session).run("third")
    assert (resumed.text, resumed.session, resumed.reason) == ("three", agent.session, "completed")
    run("tidecell", "session", "undo", agent.session, "--to", "1")
    assert not (work / "a").exists()


def test_a_run_is_steered_until_it_ends(tools, script):
    waiting = threading.Event()

    def hold() -> None:
        waiting.wait()

    model = script(call("a", "hold"), {"after": ["a"], "text": "done"})
    started = tidecell.Agent(tools, model=model, functions=[hold]).start("go")
    started.send("use tabs")
    waiting.set()
    assert [event["text"] for event in started if event["type"] == "input.accepted"] == ["go", "use tabs"]
    assert started.result().text == "done"
    with pytest.raises(tidecell.ArgumentError, match="has ended"):
        started.send("too late")


def test_a_cancelled_or_exhausted_run_has_its_reason(tools, script):
    model = script(call("a", "shell", command="echo up; sleep 600"))
    started = tidecell.Agent(tools, model=model).start("go")
    next(event for event in started if event["type"] == "call.output")
    started.cancel()
    with pytest.raises(tidecell.RunError) as cancelled:
        started.result()
    model = script(call("a", "shell", command="true"), {"text": "done"})
    with pytest.raises(tidecell.RunError, match="limit of 1 turns") as exhausted:
        tidecell.Agent(tools, model=model, max_turns=1, on_question=lambda _: False).run("go")
    assert (cancelled.value.reason, exhausted.value.reason) == ("cancelled", "max_turns")


@pytest.mark.parametrize(
    ("options", "said"),
    [({}, "no model"), ({"model": "script/tour", "session": "absent"}, "absent"), ({"max_turns": -1}, "max_turns")],
)
def test_a_bad_option_is_named(tools, options, said):
    with pytest.raises(tidecell.ArgumentError, match=said):
        tidecell.Agent(tools, **options).run("go")


@pytest.mark.parametrize(("answer", "status"), [(True, "ok"), *((no, "denied") for no in (False, "no", 1, object()))])
def test_only_true_gives_a_grant_and_only_to_that_run(tools, script, work, answer, status):
    write = {"path": str(work.parent / "outside/note"), "content": "x"}
    asked = []
    model = script(call("a", "write", **write), {"after": ["a"], "text": "done"})
    agent = tidecell.Agent(tools, model=model, on_question=lambda question: asked.append(question) or answer)
    assert results(agent.start("go"))["a"][0] == status
    assert [(it.kind, it.grant) for it in asked] == [("grant", f"write:{work.parent}/outside")]
    assert tools.call("write", write, check=False).status == "denied"


def test_the_model_gets_a_reply_to_its_question(tools, script):
    model = script(call("a", "ask", question="Which?", options=["tabs", "spaces"]), {"after": ["a"], "text": "done"})
    agent = tidecell.Agent(tools, model=model, on_question=lambda question: question.options[1])
    assert "spaces" in results(agent.start("go"))["a"][1]


def test_a_failing_callback_ends_the_run_with_its_error(tools, script):
    model = script(call("a", "ask", question="Which?"), {"after": ["a"], "text": "done"})
    with pytest.raises(ZeroDivisionError):
        tidecell.Agent(tools, model=model, on_question=lambda _: 1 / 0).run("go")


class Colour(enum.Enum):
    RED = "red"


class Place(TypedDict):
    line: int


@dataclass
class Author:
    favourite: Colour


@dataclass
class Finding:
    level: Literal["high", "low"]
    colour: Colour
    place: Place | None
    author: Author
    scores: dict[str, float] = field(default_factory=dict)


FINDING = {"level": "low", "colour": "red", "place": {"line": 2.0}, "author": {"favourite": "red"}}
LOADED = Finding("low", Colour.RED, {"line": 2}, Author(favourite=Colour.RED))


def test_functions_get_their_types_and_report_their_failures(tools, script):
    got = []

    def note(finding: Finding, count: Annotated[int, "How many"] = 1) -> Finding:
        got.append(finding)
        return finding

    def broken() -> None:
        raise KeyError("lost")

    async def later() -> str:
        return "awaited"

    calls = [call("a", "note", finding=FINDING), call("b", "note", finding={}), call("c", "broken"), call("d", "later")]
    model = script({"calls": [it["calls"][0] for it in calls]}, {"after": list("abcd"), "text": "done"})
    functions = [tidecell.Function(note, read_only=True), broken, later]
    ended = results(tidecell.Agent(tools, model=model, functions=functions).start("go"))
    assert got == [LOADED]
    assert json.loads(ended["a"][1]) == {**FINDING, "scores": {}}
    assert "Invalid arguments" in ended["b"][1]
    assert (ended["c"], ended["d"]) == (("error", "KeyError: 'lost'"), ("ok", "awaited"))


def test_an_answer_has_its_type(tools, script):
    model = script({"text": json.dumps([{**FINDING, "level": "odd"}])}, {"text": json.dumps([FINDING])}, {"text": "7"})
    agent = tidecell.Agent(tools, model=model)
    assert agent.run("go", output=list[Finding]).output == [LOADED]
    assert agent.run("again", output={"type": "integer"}).output == 7
    with pytest.raises(tidecell.ArgumentError, match="no JSON Schema"):
        agent.run("again", output=threading.Thread)


def test_an_async_function_runs_on_the_loop_and_ends_with_its_call(work, script):
    async def main():
        begun, ended = asyncio.Event(), asyncio.Event()

        async def forever() -> None:
            begun.set()
            try:
                await asyncio.Event().wait()
            finally:
                ended.set()

        async with tidecell.AsyncToolbox() as tools:
            started = tidecell.AsyncAgent(tools, model=script(call("a", "forever")), functions=[forever]).start("go")
            await begun.wait()
            await started.send("more")
            started.cancel()
            await ended.wait()
            await started.result()

    with pytest.raises(tidecell.RunError, match="cancelled"):
        asyncio.run(main())


class Cat(pydantic.BaseModel, strict=True):
    born: datetime.date


class Dog(Cat):
    bark: Annotated[int, pydantic.Field(gt=0)]

    @pydantic.field_validator("bark")
    @classmethod
    def is_even(cls, bark):
        assert bark % 2 == 0
        return bark


def test_other_types_are_left_to_pydantic(tools, script):
    model = script(*({"text": json.dumps({"born": "2020-01-02", "bark": bark})} for bark in (2, 0, 3)))
    agent = tidecell.Agent(tools, model=model)
    assert agent.run("go", output=Cat | Dog).output == Dog(born=datetime.date(2020, 1, 2), bark=2)
    with pytest.raises(tidecell.RunError, match="refuses") as raised:
        agent.run("again", output=Dog)
    assert (raised.value.reason, json.loads(raised.value.result.text)["bark"]) == ("output_schema", 3)


def test_the_model_cannot_change_a_bound_argument(tools, script):
    def fetch(root: "str", count: "int" = pydantic.Field(3, gt=0)) -> "Undefined":  # noqa: B008, F821
        """Fetches."""
        return f"{root} {count}"

    function = tidecell.Function(functools.partial(fetch, root="bound"))
    assert (function.tool["description"], list(function.tool["input_schema"]["properties"])) == ("Fetches.", ["count"])
    model = script(call("a", "fetch", root="chosen"), {"after": ["a"], "text": "done"})
    assert results(tidecell.Agent(tools, model=model, functions=[function]).start("go"))["a"] == ("ok", "bound 3")


def test_a_result_that_cannot_be_read_fails_its_call(tools, script):
    model = script(call("a", "huge"), {"after": ["a"], "text": "done"})
    agent = tidecell.Agent(tools, model=model, functions=[tidecell.Function(lambda: 10**400, name="huge")])
    assert "cannot be read" in results(agent.start("go"))["a"][1]


def test_an_agent_has_one_run_at_a_time(tools, script):
    agent = tidecell.Agent(tools, model=script(call("a", "shell", command="echo up; sleep 600"), {"text": "done"}))
    started = agent.start("go")
    next(event for event in started if event["type"] == "call.output")
    with pytest.raises(tidecell.ArgumentError, match="under way"):
        agent.run("too")
    started.cancel()
    assert agent.run("instead").text == "done"


def test_runs_that_are_cancelled_at_once_stay_in_the_conversation(tools, script):
    agent = tidecell.Agent(tools, model=script(*[{"text": "done"}] * 3))
    for prompt in ("first", "second"):
        with agent.start(prompt):
            pass
    result = agent.run("third")
    assert agent.session == result.session
    shown = run("tidecell", "session", "show", agent.session)
    assert all(prompt in shown for prompt in ("first", "second", "third"))


def test_a_value_is_no_type_of_answer(tools):
    with pytest.raises(tidecell.ArgumentError, match="a type or a JSON Schema"):
        tidecell.Agent(tools).run("go", output=LOADED)


def test_reading_the_events_of_a_run_that_cannot_start_raises(tools):
    with pytest.raises(tidecell.ArgumentError, match="nope"):
        list(tidecell.Agent(tools, model="nope/x").start("go"))
