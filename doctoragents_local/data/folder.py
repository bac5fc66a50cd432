"""A folder of exports, as the raw tables that `dal.toml` describes."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from doctoragents_local.data.cells import empty_rows, identifiers
from doctoragents_local.data.headers import pick
from doctoragents_local.data.keys import Query, Rows, Source
from doctoragents_local.data.names import folded, literal
from doctoragents_local.data.sources import files_of, matching_files, read_raw
from doctoragents_local.data.standards.fhir import read_fhir
from doctoragents_local.data.standards.meds import from_meds
from doctoragents_local.data.standards.omop import read_omop
from doctoragents_local.data.steady import Watch
from doctoragents_local.errors import InputError


def as_frames(tables: Mapping[str, Any]) -> dict[str, pl.DataFrame]:
    """Convert the caller's Polars or pandas tables to Polars."""
    frames = {}
    for path, table in tables.items():
        try:
            frames[path] = (table if isinstance(table, pl.DataFrame) else pl.from_pandas(table)).rename(
                literal
            )
        except (TypeError, ValueError) as error:
            raise InputError(
                f"{path}: {error}\nGive a Polars or pandas DataFrame, with one type in each column."
            ) from None
    return frames


class Folder:
    """Reads raw tables from the files under `root`. `frames` stand in for files, by their `path`."""

    def __init__(self, root: Path, frames: Mapping[str, pl.DataFrame]) -> None:
        self.root, self.frames = root, frames
        self._watch = Watch(root)
        # One often serves as cohort, outcome and events.
        self._standards: dict[tuple[str, str], pl.DataFrame] = {}

    def table(
        self,
        source: Query,
        needed: Sequence[str],
        unread: Sequence[str] = (),
        also: Callable[[str], bool] | None = None,
    ) -> pl.DataFrame:
        """The `needed` columns, and any that `also` accepts.

        A query may name the `unread` ones, though its file lacks them.
        """
        if not source.query:
            return pick(self._rows(source, needed, also), needed, source.path, also=also)
        return pick(self.whole(source, unread), needed, f"The query on {source.path}", also=also)

    def has(self, source: Source) -> bool:
        """Whether the table is there at all."""
        return source.path in self.frames or bool(matching_files(source, self.root))

    def whole(self, source: Query, unread: Sequence[str] = ()) -> pl.DataFrame:
        """Read every column of a table, after its query if it has one."""
        data = self._rows(source, ())
        if not source.query:
            return data
        from doctoragents_local.data.queries import run_query  # prediction has no other use for DuckDB

        data = data.filter(~empty_rows(data))  # a constant in the query would fill them
        if isinstance(source, Rows) and source.fill_subject:  # before the query filters or reorders the rows
            data = data.with_columns(
                identifiers(column, subjects=True).forward_fill()
                for column in data
                if folded(column.name) == folded(source.subject)
            )
        present = set(map(folded, data.columns))
        data = data.with_columns(
            pl.lit(None, pl.String).alias(name) for name in unread if folded(name) not in present
        )
        tables = {"data": data} | {name: self._rows(each, ()) for name, each in source.tables.items()}
        return run_query(source.query, tables, source.path)

    def _rows(
        self, source: Source, needed: Sequence[str], also: Callable[[str], bool] | None = None
    ) -> pl.DataFrame:
        if not (isinstance(source, Rows) and source.format):
            return self._plain(source, needed, also)
        if (key := (source.format, source.path)) not in self._standards:
            self._standards[key] = self._standard(source)
        return self._standards[key]

    def _standard(self, source: Rows) -> pl.DataFrame:
        if source.format == "meds":
            return from_meds(self._plain(source, ()), source.path)
        if source.path in self.frames:
            raise InputError(f"{source.path}: a frame cannot stand for {source.format} files. Name a folder.")
        with self._watch.reading(source):
            paths = files_of(source, self.root)
            return read_omop(paths, source) if source.format == "omop" else read_fhir(paths, source.encoding)

    def _plain(
        self, source: Source, needed: Sequence[str], also: Callable[[str], bool] | None = None
    ) -> pl.DataFrame:
        if source.path in self.frames:
            return self.frames[source.path]
        with self._watch.reading(source):
            return read_raw(source, self.root, needed, also)
