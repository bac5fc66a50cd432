"""What every kind of outcome provides.

A `target` has a row for each sample, in whatever columns the outcome needs. A `margin` is a prediction
on the scale on which members are combined (log-odds, for a risk), with a row for each sample too.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, TypeVar

import numpy as np
import polars as pl
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from doctoragents_local.data.config import Config
from doctoragents_local.errors import InputError
from doctoragents_local.evaluation.metrics import Array
from doctoragents_local.pipeline.learners import Estimator

if TYPE_CHECKING:
    import pandas as pd

Metric = Callable[[Array], Array]  # from weightings of the samples to a value for each
Value = TypeVar("Value", float, Array)
Fitted = dict[str, Any]  # "estimator" and plain values: a release must not depend on dal's own classes

MIN_RARER = 10  # subjects with the rarest outcome; with fewer, nested folds run out of them
LOSSES = frozenset({"brier", "log_loss", "rmse", "mae"})  # metrics for which lower is better


# Riley's criteria for the size of a development sample.
EXPLAINED = 0.15  # the share of the greatest possible R² to assume, where no earlier model gives one
SHRINKAGE, OPTIMISM, RISK_MARGIN = 0.9, 0.05, 0.05


class Contrast(NamedTuple):
    """Two kinds of sample that no single variable should tell apart."""

    what: str  # the cases, in words that follow "subjects who"
    cases: NDArray[np.bool_]
    controls: NDArray[np.bool_]
    graded: bool = False  # a cut through a scale, which honest predictors find more easily than an event


class Pair(NamedTuple):
    """What was observed beside what was predicted: a risk or a number for each sample."""

    name: str  # of the class, where there are several
    y: Array
    weight: Array  # for censoring, or to the population's prevalence
    predicted: Array


def against_overfitting(parameters: int, r2: float, greatest: float) -> float:
    """Return the subjects that keep shrinkage and optimism small, given Cox-Snell R² and its ceiling."""
    shrinkage = max(SHRINKAGE, r2 / (r2 + OPTIMISM * greatest))
    return parameters / ((shrinkage - 1) * math.log(1 - r2 / shrinkage))


class Outcome(BaseModel, ABC):
    """How one kind of label is read, fitted, predicted and scored."""

    model_config = ConfigDict(frozen=True)

    estimator: ClassVar[Estimator] = "classifier"
    metric_names: ClassVar[tuple[str, ...]]  # the first is the default
    scale: ClassVar[str] = "log-odds"  # on which SHAP values add up

    metric: str

    @classmethod
    def define(cls, config: Config, cohort: pl.DataFrame) -> Self:
        """Build the outcome from a cohort's labelled rows. Too few to learn from is an `InputError`."""
        task = config.task
        metric = task.metric or cls.metric_names[0]
        if metric not in cls.metric_names:
            raise InputError(
                f'dal.toml: metric "{metric}" does not suit a {task.outcome} outcome. '
                f"Choose one of: {', '.join(cls.metric_names)}."
            )
        if task.prevalence is not None and "prevalence" not in cls.model_fields:
            raise InputError(f"dal.toml: prevalence does not apply to a {task.outcome} outcome. Remove it.")
        where = f'{config.cohort.path}, column "{config.cohort.label}"'
        if cohort.is_empty():
            hint = (
                "\nA label counts once its horizon has passed. If follow-up outlasts the tables, set  as_of"
            )
            raise InputError(
                f"{where}: no row has a label that can be trained on." + (hint if task.horizon else "")
            )
        try:
            outcome = cls.model_validate({"metric": metric, **cls._settings(config, cohort)})
            subjects, what = outcome.rarer(outcome.target(cohort), cohort["group"])
        except InputError as error:
            raise InputError(f"{where}: {error}") from None
        if subjects < MIN_RARER:
            raise InputError(
                f"{where}: only {subjects} subjects {what}. A model cannot be validated on fewer than "
                f"{MIN_RARER}. Add patients, or choose a commoner outcome."
            )
        return outcome

    @property
    def width(self) -> int:
        """The number of columns in a margin."""
        return 1

    def rarer(self, target: Array, groups: pl.Series) -> tuple[int, str]:
        """Return how many independent subjects have the rarest outcome, and that outcome in words."""
        return min((groups.filter(rows).n_unique(), what) for what, rows in self._kinds(target).items())

    def label_facts(self, target: Array) -> dict[str, float]:
        """Return the counts or quantiles that `dal check` shows of the labels."""
        return {what: int(rows.sum()) for what, rows in self._kinds(target).items()}

    def contrasts(self, target: Array) -> list[Contrast]:
        """Return the splits of the samples on which variables are screened for leaks."""
        return [Contrast(what, rows, ~rows) for what, rows in self._kinds(target).items()]

    def caveats(self, config: Config, cohort: pl.DataFrame) -> list[str]:
        """Return warnings on why these labels may mislead. `cohort` includes the samples without one."""
        return []

    @abstractmethod
    def needed(self, target: Array, parameters: int) -> tuple[int, float]:
        """Return the sample size that Riley's criteria ask for, and the R² that this assumes."""

    def better(self, a: Value, b: Value) -> Value:
        """Return by how much the metric's value `a` is better than `b`."""
        return b - a if self.metric in LOSSES else a - b

    def predicts_as(self, other: "Outcome") -> bool:
        """Return whether margins of the `other`, an earlier release's outcome, mean what this one's do."""
        return self == other

    def informed(self, target: Array, margin: Array) -> Array:
        """Return the target, with what these predictions show of informative censoring."""
        return target

    def fixed_classes(self, target: Array) -> Array | None:
        """Return each sample's class if resamples must keep their shares, as with case-control data."""
        return None

    def shift(self, target: Array) -> float:
        """Return what to add to margins fitted on these samples, for the population's prevalence."""
        return 0.0

    def fit(self, estimator: Any, features: "pd.DataFrame", target: Array) -> Fitted:
        """Fit an estimator to the target."""
        return {"estimator": estimator.fit(features, target[:, 0].astype(int))}

    def parts(self, fitted: Fitted) -> list[Fitted]:
        """Return the parts of a fitted member, each with an estimator of its own."""
        return [fitted]

    def designs(self, fitted: Fitted, features: "pd.DataFrame") -> list["pd.DataFrame"]:
        """Return the design matrices, of one row a sample each, that each part's estimator predicts."""
        return [features]

    def from_scores(self, fitted: Fitted, scores: Array) -> Array:
        """Turn the raw scores of each part, for each design matrix, into margins."""
        margin: Array = scores[0]
        return margin

    @classmethod
    @abstractmethod
    def _settings(cls, config: Config, cohort: pl.DataFrame) -> dict[str, Any]: ...

    @abstractmethod
    def _kinds(self, target: Array) -> dict[str, NDArray[np.bool_]]:
        """The kinds of sample that each need enough subjects."""

    @abstractmethod
    def describe(self) -> str:
        """Say what a model function must return, for the agents."""

    @abstractmethod
    def target(self, cohort: pl.DataFrame) -> Array:
        """Return the cohort's labels as numbers."""

    @abstractmethod
    def strata(self, target: Array) -> NDArray[np.int64]:
        """Return each sample's stratum, which splits keep in proportion."""

    @abstractmethod
    def margin(self, fitted: Fitted, features: "pd.DataFrame") -> Array:
        """Predict margins with a fitted member."""

    @abstractmethod
    def loss(self, target: Array) -> Callable[[Array], tuple[Array, Array]]:
        """Return a function from margins to each sample's negative log-likelihood and its gradient."""

    @abstractmethod
    def metrics(self, target: Array, margin: Array) -> dict[str, Metric]:
        """Return each metric of these margins, as a function of the samples' weights."""

    @abstractmethod
    def pairs(self, target: Array, margin: Array) -> list[Pair]:
        """Return observed beside predicted values, for curves: one pair, or one for each class."""

    @abstractmethod
    def predictions(self, margin: Array) -> pl.DataFrame:
        """Turn margins into `prediction`, and any other column that users get."""
