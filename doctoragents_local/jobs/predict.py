"""`dal predict`: predictions in the form and the place that were asked for."""

from dataclasses import replace
from pathlib import Path
from typing import Literal

from doctoragents_local.data import export
from doctoragents_local.errors import InputError
from doctoragents_local.prediction import meds
from doctoragents_local.prediction.risks import PredictionInput, Predictions, predict


def deliver(
    source: PredictionInput,
    output: str | Path | None,
    format: Literal["table", "meds"],
    *,
    explain: bool,
    accept: bool,
) -> Predictions:
    """Predict, put the table in the `format`, and write it to any `output`."""
    if format == "meds":
        meds.check_meds(source.config, output)
        if explain:
            raise InputError(
                "The MEDS schema has no place for explanations. Leave out --explain or --format."
            )
    if output:
        export.check_target(Path(output), source.files())
    if explain:
        from doctoragents_local.prediction.reasons import explained

        predictions = predict(source, accept=accept, explain=explained)
    else:
        predictions = predict(source, accept=accept, explain=None)
    if format == "meds":
        labels = meds.true_labels(
            source.release.model.recipe.outcome, source.config, source.root, source.frames
        )
        table = meds.meds_predictions(
            predictions.table, source.config, labels, source.release.manifest.settled
        )
        warnings = predictions.warnings
        if blank := predictions.table.height - table.height:
            warnings = [*warnings, f"The MEDS schema allows no blank, so {blank:,} rows were left out."]
        predictions = replace(predictions, table=table, warnings=warnings)
    if output:
        export.write_table(predictions.table, Path(output))
    return predictions
