"""What a cell says: nothing, a name, a number, a bound such as "<0.01", or words."""

from collections.abc import Iterable

import polars as pl

from doctoragents_local.data import limits
from doctoragents_local.errors import InputError

_WORDS = ("NA", "N/A", "NaN", "NaT", "NULL", "<NA>", "#N/A", "#NULL!", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!")
MISSING = ["", ".", "-", "\\N", "N/a", "Null", "#NAME?"]
MISSING += [spelled for word in _WORDS for spelled in (word, word.upper(), word.lower())]

_FULL_WIDTH = {chr(ord(each) + 0xFEE0): each for each in "0123456789.,+-<>=%"}  # East Asian keyboards
_SPACES = "[ '\u2019\u00a0\u202f]"
_SIGN = (
    r"^(?<bound>[<>]=?|[≤≥])? *(?<digits>[+\-\u2212]?[\d.,](?:[\d.,]|" + _SPACES + r"\d)*(?:[eE][+-]?\d+)?)"
)
_NUMBER = _SIGN + r"[ \u00a0\u202f]?(?<percent>%)?$"


class BadCell(Exception):
    """A cell that cannot be read. The table's reader adds the file's name."""

    def __init__(self, column: pl.Series, cell: object, problem: str) -> None:
        at = column.is_null().arg_true() if cell is None else (column == cell).arg_true()
        self.place = f'column "{column.name}", data row {at[0] + 1}'
        self.problem = problem if cell is None else f"{str(cell)[:60]} {problem}"

    def within(self, file: str) -> InputError:
        """Return the error for the user, with the file's name."""
        return InputError(f"{file}, {self.place}: {self.problem}")


def as_text(column: pl.Series) -> pl.Series:
    """A column of any type as a CSV file would spell it, so that the format makes no difference."""
    if column.dtype.is_float() or column.dtype.is_decimal():
        text = column.fill_nan(None) if column.dtype.is_float() else column
        return text.cast(pl.String).str.replace(r"\.0+$", "")
    if isinstance(column.dtype, pl.Datetime):
        return column.dt.to_string("%Y-%m-%d %H:%M:%S%.f" + ("%:z" if column.dtype.time_zone else ""))
    if column.dtype == pl.Duration:
        return column.dt.to_string()
    return column.cast(pl.String)


def words(column: pl.Series) -> pl.Series:
    """Trimmed text; null where the cell is blank or says that it is missing."""
    text = _tidy(as_text(column))
    _limit(text, limits.CELL_CHARACTERS)
    return _without(text, MISSING)


def empty_rows(table: pl.DataFrame) -> pl.Series:
    """Rows with nothing in them, such as those that spreadsheets leave at the end of a file."""
    empty = pl.repeat(True, table.height, eager=True)
    for column in table:
        rest = column[rows := empty.arg_true()]
        if rest.dtype in (pl.String, pl.Categorical, pl.Enum) or rest.dtype.is_float():
            rest = _without(as_text(rest).str.strip_chars(), MISSING)
        empty.scatter(rows, rest.is_null())
        if not empty.any():
            break
    return empty


def identifiers(column: pl.Series, *, subjects: bool = False) -> pl.Series:
    """Subjects, codes or units, as written. The code NA is sodium, so few cells count as missing."""
    text = as_text(column)
    distinct = text.unique().drop_nulls()
    _limit(distinct, limits.NAME_CHARACTERS)
    clean = _tidy(distinct.str.strip_chars("\0"))
    if subjects:  # a column of whole numbers with a gap in it is often exported as 7.0
        clean = _without(clean.str.replace(r"^(\d+)\.0$", "$1"), MISSING)
    clean = _without(clean, ["", "NULL", "\\N"])
    changed = distinct.ne_missing(clean)
    return text.replace(distinct.filter(changed), clean.filter(changed)) if changed.any() else text


def _tidy(text: pl.Series) -> pl.Series:
    """Without differences that nobody can see."""
    return text.str.strip_chars().str.replace_all("\u00a0", " ", literal=True).str.normalize("NFC")


def _without(text: pl.Series, missing: list[str]) -> pl.Series:
    return (
        text.to_frame("cell")
        .select(pl.when(~pl.col("cell").is_in(missing)).then("cell"))
        .to_series()
        .alias(text.name)
    )


def _limit(text: pl.Series, limit: int) -> None:
    if (text.str.len_bytes() > limit).any():
        longest = int(text.str.len_chars().sort(nulls_last=False)[-1])
        limits.enforce(longest, limit, f'Column "{text.name}", characters in a cell', "Shorten or split it.")


def _written_with(mark: str) -> str:
    """A number with this decimal mark, and perhaps the other mark or spaces between its thousands."""
    other = "," if mark == "." else r"\."
    whole = rf"\d*|[1-9]\d{{0,2}}(?:{other}\d{{3}})+|[1-9]\d{{0,2}}(?:{_SPACES}\d{{3}})+"
    return rf"^[+\-\u2212]?(?:{whole})(?:[{mark}]\d*)?(?:[eE][+-]?\d+)?$"


def _readings(cells: pl.Series) -> pl.DataFrame:
    """Each distinct cell that could be a number, read with a decimal point and with a decimal comma."""

    def read(mark: str) -> pl.Expr:
        digits = pl.col("digits")
        plain = digits.str.replace_all(f"{_SPACES}|[{',' if mark == '.' else '.'}]", "")
        number = plain.str.replace_many([",", "\u2212"], [".", "-"]).cast(pl.Float64, strict=False)
        return pl.when(digits.str.contains(_written_with(mark)) & number.is_finite()).then(number).alias(mark)

    distinct = cells.drop_nulls().unique(maintain_order=True).to_frame("cell")
    narrow = pl.col("cell").str.strip_chars().str.replace_many(_FULL_WIDTH)
    parts = distinct.with_columns(parts=narrow.str.extract_groups(_NUMBER))
    return parts.unnest("parts").drop_nulls("digits").with_columns(read("."), read(","))


def decimal_mark(columns: Iterable[pl.Series], earlier: str | None, *, one_style: bool) -> str | None:
    """The mark that a table's numbers settle, or None where they use both.

    Only 1,234 and 1.234 are in doubt. Other cells settle them only in a table that has `one_style`.
    Without any such cell, the mark that an `earlier` extract settled does.
    """
    texts = [column for column in columns if column.dtype == pl.String]
    with_commas = [text.filter(text.str.contains(",", literal=True)) for text in texts]
    if not any(_readings(cells)[","].is_not_null().any() for cells in with_commas if len(cells)):
        return "."
    readings = [_readings(text) for text in texts]
    marks = {
        mark
        for mark, other in (".,", ",.")
        if any((each[mark].is_not_null() & each[other].is_null()).any() for each in readings)
    }
    marks = marks or ({earlier} if earlier else set())
    return marks.pop() if one_style and len(marks) == 1 else None


def results(column: pl.Series, mark: str | None, *, told: bool = False) -> pl.DataFrame:
    """Parse cells into `value` and `text`. A number has only a value, words only text, and a bound both.

    1.234 is a thousand only if we were `told` the mark: without the other rows, it would be read as written.
    """
    if column.dtype.is_numeric():
        # By way of text, so that a 32-bit 0.1 is the 0.1 of a CSV file.
        number = (column.cast(pl.String) if column.dtype == pl.Float32 else column).cast(pl.Float64)
        return number.to_frame("value").select(_finite("value"), text=pl.lit(None, pl.String))
    text = as_text(column)
    cell = pl.col("cell")
    frame = text.to_frame("cell").with_columns(value=cell.cast(pl.Float64, strict=False))
    frame = frame.with_columns(_finite("value"))
    if mark != ".":
        frame = frame.with_columns(value=pl.when(~cell.str.contains(r"\.\d{3}$")).then("value"))
    rest = frame.filter(pl.col("value").is_null() & cell.is_not_null())["cell"].unique(maintain_order=True)
    if rest.is_empty():
        return frame.select("value", text=pl.lit(None, pl.String))
    read = _leftovers(rest.alias(column.name), text, mark, told)
    left = pl.when(pl.col("value").is_null()).then(cell)
    return frame.select(
        value=pl.coalesce("value", left.replace_strict(read["cell"], read["value"], default=None)),
        text=left.replace_strict(read["cell"], read["text"], default=None),
    )


def _finite(name: str) -> pl.Expr:
    return pl.when(pl.col(name).is_finite()).then(name)


def _leftovers(cells: pl.Series, column: pl.Series, mark: str | None, told: bool) -> pl.DataFrame:
    """The slow reading, for the distinct cells that are not plain numbers."""
    point, comma = pl.col("."), pl.col(",")
    readings = _readings(cells)
    settled = pl.col("digits").str.contains(",") | (told or mark == ".")
    if (doubtful := readings.filter(point != comma, ~settled | (mark is None))).height:
        first = doubtful.row(0, named=True)
        raise BadCell(
            column,
            first["cell"],
            f'could be {first["."]:g} or {first[","]:g}.\nSet  decimal = "."  (or ",") for this table in '
            "dal.toml. In a workbook, store a cell whose point groups thousands as a number.",
        )
    number = pl.coalesce(comma, point) if mark == "," else pl.coalesce(point, comma)
    bound = pl.col("bound").replace({"≤": "<=", "≥": ">="})
    spelled = bound + number.cast(pl.String).str.replace(r"\.0$", "")
    numbers = readings.select("cell", value=number, bounded=spelled)
    read = pl.DataFrame({"cell": cells, "words": words(cells)}).join(numbers, on="cell", how="left")
    return read.select(
        "cell", "value", text=pl.when(pl.col("value").is_null()).then("words").otherwise("bounded")
    )
