"""Combines and calibrates the members in one step, linearly in their margins, so SHAP values add up."""

from typing import Self

import numpy as np
from pydantic import BaseModel, ConfigDict

from doctoragents_local.evaluation.metrics import Array
from doctoragents_local.evaluation.outcomes import Outcome

# Priors, as standard deviations. On a small cohort they hold the ensemble near a plain average.
WEIGHT_SPREAD = 0.15  # of the weights around their mean
SLOPE_SPREAD = 0.4  # of their sum, the calibration slope, around 1


class Ensemble(BaseModel):
    """A weight for each member's margin, and an intercept."""

    model_config = ConfigDict(frozen=True)

    weights: dict[str, float]
    intercept: tuple[float, ...]

    @classmethod
    def fit(cls, outcome: Outcome, target: Array, margins: dict[str, Array]) -> Self:
        """Fit the weights on out-of-fold margins (stacking). Each is by repeat, sample and margin column."""
        from scipy.optimize import minimize  # slow to import, and prediction does not need it

        stacked = np.stack(list(margins.values()))
        members, repeats = stacked.shape[:2]
        centre = stacked.mean(axis=(1, 2), keepdims=True)
        centred, level = stacked - centre, centre.mean(axis=0).ravel()
        unit = float(centred.std()) or 1.0  # keeps the search well scaled for labels in any units
        loss = outcome.loss(outcome.informed(target, stacked.mean(axis=(0, 1))))

        def objective(x: Array) -> tuple[float, Array]:
            weights, offset = x[:members], x[members:]
            spread, slope = (
                (weights - weights.mean()) / WEIGHT_SPREAD**2,
                (weights.sum() - 1) / SLOPE_SPREAD**2,
            )
            total = (spread @ weights + slope * (weights.sum() - 1)) / 2
            gradient = np.r_[spread + slope, np.zeros(len(offset))]
            for repeat in centred.swapaxes(0, 1):
                losses, slopes = loss(np.einsum("m,mnk->nk", weights, repeat) + level + offset * unit)
                total += losses.sum() / repeats
                gradient += np.r_[np.einsum("mnk,nk->m", repeat, slopes), slopes.sum(axis=0) * unit] / repeats
            return total, gradient

        start = np.r_[np.full(members, 1 / members), np.zeros(len(level))]
        # Weights stay above zero so that even a useless model still ranks its samples.
        bounds = [(1e-3, None)] * members + [(None, None)] * len(level)
        x = minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds).x
        intercept = level + x[members:] * unit - x[:members] @ centre.reshape(members, -1)
        return cls(weights=dict(zip(margins, x[:members], strict=True)), intercept=tuple(intercept))

    def margin(self, margins: dict[str, Array]) -> Array:
        """Combine the members' margins."""
        margin: Array = np.array(self.intercept) + sum(
            weight * margins[name] for name, weight in self.weights.items()
        )
        return margin
