"""Parquet files."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl

from doctoragents_local.data import limits
from doctoragents_local.data.config import Source
from doctoragents_local.data.formats.faults import SMALLER
from doctoragents_local.data.names import literal


def read_parquet(path: Path, source: Source, needed: Sequence[str]) -> pl.DataFrame:
    """Read a Parquet file with its own types, unless it would be too large when unpacked."""
    table = pl.scan_parquet(path.read_bytes())  # not mapped: a file that shrinks would kill the process
    width = len(table.collect_schema())
    limits.enforce(width, limits.COLUMNS, f"{path.name}, columns", SMALLER)
    # Parquet packs so well that its size says little. No cell takes under four bytes in memory.
    cells = table.select(pl.len()).collect().item() * width
    limits.enforce(4 * cells, limits.TABLE_BYTES, f"{path.name}, bytes when unpacked", SMALLER)
    return table.collect().rename(literal)
