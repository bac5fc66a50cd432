"""Dates and times as people write them, to seconds since 1970."""

import re
from dataclasses import dataclass
from datetime import date, datetime
from typing import Literal

import polars as pl

from doctoragents_local.data.cells import BadCell, as_text, words
from doctoragents_local.data.durations import DAY

# How much a cell says about the time of day. Databases write a date as its midnight.
TIMED, MIDNIGHT, DATE = 0, 1, 2
# In its place, for facts about a subject that every sample sees as present.
TIMELESS, BORN = 3, 4
Clock = Literal["local", "offset"]
SEPARATORS = "-./ "
Orders = dict[str, str]  # for each separator, the format that puts day and month in their order

# Day or second zero, in seconds since 1970, and the length of a step.
COUNTS = {
    "excel": (-25_569 * DAY, DAY),
    "sas_date": (-3_653 * DAY, DAY),
    "sas_datetime": (-3_653 * DAY, 1.0),
    "unix": (0.0, 1.0),
}
_ISO = {10: "%Y-%m-%d", 16: "%Y-%m-%d{}%H:%M", 19: "%Y-%m-%d{}%H:%M:%S"}
_PARTS = (
    r"(?i)^(?<day>.+?)(?:(?:T|,? +|:|_)(?<hour>\d{1,2}):(?<minute>[0-5]\d)"
    r"(?::(?<second>[0-5]\d(?:[.,]\d+)?))?"
    r"\s*(?<half>[ap])?(?:\.?m\.?)?\s*(?<zone>Z|UTC|GMT|(?<sign>[+-])(?<hours>\d\d):?(?<minutes>\d\d)?)?)?$"
)
_CLEAR = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%Y %b %d", "%d %b %y")
_EPOCH = datetime(1970, 1, 1)
_EARLIEST = (datetime(1000, 1, 1) - _EPOCH).total_seconds()
# Databases and spreadsheets write "no date" as 1900-01-01, 1899-12-30 or 1753-01-01.
_FIRST_REAL = (datetime(1900, 1, 2) - _EPOCH).total_seconds()


@dataclass(frozen=True)
class Times:
    """A column's times in seconds, each one's precision, and whether they are local or have a UTC offset."""

    at: pl.Series  # null where the cell is blank
    precision: pl.Series
    clocks: frozenset[Clock] = frozenset()


def read_dates(
    column: pl.Series, spelling: str | None, zone: str | None, orders: Orders | None = None, *, late: bool
) -> Times:
    """Read a column of dates. `orders` decides where no cell does, and is updated where one does.

    A time that daylight saving leaves in doubt moves by an hour: later if `late`, or else earlier.
    """
    wall, offset = pl.col("wall"), pl.col("offset")
    frame = _wall_times(column, spelling, {} if orders is None else orders)
    frame = frame.with_columns(pl.when(wall >= _FIRST_REAL).then(wall))
    local = wall.is_not_null() & offset.is_null()
    at = _on_local_clock(frame, zone, late) if zone else wall - offset.fill_null(0)
    precision = pl.when("dated").then(DATE).when(local & (wall % DAY == 0)).then(MIDNIGHT).otherwise(TIMED)
    read = frame.select(at=at, precision=precision.cast(pl.UInt8))
    has = frame.select(local=local.any(), offset=offset.is_not_null().any()).row(0, named=True)
    kinds: tuple[Clock, ...] = ("local", "offset")
    return Times(read["at"], read["precision"], frozenset(kind for kind in kinds if has[kind]))


def _seconds(at: pl.Expr) -> pl.Expr:
    micro = at.dt.epoch("us")  # whole seconds must stay exact
    return (micro // 10**6).cast(pl.Float64) + (micro % 10**6) / 1e6


def moment(seconds: pl.Expr) -> pl.Expr:
    """Convert seconds since 1970 to datetimes."""
    return (seconds * 1e6).round().cast(pl.Int64).cast(pl.Datetime("us"))


def _on_local_clock(frame: pl.DataFrame, zone: str, late: bool) -> pl.Series:
    """Local time keeps days whole. In the hour that repeats or is skipped, it cannot keep order."""
    utc = moment(pl.col("wall") - pl.col("offset")).dt.replace_time_zone("UTC")
    wall = pl.coalesce(_seconds(utc.dt.convert_time_zone(zone).dt.replace_time_zone(None)), "wall")
    doubt = moment(wall).dt.replace_time_zone(zone, ambiguous="null", non_existent="null").is_null()
    shift = pl.when(doubt & ~pl.col("dated")).then(3600 if late else -3600).otherwise(0)
    return frame.select(wall + shift).to_series()


def _frame(cells: pl.Series, wall: pl.Expr, *, dated: bool = False, utc: bool = False) -> pl.DataFrame:
    offset = pl.when(wall.is_not_null()).then(0.0) if utc else pl.lit(None, pl.Float64)
    return cells.to_frame("cell").with_columns(wall=wall, offset=offset, dated=pl.lit(dated))


def _wall_times(column: pl.Series, spelling: str | None, orders: Orders) -> pl.DataFrame:
    """`wall` (the clock's reading, in seconds), its `offset` from UTC if given, and whether only `dated`."""
    cell = pl.col("cell")
    if column.dtype == pl.Date:
        return _frame(column, _seconds(cell.cast(pl.Datetime("us"))), dated=True)
    if isinstance(column.dtype, pl.Datetime):
        return _frame(column, _seconds(cell), utc=column.dtype.time_zone is not None)
    text = as_text(column)
    first = next(iter(text.head(1000).drop_nulls()), "")
    if len(first) in _ISO and re.match(r"\d{4}-\d\d-\d\d($|[T ])", first) and "%Y-%d" not in (spelling or ""):
        parsed = cell.str.to_datetime(
            _ISO[len(first)].format(first[10:11]), strict=False, time_unit="us", cache=False
        )
        # The parser would take the 03 of 03-04-24 for a year.
        frame = _frame(text, _seconds(parsed), dated=len(first) == 10)
        frame = frame.with_columns(wall=pl.when(pl.col("wall") > _EARLIEST).then("wall"))
    else:
        frame = _frame(text, pl.lit(None, pl.Float64))
    rest = frame.filter(pl.col("wall").is_null() & cell.is_not_null())["cell"].unique(maintain_order=True)
    rest = rest.filter(words(rest).is_not_null())
    if rest.is_empty():
        return frame
    return frame.update(_leftovers(rest, text, spelling, orders), on="cell")


def _leftovers(cells: pl.Series, column: pl.Series, spelling: str | None, orders: Orders) -> pl.DataFrame:
    """The slow reading, for distinct cells: the time of day by pattern, then each distinct day."""
    frame = pl.DataFrame({"cell": cells, "text": words(cells)})
    parts = frame.with_columns(parts=pl.col("text").str.extract_groups(_PARTS)).unnest("parts")
    parts = parts.with_columns(day=pl.coalesce("day", "text"))

    def fail(day: str, problem: str) -> BadCell:
        return BadCell(column, parts.filter(pl.col("day") == day)["cell"][0], problem)

    def number(name: str) -> pl.Expr:
        return pl.col(name).str.replace(",", ".").cast(pl.Float64, strict=False).fill_null(0)

    try:
        days = _days(parts["day"].unique(maintain_order=True).to_list(), spelling, orders)
    except ValueError as error:
        raise fail(*error.args) from None
    half = pl.col("half").str.to_lowercase()
    hour = pl.when(half.is_null()).then(number("hour")).otherwise(number("hour") % 12 + 12 * (half == "p"))
    clock = hour * 3600 + number("minute") * 60 + number("second")
    if (wrong := parts.filter(clock > DAY)).height:
        raise BadCell(column, wrong["cell"][0], "is not a time of day.\nCorrect it.")
    sign = pl.when(pl.col("sign") == "-").then(-1).otherwise(1)
    utc = pl.col("zone").is_not_null() | ((spelling == "unix") & pl.col("hour").is_null())
    wall = pl.col("day").replace_strict(days, return_dtype=pl.Float64) + clock
    with_clock = spelling in ("sas_datetime", "unix") or bool(re.search("%[HI]", spelling or ""))
    return parts.select(
        "cell",
        wall=wall,
        offset=pl.when(utc).then(sign * (number("hours") * 3600 + number("minutes") * 60)),
        dated=pl.col("hour").is_null() & (wall % DAY == 0) & (not with_clock),
    )


def _days(days: list[str], spelling: str | None, orders: Orders) -> dict[str, float]:
    """Seconds for each way of writing a day. Raises ValueError(day, problem)."""
    read = {day: _as_told(day, spelling) if spelling else None for day in days}
    read = {day: _unambiguous(day) if at is None else at for day, at in read.items()}
    rest = [day for day, at in read.items() if at is None]
    if rest and spelling:
        raise ValueError(rest[0], f'does not fit  date_format = "{spelling}".\nCorrect the one or the other.')
    # 15.03.2024 says nothing about 3/4/2024, which another program wrote.
    for mark in dict.fromkeys(map(_punctuation, rest)):
        read |= _in_one_order([day for day in rest if _punctuation(day) == mark], mark, orders)
    return {day: at for day, at in read.items() if at is not None}


def _punctuation(day: str) -> str:
    return "".join(re.findall(r"[-./]", day)[:1]) or " "


def _in_one_order(rest: list[str], mark: str, orders: Orders) -> dict[str, float | None]:
    read = {form: {day: _parse(_fields(day), form) for day in rest} for form in ("%d %m %Y", "%m %d %Y")}
    day_first, month_first = read.values()
    for day in rest:
        if day_first[day] is None and month_first[day] is None:
            raise ValueError(day, _unreadable(day))
    fitting = [form for form, days in read.items() if None not in days.values()]
    if not fitting:
        day = next(day for day in rest if day_first[day] is None)
        other = next(day for day in rest if month_first[day] is None)
        raise ValueError(
            day, f"has the month first, but {other} has the day first.\nSpell all dates one way."
        )
    if len(fitting) == 1:
        orders[mark] = fitting[0]
    elif day_first != month_first and mark not in orders:
        day = next(day for day in rest if day_first[day] != month_first[day])
        a, b, _ = map(int, _fields(day).split())
        raise ValueError(
            day,
            f"could be {a} {date(2000, b, 1):%B} or {b} {date(2000, a, 1):%B}, and no row settles it.\n"
            f'Add  date_format = "%m{mark}%d{mark}%Y"  (or "%d{mark}%m{mark}%Y") to this table in dal.toml.',
        )
    return read[orders.get(mark, fitting[0])]


def _unreadable(day: str) -> str:
    if re.fullmatch(r"[+-]?[\d.,]+", day) and day.count(".") < 2:
        counts = '" or "'.join(COUNTS)
        return (
            'is a number, not a date.\nIf times are numbers, add  time_unit = "days"  (or "hours", ...) to '
            f'[task] in dal.toml. If they count from a fixed day, add  date_format = "{counts}"  here.'
        )
    return (
        "is not a date that dal can be sure of.\nCorrect it, or add its format to this table in dal.toml, "
        'such as  date_format = "%d/%m/%y"'
    )


def _as_told(day: str, spelling: str) -> float | None:
    if spelling in COUNTS:
        zero, step = COUNTS[spelling]
        counted = re.fullmatch(r"-?\d{1,11}([.,]\d+)?", day)
        return zero + round(float(day.replace(",", ".")) * step) if counted else None
    whole = _parse(day, spelling)  # the time of day is usually split off already
    return whole if whole is not None else _parse(day, re.split(r"[T ,:_]*%[HIT]", spelling)[0])


def _unambiguous(day: str) -> float | None:
    if re.fullmatch(r"(19|2\d)\d{6}(T?\d{4}(\d\d)?)?", day):
        return _parse(day.replace("T", "").ljust(14, "0"), "%Y%m%d%H%M%S")
    fields = _fields(day)
    return next((at for form in _CLEAR if (at := _parse(fields, form)) is not None), None)


def _fields(day: str) -> str:
    """A date's numbers and month name, without punctuation, weekday or ordinal ending."""
    day = re.sub(r"(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th)\b|(?<=sep)t\b", "", day)
    return " ".join(re.findall(r"\d+|[A-Za-z]+", day))


def _parse(text: str, form: str) -> float | None:
    try:
        at = (datetime.strptime(text, form) - _EPOCH).total_seconds()
    except (ValueError, TypeError, re.error):
        return None
    return at if at > _EARLIEST else None  # 0001-01-01 is a database's blank, not the distant past
