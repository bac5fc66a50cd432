"""How the samples that came after the pipeline was validated differ from those before."""

from collections.abc import Sequence

import polars as pl
from pydantic import BaseModel

from doctoragents_local.checks.reference import FEWEST

SHOWN = 20
SURE = 4.0  # standard errors: hundreds of variables are looked at every night
OUTCOME = "(outcome)"


class Shift(BaseModel):
    variable: str
    coverage_before: float
    coverage_since: float
    higher: float | None  # the chance that a later sample's value exceeds an earlier one's: 0.5 is no shift


class Drift(BaseModel):
    """The variables whose values or coverage have shifted."""

    samples: int  # that came later
    shifts: list[Shift]  # only those beyond chance, the surest first


def drift(readings: pl.DataFrame, cohort: pl.DataFrame, validated: int, classes: Sequence[str] = ()) -> Drift:
    """Compare later samples with earlier ones, by the Mann-Whitney test and a test of two proportions.

    `validated` is the run that first released the pipeline or its forerunner. Where the outcome is one of
    several `classes`, each is compared on its own.
    """
    cohort = cohort.with_columns(late=pl.col("arrived").is_null() | (pl.col("arrived") > validated))
    samples = int(cohort["late"].sum())
    # A subject's samples are not independent, so one stands for them. Their numbers are in random order.
    cohort = cohort.filter(pl.col("sample") == pl.col("sample").min().over("subject", "late"))
    since = int(cohort["late"].sum())
    before = cohort.height - since
    if min(since, before) < FEWEST:
        return Drift(samples=samples, shifts=[])
    name = pl.concat_str("name", "word", separator=" = ", ignore_nulls=True)
    outcome, known = pl.col("outcome"), cohort.drop_nulls("outcome")
    outcomes = {f"{OUTCOME} = {each}": outcome == at for at, each in enumerate(classes)} or {OUTCOME: outcome}
    labels = (
        known.select("sample", variable=pl.lit(key), value=each.cast(float)) for key, each in outcomes.items()
    )
    usable = readings.filter(pl.col("usable") | pl.col("word").is_not_null())
    rows = pl.concat([usable.select("sample", variable=name, value="value"), *labels])
    late, value = pl.col("late"), pl.col("value")
    n, m, share = pl.col("n"), pl.col("m"), pl.col("samples") / cohort.height
    found = (
        rows.join(cohort.select("sample", "late"), on="sample")
        .group_by("variable")
        .agg(
            samples=pl.len(),
            coverage_before=(~late).sum() / before,
            coverage_since=late.sum() / since,
            n=value.filter(late).count().cast(float),
            m=value.filter(~late).count().cast(float),
            ranks=value.rank().filter(late).sum(),
            spread=value.rank().std(),
        )
        .with_columns(
            higher=pl.when(pl.min_horizontal(n, m) >= FEWEST).then((pl.col("ranks") / n - (n + 1) / 2) / m)
        )
    )
    # The Mann-Whitney test for values, and that of two shares for coverage.
    moved, covered = (
        (pl.col("higher") - 0.5).abs(),
        (pl.col("coverage_since") - pl.col("coverage_before")).abs(),
    )
    # Late outcomes are often still to come, so how many are known is no drift.
    comparable = (covered >= 0.1) & ~pl.col("variable").is_in(list(outcomes)) & (share * since >= 5)
    surety = pl.max_horizontal(
        pl.when(moved >= 0.02).then(moved * (n * m * (n + m)).sqrt() / pl.col("spread")),
        pl.when(comparable).then(covered / (share * (1 - share) * (1 / since + 1 / before)).sqrt()),
    )
    found = found.filter(surety > SURE).sort(surety, "variable", descending=True).head(SHOWN)
    return Drift(samples=samples, shifts=[Shift(**row) for row in found.rows(named=True)])
