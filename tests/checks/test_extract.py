"""One night's extract against that of the night before."""

import polars as pl
import pytest

from doctoragents_local import InputError
from tests.checks.extracts import BROKEN, Nights, margins
from tests.support import edit_file, write_study

UNREADABLE = ("only a header", "a column gone")


def reasons(check):
    arrived = check.inputs.samples.take(check.arrived)
    return " ".join(check.problems() or check.surprises(arrived.cohort, margins(arrived)))


@pytest.mark.parametrize("subjects", [660, 900])
def test_a_sound_extract_has_no_problem(nights, subjects):
    assert not reasons(nights.check(subjects))


@pytest.mark.parametrize("fault", [fault for fault in BROKEN if fault not in UNREADABLE])
def test_a_broken_extract_is_told_by_its_sign(nights, fault):
    change, reason = BROKEN[fault]
    assert reason in reasons(nights.check(900 if fault == "new labels flipped" else 660, **change))


@pytest.mark.parametrize("fault", UNREADABLE)
def test_an_extract_without_rows_or_a_column_is_not_read(nights, fault):
    with pytest.raises(InputError):
        nights.check(660, **BROKEN[fault][0])


@pytest.mark.parametrize(
    ("task", "cohort"),
    [
        ('outcome = "survival"\nhorizon = "120h"', 'label = "event"\nfollowup = "followup"'),
        ('outcome = "regression"', 'label = "amount"'),
        ('outcome = "multiclass"', 'label = "grade"'),
    ],
)
def test_changed_labels_show_in_each_kind_of_outcome(source, tmp_path, task, cohort):
    edit_file(write_study(tmp_path, subjects=1, task=task) / "dal.toml", "[cohort]", f"[cohort]\n{cohort}")
    nights, changes = Nights(tmp_path, source), [pl.col("event", "amount", "grade").reverse()]
    if "survival" in task:
        changes.append(pl.lit(1).alias("event"))
    assert not nights.check(640).problems()
    for change in changes:
        found = nights.check(600, cohort=lambda table, change=change: table.with_columns(change)).problems()
        assert "labels_changed" in [each.code for each in found]
