"""Decides together what Table 1 and the table of subgroups count, so that neither gives the other away."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import polars as pl

from doctoragents_local.evaluation.baselines import Mask
from doctoragents_local.evaluation.outcomes import Outcome
from doctoragents_local.evaluation.outcomes.binary import Risk
from doctoragents_local.report import characteristics, people
from doctoragents_local.report.crosstab import Crosstab
from doctoragents_local.report.privacy import Places

COLUMNS = 4  # the most outcome groups by which Table 1 is split


class Counts(NamedTuple):
    outcomes: dict[str, Mask]  # Table 1's columns, over each subject's first sample
    table_1: dict[str, Crosstab]  # of its variables that are subgroups too
    subgroups: dict[str, Crosstab]  # over the tested samples


def first_samples(cohort: pl.DataFrame) -> Mask:
    """Mark each subject's earliest sample."""
    return cohort.select(pl.col("time") == pl.col("time").min().over("subject")).to_series().to_numpy()


def joint_counts(
    outcome: Outcome,
    cohort: pl.DataFrame,
    tested: Mask,
    described: Mapping[str, pl.Series],
    subgroups: Mapping[str, pl.Series],
) -> Counts:
    """Cross-tabulate each subgroup once, for both Table 1 and the table of subgroups.

    `described` has each variable's values at first samples; `subgroups` has the tested samples' levels.
    """
    first = first_samples(cohort)
    both = {name: characteristics.counted(described[name]) for name in subgroups if name in described}
    # With one level, Table 1 has no count of the variable.
    both = {name: words for name, words in both.items() if words.n_unique() > 1}
    # Shared cells show the total of each group on each side, so none of those may be small.
    sides = [first & tested, first & ~tested] if both else [first]
    groups = people.pooled(people.shown_groups(outcome, cohort), sides)
    if not 1 < len(groups) <= COLUMNS:
        groups = {}
    cases = np.zeros(cohort.height, bool)
    if isinstance(outcome, Risk):
        cases = outcome.strata(outcome.target(cohort)) == 1
    found = Counts({name: rows[first] for name, rows in groups.items()}, {}, {})
    for name, levels in subgroups.items():
        rows, columns = [_codes(levels, tested)], [tested, cases]
        if name in both:
            rows.append(_codes(both[name], first))
            columns += [first, *(first & each for each in groups.values())]
        crosstab = Crosstab.of(rows, columns)
        found.subgroups[name] = crosstab.among(tested)
        if name in both:
            found.table_1[name] = crosstab.among(first)
    return found


def _codes(levels: pl.Series, samples: Mask) -> Places:
    """The levels of these samples as numbers, and -1 for the other samples."""
    codes = np.full(len(samples), -1, np.intp)
    codes[samples] = levels.to_physical().to_numpy()
    return codes
