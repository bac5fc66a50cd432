"""SHAP values of one member, inside the sandbox.

LightGBM and linear members give their own, exactly. The `shap` package samples them for any other member.
"""

import os
import sys
from typing import Any

import numpy as np
import pandas as pd
from lightgbm import LGBMModel
from sklearn.linear_model import Lasso, LogisticRegression, Ridge
from sklearn.pipeline import Pipeline

from doctoragents_local.evaluation.metrics import Array
from doctoragents_local.evaluation.outcomes.base import Fitted, Outcome

ROW_BUDGET = 2_000  # predictions that sampling may spend on one row, beyond a first order and its reverse
MAX_ORDERS = 16  # of the features, each of which is also taken in reverse
CELLS = 2_000_000  # of the table that is predicted at once
_COLUMNWISE = {"_Core", "_Scores"}  # built-in steps in which each output comes from one feature


def add_background(outcome: Outcome, fitted: Fitted, train: pd.DataFrame) -> None:
    """Add what explanations need to know of the training rows: averages, and no patient's own row."""
    if not is_exact(fitted):
        fitted["typical"] = train.median().mask(train.isna().mean() > 0.5).to_numpy()
    elif not isinstance(_steps(fitted)[-1], LGBMModel):  # its trees know how many rows took each branch
        for part in outcome.parts(fitted):
            part["means"] = _inputs(part, outcome.designs(fitted, train)[0]).mean().to_numpy()


def is_exact(fitted: Fitted) -> bool:
    """Return whether this member's SHAP values can be computed exactly."""
    *steps, final = _steps(fitted)
    known = isinstance(final, LGBMModel | LogisticRegression | Ridge | Lasso)
    return known and all(type(step).__name__ in _COLUMNWISE for step in steps)


def contributions(
    outcome: Outcome, fitted: Fitted, rows: pd.DataFrame, budget: int | None = None
) -> tuple[Array, Array]:
    """Return the base margin, and the SHAP values by row, feature and margin column.

    `budget` bounds the predictions that sampling spends on all rows. Rows that it does not reach are NaN.
    """
    if not is_exact(fitted):
        return _sampled(outcome, fitted, rows, budget or ROW_BUDGET * len(rows), every_row=not budget)
    blank = rows.reset_index(drop=True).reindex(range(len(rows) + 1))  # its last row fixes the start
    designs = outcome.designs(fitted, blank)
    scores = (_exact(part, design, rows.columns) for part in outcome.parts(fitted) for design in designs)
    starts, values = map(np.stack, zip(*scores, strict=True))
    slopes = _slopes(outcome, fitted, starts, values.sum(axis=2))
    return outcome.from_scores(fitted, starts)[-1], np.einsum("dnk,dnfk->nfk", slopes, values)[:-1]


def shap_package() -> Any:
    """Import `shap` without Numba's compiler, which would cost each worker far more than it saves."""
    if "numba" not in sys.modules:  # once it is loaded, a change would break it
        os.environ["NUMBA_DISABLE_JIT"] = "1"
    import shap

    return shap


def _steps(fitted: Fitted) -> list[Any]:
    estimator = fitted["estimator"]
    return [step for _, step in estimator.steps] if isinstance(estimator, Pipeline) else [estimator]


def _inputs(fitted: Fitted, design: pd.DataFrame) -> pd.DataFrame:
    for step in _steps(fitted)[:-1]:
        design = step.transform(design)
    return design


def _exact(fitted: Fitted, design: pd.DataFrame, features: pd.Index) -> tuple[Array, Array]:
    """The estimator's raw score, as what no feature explains and what each does."""
    final, inputs = _steps(fitted)[-1], _inputs(fitted, design)
    if isinstance(final, LGBMModel):
        flat = np.asarray(final.predict(inputs, pred_contrib=True))
        # A forest's margin is the mean of its trees, but LightGBM sums their contributions.
        flat = flat / final.n_iter_ if final.boosting_type == "rf" else flat
        parts = flat.reshape(len(inputs), -1, inputs.shape[1] + 1).transpose(0, 2, 1)
        values, expected = parts[:, :-1], parts[:, -1]
    else:
        weights = np.atleast_2d(final.coef_).T
        values = (inputs.to_numpy() - fitted["means"])[:, :, None] * weights
        expected = fitted["means"] @ weights + final.intercept_
    result = np.zeros((len(inputs), len(features) + 1, values.shape[2]))
    # An input that is no feature, such as a survival model's interval, lands in the last column.
    for i, feature in enumerate(features.get_indexer([c.removesuffix("?") for c in inputs.columns])):
        result[:, feature] += values[:, i]
    return expected + result[:, -1], result[:, :-1]


def _slopes(outcome: Outcome, fitted: Fitted, starts: Array, moves: Array) -> Array:
    """How much the margin gains for each unit of each raw score, on average along the way from its start."""
    slopes = np.zeros(starts.shape)
    for node, weight in zip(*np.polynomial.legendre.leggauss(8), strict=True):
        at = starts + moves * (node + 1) / 2
        for i, nudge in enumerate(np.eye(len(starts))[:, :, None, None] * 1e-4):
            rise = outcome.from_scores(fitted, at + nudge) - outcome.from_scores(fitted, at - nudge)
            slopes[i] += weight / 2 * rise / 2e-4
    return slopes


def _sampled(
    outcome: Outcome, fitted: Fitted, rows: pd.DataFrame, budget: int, *, every_row: bool
) -> tuple[Array, Array]:
    """Permutation SHAP against the typical row. All rows share the orders, so none depends on another."""
    count, width = rows.shape
    per_order = 2 * width + 1  # predictions, there and back
    evaluations = per_order * min(max(budget // count // per_order, 1), MAX_ORDERS)
    reached = rows.to_numpy()[: count if every_row else max(budget // evaluations, 1)]
    typical = fitted["typical"].astype(reached.dtype)

    def margins(masks: Array) -> Array:
        """For each mask, every row's margin with its own values where the mask is 1, and typical ones."""
        found, step = [], max(CELLS // masks.size, 1)
        for first in range(0, len(reached), step):
            mixed = np.where(masks[:, None] == 1, reached[first : first + step], typical).reshape(-1, width)
            margin = outcome.margin(fitted, pd.DataFrame(mixed, columns=rows.columns))
            found.append(margin.reshape(len(masks), -1))
        return np.hstack(found)

    # shap explains the masks, with an output for each row: one call serves all, and missing values stay so.
    explainer = shap_package().PermutationExplainer(margins, np.zeros((1, width)), seed=0)
    found = explainer(np.ones((1, width)), max_evals=evaluations, batch_size=per_order, silent=True)
    values = np.full((count, width, outcome.width), np.nan)
    values[: len(reached)] = found.values.reshape(width, len(reached), -1).swapaxes(0, 1)
    return np.ravel(found.base_values)[: outcome.width], values
