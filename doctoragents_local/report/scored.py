"""Held-out predictions, with what happened to their subjects."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from doctoragents_local.evaluation.baselines import Mask
from doctoragents_local.evaluation.estimate import bands
from doctoragents_local.evaluation.metrics import Array
from doctoragents_local.evaluation.outcomes.base import Metric, Outcome, Pair
from doctoragents_local.evaluation.outcomes.survival import Survival
from doctoragents_local.report.privacy import FEWEST, Places, pools

GROUP = 25  # subjects, for a point or a line of a figure


@dataclass(frozen=True)
class ScoredSamples:
    """Held-out margins, with their samples' outcomes."""

    outcome: Outcome
    cohort: pl.DataFrame
    margin: Array
    out_of_fold: bool = False  # whether it comes from outer folds

    @property
    def size(self) -> int:
        """The number of samples."""
        return self.cohort.height

    @cached_property
    def target(self) -> Array:
        """The outcomes, with any inverse probability of censoring weights (IPCW) fitted on these samples."""
        return self.outcome.informed(self.outcome.target(self.cohort), self.margin)

    @cached_property
    def pairs(self) -> list[Pair]:
        """Observed against predicted: one pair, or one for each class."""
        return self.outcome.pairs(self.target, self.margin)

    def bands(self, curves: Mapping[str, Metric]) -> dict[str, Array]:
        """Return each curve with its 95% band, from a bootstrap of subjects."""
        fixed = self.outcome.fixed_classes(self.target)
        return bands(curves, self.cohort["group"], out_of_fold=self.out_of_fold, fixed=fixed)

    def metrics_within(self, rows: Mask, margin: Array) -> dict[str, Metric]:
        """The metrics of `margin` on some of the samples. Each still takes weightings of them all."""

        def within(metric: Metric) -> Metric:
            return lambda weights: metric(weights[:, rows])

        def masked(metric: Metric) -> Metric:
            return lambda weights: metric(weights * rows)

        if isinstance(self.outcome, Survival):
            # A site or an era has its own length of follow-up, and so its own censoring weights.
            part = ScoredSamples(self.outcome, self.cohort.filter(rows), self.margin[rows])
            own = self.outcome.metrics(part.target, margin[rows])
            return {name: within(metric) for name, metric in own.items()}
        # The prevalence of a case-control study is that of the whole population, not of each part.
        return {name: masked(metric) for name, metric in self.outcome.metrics(self.target, margin).items()}

    def subjects(self, rows: Mask) -> int:
        """Count the subjects of these samples."""
        return self.cohort["subject"].filter(rows).n_unique()

    def case_control_masks(self, pair: Pair) -> list[Mask]:
        """Return the known cases and the known controls; for regression, one mask of everyone."""
        if self.outcome.estimator == "regressor":
            return [pair.weight > 0]
        return [(pair.y == y) & (pair.weight > 0) for y in (1, 0)]

    def enough(self, pair: Pair, rows: Mask | bool = True) -> bool:
        """Whether 11 subjects among these samples have the outcome, and 11 lack it."""
        return all(self.subjects(side & rows) >= FEWEST for side in self.case_control_masks(pair))

    def pools(self, places: Places, sides: Sequence[Mask]) -> Places:
        """Join neighbouring places into pools with 11 subjects on each side, as `privacy.pools` does."""
        return pools(places, self.cohort["subject"], sides)

    def grouped(self, pair: Pair, most: int) -> list[Mask]:
        """Equal groups by prediction, lowest first. Those that ties leave small join a neighbour."""
        most = min(most, max(self.cohort["subject"].n_unique() // GROUP, 1))
        part = np.searchsorted(np.quantile(pair.predicted, np.arange(1, most) / most), pair.predicted)
        group = self.pools(part, self.case_control_masks(pair))[part]
        return [group == each for each in range(group.max() + 1)]
