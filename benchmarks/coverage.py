"""How often the 95% intervals hold the truth, for every metric, in a holdout and in outer folds.

python -m benchmarks.coverage [STUDIES]

The patients are synthetic. Splits, fits of the hazards, censoring weights and intervals are dal's own; the
learner is one penalised linear model, fitted in this process. The truth is what the same fit scores on a
large population, without censoring except for Harrell's C, which is defined under it. For outer folds it
is the mean over their fits.
"""

import sys
from collections import defaultdict

import numpy as np
import pandas as pd
import polars as pl
from sklearn.linear_model import LogisticRegression, Ridge
from threadpoolctl import threadpool_limits

from doctoragents_local.evaluation.estimate import value_of
from doctoragents_local.evaluation.outcomes.binary import Binary, expit
from doctoragents_local.evaluation.outcomes.multiclass import Multiclass
from doctoragents_local.evaluation.outcomes.regression import Regression
from doctoragents_local.evaluation.outcomes.survival import FollowedBinary, Survival
from doctoragents_local.evaluation.splits import assign_folds
from doctoragents_local.release.manifest import Performance

SUBJECTS = {"holdout": 1000, "outer_folds": 200}
POPULATION, FEATURES, PARTS = 20_000, 8, 5
RARE = 0.02  # the case-control population's prevalence
OUTCOMES = {
    "binary": Binary(metric="auroc"),
    "case-control": Binary(metric="auroc", prevalence=RARE),
    "binary with drop-out": FollowedBinary(metric="auroc", horizon=1),
    "survival": Survival(metric="concordance", horizon=1),
    "competing events": Survival(metric="concordance", horizon=1, competing=("2",)),
    "multiclass": Multiclass(metric="auroc", classes=("0", "1", "2")),
    "regression": Regression(metric="rmse"),
}


def patients(name, count, rng):
    """Their features, their cohort, and the cohort as it would be if nobody were lost."""
    x = rng.normal(size=(count, FEATURES))
    signal = x[:, :3] @ [0.8, 0.6, -0.4]
    followup, complete = np.ones(count), None
    if name == "case-control":  # cases are shifted, which is a logistic model at any prevalence
        label = (rng.random(count) < 0.25).astype(int)
        x[:, :3] += label[:, None] * [0.8, 0.6, -0.4]
    elif name == "binary":
        label = (rng.random(count) < expit(signal - 1.3)).astype(int)
    elif name == "multiclass":
        label = np.digitize(signal + rng.logistic(size=count), [-0.8, 0.8])
    elif name == "regression":
        label = signal + rng.normal(size=count)
    else:
        event, lost = rng.exponential(3.5 * np.exp(-0.8 * signal)), rng.exponential(2.5, count)
        other = rng.exponential(2.5 * np.exp(-0.5 * x[:, 3])) if name == "competing events" else np.inf
        ending, time = np.where(event < other, 1, 2), np.minimum(event, other)
        complete = cohort_of(name, ending, time)
        label, followup = np.where(time <= lost, ending, 0), np.minimum(time, lost)
    cohort = cohort_of(name, label, followup)
    return pd.DataFrame(x).add_prefix("x"), cohort, cohort if complete is None else complete


def cohort_of(name, label, followup):
    cohort = pl.DataFrame({"label_number": label, "followup": followup}).with_row_index("subject")
    label = pl.col("label_number")
    if name == "binary with drop-out":
        label = pl.when(pl.col("followup") > 1).then(0).when(label == 1).then(1)
    return cohort.with_columns(label=label.cast(pl.String), group="subject")


def study(name, method, rng, population):
    """For each metric of one simulated study, whether its interval holds the truth."""
    outcome, (x, cohort, _) = OUTCOMES[name], patients(name, SUBJECTS[method], rng)
    target = outcome.target(cohort)
    parts = assign_folds(cohort["group"], outcome.strata(target), PARTS, int(rng.integers(2**31)))
    tested, truths = range(PARTS if method == "outer_folds" else 1), defaultdict(list)
    margin, (everyone, censored, complete) = np.zeros((len(x), outcome.width)), population
    for part in tested:
        train = parts != part
        learner = Ridge(10) if name == "regression" else LogisticRegression(C=0.3)
        fitted, shift = outcome.fit(learner, x[train], target[train]), outcome.shift(target[train])
        margin[~train] = outcome.margin(fitted, x[~train]) + shift
        true_margin = outcome.margin(fitted, everyone) + shift
        metrics = outcome.metrics(complete, true_margin)
        if "concordance" in metrics:
            metrics["concordance"] = outcome.metrics(censored, true_margin)["concordance"]
        for metric, function in metrics.items():
            truths[metric].append(value_of(function, POPULATION))
    rows = np.isin(parts, tested)
    found = Performance.of(outcome, cohort.filter(rows), margin[rows], method).metrics
    return {
        metric: each.low is not None and each.low <= np.mean(truths[metric]) <= each.high
        for metric, each in found.items()
    }


def coverage(name, method, studies):
    """Each metric's share of studies whose interval holds the truth."""
    rng, outcome = np.random.default_rng(0), OUTCOMES[name]
    everyone, *cohorts = patients(name, POPULATION, rng)
    population = (everyone, *map(outcome.target, cohorts))
    return (
        pl.DataFrame([study(name, method, rng, population) for _ in range(studies)]).mean().row(0, named=True)
    )


def main(studies=300):
    print("| outcome | metric | holdout | outer folds |\n| --- | --- | --- | --- |")
    for name in OUTCOMES:
        holdout, folds = (coverage(name, method, studies) for method in SUBJECTS)
        for metric in holdout:
            print(f"| {name} | `{metric}` | {holdout[metric]:.0%} | {folds[metric]:.0%} |", flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        main(*map(int, sys.argv[1:]))
