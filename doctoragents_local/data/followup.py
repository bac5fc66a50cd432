"""Labels from outcome events, and from how long each subject was followed."""

import time
from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from doctoragents_local.data import followup_questions
from doctoragents_local.data.config import Config
from doctoragents_local.data.cutoff import extract_end, register_end
from doctoragents_local.data.deaths import may_record_deaths
from doctoragents_local.data.incidence import COMPETING, EVENT
from doctoragents_local.data.keys import OutcomeEvent
from doctoragents_local.data.matching import cases_and_controls
from doctoragents_local.data.occurrences import Occurrences, nearest, prevalent
from doctoragents_local.data.tables import Table, Tally
from doctoragents_local.data.timelines import Timelines
from doctoragents_local.errors import InputError

PREVALENT = "prevalent cases"
RULED_OUT = "samples after a competing event"
LOST = "samples lost before the horizon"
UNFOLLOWED = "samples without follow-up"
UNDATED = "samples whose outcome has no time"


def with_outcomes(cohort: Table, events: Sequence[Table], config: Config, tables: Occurrences) -> Table:
    """The cohort without those who were no longer at risk, and with a label wherever the outcome is known."""
    keys, task = config.cohort, config.task
    assert keys.outcome
    readers = {
        role: tables.reader(part, role, may_record_deaths)
        for role in ("outcome", "competing", "end")
        if (part := getattr(keys, role))
    }
    found = {role: tables.read(reader) for role, reader in readers.items()}
    chosen = {role: rows.filter("selected") for role, rows in found.items()}
    for role in (roles := [role for role in chosen if role != "end"]):
        if not chosen[role]["time"].count():
            part = getattr(keys, role)
            raise InputError(
                f'{part.path} has no row that fits  where  and has a time in "{part.time}".\n'
                f"Correct [cohort.{role}] in dal.toml."
            )
    seen = [table.rows for table in events]
    last = extract_end(task, cohort.rows, [found["outcome"], *seen, *chosen.values()])
    if keys.outcome.complete and not (task.as_of or task.time_unit):
        last = register_end(chosen["outcome"], last)

    rows, left_out = cohort.rows.with_columns(competing=pl.lit(None, pl.Float64)), dict[str, int]()
    for role, column, reason in (("outcome", "next", PREVALENT), ("competing", "competing", RULED_OUT)):
        if role in chosen:
            near = nearest(rows, chosen[role].filter(pl.col("time") <= last))
            gone = prevalent(rows, near["before"], getattr(keys, role), task)
            rows = rows.with_columns(near["next"].alias(column)).filter(~gone)
            left_out |= {reason: int(gone.sum())} if gone.any() else {}
    if rows.is_empty():
        raise InputError(
            f"{keys.path}: every subject had the outcome at or before the prediction time.\n"
            "Correct  where  or  time  in [cohort.outcome], or add a  washout  if the outcome can recur."
        )
    # Contact after `as_of` shows that a subject was followed up to it. A booking shows nothing.
    now = max(last, time.time()) if task.as_of else last
    timelines = Timelines.of(rows, config, found["outcome"], seen, chosen.get("end"), last, now)
    undated = [_undated(chosen[role], getattr(keys, role)) for role in roles]
    rows = _labelled(timelines.followed(), pl.concat(undated), config)
    rows = cases_and_controls(rows, events, config)
    questions = followup_questions.ask(timelines, rows, events, list(readers.values()), tables)

    unknown = dict(rows.drop_nulls("unknown").group_by("unknown").len().sort("unknown").rows())
    tally = Tally(cohort.tally.read, cohort.tally.left_out | left_out, left_out | unknown)
    rows = rows.select(cohort.rows.columns).with_columns(row=pl.int_range(pl.len(), dtype=pl.UInt32))
    return replace(cohort, rows=rows, tally=tally, questions=questions)


def _undated(events: pl.DataFrame, keys: OutcomeEvent) -> pl.Series:
    """The subjects who had the event at an unknown time. Without `where`, a blank time is no event."""
    return events.filter(pl.col("time").is_null() & bool(keys.where))["subject"]


def _labelled(rows: pl.DataFrame, undated: pl.Series, config: Config) -> pl.DataFrame:
    """Add the label, or the reason why it is `unknown`. `rows` have their `event` and `followup`."""
    assert config.task.horizon_span
    event, followup, horizon = pl.col("event"), pl.col("followup"), round(config.task.horizon_span, 10)
    unknown = (
        pl.when(pl.col("subject").is_in(undated.implode()))
        .then(pl.lit(UNDATED))
        .when(followup.fill_null(0) <= 0)
        .then(pl.lit(UNFOLLOWED))
    )
    lost, label = (event == 0) & (followup < horizon), event
    if config.task.outcome == "binary":
        label = pl.when(followup > horizon).then(0).when(~lost).then(event)
        followup = followup.clip(upper_bound=horizon)
        if not config.censors_blank_labels:  # a case-control study, whose risks the prevalence sets
            unknown = unknown.when(lost).then(pl.lit(LOST))
            label, followup = label.replace(COMPETING, 0), pl.lit(None, pl.Float64)
    known = pl.when(unknown.is_null())
    return rows.with_columns(
        unknown=unknown,
        label=known.then(label).cast(pl.Int8).cast(pl.String),
        label_number=known.then(label).cast(pl.Float64),
        followup=known.then(followup),
        next=pl.when(event == EVENT).then("next"),
    )
