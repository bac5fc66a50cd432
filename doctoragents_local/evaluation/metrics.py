"""Metrics under many weightings at once, so that a bootstrap is a few array operations.

`weights` has a row for each weighting and a column for each sample. A metric that a weighting
cannot estimate, such as AUROC with one class, is NaN.
"""

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]


def mean(values: Array, weights: Array) -> Array:
    """The weighted mean under each weighting."""
    return ratio(weights @ values, weights.sum(axis=1))


def auroc(y: Array, score: Array, weights: Array) -> Array:
    """The area under the ROC curve, with ties counted as half."""
    cases, controls = by_score(y, score, weights)
    above = np.cumsum(cases, axis=1) - cases / 2
    return ratio((above * controls).sum(axis=1), cases.sum(axis=1) * controls.sum(axis=1))


def auprc(y: Array, score: Array, weights: Array, unsampled: float = 0) -> Array:
    """Average precision, as scikit-learn defines it.

    `unsampled` is the weight of controls that is added above each threshold, up to that of them all.
    """
    cases, controls = by_score(y, score, weights)
    found, false = np.cumsum(cases, axis=1), np.cumsum(controls, axis=1)
    precision = np.nan_to_num(ratio(found, found + np.minimum(false + unsampled, false[:, -1:])))
    return ratio((precision * cases).sum(axis=1), cases.sum(axis=1))


def r2(y: Array, prediction: Array, weights: Array) -> Array:
    """The coefficient of determination, R²."""
    centred = y - y.mean()
    return 1 - ratio(
        mean((y - prediction) ** 2, weights), mean(centred**2, weights) - mean(centred, weights) ** 2
    )


def slope(y: Array, prediction: Array, weights: Array) -> Array:
    """The calibration slope: that of the least-squares line of the outcome on the prediction."""
    x = prediction - prediction.mean()
    centre = mean(x, weights)
    return ratio(mean(x * y, weights) - centre * mean(y, weights), mean(x * x, weights) - centre**2)


def logistic_slope(y: Array, margin: Array, weights: Array) -> Array:
    """The calibration slope of a risk: a logistic regression on its log-odds, by Newton's method."""
    x = margin - margin.mean()
    a, b = np.zeros((2, len(weights), 1))
    for _ in range(30):
        risk = (1 + np.tanh((a + b * x) / 2)) / 2
        error, curve = weights * (y - risk), weights * risk * (1 - risk)
        g0, g1, h0, h1, h2 = error.sum(axis=1), error @ x, curve.sum(axis=1), curve @ x, curve @ x**2
        steps = ratio(np.array([h2 * g0 - h1 * g1, h0 * g1 - h1 * g0]), h0 * h2 - h1**2)
        a, b = a + steps[0, :, None], b + steps[1, :, None]
        if not (unsettled := np.abs(steps).max(axis=0) > 1e-6).any():
            break
    return np.where(unsettled, np.nan, b[:, 0])  # where the classes are separated, there is no slope


def concordance(event: Array, time: Array, score: Array, weights: Array) -> Array:
    """Harrell's C: of the pairs whose order is known, the share in which the earlier event scores higher."""
    happened, times = event == 1, np.unique(time[event == 1])
    level = np.searchsorted(times, time, "right") - happened  # whoever outlived an event has a higher one
    rank, size = np.unique(score, return_inverse=True)[1], len(score)
    weights = np.ascontiguousarray(weights.T)
    agreeing, known = np.zeros((2, weights.shape[1]))
    # A pair is counted at the highest bit in which its levels differ, so the work is n log n.
    for bit in range(len(times).bit_length()):
        block, high = (level >> (bit + 1)) * size, (level >> bit) % 2 == 1
        key, early, later = block + rank, happened & ~high, np.flatnonzero(high)
        later = later[np.argsort(key[later])]
        running = np.pad(weights[later].cumsum(axis=0), ((1, 0), (0, 0)))
        start, below, through, end = (
            running[np.searchsorted(key[later], at[early])] for at in (block, key, key + 1, block + size)
        )
        agreeing += (weights[early] * ((below + through) / 2 - start)).sum(axis=0)
        known += (weights[early] * (end - start)).sum(axis=0)
    return ratio(agreeing, known)


def by_score(y: Array, score: Array, weights: Array) -> tuple[Array, Array]:
    """The weight of cases and of controls at each distinct score, highest first."""
    order = np.argsort(-score, kind="stable")
    starts = np.flatnonzero(np.diff(score[order], prepend=np.inf))
    ordered = weights[:, order]
    return (
        np.add.reduceat(ordered * y[order], starts, axis=1),
        np.add.reduceat(ordered * (1 - y[order]), starts, axis=1),
    )


def ratio(top: Array, bottom: Array) -> Array:
    """Divide, giving NaN where the divisor is not positive."""
    result: Array = np.divide(top, bottom, out=np.full(top.shape, np.nan), where=bottom > 0)
    return result
