"""File formats: one module for each, which reads a file into a raw table.

To add a format, write a `Reader` in a new module here and list its suffixes in `READERS`. Then describe it in
docs/formats.md, and test it in tests/data/test_sources.py. A reader leaves its cells as they are written.
A data model of several tables, such as OMOP, belongs in `data/standards`.
"""

import gzip
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path

import fastexcel
import polars as pl

from doctoragents_local.data import limits
from doctoragents_local.data.config import Source
from doctoragents_local.data.formats.delimited import read_delimited
from doctoragents_local.data.formats.faults import SMALLER, damaged
from doctoragents_local.data.formats.parquet import read_parquet
from doctoragents_local.data.formats.statistical import STATISTICAL, read_statistical
from doctoragents_local.data.formats.workbooks import WORKBOOKS, read_workbook
from doctoragents_local.errors import InputError

# Takes the file, its keys in dal.toml, and the columns that the study needs, which help to find a header.
Reader = Callable[[Path, Source, Sequence[str]], pl.DataFrame]

# By suffix. Any other file is read as delimited text.
READERS: dict[str, Reader] = {
    ".parquet": read_parquet,
    ".pq": read_parquet,
    **dict.fromkeys(WORKBOOKS, read_workbook),
    **dict.fromkeys(STATISTICAL, read_statistical),
}


def read_file(path: Path, source: Source | None = None, needed: Sequence[str] = ()) -> pl.DataFrame:
    """Read one file's table, with the reader for its suffix. Raises `InputError` if that fails."""
    read = READERS.get(path.suffix.lower(), read_delimited)
    try:
        limits.enforce(path.stat().st_size, limits.TABLE_BYTES, f"{path.name}, bytes", SMALLER)
        return read(path, source or Source(path=path.name), needed)
    except (gzip.BadGzipFile, zipfile.BadZipFile, EOFError, fastexcel.FastExcelError) as error:
        raise damaged(path, error) from None
    except OSError as error:
        raise InputError(f"{path.name} cannot be read: {error.strerror or error}.") from None
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise damaged(path, error) from None
