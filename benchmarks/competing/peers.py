"""One peer on every fold. It runs in the peers' own environment:  python peers.py PEER HORIZON

It reads cohort.csv, and writes each subject's risk, from the fit without their fold, to risks.txt.
"""
# mypy: disable-error-code="import-not-found, import-untyped"

import sys
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

SEED = 0
PENALTIES = np.logspace(-1, 3, 9)


def cox(train: pd.DataFrame, y: pd.DataFrame, test: pd.DataFrame, horizon: float) -> Any:
    """A ridge Cox model of each cause, joined into the cumulative incidence of the first."""
    from sklearn.impute import SimpleImputer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import PowerTransformer

    # The power transform does what a statistician's logarithm of bilirubin or creatinine would.
    scale = make_pipeline(SimpleImputer(strategy="median"), PowerTransformer()).fit(train)
    x, new, time = scale.transform(train), scale.transform(test), y["duration"].to_numpy()
    times, steps = np.unique(time[time <= horizon]), []
    for cause in (1, 2):
        happened = y["event"].to_numpy() == cause
        coefficients = _ridge_cox(x, happened, time)
        at_risk = (time >= times[:, None]) @ np.exp(x @ coefficients)
        breslow = (time[happened] == times[:, None]).sum(axis=1) / at_risk
        steps.append(np.outer(np.exp(new @ coefficients), breslow))
    either = np.maximum(steps[0] + steps[1], 1e-300)
    free = np.exp(either - either.cumsum(axis=1))  # of both events, just before each time
    return (free * -np.expm1(-either) * steps[0] / either).sum(axis=1)


def _ridge_cox(x: Any, happened: Any, time: Any) -> Any:
    """The coefficients, at the penalty with the best cross-validated partial likelihood."""
    from sklearn.model_selection import StratifiedKFold
    from sksurv.linear_model import CoxPHSurvivalAnalysis
    from sksurv.util import Surv

    y = Surv.from_arrays(happened, time)

    def likelihood(coefficients: Any, rows: Any) -> Any:
        longest_first = rows[np.argsort(-time[rows], kind="stable")]
        risk = x[longest_first] @ coefficients
        return (risk - np.logaddexp.accumulate(risk)) @ happened[longest_first]

    scores = np.zeros(len(PENALTIES))
    for fit, _ in StratifiedKFold(3, shuffle=True, random_state=SEED).split(x, happened):
        for i, penalty in enumerate(PENALTIES):
            found = CoxPHSurvivalAnalysis(penalty, tol=1e-5).fit(x[fit], y[fit]).coef_
            scores[i] += likelihood(found, np.arange(len(x))) - likelihood(found, fit)
    return CoxPHSurvivalAnalysis(PENALTIES[scores.argmax()]).fit(x, y).coef_


def boost(train: pd.DataFrame, y: pd.DataFrame, test: pd.DataFrame, horizon: float, leaves: int) -> Any:
    from hazardous import SurvivalBoost

    # The score assumes censoring at random too, and the default, a second boosted model, doubles the cost.
    model = SurvivalBoost(
        max_leaf_nodes=leaves, ipcw_strategy="kaplan-meier", show_progressbar=False, random_state=SEED
    )
    return model.fit(train, y).predict_cumulative_incidence(test, np.array([horizon]))[:, 1, 0]


# SurvivalBoost's default of 31 leaves is for larger cohorts than these.
PEERS = {"cox": cox, "boost-31": partial(boost, leaves=31), "boost-4": partial(boost, leaves=4)}

if __name__ == "__main__":
    table = pd.read_csv("cohort.csv")
    fold, y = table.pop("fold"), pd.DataFrame({name: table.pop(name) for name in ("event", "duration")})
    table, risks = pd.get_dummies(table, drop_first=True, dtype=float), np.zeros(len(table))
    for held in (fold == each for each in range(fold.max() + 1)):
        risks[held] = PEERS[sys.argv[1]](table[~held], y[~held], table[held], float(sys.argv[2]))
    np.savetxt("risks.txt", risks)
