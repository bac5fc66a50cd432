"""An event that happens or does not."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from doctoragents_local.data.config import Config
from doctoragents_local.data.incidence import COMPETING, EVENT
from doctoragents_local.data.labels import MEANINGS, endings
from doctoragents_local.errors import InputError
from doctoragents_local.evaluation import metrics
from doctoragents_local.evaluation.metrics import Array
from doctoragents_local.evaluation.outcomes.base import (
    EXPLAINED,
    RISK_MARGIN,
    Contrast,
    Fitted,
    Metric,
    Outcome,
    Pair,
    against_overfitting,
)
from doctoragents_local.notices import Notice, Share

if TYPE_CHECKING:
    import pandas as pd

MANY_BLANK = 0.05  # the share of blank labels that is worth a warning


class Risk(Outcome):
    """An outcome that is predicted as the probability of one event. Margins are log-odds."""

    positive: str | None = None
    competing: tuple[str, ...] = ()  # labels that rule the event out
    censored: tuple[str, ...] = ()  # labels without an event, where there are several

    @classmethod
    def _settings(cls, config: Config, cohort: pl.DataFrame) -> dict[str, Any]:
        task, seen = config.task, cohort["label"].drop_nulls().str.to_lowercase().unique().sort()
        if len(seen) == 1 and task.outcome == "binary":
            raise InputError(f"every label is {seen[0]}. A model needs patients of both classes.")
        for label in task.competing:
            if label.lower() not in seen:
                shown = ", ".join(seen.head(8))
                raise InputError(f'no label is "{label}", a value of `competing`. The labels are {shown}.')
        competing = (str(COMPETING),) if config.cohort.competing else task.competing
        return {"positive": task.positive, "competing": competing, "censored": task.censored}

    def events(self, labels: pl.Series) -> Array:
        """Return what each label says: the event, a competing event, or neither, as a blank one does."""
        listed = {label.lower() for label in (*self.competing, *self.censored)}
        self._check_labels(sorted(set(labels.drop_nulls().unique().str.to_lowercase()) - listed))
        return endings(labels, self.positive, self.competing).to_numpy()

    def _check_labels(self, labels: list[str]) -> None:
        """Besides those that are listed, there may only be the event's label and one other."""
        shown = ", ".join(labels[:8])
        remedy = (
            'Under [task] in dal.toml, name the event as  positive = "..."  and list the labels that rule it '
            "out, such as death, as  competing = [...]\nIf several labels only end follow-up, list them as  "
            "censored = [...]\nFor classes or a number, set  outcome"
        )
        if self.positive is None:
            if not set(labels) <= MEANINGS.keys():
                raise InputError(f"the labels are {shown}, not 0 and 1.\n{remedy}")
            return
        others = [label for label in labels if label != self.positive.lower()]
        if len(others) == len(labels) > 1:
            raise InputError(
                f'no label is "{self.positive}", the value of `positive`. The labels are {shown}.'
            )
        if len(others) > (0 if self.censored else 1):
            raise InputError(
                f"there are {len(labels)} labels ({shown}), and this outcome takes two.\n{remedy}"
            )

    def _observed(self, target: Array) -> tuple[Array, Array]:
        """Whether the event happened, and the weight of each sample."""
        return target[:, 0], np.ones(len(target))

    def _population(self, target: Array) -> tuple[Array, Array]:
        """The same, weighted to the population that the metrics describe."""
        return self._observed(target)

    def strata(self, target: Array) -> NDArray[np.int64]:
        return target[:, 0].astype(np.int64)

    def loss(self, target: Array) -> Callable[[Array], tuple[Array, Array]]:
        y, weight = (column[:, None] for column in self._observed(target))
        return lambda m: ((weight * (np.logaddexp(0, m) - y * m))[:, 0], weight * (expit(m) - y))

    def metrics(self, target: Array, margin: Array) -> dict[str, Metric]:
        y, weight = self._population(target)
        m = margin[:, 0]
        return {
            "auroc": lambda w: metrics.auroc(y, m, w * weight),
            "auprc": lambda w: metrics.auprc(y, m, w * weight),
            "brier": lambda w: metrics.mean((expit(m) - y) ** 2, w * weight),
            "log_loss": lambda w: metrics.mean(np.logaddexp(0, m) - y * m, w * weight),
            "calibration_slope": lambda w: metrics.logistic_slope(y, m, w * weight),
            "observed_to_expected": lambda w: (
                metrics.mean(y, w * weight) / metrics.mean(expit(m), w * weight)
            ),
        }

    def pairs(self, target: Array, margin: Array) -> list[Pair]:
        return [Pair("", *self._population(target), expit(margin[:, 0]))]

    def predictions(self, margin: Array) -> pl.DataFrame:
        return pl.DataFrame({"prediction": expit(margin[:, 0])})


class Binary(Risk):
    """A yes-or-no outcome. With `prevalence`, the cohort is a case-control sample of the population."""

    metric_names: ClassVar = ("auroc", "auprc", "brier", "log_loss")

    kind: Literal["binary"] = "binary"
    prevalence: float | None = None

    @classmethod
    def _settings(cls, config: Config, cohort: pl.DataFrame) -> dict[str, Any]:
        return super()._settings(config, cohort) | {"prevalence": config.task.prevalence}

    def _kinds(self, target: Array) -> dict[str, NDArray[np.bool_]]:
        return {"have the outcome": target[:, 0] == 1, "are without the outcome": target[:, 0] == 0}

    def _population(self, target: Array) -> tuple[Array, Array]:
        y, weight = self._observed(target)
        return y, weight * np.exp(y * self.shift(target))

    def contrasts(self, target: Array) -> list[Contrast]:
        return super().contrasts(target)[:1]

    def needed(self, target: Array, parameters: int) -> tuple[int, float]:
        return riley(parameters, float(target.mean()))

    def caveats(self, config: Config, cohort: pl.DataFrame) -> list[str]:
        if self.prevalence is not None:  # risks are corrected to it, whoever was lost
            return []
        # Later samples are not lost: their outcome is still to come.
        cohort = cohort.filter(pl.col("time") <= cohort.drop_nulls("label")["time"].max())
        if (blank := cohort["label"].null_count()) < MANY_BLANK * cohort.height:
            return []
        return [
            Notice(
                "blank_labels",
                Share(blank, cohort.height),
                " labels are blank. If that is loss to follow-up, predicted risks will be too high, since "
                "early cases are kept and others who left are not. With  followup  in [cohort] and  horizon  "
                "in [task], they count for as long as they were followed.",
            )
        ]

    def fixed_classes(self, target: Array) -> Array | None:
        return None if self.prevalence is None else target[:, 0]

    def metrics(self, target: Array, margin: Array) -> dict[str, Metric]:
        found = super().metrics(target, margin)
        if self.prevalence is not None:  # what is observed was assumed, so it is no evidence
            del found["observed_to_expected"]
            # A control stands for many, of whom about half outrank a case just above it. Without them, the
            # first cases would have a precision of 1, and AUPRC would be far too high.
            (y, weight), unsampled = self._population(target), max(1 - math.exp(self.shift(target)), 0) / 2
            found["auprc"] = lambda w: metrics.auprc(y, margin[:, 0], w * weight, unsampled)
        return found

    def shift(self, target: Array) -> float:
        if self.prevalence is None:
            return 0.0
        return float(logit(np.array(self.prevalence)) - logit(np.array(target[:, 0].mean())))

    def describe(self) -> str:
        return "a binary classifier with predict_proba"

    def target(self, cohort: pl.DataFrame) -> Array:
        return np.where(self.events(cohort["label"]) == EVENT, 1.0, 0.0)[:, None]

    def margin(self, fitted: Fitted, features: "pd.DataFrame") -> Array:
        return logit(fitted["estimator"].predict_proba(features)[:, 1:])


def riley(parameters: int, prevalence: float, r2: float | None = None) -> tuple[int, float]:
    """Return the sample size for a binary outcome, and the Cox-Snell R² that was given or assumed."""
    greatest = 1 - (prevalence**prevalence * (1 - prevalence) ** (1 - prevalence)) ** 2
    r2 = r2 or EXPLAINED * greatest
    for_risk = (1.96 / RISK_MARGIN) ** 2 * prevalence * (1 - prevalence)
    return math.ceil(max(against_overfitting(parameters, r2, greatest), for_risk)), r2


def expit(margin: Array) -> Array:
    """Turn log-odds into risks."""
    risk: Array = np.exp(-np.logaddexp(0, -margin))
    return risk


def logit(risk: Array) -> Array:
    """Turn risks into log-odds, short of infinity."""
    # A forest can say 0 or 1, which would outvote every other member.
    risk = np.clip(np.asarray(risk, np.float64), 1e-6, 1 - 1e-6)
    return np.log(risk) - np.log1p(-risk)
