"""One harness on the shape of one real session, and its bill. The JSON files have the shapes, and their credit."""

import json
import re
from collections.abc import Generator
from dataclasses import astuple, dataclass
from itertools import count, takewhile
from operator import eq
from pathlib import Path

from harnesses import Harness
from model import BYTES_PER_TOKEN, Call, Model, Reply, Request
from options import require
from scratch import Scratch

# Prices, in units of one plain input token.
CACHED, WRITTEN, WRITTEN_FOR_AN_HOUR, OUTPUT = 0.05, 1.25, 2.0, 5.0
CACHED_REQUESTS = 3  # how many earlier requests a prefix is looked up in
RECENT = 10  # calls that should always be in the context whole

SUMMARY = "What was done so far, and what remains. " * 150
CHATTER = "So far, so good. "
LINE_BYTES = 36
COMMAND_BYTES = 40  # the arguments of a shell call, before they are padded


@dataclass(frozen=True)
class Shape:
    """A call, reduced to its sizes in bytes."""

    number: int
    kind: str  # read, write or shell
    arguments: int
    result: int
    needs: int | None  # the call that showed or wrote the text that this one replaces


@dataclass(frozen=True)
class Turn:
    text: int
    calls: list[Shape]


Session = list[Turn]


@dataclass(frozen=True)
class Score:
    turns: int
    whole: int  # turns whose request held all the recent calls
    rereads: int
    requests: int
    tokens: int
    billed: int


def total(scores: list[Score]) -> Score:
    return Score(*map(sum, zip(*map(astuple, scores), strict=True)))


def load(name: str) -> list[Session]:
    sessions = []
    for turns in json.loads(Path(__file__).with_name(f"{name}.json").read_text())["sessions"]:
        numbers = count()
        sessions.append([Turn(text, [Shape(next(numbers), *call) for call in calls]) for text, calls in turns])
    return sessions


def _path(number: int) -> str:
    return f"src/unit_{number}.rs"


def _filler(size: int, number: int) -> str:
    """Code-like lines, with the call's mark in the middle, where a cut to head and tail would lose it."""
    seeds = range(number, number + size // LINE_BYTES)
    lines = [f"    let v{seed * 7919 % 9973:04} = step(state, {seed * 104729 % 65521:05});" for seed in seeds]
    lines.insert(len(lines) // 2, f"mark<{number}>")
    return "\n".join(lines) + "\n"


def _marks(request: Request) -> set[int]:
    return set(map(int, re.findall(r"mark<(\d+)>", request.text)))


def _call(harness: Harness, shape: Shape) -> Call:
    id, path = f"call_{shape.number:024}", _path(shape.number)
    if shape.kind == "read":
        return harness.read(id, path)
    if shape.kind == "write":
        return harness.write(id, path, _filler(shape.arguments, shape.number))
    padding = "-" * (shape.arguments - COMMAND_BYTES)
    return harness.shell(id, f"cat {path} # {padding}" if padding else f"cat {path}")


def _asks_for_a_summary(request: Request) -> bool:
    return not request.body.get("tools") or '"[summary]' in request.parts()[-1]


class _Player:
    """The scripted model: it makes a session's calls in order, and reads again what an edit needs and has lost."""

    def __init__(self, session: Session, harness: Harness) -> None:
        self.whole = self.rereads = 0
        self.finished = False
        self._script = self._play(session, harness)
        self._reply = next(self._script)

    def _play(self, session: Session, harness: Harness) -> Generator[Reply, Request, None]:
        request = yield Reply()
        issued: list[int] = []
        for turn in session:
            held, first = _marks(request), turn.calls[0].number
            self.whole += held >= set(issued[-RECENT:])
            needed = {call.needs for call in turn.calls if call.needs is not None and call.needs < first}
            if lost := sorted(needed - held):
                self.rereads += len(lost)
                issued += lost
                yield Reply(calls=[harness.read(f"again_{first}_{number}", _path(number)) for number in lost])
            issued += [call.number for call in turn.calls]
            request = yield Reply(CHATTER * (turn.text // len(CHATTER)), [_call(harness, call) for call in turn.calls])
        self.finished = True
        while True:
            yield Reply("All done.")

    def answer(self, request: Request) -> Reply:
        if _asks_for_a_summary(request):
            return Reply(SUMMARY)
        text = request.text
        if any(f"[running as {call.id}]" in text and f'call=\\"{call.id}\\"' not in text for call in self._reply.calls):
            return Reply("Waiting.")  # Only on a busy machine does Tidecell wake the model before a call has ended.
        self._reply = self._script.send(request)
        return self._reply


def _bill(requests: list[Request]) -> tuple[int, int]:
    """The tokens sent, and what they are billed as."""
    sent, billed = 0, 0.0
    cache: list[list[str]] = []
    for request in requests:
        parts = request.parts()
        shared = max((sum(takewhile(bool, map(eq, earlier, parts))) for earlier in cache), default=0)
        written = WRITTEN_FOR_AN_HOUR if '"ttl": "1h"' in request.text else WRITTEN
        sent += sum(map(len, parts))
        billed += CACHED * sum(map(len, parts[:shared])) + written * sum(map(len, parts[shared:]))
        billed += OUTPUT * len(SUMMARY) if _asks_for_a_summary(request) else 0
        cache = [*cache, parts][-CACHED_REQUESTS:]
    return sent // BYTES_PER_TOKEN, round(billed / BYTES_PER_TOKEN)


def run(session: Session, harness: Harness) -> Score:
    player = _Player(session, harness)
    with Scratch() as scratch, Model(player.answer) as model:
        (scratch.workspace / "src").mkdir()
        for turn in session:
            for call in turn.calls:
                (scratch.workspace / _path(call.number)).write_text(_filler(call.result, call.number))
        scratch.run(harness.prepare(scratch, model.url))
    require(player.finished, f"{harness.name} did not finish a session of {len(session)} turns")
    return Score(len(session), player.whole, player.rereads, len(model.requests), *_bill(model.requests))
