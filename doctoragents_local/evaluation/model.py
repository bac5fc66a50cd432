"""A fitted pipeline. Its members are opaque bytes that only the sandbox opens."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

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
class Recipe:
    """All that a search chose, from which a model can be fitted on any samples."""

    outcome: Outcome
    profile: Profile
    pipeline: Pipeline
    ensemble: Ensemble
    # At most one. `replace` does not copy it, so it cannot outlive a change to the recipe.
    _known: list[tuple[Samples, pl.DataFrame]] = field(
        default_factory=list, init=False, compare=False, repr=False
    )

    def table(self, runner: Runner, samples: Samples, columns: Sequence[str] | None = None) -> pl.DataFrame:
        """As `Features.table`. No sample's features depend on another's, so known ones are not computed."""
        # Numbers name the same samples only within one extract.
        if not self._known or self._known[0][0].given is not samples.given:
            return Features(runner, *self.profile.prepare(samples)).table(self.pipeline, columns)
        [(known, table)] = self._known
        held, wanted = known.cohort["sample"], samples.cohort["sample"]
        if len(rest := wanted.filter(~wanted.is_in(held.implode()))):
            more = replace(self).table(runner, samples.take(rest))
            held, table = pl.concat([held, rest]), pl.concat([table, more], how="diagonal")
        table = table[wanted.replace_strict(held, pl.int_range(len(held), eager=True))]
        return table if columns is None else aligned(table, columns, len(wanted))

    def knowing(self, samples: Samples, table: pl.DataFrame) -> Self:
        twin = replace(self)
        twin._known.append((samples, table))
        return twin


@dataclass(frozen=True)
class Model:
    recipe: Recipe
    columns: tuple[str, ...]
    members: dict[str, bytes]
    shift: float  # from the cohort's prevalence to the population's

    @classmethod
    def fit(cls, runner: Runner, recipe: Recipe, samples: Samples) -> "Model":
        return cls.begin(runner, recipe, samples)()

    @classmethod
    def begin(cls, runner: Runner, recipe: Recipe, samples: Samples) -> Callable[[], "Model"]:
        """Sets the sandbox fitting. The function that it returns waits for the model."""
        table = recipe.table(runner, samples)
        target, names = recipe.outcome.target(samples.cohort), list(recipe.ensemble.weights)
        jobs = Members(runner, recipe.outcome, recipe.pipeline).fit(names, table, target, keep=names)

        def fitted() -> Model:
            with cancelling(jobs):
                members = {job.name: job.output("model") for job in jobs}
            return cls(recipe, tuple(table.columns), members, recipe.outcome.shift(target))

        return fitted

    def table(self, runner: Runner, samples: Samples) -> pl.DataFrame:
        """The columns that it was fitted on."""
        return self.recipe.table(runner, samples, self.columns)

    def margin(self, runner: Runner, samples: Samples) -> Array:
        """In the order of `samples.cohort`."""
        recipe, table = self.recipe, self.table(runner, samples)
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
        inputs = {"train.npy": as_npy(train.to_numpy()), "target.npy": as_npy(target)}
        if test is not None:
            inputs["test.npy"] = as_npy(test.to_numpy())
        return self._submit("fit", names, inputs, columns=train.columns, **args)

    def predict(self, fitted: dict[str, bytes], test: pl.DataFrame) -> dict[str, Array]:
        with cancelling(jobs := self.apply("predict", fitted, test)):
            return {job.name: read_margin(job, self.outcome, test.height) for job in jobs}

    def apply(self, task: str, fitted: dict[str, bytes], test: pl.DataFrame, **args: Any) -> list[Job]:
        inputs = {f"{name}.fitted": model for name, model in fitted.items()}
        inputs["test.npy"] = as_npy(test.to_numpy())
        return self._submit(task, fitted, inputs, columns=test.columns, **args)

    def _submit(self, task: str, names: Iterable[str], inputs: dict[str, bytes], **args: Any) -> list[Job]:
        args["outcome"] = self.outcome.model_dump_json()
        return self.runner.submit(f"evaluation.worker:{task}", self.pipeline, "model", names, inputs, **args)


def read_margin(job: Job, outcome: Outcome, rows: int, key: str = "margin") -> Array:
    margin = _read_numbers(job, key, (rows, outcome.width))
    if not np.isfinite(margin).all():
        raise FunctionError("model", job.name, "Some of its predictions are not finite numbers.")
    return margin


def read_shap(job: Job, outcome: Outcome, rows: int, columns: int) -> Array:
    return _read_numbers(job, "shap", (rows * columns, outcome.width)).reshape(rows, columns, -1)


def _read_numbers(job: Job, key: str, shape: tuple[int, int]) -> Array:
    content = job.output(key)
    if len(content) != 8 * shape[0] * shape[1]:
        raise FunctionError("model", job.name, f"It must give {shape[1]} number(s) for each sample.")
    return np.frombuffer(content).reshape(shape)
