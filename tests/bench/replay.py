"""The shapes of real coding sessions through several harnesses, and the bill for what each sends."""

from collections.abc import Iterator

import playback
from harnesses import Codex, Harness, Pi, Tidecell
from options import Options
from playback import Score
from report import Figure, Table, at_most, ratio

# Real names, because Tidecell goes by a model's window and prices.
MODELS = {"responses": "openai/gpt-6.2-sol", "messages": "anthropic/claude-sonnet-5-6"}
PI_WINDOW = 900_000  # tokens, so that pi never has to compact
BILLED_TARGET, TOKENS_TARGET = at_most(0.79, 0.70), at_most(0.60, 0.45)


def _against(label: str, ours: Score, name: str, peer: Score, targets: tuple[str, str] = ("", "")) -> Iterator[Figure]:
    measures = ("billed input", ours.billed, peer.billed), ("tokens", ours.tokens, peer.tokens)
    for (measure, mine, theirs), target in zip(measures, targets, strict=True):
        behind = f"{mine:,} against {theirs:,} tokens"
        yield Figure(f"{label}: {measure}, against {name}", ratio(mine / theirs), target, behind)


def _share_whole(score: Score) -> str:
    return f"{score.whole / score.turns:.1%}"


def _figures(label: str, ours: Score, keeping: Score, pi: Score, codex: Score | None = None) -> Iterator[Figure]:
    yield from _against(label, ours, "pi", pi, (BILLED_TARGET, TOKENS_TARGET))
    if codex:
        yield from _against(label, ours, "Codex", codex)
    yield from _against(f"{label}, `--keep-results`", keeping, "pi", pi)
    if codex:
        yield from _against(f"{label}, `--keep-results`", keeping, "Codex", codex)
    measure = f"{label}: requests that hold the last {playback.RECENT} calls whole"
    yield Figure(measure, _share_whole(ours), "no less than 100%", f"{ours.whole:,} of {ours.turns:,} turns")
    yield Figure(f"{label}: re-reads", f"{ours.rereads:,}", "", f"{ours.requests:,} requests against {pi.requests:,}")


def _details(label: str, totals: dict[str, Score]) -> Table:
    def row(harness: str, score: Score) -> tuple[str, ...]:
        counts = (f"{count:,}" for count in (score.requests, score.tokens, score.billed, score.rereads))
        return harness, *counts, _share_whole(score)

    head = "Harness", "Requests", "Input", "Billed", "Re-reads", "Recent calls whole"
    return Table(label, head, [row(harness, score) for harness, score in totals.items()])


def measure(options: Options) -> Iterator[Figure | Table]:
    """A scripted model repeats the calls of 16 real sessions, with filler of the same sizes. The sizes come from
    public Claude Code sessions that the developers of `entireio/cli` keep on that repository's `entire/checkpoints/v1`
    branch. An edit is played as a write. If the text that it replaced has left the context, the model first reads it
    again, at the price of a request. Tokens are bytes / 4. The bill is in plain input tokens: a repeated prefix costs
    0.05, new input 1.25 (2 if the harness asks for a one-hour cache), and a summary's own text 5. Turns follow without
    pauses, as in a headless run. Codex speaks only Responses. The model's choices are fixed, so this says nothing
    about task success."""
    sessions = playback.load("sessions")
    if options.quick:
        # The most bytes in the fewest turns, so that there may be something to clear.
        short = (session for session in sessions if len(session) <= 30)
        sessions = [max(short, key=lambda session: sum(call.result for turn in session for call in turn.calls))]
    for api, model in MODELS.items():
        harnesses: list[Harness] = [
            Tidecell(options.binary, model=model),
            Tidecell(options.binary, "--keep-results", model=model),
            Pi(api, PI_WINDOW),
        ]
        if api == "responses":
            harnesses.append(Codex())
        totals = {
            harness.name: playback.total([playback.run(session, harness) for session in sessions])
            for harness in harnesses
        }
        label = f"Replay, {api.title()}"
        yield from _figures(label, *totals.values())
        yield _details(label, totals)


def marathons(options: Options) -> Iterator[Figure | Table]:
    """As `replay`, on four sessions of 260 to 330 turns from the traces in `callanjfox/kv-cache-tester` (Apache-2.0,
    recorded at WEKA). Those hold only token counts, so each call's kind is guessed from its sizes, and what an edit
    needs is drawn from the other sessions. pi's window is too large for it to compact."""
    sessions = playback.load("marathons")
    if options.quick:
        sessions = [sessions[0][:20]]
    harnesses = Tidecell(options.binary, model=MODELS["responses"]), Pi("responses", PI_WINDOW)
    totals = {
        harness.name: playback.total([playback.run(session, harness) for session in sessions]) for harness in harnesses
    }
    ours, pi = totals.values()
    yield from _against("Marathons", ours, "pi", pi, (at_most(0.42, 0.35), ""))
    yield _details("Marathons", totals)
