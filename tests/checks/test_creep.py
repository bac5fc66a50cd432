"""Damage that stays under each night's limits, and drift among repeated samples."""

import re

import numpy as np
import polars as pl
import pytest

from doctoragents_local.checks.drift import drift
from tests.checks.extracts import V1, VALUE, where
from tests.registry import FIRST

LABEL, ROW = pl.col("label"), pl.int_range(pl.len())
SUBJECT = pl.col("subject_id").str.slice(1).cast(int)
CREEPING = {
    "cases lost": (lambda n: {"cohort": where(LABEL.cum_sum() <= 25 * n, label=0)}, "labels have changed"),
    "labels blank": (lambda n: {"cohort": where(25 * n > ROW, label=None)}, "become blank"),
    "samples lost": (lambda n: {"cohort": lambda t: t.remove(50 * n > ROW)}, "samples have gone"),
    "events lost": (lambda n: {"events": lambda t: t.remove(n > ROW % 25)}, "of their events"),
    "values blank": (lambda n: {"events": where(V1 & (70 * n > SUBJECT), value=None)}, '"v1" is gone'),
    "values rising": (lambda n: {"events": where(V1 & (ROW % 6 < 4), value=VALUE * 1.13**n)}, '"v1" '),
}


@pytest.mark.parametrize("fault", CREEPING)
def test_damage_that_creeps_in_shows_against_the_approved_extract(nights, fault):
    change, reason = CREEPING[fault]
    for night in range(1, 5):
        if problems := nights.night(FIRST + 5 * night, **change(night)):
            break
    assert night > 1 and re.search(f"Since release 1, .*{reason}", "\n".join(problems))


def test_ordinary_corrections_add_up_without_holding_a_night_back(nights):
    """In all: 12% of the labels, 6% of the subjects and 3% of the events, and a tenth of the values."""
    for night in range(1, 7):
        stays = (SUBJECT % 100 < 50) | (50 + night <= SUBJECT % 100)
        mended = where(night > SUBJECT % 50, label=1 - LABEL)
        remeasured = where(night > ROW % 61, value=VALUE + 2)
        assert not nights.night(
            FIRST + 30 * night,
            cohort=lambda table, mended=mended, stays=stays: mended(table).filter(stays),
            events=lambda table, change=remeasured, night=night: change(table).remove(night > ROW % 199),
        )


def late_cohort(subjects, visits, outcome):
    """The second half of the subjects came later."""
    subject = np.repeat(np.arange(subjects), visits)
    columns = {"subject": subject, "arrived": 1 + (subject >= subjects / 2), "outcome": outcome[subject]}
    return pl.DataFrame(columns).with_row_index("sample")


def readings_of(cohort, values):
    value = pl.Series(values[cohort["subject"]])
    return cohort.select("sample", name=pl.lit("x"), word=pl.lit(None, pl.String), value=value, usable=True)


def test_many_visits_of_a_few_subjects_are_no_drift():
    rng = np.random.default_rng(0)
    for _ in range(10):
        cohort = late_cohort(40, 200, rng.integers(2, size=40).astype(float))
        assert not drift(readings_of(cohort, rng.normal(size=40)), cohort, 1).shifts


def test_the_outcomes_classes_are_no_scale():
    """The mean rank stays where it was, though events give way to censoring and competing events."""
    cohort = late_cohort(400, 1, np.array([0.0, 1, 1, 2] * 50 + [0, 2] * 100))
    found = drift(readings_of(cohort, np.arange(400.0) % 2), cohort, 1, ("censored", "event", "competing"))
    assert (found.shifts[0].variable, found.shifts[0].higher) == ("(outcome) = event", 0.25)
