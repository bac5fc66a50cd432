"""Predictions in the form and the place that were asked for."""

from dataclasses import replace
from pathlib import Path
from typing import Literal

from doctoragents_local.data import export
from doctoragents_local.errors import InputError
from doctoragents_local.prediction import meds
from doctoragents_local.prediction.risks import PredictionInput, Predictions, predict


def deliver(
    use: PredictionInput,
    output: str | Path | None,
    format: Literal["table", "meds"],
    *,
    explain: bool,
    accept: bool,
) -> Predictions:
    if format == "meds":
        meds.check_meds(use.config, output)
        if explain:
            raise InputError(
                "The MEDS schema has no place for explanations. Leave out --explain or --format."
            )
    if output:
        export.check_target(Path(output), use.files())
    if explain:
        from doctoragents_local.prediction.reasons import explained

        predictions = predict(use, accept=accept, explain=explained)
    else:
        predictions = predict(use, accept=accept, explain=None)
    if format == "meds":
        labels = meds.true_labels(use.release.model.recipe.outcome, use.config, use.root, use.frames)
        table = meds.meds_predictions(predictions.table, use.config, labels, use.release.manifest.settled)
        warnings = predictions.warnings
        if blank := predictions.table.height - table.height:
            warnings = [*warnings, f"The MEDS schema allows no blank, so {blank:,} rows were left out."]
        predictions = replace(predictions, table=table, warnings=warnings)
    if output:
        export.write_table(predictions.table, Path(output))
    return predictions
