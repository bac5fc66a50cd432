"""The Medical Event Data Standard."""

import polars as pl

from doctoragents_local.data.cells import as_text
from doctoragents_local.data.headers import pick
from doctoragents_local.data.standards.long import AGE, STATIC, long_table


def from_meds(shards: pl.DataFrame, path: str) -> pl.DataFrame:
    """Convert MEDS shards to a long table.

    Other columns often hold what is known only at discharge, and are left unread.
    """
    shards = pick(shards, ("subject_id", "time", "code"), path, ("numeric_value", "text_value", "unit"))
    frame = pl.DataFrame([as_text(column) for column in shards])
    number, words, born = pl.col("numeric_value"), pl.col("text_value"), pl.col("code") == "MEDS_BIRTH"
    others = {
        "code": pl.col("code"),
        "unit": pl.col("unit"),
        "kind": pl.when(pl.col("time").is_null()).then(pl.lit(STATIC)),
    }
    return long_table(
        frame,
        subject_id=pl.col("subject_id"),
        time=pl.col("time"),
        value=pl.coalesce(number, words),
        text=pl.when(number.is_not_null() & words.cast(pl.Float64, strict=False).is_null()).then(words),
        **{name: pl.when(born).then(pl.lit(age)).otherwise(others.get(name)) for name, age in AGE.items()},
    )
