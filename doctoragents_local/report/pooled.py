"""Risks and outcomes with no small count left in them, from which every curve is drawn.

Neighbouring predictions are pooled until 11 subjects have the outcome and 11 lack it. Each pool keeps its
true totals, and shares them out along the calibration slope. So a curve meets the raw one between pools, and
says nothing of who, within a pool, had the outcome.
"""

import numpy as np

from doctoragents_local.evaluation import metrics
from doctoragents_local.evaluation.baselines import Mask
from doctoragents_local.evaluation.metrics import Array
from doctoragents_local.evaluation.outcomes.base import Pair
from doctoragents_local.evaluation.outcomes.binary import expit, logit
from doctoragents_local.report.privacy import Places
from doctoragents_local.report.scored import ScoredSamples

CELLS = 100  # that are cut by equal numbers of samples; as many again are cut by equal expected cases
STEEP = 20  # the slope, for each standard deviation of log-odds, where the classes are separated


class Pooled:
    """Held-out risks in pools of neighbours, as weighted pairs from which curves can be computed."""

    def __init__(self, tested: ScoredSamples, pair: Pair, score: Array | None = None) -> None:
        """Samples are in the order of `score`, which is by default the predicted risk."""
        self._raw, self._cell = pair, _cells(pair.predicted if score is None else score, pair.predicted)
        self._pool = tested.pools(self._cell, tested.case_control_masks(pair))
        self.pools = int(self._pool[-1]) + 1
        risk = np.bincount(self._cell, pair.predicted) / np.bincount(self._cell)
        self._odds = logit(risk)
        # Each cell twice: for its cases, and for its controls.
        self.pair = Pair(
            pair.name, np.repeat([1.0, 0.0], len(risk)), np.ones(2 * len(risk)), np.tile(risk, 2)
        )
        self.ranked = self.pair._replace(predicted=np.tile(np.arange(len(risk), dtype=float), 2))
        self.once = self.weights(np.ones((1, tested.size)))

    def weights(self, weights: Array) -> Array:
        """Turn weightings of the samples, such as bootstrap resamples, into those of `pair` and `ranked`."""
        totals = metrics.by_score(self._raw.y, -self._cell.astype(float), weights * self._raw.weight)
        cases, size = totals[0], totals[0] + totals[1]
        starts = np.flatnonzero(np.diff(self._pool, prepend=-1))

        def summed(values: Array) -> Array:
            return np.add.reduceat(values, starts, axis=1)[:, self._pool]

        line, wanted, everyone = self._slope(*totals) * self._odds, summed(cases), summed(size) + 1e-300
        line += logit(wanted / everyone) - summed(size * line) / everyone
        for _ in range(200):  # Newton's method, for the intercept that gives each pool its cases
            risk = expit(line)
            error = wanted - summed(size * risk)
            if (np.abs(error) <= 1e-5 * everyone).all():
                break
            line += np.clip(error / (summed(size * risk * (1 - risk)) + 1e-300), -1, 1)
        return np.hstack([size * risk, size * (1 - risk)])

    def groups(self, most: int) -> list[Mask]:
        """The samples in a few groups of whole pools, lowest first."""
        groups = min(most, self.pools)
        group = self._pool[self._cell] * groups // self.pools
        return [group == each for each in range(groups)]

    def _slope(self, cases: Array, controls: Array) -> Array:
        slope = metrics.logistic_slope(self.pair.y, np.tile(self._odds, 2), np.hstack([cases, controls]))
        rising = metrics.mean(self._odds, cases) >= metrics.mean(self._odds, controls)
        steep = np.where(rising, STEEP, -STEEP) / max(self._odds.std(), 1e-6)
        return np.where(np.isnan(slope), steep, slope)[:, None]


def _cells(score: Array, risk: Array) -> Places:
    """Numbered from the lowest score, without gaps. Equal scores share a cell."""
    order, shares = np.argsort(score), np.arange(1, CELLS) / CELLS
    expected = np.cumsum(risk[order])
    ends = np.r_[(shares * len(score)).astype(int), np.searchsorted(expected, shares * expected[-1])]
    cell = np.searchsorted(np.unique(score[order[ends]]), score, side="right")
    return np.unique(cell, return_inverse=True)[1]
