"""Case-control cohorts: who counts as a case or a control, and which controls go with which case."""

import hashlib
from collections.abc import Sequence

import numpy as np
import polars as pl

from doctoragents_local.data.config import Config
from doctoragents_local.data.tables import Table
from doctoragents_local.data.times import TIMELESS

SHORT_HISTORY = "samples with too short a history"
TOO_SOON = "cases within the gap"
TOO_LATE = "samples whose outcome came after the horizon"
SHORT_FOLLOWUP = "controls followed too briefly"
UNMATCHED = "samples in no matched set"


def cases_and_controls(rows: pl.DataFrame, events: Sequence[Table], config: Config) -> pl.DataFrame:
    """Keep the labels of cases and of their controls, matching them if dal.toml asks.

    Samples that are neither lose their label, with the reason in `unknown`. They are still predicted. `rows`
    has the time of the `next` outcome, and the `end` of follow-up.
    """
    keys, task, now = config.cohort.outcome, config.task, pl.col("time")
    assert keys
    if keys.history:
        # A birth is no history, and a static fact has no time.
        dated = [table.rows.lazy().filter(pl.col("precision") < TIMELESS) for table in events]
        seen = pl.concat(each.select("subject", "time") for each in (rows.lazy(), *dated))
        first = seen.group_by("subject").agg(first=now.min()).collect()
        rows = rows.join(first, on="subject", how="left", maintain_order="left")
        rows = _unlabelled(rows, now - pl.col("first") <= task.steps(keys.history), SHORT_HISTORY)
    if keys.gap:
        rows = _unlabelled(rows, pl.col("next") - now < task.steps(keys.gap), TOO_SOON)
    if keys.followup:
        control = pl.col("label_number") == 0
        rows = _unlabelled(rows, control & pl.col("next").is_not_null(), TOO_LATE)
        rows = _unlabelled(rows, control & (pl.col("end") - now < task.steps(keys.followup)), SHORT_FOLLOWUP)
    if match := config.cohort.match:
        sets = _matched_sets(rows, match.controls, task.steps(match.within))
        chosen = pl.col("row").replace_strict(sets, default=None, return_dtype=pl.String)
        # Repeated rows are one sample, whichever of them was drawn.
        rows = rows.with_columns(group=chosen).with_columns(pl.col("group").max().over("subject", "time"))
        rows = _unlabelled(rows, pl.col("group").is_null(), UNMATCHED)
    return rows


def _unlabelled(rows: pl.DataFrame, which: pl.Expr, reason: str) -> pl.DataFrame:
    which = (which & pl.col("unknown").is_null()).fill_null(False)
    return rows.with_columns(
        *(pl.when(~which).then(name) for name in ("label", "label_number", "followup")),
        unknown=pl.when(which).then(pl.lit(reason)).otherwise("unknown"),
    )


def _matched_sets(rows: pl.DataFrame, controls: int, within: float) -> dict[int, str]:
    """The set of each matched row. A subject is used once, and a case is never anyone's control.

    Cases choose in time order and by a fixed lot, so that the order of a file makes no difference.
    """
    rows = rows.drop_nulls("label").with_columns(pl.col("group").str.to_lowercase().fill_null(""))
    lots = [hashlib.sha256(f"{who} {at!r}".encode()).digest() for who, at in rows["subject", "time"].rows()]
    rows = rows.with_columns(
        lot=pl.Series(lots, dtype=pl.Binary).rank("dense"), who=pl.col("subject").rank("dense")
    )
    cases = (
        rows.filter(label_number=1).sort("time", "lot").unique("subject", keep="first", maintain_order=True)
    )
    others = rows.join(cases, on="subject", how="anti").sort("time", "lot")
    strata = {
        group: [part[name].to_numpy() for name in ("time", "lot", "who", "row")]
        for (group,), part in others.partition_by("group", as_dict=True).items()
    }
    used = np.zeros(rows.height + 1, bool)
    sets: dict[int, str] = {}
    for number, (case, group, time) in enumerate(cases["row", "group", "time"].rows()):
        if group not in strata:
            continue
        times, lot, who, row = strata[group]
        near = np.arange(
            np.searchsorted(times, time - within), np.searchsorted(times, time + within, "right")
        )
        near = near[~used[who[near]]]
        chosen: list[int] = []
        for at in near[np.argsort(lot[near])]:
            if len(chosen) == controls:
                break
            if not used[who[at]]:
                used[who[at]] = True
                chosen.append(int(row[at]))
        if chosen:
            sets |= dict.fromkeys((case, *chosen), f"set {number}")
    return sets
