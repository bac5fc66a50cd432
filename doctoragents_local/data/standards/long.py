"""The long table that every standard becomes. Its cells are text, read later like any other table's."""

from typing import NamedTuple

import polars as pl

STATIC = "static"  # true of the subject at any time
BIRTH = "birth"  # each sample sees it as the age at its prediction time
VOID = "void"  # entered in error, or never done


class Row(NamedTuple):
    """One row of the long table."""

    subject_id: str | None = None
    time: str | None = None
    available: str | None = None
    code: str | None = None
    value: str | None = None
    text: str | None = None
    unit: str | None = None
    description: str | None = None
    kind: str | None = None


SCHEMA = pl.Schema(dict.fromkeys(Row._fields, pl.String()))
AGE = {"code": "age", "unit": "years", "description": "Age at the prediction time", "kind": BIRTH}


def long_table(frame: pl.DataFrame, **columns: pl.Expr | str) -> pl.DataFrame:
    """Select the long table's columns.

    Columns that are not given are blank, and an event is available from its time.
    """
    columns = {"available": columns.get("time", pl.lit(None))} | columns
    given = {name: pl.lit(each) if isinstance(each, str) else each for name, each in columns.items()}
    filled = (given.get(name, pl.lit(None)).cast(pl.String).alias(name) for name in SCHEMA)
    return frame.with_columns(filled).select(SCHEMA.names())
