"""Predictions for new data, from a release alone."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from doctoragents_local.checks.admission import TrainingReference, admit
from doctoragents_local.data.config import Config
from doctoragents_local.data.export import table_files
from doctoragents_local.data.extract import Extract, read_extract
from doctoragents_local.data.samples import UNREAD, Samples, build_samples
from doctoragents_local.data.visibility import SAME_DAY_EVENTS
from doctoragents_local.pipeline.runner import Runner
from doctoragents_local.release.releases import Release
from doctoragents_local.trajectory.extracted import with_extracted


@dataclass(frozen=True)
class Predictions:
    """A release's prediction for each cohort row, and warnings about the data."""

    release: int
    table: pl.DataFrame
    warnings: list[str]


@dataclass(frozen=True)
class PredictionInput:
    """A release, and the data to which it is applied."""

    folder: Path
    release: Release
    config: Config
    root: Path
    frames: Mapping[str, pl.DataFrame] | None
    runner: Runner

    def read(self, *, labelled: bool) -> tuple[Extract, Samples]:
        """Read the tables, and build their samples with any events that the release extracts."""
        named = bool(self.config.trajectory.extracted)
        settled = self.release.manifest.settled
        extract = read_extract(
            self.config, self.root, labelled=labelled, frames=self.frames, named=named, settled=settled
        )
        return extract, with_extracted(self.folder, extract, build_samples(extract, elsewhere=True))

    def files(self) -> list[Path]:
        """Return the files that the tables are read from."""
        return table_files(self.folder, self.config, self.root)

    def warnings(self, samples: Samples) -> list[str]:
        """Say how these samples differ from those that the release was trained on."""
        warnings = self.release.model.recipe.profile.surprises(samples)
        count = samples.cohort.height
        if self.config.events and (lacking := count - samples.events["sample"].n_unique()):
            warnings.append(f"{lacking:,} of {count:,} samples have no event before their prediction time.")
        if hidden := samples.tallies.get(SAME_DAY_EVENTS):
            warnings.append(
                f"{hidden:,} events have only a date, that of their prediction. They may have come after it, "
                "and are hidden."
            )
        if model := self.config.trajectory.extracted:
            warnings.append(f"This release needs an LLM: {model} reads each record for it.")
        if unread := samples.tallies.get(UNREAD):
            warnings.append(f"{unread:,} of {count:,} samples lack extracted events: the LLM failed on them.")
        return warnings


def predict(
    given: PredictionInput,
    *,
    accept: bool,
    explain: Callable[[PredictionInput, Samples], tuple[pl.DataFrame, pl.DataFrame]] | None,
) -> Predictions:
    """Predict every cohort row. A broken extract raises `HeldBack`, unless told to `accept` it."""
    extract, samples = given.read(labelled=False)
    admitted, model = (
        admit(TrainingReference.of(given.release), extract, samples, accept=accept),
        given.release.model,
    )
    if explain:
        predictions, reasons = explain(given, samples)
    else:
        predictions = model.recipe.outcome.predictions(model.margin(given.runner, samples))
        reasons = pl.DataFrame()
    table = pl.DataFrame([*predictions, admitted.notes, *reasons])
    table = table.with_columns(pl.when(~admitted.blank).then(pl.exclude("note")).name.keep())
    table = samples.given.hstack(table[samples.cohort["row"].arg_sort()])
    return Predictions(given.release.number, table, admitted.warnings + given.warnings(samples))
