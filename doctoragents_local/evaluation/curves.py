"""Calibration, ROC and decision curves. Like the metrics, each takes many weightings at once."""

import numpy as np

from doctoragents_local.evaluation.metrics import Array, by_score, mean, ratio
from doctoragents_local.evaluation.outcomes.base import Pair
from doctoragents_local.evaluation.outcomes.binary import expit, logit

SPAN = 2 / 3  # of the samples, in each local fit of a calibration curve


def sensitivity(pair: Pair, false_rates: Array, weights: Array) -> Array:
    """Return the ROC curve: the sensitivity at each of these false-positive rates."""
    cases, controls = (_cumulative(each) for each in by_score(pair.y, pair.predicted, weights * pair.weight))
    return np.array([np.interp(false_rates, x, y) for x, y in zip(controls, cases, strict=True)])


def precision(pair: Pair, recalls: Array, weights: Array) -> Array:
    """Return the precision at the highest threshold that reaches each of these recalls."""
    cases, controls = (
        each.cumsum(axis=1) for each in by_score(pair.y, pair.predicted, weights * pair.weight)
    )
    first = np.array([np.searchsorted(row, recalls * row[-1] * (1 - 1e-12)) for row in cases])
    return np.take_along_axis(ratio(cases, cases + controls), first, axis=1)


def alerted(pair: Pair, thresholds: Array, weights: Array) -> tuple[Array, Array, Array]:
    """Return sensitivity and specificity where a risk at or above each threshold alerts, and prevalence."""
    cases, controls = weights * pair.weight * pair.y, weights * pair.weight * (1 - pair.y)
    above = pair.predicted[:, None] >= thresholds
    ill, well = cases.sum(axis=1, keepdims=True), controls.sum(axis=1, keepdims=True)
    return ratio(cases @ above, ill), ratio(controls @ ~above, well), ratio(ill, ill + well)


def consequences(found: Array, spared: Array, prevalence: Array) -> Array:
    """Turn what `alerted` gives into the share alerted, sensitivity, specificity, PPV and NPV."""
    hits, clear = prevalence * found, (1 - prevalence) * spared
    alerts = hits + 1 - prevalence - clear
    return np.stack([alerts, found, spared, ratio(hits, alerts), ratio(clear, 1 - alerts)], axis=-1)


def net_benefit(pair: Pair, thresholds: Array, weights: Array) -> Array:
    """Return Vickers and Elkin's net benefit: true alerts less false ones at the threshold's odds."""
    found, spared, prevalence = alerted(pair, thresholds, weights)
    return prevalence * found - (1 - prevalence) * (1 - spared) * thresholds / (1 - thresholds)


def smoothed(pair: Pair, at: Array, weights: Array) -> Array:
    """Return the mean outcome at these predictions, by local linear regression (loess)."""
    x = pair.predicted[:, None] - at
    reach = np.quantile(np.abs(x[pair.weight > 0]), SPAN, axis=0, method="inverted_cdf")
    near = np.clip(1 - (np.abs(x) / np.maximum(reach, 1e-12)) ** 3, 0, None) ** 3 * pair.weight[:, None]
    y = pair.y[:, None]
    n, sx, sxx, sy, sxy = (weights @ (near * term) for term in (1, x, x * x, y, x * y))
    return ratio(sxx * sy - sx * sxy, n * sxx - sx**2)


def intercept(pair: Pair, weights: Array) -> Array:
    """Return calibration in the large: the shift in log-odds that makes the risks right on average."""
    weights, odds = weights * pair.weight, logit(pair.predicted)
    observed, shift = mean(pair.y, weights), np.zeros(len(weights))
    solvable = (observed > 0) & (observed < 1)
    for _ in range(50):
        risk = expit(odds + shift[:, None])
        error, curve = (weights * (pair.y - risk)).sum(axis=1), (weights * risk * (1 - risk)).sum(axis=1)
        step = np.where(solvable, np.clip(ratio(error, curve), -1, 1), 0)
        shift += step
        if np.abs(step).max() < 1e-5:
            break
    return np.where(solvable, shift, np.nan)


def _cumulative(counts: Array) -> Array:
    running = np.pad(counts.cumsum(axis=1), ((0, 0), (1, 0)))
    return ratio(running, running[:, -1:])
