"""What the harness asks of an outcome.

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
    """The subjects that keep shrinkage and optimism small, given Cox and Snell's R² and its ceiling."""
    shrinkage = max(SHRINKAGE, r2 / (r2 + OPTIMISM * greatest))
    return parameters / ((shrinkage - 1) * math.log(1 - r2 / shrinkage))


class Outcome(BaseModel, ABC):
    model_config = ConfigDict(frozen=True)

    estimator: ClassVar[Estimator] = "classifier"
    metric_names: ClassVar[tuple[str, ...]]  # the first is the default
    scale: ClassVar[str] = "log-odds"  # on which SHAP values add up

    metric: str

    @classmethod
    def define(cls, config: Config, cohort: pl.DataFrame) -> Self:
        """From the labelled rows of a cohort, which must be enough to learn from."""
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
        """How many independent subjects have the rarest outcome, and that outcome in words."""
        return min((groups.filter(rows).n_unique(), what) for what, rows in self._kinds(target).items())

    def label_facts(self, target: Array) -> dict[str, float]:
        """What `dal check` shows of the labels."""
        return {what: int(rows.sum()) for what, rows in self._kinds(target).items()}

    def contrasts(self, target: Array) -> list[Contrast]:
        return [Contrast(what, rows, ~rows) for what, rows in self._kinds(target).items()]

    def caveats(self, config: Config, cohort: pl.DataFrame) -> list[str]:
        """Why these labels may mislead. `cohort` includes the samples without one."""
        return []

    @abstractmethod
    def needed(self, target: Array, parameters: int) -> tuple[int, float]:
        """The subjects that Riley's criteria ask for, and the R² that this assumes."""

    def better(self, a: Value, b: Value) -> Value:
        """By how much the metric's value `a` is better than `b`."""
        return b - a if self.metric in LOSSES else a - b

    def predicts_as(self, other: "Outcome") -> bool:
        """Whether margins of the `other`, an earlier release's outcome, mean what this one's do."""
        return self == other

    def informed(self, target: Array, margin: Array) -> Array:
        """The target, with what these predictions show of who is lost to follow-up."""
        return target

    def fixed_classes(self, target: Array) -> Array | None:
        """Each sample's class, where the classes' shares are assumed and so must not vary in resamples."""
        return None

    def shift(self, target: Array) -> float:
        """What to add to margins fitted on these samples, so that they hold in the population."""
        return 0.0

    def fit(self, estimator: Any, features: "pd.DataFrame", target: Array) -> Fitted:
        return {"estimator": estimator.fit(features, target[:, 0].astype(int))}

    def parts(self, fitted: Fitted) -> list[Fitted]:
        """The parts of a fitted member, each with an estimator of its own."""
        return [fitted]

    def designs(self, fitted: Fitted, features: "pd.DataFrame") -> list["pd.DataFrame"]:
        """The tables, of one row a sample each, that each part's estimator is asked about."""
        return [features]

    def from_scores(self, fitted: Fitted, scores: Array) -> Array:
        """Margins, from the raw scores of each part for each of those tables."""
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
        """What a model function must return, for the agents."""

    @abstractmethod
    def target(self, cohort: pl.DataFrame) -> Array: ...

    @abstractmethod
    def strata(self, target: Array) -> NDArray[np.int64]:
        """Classes that splits keep in proportion."""

    @abstractmethod
    def margin(self, fitted: Fitted, features: "pd.DataFrame") -> Array: ...

    @abstractmethod
    def loss(self, target: Array) -> Callable[[Array], tuple[Array, Array]]:
        """From margins to each sample's negative log-likelihood, and its derivative in the margin."""

    @abstractmethod
    def metrics(self, target: Array, margin: Array) -> dict[str, Metric]: ...

    @abstractmethod
    def pairs(self, target: Array, margin: Array) -> list[Pair]: ...

    @abstractmethod
    def predictions(self, margin: Array) -> pl.DataFrame:
        """`prediction`, and any other column that users get."""
