"""Performance on subjects that no choice has seen, with bootstrap intervals over subjects."""

import math
from collections.abc import Iterator, Mapping

import numpy as np
import polars as pl
from pydantic import BaseModel, ConfigDict

from doctoragents_local.evaluation.metrics import Array
from doctoragents_local.evaluation.outcomes import Outcome
from doctoragents_local.evaluation.outcomes.base import Metric
from doctoragents_local.evaluation.splits import codes

RESAMPLES = 1000


class Interval(BaseModel):
    """A value and its 95% interval. None: not estimable."""

    model_config = ConfigDict(frozen=True)

    value: float | None
    low: float | None
    high: float | None

    @staticmethod
    def of(band: Array) -> "Interval":
        """Make an interval of a value and its low and high ends, where NaN means not estimable."""
        value, low, high = (None if np.isnan(each) else float(each) for each in band)
        return Interval(value=value, low=low, high=high)

    def __str__(self) -> str:
        if self.value is None or self.low is None or self.high is None:
            return "not estimable"
        return f"{self.value:.3f} (95% CI {self.low:.3f} to {self.high:.3f})"


def intervals(
    metrics: Mapping[str, Metric], groups: pl.Series, *, out_of_fold: bool = False, fixed: Array | None = None
) -> dict[str, Interval]:
    """Return each metric with its 95% cluster-bootstrap interval. `bands` explains the options."""
    found = bands(metrics, groups, out_of_fold=out_of_fold, fixed=fixed)
    return {name: Interval.of(band) for name, band in found.items()}


def bands(
    curves: Mapping[str, Metric], groups: pl.Series, *, out_of_fold: bool = False, fixed: Array | None = None
) -> dict[str, Array]:
    """Return each curve's value, then the low and the high end of its 95% interval, point by point.

    `out_of_fold` predictions come from folds that trained on each other's subjects. Their errors are
    correlated, which can double a metric's variance. Resampling half as many subjects (an m-out-of-n
    bootstrap) allows for that, and keeps each metric within its range.

    `fixed` has each sample's class in a case-control study. Every resample then keeps the classes' shares.
    """
    draws: dict[str, list[Array]] = {name: [] for name in curves}
    for weights in resamples(groups, 0.5 if out_of_fold else 1):
        for rows in () if fixed is None else (fixed == each for each in np.unique(fixed)):
            weights[:, rows] *= rows.sum() / np.maximum(weights[:, rows].sum(axis=1, keepdims=True), 1)
        for name, curve in curves.items():
            draws[name].append(curve(weights))
    found = {}
    for name, curve in curves.items():
        value, drawn = curve(np.ones((1, len(groups)))), np.concatenate(draws[name])
        never = np.isnan(drawn).all(axis=0)
        ends = np.nanquantile(np.where(never, 0, drawn), [0.025, 0.975], axis=0)
        found[name] = np.where(never | np.isnan(value), np.nan, np.concatenate([value, ends]))
    return found


def value_of(metric: Metric, samples: int) -> float:
    """Return the metric with every sample weighted equally."""
    return float(metric(np.ones((1, samples)))[0])


def resamples(groups: pl.Series, share: float) -> Iterator[Array]:
    """Yield bootstrap weights in blocks: how often each sample is drawn, a row for each resample."""
    group = codes(groups)
    count = int(group.max()) + 1
    rng = np.random.default_rng(0)
    for _ in range(RESAMPLES // 100):
        draws = [
            np.bincount(rng.integers(count, size=math.ceil(count * share)), minlength=count)[group]
            for _ in range(100)
        ]
        yield np.array(draws, np.float64)


def difference(
    outcome: Outcome, cohort: pl.DataFrame, new: Array, old: Array, *, out_of_fold: bool = False
) -> Interval:
    """Return the gain of `new` over `old` in the study's metric, with a paired bootstrap interval."""
    target = outcome.informed(outcome.target(cohort), new)
    ours, theirs = (outcome.metrics(target, margin)[outcome.metric] for margin in (new, old))
    gain = {"gain": lambda weights: outcome.better(ours(weights), theirs(weights))}
    fixed = outcome.fixed_classes(target)
    return intervals(gain, cohort["group"], out_of_fold=out_of_fold, fixed=fixed)["gain"]
