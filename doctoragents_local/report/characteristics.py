"""Table 1, and the table of missing values."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from doctoragents_local.data.variables import WORD_LENGTH, Variable
from doctoragents_local.evaluation.baselines import Mask
from doctoragents_local.report.crosstab import Crosstab
from doctoragents_local.report.evidence import ShownTable
from doctoragents_local.report.privacy import FEWEST, undated
from doctoragents_local.report.wording import figure

LEVELS = 6  # of a category; a number with no more distinct values than this counts as one
MISSING, OTHER = "not recorded", "other"


def latest(variable: Variable, events: pl.DataFrame, static: pl.DataFrame) -> pl.Series:
    """Return each sample's last value of a variable or, for a flag or a note, whether it has one."""
    if variable.static:
        values = static[variable.name]
    else:
        column = {"number": "value", "category": "text"}.get(variable.kind, "code")
        own = events.filter(pl.col("code") == variable.name).select("sample", last=column).drop_nulls()
        own = own.unique("sample", keep="last")
        values = static.select("sample").join(own, on="sample", how="left", maintain_order="left")["last"]
    if variable.kind in ("flag", "note") or (variable.kind == "number" and variable.distinct == 1):
        return values.is_not_null()
    return values


def levels(values: pl.Series, subjects: pl.Series, most: int = LEVELS) -> pl.Series:
    """Turn values into an enum of levels.

    Rare values are pooled, and a continuous number is cut into thirds.
    """
    names, words = _thirds(values) if _continuous(values, most) else _common(values, subjects, most)
    words = words.zip_with(values.is_not_null(), pl.repeat(MISSING, len(values), eager=True))
    return words.cast(pl.Enum(list(dict.fromkeys([*names, OTHER, MISSING]))))


def counted(values: pl.Series) -> pl.Series:
    """The levels that Table 1 counts, from one value a patient. Of a continuous number, only who lacks it."""
    return levels(values.clip(0, 0) if _continuous(values) else values, pl.int_range(len(values), eager=True))


def _continuous(values: pl.Series, most: int = LEVELS) -> bool:
    return values.dtype.is_numeric() and values.drop_nulls().n_unique() > most


def _thirds(values: pl.Series) -> tuple[list[str], pl.Series]:
    cuts = sorted({float(f"{values.quantile(share):.3g}") for share in (1 / 3, 2 / 3)})
    low, high = figure(cuts[0]), figure(cuts[-1])
    middle = [f"{low} to under {high}"] if len(cuts) > 1 else []
    names = [f"under {low}", *middle, f"{high} or more"]
    return names, pl.Series(names).gather(np.searchsorted(cuts, values.to_numpy(), side="right"))


def _common(values: pl.Series, subjects: pl.Series, most: int) -> tuple[list[str], pl.Series]:
    held = pl.DataFrame({"value": values, "subject": subjects}).drop_nulls().unique()["value"].value_counts()
    common = (
        held.filter(pl.col("count") >= FEWEST).sort("count", "value", descending=True)["value"].head(most)
    )
    names = {value: word for value in common.sort() if len(word := _spelled(value)) <= WORD_LENGTH}
    return list(names.values()), values.replace_strict(names, default=OTHER, return_dtype=pl.String)


def _spelled(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return undated(f"{value:.10g}" if isinstance(value, float) else str(value))


def quartiles(values: pl.Series) -> str:
    """Format the median and the interquartile range, unless there are too few values."""
    if values.count() < FEWEST:
        return "too few"
    low, median, high = map(figure, np.quantile(values.drop_nulls().to_numpy(), [0.25, 0.5, 0.75]))
    return f"{median} ({low} to {high})"


class _Described(NamedTuple):
    rows: list[list[str]]
    missing: list[list[str]]
    exact: bool  # no count of it is blurred


def _describe(
    name: str, values: pl.Series, words: pl.Series, groups: Sequence[Mask], crosstab: Crosstab | None
) -> _Described:
    """One variable, of one row a patient: in all, and then in each of the groups."""
    columns = [np.ones(len(values), bool), *groups]
    crosstab = crosstab or Crosstab.of([words.to_physical().to_numpy()], columns)
    counts = {
        word: [crosstab.count(rows & (words == word).to_numpy()) for rows in columns]
        for word in words.unique().sort()
    }
    cells = {
        word: [each.of(rows.sum()) for each, rows in zip(row, columns, strict=True)]
        for word, row in counts.items()
    }
    missing = [[name, *cells.pop(MISSING)]] if MISSING in cells else []
    if _continuous(values):
        found = [[name, *(quartiles(values.filter(rows)) for rows in columns)]]
    else:
        found = [[f"{name}: {word}", *row] for word, row in cells.items()]
        found = found[len(cells) == 2 and OTHER not in cells :]  # of two levels, one tells the other
    return _Described(found, missing, all(each.exact for row in counts.values() for each in row))


def tabulated(
    columns: Mapping[str, pl.Series],
    size: int,
    outcomes: Mapping[str, Mask],
    sides: Mapping[str, Mask],
    shared: Mapping[str, Crosstab],
) -> tuple[ShownTable, ShownTable, ShownTable | None]:
    """Table 1, the missing values, and Table 1 again by side of the split. A row is a patient.

    `shared` has the counts of the columns that another table shows too.
    """
    first, missing, second = [], [], []
    for name, values in columns.items():
        words = counted(values)
        found, other = (
            _describe(name, values, words, list(each.values()), shared.get(name))
            for each in (outcomes, sides)
        )
        first += found.rows
        missing += found.missing
        # Two ways to split one total would give each other's small counts away.
        if _continuous(values) or (found.exact and other.exact):
            second += [[row[0], *row[2:]] for row in other.rows]
    missing.sort(key=lambda row: -(columns[row[0]].null_count() * 10 // size))  # tenths reveal no count
    head = ["", f"All ({size:,})", *_sized(outcomes)]
    by_side = ShownTable(head=["", *_sized(sides)], rows=second) if sides else None
    return ShownTable(head=head, rows=first), ShownTable(head=head, rows=missing), by_side


def _sized(groups: Mapping[str, Mask]) -> list[str]:
    return [f"{name} ({rows.sum():,})" for name, rows in groups.items()]
