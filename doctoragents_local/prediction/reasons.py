"""Predictions with each patient's main reasons."""

import numpy as np
import polars as pl

from doctoragents_local.data.samples import Samples
from doctoragents_local.evaluation.explanation import explain
from doctoragents_local.evaluation.model import Model
from doctoragents_local.pipeline.features import column_parts
from doctoragents_local.pipeline.runner import Runner
from doctoragents_local.prediction.risks import PredictionInput

REASONS = 5
CELLS = 2_000_000  # SHAP values at a time


def explained(given: PredictionInput, samples: Samples) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the predictions and their reasons, in the order of `samples.cohort`."""
    model = given.release.model
    table = model.table(given.runner, samples)
    rows = max(CELLS // (table.width * model.recipe.outcome.width), 1)
    parts = (_reasons(given.runner, model, part) for part in table.iter_slices(rows))
    predictions, reasons = zip(*parts, strict=True)
    return pl.concat(predictions), pl.concat(reasons)


def _reasons(runner: Runner, model: Model, table: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """`baseline` and the `contribution_*` columns sum to the prediction, on the `scale`."""
    found, outcome = explain(runner, model, table), model.recipe.outcome
    rows, likeliest = np.arange(table.height), found.margin.argmax(axis=1)
    values, features = found.values[rows, :, likeliest], table.to_numpy()
    labels = [column_parts(column)[1] for column in table.columns]
    names = pl.Series(
        [
            f"{label} ({column_parts(column)[0]})" if repeated else label
            for column, label, repeated in zip(
                table.columns, labels, pl.Series(labels).is_duplicated(), strict=True
            )
        ]
    )
    order = np.argsort(-np.abs(values), axis=1, kind="stable")
    columns = {
        "scale": pl.Series([outcome.scale] * table.height),
        "baseline": pl.Series(found.base[likeliest]),
    }
    for place, feature in enumerate(order[:, :REASONS].T, 1):
        columns[f"reason_{place}"] = names.gather(feature)
        columns[f"value_{place}"] = pl.Series(features[rows, feature], nan_to_null=True)
        columns[f"contribution_{place}"] = pl.Series(values[rows, feature])
    columns["contribution_rest"] = pl.Series(
        np.take_along_axis(values, order[:, REASONS:], axis=1).sum(axis=1)
    )
    return outcome.predictions(found.margin), pl.DataFrame(columns)
