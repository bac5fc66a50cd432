"""Samples: each a subject at a prediction time, with only what was known by then."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import polars as pl

from doctoragents_local.data import limits, plausible
from doctoragents_local.data.config import Config
from doctoragents_local.data.cutoff import extract_end, present
from doctoragents_local.data.durations import DAY
from doctoragents_local.data.extract import Extract
from doctoragents_local.data.names import suggestion
from doctoragents_local.data.twins import components, same_person
from doctoragents_local.data.visibility import visible_events
from doctoragents_local.errors import InputError

EXTRACTED = "extracted/"  # starts the code of every event that an LLM read from the record
UNREAD = "samples whose record the LLM has not read"
TWINS = "subjects whose records are another's, and who are kept on that one's side of every split"
NOT_YET = "the prediction time has not come yet"
SHIFTED_COHORT, SHIFTED_EVENTS = 20 * 365 * DAY, 365 * DAY  # ahead of the clock
UNSCORED = "comparator values that stand for not scored"


@dataclass(frozen=True)
class Samples:
    """The predictions to make, each with the events that were known at its prediction time."""

    # sample, row, subject, time, group, site, label, label_number, followup, comparator; `person`, which
    # the IDs of one patient share; and the `note` that says why a sample cannot be given a prediction
    cohort: pl.DataFrame
    given: pl.DataFrame  # the subject and time columns as written; `row` is a position in it
    events: pl.DataFrame  # sample, ago, code, value, text, unit
    static: pl.DataFrame  # sample and the listed columns, as text
    tallies: dict[str, int]  # of the whole extract, also after `take`
    names: dict[str, str]
    unit: str
    units: dict[str, str]  # of codes and columns, from dictionaries

    def take(self, sample_ids: Iterable[int]) -> "Samples":
        """Keep only the given samples, with their events and static values."""
        ids = sample_ids if isinstance(sample_ids, pl.Series | np.ndarray) else list(sample_ids)
        kept = pl.col("sample").is_in(pl.Series(ids).cast(pl.UInt32).implode())
        return replace(
            self,
            cohort=self.cohort.filter(kept),
            events=self.events.filter(kept),
            static=self.static.filter(kept),
        )


def has_outcome(config: Config) -> pl.Expr:
    """Whether a sample can be trained on: it has a label, or was followed for a while without one."""
    labelled = pl.col("label").is_not_null()
    if not config.censors_blank_labels:
        return labelled
    lost = pl.col("followup").is_between(0, config.task.horizon_span, closed="none")
    return labelled | lost.fill_null(False)


def build_samples(extract: Extract, *, elsewhere: bool = False) -> Samples:
    """Give each cohort row its visible events. Data from `elsewhere` may lack some variables."""
    config, rows = extract.config, extract.cohort.rows
    when = "prediction_time" if config.cohort.index else config.cohort.time
    given = rows.select(
        pl.col("given_subject").alias(config.cohort.subject), pl.col("given_time").alias(when)
    )
    if extract.labelled and not elsewhere:
        _check_variables(extract)
    if extract.labelled:
        rows = rows.unique(("subject", "time"), keep="first")
    keys = [
        hashlib.sha256(f"{at + 0.0!r} {who}".encode()).digest() for who, at in rows["subject", "time"].rows()
    ]
    rows = rows.with_columns(key=pl.Series(keys)).sort("key", "row").with_row_index("sample")

    events, tallies = visible_events(extract, rows)
    limits.enforce(
        events["code"].n_unique(), limits.VARIABLES, "Variables", "Check  code  in dal.toml, or group codes."
    )
    if extract.labelled and extract.events and events.is_empty():
        raise InputError(_no_events(extract, tallies))
    immature = _immature(extract) & has_outcome(config)
    tallies |= extract.cohort.tally.samples
    tallies["repeated cohort rows"] = given.height - rows.height
    tallies["labels whose horizon has not passed"] = rows.filter(immature).height
    tallies["samples without events"] = rows.height - events["sample"].n_unique() if extract.events else 0

    rows = rows.with_columns(person=same_person(extract, rows, events) if extract.labelled else "subject")
    tallies[TWINS] = rows["subject"].n_unique() - rows["person"].n_unique()
    comparator = _scored(rows["comparator"])
    tallies[UNSCORED] = rows["comparator"].count() - comparator.count()
    note = pl.lit(None, pl.String) if extract.labelled else pl.coalesce("note", _not_yet(extract))

    sites = {site.lower(): site for site in config.holdout.sites}
    cohort = rows.select(
        *("sample", "row", "subject"),
        pl.col("time") / config.task.ticks,
        _groups(rows).alias("group"),
        pl.col("site")
        .str.to_lowercase()
        .replace_strict(sites, default=pl.col("site"), return_dtype=pl.String),
        *(pl.when(~immature).then(name) for name in ("label", "label_number", "followup")),
        *(comparator, "person", note.alias("note")),
    )
    static = rows.select("sample")
    if listed := {name: pl.String for name in config.cohort.static if name not in config.variables.exclude}:
        static = static.hstack(rows["static"].str.json_decode(pl.Struct(listed)).struct.unnest())
    tallies = {reason: count for reason, count in tallies.items() if count}
    return Samples(cohort, given, events, static, tallies, extract.names, config.task.unit, extract.units)


def _check_variables(extract: Extract) -> None:
    config = extract.config
    known = {*config.cohort.static, *(name for table in config.events for name in table.columns)}
    for key, names in config.variables:
        if names:
            known.update(code for table in extract.events for code in table.rows["code"].unique())
        for name in names:
            if name.startswith(EXTRACTED):
                continue
            # A test's second unit is the variable "test [unit]", which goes wherever the test goes.
            if name not in known and (key == "exclude" or name.rpartition(" [")[0] not in known):
                raise InputError(
                    f'dal.toml, variables {key}: no variable is called "{name}".{suggestion(name, known)}\n'
                    "Name a code, a column of a wide table, or a static column."
                )


def _no_events(extract: Extract, tallies: dict[str, int]) -> str:
    counts = (
        "; ".join(f"{count:,} {reason}" for reason, count in tallies.items() if count)
        or "the tables are empty"
    )
    return (
        f"No subject in {extract.cohort.name} has an event at or before its prediction time ({counts}).\n"
        "Check that subjects are written the same way in every table (007 is not 7), and that  time  names "
        "the right columns in dal.toml."
    )


def _immature(extract: Extract) -> pl.Expr:
    """Cases become known before controls, so no label counts until its whole horizon has passed."""
    task = extract.config.task
    if task.horizon_span is None or task.time_unit or task.outcome == "survival" or not extract.labelled:
        return pl.lit(False)
    latest = extract_end(task, extract.cohort.rows, [table.rows for table in extract.events])
    return (pl.col("time") + task.horizon_span * DAY) // DAY > latest // DAY


def _not_yet(extract: Extract) -> pl.Expr:
    """The note for a sample whose prediction time is still to come, so that its events are incomplete."""
    task, cohort = extract.config.task, extract.cohort
    if task.time_unit:
        return pl.lit(None, pl.String)
    now = present(task.timezone or ("UTC" if "offset" in cohort.clocks else None))
    times = [table.rows["time"] for table in (cohort, *extract.events) if table.rows.height]
    # De-identified data may be shifted into the future, and then says nothing of the present.
    ahead = [cast(float, each.median()) - now for each in times]
    if ahead[0] > SHIFTED_COHORT or max(ahead[1:], default=0) > SHIFTED_EVENTS:
        return pl.lit(None, pl.String)
    return pl.when(pl.col("time") > now).then(pl.lit(NOT_YET))


def _scored(comparator: pl.Series) -> pl.Series:
    """The comparator, blank where a code such as -1 or 999 says that the score was not worked out."""
    values = comparator.drop_nulls().sort().to_numpy()
    if len(levels := np.unique(values)) < 3:
        return comparator
    codes = list(plausible.learn(values).unknown)
    # More readily than in a variable, since a wrong guess here only compares fewer samples.
    if levels[0] in plausible.CODES and levels[0] < 0 <= levels[1]:
        codes.append(levels[0])
    if levels[-1] in plausible.CODES and levels[-1] > 2 * levels[-2] > 0:
        codes.append(levels[-1])
    return comparator.replace(dict.fromkeys(codes)) if codes else comparator


def _groups(rows: pl.DataFrame) -> pl.Series:
    """Persons that share a group, directly or through others, are named after the first of them."""
    if rows["group"].is_null().all():
        return rows["person"]
    return components(rows["person"], rows["group"].str.to_lowercase())
