"""The simple models that a release is shown against, fitted and tested on the same subjects as it."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from doctoragents_local.data.profile import Profile
from doctoragents_local.evaluation.metrics import Array
from doctoragents_local.evaluation.model import Members, read_margin
from doctoragents_local.evaluation.outcomes import Outcome
from doctoragents_local.pipeline.features import Features
from doctoragents_local.pipeline.learners import Linear, render_learner
from doctoragents_local.pipeline.pipeline import Edit, Pipeline
from doctoragents_local.pipeline.runner import Runner, cancelling
from doctoragents_local.pipeline.start import last_value_features

Mask = NDArray[np.bool_]
MIN_KNOWN = 20  # samples with a comparator, outside each test set


class Baseline(NamedTuple):
    """A simple model's held-out predictions."""

    kind: Literal["last values", "comparator"]
    margin: Array  # for the tested samples; NaN where it gives none
    order: Array  # what it ranks them by


def latest_events(events: pl.DataFrame) -> pl.DataFrame:
    """Return, of each sample's variables, the last number and the last event without one."""
    return events.filter(pl.struct("sample", "code", pl.col("value").is_null()).is_last_distinct())


def last_values(
    features: Features, profile: Profile, outcome: Outcome, target: Array, tests: Sequence[Mask]
) -> Baseline:
    """Fit a ridge model on the static columns and each variable's latest value, once for each test set."""
    table = features.table(last_value_features(profile))
    learner = Linear(learner="linear", columns="all", freedom=3)
    margin = _tested(features.runner, outcome, learner, table, target, tests, np.ones(len(target), bool))
    return Baseline("last values", margin, margin)


def comparator(
    runner: Runner, score: pl.Series, outcome: Outcome, target: Array, tests: Sequence[Mask]
) -> Baseline | None:
    """Calibrate the study's own score with a model of it alone. None: too few patients have the score."""
    known, tested, strata = score.is_not_null().to_numpy(), np.any(tests, axis=0), outcome.strata(target)
    for train in (known & ~test for test in tests):
        alike = outcome.estimator == "classifier" and not set(strata[train]) >= set(strata[strata < 2])
        if train.sum() < MIN_KNOWN or alike:
            return None
    scale: Literal["ranks", "standard"] = "ranks" if outcome.estimator == "classifier" else "standard"
    learner = Linear(learner="linear", columns="all", scale=scale, freedom=100)
    margin = _tested(runner, outcome, learner, score.alias("score").to_frame(), target, tests, known)
    if outcome.width > 1 or not known[tested].any():
        return Baseline("comparator", margin, margin)
    # Fits differ a little between folds, which would blur the score's own ranking.
    own = score.to_numpy()[tested, None]
    rising = np.nansum((own - np.nanmean(own)) * (margin - np.nanmean(margin))) >= 0
    return Baseline("comparator", margin, own if rising else -own)


def _tested(
    runner: Runner,
    outcome: Outcome,
    learner: Linear,
    table: pl.DataFrame,
    target: Array,
    tests: Sequence[Mask],
    known: Mask,
) -> Array:
    source = render_learner("baseline", "", learner, outcome.estimator)
    pipeline = Pipeline(features="", model="").edited(
        Edit(stage="model", action="add", name="baseline", source=source)
    )
    members, margin = Members(runner, outcome, pipeline), np.full((len(target), outcome.width), np.nan)
    splits = [(known & ~test, known & test) for test in tests if (known & test).any()]
    jobs = [
        job
        for train, test in splits
        for job in members.fit(["baseline"], table.filter(train), target[train], table.filter(test))
    ]
    with cancelling(jobs):
        for job, (train, test) in zip(jobs, splits, strict=True):
            # The whole cohort stands for the population, whoever of it has a score.
            margin[test] = read_margin(job, outcome, test.sum()) + outcome.shift(target[train | ~known])
    result: Array = margin[np.any(tests, axis=0)]
    return result
