"""Runs inside the sandbox: fits one model function on one set of labels, or applies it."""

import pickle
from collections.abc import Callable
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd

from doctoragents_local.evaluation.metrics import Array
from doctoragents_local.evaluation.outcomes import load_outcome
from doctoragents_local.evaluation.shap import add_background, contributions, is_exact

SEARCH_BUDGET = 20_000  # predictions that a sampled explanation may cost during a search


def fit(function: Callable[[], Any], args: dict[str, Any], inputs: dict[str, Any]) -> dict[str, bytes]:
    """Fit a member. Return it if `keep` names it, and the margins of `test`.

    With `explain`, it also gives SHAP values of those rows, and the margins of its own training rows.
    """
    outcome, train, test = load_outcome(args["outcome"]), inputs["train.npy"], inputs.get("test.npy")
    np.random.seed(0)  # for estimators that were given no random_state
    fitted = outcome.fit(function(), _features(train, args), inputs["target.npy"].copy())
    keep = args["name"] in args.get("keep", ())
    if keep or args.get("explain"):
        add_background(outcome, fitted, _features(train, args))
    outputs = {"model": cloudpickle.dumps(fitted)} if keep else {}
    if test is not None:
        outputs["margin"] = _numbers(outcome.margin(fitted, _features(test, args)))
        if rows := args.get("explain"):
            _, shap = contributions(outcome, fitted, _features(test[rows], args), SEARCH_BUDGET)
            outputs["trained"] = _numbers(outcome.margin(fitted, _features(train, args)))
            outputs["shap"] = _numbers(shap)
    return outputs


def predict(_: object, args: dict[str, Any], inputs: dict[str, Any]) -> dict[str, bytes]:
    """Return a fitted member's margins."""
    fitted, rows = pickle.loads(inputs[f"{args['name']}.fitted"]), inputs["test.npy"]
    return {"margin": _numbers(load_outcome(args["outcome"]).margin(fitted, _features(rows, args)))}


def explain(_: object, args: dict[str, Any], inputs: dict[str, Any]) -> dict[str, bytes]:
    """Return a fitted member's margins, base margin and SHAP values, and whether those are exact."""
    fitted, rows = pickle.loads(inputs[f"{args['name']}.fitted"]), inputs["test.npy"]
    outcome = load_outcome(args["outcome"])
    base, shap = contributions(outcome, fitted, _features(rows, args), args["budget"])
    return {
        "margin": _numbers(outcome.margin(fitted, _features(rows, args))),
        "base": _numbers(base),
        "shap": _numbers(shap),
        "method": b"exact" if is_exact(fitted) else b"sampled",
    }


def _features(matrix: Array, args: dict[str, Any]) -> pd.DataFrame:
    """A copy, since an estimator may write to it. Arrow's strings would make its names slow to read."""
    return pd.DataFrame(matrix.copy(order="F"), columns=pd.Index(args["columns"], object), copy=False)


def _numbers(matrix: Array) -> bytes:
    return np.asarray(matrix, np.float64).tobytes()
