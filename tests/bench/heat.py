"""One harness on one task, and its score."""

import re
from dataclasses import dataclass
from itertools import takewhile
from operator import eq

from harnesses import Harness
from memory import Peaks
from model import BYTES_PER_TOKEN, Model, Reply, Request
from options import require
from scratch import Scratch
from task import LATENCY, Task

CACHED_PRICE = 0.1


@dataclass(frozen=True)
class Score:
    requests: int
    first: int
    tokens: int
    billed: int
    seconds: float
    ideal: float
    peaks: Peaks


def total(scores: list[Score]) -> Score:
    """Counts and times are summed. The first request and each peak are the largest."""
    return Score(
        requests=sum(score.requests for score in scores),
        first=max(score.first for score in scores),
        tokens=sum(score.tokens for score in scores),
        billed=sum(score.billed for score in scores),
        seconds=sum(score.seconds for score in scores),
        ideal=sum(score.ideal for score in scores),
        peaks=Peaks(
            alone=max(score.peaks.alone for score in scores),
            with_children=max(score.peaks.with_children for score in scores),
            with_compiler=max(score.peaks.with_compiler for score in scores),
        ),
    )


def bill(requests: list[Request]) -> int:
    size = 0.0
    previous: list[str] = []
    for request in requests:
        parts = request.parts()
        shared = sum(takewhile(bool, map(eq, previous, parts)))
        size += CACHED_PRICE * sum(map(len, parts[:shared])) + sum(map(len, parts[shared:]))
        previous = parts
    return round(size / BYTES_PER_TOKEN)


def _completed(request: Request) -> set[str]:
    return set(re.findall(r"step (\w+) is complete", request.text))


def run(task: Task, harness: Harness) -> Score:
    issued: set[str] = set()

    def policy(request: Request) -> Reply:
        done = _completed(request)
        if done >= set(task.steps):
            return Reply("All done.")
        ready = [name for name, step in task.steps.items() if name not in issued and done >= set(step.needs)]
        issued.update(ready)
        if ready:
            return Reply(calls=[harness.shell(f"call_{name}", f"sh steps/{name}.sh") for name in ready])
        return harness.wait(request, len(model.requests))

    with Scratch() as scratch, Model(policy, LATENCY) as model:
        task.write(scratch.workspace)
        ran = scratch.run(harness.prepare(scratch, model.url), sample=0.1, children=True)
    requests = model.requests
    require(requests and _completed(requests[-1]) >= set(task.steps), f"{harness.name} did not finish {task.name}")
    sizes = [request.tokens for request in requests]
    seconds = ran.ended - requests[0].at
    return Score(len(requests), sizes[0], sum(sizes), bill(requests), seconds, task.critical_path(), ran.peaks)
