"""The search without an LLM: seeded guesses around the variables that matter, put to the same harness."""

import random
from contextlib import suppress
from typing import get_args

import numpy as np

from doctoragents_local.agents.search import Search
from doctoragents_local.data.variables import Variable
from doctoragents_local.evaluation.acceptance import needed
from doctoragents_local.pipeline import specs
from doctoragents_local.pipeline.features import column_parts
from doctoragents_local.pipeline.learners import Boosting, Forest, Learner, Linear, Sparse, render_learner
from doctoragents_local.pipeline.pipeline import Edit
from doctoragents_local.pipeline.render import feature_edit, feature_label
from doctoragents_local.pipeline.source import SourceError
from doctoragents_local.pipeline.specs import windows
from doctoragents_local.pipeline.start import common_variables

STEPS = 4
GUESSES = 60  # features in a step
KEPT = 3  # the most of those that make one edit

# Learners unlike those of the starting pipeline, in the order in which they are tried.
_MODELS: dict[str, tuple[str, Learner]] = {
    "sparse_linear": (
        "A few strong features may carry most of the signal.",
        Sparse(learner="lasso", columns="core", freedom=2),
    ),
    "free_linear": (
        "Risk may follow the values themselves more closely than their ranks, and need less shrinking.",
        Linear(learner="linear", columns="core", scale="standard", freedom=30),
    ),
    "deep_trees": (
        "Larger trees that see more columns can find interactions.",
        Boosting(
            learner="boosting", columns="core", trees=400, leaves=24, column_share=0.5, random_splits=False
        ),
    ),
    "forest": (
        "A forest errs differently from boosted trees.",
        Forest(learner="forest", columns="all", trees=200, leaves=48, column_share=0.1, random_splits=True),
    ),
}


def take_step(search: Search) -> None:
    """Try one set of screened features, and then one more learner. Step 0 tries nothing."""
    if search.step:
        search.judge(_features(search))
        search.judge(_model(search))


def _features(search: Search) -> list[Edit]:
    """Screen many guesses in one pass. Those that stand out from so many become one edit."""
    selector, profile = search.selector, search.selector.validator.profile
    search.reporter.doing("Explorer", "screening features")
    rng, variables = search.random("explorer"), _ranked(search)
    guesses: dict[str, specs.Feature] = {}
    for _ in range(GUESSES if variables else 0):
        with suppress(SourceError):
            guess = _guess(rng, variables, windows(profile))
            guesses[feature_label(guess, profile)] = guess
    if not guesses:
        return []

    def edit(labels: list[str]) -> Edit:
        why = "Found by screening: these are associated with the residuals of the earlier pipeline."
        return selector.best.placed(
            feature_edit("screened", why, [guesses[each] for each in labels], profile)
        )

    everything = edit(list(guesses))
    table = selector.validator.features.parts(selector.best.edited(everything))[everything.name]
    z = selector.validator.association(selector.score, table)
    # Chance is allowed for here, over every guess so far: three shapes each, in two directions.
    bar = needed(6 * GUESSES * search.step)
    best = [column_parts(table.columns[i])[1] for i in np.argsort(-z)[:KEPT] if z[i] >= bar]
    return [edit(best)] if best else []


def _model(search: Search) -> list[Edit]:
    models = [(name, *model) for name, model in _MODELS.items() if model[1].learner in search.learners]
    if search.single_model or search.step > len(models):
        return []
    name, why, learner = models[search.step - 1]
    source = render_learner(name, why, learner, search.selector.validator.outcome.estimator)
    return [Edit(stage="model", action="add", name=name, source=source, why=why)]


def _ranked(search: Search) -> list[Variable]:
    """Numeric variables, by the SHAP value of the best feature that ends in their name."""
    labels = [f" {column_parts(column)[1]}" for column in list(search.selector.score.importance)[:200]]
    numbers = [
        v for v in common_variables(search.selector.validator.profile) if v.quantiles and v.distinct > 1
    ]
    return sorted(
        numbers, key=lambda v: next((i for i, x in enumerate(labels) if x.endswith(f" {v.name}")), 200)
    )


def _guess(rng: random.Random, variables: list[Variable], spans: list[float]) -> specs.Feature:
    a, b = rng.choices(variables, [1 / (rank + 3) for rank in range(len(variables))], k=2)
    within = rng.choice([None, rng.choice(spans)])
    kind = (
        "combination"
        if a.static
        else rng.choice(["combination", "combination", "paired", "beyond", "summary"])
    )
    if kind == "summary":
        statistic = rng.choice(get_args(specs.Statistic))
        return specs.Summary(kind="summary", variable=a.name, statistic=statistic, within=rng.choice(spans))
    if kind == "beyond":
        assert a.quantiles
        place = rng.choice([1, 2, 4, 5])
        return specs.Beyond(
            kind="beyond",
            variable=a.name,
            side="above" if place > 3 else "below",
            threshold=float(f"{a.quantiles[place]:.3g}"),
            measure="time",
            within=within,
        )
    if kind == "paired":
        return specs.Paired(
            kind="paired",
            variable=a.name,
            operator="ratio",
            other=b.name,
            apart=None,
            statistic="mean",
            within=within,
        )
    trends = rng.random() < 0.5
    left, right = (specs.Term(variable=v.name, statistic="slope" if trends else "last") for v in (a, b))
    ratio = not trends and rng.random() < 0.5
    return specs.Combination(
        kind="combination", left=left, operator="ratio" if ratio else "product", right=right
    )
