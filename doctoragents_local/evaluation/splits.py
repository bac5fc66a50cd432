"""Stratified splits that keep each subject, or each group of subjects, on one side."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

Rows = NDArray[np.intp]


def codes(groups: pl.Series) -> Rows:
    """Number the groups from 0 by first appearance. Cohorts are in a fixed order, whatever their file's."""
    return (
        groups.cast(pl.String)
        .to_frame("g")
        .with_row_index()
        .select(pl.col("index").min().over("g").rank("dense") - 1)
        .to_series()
        .to_numpy()
        .astype(np.intp)
    )


def rarest(groups: pl.Series, strata: NDArray[np.int64]) -> Rows:
    """Return, for each group, the rarest stratum that it holds. 0 is the rarest of all."""
    group = codes(groups)
    rarity = np.argsort(np.argsort(np.bincount(strata), kind="stable"))[strata]
    held = np.full(group.max() + 1, rarity.max())
    np.minimum.at(held, group, rarity)
    return held


def assign_folds(groups: pl.Series, strata: NDArray[np.int64], parts: int, *seed: int) -> Rows:
    """Return each sample's fold. Groups are shuffled, sorted by their rarest stratum, and dealt in turn."""
    held = rarest(groups, strata)
    order = np.lexsort((np.random.default_rng(seed).random(len(held)), held))
    part = np.empty(len(order), np.intp)
    part[order] = np.arange(len(order)) % parts
    return part[codes(groups)]


def stratified_rows(strata: NDArray[np.int64], most: int) -> Rows:
    """Return up to `most` rows with the strata in proportion, shuffled so that any head is a fair sample."""
    order = np.argsort(strata, kind="stable")
    picked = order[np.unique(np.linspace(0, len(order) - 1, most).round().astype(int))]
    return np.random.default_rng(0).permutation(picked)
