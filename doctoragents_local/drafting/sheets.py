"""A file's table, and what its cells say about its columns. No column is compared with the label."""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import fastexcel
import numpy as np
import polars as pl

from doctoragents_local.data import cells
from doctoragents_local.data.cells import BadCell
from doctoragents_local.data.config import Source
from doctoragents_local.data.formats import read_file
from doctoragents_local.data.formats.faults import WrongEncoding
from doctoragents_local.data.formats.workbooks import WORKBOOKS
from doctoragents_local.data.headers import REPEAT
from doctoragents_local.data.times import read_dates
from doctoragents_local.errors import InputError

ROWS = 200_000  # enough to tell what a column is
NEARLY_ALL = 0.95
_DATE = (
    r"^(\d{1,4}[-./]\d\d?[-./]\d{2,4}|(19|20)\d\d[01]\d[0-3]\d$|"
    r"\d\d?\W?[A-Za-z]{3,9}\W*\d{2,4}|[A-Za-z]{3,9}\.? \d\d?,? \d{4})"
)


@dataclass(frozen=True)
class Sheet:
    """A table's first rows, as text."""

    source: Source
    text: pl.DataFrame  # the first rows; null where blank

    @cached_property
    def numbers(self) -> dict[str, pl.Series]:
        """The columns that mostly hold numbers."""
        read = self.text.select(
            pl.all().str.strip_chars("<>= ").str.replace(",", ".", literal=True).cast(float, strict=False)
        )
        return {
            each.name: each
            for each, text in zip(read, self.text, strict=True)
            if 2 * each.count() > text.count() and each.name not in self.dates
        }

    @cached_property
    def dates(self) -> list[str]:
        """The columns that hold dates."""
        return _which(self.text, pl.all().drop_nulls().head(200).str.contains(_DATE).mean() > 0.9)

    @cached_property
    def prose(self) -> list[str]:
        """The columns that hold free text."""
        return _which(self.text, (pl.all().str.len_chars() > 60).mean() > 0.3)

    @cached_property
    def distinct(self) -> dict[str, int]:
        """How many values each column has, apart from blanks."""
        return self.text.select(pl.all().drop_nulls().n_unique()).row(0, named=True)

    def when(self, name: str) -> pl.Series:
        """A time column as numbers. Dates that cannot be read keep the file's order."""
        if name in self.numbers:
            return self.numbers[name]
        with suppress(BadCell):
            return read_dates(self.text[name], None, None, late=True).at
        return pl.int_range(self.text.height, eager=True).cast(float)

    def date_problem(self, name: str) -> str | None:
        """Say why a column's dates cannot be read, if they cannot."""
        try:
            read_dates(self.text[name], None, None, late=True)
        except BadCell as error:
            return f"{error.place}: {error.problem}"
        return None

    def is_serial(self, name: str) -> bool:
        """Whether a column holds codes or consecutive numbers that hardly repeat, as IDs do."""
        repeats = self.distinct[name] < max(20, NEARLY_ALL * self.text[name].count())
        if repeats or name in self.dates or name in self.prose:
            return False
        return name not in self.numbers or _share(self.numbers[name].sort().diff() == 1) > 0.9


@dataclass(frozen=True)
class Keyed:
    """A sheet whose subject column is known."""

    sheet: Sheet
    subject: str
    _orders: dict[str | None, pl.DataFrame] = field(default_factory=dict)

    @property
    def columns(self) -> list[str]:
        """The columns other than the subject's."""
        return [name for name in self.sheet.text.columns if name != self.subject]

    @cached_property
    def subjects(self) -> pl.Series:
        """Each row's subject, with blanks filled from above."""
        return self.sheet.text[self.subject].forward_fill()

    @property
    def blank_subjects(self) -> bool:
        """Whether over a fifth of the rows name no subject."""
        return self.sheet.text[self.subject].null_count() > 0.2 * self.sheet.text.height

    @cached_property
    def repeats(self) -> bool:
        """Whether subjects have several rows."""
        return self.subjects.n_unique() < NEARLY_ALL * len(self.subjects)

    def varies(self, name: str) -> bool:
        """Whether it changes within subjects, beyond the odd slip."""
        return name in self._varying

    @cached_property
    def _varying(self) -> set[str]:
        changing = pl.when(pl.all().count() > 1).then(pl.all().min() != pl.all().max())
        by_subject = self.sheet.text.with_columns(self.subjects).group_by(pl.selectors.by_name(self.subject))
        return set(_which(by_subject.agg(changing)[:, 1:], pl.all().mean() > 0.02))

    def is_undated(self, name: str, time: str) -> bool:
        """Whether a column is constant within subjects, or given only on their first or last row."""
        if self.varies(name):
            return False
        filled = pl.col("cell").is_not_null()
        facts = self._rows(self.sheet.text[name], time).group_by("subject")
        shares = facts.agg(
            rows=pl.len(),
            given=filled.any(),
            again=filled.sum() > 1,
            first=filled.first() & (filled.sum() == 1),
            last=filled.last() & (filled.sum() == 1),
        ).filter("given", pl.col("rows") > 1)
        copied = _share(shares["again"]) > 0.2
        return shares.is_empty() or copied or max(_share(shares[how]) for how in ("first", "last")) > 0.8

    def is_one_way(self, name: str, time: str) -> bool:
        """Whether a column switches on for good, as an outcome does, or counts down the time that is left."""
        if self.sheet.distinct[name] == 2:
            switches = self._steps(self.sheet.text[name].rank("dense").cast(float), time)
            switches = switches.filter(switches != 0)
            return len(switches) >= 3 and switches.n_unique() == 1
        if name not in self.sheet.numbers:
            return False
        steps = self._steps(self.sheet.numbers[name], time)
        return len(steps) >= 20 and _share(steps < 0) > NEARLY_ALL

    def is_everyones(self, name: str) -> bool:
        """Whether nearly every subject has a value in the column."""
        given = self.subjects.filter(self.sheet.text[name].is_not_null())
        return given.n_unique() > NEARLY_ALL * self.subjects.n_unique()

    def mostly_after(self, name: str, other: str) -> bool:
        """Whether most subjects' times in one column all come after their first in the other."""
        rows = pl.DataFrame(
            {"subject": self.subjects, "cell": self.sheet.when(name), "other": self.sheet.when(other)}
        )
        firsts = rows.group_by("subject").min()
        return _share(firsts["cell"] > firsts["other"]) > 0.5

    def counts_up(self, name: str) -> bool:
        """Whether a column is like a clock: never blank, and higher on each of a subject's rows."""
        column = self.sheet.numbers[name]
        return not column.has_nulls() and _share(self._steps(column) > 0) > 0.99

    def _steps(self, column: pl.Series, time: str | None = None) -> pl.Series:
        """From each of a subject's values to the next."""
        rows = self._rows(column, time)
        subject, cell = (each.to_numpy()[rows["cell"].is_not_null().to_numpy()] for each in rows)
        return pl.Series(np.diff(cell)[np.diff(subject) == 0])

    def _rows(self, column: pl.Series, time: str | None) -> pl.DataFrame:
        """By subject, and then by the time, or else as in the file."""
        if time not in self._orders:
            rows = self.subjects.rank("dense").fill_null(0).to_frame("subject").with_row_index()
            rows = rows.with_columns(time=self.sheet.when(time) if time else 0)
            self._orders[time] = rows.sort("subject", "time", "index")
        order = self._orders[time]
        return pl.DataFrame({"subject": order["subject"], "cell": column.gather(order["index"])})


def _which(table: pl.DataFrame, test: pl.Expr) -> list[str]:
    """The columns that pass a test, which is run on all of them at once."""
    return [each.name for each in table.select(test) if each.item()]


def _share(which: pl.Series) -> float:
    return int(which.sum()) / max(which.count(), 1)


def read_sheets(file: Path, source: Source) -> list[Sheet]:
    """The file's table, or one for each sheet of a workbook that has several."""
    sources = [source]
    if file.suffix.lower() in WORKBOOKS:
        with suppress(fastexcel.FastExcelError):  # reading it says what is wrong
            if len(names := fastexcel.read_excel(file).sheet_names) > 1:
                sources = [source.model_copy(update={"sheet": name}) for name in names]
    sheets, errors = [], []
    for each in sources:
        try:
            sheets.append(Sheet(each, _text(read_file(file, each).head(ROWS))))
        except InputError as error:  # such as a blank sheet
            errors.append(error)
    if not sheets:
        if isinstance(errors[0], WrongEncoding):
            raise InputError(f"{errors[0]}\nBefore there is a dal.toml, give it as  dal init --encoding")
        raise errors[0]
    return sheets


def _text(raw: pl.DataFrame) -> pl.DataFrame:
    """Without empty rows, and without columns that dal.toml could not use."""
    repeated = {name.partition(REPEAT)[0] for name in raw.columns if REPEAT in name}
    usable = [
        each
        for each in raw
        if each.name.partition(REPEAT)[0] not in repeated
        and not each.dtype.is_nested()
        and each.dtype != pl.Binary
    ]
    text = pl.DataFrame([each for each in map(cells.words, usable) if each.count()])
    return text.filter(pl.any_horizontal(pl.all().is_not_null())) if text.width else text
