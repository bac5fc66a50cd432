"""SHAP values of a whole ensemble, fitted and explained in the sandbox."""

import pickle
from itertools import permutations

import numpy as np
import polars as pl
import pytest

from doctoragents_local.evaluation.ensemble import Ensemble
from doctoragents_local.evaluation.explanation import explain
from doctoragents_local.evaluation.model import Members, Model, Recipe, read_margin, read_shap
from doctoragents_local.evaluation.outcomes.binary import Binary
from doctoragents_local.evaluation.outcomes.multiclass import Multiclass
from doctoragents_local.evaluation.outcomes.regression import Regression
from doctoragents_local.evaluation.outcomes.survival import Survival
from doctoragents_local.evaluation.shap import shap_package
from doctoragents_local.pipeline.learners import Boosting, Linear, render_learner
from doctoragents_local.pipeline.pipeline import Edit, Pipeline
from doctoragents_local.pipeline.worker import load

RNG = np.random.default_rng(0)
TABLE = pl.DataFrame(RNG.normal(size=(400, 3)).astype(np.float32), schema=["f__a", "f__b", "f__c"])
A, B, _ = TABLE.to_numpy().astype(float).T
RISK = A + A * B + RNG.logistic(size=400) / 2
DIES, LEAVES = RNG.exponential(np.exp(-RISK / 2)), RNG.uniform(0, 4, 400)
CASES = {
    "binary": (Binary(metric="auroc"), (RISK > 0)[:, None] * 1.0),
    "regression": (Regression(metric="rmse"), 100 + 10 * RISK[:, None]),
    "multiclass": (
        Multiclass(metric="auroc", classes=("x", "y", "z")),
        np.digitize(RISK, [-1, 1])[:, None] * 1.0,
    ),
    "survival": (
        Survival(metric="auroc", horizon=1),
        np.column_stack([DIES < LEAVES, np.minimum(DIES, LEAVES)]),
    ),
}
LEARNERS = {
    "trees": Boosting(learner="boosting", columns="all", trees=60, leaves=6, rate=0.1, column_share=1),
    "linear": Linear(learner="linear", columns="all"),
}
NEIGHBOURS = """
from sklearn.neighbors import KNeighborsRegressor
def neighbours():
    return KNeighborsRegressor(15, weights=lambda distance: 1 / (1 + distance))
"""


def fitted(runner, kind, **sources):
    outcome, target = CASES[kind]
    sources = sources or {
        name: render_learner(name, "", each, outcome.estimator) for name, each in LEARNERS.items()
    }
    pipeline = Pipeline(features="", model="")
    for name, source in sources.items():
        pipeline = pipeline.edited(Edit(stage="model", action="add", name=name, source=source))
    ensemble = Ensemble(
        weights=dict(zip(sources, (0.7, 0.4), strict=False)), intercept=(0.3,) * outcome.width
    )
    jobs = Members(runner, outcome, pipeline).fit(sources, TABLE, target, keep=list(sources))
    members = {job.name: job.output("model") for job in jobs}
    return Model(Recipe(outcome, None, pipeline, ensemble), tuple(TABLE.columns), members, shift=-0.5)


def opened(model, name):
    load(model.recipe.pipeline.model, "model", name)
    return pickle.loads(model.members[name])


def test_the_ensembles_values_are_the_shap_packages_weighted(runner):
    model, frame, shap = fitted(runner, "binary"), TABLE.to_pandas(), shap_package()
    trees, linear = (opened(model, name)["estimator"] for name in LEARNERS)
    scores = linear[0].transform(frame)
    expected = 0.7 * shap.TreeExplainer(trees[-1])(frame).values
    expected += 0.4 * shap.LinearExplainer(linear[-1], shap.maskers.Independent(scores, 400))(scores).values
    found = explain(runner, model, TABLE)
    np.testing.assert_allclose(found.values[:, :, 0], expected, atol=1e-5)
    assert found.exact == {"trees": True, "linear": True}


@pytest.mark.parametrize("kind", CASES)
def test_members_values_reach_their_margins_with_little_left_to_share_out(runner, kind):
    model, outcome = fitted(runner, kind), CASES[kind][0]
    for job in Members(runner, outcome, model.recipe.pipeline).apply(
        "explain", model.members, TABLE, budget=None
    ):
        margin = read_margin(job, outcome, 400)
        left = margin - read_margin(job, outcome, 1, "base") - read_shap(job, outcome, 400, 3).sum(axis=1)
        left -= left.mean(axis=1, keepdims=True) * (kind == "multiclass")
        interacts_with_time = (kind, job.name) == ("survival", "trees")
        assert np.abs(left).mean() < (0.05 if interacts_with_time else 1e-4) * margin.std()


def test_sampled_values_are_close_to_shapleys_and_stay_within_a_budget(runner):
    model = fitted(runner, "regression", neighbours=NEIGHBOURS)
    member, found = opened(model, "neighbours"), explain(runner, model, TABLE[:20])
    expected = np.zeros((20, 3))
    for order in permutations(range(3)):
        frame = TABLE[:20].to_pandas() * 0 + member["typical"]
        for feature in order:
            before = model.recipe.outcome.margin(member, frame)
            frame.iloc[:, feature] = TABLE[:20, feature].to_numpy()
            expected[:, feature] += 0.7 * (model.recipe.outcome.margin(member, frame) - before)[:, 0] / 6
    # Only the interaction of all three features is subject to sampling error.
    assert np.abs(found.values[:, :, 0] - expected).mean() < 0.05 * np.abs(expected).mean()
    assert found.exact == {"neighbours": False}
    np.testing.assert_allclose(explain(runner, model, TABLE[7:8]).values[0], found.values[7], atol=1e-6)
    assert (~np.isnan(explain(runner, model, TABLE, budget=70).values[:, 0, 0])).sum() == 10
