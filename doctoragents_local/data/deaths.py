"""Deaths that the tables record and dal.toml does not mention. Censoring them would inflate the risk."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import polars as pl

from doctoragents_local.data import cells
from doctoragents_local.data.config import Config
from doctoragents_local.data.incidence import CENSORED, COMPETING
from doctoragents_local.data.keys import OutcomeEvent
from doctoragents_local.data.labels import MEANINGS, endings, means_censored, means_death
from doctoragents_local.data.names import among, spaced
from doctoragents_local.data.occurrences import Occurrences
from doctoragents_local.data.questions import differ, question, risk
from doctoragents_local.data.tables import CellReader, Table

MOST_STATUSES = 6  # a column with more values is no status
SOON = 0.05  # of the horizon. A death so soon after the end of follow-up is what ended it
IF_NOBODY_DIED = "competing = []  in [task]: the share who would have it if nobody died"
_STATUS = re.compile(r"\b(?:status|vital)\b")

# Where they are recorded, in words; and each `subject` and `time`. No time means at the end of follow-up.
Deaths = tuple[str, pl.DataFrame]


def may_record_deaths(column: str) -> bool:
    """Whether a column is named as one that says who died."""
    return means_death(column) or bool(_STATUS.search(spaced(column)))


def unmentioned(config: Config) -> bool:
    """Whether dal.toml says nothing of competing events."""
    return not config.cohort.competing and "competing" not in config.task.model_fields_set


def recorded_deaths(
    config: Config, readers: Sequence[CellReader], events: Sequence[Table]
) -> Iterator[Deaths]:
    """Each column, status or code that seems to record deaths."""
    is_predictor = among(config.cohort.static)  # such as a deceased donor, or a sudden death in the family
    for reader in readers:
        yield from _other_statuses(reader)
        for name in filter(may_record_deaths, reader.raw.columns):
            if means_death(name):
                yield from _dated(reader, name)
            if not is_predictor(name):
                yield from _flagged(reader, name)
    for table in events:
        unvalued = table.rows.lazy().filter(pl.col("value").fill_null(1) == 1)
        for code in filter(means_death, unvalued.select("code").unique().collect()["code"].sort()):
            yield f'The code "{code[:60]}" of {table.name}', unvalued.filter(code=code).collect()


def ask_about_censored(cohort: Table, events: Sequence[Table], config: Config, tables: Occurrences) -> Table:
    """A cohort with given labels, and the question to ask if some of its censored subjects died."""
    task = config.task
    followed = config.cohort.followup and task.outcome in ("binary", "survival") and not task.prevalence
    if not (followed and task.horizon and unmentioned(config)) or task.censored:
        return cohort
    rows = cohort.rows.drop_nulls("followup")
    rows = rows.with_columns(event=endings(rows["label"], task.positive, ()).fill_null(CENSORED))
    end = pl.col("time") + pl.col("followup") * task.ticks + SOON * task.steps(task.horizon)
    is_label = among([config.cohort.label])
    reader = tables.reader(
        config.cohort, "deaths", lambda name: may_record_deaths(name) and not is_label(name)
    )
    for source, deaths in recorded_deaths(config, [reader], events):
        first = deaths.group_by("subject").agg(death=pl.col("time").min().fill_null(float("-inf")))
        ruled_out = (pl.col("event") == CENSORED) & (pl.col("death") <= end)
        competing = rows.join(first, on="subject", how="left", maintain_order="left").select(
            pl.when(ruled_out).then(COMPETING).otherwise("event")
        )
        readings = {
            "a label for the dead, listed as  competing  in [task]: the share who have the outcome": risk(
                competing.to_series(), rows["followup"], task
            ),
            IF_NOBODY_DIED: risk(rows["event"], rows["followup"], task),
        }
        if differ(*readings.values()):
            return replace(cohort, questions=(*cohort.questions, about_deaths(source, readings)))
    return cohort


def about_deaths(source: str, readings: dict[str, float]) -> str:
    """The question whether what the `source` records rules the outcome out."""
    return question(f"Does a competing event rule the outcome out? {source} may record deaths.", readings)


def _dated(reader: CellReader, name: str) -> Iterator[Deaths]:
    with suppress(cells.BadCell):  # such as a cause of death
        times = reader.times(name, late=False).at
        if times.drop_nulls().n_unique() > 2:  # or it is a yes or no
            yield f'The column "{name}" of {reader.source.path}', _of(reader, times.is_not_null(), times)


def _flagged(reader: CellReader, name: str) -> Iterator[Deaths]:
    """A yes in a column such as `died`, or a word such as "dead" in a status."""
    words = _words(reader, name)
    if len(values := words.drop_nulls().unique()) <= MOST_STATUSES:
        dead = [each for each in values if means_death(each) or (means_death(name) and MEANINGS.get(each))]
        if dead:
            yield f'The column "{name}" of {reader.source.path}', _of(reader, words.is_in(dead))


def _other_statuses(reader: CellReader) -> Iterator[Deaths]:
    """The rows that `where` passes over, if they are deaths, or a third way for follow-up to end."""
    keys = reader.source
    if not isinstance(keys, OutcomeEvent):
        return
    passed_over, one_row_each = ~reader.selected(), reader.subjects(keys.subject).is_unique().all()
    for name in keys.where:
        words = _words(reader, name)
        others = words.filter(passed_over).drop_nulls().unique().sort()
        is_status = one_row_each and 2 <= len(others) <= MOST_STATUSES and may_record_deaths(name)
        for value in others:
            if means_death(value) or (is_status and not means_censored(value)):
                rows = _of(reader, passed_over & (words == value), reader.times(keys.time, late=False).at)
                yield f'The value "{value[:60]}" in "{name}" of {keys.path}', rows


def _words(reader: CellReader, name: str) -> pl.Series:
    return cells.identifiers(reader.raw[name]).str.to_lowercase()


def _of(reader: CellReader, chosen: pl.Series, times: pl.Series | None = None) -> pl.DataFrame:
    rows = reader.subjects(reader.source.subject).to_frame("subject")
    return rows.with_columns(time=pl.lit(None, pl.Float64) if times is None else times).filter(chosen)
