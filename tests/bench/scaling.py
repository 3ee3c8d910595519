"""Whether ten times the work takes at most ten times the time and memory."""

from collections.abc import Callable, Iterator
from functools import partial

from options import Options
from report import Figure, at_most, memory_against, time_against
from rig import SAMPLE, Rig, call, echoes
from scratch import Run, median_run


def _tenfold(what: str, usual: int, prepare: Callable[[int], Callable[[], Run]]) -> Iterator[Figure]:
    small, large = (median_run(3, prepare(count)) for count in (usual, usual * 10))
    label = f"{usual * 10:,} {what} against {usual:,}"
    yield time_against(f"{label}: time", large.seconds, small.seconds, at_most(10))
    yield memory_against(f"{label}: peak memory", large.peaks.alone, small.peaks.alone, at_most(10))


def calls(options: Options) -> Iterator[Figure]:
    """Echo calls in one batch, and then in one response of a `script/` model. Each `scale-` figure compares whole
    runs, start-up included, each the median of three. Memory is the peak resident set, read every 2 ms."""
    with Rig(options) as rig:
        rig.install()
        usual = options.size(1_000)
        yield from _tenfold("calls in a batch", usual, lambda count: partial(rig.batch, echoes(count), SAMPLE))
        yield from _tenfold("calls in a turn", usual, lambda count: partial(rig.play, [echoes(count)], sample=SAMPLE))


def turns(options: Options) -> Iterator[Figure]:
    """Turns of one echo call, with a `script/` model. That leaves out the bytes of requests, which grow with the
    square of the turns in any harness that sends the whole conversation each time."""

    def prepare(count: int) -> Callable[[], Run]:
        return partial(rig.play, [[echo] for echo in echoes(count)], sample=SAMPLE)

    with Rig(options) as rig:
        rig.install()
        yield from _tenfold("turns", options.size(500), prepare)


def plugins(options: Options) -> Iterator[Figure]:
    """A run that calls each installed plugin once. They are one component under many names, loaded for each."""
    names: list[str] = []

    def prepare(count: int) -> Callable[[], Run]:
        while len(names) < count:
            names.append(f"p{len(names)}")
            rig.install(names[-1])
        return partial(rig.play, [[call(name, f"{name}_echo", text="hello") for name in names]], sample=SAMPLE)

    with Rig(options) as rig:
        yield from _tenfold("plugins", options.size(20), prepare)


def output(options: Options) -> Iterator[Figure]:
    """A run in which one call streams that much text, with its events written to a file."""

    def prepare(kilobytes: int) -> Callable[[], Run]:
        return partial(rig.play, [[call("flood", "probe_flood", bytes=kilobytes * 1_000)]], sample=SAMPLE)

    with Rig(options) as rig:
        rig.install()
        yield from _tenfold("kB of output", options.size(5_000), prepare)
