"""Samples: each a subject at a prediction time, with only what was known by then."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from doctoragents_local.data import limits
from doctoragents_local.data.durations import DAY
from doctoragents_local.data.extract import Extract
from doctoragents_local.data.followup import extract_end
from doctoragents_local.data.names import suggestion
from doctoragents_local.data.visibility import visible_events
from doctoragents_local.errors import InputError

EXTRACTED = "extracted/"  # starts the code of every event that an LLM read from the record


@dataclass(frozen=True)
class Samples:
    cohort: pl.DataFrame  # sample, row, subject, time, group, site, label, label_number, followup, comparator
    given: pl.DataFrame  # the subject and time columns as written; `row` is a position in it
    events: pl.DataFrame  # sample, ago, code, value, text, unit
    static: pl.DataFrame  # sample and the listed columns, as text
    tallies: dict[str, int]  # of the whole extract, also after `take`
    names: dict[str, str]
    unit: str
    units: dict[str, str]  # of codes and columns, from dictionaries

    def take(self, sample_ids: Iterable[int]) -> "Samples":
        ids = sample_ids if isinstance(sample_ids, pl.Series | np.ndarray) else list(sample_ids)
        kept = pl.col("sample").is_in(pl.Series(ids).cast(pl.UInt32).implode())
        return replace(
            self,
            cohort=self.cohort.filter(kept),
            events=self.events.filter(kept),
            static=self.static.filter(kept),
        )


def build_samples(extract: Extract, *, elsewhere: bool = False) -> Samples:
    """Data from `elsewhere` need not hold every variable that the study names."""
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
    immature = _immature(extract) & pl.col("label").is_not_null()
    tallies |= extract.cohort.tally.samples
    tallies["repeated cohort rows"] = given.height - rows.height
    tallies["labels whose horizon has not passed"] = rows.filter(immature).height
    tallies["samples without events"] = rows.height - events["sample"].n_unique() if extract.events else 0

    sites = {site.lower(): site for site in config.holdout.sites}
    cohort = rows.select(
        *("sample", "row", "subject"),
        pl.col("time") / config.task.ticks,
        _groups(rows).alias("group"),
        pl.col("site")
        .str.to_lowercase()
        .replace_strict(sites, default=pl.col("site"), return_dtype=pl.String),
        *(pl.when(~immature).then(name) for name in ("label", "label_number")),
        *("followup", "comparator"),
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
    latest = extract_end(task, extract.cohort.rows["time"], [table.rows["time"] for table in extract.events])
    return (pl.col("time") + task.horizon_span * DAY) // DAY > latest // DAY


def _groups(rows: pl.DataFrame) -> pl.Series:
    """Subjects that share a group, directly or through others, are named after the first of them."""
    if rows["group"].is_null().all():
        return rows["subject"]
    from scipy.sparse import coo_array, csgraph  # slow to import, and most studies have no groups

    group = pl.col("group").str.to_lowercase()
    nodes = rows.select(a=pl.col("subject").rank("dense"), b=group.rank("dense") + rows.height)
    links, size = nodes.drop_nulls(), 2 * rows.height + 1
    graph = coo_array(
        (np.ones(links.height), (links["a"].to_numpy(), links["b"].to_numpy())), shape=(size, size)
    )
    component = csgraph.connected_components(graph, directed=False)[1][nodes["a"].to_numpy()]
    return (
        rows.with_columns(component=component).select(pl.col("subject").min().over("component")).to_series()
    )
