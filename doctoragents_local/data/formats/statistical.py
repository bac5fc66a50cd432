"""SAS, SPSS and Stata files."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars as pl

from doctoragents_local.data.config import Source
from doctoragents_local.data.formats.faults import damaged
from doctoragents_local.data.headers import with_header
from doctoragents_local.data.names import with_choices

STATISTICAL = {".sas7bdat": "sas7bdat", ".xpt": "xport", ".sav": "sav", ".zsav": "sav", ".dta": "dta"}


def read_statistical(path: Path, source: Source, needed: Sequence[str]) -> pl.DataFrame:
    """Read the file's table. Coded values stay codes."""
    return _read(path, source)[0]


def column_labels(path: Path, source: Source) -> dict[str, str]:
    """Return what a SAS, SPSS or Stata file says of its columns and their coded values."""
    if path.suffix.lower() not in STATISTICAL:
        return {}
    _, facts = _read(path, source, metadataonly=True)
    coded = {
        name: {str(code).removesuffix(".0"): words for code, words in choices.items()}
        for name, choices in facts.variable_value_labels.items()
    }
    return {
        name: with_choices(label or "", coded.get(name, {}))
        for name, label in facts.column_names_to_labels.items()
    }


def _read(path: Path, source: Source, **options: bool) -> tuple[pl.DataFrame, Any]:
    import pyreadstat  # slow to import, and most studies do without it

    read = getattr(pyreadstat, f"read_{STATISTICAL[path.suffix.lower()]}")
    # These files name their own encoding.
    encoding = source.encoding if source.encoding != "utf-8" else None
    try:
        frame, facts = read(str(path), encoding=encoding, output_format="polars", **options)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError, OverflowError) as error:
        raise damaged(path, error) from None
    return with_header(frame, frame.columns, path.name), facts
