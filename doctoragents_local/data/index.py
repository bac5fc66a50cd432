"""A cohort from index events: each prediction is made a fixed time after one."""

from collections.abc import Collection, Mapping

import polars as pl

from doctoragents_local.data.config import Config, Task
from doctoragents_local.data.durations import DAY
from doctoragents_local.data.times import DATE, TIMED, Clock, moment
from doctoragents_local.errors import InputError

OUTCOME = ("label", "label_number", "followup")
GONE = "had the outcome or left by the prediction time"


def from_index(
    rows: pl.DataFrame,
    every: pl.DataFrame,
    sources: Mapping[str, str],
    config: Config,
    clocks: Collection[Clock],
) -> pl.DataFrame:
    """Turn index events into cohort rows, each at its prediction time.

    `rows` are the index events among `every` row of the table. `sources` names each column's origin.
    """
    index, task = config.cohort.index, config.task
    assert index
    rows = rows.unique(("subject", "time"), keep="first").sort("time")
    for column, name in sources.items():
        if not every[column].count():
            continue
        if column not in OUTCOME:
            rows = _known_by_then(rows, every, column)
        elif index.pick == "first":
            rows = _of_the_subject(rows, every, column, f'{config.cohort.path}, column "{name}"')
    offset = task.steps(index.offset)
    rows = rows.with_columns(pl.col("time") + offset)
    if offset % DAY:
        rows = rows.with_columns(precision=pl.lit(TIMED, pl.UInt8))
    return rows.with_columns(given_time=_written(rows, task, clocks)).sort("line")


def has_left(rows: pl.DataFrame, every: pl.DataFrame, config: Config) -> pl.Series:
    """Whether each row's `until` has come by its prediction time."""
    index = config.cohort.index
    if not (index and index.until):
        return pl.repeat(False, rows.height, eager=True)
    until = pl.col("until").min()
    ends = [until.over("subject", "time"), *([until.over("subject")] if index.pick == "first" else [])]
    rows = rows.join(every.select("line", end=pl.coalesce(ends)), on="line", maintain_order="left")
    # A prediction on a date sees that whole day.
    left = pl.col("end") <= pl.col("time") + (pl.col("precision") == DATE) * (DAY - 1e-3)
    return rows.select(left.fill_null(False)).to_series()


def _known_by_then(rows: pl.DataFrame, every: pl.DataFrame, column: str) -> pl.DataFrame:
    """A blank takes the subject's latest earlier value."""
    known = every.select("subject", "time", earlier=column).drop_nulls(("subject", "earlier"))
    # An undated row describes the subject, unless another such row says otherwise: those are visits.
    agreed = pl.col("earlier").n_unique().over("subject", "time") == 1
    known = known.filter(pl.col("time").is_not_null() | agreed)
    known = known.with_columns(pl.col("time").fill_null(float("-inf")))
    rows = rows.join_asof(known.sort("time", "earlier"), on="time", by="subject", check_sortedness=False)
    return rows.with_columns(pl.coalesce(column, "earlier")).drop("earlier")


def _of_the_subject(rows: pl.DataFrame, every: pl.DataFrame, column: str, place: str) -> pl.DataFrame:
    """A subject with one prediction has one label, which may stand on any of its rows."""
    given = every.select("subject", "line", column).drop_nulls()
    given = given.unique(("subject", column), keep="first", maintain_order=True)
    if (again := given.filter(~pl.col("subject").is_first_distinct())).height:
        raise InputError(
            f"{place}, data row {again['line'][0]}: an earlier row of this subject has another value.\n"
            'If each row has its own outcome, set  pick = "each"  in [cohort.index]. If the column says that '
            "the outcome happened at that visit, derive the label from it with [cohort.outcome]."
        )
    return rows.drop(column).join(given.drop("line"), on="subject", how="left", maintain_order="left")


def _written(rows: pl.DataFrame, task: Task, clocks: Collection[Clock]) -> pl.Expr:
    if task.time_unit:
        return pl.col("time")
    at = moment(pl.col("time"))
    if (rows["precision"] == DATE).all():
        return at.dt.date()
    return at.dt.replace_time_zone("UTC") if "offset" in clocks and not task.timezone else at
