"""Whether an edit's gain is more than noise.

Gains are measured in likelihood, sample by sample on the same folds. That has far less noise than
a ranking metric, and a gain in it is a gain in the risks that patients are given.
"""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
import polars as pl

from doctoragents_local.evaluation.metrics import Array
from doctoragents_local.evaluation.splits import Rows

FIRST_TRY_LEVEL = 0.1  # one-sided; the n-th try of a search is tested at this level divided by n
PROMISING = 1.5  # standard errors of association with the residuals, below which new features are not fitted


@dataclass(frozen=True)
class EditComparison:
    """An edited pipeline's out-of-fold performance against that of the best one so far."""

    gain: float  # in the study's metric; positive is better
    z: float  # the gain in likelihood, in standard errors over subjects
    needed: float
    consistent: bool  # likelihood gained in every repeat

    @property
    def hopeless(self) -> bool:
        """Whether, after one repeat, more repeats would not lift this over the bar."""
        return self.z < self.needed / 2

    @property
    def accepted(self) -> bool:
        """Whether the gain is significant, is there in every repeat, and costs the metric nothing."""
        return self.z >= self.needed and self.consistent and self.gain >= 0


def needed(tries: int) -> float:
    """Return the z that a search's n-th try must reach: a one-sided test at level 0.1 / n."""
    return NormalDist().inv_cdf(1 - FIRST_TRY_LEVEL / tries)


def compare(old: Array, new: Array, groups: Rows, gain: float, tries: int) -> EditComparison:
    """Run a paired test of two pipelines' out-of-fold losses, which are by repeat and sample."""
    saved = old - new
    return EditComparison(
        gain=gain,
        z=float(_z(saved.mean(axis=0)[:, None], groups)[0]),
        needed=needed(tries),
        consistent=bool((saved.sum(axis=1) > 0).all()),
    )


def association(features: pl.DataFrame, residuals: Array, groups: Rows) -> Array:
    """Return each feature's largest score-test z against the residuals: of its rank, extremes or absence."""
    ranks = features.select((pl.all().rank() - 0.5) / pl.all().count() - 0.5).to_numpy().astype(np.float64)
    strongest = np.zeros(features.width)
    for shape in (np.nan_to_num(ranks), np.nan_to_num(ranks**2 - 1 / 12), np.isnan(ranks)):
        centred = shape - shape.mean(axis=0)
        for residual in residuals.T:
            strongest = np.maximum(strongest, np.abs(_z(centred * residual[:, None], groups)))
    return strongest


def _z(values: Array, groups: Rows) -> Array:
    """Each column's total over its standard error, with a subject's samples counted as one."""
    totals = np.zeros((groups.max() + 1, values.shape[1]))
    np.add.at(totals, groups, values)
    error = totals.std(axis=0, ddof=1) * np.sqrt(len(totals))
    z: Array = np.divide(totals.sum(axis=0), error, out=np.zeros(len(error)), where=error > 1e-9)
    return z
