"""A number. Margins are in the label's own units."""

import math
from collections.abc import Callable
from itertools import count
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
    OPTIMISM,
    SHRINKAGE,
    Contrast,
    Fitted,
    Metric,
    Outcome,
    Pair,
)
from doctoragents_local.pipeline.learners import Estimator

if TYPE_CHECKING:
    import pandas as pd


class Regression(Outcome):
    """A continuous outcome. Estimators are fitted to its standardised values."""

    estimator: ClassVar[Estimator] = "regressor"
    metric_names: ClassVar = ("rmse", "mae", "r2")
    scale: ClassVar = "the label's own units"

    kind: Literal["regression"] = "regression"

    @classmethod
    def _settings(cls, config: Config, cohort: pl.DataFrame) -> dict[str, Any]:
        return {}

    def _kinds(self, target: Array) -> dict[str, NDArray[np.bool_]]:
        values, counts = np.unique(target, return_counts=True)
        return {"have another label than the commonest": target[:, 0] != values[counts.argmax()]}

    def label_facts(self, target: Array) -> dict[str, float]:
        names = ("lowest", "lower quartile", "median", "upper quartile", "highest")
        return dict(zip(names, np.quantile(target, [0, 0.25, 0.5, 0.75, 1]).tolist(), strict=True))

    def contrasts(self, target: Array) -> list[Contrast]:
        y = target[:, 0]
        cuts = np.quantile(y, [0.1, 0.25, 0.5, 0.75, 0.9], method="lower")
        sides = {f"have a label of at most {cut:g}": y <= cut for cut in cuts[:2]}
        sides |= {f"have a label above {cut:g}": y > cut for cut in cuts[2:]}
        return [Contrast(what, rows, ~rows, graded=True) for what, rows in sides.items()]

    def needed(self, target: Array, parameters: int) -> tuple[int, float]:
        def shrinkage(n: int) -> float:
            apparent = (EXPLAINED * (n - parameters - 1) + parameters) / (n - 1)
            return 1 + (parameters - 2) / (n * math.log(1 - apparent))

        # 234 more subjects than parameters give the residual SD to within 10%.
        least = max(234 + parameters, math.ceil(1 + parameters * (1 - EXPLAINED) / OPTIMISM))
        return next(n for n in count(least) if shrinkage(n) >= SHRINKAGE), EXPLAINED

    def describe(self) -> str:
        return "a regressor (its target is standardised for it)"

    def target(self, cohort: pl.DataFrame) -> Array:
        if len(words := cohort["label"].filter(cohort["label_number"].is_null())):
            raise InputError(f'"{words[0]}" is not a number, and a regression outcome needs one.')
        return cohort["label_number"].to_numpy()[:, None]

    def strata(self, target: Array) -> NDArray[np.int64]:
        y = target[:, 0]
        return np.searchsorted(np.quantile(y, [0.2, 0.4, 0.6, 0.8]), y)

    def fit(self, estimator: Any, features: "pd.DataFrame", target: Array) -> Fitted:
        centre, scale = float(target.mean()), float(target.std()) or 1.0
        fitted = estimator.fit(features, (target[:, 0] - centre) / scale)
        return {"estimator": fitted, "centre": centre, "scale": scale}

    def margin(self, fitted: Fitted, features: "pd.DataFrame") -> Array:
        standard = np.asarray(fitted["estimator"].predict(features), np.float64).reshape(-1, 1)
        return self.from_scores(fitted, standard[None])

    def from_scores(self, fitted: Fitted, scores: Array) -> Array:
        return float(fitted["centre"]) + float(fitted["scale"]) * super().from_scores(fitted, scores)

    def loss(self, target: Array) -> Callable[[Array], tuple[Array, Array]]:
        variance = target.var() or 1.0
        return lambda m: (((m - target) ** 2)[:, 0] / (2 * variance), (m - target) / variance)

    def metrics(self, target: Array, margin: Array) -> dict[str, Metric]:
        y, m = target[:, 0], margin[:, 0]
        return {
            "rmse": lambda w: np.sqrt(metrics.mean((y - m) ** 2, w)),
            "mae": lambda w: metrics.mean(np.abs(y - m), w),
            "r2": lambda w: metrics.r2(y, m, w),
            "calibration_slope": lambda w: metrics.slope(y, m, w),
        }

    def pairs(self, target: Array, margin: Array) -> list[Pair]:
        return [Pair("", target[:, 0], np.ones(len(target)), margin[:, 0])]

    def predictions(self, margin: Array) -> pl.DataFrame:
        return pl.DataFrame({"prediction": margin[:, 0]})
