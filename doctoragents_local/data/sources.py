"""From a table's entry in `dal.toml` to its raw frame. Cells are not interpreted here."""

import glob
import gzip
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import fastexcel
import polars as pl

from doctoragents_local.data import limits
from doctoragents_local.data.cells import as_text
from doctoragents_local.data.config import Source
from doctoragents_local.data.delimited import read_delimited
from doctoragents_local.data.headers import HEAD_ROWS, find_header, matches, pick, with_header
from doctoragents_local.data.names import literal, suggestion, with_choices
from doctoragents_local.errors import InputError

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
STATISTICAL = {".sas7bdat": "sas7bdat", ".xpt": "xport", ".sav": "sav", ".zsav": "sav", ".dta": "dta"}
SMALLER = "Export only the cohort's subjects and the columns that the study uses."


def matching_files(source: Source, root: Path) -> list[Path]:
    """The files that the table's path or glob names, which may be none."""
    if (root / source.path).is_file():
        return [root / source.path]
    matches = glob.glob(source.path, root_dir=root, recursive=True)  # noqa: PTH207 (may be absolute)
    # Excel keeps a "~$" lock file beside an open workbook.
    return [path for name in sorted(matches) if (path := root / name).is_file() and path.name[:2] != "~$"]


def files_of(source: Source, root: Path) -> list[Path]:
    """Every file that the table is read from. While these stay the same, it is not read again."""
    if not (found := matching_files(source, root)):
        beside = (path.name for path in (root / source.path).parent.glob("*"))
        raise InputError(
            f"{source.path}: no such file in {root}.{suggestion(Path(source.path).name, beside)}\n"
            "Put it there, or correct  path  in dal.toml."
        )
    return found


def read_raw(
    source: Source, root: Path, needed: Sequence[str] = (), also: Callable[[str], bool] | None = None
) -> pl.DataFrame:
    """The table's raw frame, which has at least the `needed` columns, whatever their letter case."""
    paths = files_of(source, root)
    limits.enforce(
        sum(path.stat().st_size for path in paths), limits.TABLE_BYTES, f"{source.path}, bytes", SMALLER
    )
    frames = [read_file(path, source, needed) for path in paths]
    if len(frames) == 1:
        return frames[0]
    if needed:
        frames = [
            pick(frame, needed, path.name, also=also) for path, frame in zip(paths, frames, strict=True)
        ]
    if any(frame.schema != frames[0].schema for frame in frames):
        frames = [pl.DataFrame([as_text(column) for column in frame]) for frame in frames]
    return pl.concat(frames, how="diagonal")


def read_file(path: Path, source: Source | None = None, needed: Sequence[str] = ()) -> pl.DataFrame:
    """One file's table: text from CSV, and the file's own types otherwise. `needed` helps find the header."""
    source = source or Source(path=path.name)
    kind = path.suffix.lower()
    try:
        limits.enforce(path.stat().st_size, limits.TABLE_BYTES, f"{path.name}, bytes", SMALLER)
        if kind in (".parquet", ".pq"):
            return _read_parquet(path)
        if kind in WORKBOOKS:
            return _read_workbook(path, source, needed)
        if kind in STATISTICAL:
            return _read_statistical(path, source)[0]
        return read_delimited(path, source.encoding, needed)
    except (gzip.BadGzipFile, zipfile.BadZipFile, EOFError, fastexcel.FastExcelError) as error:
        raise _damaged(path, error) from None
    except OSError as error:
        raise InputError(f"{path.name} cannot be read: {error.strerror or error}.") from None
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise _damaged(path, error) from None


def _damaged(path: Path, error: BaseException) -> InputError:
    reason = str(error).partition("\n")[0][:200]
    return InputError(f"{path.name} is damaged, or is not what its name says ({reason}).\nExport it again.")


def _read_parquet(path: Path) -> pl.DataFrame:
    table = pl.scan_parquet(path.read_bytes())  # not mapped: a file that shrinks would kill the process
    width = len(table.collect_schema())
    limits.enforce(width, limits.COLUMNS, f"{path.name}, columns", SMALLER)
    # Parquet packs so well that its size says little. No cell takes under four bytes in memory.
    cells = table.select(pl.len()).collect().item() * width
    limits.enforce(4 * cells, limits.TABLE_BYTES, f"{path.name}, bytes when unpacked", SMALLER)
    return table.collect().rename(literal)


def _read_workbook(path: Path, source: Source, needed: Sequence[str]) -> pl.DataFrame:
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


def column_labels(path: Path, source: Source) -> dict[str, str]:
    """What a SAS, SPSS or Stata file says of its columns and their coded values."""
    if path.suffix.lower() not in STATISTICAL:
        return {}
    _, facts = _read_statistical(path, source, metadataonly=True)
    coded = {
        name: {str(code).removesuffix(".0"): words for code, words in choices.items()}
        for name, choices in facts.variable_value_labels.items()
    }
    return {
        name: with_choices(label or "", coded.get(name, {}))
        for name, label in facts.column_names_to_labels.items()
    }


def _read_statistical(path: Path, source: Source, **options: bool) -> tuple[pl.DataFrame, Any]:
    import pyreadstat  # slow to import, and most studies do without it

    read = getattr(pyreadstat, f"read_{STATISTICAL[path.suffix.lower()]}")
    # These files name their own encoding.
    encoding = source.encoding if source.encoding != "utf-8" else None
    try:
        frame, facts = read(str(path), encoding=encoding, output_format="polars", **options)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError, OverflowError) as error:
        raise _damaged(path, error) from None
    return with_header(frame, frame.columns, path.name), facts
