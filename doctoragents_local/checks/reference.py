"""intake.json: what a release's extract looked like, against which later extracts are checked."""

from __future__ import annotations

import hashlib
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
import polars as pl
from pydantic import BaseModel

from doctoragents_local.data.profile import Profile
from doctoragents_local.data.samples import Samples
from doctoragents_local.data.variables import judged
from doctoragents_local.evaluation.metrics import Array
from doctoragents_local.evaluation.outcomes import Outcome
from doctoragents_local.release.manifest import Manifest
from doctoragents_local.release.releases import read_file
from doctoragents_local.release.store import CHOSEN

if TYPE_CHECKING:  # they import the database, which prediction does without
    from doctoragents_local.checks.inputs import Inputs
    from doctoragents_local.release.live import LiveRelease

FILE = "intake.json"
FEWEST = 10  # samples. Less says nothing, and would describe individuals


class Spread(BaseModel):
    """How many samples have a variable, or one of its categories, and the percentiles of its values."""

    name: str
    word: str | None  # one category of the variable
    samples: int
    low: float | None  # these three are the 5th, 50th and 95th percentile over samples
    median: float | None
    high: float | None
    # Older releases lack the rest.
    usable: int | None = None  # samples
    least: float | None = None  # of all plausible readings
    most: float | None = None


class Errors(BaseModel):
    """The mean and SD of the loss and the residuals on held-out samples.

    A residual has a column for each of the margin's.
    """

    loss: float
    loss_sd: float
    residual: list[float]
    residual_sd: list[float]

    @classmethod
    def of(cls, outcome: Outcome, cohort: pl.DataFrame, margin: Array) -> Self:
        """Measure them from held-out margins."""
        loss, residual = outcome.loss(outcome.target(cohort))(margin)
        means, sds = residual.mean(axis=0).tolist(), residual.std(axis=0).tolist()
        return cls(loss=loss.mean(), loss_sd=loss.std(), residual=means, residual_sd=sds)


class ReferenceStats(BaseModel):
    """The statistics of a training extract that later extracts are compared with."""

    samples: int
    rows: list[int]  # of the cohort, and of each table of events
    followup: float | None  # the median
    variables: list[Spread]
    errors: Errors
    # Older releases lack the rest.
    events: int | None = None  # that the samples see
    baseline: int | None = None  # the approved release that the extract was checked against
    salt: str = ""
    trained: list[str] = []  # a salted hash of each training sample's subject and time

    @classmethod
    def of(
        cls, inputs: Inputs, readings: pl.DataFrame, errors: Errors, live: LiveRelease | None = None
    ) -> Self:
        """Summarise a training extract. `live` is the release that this one refits."""
        salt = hashlib.sha256(f"salt {inputs.extract.digest}".encode()).hexdigest()[:32]
        return cls(
            samples=inputs.cohort.height,
            rows=row_counts(inputs),
            followup=followup(inputs),
            variables=[each for each in spreads(readings).values() if each.samples >= FEWEST],
            errors=errors,
            events=inputs.everyone.events.height,
            baseline=baseline(live) if live else None,
            salt=salt,
            trained=sorted(_hashes(salt, inputs.samples.cohort)),
        )

    @classmethod
    def read(cls, path: Path, manifest: Manifest) -> Self:
        """Read those that a release keeps."""
        return cls.model_validate_json(read_file(path, manifest, FILE))

    def trained_on(self, cohort: pl.DataFrame) -> pl.Series:
        """Whether the release was trained on each of these samples."""
        trained = set(self.trained)
        return pl.Series([each in trained for each in _hashes(self.salt, cohort)], dtype=pl.Boolean)


def _hashes(salt: str, cohort: pl.DataFrame) -> list[str]:
    keys = (f"{salt} {time + 0.0!r} {subject}" for subject, time in cohort["subject", "time"].rows())
    return [hashlib.sha256(key.encode()).hexdigest()[:16] for key in keys]


def baseline(live: LiveRelease) -> int:
    """The last release that a person made or chose, of the live one and those that it refits."""
    if live.manifest.origin.job == "optimize" or (live.path / CHOSEN).exists():
        return live.number
    return ReferenceStats.read(live.path, live.manifest).baseline or live.number


def typical(profile: Profile, samples: Samples) -> pl.DataFrame:
    """A row for each sample and variable, with its median `value`; and one for each familiar `word`.

    Implausible values stay in the median, since that is what a change of units looks like. Codes for
    unknown do not. `least`, `most` and `latest` are of the plausible readings, which the model gets.
    A `lone_slip` is exactly one implausible reading.
    A variable is `usable` where it has a number or a familiar word, or needs neither.
    """
    variables = {each.name: each for each in profile.variables}
    worded = [name for name, each in variables.items() if each.kind == "category"]
    bare = [name for name, each in variables.items() if each.kind in ("flag", "note")]
    unbounded = {
        name: each.model_copy(update={"low": None, "high": None}) for name, each in variables.items()
    }
    found = judged(profile.readings(samples), variables)
    readings = found.with_columns(coded=~judged(found, unbounded)["plausible"]).lazy()
    value, plausible = pl.when(~pl.col("coded")).then("value"), pl.when("plausible").then("value")
    known = readings.filter(pl.col("familiar") | ~pl.col("name").is_in(worded))
    values = known.group_by("sample", "name").agg(
        value.median(),
        least=plausible.min(),
        most=plausible.max(),
        latest=plausible.last(ignore_nulls=True),
        lone_slip=(~pl.col("plausible") & ~pl.col("coded")).sum() == 1,
        usable=pl.col("familiar").any(),
    )
    values = values.with_columns(
        pl.col("usable") | pl.col("value").is_not_null() | pl.col("name").is_in(bare)
    )
    words = readings.filter("familiar").select("sample", "name", word="text").unique()
    return pl.concat([values, words], how="diagonal").collect()


def spreads(readings: pl.DataFrame) -> dict[tuple[str, str | None], Spread]:
    """Summarise the readings from `typical`, by variable and category."""
    ends = {"low": 0.05, "median": 0.5, "high": 0.95}
    found = readings.group_by("name", "word").agg(
        pl.col("usable").sum(),
        pl.col("least").min(),
        pl.col("most").max(),
        samples=pl.len(),
        **{end: pl.col("value").quantile(share) for end, share in ends.items()},
    )
    return {(row["name"], row["word"]): Spread(**row) for row in found.sort("name", "word").rows(named=True)}


def row_counts(inputs: Inputs) -> list[int]:
    """Count the rows of the cohort, and of each table of events."""
    return [table.rows.height for table in (inputs.extract.cohort, *inputs.extract.events)]


def followup(inputs: Inputs) -> float | None:
    """Return the median follow-up, if the study has any."""
    times = inputs.cohort["followup"].drop_nulls()
    return float(np.median(times.to_numpy())) if len(times) else None
