"""Finds the files of a table in dal.toml, and joins them into its raw frame.

Cells are not interpreted here.
"""

import glob
from collections.abc import Callable, Sequence
from pathlib import Path

import polars as pl

from doctoragents_local.data import limits
from doctoragents_local.data.cells import as_text
from doctoragents_local.data.config import Source
from doctoragents_local.data.formats import read_file
from doctoragents_local.data.formats.faults import SMALLER
from doctoragents_local.data.headers import pick
from doctoragents_local.data.names import suggestion
from doctoragents_local.errors import InputError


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
