"""SHAP values of a whole fitted ensemble. It is linear in its members' margins, so theirs add up."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from doctoragents_local.evaluation.metrics import Array
from doctoragents_local.evaluation.model import Members, Model, read_margin, read_shap
from doctoragents_local.pipeline.runner import Runner, cancelling


@dataclass(frozen=True)
class Explanation:
    """SHAP values. With `base` they sum to the margin; with several classes, less the mean margin."""

    margin: Array
    base: Array  # by margin column
    values: Array  # by sample, feature and margin column; NaN for samples that a budget did not reach
    exact: dict[str, bool]  # for each member


def explain(runner: Runner, model: Model, table: pl.DataFrame, budget: int | None = None) -> Explanation:
    """Return the ensemble's SHAP values. `budget` bounds the predictions that a sampled member may spend."""
    outcome, ensemble = model.recipe.outcome, model.recipe.ensemble
    members = Members(runner, outcome, model.recipe.pipeline)
    values = np.zeros((*table.shape, outcome.width))
    margins, bases, exact = {}, {}, {}
    with cancelling(jobs := members.apply("explain", model.members, table, budget=budget)):
        for job in jobs:
            margins[job.name] = read_margin(job, outcome, table.height)
            bases[job.name] = read_margin(job, outcome, 1, "base")
            values += ensemble.weights[job.name] * read_shap(job, outcome, *table.shape)
            exact[job.name] = job.output("method") == b"exact"
    margin, base = (ensemble.margin(each) + model.shift for each in (margins, bases))
    total = margin
    if outcome.width > 1:  # adding one number to every class changes no probability
        total, base, values = (each - each.mean(axis=-1, keepdims=True) for each in (margin, base, values))
    # What is left comes from rounding, from risks that were clipped short of 0 and 1, and from a survival
    # model's interactions with time. The features share it by their size.
    size = np.abs(values) + 1e-30
    left = total - base - values.sum(axis=1)
    return Explanation(
        margin, base[0], values + left[:, None] * size / size.sum(axis=1, keepdims=True), exact
    )
