"""Inverse probability of censoring weights (IPCW), by which those who were followed stand for all."""

import numpy as np

from doctoragents_local.data.incidence import CENSORED
from doctoragents_local.evaluation.metrics import Array

CLEAR = 2.0  # standard errors, from which censoring is taken to depend on the predicted risk
HEAVIEST = 50.0  # a weight from the Cox model, which knows little of the most extreme risks


def ipcw(event: Array, time: Array, horizon: float, log_hazard: Array | None = None) -> Array:
    """Return each sample's IPCW weight at the horizon: 0 if it was censored before then.

    Without each sample's `log_hazard` of censoring, the chance of staying is Kaplan and Meier's.
    """
    relative = np.ones(len(time)) if log_hazard is None else np.exp(log_hazard)
    times, index = np.unique(time, return_inverse=True)
    censored = event == CENSORED
    at_risk = _risk_set_sums(relative, index, censored)
    hazard = np.minimum(np.bincount(index, censored) / np.maximum(at_risk, 1e-12), 1)
    staying = np.cumprod(np.r_[1, 1 - hazard])[np.searchsorted(times, np.minimum(time, horizon))]
    if log_hazard is not None:
        staying = np.maximum(staying**relative, np.minimum(staying, 1 / HEAVIEST).clip(1 / len(time)))
    weights: Array = (~censored | (time >= horizon)) / staying
    return weights


def censoring_hazard(event: Array, time: Array, horizon: float, margin: Array) -> Array | None:
    """Return each sample's log relative hazard of censoring, from a Cox model on the predicted risk.

    None unless those at high risk clearly leave sooner or later than the others.
    """
    lost = (event == CENSORED) & (time < horizon)
    if not lost.any() or not np.ptp(margin.clip(-20, 20)) > 1e-9:
        return None
    x = np.log(
        np.logaddexp(0, margin.clip(-20, 20))
    )  # the log of the cumulative hazard, the scale of a Cox model
    x, index = (x - x.mean()) / x.std(), np.unique(time, return_inverse=True)[1]
    slope = 0.0
    for turn in range(20):  # Newton's method. Its first turn is the score test
        total, first, second = (
            _risk_set_sums(np.exp(slope * x) * x**power, index, event == CENSORED)[index[lost]]
            for power in range(3)
        )
        score, information = (x[lost] - first / total).sum(), (second / total - (first / total) ** 2).sum()
        if information < 1e-9 or (turn == 0 and score**2 < CLEAR**2 * information):
            return None
        step = float(np.clip(score / information, -0.5, 0.5))
        slope += step
        if abs(step) < 1e-6:
            break
    log_hazard: Array = slope * x
    return log_hazard


def _risk_set_sums(values: Array, index: np.ndarray, censored: np.ndarray) -> Array:
    """For each distinct time, the sum over those who could be censored then. Events at it come first."""
    at_or_after = np.cumsum(np.bincount(index, values)[::-1])[::-1]
    sums: Array = np.r_[at_or_after[1:], 0] + np.bincount(index, values * censored)
    return sums
