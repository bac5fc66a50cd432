"""Predictions in the schema that the meds-evaluation package scores."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import polars as pl

from doctoragents_local.data.cells import identifiers
from doctoragents_local.data.config import Config
from doctoragents_local.data.extract import read_extract
from doctoragents_local.data.tables import date_orders
from doctoragents_local.data.times import moment, read_dates
from doctoragents_local.errors import InputError
from doctoragents_local.evaluation.outcomes import Outcome


def check_meds(config: Config, output: str | Path | None) -> None:
    """Raise an `InputError` if this study's predictions cannot be written as MEDS to `output`."""
    if config.task.outcome not in ("binary", "survival"):
        raise InputError(
            f"MEDS predictions have no place for a {config.task.outcome} outcome. Leave out --format."
        )
    if config.task.time_unit:
        raise InputError("MEDS needs dates, and this study's times are numbers. Leave out --format.")
    if output and Path(output).suffix.lower() != ".parquet":
        raise InputError(f"{output}: MEDS is Parquet. Name a file that ends in .parquet.")


def meds_predictions(
    table: pl.DataFrame,
    config: Config,
    labels: pl.Series | None = None,
    settled: Sequence[Mapping[str, str]] = (),
) -> pl.DataFrame:
    """Convert the table of `Study.predict` to the MEDS schema. Its blank rows are left out."""
    subjects = identifiers(table.to_series(0), subjects=True)
    numbers = subjects.cast(pl.Int64, strict=False)
    if numbers.cast(pl.String).ne_missing(subjects).any():  # 007 must not become 7
        raise InputError(
            f'MEDS needs subjects that are whole numbers, and "{subjects.name}" has others. '
            "Leave out --format."
        )
    orders = date_orders(settled[0], config.cohort.time) if settled else {}
    times = read_dates(table.to_series(1), config.cohort.date_format, None, orders, late=False).at
    return table.select(
        subject_id=numbers,
        prediction_time=moment(pl.lit(times)),
        **({} if labels is None else {"boolean_value": labels}),
        predicted_boolean_value=pl.col("prediction") >= 0.5,
        predicted_boolean_probability=pl.col("prediction").cast(pl.Float32),
    ).drop_nulls("predicted_boolean_probability")


def true_labels(
    outcome: Outcome, config: Config, root: Path, frames: Mapping[str, pl.DataFrame] | None
) -> pl.Series | None:
    """Return the cohort's binary labels, if every row has one: the schema allows no blank."""
    if config.task.outcome != "binary" or config.cohort.outcome:
        return None
    unread: dict[str, object] = dict.fromkeys(("followup", "group", "site", "comparator", "dictionary"))
    if index := config.cohort.index:  # every row is predicted, so every row needs its label
        unread["index"] = index.model_copy(update={"until": None})
    alone = config.model_copy(update={"events": (), "cohort": config.cohort.model_copy(update=unread)})
    own = {each.path: frames[each.path] for each in alone.sources if frames and each.path in frames}
    try:
        rows = read_extract(alone, root, labelled=True, frames=own).cohort.rows
        return None if rows["label"].has_nulls() else pl.Series(outcome.target(rows)[:, 0] == 1)
    except InputError:  # new data need not have labels
        return None
