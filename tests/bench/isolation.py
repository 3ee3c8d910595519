"""What isolation costs, and how well it holds beside guests that never yield."""

import re
import time
from collections.abc import Iterator
from functools import partial
from statistics import median

from dialogue import converse, serve_mcp
from options import Options, require
from report import Figure, duration
from rig import Rig, call
from scratch import median_run

SPINNERS = 8
SETTLE = 0.1  # seconds for a call that has started to reach its loop


def _latency(measure: str, samples: list[float], target: str) -> Figure:
    behind = f"the median of {len(samples)}; the slowest took {duration(max(samples))}"
    return Figure(f"{measure} beside {SPINNERS} spinning guests", duration(median(samples)), target, behind)


def neighbour(options: Options) -> Iterator[Figure]:
    """Echo calls over MCP, 10 ms apart, while other calls on the same server loop for ever."""
    samples = []
    with Rig(options) as rig:
        rig.install()
        with serve_mcp(rig) as client:
            for _ in range(SPINNERS):
                client.start("probe_spin")
            time.sleep(SETTLE)
            for _ in range(options.size(200)):
                time.sleep(0.01)
                samples.append(client.time_echo())
    yield _latency("A neighbour's call", samples, "50 ms")


def cancel(options: Options) -> Iterator[Figure]:
    """From writing a cancel to `run --inputs -` until reading that call's result. That call spins too."""
    victims = [f"victim_{n}" for n in range(options.size(50))]
    turns = [[call(victim, "probe_spin")] for victim in victims]
    turns[0][:0] = [call(f"spinner_{n}", "probe_spin") for n in range(SPINNERS)]
    samples = []
    with Rig(options) as rig:
        rig.install()
        rig.batch([call("compile", "probe_echo", text="")])
        with converse(rig, rig.agent(({"calls": calls} for calls in turns), "--inputs", "-")) as agent:
            for victim in victims:
                agent.receive(type="call.started", call=victim)
                time.sleep(SETTLE)
                started = time.monotonic()
                agent.send({"id": f"cancel_{victim}", "type": "cancel", "call": victim})
                result = agent.receive(type="call.finished")
                samples.append(time.monotonic() - started)
                require((result["call"], result["status"]) == (victim, "cancelled"), f"a cancel led to {result}")
    yield _latency("A cancel", samples, "20 ms")


def confinement(options: Options) -> Iterator[Figure]:
    """A run whose `script/` model calls `shell` with `true` once a turn, less the same run with `--unconfined`,
    divided by the turns; the median of three runs. The second figure also holds what a process sets up only once.
    The third is from one command in a batch, which makes files with `touch` and removes them again."""
    with Rig(options) as rig:
        tier = re.findall(r"confinement +(\w+)", rig.run([rig.binary, "doctor"]).stdout)[0]
        for count, label in (options.size(100), "each command of a run"), (1, "a run of one command"):
            turns = [[call(f"true_{n}", "shell", command="true")] for n in range(count)]
            confined, free = (
                median_run(3, partial(rig.play, turns, *flags)).seconds / count for flags in ([], ["--unconfined"])
            )
            behind = f"{duration(confined)} under {tier} against {duration(free)} with `--unconfined`"
            yield Figure(f"Time that confinement adds to {label}", duration(confined - free), "25 ms", behind)
        count = options.size(2_000)
        churn = [call("churn", "shell", command=f"mkdir d && (cd d && seq {count} | xargs touch) && rm -r d")]
        confined, free = (
            median_run(3, partial(rig.batch, churn, flags=flags)).seconds / count for flags in ([], ["--unconfined"])
        )
        behind = f"{duration(confined)} under {tier} against {duration(free)} with `--unconfined`"
        yield Figure("Time that it adds to a file that is made and removed", duration(confined - free), "", behind)
