"""Seeded inputs for the tools: tables, source code and documents."""

import csv
import json
import re
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from random import Random
from zipfile import ZIP_DEFLATED, ZipFile

SEED = 1
# No tool says one of these in a note of its own, so they pick a document's text out of any layout.
WORDS = ("anchor", "beacon", "channel", "current", "estuary", "harbour", "lagoon", "mooring", "reef", "shoal", "swell")
COLUMNS = ("id", "port", "height", "note")
SQL = "select port, count(*), sum(height) from tides group by port order by port"
JQ_FILTER = "group_by(.port)[] | [.[0].port, length, (map(.height) | add)]"
FUNCTION = '''def {name}(readings, limit={limit}):
    """{summary}"""
    total = 0
    for index, reading in enumerate(readings):
        if reading.height > limit and index % {step} == 0:
            total += scale(reading.height, {step}) - offsets["{word}"]
    {report}("{word}", total, limit)
    return total
'''
OFFICE = "http://schemas.openxmlformats.org"


def _sentence(random: Random, length: int) -> str:
    return " ".join(random.choices(WORDS, k=length))


def words(text: str) -> list[str]:
    return [word for word in re.findall("[a-z]+", text) if word in WORDS]


def totals(text: str) -> list[tuple[str, str, str]]:
    """The rows that answer SQL or JQ_FILTER, in whichever format."""
    return re.findall(r"(port\d+)\D+(\d+)\D+(\d+)", text)


def _rows(count: int) -> Iterator[tuple[int, str, int, str]]:
    random = Random(SEED)
    for id in range(count):
        yield id, f"port{random.randrange(20):02}", random.randrange(1_000), _sentence(random, 3)


def write_json(file: Path, rows: int) -> Path:
    file.write_text(json.dumps([dict(zip(COLUMNS, row, strict=True)) for row in _rows(rows)]))
    return file


def write_csv(file: Path, rows: int) -> Path:
    with file.open("w", newline="") as stream:
        writer = csv.writer(stream, lineterminator="\n")
        writer.writerow(COLUMNS)
        writer.writerows(_rows(rows))
    return file


def write_database(file: Path, rows: int) -> Path:
    with closing(sqlite3.connect(file)) as database, database:
        database.execute("create table tides (id integer primary key, port text, height integer, note text)")
        database.executemany("insert into tides values (?, ?, ?, ?)", _rows(rows))
    return file


def write_sources(folder: Path, files: int) -> Path:
    """Python modules of 20 kB, with the functions `gauge_0` and so on. Nine in ten call `alarm`, once."""
    random = Random(SEED)
    folder.mkdir()
    for module in range(files):
        alarmed = random.randrange(60) if module % 10 != 9 else None
        functions = [
            FUNCTION.format(
                name=f"gauge_{n}",
                limit=random.randrange(1_000),
                summary=_sentence(random, 6),
                step=random.randrange(2, 9),
                word=random.choice(WORDS),
                report="alarm" if n == alarmed else "record",
            )
            for n in range(60)
        ]
        (folder / f"unit_{module}.py").write_text("\n\n".join(functions))
    return folder


def _pdf_page(random: Random) -> bytes:
    """A compressed stream of five paragraphs, each of nine lines."""
    paragraphs = ["".join(f"({_sentence(random, 12)}) Tj T*\n" for _ in range(9)) for _ in range(5)]
    stream = zlib.compress(f"BT /F1 10 Tf 13 TL 60 740 Td {'T* '.join(paragraphs)} ET".encode())
    return b"<< /Length %d /Filter /FlateDecode >>\nstream\n%s\nendstream" % (len(stream), stream)


def write_pdf(file: Path, pages: int) -> Path:
    random = Random(SEED)
    numbers = range(4, 4 + 2 * pages, 2)  # of the pages' objects; each is followed by its stream
    kids = b" ".join(b"%d 0 R" % number for number in numbers)
    objects = [
        b"<< /Type /Catalog /Pages 2 0 R >>",
        b"<< /Type /Pages /Count %d /Kids [%s] >>" % (pages, kids),
        b"<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica /Encoding /WinAnsiEncoding >>",
    ]
    page = b"<< /Type /Page /Parent 2 0 R /MediaBox [0 0 612 792] /Resources << /Font << /F1 3 0 R >> >>"
    for number in numbers:
        objects += [page + b" /Contents %d 0 R >>" % (number + 1), _pdf_page(random)]

    body = bytearray(b"%PDF-1.4\n")
    index = bytearray(b"xref\n0 %d\n0000000000 65535 f \n" % (len(objects) + 1))
    for number, content in enumerate(objects, 1):
        index += b"%010d 00000 n \n" % len(body)
        body += b"%d 0 obj\n%s\nendobj\n" % (number, content)
    trailer = b"trailer\n<< /Size %d /Root 1 0 R >>\nstartxref\n%d\n%%%%EOF\n" % (len(objects) + 1, len(body))
    file.write_bytes(body + index + trailer)
    return file


def write_docx(file: Path, paragraphs: int) -> Path:
    random = Random(SEED)
    body = "".join(f"<w:p><w:r><w:t>{_sentence(random, 50)}</w:t></w:r></w:p>" for _ in range(paragraphs))
    parts = {
        "[Content_Types].xml": f'<Types xmlns="{OFFICE}/package/2006/content-types">'
        '<Default Extension="rels" ContentType="application/vnd.openxmlformats-package.relationships+xml"/>'
        '<Override PartName="/word/document.xml" '
        'ContentType="application/vnd.openxmlformats-officedocument.wordprocessingml.document.main+xml"/></Types>',
        "_rels/.rels": f'<Relationships xmlns="{OFFICE}/package/2006/relationships"><Relationship Id="rId1" '
        f'Type="{OFFICE}/officeDocument/2006/relationships/officeDocument" Target="word/document.xml"/>'
        "</Relationships>",
        "word/document.xml": f'<w:document xmlns:w="{OFFICE}/wordprocessingml/2006/main">'
        f"<w:body>{body}</w:body></w:document>",
    }
    with ZipFile(file, "w", ZIP_DEFLATED) as archive:
        for name, xml in parts.items():
            archive.writestr(name, '<?xml version="1.0" encoding="UTF-8"?>' + xml)
    return file


def snippets(count: int) -> list[str]:
    random = Random(SEED)
    return [_sentence(random, 20) for _ in range(count)]
