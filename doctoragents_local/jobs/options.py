"""The types of the Python API's arguments."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl

# A folder, or a frame for each `path` in dal.toml.
Data: TypeAlias = "str | Path | Mapping[str, pl.DataFrame | pd.DataFrame]"
