"""When each sample and each outcome reached the study, and so what every release was trained on."""

import duckdb
import polars as pl

from doctoragents_local.checks.inputs import Inputs
from doctoragents_local.data.store import query

KEY = ("subject", "time")


def outcomes(inputs: Inputs) -> pl.DataFrame:
    """Every sample, with its outcome as one number where that is known."""
    labelled = inputs.samples.cohort
    known = labelled.select("sample", outcome=inputs.outcome.target(labelled)[:, 0].astype(float))
    return inputs.cohort.select("sample", *KEY, "followup").join(known, on="sample", how="left")


def cohort_of(db: duckdb.DuckDBPyConnection, run: int) -> pl.DataFrame:
    """The samples that a run had: `outcome` as it was then, and the run in which each `arrived`."""
    cohort: pl.DataFrame = db.sql(query("arrivals_read"), params=[run]).pl()
    return cohort


def save(db: duckdb.DuckDBPyConnection, run: int, inputs: Inputs) -> None:
    """Record the samples and outcomes that are new, changed or gone in this run."""
    then, now = cohort_of(db, run).drop("arrived"), outcomes(inputs).select(*KEY, "outcome")
    changed = now.join(then, on=(*KEY, "outcome"), how="anti", nulls_equal=True).with_columns(present=True)
    gone = then.join(now, on=KEY, how="anti").with_columns(outcome=None, present=False)
    db.register("incoming", pl.concat([changed, gone]))
    db.execute(query("arrivals_add"), [run])
