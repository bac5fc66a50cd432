"""Outcome events, competing events and ends of follow-up, as their tables in dal.toml give them."""

from collections.abc import Callable
from dataclasses import dataclass, field

import polars as pl

from doctoragents_local.data.cells import BadCell
from doctoragents_local.data.config import Config, Task
from doctoragents_local.data.durations import DAY
from doctoragents_local.data.folder import Folder
from doctoragents_local.data.headers import pick
from doctoragents_local.data.keys import OutcomeEvent, Rows
from doctoragents_local.data.names import among
from doctoragents_local.data.tables import CellReader
from doctoragents_local.data.times import DATE, Clock

HAD_OUTCOME = "had the outcome at or before the prediction time"
HAD_COMPETING = "had a competing event at or before the prediction time"


@dataclass
class Occurrences:
    """Reads the tables within [cohort], and collects what their readers learn."""

    folder: Folder
    task: Task
    settled: dict[str, str]
    clocks: set[Clock] = field(default_factory=set)

    def reader(self, keys: Rows, role: str, also: Callable[[str], bool]) -> CellReader:
        """A reader of the table, with the further columns that `also` accepts."""
        raw = self.folder.table(keys, _columns(keys), also=also)
        return self._reader(raw, keys, role)

    def read(self, reader: CellReader) -> pl.DataFrame:
        """Each row's `subject` and `time`, and whether `where` has `selected` it."""
        keys = reader.source
        try:
            times, selected = reader.times(keys.time, late=False).at, reader.selected()
            rows = pl.DataFrame(
                {"subject": reader.subjects(keys.subject), "time": times, "selected": selected}
            )
            if (lost := rows["subject"].is_null() & selected & times.is_not_null()).any():
                where = (~lost).cast(pl.Int8).replace(0, None).alias(keys.subject)
                raise BadCell(
                    where, None, "the cell is blank.\nFill it in, or add  fill_subject = true  in dal.toml."
                )
        except BadCell as error:
            raise error.within(keys.path) from None
        self.clocks |= reader.clocks
        return rows

    def read_if_there(self, keys: Rows, role: str) -> pl.DataFrame | None:
        """Read as `read` does, or return None if the table or its columns are missing, as in new data."""
        if not all(map(self.folder.has, keys.sources)):
            return None
        names = _columns(keys)
        raw = self.folder.table(keys, [keys.subject], names, among(names))
        if not all(map(among(raw.columns), names)):
            return None
        return self.read(self._reader(pick(raw, names, keys.path), keys, role))

    def _reader(self, raw: pl.DataFrame, keys: Rows, role: str) -> CellReader:
        numeric = [keys.time] if self.task.time_unit else []
        return CellReader(raw, keys, self.task, numeric, self.settled, role)


def _columns(keys: Rows) -> list[str]:
    return list(dict.fromkeys((keys.subject, keys.time, *keys.where)))


def nearest(rows: pl.DataFrame, events: pl.DataFrame) -> pl.DataFrame:
    """For each row in order, the last event at or `before` it and the `next`. A date spans its day."""
    dated = pl.col("precision") == DATE
    moments = rows.select("row", "subject", "precision", at=pl.col("time") + dated * (DAY - 1e-3)).sort("at")
    for name, forward in (("before", False), ("next", True)):
        moments = moments.join_asof(
            events.select("subject", pl.col("time").alias(name)).drop_nulls().sort(name),
            left_on="at",
            right_on=name,
            by="subject",
            strategy="forward" if forward else "backward",
            allow_exact_matches=not forward,
            check_sortedness=False,
        )
    return moments.sort("row").select(
        "before", next=pl.when(dated).then(pl.col("next") // DAY * DAY).otherwise("next")
    )


def prevalent(rows: pl.DataFrame, before: pl.Series, keys: OutcomeEvent, task: Task) -> pl.Series:
    """Whether each row's last earlier event still rules it out."""
    if not keys.washout:
        return before.is_not_null()
    return (before >= rows["time"] - task.steps(keys.washout)).fill_null(False)


def note_earlier_events(rows: pl.DataFrame, config: Config, tables: Occurrences) -> pl.DataFrame:
    """Give a `note` to the rows that are no longer at risk at their prediction time."""
    for role, note in (("competing", HAD_COMPETING), ("outcome", HAD_OUTCOME)):
        keys = getattr(config.cohort, role)
        if keys and (events := tables.read_if_there(keys, role)) is not None:
            gone = prevalent(rows, nearest(rows, events.filter("selected"))["before"], keys, config.task)
            rows = rows.with_columns(note=pl.when(gone).then(pl.lit(note)).otherwise("note"))
    return rows
