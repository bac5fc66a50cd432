"""Locks a fifth of the subjects away before anything looks at the data, and counts the looks at them."""

from collections.abc import Mapping
from dataclasses import dataclass

import duckdb
import numpy as np
import polars as pl
from numpy.typing import NDArray

from doctoragents_local.data.config import Holdout
from doctoragents_local.data.store import Store, query
from doctoragents_local.errors import InputError
from doctoragents_local.evaluation.outcomes import Outcome
from doctoragents_local.evaluation.outcomes.base import MIN_RARER
from doctoragents_local.evaluation.splits import rarest

PARTS = 5
MIN_LOCKED = 30  # subjects with the rarer outcome; fewer give an interval too wide to be of use


@dataclass(frozen=True)
class Split:
    """A cohort's development samples and its holdout."""

    development: pl.Series  # sample numbers
    holdout: pl.Series  # empty where it would be too small to give the reported figure
    decided: pl.DataFrame  # subject and locked, for subjects who are new or have left the holdout
    rule: Holdout

    def save(self, db: duckdb.DuckDBPyConnection) -> None:
        """Store the sides that were newly decided, so that later runs keep them."""
        db.register("incoming", self.decided)
        db.execute(query("splits_add"), [self.rule.model_dump_json()])


def split_subjects(
    store: Store, rule: Holdout, outcome: Outcome, cohort: pl.DataFrame, *, matched: bool = False
) -> Split:
    """Split a cohort's labelled rows into development and holdout. A known subject keeps their side.

    Only a holdout of the latest patients moves on: those who are no longer among them join the development
    subjects, for good. Nobody ever moves the other way.

    A later extract may group subjects from both sides. Those in the holdout are then not scored, unless the
    groups are only `matched` sets, whose members have nothing to do with each other.
    """
    known = _known(store, rule)
    if matched and known.height:  # sets are drawn again for each extract, so only the first keeps them whole
        cohort = cohort.with_columns(group="person")
    cohort = cohort.join(known, on="subject", how="left", maintain_order="left")
    cohort = cohort.with_columns(
        new=pl.col("locked").is_null(),
        unseen=pl.col("locked").is_null().all().over("group"),
        locked=pl.col("locked").fill_null(pl.col("locked").any().over("group")),
    )
    cohort = cohort.with_columns(was_locked="locked")
    chosen, locked = pl.col("group").is_in(_chosen(rule, outcome, cohort).implode()), pl.col("locked")
    proposed = cohort.with_columns(locked=locked | (chosen & pl.col("unseen")))
    scored = pl.col("locked").all().over("group")
    if rule.by == "latest":
        moved_on = proposed.with_columns(locked=locked & chosen)
        # The newest patients' outcomes may be still to come. Until they have, the earlier ones stay.
        if _rarer(outcome, moved_on.filter(scored)) >= MIN_LOCKED:
            proposed = moved_on
    enough = _rarer(outcome, proposed.filter(scored)) >= MIN_LOCKED
    if not enough and rule.by != "random":
        raise InputError(
            f'The holdout by "{rule.by}" would have under {MIN_LOCKED} subjects with the rarer outcome, '
            "too few to measure a model on.\n"
            "Name more sites, or take [holdout] out of dal.toml."
        )
    cohort = proposed if enough else cohort
    development = cohort.filter(~pl.col("locked"))
    if _rarer(outcome, development) < MIN_RARER:
        raise InputError(
            f"Outside the holdout, fewer than {MIN_RARER} subjects have the rarer outcome.\n"
            "Choose a smaller holdout under [holdout] in dal.toml, or add patients."
        )
    return Split(
        development["sample"],
        cohort.filter(scored & enough)["sample"],
        cohort.filter(pl.col("new") | (pl.col("was_locked") & ~locked)).select("subject", "locked").unique(),
        rule,
    )


def fill_sides(
    groups: pl.Series, strata: NDArray[np.int64], sides: pl.Series, shares: Mapping[int, float]
) -> pl.Series:
    """Extend a permanent, stratified split to new groups, and return the side of each row's group.

    `sides` is null for the rows of a new group. Each side in `shares`, in turn, takes new groups until it
    has its share of every stratum, so a cohort may grow by any number at a time. The rest go to side 0.
    """
    rows = pl.DataFrame({"group": groups, "side": sides})
    table = rows.unique("group", keep="first", maintain_order=True).with_columns(
        stratum=rarest(groups, strata)
    )
    # The seed is fixed: --seed must not let anyone draw the split again.
    table, side = table[np.random.default_rng(0).permutation(table.height)], pl.col("side")
    for number, share in shares.items():
        wanted = (pl.len() * share).round() - (side == number).sum()
        chosen = side.is_null() & (side.is_null().cum_sum() <= wanted).over("stratum")
        table = table.with_columns(side=pl.when(chosen).then(number).otherwise(side))
    return rows.drop("side").join(table, on="group", maintain_order="left")["side"].fill_null(0)


def record_look(store: Store, job: str, run: int | None = None) -> None:
    """Note that a figure from the holdout was shown where it could guide a choice."""
    with store.connect() as db:
        db.execute(query("looks_add"), [job, run])


def holdout_looks(store: Store) -> int:
    """Count the times that a figure from the holdout could guide a choice."""
    with store.connect() as db:
        return int(db.execute(query("looks_count")).fetchall()[0][0])


def _chosen(rule: Holdout, outcome: Outcome, cohort: pl.DataFrame) -> pl.Series:
    """The groups that the rule would lock."""
    if rule.by == "site":
        if missing := set(rule.sites) - set(cohort["site"]):
            raise InputError(f'dal.toml, holdout sites: no labelled row is from the site "{min(missing)}".')
        return cohort.filter(pl.col("site").is_in(rule.sites))["group"]
    if rule.by == "latest":
        first = cohort.group_by("group").agg(pl.col("time").min())
        latest = first.filter(pl.col("time") > pl.col("time").quantile(1 - 1 / PARTS, "lower"))
        if latest.is_empty():
            raise InputError(
                'dal.toml, holdout: by = "latest" needs prediction times that differ between patients.'
            )
        return latest["group"]
    sides = cohort.select(pl.when(~pl.col("unseen")).then(pl.col("locked").cast(pl.Int32))).to_series()
    strata = outcome.strata(outcome.target(cohort))
    return cohort["group"].filter(fill_sides(cohort["group"], strata, sides, {1: 1 / PARTS}) == 1)


def _rarer(outcome: Outcome, cohort: pl.DataFrame) -> int:
    return outcome.rarer(outcome.target(cohort), cohort["group"])[0] if cohort.height else 0


def _known(store: Store, rule: Holdout) -> pl.DataFrame:
    if not store.exists:
        return pl.DataFrame(schema={"subject": pl.String, "locked": pl.Boolean})
    with store.connect() as db:
        known: pl.DataFrame = db.sql(query("splits_read")).pl()
    if any(Holdout.model_validate_json(text) != rule for text in known["rule"].unique()):
        raise InputError(
            "This study's subjects were split under another [holdout] rule, and a split is for good.\n"
            "Put the rule back, or copy dal.toml to a new folder and start a new study there."
        )
    return known.drop("rule")
