"""How soon a harness asks its model."""

from collections.abc import Iterator
from statistics import median

from harnesses import Harness, Pi, Tidecell
from model import Model, Reply
from options import Options, require
from report import Figure, at_most, time_against
from rig import Rig
from scratch import Scratch

# In a quick run too, as the tools of only a few plugins would be declared and not listed.
PLUGINS = 20


def _first_request(scratch: Scratch, harness: Harness, repeats: int, offered: list[str]) -> float:
    with Model(lambda _: Reply("Done.")) as model:
        command = harness.prepare(scratch, model.url)

        def once() -> float:
            model.requests.clear()
            run = scratch.run(command)
            require(model.requests, f"{harness.name} sent no request")
            sent = model.requests[0].text
            require(all(tool in sent for tool in offered), f"{harness.name} did not offer all of {offered}")
            return model.requests[0].at - run.started

        once()
        return median(once() for _ in range(repeats))


def measure(options: Options) -> Iterator[Figure]:
    """From starting the program until a loopback server has read and parsed its first request; the median of ten
    runs, after one that warms the caches. Each plugin is a copy of the test plugin with a digest of its own, and the
    request must name them all. pi has no extensions."""
    names = [f"p{n}" for n in range(PLUGINS)]
    pi = Pi()
    with Rig(options) as rig, Scratch() as scratch:
        for name in names:
            rig.install(name, distinct=True)
        ours = _first_request(rig, Tidecell(options.binary), options.size(10), [f"{name} (" for name in names])
        theirs = _first_request(scratch, pi, options.size(10), [])
    label = f"Start to first request with {len(names)} plugins, against {pi.name}"
    yield time_against(label, ours, theirs, at_most(0.05, 0.03))
