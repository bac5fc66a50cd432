"""CSV and its relatives, read as text so that `007` and `250.10` stay as written."""

import csv
import gzip
import io
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import polars as pl

from doctoragents_local.data import limits
from doctoragents_local.data.config import Source
from doctoragents_local.data.formats.faults import WrongEncoding
from doctoragents_local.data.headers import HEAD_ROWS, find_header, matches, with_header
from doctoragents_local.errors import InputError

HEAD_BYTES = 2**21


class Layout(NamedTuple):
    separator: str
    header: list[str]
    start: int  # the number of lines above the header
    score: tuple[int, int]


def read_delimited(path: Path, source: Source, needed: Sequence[str]) -> pl.DataFrame:
    """Read a text file, gzipped or not, finding its separator and its header."""
    encoding = source.encoding
    try:
        content = _content(path, encoding)
        head = content[:HEAD_BYTES].decode("utf-8-sig", errors="replace")
        if "\0" in head[:8]:  # UTF-16 without its mark is valid UTF-8
            raise UnicodeError
        if not head.strip():
            raise InputError(f"{path.name} is empty, without even a header. Export it again.")
        lines = list(islice(io.StringIO(head, newline=""), HEAD_ROWS))
        layout = max(
            (_layout(lines, separator, needed) for separator in ",;\t|"), key=lambda each: each.score
        )
        _check_end(content, layout, path.name)
        return _body(content, layout, lines, path.name)
    except UnicodeError:
        raise WrongEncoding(
            f"{path.name} is not text in {encoding}.\nAdd its encoding to this table in dal.toml, such as  "
            'encoding = "cp1252"  (Windows) or "utf-16".'
        ) from None
    except zlib.error as error:
        raise gzip.BadGzipFile(error) from None


def _content(path: Path, encoding: str) -> bytes:
    """The file as plain UTF-8. Polars would map it, and a mapped file that shrinks kills the process."""
    if path.suffix.lower() != ".gz":
        return path.read_bytes() if encoding == "utf-8" else path.read_bytes().decode(encoding).encode()
    unpacked = io.BytesIO()
    with gzip.open(path) as file:
        while block := file.read(2**24):
            unpacked.write(block)
            limits.enforce(unpacked.tell(), limits.TABLE_BYTES, f"{path.name}, bytes", "Export fewer rows.")
    return unpacked.getvalue() if encoding == "utf-8" else unpacked.getvalue().decode(encoding).encode()


def _layout(lines: list[str], separator: str, needed: Sequence[str]) -> Layout:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows, starts = [], [0]
    try:
        for row in reader:
            rows.append(row)
            starts.append(reader.line_num)
    except csv.Error:  # a cell longer than the csv module takes: the header is above it
        pass
    if not rows:
        return Layout(separator, [], 0, (-1, 0))
    at = find_header(rows, needed)
    alike = sum(len(row) == len(rows[at]) > 1 for row in rows[at:])
    return Layout(
        separator, rows[at], starts[at], (matches(rows[at], needed), alike * len(rows[at]) // (at + 1))
    )


def _check_end(content: bytes, layout: Layout, file: str) -> None:
    """Refuse a file that stops in the middle of a row, as an unfinished export does."""
    if content.endswith((b"\n", b"\r")):
        return
    lines = [line.decode(errors="replace") for line in content[-HEAD_BYTES:].splitlines()[-2:]]
    with suppress(csv.Error, ValueError):  # the reader reports those
        before, last = csv.reader(lines, delimiter=layout.separator, skipinitialspace=True)
        # A line with an odd number of quotes is part of a cell that has several lines.
        whole_lines = not any(line.count('"') % 2 for line in lines)
        if whole_lines and "".join(last).strip(" \t\x1a") and len(last) < len(before) == len(layout.header):
            raise InputError(
                f"{file} ends in the middle of a row.\n"
                "Export it again or, if it is whole, end its last line with a line break."
            )


def _body(content: bytes, layout: Layout, lines: list[str], file: str) -> pl.DataFrame:
    limits.enforce(len(layout.header), limits.COLUMNS, f"{file}, columns", "Export it as a long table.")
    schema = {str(at): pl.String for at in range(len(layout.header))}
    body = None
    if not any(f'{layout.separator} "' in line for line in lines):
        with suppress(pl.exceptions.PolarsError):
            body = pl.read_csv(
                content,
                has_header=False,
                skip_lines=layout.start,
                schema=schema,
                separator=layout.separator,
                eol_char="\r" if lines[0].endswith("\r") else "\n",
            ).slice(1)
    if body is None:
        rows = _typed_rows(content, layout, file)
        batches = iter(lambda: list(islice(rows, 100_000)), [])
        body = pl.concat(pl.DataFrame(batch, schema=schema, orient="row") for batch in batches).slice(1)
    if (body["0"] == layout.header[0]).any():  # files that were pasted together repeat their header
        cells = zip(schema, layout.header, strict=True)
        body = body.remove(pl.all_horizontal(pl.col(at).fill_null("") == name for at, name in cells))
    return with_header(body, layout.header, file)


def _typed_rows(content: bytes, layout: Layout, file: str) -> Iterator[list[str | None]]:
    """The slow way, for what Polars refuses. It takes 5'6" as text, and names the line that is at fault."""
    width = len(layout.header)
    with io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig", newline="") as text:
        lines = islice(text, layout.start, None)
        reader = csv.reader(lines, delimiter=layout.separator, skipinitialspace=True, strict=True)
        line = layout.start + 1
        try:
            for row in reader:
                if any(row[width:]):
                    raise csv.Error(f"{len(row)} cells, but the header has {width}")
                yield [cell or None for cell in row[:width]] + [None] * (width - len(row))
                line = layout.start + reader.line_num + 1
        except csv.Error as error:
            raise InputError(
                f"{file}, line {line}: {error}.\nA cell with a separator or line break must be in double "
                "quotes, with its own quotes doubled. Correct the file or export it again."
            ) from None
