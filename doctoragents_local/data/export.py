"""Tables written for people and their programs."""

import io
from collections.abc import Iterable
from contextlib import suppress
from itertools import product
from pathlib import Path

import polars as pl

from doctoragents_local.data.config import Config
from doctoragents_local.data.sources import files_of
from doctoragents_local.errors import InputError
from doctoragents_local.files import write_private


def as_csv(table: pl.DataFrame) -> str:
    """Write a table as CSV, with an apostrophe before text that a spreadsheet would run as a formula."""
    safe = table.with_columns(_defused(column) for column in table.get_columns() if column.dtype == pl.String)
    safe.columns = _defused(pl.Series(table.columns)).to_list()
    return safe.write_csv()


def check_target(path: Path, inputs: Iterable[Path]) -> None:
    """Raise `InputError` unless `path` can take a table without overwriting one of the `inputs`."""
    if path.suffix.lower() not in (".csv", ".parquet"):
        raise InputError(f"{path}: name a file that ends in .csv or .parquet.")
    if not path.parent.is_dir() or path.is_dir():
        raise InputError(f"{path} cannot be written: name a file in a folder that exists.")
    if path.exists() and any(file.exists() and path.samefile(file) for file in inputs):
        raise InputError(f"{path} is one of the study's own tables. Name another file.")


def write_table(table: pl.DataFrame, path: Path) -> None:
    """Write an owner-only CSV or Parquet file, by its suffix."""
    if path.suffix.lower() == ".csv":
        write_private(path, as_csv(table).encode())
    else:
        buffer = io.BytesIO()
        table.write_parquet(buffer)
        write_private(path, buffer.getvalue())


def _defused(text: pl.Series) -> pl.Series:
    formula = text.str.contains(r"^\s*[=+\-@]|^[\t\r]") & ~text.str.contains(
        r"^[+-]?\d+([.,]\d+)?([eE][+-]?\d+)?$"
    )
    return ("'" + text).zip_with(formula.fill_null(False), text).alias(text.name)


def table_files(folder: Path, config: Config, root: Path) -> list[Path]:
    """List the files of the study's own tables, and of those at `root`."""
    files: list[Path] = []
    for place, table in product({folder / config.data, root}, config.sources):
        with suppress(InputError):  # a table that is not there cannot be overwritten
            files += files_of(table, place)
    return files
