"""Seeded SYNTHETIC studies, as the CSV files that a hospital would export."""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import numpy as np
import polars as pl

CONFIG = """\
[task]
background = "Synthetic patients."

[cohort]
path = "cohort.csv"
static = ["age", "sex"]

[[events]]
path = "events.csv"
code = "code"
value = "value"
"""
DAY = 86_400


@dataclass(frozen=True)
class Shape:
    subjects: int
    variables: int  # measured ones
    readings: int  # of them, a subject
    codes: int = 0  # diagnoses, most of them rare. A subject has 40

    def write(self, folder: Path, first: int, last: int) -> Path:
        """The tables of subjects `first` to `last`, of whom there are twice as many as the study has."""
        cohort, events = self._tables()
        folder.mkdir(parents=True, exist_ok=True)
        theirs = pl.col("subject_id").is_between(first, last, closed="left")
        for name, table in (("cohort", cohort), ("events", events)):
            table.filter(theirs).write_csv(folder / f"{name}.csv", datetime_format="%Y-%m-%d %H:%M:%S")
        return folder

    def _tables(self) -> tuple[pl.DataFrame, pl.DataFrame]:
        rng, count = np.random.default_rng(0), 2 * self.subjects
        level, trend = rng.normal(size=(2, count, self.variables))
        now = datetime(2020, 1, 1).toordinal() * DAY - 719_163 * DAY + rng.integers(1000 * DAY, size=count)
        who = np.repeat(np.arange(count), self.readings)
        code, years = _skewed(rng, self.variables, len(who)), rng.uniform(-2, 0, len(who))
        value = 50 + 8 * level[who, code] + 3 * trend[who, code] * years + rng.normal(size=len(who))
        parts = [_events(who, now, years, "lab_", code).with_columns(value=value.round(2))]
        if self.codes:
            who = np.repeat(np.arange(count), 40)
            code = _skewed(rng, self.codes, len(who))
            code[: self.codes] = rng.permutation(self.codes)  # so that each occurs
            parts.append(_events(who, now, rng.uniform(-2, 0, len(who)), "dx_", code))
        risk = level[:, 0] + 0.7 * trend[:, 1] - 0.5 * level[:, 2] - 1.3
        cohort = pl.DataFrame(
            {
                "subject_id": np.arange(count),
                "prediction_time": pl.from_epoch(pl.Series(now)),
                "label": (risk + rng.logistic(size=count) > 0).astype(int),
                "age": rng.integers(20, 90, count),
                "sex": rng.choice(["F", "M"], count),
            }
        )
        return cohort, pl.concat(parts, how="diagonal").sort("subject_id", maintain_order=True)


def _skewed(rng: np.random.Generator, kinds: int, size: int) -> np.ndarray:
    """A few kinds are common and most are rare, as tests and diagnoses are."""
    share = 1 / (np.arange(kinds) + kinds / 20 + 1)
    return rng.choice(kinds, size, p=share / share.sum())


def _events(who: np.ndarray, now: np.ndarray, years: np.ndarray, kind: str, code: np.ndarray) -> pl.DataFrame:
    time = pl.from_epoch(pl.Series(now[who] + (years * 365 * DAY).astype(int)))
    return pl.DataFrame({"subject_id": who, "time": time, "code": kind + pl.Series(code).cast(pl.String)})


SHAPES = {
    "tiny": Shape(150, 10, 30),
    "usual": Shape(2_000, 40, 100),
    "large": Shape(20_000, 40, 100),
    "wide": Shape(2_000, 500, 1_250),
    "sparse": Shape(2_000, 40, 100, codes=20_000),
}
