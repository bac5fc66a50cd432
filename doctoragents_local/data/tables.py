"""A raw table's cells, read under one table's rules, and the result as it is stored."""

import glob
import operator
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from doctoragents_local.data import cells
from doctoragents_local.data.cells import BadCell
from doctoragents_local.data.config import Task
from doctoragents_local.data.durations import SECONDS, unit_in
from doctoragents_local.data.formats.workbooks import WORKBOOKS
from doctoragents_local.data.keys import Rows
from doctoragents_local.data.times import SEPARATORS, TIMED, Clock, Orders, Times, read_dates

UNSELECTED = "not selected by where"
_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


@dataclass(frozen=True)
class Tally:
    """How many of a table's rows were read, and how many were left out for each reason."""

    read: int
    left_out: dict[str, int]  # by reason
    samples: dict[str, int] = field(default_factory=dict)  # what deriving a cohort left out or unlabelled


@dataclass(frozen=True)
class Table:
    """A parsed table.

    Times in `rows` are seconds since 1970, or the file's own numbers where there is a `time_unit`.
    """

    rows: pl.DataFrame
    tally: Tally
    clocks: frozenset[Clock]
    names: dict[str, str] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)  # from a dictionary
    settled: dict[str, str] = field(default_factory=dict)  # what its rows showed of how to read it
    questions: tuple[str, ...] = ()  # about its outcome. They stop training, so they are never stored
    name: str = ""
    fingerprint: str = ""  # of the files and of the keys that say how to read them


class CellReader:
    """Reads columns of `raw`. The decimal mark is settled once, from the `numeric` columns together.

    What the cells show of their decimal mark and date order is put in `settled`, under the table's `role`.
    What is there already, from training, decides where the cells do not.
    """

    def __init__(
        self,
        raw: pl.DataFrame,
        source: Rows,
        task: Task,
        numeric: Sequence[str],
        settled: dict[str, str],
        role: str = "",
    ) -> None:
        self.raw, self.source, self.task = raw, source, task
        self._settled, self._role = settled, role
        self.clocks: set[Clock] = set()
        workbook = Path(source.path).suffix.lower() in WORKBOOKS
        self._told = bool(source.decimal) and not workbook  # a workbook's own numbers arrive with a point
        compared = [name for name, each in source.where.items() if any(map(_comparison, each))]
        one_style = not (workbook or glob.has_magic(source.path))
        columns, key = (raw[name] for name in (*numeric, *compared)), f"{role}/decimal"
        self._mark = source.decimal or cells.decimal_mark(columns, settled.get(key), one_style=one_style)
        if self._mark == "," and not source.decimal:  # a point is also what cells without any mark give
            settled[key] = self._mark

    def subjects(self, name: str) -> pl.Series:
        """Read a column of subjects' IDs, filling blanks from above if dal.toml says so."""
        subjects = cells.identifiers(self.raw[name], subjects=True)
        return subjects.forward_fill() if self.source.fill_subject else subjects

    def results(self, name: str) -> pl.DataFrame:
        """Read a column as `value` and `text`."""
        return cells.results(self.raw[name], self._mark, told=self._told)

    def numbers(self, name: str, remedy: str = "Correct it, or leave it blank.") -> pl.Series:
        """Read a column that may hold nothing but numbers and blanks."""
        read = self.results(name)
        if (wrong := read["text"].is_not_null()).any():
            text = cells.as_text(self.raw[name])
            raise BadCell(text, text.filter(wrong)[0], f"is not a number.\n{remedy}")
        return read["value"]

    def spans(self, name: str, remedy: str = "Correct it, or leave it blank.") -> pl.Series:
        """Lengths of time, in the study's unit. A name such as `followup_months` gives the column's own."""
        if self.raw[name].dtype == pl.Duration:
            return self.raw[name].dt.total_microseconds() / 1e6 / SECONDS[self.task.unit]
        numbers, unit = self.numbers(name, remedy), unit_in(name) or self.task.unit
        if unit == self.task.unit:
            return numbers
        return (numbers * SECONDS[unit] / SECONDS[self.task.unit]).round(10)

    def times(self, name: str, *, late: bool) -> Times:
        """Read a column of dates, or of numbers where the study has a `time_unit`."""
        if self.task.time_unit:
            at = self.spans(name, "Correct it or, if times are dates, remove  time_unit  from dal.toml.")
            return Times(at, pl.repeat(TIMED, len(at), dtype=pl.UInt8, eager=True))
        orders = date_orders(self._settled, name, self._role)
        times = read_dates(self.raw[name], self.source.date_format, self.task.timezone, orders, late=late)
        self._settled |= {f"{self._role}/{name}/{mark}": order for mark, order in orders.items()}
        self.clocks |= times.clocks
        return times

    def selected(self) -> pl.Series:
        """Rows in which each column of `where` fits one of its patterns."""
        selected = pl.repeat(True, self.raw.height, eager=True)
        for name, patterns in self.source.where.items():
            selected &= pl.select(pl.any_horizontal(self._fits(name, each) for each in patterns)).to_series()
        return selected

    def _fits(self, name: str, pattern: str) -> pl.Series:
        if comparison := _comparison(pattern):
            sign, limit = comparison[1], float(comparison[2])
            read = self.results(name)
            fits: pl.Series = _COMPARISONS[sign](read["value"], limit)
            # ">6" is above 6, and says nothing about being below 10.
            bound = read["text"].str.slice(0, 1)
            fits = fits | ((read["value"] == limit) & ~read["text"].str.contains("=")).fill_null(False)
            return (fits & (bound.is_null() | (bound == sign[0]))).fill_null(False)
        if pattern in ("", "*"):
            return cells.words(self.raw[name]).is_null() == (pattern == "")
        text = _keyword(cells.identifiers(self.raw[name]))
        shape = ".*".join(pl.escape_regex(part) for part in _keyword(pl.Series([pattern]))[0].split("*"))
        whole = r"(?:[.,]0+)?" if pattern.isdigit() else ""  # a column with gaps is often exported as 1.0
        return text.str.contains(f"(?s)^{shape}{whole}$").fill_null(False)

    def empty_rows(self, subjects: pl.Series) -> pl.Series:
        """Rows with nothing in any column that is read."""
        possible = subjects.has_nulls() or self.source.fill_subject
        return cells.empty_rows(self.raw) if possible else subjects.is_null()


def date_orders(settled: Mapping[str, str], column: str, role: str = "") -> Orders:
    """The order of day and month that was settled for a column, by separator."""
    return {mark: settled[key] for mark in SEPARATORS if (key := f"{role}/{column}/{mark}") in settled}


def _comparison(pattern: str) -> re.Match[str] | None:
    return re.fullmatch(r" *([<>]=?) *(-?\d*\.?\d+) *", pattern)


def _keyword(text: pl.Series) -> pl.Series:
    """Without what typing adds to a word: letter case, full-width letters, a full stop."""
    return text.str.normalize("NFKC").str.to_lowercase().str.strip_chars().str.strip_suffix(".")
