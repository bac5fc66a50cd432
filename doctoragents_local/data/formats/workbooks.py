"""Excel and OpenDocument workbooks."""

import zipfile
from collections.abc import Sequence
from pathlib import Path

import fastexcel
import polars as pl

from doctoragents_local.data import limits
from doctoragents_local.data.cells import as_text
from doctoragents_local.data.config import Source
from doctoragents_local.data.headers import HEAD_ROWS, find_header, matches, with_header
from doctoragents_local.errors import InputError

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def read_workbook(path: Path, source: Source, needed: Sequence[str]) -> pl.DataFrame:
    """Read the sheet that `source` names, or else the one with most of the `needed` columns."""
    if path.suffix.lower() != ".xls":
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        limits.enforce(size, limits.WORKBOOK_BYTES, f"{path.name}, bytes when unpacked", "Save it as CSV.")
    book = fastexcel.read_excel(path)
    if source.sheet is not None and source.sheet not in book.sheet_names:
        raise InputError(f'{path.name} has no sheet "{source.sheet}". It has: {", ".join(book.sheet_names)}.')
    heads = {
        name: book.load_sheet(
            name, header_row=None, skip_rows=0, n_rows=HEAD_ROWS, dtypes="string"
        ).to_polars()
        for name in ([source.sheet] if source.sheet else book.sheet_names)
    }
    tops = {name: [[cell or "" for cell in row] for row in head.rows()] for name, head in heads.items()}
    found = {name: max(matches(row, needed) for row in rows) for name, rows in tops.items() if rows}
    filled = [name for name, count in found.items() if count == max(found.values())]
    if len(filled) != 1:
        raise InputError(
            f'{path.name} has several sheets: {", ".join(filled)}.\nAdd  sheet = "{filled[0]}"  (or another) '
            "to this table in dal.toml."
            if filled
            else f"{path.name} is empty. Export it again."
        )
    rows = tops[filled[0]]
    at = find_header(rows, needed)
    body = book.load_sheet(filled[0], header_row=at, schema_sample_rows=None).to_polars()
    # Excel has no type for a date without a time: it stores midnight.
    midnight = r"^(\d{4}-\d\d-\d\d) 00:00:00$"
    body = pl.DataFrame(
        as_text(column).str.replace(midnight, "$1") if column.dtype in (pl.Datetime, pl.String) else column
        for column in body
    )
    return with_header(body, rows[at], path.name)
