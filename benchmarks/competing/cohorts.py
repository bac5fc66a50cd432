"""The benchmark's cohorts: two synthetic ones with known risks, and two from R's survival package."""

import io
import subprocess
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl
from sklearn.model_selection import StratifiedKFold

from doctoragents_local.evaluation.metrics import Array

YEAR = 365.25
FOLDS = 5  # of a real cohort
TRAINED, TESTED = 2000, 10_000  # subjects of a synthetic cohort, which has one split


class Cohort(NamedTuple):
    features: pl.DataFrame  # a row a subject; every method gets these columns
    event: Array  # 0 censored, 1 the outcome, 2 the competing event
    time: Array  # days
    horizon: float
    fold: Array  # in which each subject is tested; -1 for none
    truth: Array | None = None  # the true cumulative incidence by the horizon


def linear(x: Array) -> tuple[Array, Array]:
    """Each cause's log hazard ratio. A Cox model of each is then the true model."""
    return x[:, :4] @ [0.7, -0.5, 0.3, 0.2], x[:, [0, 4, 5]] @ [0.5, 0.6, -0.3]


def nonlinear(x: Array) -> tuple[Array, Array]:
    """A U shape, a step and an interaction for the outcome, and two bends for the competing event."""
    outcome = 0.8 * (np.abs(x[:, 0]) - 0.8) + 0.9 * (x[:, 1] > 0.5) + 0.6 * x[:, 2] * x[:, 3] + 0.3 * x[:, 4]
    return outcome - 0.3, 0.8 * np.maximum(x[:, 0], 0) + 0.7 * np.sin(2 * x[:, 5]) - 0.3


def synthetic(design: Callable[[Array], tuple[Array, Array]]) -> Cohort:
    """Ten correlated normal variables, Weibull hazards of one shape, and censoring at random."""
    rng, shape, horizon, size = np.random.default_rng(0), 1.3, 5 * YEAR, TRAINED + TESTED
    x = np.sqrt(0.8) * rng.normal(size=(size, 10)) + np.sqrt(0.2) * rng.normal(size=(size, 1))
    x = x.round(1)  # SurvivalBoost bins its inputs again for each tree, which is slow beyond 255 values
    hazards = np.exp(design(x)) * [[0.3], [0.4]]  # cumulative, at the horizon
    times = horizon * (rng.exponential(size=hazards.shape) / hazards) ** (1 / shape)
    times = np.vstack([rng.uniform(0, 3 * horizon, size), times])
    either = hazards.sum(axis=0)
    truth = hazards[0] / either * (1 - np.exp(-either))
    features = pl.DataFrame(x, [f"x{i}" for i in range(10)])
    fold = np.repeat([-1, 0], [TRAINED, TESTED])
    return Cohort(features, times.argmin(axis=0), times.min(axis=0), horizon, fold, truth)


def pbcseq() -> Cohort:
    """Death within 5 years of a landmark at 2 years, with transplant competing. Values are the latest."""
    landmark = 730
    visits = _exported("pbcseq").filter(pl.col("day") <= landmark, pl.col("futime") > landmark).sort("day")
    last = visits.group_by("id").agg(pl.exclude("day").drop_nulls().last()).sort("id")
    event = last["status"].replace({1: 2, 2: 1}).to_numpy()
    features = last.drop("id", "futime", "status")
    return Cohort(features, event, last["futime"].to_numpy() - float(landmark), 5 * YEAR, _folds(event))


def mgus2() -> Cohort:
    """Progression to a plasma cell malignancy within 10 years, with death competing."""
    table = _exported("mgus2")
    progressed = table["pstat"].to_numpy() == 1
    event = np.where(progressed, 1, 2 * table["death"].to_numpy())
    months = np.where(progressed, table["ptime"], table["futime"])
    features = table["age", "sex", "hgb", "creat", "mspike"]
    return Cohort(features, event, months * YEAR / 12, 10 * YEAR, _folds(event))


def _folds(event: Array) -> Array:
    fold = np.zeros(len(event), int)
    for number, (_, test) in enumerate(
        StratifiedKFold(FOLDS, shuffle=True, random_state=0).split(fold, event)
    ):
        fold[test] = number
    return fold


def _exported(name: str) -> pl.DataFrame:
    script = f"write.csv(survival::{name}, row.names = FALSE, na = '')"
    text = subprocess.run(["Rscript", "-e", script], capture_output=True, check=True).stdout
    return pl.read_csv(io.BytesIO(text), infer_schema_length=None)


COHORTS: dict[str, Callable[[], Cohort]] = {
    "linear": partial(synthetic, linear),
    "nonlinear": partial(synthetic, nonlinear),
    "pbcseq": pbcseq,
    "mgus2": mgus2,
}
