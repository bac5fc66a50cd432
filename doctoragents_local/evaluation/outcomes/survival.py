"""Time to an event, with censoring, predicted as the risk by the study's horizon.

Any classifier serves: it is fitted to the hazard in each interval of follow-up, so a patient who left
early counts for as long as they were seen. Calibration and scores use inverse censoring weights,
which assume that leaving does not depend on risk.
"""

import math
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from doctoragents_local.data.config import Config
from doctoragents_local.errors import InputError
from doctoragents_local.evaluation import metrics
from doctoragents_local.evaluation.metrics import Array
from doctoragents_local.evaluation.outcomes.base import (
    EXPLAINED,
    RISK_MARGIN,
    Contrast,
    Fitted,
    Metric,
    against_overfitting,
)
from doctoragents_local.evaluation.outcomes.binary import Risk, expit, logit

if TYPE_CHECKING:
    import pandas as pd

INTERVALS = 3  # up to the horizon
LATER_INTERVALS = 2  # events soon after the horizon still show who was at risk


class Survival(Risk):
    metric_names: ClassVar = ("concordance", "auroc", "auprc", "brier", "log_loss")

    kind: Literal["survival"] = "survival"
    horizon: float

    @classmethod
    def _settings(cls, config: Config, cohort: pl.DataFrame) -> dict[str, Any]:
        return {"positive": config.task.positive, "horizon": config.task.horizon_span}

    def _kinds(self, target: Array) -> dict[str, NDArray[np.bool_]]:
        strata = self.strata(target)
        return {
            "have the event by the horizon": strata == 1,
            "are followed to the horizon without the event": strata == 0,
        }

    def _observed(self, target: Array) -> tuple[Array, Array]:
        event, time = target.T
        y = (event == 1) & (time <= self.horizon)
        times, index = np.unique(time, return_inverse=True)
        censored = np.bincount(index, 1 - event)
        # Kaplan-Meier for staying under follow-up. At one instant, events come before censoring.
        at_risk = len(time) - np.cumsum(np.bincount(index)) + censored
        staying = np.cumprod(np.r_[1, 1 - censored / np.maximum(at_risk, 1)])
        followed = staying[np.searchsorted(times, np.minimum(time, self.horizon))]
        return y.astype(np.float64), (y | (time >= self.horizon)) / followed

    def label_facts(self, target: Array) -> dict[str, float]:
        y, weight = self._observed(target)
        return super().label_facts(target) | {
            "are censored before the horizon": int((weight == 0).sum()),
            "Kaplan-Meier risk by the horizon": float(np.average(y, weights=weight)),
        }

    def contrasts(self, target: Array) -> list[Contrast]:
        strata, ever = self.strata(target), target[:, 0] == 1
        return [
            Contrast("have the event by the horizon", strata == 1, strata == 0),
            Contrast("have the event", ever, ~ever),
        ]

    def needed(self, target: Array, parameters: int) -> tuple[int, float]:
        """Under a constant hazard, with the mean follow-up as the unit of time."""
        rate, horizon = (float(each) for each in (target[:, 0].mean(), self.horizon / target[:, 1].mean()))
        greatest = 1 - math.exp(2 * rate * (math.log(rate) - 1))
        r2 = EXPLAINED * greatest
        for_risk = rate * (1.96 * horizon * math.exp(-rate * horizon) / RISK_MARGIN) ** 2
        return math.ceil(max(against_overfitting(parameters, r2, greatest), for_risk)), r2

    def _population(self, target: Array) -> tuple[Array, Array]:
        """If nobody was followed to the horizon without the event, nothing about it can be estimated."""
        y, weight = self._observed(target)
        return y, weight * weight[y == 0].any()

    def describe(self) -> str:
        return "a binary classifier with predict_proba (it is fitted to the hazard in intervals of follow-up)"

    def target(self, cohort: pl.DataFrame) -> Array:
        if bad := cohort["followup"].null_count():
            raise InputError(
                f"{bad} of its labels have no follow-up. Fill in their  followup  column, or blank the label."
            )
        return np.column_stack([self._happened(cohort), cohort["followup"].to_numpy()])

    def fit(self, estimator: Any, features: "pd.DataFrame", target: Array) -> Fitted:
        event, time = target.T
        position = time / self.horizon * INTERVALS
        # A censored patient counts for an interval once past its middle.
        seen = np.where(event == 1, np.maximum(np.ceil(position), 1), np.floor(position + 0.5))
        rows, interval = np.nonzero(np.arange(INTERVALS + LATER_INTERVALS) < seen[:, None])
        hazard = (event[rows] == 1) & (interval == seen[rows] - 1)
        return {"estimator": estimator.fit(_in_interval(features.iloc[rows], interval), hazard.astype(int))}

    def designs(self, features: "pd.DataFrame") -> list["pd.DataFrame"]:
        return [_in_interval(features, i) for i in range(INTERVALS)]

    def from_scores(self, fitted: Fitted, scores: Array) -> Array:
        return logit(1 - np.prod(expit(-scores), axis=0))

    def margin(self, fitted: Fitted, features: "pd.DataFrame") -> Array:
        spared = [fitted["estimator"].predict_proba(design)[:, :1] for design in self.designs(features)]
        return logit(1 - np.prod(spared, axis=0, dtype=np.float64))

    def metrics(self, target: Array, margin: Array) -> dict[str, Metric]:
        event, time = target.T
        concordance: Metric = lambda w: metrics.concordance(event, time, margin[:, 0], w)  # noqa: E731
        return {"concordance": concordance, **super().metrics(target, margin)}


def _in_interval(features: "pd.DataFrame", interval: int | NDArray[np.intp]) -> "pd.DataFrame":
    return features.reset_index(drop=True).assign(interval=np.float32(interval))
