"""One of several classes. Margins are log-probabilities, a column for each class."""

import math
from collections.abc import Callable
from itertools import combinations
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from doctoragents_local.data.config import Config
from doctoragents_local.errors import InputError
from doctoragents_local.evaluation import metrics
from doctoragents_local.evaluation.metrics import Array
from doctoragents_local.evaluation.outcomes.base import Fitted, Metric, Outcome, Pair
from doctoragents_local.evaluation.outcomes.binary import riley

if TYPE_CHECKING:
    import pandas as pd

MAX_CLASSES = 30


class Multiclass(Outcome):
    """An outcome that is one of three or more unordered classes."""

    metric_names: ClassVar = ("auroc", "auprc", "accuracy", "brier", "log_loss")
    scale: ClassVar = "log-probability, less its mean over the classes"

    kind: Literal["multiclass"] = "multiclass"
    classes: tuple[str, ...]

    @classmethod
    def _settings(cls, config: Config, cohort: pl.DataFrame) -> dict[str, Any]:
        classes = cohort["label"].unique().sort()
        if not 3 <= len(classes) <= MAX_CLASSES:
            raise InputError(
                f"there are {len(classes)} classes, and a multiclass outcome takes 3 to {MAX_CLASSES}. "
                "Check `outcome` under [task] in dal.toml."
            )
        if len(twins := classes.filter(classes.str.to_lowercase().is_duplicated())):
            raise InputError(
                f"the labels {', '.join(twins)} differ only in letter case. Spell each class one way."
            )
        return {"classes": tuple(classes)}

    @property
    def width(self) -> int:
        return len(self.classes)

    def _kinds(self, target: Array) -> dict[str, NDArray[np.bool_]]:
        return {f'are in class "{name}"': target[:, 0] == i for i, name in enumerate(self.classes)}

    def needed(self, target: Array, parameters: int) -> tuple[int, float]:
        """Return the sample size that the hardest pair of classes needs, taken as a binary outcome."""
        pairs = combinations(np.bincount(self.strata(target)) / len(target), 2)
        sizes = [(*riley(parameters, float(a / (a + b))), a + b) for a, b in pairs]
        return max((math.ceil(size / part), r2) for size, r2, part in sizes)

    def describe(self) -> str:
        return f"a classifier of {len(self.classes)} classes, with predict_proba"

    def target(self, cohort: pl.DataFrame) -> Array:
        if unknown := set(cohort["label"]) - set(self.classes):
            raise InputError(f'the model does not know the class "{min(unknown)}".')
        index = {name: i for i, name in enumerate(self.classes)}
        return cohort["label"].replace_strict(index, return_dtype=pl.Float64).to_numpy()[:, None]

    def strata(self, target: Array) -> NDArray[np.int64]:
        return target[:, 0].astype(np.int64)

    def margin(self, fitted: Fitted, features: "pd.DataFrame") -> Array:
        risks = np.zeros((len(features), len(self.classes)))
        risks[:, fitted["estimator"].classes_] = fitted["estimator"].predict_proba(features)
        return np.log(np.maximum(risks, 1e-6))

    def loss(self, target: Array) -> Callable[[Array], tuple[Array, Array]]:
        y = self._indicators(target)

        def loss(margin: Array) -> tuple[Array, Array]:
            logs = _normalised(margin)
            return -(y * logs).sum(axis=1), np.exp(logs) - y

        return loss

    def metrics(self, target: Array, margin: Array) -> dict[str, Metric]:
        y, logs = self._indicators(target), _normalised(margin)

        def averaged(metric: Callable[[Array, Array, Array], Array]) -> Metric:
            """Each class against the rest, with equal weight."""
            return lambda w: np.mean([metric(a, b, w) for a, b in zip(y.T, logs.T, strict=True)], axis=0)

        return {
            "auroc": averaged(metrics.auroc),
            "auprc": averaged(metrics.auprc),
            "accuracy": lambda w: metrics.mean(logs.argmax(axis=1) == target[:, 0], w),
            "brier": lambda w: metrics.mean(((np.exp(logs) - y) ** 2).sum(axis=1), w),
            "log_loss": lambda w: metrics.mean(-(y * logs).sum(axis=1), w),
        }

    def pairs(self, target: Array, margin: Array) -> list[Pair]:
        y, risks = self._indicators(target), np.exp(_normalised(margin))
        return [Pair(name, y[:, i], np.ones(len(y)), risks[:, i]) for i, name in enumerate(self.classes)]

    def predictions(self, margin: Array) -> pl.DataFrame:
        risks = np.exp(_normalised(margin))
        columns = {f"probability_{name}": risks[:, i] for i, name in enumerate(self.classes)}
        return pl.DataFrame({"prediction": pl.Series(self.classes).gather(risks.argmax(axis=1)), **columns})

    def _indicators(self, target: Array) -> Array:
        return np.eye(len(self.classes))[self.strata(target)]


def _normalised(margin: Array) -> Array:
    logs: Array = margin - np.logaddexp.reduce(margin, axis=1, keepdims=True)
    return logs
