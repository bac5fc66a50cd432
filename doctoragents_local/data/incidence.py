"""The share of subjects who have an event by some time, from follow-up that may end early."""

import numpy as np
from numpy.typing import NDArray

# How a sample's follow-up ended.
CENSORED, EVENT, COMPETING = 0, 1, 2


def cumulative_incidence(event: NDArray[np.float64], time: NDArray[np.float64], horizon: float) -> float:
    """Aalen and Johansen's estimate by the horizon. Without competing events, it is Kaplan and Meier's."""
    times, index = np.unique(time, return_inverse=True)
    leaving = np.bincount(index)
    at_risk = len(time) - np.cumsum(leaving) + leaving
    hazard, any_hazard = (
        np.bincount(index, ended) / at_risk for ended in (event == EVENT, event != CENSORED)
    )
    event_free = np.cumprod(np.r_[1, 1 - any_hazard])[:-1]
    return float((event_free * hazard)[times <= horizon].sum())
