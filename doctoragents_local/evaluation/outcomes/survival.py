"""Time to an event, with censoring, predicted as the cumulative incidence by the study's horizon.

Any classifier serves: it is fitted to the hazard in each interval of follow-up, so a patient who left
early counts for as long as they were seen. A second copy is fitted to the hazard of the competing events.
Calibration and scores use inverse probability of censoring weights.

A target has two columns: how follow-up ended (see `data.incidence`), and when. `informed` may add a third.
"""

import copy
import math
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from doctoragents_local.data.config import Config
from doctoragents_local.data.incidence import CENSORED, COMPETING, EVENT, cumulative_incidence
from doctoragents_local.errors import InputError
from doctoragents_local.evaluation import metrics
from doctoragents_local.evaluation.censoring import censoring_hazard, ipcw
from doctoragents_local.evaluation.metrics import Array
from doctoragents_local.evaluation.outcomes.base import (
    EXPLAINED,
    RISK_MARGIN,
    Contrast,
    Fitted,
    Metric,
    Outcome,
    against_overfitting,
)
from doctoragents_local.evaluation.outcomes.binary import Binary, Risk, expit, logit, riley

if TYPE_CHECKING:
    import pandas as pd

INTERVALS = 3  # up to the horizon
LATER_INTERVALS = 2  # events soon after the horizon still show who was at risk
FEWEST_COMPETING = 5  # events, for a model of their hazard. Calibration allows for fewer
FEW_LOST = 0.02  # of a binary outcome's samples. Intervals would only slow the fit, and calibration suffices

# The strata: how each sample stands at the horizon.
EVENT_FREE, HAD_EVENT, LOST, RULED_OUT = range(4)


class Survival(Risk):
    """A time to an event, with censoring and perhaps competing events."""

    metric_names: ClassVar[tuple[str, ...]] = ("concordance", "auroc", "auprc", "brier", "log_loss")

    kind: Literal["survival"] = "survival"
    horizon: float

    @classmethod
    def _settings(cls, config: Config, cohort: pl.DataFrame) -> dict[str, Any]:
        return super()._settings(config, cohort) | {"horizon": config.task.horizon_span}

    def target(self, cohort: pl.DataFrame) -> Array:
        """How each sample's follow-up ended, and when."""
        if bad := cohort["followup"].null_count():
            raise InputError(
                f"{bad} of its labels have no follow-up. Fill in their  followup  column, or blank the label."
            )
        return np.column_stack([self.events(cohort["label"]), cohort["followup"].to_numpy()])

    def informed(self, target: Array, margin: Array) -> Array:
        """Add each sample's log hazard of censoring, if that depends on the predicted risk."""
        found = censoring_hazard(target[:, 0], target[:, 1], self.horizon, margin[:, 0])
        return target if found is None else np.column_stack([target[:, :2], found])

    def strata(self, target: Array) -> NDArray[np.int64]:
        """Each sample's state at the horizon: event-free, with the event, lost or ruled out."""
        event, time = target.T[:2]
        ended = (event != CENSORED) & (time <= self.horizon)
        return np.select(
            [ended & (event == EVENT), ended, time < self.horizon], [HAD_EVENT, RULED_OUT, LOST], EVENT_FREE
        )

    def _kinds(self, target: Array) -> dict[str, NDArray[np.bool_]]:
        strata = self.strata(target)
        spared = "are followed to the horizon without the event"
        if self.competing:
            spared = "are known to be without the event at the horizon"
        return {
            "have the event by the horizon": strata == HAD_EVENT,
            spared: np.isin(strata, (EVENT_FREE, RULED_OUT)),
        }

    def _observed(self, target: Array) -> tuple[Array, Array]:
        event, time, *log_hazard = target.T
        y = (event == EVENT) & (time <= self.horizon)
        return y.astype(np.float64), ipcw(event, time, self.horizon, *log_hazard)

    def _population(self, target: Array) -> tuple[Array, Array]:
        """If follow-up ends short of the horizon, nothing about that time can be estimated."""
        (y, weight), (event, time) = self._observed(target), target.T[:2]
        reached = time.max() >= self.horizon or (event[time == time.max()] != CENSORED).all()
        return y, weight if reached and weight[y == 0].any() else np.zeros(len(y))

    def incidence(self, target: Array) -> float:
        """The share of these samples that has the event by the horizon."""
        return cumulative_incidence(target[:, 0], target[:, 1], self.horizon)

    def label_facts(self, target: Array) -> dict[str, float]:
        """Count the samples in each state at the horizon, and estimate the risk by then."""
        strata, facts = self.strata(target), super().label_facts(target)
        if self.competing:
            facts["of these, have had a competing event"] = int((strata == RULED_OUT).sum())
        estimator = "Aalen-Johansen" if self.competing else "Kaplan-Meier"
        return facts | {
            "are censored before the horizon": int((strata == LOST).sum()),
            f"{estimator} risk by the horizon": self.incidence(target),
        }

    def contrasts(self, target: Array) -> list[Contrast]:
        """The pairs of groups that a leaking variable might tell apart."""
        (cases, controls), ever = self._kinds(target).values(), target[:, 0] == EVENT
        found = [
            Contrast("have the event by the horizon", cases, controls),
            Contrast("have the event", ever, ~ever),
        ]
        if self.competing:
            competing = target[:, 0] == COMPETING
            found.append(Contrast("have a competing event", competing, ~competing))
        return found

    def needed(self, target: Array, parameters: int) -> tuple[int, float]:
        """Riley's size under a constant hazard, with the mean follow-up as the unit of time."""
        rate, horizon = float((target[:, 0] == EVENT).mean()), self.horizon / float(target[:, 1].mean())
        greatest = 1 - math.exp(2 * rate * (math.log(rate) - 1))
        r2 = EXPLAINED * greatest
        for_risk = rate * (1.96 * horizon * math.exp(-rate * horizon) / RISK_MARGIN) ** 2
        if self.competing:  # the event's own hazard does not give its risk
            risk = self.incidence(target)
            for_risk = (1.96 / RISK_MARGIN) ** 2 * risk * (1 - risk) / self._known(target)
        return math.ceil(max(against_overfitting(parameters, r2, greatest), for_risk)), r2

    def _known(self, target: Array) -> float:
        """The share of samples whose state at the horizon is known."""
        return float((self.strata(target) != LOST).mean())

    def describe(self) -> str:
        """Say what kind of estimator is wanted, for a prompt."""
        return "a binary classifier with predict_proba (it is fitted to the hazard in intervals of follow-up)"

    def _intervals(self, target: Array) -> int:
        return INTERVALS

    def fit(self, estimator: Any, features: "pd.DataFrame", target: Array) -> Fitted:
        """Fit the estimator to the discrete hazard, and a copy to that of any competing events."""
        (event, time), intervals = target.T[:2], self._intervals(target)
        position = time / self.horizon * intervals
        # A censored patient counts for an interval once past its middle.
        seen = np.where(event != CENSORED, np.maximum(np.ceil(position), 1), np.floor(position + 0.5))
        rows, interval = np.nonzero(np.arange(intervals + LATER_INTERVALS) < seen[:, None])
        ending = np.where(interval == seen[rows] - 1, event[rows], CENSORED)
        design, fitted = _in_interval(features.iloc[rows], interval), Fitted(intervals=intervals)
        if intervals > 1 and (ending == COMPETING).sum() >= FEWEST_COMPETING:
            # Among those without the event in that interval, so that the two risks cannot sum to over 1.
            spared = ending != EVENT
            other = copy.deepcopy(estimator).fit(design[spared], (ending[spared] == COMPETING).astype(int))
            fitted["competing"] = {"estimator": other}
        return fitted | {"estimator": estimator.fit(design, (ending == EVENT).astype(int))}

    def parts(self, fitted: Fitted) -> list[Fitted]:
        """The fitted hazard of the event, and that of the competing events if there is one."""
        return [fitted, fitted["competing"]] if "competing" in fitted else [fitted]

    def designs(self, fitted: Fitted, features: "pd.DataFrame") -> list["pd.DataFrame"]:
        """The design matrix of each interval up to the horizon."""
        return [_in_interval(features, i) for i in range(fitted.get("intervals", INTERVALS))]

    def from_scores(self, fitted: Fitted, scores: Array) -> Array:
        """Turn the hazards' log-odds into those of the cumulative incidence."""
        return self._from_hazards(fitted, expit(scores))

    def margin(self, fitted: Fitted, features: "pd.DataFrame") -> Array:
        """Predict the log-odds of the cumulative incidence by the horizon."""
        designs = self.designs(fitted, features)
        hazards = [
            part["estimator"].predict_proba(design)[:, 1:]
            for part in self.parts(fitted)
            for design in designs
        ]
        return self._from_hazards(fitted, np.array(hazards, np.float64))

    def _from_hazards(self, fitted: Fitted, hazards: Array) -> Array:
        """The log-odds of the cumulative incidence, from each part's hazard in each interval."""
        by_cause = hazards.reshape(len(self.parts(fitted)), -1, *hazards.shape[1:])
        event_free = np.cumprod(np.prod(1 - by_cause, axis=0), axis=0)
        return logit(by_cause[0, 0] + (event_free[:-1] * by_cause[0, 1:]).sum(axis=0))

    def metrics(self, target: Array, margin: Array) -> dict[str, Metric]:
        """The metrics at the horizon, with IPCW, and the concordance."""
        found = super().metrics(target, margin)
        if "concordance" not in self.metric_names:
            return found
        # Wolbers's rule: whoever had a competing event never has the event, and so outlasts everyone.
        event, time = target[:, 0], np.where(target[:, 0] == COMPETING, np.inf, target[:, 1])
        return {"concordance": lambda w: metrics.concordance(event, time, margin[:, 0], w), **found}


class FollowedBinary(Survival):
    """An event by the horizon or not, where a blank label with a shorter follow-up is censored then."""

    metric_names: ClassVar[tuple[str, ...]] = Binary.metric_names

    kind: Literal["followed binary"] = "followed binary"  # type: ignore[assignment]

    def target(self, cohort: pl.DataFrame) -> Array:
        """How follow-up ended and when, where a label of 0 was followed to the horizon."""
        event, labelled = self.events(cohort["label"]), cohort["label"].is_not_null().to_numpy()
        time = cohort["followup"].fill_null(self.horizon).clip(upper_bound=self.horizon).to_numpy()
        return np.column_stack([event, np.where(labelled & (event == CENSORED), self.horizon, time)])

    def predicts_as(self, other: Outcome) -> bool:
        """Whether the other outcome's predictions mean the same as this one's."""
        return other in (self, self.without_followup())

    def without_followup(self, prevalence: float | None = None) -> Binary:
        """The plain binary outcome of the samples that have a label."""
        return Binary(**self.model_dump(exclude={"kind", "horizon"}), prevalence=prevalence)

    def _kinds(self, target: Array) -> dict[str, NDArray[np.bool_]]:
        cases, controls = super()._kinds(target).values()
        return {"have the outcome": cases, "are without the outcome": controls}

    def contrasts(self, target: Array) -> list[Contrast]:
        """Cases and controls, which a leaking variable might tell apart."""
        cases, controls = self._kinds(target).values()
        return [Contrast("have the outcome", cases, controls)]

    def needed(self, target: Array, parameters: int) -> tuple[int, float]:
        """Riley's size for a binary outcome, raised for the share that is lost to follow-up."""
        subjects, r2 = riley(parameters, self.incidence(target))
        return math.ceil(subjects / self._known(target)), r2

    def _intervals(self, target: Array) -> int:
        return 1 if self._known(target) > 1 - FEW_LOST else INTERVALS


def _in_interval(features: "pd.DataFrame", interval: int | NDArray[np.intp]) -> "pd.DataFrame":
    return features.reset_index(drop=True).assign(interval=np.float32(interval))
