"""The members of the ensemble. Each function returns an unfitted estimator.

An estimator is fitted on a pandas frame of numbers, with NaN where a feature is missing.
A column is named FUNCTION__FEATURE after the function of features.py that made it.
"""

from typing import Any, Self

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier, LGBMRegressor  # noqa: F401
from scipy.special import ndtri
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.linear_model import Lasso, LogisticRegression, Ridge  # noqa: F401
from sklearn.pipeline import make_pipeline  # noqa: F401


class _Core(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Leaves out the wide set of summaries, in which a few good features would be lost."""

    def fit(self, X: pd.DataFrame, y: Any = None) -> Self:
        self.columns_ = X.columns[~X.columns.str.startswith("summary_")].tolist() or X.columns.tolist()
        return self

    def transform(self, X: pd.DataFrame) -> pd.DataFrame:
        return X[self.columns_]


class _Scores(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Puts features on one scale for a linear model: 0 where missing, with a column that says so.

    With `ranks`, a value becomes the normal score of its rank, which tames skew and outliers.
    Dividing by the root of the number of features makes one penalty suit any number of them.
    """

    def __init__(self, ranks: bool = True) -> None:
        self.ranks = ranks

    def fit(self, X: pd.DataFrame, y: Any = None) -> Self:
        self.columns_, columns = X.columns.tolist(), X.to_numpy().T
        missing = np.isnan(columns)
        self.curves_ = [self._curve(column[~gaps]) for column, gaps in zip(columns, missing, strict=True)]
        core = ~X.columns.str.startswith("summary_")
        self.gaps_ = np.flatnonzero(core & missing.any(axis=1))
        return self

    def _curve(self, seen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Up to 128 values, and their scores."""
        values, counts = np.unique(seen, return_counts=True)
        if len(values) < 2:
            return np.zeros(1), np.zeros(1)
        knots = np.linspace(0, len(values) - 1, min(len(values), 128)).round().astype(int)
        values = values[knots].astype(np.float64)
        if self.ranks:
            return values, ndtri((np.cumsum(counts)[knots] - counts[knots] / 2) / len(seen))
        return values, (values - seen.mean(dtype=np.float64)) / seen.std(dtype=np.float64)

    def transform(self, X: pd.DataFrame) -> pd.DataFrame:
        columns = X[self.columns_].to_numpy().T
        known, scores = ~np.isnan(columns), np.zeros((len(columns) + len(self.gaps_), len(X)))
        for column, rows, curve, score in zip(columns, known, self.curves_, scores, strict=False):
            score[rows] = np.interp(column[rows], *curve)
        scores[len(columns) :] = ~known[self.gaps_]
        scores /= np.sqrt(len(columns))
        names = self.columns_ + [f"{self.columns_[at]}?" for at in self.gaps_]
        return pd.DataFrame(scores.T, columns=names, copy=False)
