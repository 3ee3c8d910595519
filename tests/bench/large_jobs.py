"""Large jobs for the first-party tools, beside the native programs that do the same."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from statistics import median

import peers
import samples
from options import BenchError, Options, require
from report import Figure, at_most, time_against
from rig import Rig
from scratch import Command

PATTERN = "alarm($NAME, $$$REST)"


def _call(rig: Rig, tool: str, **arguments: object) -> Command:
    return [rig.binary, "call", tool, json.dumps(arguments)]


def _megabytes(*files: Path) -> str:
    return f"{sum(file.stat().st_size for file in files) / 1e6:.1f} MB"


def _in_turns(options: Options, rig: Rig, job: str, ours: Command, theirs: Command) -> Figure:
    """The check of the answers has warmed the caches."""
    pairs = [(rig.run(ours).seconds, rig.run(theirs).seconds) for _ in range(options.size(7))]
    our_time, their_time = map(median, zip(*pairs, strict=True))
    return time_against(f"A large job: {job}", our_time, their_time, at_most(2, 1.2))


def _compare(
    options: Options, rig: Rig, job: str, ours: Command, theirs: Command, answer: Callable[[str], Sequence[object]]
) -> Figure:
    our_text, their_text = rig.run(ours).stdout, rig.run(theirs).stdout
    is_same = answer(our_text) and answer(our_text) == answer(their_text)
    require(is_same, f"the answers differ for {job}:\n{our_text[:500]}\n{their_text[:500]}")
    return _in_turns(options, rig, job, ours, theirs)


def _jq(options: Options, rig: Rig) -> Figure:
    file = samples.write_json(rig.workspace / "large.json", options.size(150_000))
    ours = _call(rig, "jq_query", path=file.name, filter=samples.JQ_FILTER)
    theirs: Command = [peers.system_program("jq"), "-c", samples.JQ_FILTER, file]
    version = rig.run([theirs[0], "--version"]).stdout.strip()
    job = f"`jq_query` groups {_megabytes(file)}, against `{version}`"
    return _compare(options, rig, job, ours, theirs, samples.totals)


def _database(options: Options, rig: Rig) -> Figure:
    rows = options.size(2_000_000)
    file = samples.write_database(rig.workspace / "large.db", rows)
    ours = _call(rig, "sqlite_query", path=file.name, sql=samples.SQL)
    theirs: Command = [peers.system_program("sqlite3"), "-readonly", file, samples.SQL]
    job = f"`sqlite_query` groups {rows:,} rows of a database, against `sqlite3`"
    return _compare(options, rig, job, ours, theirs, samples.totals)


def _csv(options: Options, rig: Rig) -> Figure:
    path = "large/tides.csv"
    (rig.workspace / "large").mkdir()
    file = samples.write_csv(rig.workspace / path, options.size(500_000))
    ours = _call(rig, "sqlite_query", path=path, sql=samples.SQL)
    theirs: Command = [peers.system_program("sqlite3"), ":memory:", f".import --csv {path} tides", samples.SQL]
    job = f"`sqlite_query` groups {_megabytes(file)} of CSV, against `sqlite3` with `.import`"
    return _compare(options, rig, job, ours, theirs, samples.totals)


def _places(text: str) -> list[tuple[str, str]]:
    return sorted(re.findall(r"(unit_\d+\.py):(\d+):", text))


def _ast(options: Options, rig: Rig) -> Figure:
    # Few enough that all the matches fit in one answer.
    folder = samples.write_sources(rig.workspace / "sources", options.size(200))
    ours = _call(rig, "ast_search", path=folder.name, pattern=PATTERN, language="python")
    theirs: Command = [peers.python_program("ast-grep"), "run", "-j", "1", "-l", "python", "-p", PATTERN, folder.name]
    job = f"`ast_search` of {_megabytes(*folder.iterdir())} of Python, against `ast-grep run -j 1`"
    return _compare(options, rig, job, ours, theirs, _places)


def _pdf(options: Options, rig: Rig) -> Figure:
    pages = options.size(500)
    file = samples.write_pdf(rig.workspace / "large.pdf", pages)
    ours = _call(rig, "read", path=file.name)
    theirs: Command = [peers.system_program("pdftotext"), file, "-"]

    # `read` converts all of the document and shows a part, so its two ends are compared.
    first_part = rig.run(ours).stdout
    lines = re.search(r"\[lines 1-\d+ of (\d+);", first_part)
    if lines is None:
        raise BenchError(f"`read` did not count the PDF's lines: {first_part[-500:]}")
    last_part = rig.run(_call(rig, "read", path=file.name, offset=int(lines[1]) - 10)).stdout
    start, end, whole = map(samples.words, (first_part, last_part, rig.run(theirs).stdout))
    require(start and start == whole[: len(start)], "`read` and pdftotext differ at the PDF's start")
    require(end and end == whole[-len(end) :], "`read` and pdftotext differ at the PDF's end")
    return _in_turns(options, rig, f"`read` of a PDF of {pages} pages, against `pdftotext`", ours, theirs)


def measure(options: Options, rig: Rig) -> Iterator[Figure]:
    for job in (_jq, _database, _csv, _ast, _pdf):
        yield job(options, rig)
