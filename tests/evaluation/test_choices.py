"""Splits, the acceptance rule, the ensemble and SHAP values."""

from collections import Counter
from itertools import product

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeClassifier

from doctoragents_local.evaluation.acceptance import compare
from doctoragents_local.evaluation.ensemble import Ensemble
from doctoragents_local.evaluation.outcomes.binary import Binary, expit
from doctoragents_local.evaluation.outcomes.multiclass import Multiclass
from doctoragents_local.evaluation.outcomes.regression import Regression
from doctoragents_local.evaluation.outcomes.survival import Survival
from doctoragents_local.evaluation.shap import add_background, contributions, shap_package
from doctoragents_local.evaluation.splits import assign_folds
from doctoragents_local.pipeline.learners import Boosting, Forest, Linear, Sparse, render_learner
from doctoragents_local.pipeline.pipeline import Edit, Pipeline
from doctoragents_local.pipeline.worker import load

BINARY = Binary(metric="auroc")


@given(st.integers(0, 10**6))
def test_folds_keep_subjects_whole_and_share_out_the_rare_outcome(seed):
    rng = np.random.default_rng(seed)
    rows = pl.DataFrame({"subject": rng.integers(100, size=300), "y": (rng.random(300) < 0.1) * 1})
    rows = rows.with_columns(fold=assign_folds(rows["subject"], rows["y"].to_numpy(), 5, seed))
    assert rows.group_by("subject").agg(pl.col("fold").n_unique())["fold"].max() == 1
    cases = rows.filter(y=1).group_by("fold").agg(pl.col("subject").n_unique())["subject"]
    assert len(cases) == 5
    assert cases.max() - cases.min() <= 1


def test_noise_is_seldom_accepted_and_a_real_gain_is():
    """Least squares, cross-validated as a search does it, in 400 cohorts with two samples a subject."""
    rng, groups, outcome = np.random.default_rng(0), np.arange(300) // 2, Regression(metric="rmse")
    repeats = [assign_folds(pl.Series(groups), np.zeros(300, int), 5, 0, repeat) for repeat in range(3)]

    def losses(y, *features):
        x, margins = np.column_stack([np.ones(300), *features]), np.zeros((3, 300, 1))
        for (margin, folds), fold in product(zip(margins, repeats, strict=True), range(5)):
            train = folds != fold
            margin[~train] = x[~train] @ np.linalg.solve(x[train].T @ x[train], x[train].T @ y[train])
        return np.stack([outcome.loss(y)(margin)[0] for margin in margins])

    accepted = Counter()
    for _ in range(400):
        a, b, noise, error = rng.normal(size=(4, 150))[:, groups] + 0.3 * rng.normal(size=(4, 300))
        y = (a + b + error)[:, None]
        old = losses(y, a)
        edits = {"swap": losses(y, b), "noise": losses(y, a, noise), "gain": losses(y, a, b)}
        for (name, new), tries in product(edits.items(), (1, 10, 60)):
            accepted[name, tries] += compare(old, new, groups, (old - new).mean(), tries).accepted

    # The swapped features are equally good, which is the hardest case: the n-th try's level is 0.1 / n.
    for tries in (1, 10, 60):
        low, high = binom.interval(0.99, 400, 0.1 / tries)
        assert low <= accepted["swap", tries] <= high
    assert accepted["noise", 1] <= 4
    assert accepted["gain", 60] >= 390


def test_a_gain_in_likelihood_that_costs_the_metric_is_refused():
    saved = np.random.default_rng(0).normal(1, 1, (2, 200))
    assert not compare(saved, 0 * saved, np.arange(200), -0.001, 1).accepted


def test_the_ensemble_calibrates_and_discounts_noise():
    rng = np.random.default_rng(0)
    truth = rng.normal(-1, 1.5, (1, 20000, 1))
    y = (rng.random((20000, 1)) < expit(truth[0])) * 1.0
    margins = {"timid": truth / 2 + 3, "noise": rng.normal(size=truth.shape)}
    ensemble = Ensemble.fit(BINARY, y, margins)
    assert ensemble.weights["noise"] < 0.06
    assert np.abs(expit(ensemble.margin(margins)) - expit(truth)).mean() < 0.015


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(300, 4)), columns=["f__a", "f__b", "summary_f__c", "f__d"])
    return frame, (frame["f__a"] + frame["summary_f__c"] + rng.normal(size=300) > 0).to_numpy()[:, None] * 1.0


def built(learner, estimator):
    source = render_learner("m", "Why.", learner, estimator)
    pipeline = Pipeline(features="", model="").edited(
        Edit(stage="model", action="add", name="m", source=source)
    )
    return load(pipeline.model, "model", "m")()


def explained(outcome, fitted, features):
    add_background(outcome, fitted, features)
    return contributions(outcome, fitted, features)


@pytest.mark.parametrize("outcome", [BINARY, Regression(metric="rmse")])
@pytest.mark.parametrize(
    "learner",
    [
        Linear(learner="linear", columns="core"),
        Sparse(learner="lasso", columns="all", scale="standard"),
        Boosting(learner="boosting", columns="all", trees=50, leaves=4, column_share=1),
        Forest(learner="forest", columns="core", trees=50, leaves=8, column_share=0.7),
    ],
)
def test_shap_values_add_up_to_the_margin(table, learner, outcome):
    features, y = table[0].mask(table[0] > 1.8), table[1]
    fitted = outcome.fit(built(learner, outcome.estimator), features, y)
    margin = outcome.margin(fitted, features)
    assert margin.std() > 0.05
    base, values = explained(outcome, fitted, features)
    np.testing.assert_allclose(base + values.sum(axis=1), margin, atol=1e-5)


def test_tree_values_agree_with_the_shap_package(table):
    features, _ = table
    fitted = BINARY.fit(
        built(Boosting(learner="boosting", columns="all", trees=50, leaves=4), "classifier"), *table
    )
    expected = shap_package().TreeExplainer(fitted["estimator"][-1])(features).values
    np.testing.assert_allclose(explained(BINARY, fitted, features)[1][:, :, 0], expected, atol=1e-6)


def test_sampled_values_find_the_features_that_matter(table):
    features, y = table
    size = np.abs(explained(BINARY, BINARY.fit(GaussianNB(), features, y), features)[1]).mean(axis=(0, 2))
    assert min(size[0], size[2]) > 3 * max(size[1], size[3])


@pytest.mark.parametrize(("rows", "width", "classes"), [(1, 1, 2), (1, 4, 3), (7, 4, 3)])
def test_sampled_values_add_up_with_gaps_in_any_batches(table, monkeypatch, rows, width, classes):
    features, y = table[0].mask(table[0] > 0.5).iloc[:, :width], np.arange(300)[:, None] % classes
    outcome = BINARY if classes == 2 else Multiclass(metric="auroc", classes=("x", "y", "z"))
    fitted = outcome.fit(DecisionTreeClassifier(min_samples_leaf=20, random_state=0), features, y)
    add_background(outcome, fitted, features)
    base, values = contributions(outcome, fitted, features[:rows])
    np.testing.assert_allclose(base + values.sum(axis=1), outcome.margin(fitted, features[:rows]), atol=1e-9)
    monkeypatch.setattr("doctoragents_local.evaluation.shap.CELLS", 100)
    np.testing.assert_array_equal(contributions(outcome, fitted, features[:rows])[1], values)


@pytest.mark.parametrize(
    "learner",
    [
        Linear(learner="linear", columns="all"),
        Boosting(learner="boosting", columns="all", trees=80, leaves=4, column_share=1),
    ],
)
def test_what_drives_the_competing_event_lowers_the_risk_and_the_values_add_up(learner):
    rng, outcome = np.random.default_rng(0), Survival(metric="auroc", horizon=1, competing=("2",))
    features = pd.DataFrame(rng.normal(size=(1500, 2)), columns=["a__own", "a__other"])
    times = rng.exponential(np.exp(-features.to_numpy()))
    fitted = outcome.fit(
        built(learner, "classifier"), features, np.c_[times.argmin(axis=1) + 1, times.min(axis=1)]
    )
    base, values = explained(outcome, fitted, features)
    own, other = (np.corrcoef(features.iloc[:, at], values[:, at, 0])[0, 1] for at in range(2))
    assert own > 0.9 and other < -0.8
    assert np.abs(base + values.sum(axis=1) - outcome.margin(fitted, features)).mean() < 0.05
