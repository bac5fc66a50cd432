"""From the mean of a score's distribution to a risk, and to a decision at Youden's threshold."""

from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel, ConfigDict
from scipy.optimize import minimize

from doctoragents_local.evaluation.metrics import Array, mean
from doctoragents_local.evaluation.outcomes.base import Metric
from doctoragents_local.evaluation.outcomes.binary import expit, logit
from doctoragents_local.trajectory.reader import Reading

FLATTEST = 1e-3  # a slope is never negative: a few validation patients must not turn a ranking over


class Calibrator(BaseModel):
    """A logistic (Platt) calibration of mean scores. By default, 1 to 10 stand for risks of 5% to 95%."""

    model_config = ConfigDict(frozen=True)

    slope: float = 1.0
    intercept: float = 0.0
    base: float = 0.0  # the log-odds of the outcome, which is all that is known of a patient who failed
    threshold: float = 0.0  # in log-odds
    seen: tuple[float, float] | None = None  # the range of the scores that it was fitted on, in log-odds

    @staticmethod
    def fit(runs: Sequence[Reading], y: Array, shift: float) -> "Calibrator":
        """Fit the calibration, with a weak prior on its slope, and Youden's threshold.

        `shift` corrects a case-control sample's log-odds to the population's.
        """
        x, base = _scaled(runs), float(logit(y.mean()))
        read = ~np.isnan(x)
        centre, spread = (x[read].mean(), x[read].std()) if read.any() else (0.0, 0.0)
        spread = spread if spread > 1e-6 else 1.0  # scores that all tie say nothing of the slope
        seen = (x[read].min(), x[read].max()) if read.any() else None
        z = (x[read] - centre) / spread

        def loss(point: Array) -> float:
            margin = base + point[0] + point[1] * z
            return float((np.logaddexp(0, margin) - y[read] * margin).sum() + point @ point / 8)

        level, slope = minimize(loss, [0.0, 0.5], bounds=[(None, None), (FLATTEST, None)]).x
        intercept = base + level + shift - slope * centre / spread
        fitted = Calibrator(slope=slope / spread, intercept=intercept, base=base + shift, seen=seen)
        return fitted.model_copy(update={"threshold": youden(y, fitted.margins(runs))})

    def margins(self, runs: Sequence[Reading]) -> Array:
        """Return each reading's log-odds: the base rate's for one that failed.

        Beyond the fitted range the slope is at most 1, or a steep one would give certainty there.
        """
        x = _scaled(runs)
        within = np.clip(x, *self.seen) if self.seen else x
        margins = self.intercept + self.slope * within + min(self.slope, 1.0) * (x - within)
        return np.nan_to_num(margins, nan=self.base)

    def risks(self, runs: Sequence[Reading]) -> list[float | None]:
        """Return each reading's risk: None if it failed, since a number would pass for a prediction."""
        risks = expit(self.margins(runs)).tolist()
        return [None if run.failure else risk for run, risk in zip(runs, risks, strict=True)]


def _scaled(runs: Sequence[Reading]) -> Array:
    return logit((np.array([run.expected for run in runs], np.float64) - 0.5) / 10)


def youden(y: Array, margin: Array) -> float:
    """Return Youden's threshold, with the most sensitivity plus specificity, midway between two margins."""
    values, place = np.unique(margin, return_inverse=True)
    gains = np.bincount(place, y / y.sum() - (1 - y) / (1 - y).sum())
    best = int(np.argmax(np.cumsum(gains[::-1])[::-1].round(12)))
    return float((values[best] + values[max(best - 1, 0)]) / 2)


def at_threshold(y: Array, flagged: Array, weight: Array) -> dict[str, Metric]:
    """Return F1, sensitivity, specificity, PPV and NPV of the `flagged` samples.

    `weight` takes the samples to the population, on which predictive values depend.
    """
    hit = (y == flagged).astype(np.float64)

    def among(rows: Array) -> Metric:
        return lambda weights: mean(hit, weights * weight * rows)

    return {
        "f1": among(y + flagged),
        "sensitivity": among(y),
        "specificity": among(1 - y),
        "ppv": among(flagged),
        "npv": among(1 - flagged),
    }
