"""The Brier score under censoring, and paired intervals. None of dal's own metric code is used."""

from collections.abc import Callable

import numpy as np

from doctoragents_local.evaluation.metrics import Array

RESAMPLES = 1000


def brier(risks: Array, event: Array, time: Array, horizon: float) -> Array:
    """Of each row of `risks`. A competing event counts as no outcome, and the censored have no weight.

    The others are weighted by the inverse of Kaplan and Meier's chance of staying under follow-up for as
    long as it took to know their outcome. At one instant, events come before censoring.
    """
    times, censored = np.unique(time[event == 0], return_counts=True)
    later = len(time) - np.searchsorted(np.sort(time), times, side="right")
    staying = np.r_[1, np.cumprod(later / (later + censored))]
    known = (event > 0) | (time >= horizon)
    weight = known / staying[np.searchsorted(times, np.minimum(time, horizon))]
    scores: Array = (risks - ((event == 1) & (time <= horizon))) ** 2 @ weight / len(time)
    return scores


def paired(score: Callable[[Array], Array], subjects: int) -> tuple[Array, Array]:
    """Each method's score, and the 95% interval of the first's less each one's, over resampled subjects."""
    draws = np.random.default_rng(0).integers(subjects, size=(RESAMPLES, subjects))
    drawn = np.array([score(rows) for rows in draws])
    return score(np.arange(subjects)), np.quantile(drawn[:, :1] - drawn, [0.025, 0.975], axis=0).T
