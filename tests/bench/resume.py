"""How long a stored session takes to go on."""

from collections.abc import Iterator

from model import Json
from options import Options, require
from report import Figure, at_most, duration, mebibytes, time_against
from rig import Rig, echoes, events
from scratch import Run, median_run

CALLS_PER_TURN = 3
RECORDS_PER_TURN = CALLS_PER_TURN + 2  # the results, a request and a response
REPEATS = 5


def _resume(options: Options, records: int) -> Run:
    turns = [echoes(CALLS_PER_TURN, f"turn_{n}") for n in range(records // RECORDS_PER_TURN)]
    with Rig(options) as rig:
        rig.install()
        session = events(rig.play(turns, "--blocking"))[0]["session"]
        with (rig.home / "tidecell/sessions" / session / "log.jsonl").open() as log:
            stored = sum(1 for _ in log)
        require(records <= stored <= records * 1.01 + 10, f"the log has {stored} records, not {records}")

        # A script goes on from its place, so the replies that were played need only hold theirs.
        played: list[Json] = [{}] * (len(turns) + 1)
        command = rig.agent(played + [{"text": "Resumed."}] * (REPEATS + 1), "--blocking", "--resume", session)
        run = median_run(REPEATS, lambda: rig.run(command, sample=0.01))
    require(events(run)[-1].get("answer") == "Resumed.", f"the resumed run ended with {events(run)[-1]}")
    return run


def measure(options: Options) -> Iterator[Figure]:
    """A whole `run --resume` that takes one more message, gets a `script/` model's reply and exits; the median of
    five runs. The log is that of a real run with three echo calls a turn, never compacted, and is in the page cache."""
    usual = options.size(10_000)
    small, large = _resume(options, usual), _resume(options, usual * 10)
    yield Figure(
        f"Resume of {usual:,} records", duration(small.seconds), "0.5 s", f"peak {mebibytes(small.peaks.alone)}"
    )
    label = f"Resume of {usual * 10:,} records against {usual:,}"
    yield time_against(label, large.seconds, small.seconds, f"about {at_most(10)}")
