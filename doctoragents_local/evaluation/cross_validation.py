"""Scores pipelines on the development samples, in repeated folds that are the same for all of them."""

import hashlib
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from doctoragents_local.data.profile import Profile
from doctoragents_local.data.samples import Samples
from doctoragents_local.evaluation import acceptance
from doctoragents_local.evaluation.ensemble import Ensemble
from doctoragents_local.evaluation.estimate import value_of
from doctoragents_local.evaluation.metrics import Array
from doctoragents_local.evaluation.model import FeatureTable, Members, Recipe, read_margin, read_shap
from doctoragents_local.evaluation.outcomes import Outcome
from doctoragents_local.evaluation.splits import assign_folds, codes, stratified_rows
from doctoragents_local.pipeline.features import Features
from doctoragents_local.pipeline.pipeline import Pipeline
from doctoragents_local.pipeline.runner import FunctionError, Job, Runner, cancelling

FOLDS = 5
SHAP_ROWS = 300


@dataclass(frozen=True)
class Score:
    """A pipeline's cross-validated performance. A search chooses by it, so it is never reported."""

    value: float
    losses: Array  # by repeat and sample
    margin: Array  # out of fold, averaged over the repeats
    ensemble: Ensemble
    members: dict[str, float]  # each member's own value
    trained: dict[str, float]  # and that on its own training rows
    importance: dict[str, float]  # mean absolute SHAP value by column, largest first


class CrossValidator:
    """Scores pipelines by repeated cross-validation, and keeps every fit that can be used again."""

    def __init__(
        self,
        runner: Runner,
        outcome: Outcome,
        profile: Profile,
        samples: Samples,
        seed: int,
        *,
        searching: bool,
    ) -> None:
        self.runner, self.outcome, self.profile, self.samples = runner, outcome, profile, samples
        self.features = Features(runner, *profile.prepare(samples))
        self.target = outcome.target(samples.cohort)
        self.groups = codes(samples.cohort["group"])
        strata = outcome.strata(self.target)
        # Small cohorts are noisy and cheap. A large one needs a second repeat only to compare pipelines.
        self.repeats = 3 if len(strata) < 1500 else 1 + searching
        self._folds = [
            assign_folds(samples.cohort["group"], strata, FOLDS, seed, r) for r in range(self.repeats)
        ]
        self._explained = (
            stratified_rows(strata[self._folds[0] == 0], SHAP_ROWS).tolist() if searching else []
        )
        self._margins: dict[tuple[str, int], Array] = {}
        self._insights: dict[str, tuple[Array, float]] = {}  # of a first fit: SHAP values, training score
        self._scores: dict[tuple[Pipeline, int], Score] = {}

    def score(self, pipeline: Pipeline, repeats: int | None = None) -> Score:
        """Cross-validate the pipeline, in all repeats or only in the first `repeats`."""
        key = (pipeline, repeats or self.repeats)
        if key not in self._scores:
            self._scores[key] = self._score(*key)
        return self._scores[key]

    def _score(self, pipeline: Pipeline, repeats: int) -> Score:
        self.features.check(pipeline)
        table, keys = self.features.table(pipeline), _keys(pipeline)
        if not table.width:
            raise FunctionError("features", pipeline.module("features").functions[0], "It gives no feature.")
        used = range(repeats)
        for repeat in used:
            missing = {name: key for name, key in keys.items() if (key, repeat) not in self._margins}
            if missing:
                self._cross_validate(pipeline, table, missing, repeat)
        margins = {name: np.stack([self._margins[key, r] for r in used]) for name, key in keys.items()}
        combined = np.stack([self._cross_fitted(margins, r) for r in used])
        ensemble = Ensemble.fit(self.outcome, self.target, margins)
        loss = self.outcome.loss(self.target)
        return Score(
            value=self._value(combined),
            losses=np.stack([loss(margin)[0] for margin in combined]),
            margin=combined.mean(axis=0),
            ensemble=ensemble,
            members={name: self._value(margin) for name, margin in margins.items()},
            trained={name: self._insights[key][1] for name, key in keys.items() if self._explained},
            importance=self._importance(table.columns, keys, ensemble),
        )

    def compare(
        self, best: Pipeline, candidate: Pipeline, tries: int
    ) -> tuple[acceptance.EditComparison, Score]:
        """Test the candidate against the best. One that looks hopeless in the first repeat gets no more."""
        for repeats in sorted({1, self.repeats}):
            old, new = self.score(best, repeats), self.score(candidate, repeats)
            gain = self.outcome.better(new.value, old.value)
            comparison = acceptance.compare(old.losses, new.losses, self.groups, gain, tries)
            if comparison.hopeless:
                break
        return comparison, new

    def association(self, best: Score, features: pl.DataFrame) -> Array:
        """Return each feature's z against the best pipeline's out-of-fold residuals. No model is fitted."""
        residuals = self.outcome.loss(self.target)(best.margin)[1]
        return acceptance.association(features, residuals, self.groups)

    def forget(self, keep: Pipeline) -> None:
        """Free the cached features and predictions of every pipeline but this one."""
        keys = set(_keys(keep).values())
        self._margins = {key: margin for key, margin in self._margins.items() if key[0] in keys}
        self._insights = {key: values for key, values in self._insights.items() if key in keys}
        self._scores = {key: score for key, score in self._scores.items() if key[0] == keep}
        self.features.forget(keep)

    def recipe(self, pipeline: Pipeline) -> Recipe:
        """Return the pipeline with the ensemble weights that its out-of-fold predictions give."""
        return Recipe(self.outcome, self.profile, pipeline, self.score(pipeline).ensemble)

    def table(self, pipeline: Pipeline) -> FeatureTable:
        """Return the pipeline's features for these samples, which scoring it has already computed."""
        return FeatureTable(self.samples.cohort["sample"], self.features.table(pipeline))

    def _cross_validate(
        self, pipeline: Pipeline, table: pl.DataFrame, keys: dict[str, str], repeat: int
    ) -> None:
        """A worker sees one fold's training labels, and serves no other fold."""
        members, parts = Members(self.runner, self.outcome, pipeline), self._folds[repeat]
        coded = [name for name in keys if ("model", name) in pipeline.coded]
        margins = {name: np.zeros((table.height, self.outcome.width)) for name in keys}
        jobs: list[Job] = []
        with cancelling(jobs):
            for fold in range(FOLDS):
                train, test = parts != fold, table.filter(parts == fold)
                extras = {"explain": self._explained, "keep": coded} if repeat == fold == 0 else {}
                jobs += members.fit(
                    keys, table.filter(train), self.target[train], test, alongside=FOLDS, **extras
                )
            for job, fold in zip(jobs, np.repeat(range(FOLDS), len(keys)), strict=True):
                margin = margins[job.name][parts == fold] = read_margin(
                    job, self.outcome, (parts == fold).sum()
                )
                if repeat == fold == 0 and job.name in coded:
                    _check_member(members, job, table.filter(parts == fold), margin)
                if repeat == fold == 0 and self._explained:
                    values = read_shap(job, self.outcome, len(self._explained), table.width)
                    trained = read_margin(job, self.outcome, (parts != fold).sum(), "trained")
                    seen = self._value(trained[None], parts != fold)
                    self._insights[keys[job.name]] = (values, seen)
        self._margins.update({(keys[name], repeat): margin for name, margin in margins.items()})

    def _cross_fitted(self, margins: dict[str, Array], repeat: int) -> Array:
        """Each fold is combined by weights from the others, so that a new member gains nothing for free."""
        combined = np.zeros((len(self.target), self.outcome.width))
        for fold in range(FOLDS):
            test = self._folds[repeat] == fold
            others = {name: margin[repeat, None][:, ~test] for name, margin in margins.items()}
            ensemble = Ensemble.fit(self.outcome, self.target[~test], others)
            combined[test] = ensemble.margin({name: margin[repeat, test] for name, margin in margins.items()})
        return combined

    def _value(self, margins: Array, rows: NDArray[np.bool_] | slice = slice(None)) -> float:
        target = self.target[rows]
        shifted = margins + self.outcome.shift(target)
        metrics = [self.outcome.metrics(target, margin)[self.outcome.metric] for margin in shifted]
        return float(np.mean([value_of(metric, len(target)) for metric in metrics]))

    def _importance(self, columns: list[str], keys: dict[str, str], ensemble: Ensemble) -> dict[str, float]:
        if not self._explained:
            return {}
        shap = np.sum([ensemble.weights[name] * self._insights[key][0] for name, key in keys.items()], axis=0)
        size = np.nanmean(np.abs(shap), axis=(0, 2))
        return {columns[i]: float(size[i]) for i in np.argsort(-size, kind="stable")}


def _check_member(members: Members, job: Job, test: pl.DataFrame, margin: Array) -> None:
    """Written code must survive being saved, take missing features, and predict the same in any company."""
    try:
        members.predict({job.name: job.output("model")}, test.clear(1))
    except FunctionError as error:
        raise FunctionError(
            "model", job.name, f"It must predict where features are NaN. {error.reason}"
        ) from None
    for rows in (np.arange(test.height)[::-2], np.arange(1)):
        again = members.predict({job.name: job.output("model")}, test[rows])[job.name]
        if not np.allclose(again, margin[rows], rtol=1e-3, atol=1e-3):
            reason = "A sample's prediction changes with the other samples, or from one call to the next."
            raise FunctionError("model", job.name, reason)


def _keys(pipeline: Pipeline) -> dict[str, str]:
    """For each member, a hash of all the source that its predictions depend on."""
    models = pipeline.module("model")
    return {
        name: hashlib.sha256(f"{pipeline.features}\0{name}\0{models.unit(name)}".encode()).hexdigest()
        for name in models.functions
    }
