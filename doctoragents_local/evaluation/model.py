"""A fitted pipeline. Its members are opaque bytes that only the sandbox opens."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from doctoragents_local.data.profile import Profile
from doctoragents_local.data.samples import Samples
from doctoragents_local.evaluation.ensemble import Ensemble
from doctoragents_local.evaluation.metrics import Array
from doctoragents_local.evaluation.outcomes import Outcome
from doctoragents_local.pipeline.features import Features, aligned
from doctoragents_local.pipeline.pipeline import Pipeline
from doctoragents_local.pipeline.runner import FunctionError, Job, Runner, cancelling
from doctoragents_local.pipeline.wire import as_npy

PREDICT_ROWS = 20_000


@dataclass(frozen=True)
class FeatureTable:
    """One recipe's features for some samples of one extract. Pass it on, and they are computed only once."""

    samples: pl.Series  # the number of each row's sample
    values: pl.DataFrame

    def rows(self, samples: Samples) -> pl.DataFrame:
        """Return the features of these samples, in the order of their cohort."""
        if samples.cohort["sample"].equals(self.samples):
            return self.values
        places = pl.int_range(len(self.samples), eager=True)
        return self.values[samples.cohort["sample"].replace_strict(self.samples, places)]


@dataclass(frozen=True)
class Recipe:
    """All that a search chose, from which a model can be fitted on any samples."""

    outcome: Outcome
    profile: Profile
    pipeline: Pipeline
    ensemble: Ensemble

    def table(self, runner: Runner, samples: Samples, known: FeatureTable | None = None) -> FeatureTable:
        """Return a table that covers these samples. Only those that `known` lacks are computed."""
        wanted = samples.cohort["sample"]
        if known is None:
            return FeatureTable(wanted, Features(runner, *self.profile.prepare(samples)).table(self.pipeline))
        rest = wanted.filter(~wanted.is_in(known.samples.implode()))
        if rest.is_empty():
            return known
        more = self.table(runner, samples.take(rest))  # no sample's features depend on another's
        return FeatureTable(
            pl.concat([known.samples, more.samples]), pl.concat([known.values, more.values], how="diagonal")
        )


@dataclass(frozen=True)
class Model:
    """A fitted ensemble. Wherever a method takes `known`, those features are not computed again."""

    recipe: Recipe
    columns: tuple[str, ...]
    members: dict[str, bytes]
    shift: float  # from the cohort's prevalence to the population's

    @classmethod
    def fit(
        cls, runner: Runner, recipe: Recipe, samples: Samples, known: FeatureTable | None = None
    ) -> "Model":
        """Fit the recipe's members on these samples."""
        return cls.begin(runner, recipe, samples, known)()

    @classmethod
    def begin(
        cls, runner: Runner, recipe: Recipe, samples: Samples, known: FeatureTable | None = None
    ) -> Callable[[], "Model"]:
        """Start fitting in the sandbox, and return a function that waits for the model."""
        table = recipe.table(runner, samples, known).rows(samples)
        target, names = recipe.outcome.target(samples.cohort), list(recipe.ensemble.weights)
        jobs = Members(runner, recipe.outcome, recipe.pipeline).fit(names, table, target, keep=names)

        def fitted() -> Model:
            with cancelling(jobs):
                members = {job.name: job.output("model") for job in jobs}
            return cls(recipe, tuple(table.columns), members, recipe.outcome.shift(target))

        return fitted

    def table(self, runner: Runner, samples: Samples, known: FeatureTable | None = None) -> pl.DataFrame:
        """Return these samples' features, in the columns that the model was fitted on."""
        found = self.recipe.table(runner, samples, known).rows(samples)
        return aligned(found, self.columns, samples.cohort.height)

    def margin(self, runner: Runner, samples: Samples, known: FeatureTable | None = None) -> Array:
        """Predict these samples' margins (log-odds, for a risk), in the order of their cohort."""
        recipe, table = self.recipe, self.table(runner, samples, known)
        members = Members(runner, recipe.outcome, recipe.pipeline)
        parts = [members.predict(self.members, rows) for rows in table.iter_slices(PREDICT_ROWS)]
        return np.concatenate([recipe.ensemble.margin(margins) for margins in parts]) + self.shift


@dataclass(frozen=True)
class Members:
    """A pipeline's model functions, fitted and applied in the sandbox."""

    runner: Runner
    outcome: Outcome
    pipeline: Pipeline

    def fit(
        self,
        names: Iterable[str],
        train: pl.DataFrame,
        target: Array,
        test: pl.DataFrame | None = None,
        **args: Any,
    ) -> list[Job]:
        """Start fitting these members. With `test`, each job also predicts those rows."""
        inputs = {"train.npy": as_npy(train.to_numpy()), "target.npy": as_npy(target)}
        if test is not None:
            inputs["test.npy"] = as_npy(test.to_numpy())
        return self._submit("fit", names, inputs, columns=train.columns, **args)

    def predict(self, fitted: dict[str, bytes], test: pl.DataFrame) -> dict[str, Array]:
        """Return each fitted member's margins for these rows."""
        with cancelling(jobs := self.apply("predict", fitted, test)):
            return {job.name: read_margin(job, self.outcome, test.height) for job in jobs}

    def apply(self, task: str, fitted: dict[str, bytes], test: pl.DataFrame, **args: Any) -> list[Job]:
        """Start a task of `evaluation.worker`, such as `explain`, for each fitted member."""
        inputs = {f"{name}.fitted": model for name, model in fitted.items()}
        inputs["test.npy"] = as_npy(test.to_numpy())
        return self._submit(task, fitted, inputs, columns=test.columns, **args)

    def _submit(self, task: str, names: Iterable[str], inputs: dict[str, bytes], **args: Any) -> list[Job]:
        args["outcome"] = self.outcome.model_dump_json()
        return self.runner.submit(f"evaluation.worker:{task}", self.pipeline, "model", names, inputs, **args)


def read_margin(job: Job, outcome: Outcome, rows: int, key: str = "margin") -> Array:
    """Wait for a job's margins, and check their shape and that they are finite."""
    margin = _read_numbers(job, key, (rows, outcome.width))
    if not np.isfinite(margin).all():
        raise FunctionError("model", job.name, "Some of its predictions are not finite numbers.")
    return margin


def read_shap(job: Job, outcome: Outcome, rows: int, columns: int) -> Array:
    """Wait for a job's SHAP values, by row, feature and margin column."""
    return _read_numbers(job, "shap", (rows * columns, outcome.width)).reshape(rows, columns, -1)


def _read_numbers(job: Job, key: str, shape: tuple[int, int]) -> Array:
    content = job.output(key)
    if len(content) != 8 * shape[0] * shape[1]:
        raise FunctionError("model", job.name, f"It must give {shape[1]} number(s) for each sample.")
    return np.frombuffer(content).reshape(shape)
