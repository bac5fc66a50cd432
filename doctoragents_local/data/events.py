"""Long and wide event tables, to one row an event."""

import polars as pl

from doctoragents_local.data import cells
from doctoragents_local.data.cells import BadCell
from doctoragents_local.data.config import Task
from doctoragents_local.data.dictionaries import by_code
from doctoragents_local.data.durations import DAY
from doctoragents_local.data.keys import Events
from doctoragents_local.data.standards.long import BIRTH, STATIC, VOID
from doctoragents_local.data.tables import UNSELECTED, CellReader, Table, Tally
from doctoragents_local.data.times import BORN, TIMED, TIMELESS

COLUMNS = ("subject", "time", "available", "precision", "code", "value", "text", "unit")
_NOTHING = pl.lit(None, pl.String)


def event_columns(table: Events) -> list[str]:
    """List the columns that an event table must have."""
    roles = (table.subject, table.time, table.available, table.code, table.value, table.text, table.unit)
    more = (table.description, table.format and "kind", *table.columns, *table.where)
    return [name for name in dict.fromkeys((*roles, *more)) if name]


def parse_events(raw: pl.DataFrame, table: Events, task: Task, settled: dict[str, str]) -> Table:
    """Parse a long or wide table into a row for each event.

    `precision` describes the later of `time` and `available`.
    """
    numeric = [*table.columns, table.value, *((table.time, table.available) if task.time_unit else ())]
    reader = CellReader(raw, table, task, [name for name in numeric if name], settled)
    subjects = reader.subjects(table.subject)
    time = reader.times(table.time, late=True)
    available = reader.times(table.available, late=True) if table.available else None
    rows = pl.DataFrame({"subject": subjects, "time": time.at, "precision": time.precision})
    rows = rows.with_columns(available=available.at if available else pl.lit(None, pl.Float64))
    if available:
        until = available.at + DAY * (available.precision != TIMED)  # a date may mean any hour of its day
        later = (time.at >= until) & (time.at > available.at)
        rows = rows.with_columns(precision=pl.when(later).then("precision").otherwise(available.precision))

    faults = {"empty row": reader.empty_rows(subjects)}
    if table.format:
        rows = _standing(rows, raw["kind"])
        faults["entered in error or not done"] = raw["kind"].eq_missing(VOID)
    faults |= {
        UNSELECTED: ~reader.selected(),
        "no subject": subjects.is_null(),
        "no time": rows["time"].is_null(),
    }
    if available:
        faults["no time of availability"] = rows["available"].is_null()
    if table.code:
        rows = rows.with_columns(code=cells.identifiers(raw[table.code]))
        faults["no code"] = rows["code"].is_null()
    kept, left_out = pl.repeat(True, raw.height, eager=True), {}
    for reason, faulty in faults.items():
        if count := int((faulty & kept).sum()):
            left_out[reason] = count
            kept &= ~faulty
    if table.fill_subject is None and left_out.get("no subject", 0) > subjects.count():
        raise BadCell(
            subjects.alias(table.subject),
            None,
            "most rows have no subject.\nIf it is only on a subject's first row, add  fill_subject = true"
            "  to this table in dal.toml. To leave such rows out, add  fill_subject = false",
        )

    if table.columns:
        parts = [_measured(rows.hstack(reader.results(name)), name, kept) for name in table.columns]
        events = pl.concat(parts).with_columns(unit=_NOTHING)
    else:
        events = _long(rows, reader, table)
        if not table.code:
            events = _measured(events, table.value or table.text or "", kept)
        elif left_out:
            events = events.filter(kept)
    names = by_code(raw[table.code], raw[table.description]) if table.code and table.description else {}
    return Table(events.select(COLUMNS), Tally(raw.height, left_out), frozenset(reader.clocks), names)


def _standing(rows: pl.DataFrame, kind: pl.Series) -> pl.DataFrame:
    """Only a standard can say that a row without a time holds at any time."""
    static = pl.when(kind == STATIC)
    return rows.with_columns(
        *(static.then(float("-inf")).otherwise(name).alias(name) for name in ("time", "available")),
        precision=static.then(TIMELESS).when(kind == BIRTH).then(BORN).otherwise("precision").cast(pl.UInt8),
    )


def _measured(rows: pl.DataFrame, code: str, kept: pl.Series) -> pl.DataFrame:
    """The rows of a column that stands for one variable. A blank there is no event."""
    filled = rows["value"].is_not_null() | rows["text"].is_not_null()
    return rows.filter(kept & filled).with_columns(code=pl.lit(code))


def _long(rows: pl.DataFrame, reader: CellReader, table: Events) -> pl.DataFrame:
    if table.value:
        rows = rows.hstack(reader.results(table.value))
    else:
        rows = rows.with_columns(value=pl.lit(None, pl.Float64), text=_NOTHING)
    if table.text:
        note = cells.words(reader.raw[table.text]).str.replace_all(r"\r\n?", "\n")
        result = pl.when(pl.col("text").ne_missing(pl.col("note"))).then("text")
        both = pl.concat_str(result, "note", separator=" ", ignore_nulls=True)
        rows = rows.with_columns(note=note).with_columns(text=pl.when(both != "").then(both))
    if not table.unit:
        return rows.with_columns(unit=_NOTHING)
    units = cells.identifiers(reader.raw[table.unit])
    return rows.with_columns(unit=units).with_columns(
        unit=pl.when(~pl.col("unit").is_in(cells.MISSING)).then("unit")
    )
