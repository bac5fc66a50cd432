"""How much each prediction owes to the luck of the training sample (Riley and Collins, 2023)."""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np
import polars as pl

from doctoragents_local.evaluation.metrics import Array
from doctoragents_local.evaluation.model import Members, Recipe, read_margin
from doctoragents_local.evaluation.splits import Rows, codes, rarest
from doctoragents_local.pipeline.runner import Runner, cancelling


def bootstraps(groups: pl.Series, strata: Rows) -> Iterator[Rows]:
    """Yield the rows of subjects drawn with replacement within strata, so that no outcome goes missing."""
    group, held, rng = codes(groups), rarest(groups, strata), np.random.default_rng(0)
    pools = [np.flatnonzero(held == stratum) for stratum in np.unique(held)]
    while True:
        drawn = np.concatenate([rng.choice(pool, len(pool)) for pool in pools])
        yield np.repeat(np.arange(len(group)), np.bincount(drawn, minlength=len(held))[group])


def refitted(
    runner: Runner, recipe: Recipe, table: pl.DataFrame, target: Array, trains: Sequence[Rows], test: Rows
) -> Iterator[Array]:
    """Yield the ensemble's margins for the `test` rows, after fitting its members on each set of rows."""
    outcome, at_once = recipe.outcome, runner.sandbox.workers
    members, left = Members(runner, outcome, recipe.pipeline), iter(trains)
    while batch := list(islice(left, at_once)):  # each holds a copy of the table
        fits = [
            members.fit(recipe.ensemble.weights, table[rows], target[rows], table[test], alongside=len(batch))
            for rows in batch
        ]
        with cancelling([job for jobs in fits for job in jobs]):
            for jobs, rows in zip(fits, batch, strict=True):
                margins = {job.name: read_margin(job, outcome, len(test)) for job in jobs}
                yield recipe.ensemble.margin(margins) + outcome.shift(target[rows])
