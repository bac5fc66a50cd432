"""The reported figure is not flattered. All data here is synthetic."""

import shutil

import numpy as np
import polars as pl
import pytest

from doctoragents_local import InputError, Study
from doctoragents_local.checks.inputs import read_inputs
from doctoragents_local.data.config import load_config
from doctoragents_local.data.store import Store
from doctoragents_local.evaluation.estimate import Interval
from doctoragents_local.release.manifest import Comparison
from doctoragents_local.search.compare import objections
from tests.risks.simulation import run
from tests.support import ONE_MODEL, edit_file, edit_table, write_study

START = ("optimize", "--backend", "none", "--steps", 0)
SUBJECT = pl.col("subject_id")


def inputs(folder):
    return read_inputs(folder, load_config(folder), Store(folder))


def twinned(folder, change=lambda rows: rows):
    for name in ("cohort.csv", "events.csv"):
        edit_table(
            folder / name,
            lambda rows: pl.concat([rows, change(rows).with_columns(subject_id="twin" + SUBJECT)]),
        )


def dated(rows):
    clock = "time" if "time" in rows else "prediction_time"
    days = SUBJECT.str.slice(-4).cast(int) + 90 * SUBJECT.str.starts_with("twin")
    return rows.with_columns(
        (pl.datetime(2015, 1, 1) + pl.duration(days=days, minutes=(pl.col(clock) * 60).cast(int))).alias(
            clock
        )
    )


@pytest.mark.parametrize("twin", ["the same", "a few rows short", "on other dates", "without events"])
def test_a_patient_under_two_ids_stays_on_one_side(study, twin):
    if twin == "without events":
        numbers = {f"x{at}": np.random.default_rng(at).integers(1000, size=400) for at in range(5)}
        edit_table(study / "cohort.csv", lambda rows: rows.with_columns(**numbers))
        edit_file(study / "dal.toml", '"sex"]', f'"sex", {str(list(numbers))[1:]}')
        edit_file(study / "dal.toml", '[[events]]\npath = "events.csv"\ncode = "code"\nvalue = "value"', "")
    assert inputs(study).cohort["group"].n_unique() == 400
    short = twin == "a few rows short"
    twinned(
        study, lambda rows: rows.filter(pl.int_range(pl.len()) % 12 > 0) if short and "time" in rows else rows
    )
    if twin == "on other dates":
        edit_file(study / "dal.toml", 'time_unit = "hours"', "")
        for name in ("cohort.csv", "events.csv"):
            edit_table(study / name, dated)
    found = inputs(study)
    sides = found.cohort.select(
        patient=pl.col("subject").str.slice(-4), held=pl.col("sample").is_in(found.split.holdout.implode())
    )
    assert sides.n_unique() == found.cohort["group"].n_unique() == 400


def test_twins_give_chance_on_noise(tmp_path):
    twinned(write_study(tmp_path, shuffled=True, more='[model]\nlearners = ["forest"]\n'))
    estimate = run(tmp_path, *START, "--json")["estimate"]
    assert estimate["low"] < 0.5 < estimate["high"]


@pytest.mark.parametrize("entered", [1, 2])
def test_twins_in_a_small_flat_table_are_found_and_none_are_made_up(tmp_path, entered):
    rng, count = np.random.default_rng(0), 400
    spreads = {"age": 12, "bmi": 40, "sbp": 18, "sex": 0.4}
    rows = pl.DataFrame({name: rng.normal(100.5, spread, count).round() for name, spread in spreads.items()})
    rows = rows.with_columns(
        prediction_time=rng.integers(2000, size=count), label=rng.integers(2, size=count)
    )
    pl.concat([rows] * entered).with_row_index("subject_id").write_csv(tmp_path / "cohort.csv")
    (tmp_path / "dal.toml").write_text(
        f'[task]\ntime_unit = "days"\n[cohort]\npath = "cohort.csv"\nstatic = {list(spreads)}'
    )
    assert inputs(tmp_path).cohort["group"].n_unique() == count


def test_patients_who_are_alike_by_chance_are_no_twins(tmp_path):
    write_study(tmp_path, subjects=5000)
    graded = {"time": pl.int_range(pl.len()) % 2, "value": (pl.col("value") > 55).cast(int)}
    edit_table(tmp_path / "events.csv", lambda rows: rows.with_columns(**graded))
    assert inputs(tmp_path).cohort["group"].n_unique() == 5000


CODES = {
    "a few codes for each class": lambda y, rng: np.where(
        y, rng.choice([20, 40, 41, 42], len(y)), rng.choice([*range(1, 10), 21, 30, 43, 50, 51, 61], len(y))
    ),
    "many interleaved codes": lambda y, rng: 2 * rng.integers(40, size=len(y)) + y,
    "many words": lambda y, rng: np.char.add("W", (2 * rng.integers(40, size=len(y)) + y).astype(str)),
    "ranges of codes": lambda y, rng: (
        2000 * rng.integers(3, size=len(y)) + 1000 * y + rng.integers(999, size=len(y))
    ),
    "one code among many": lambda y, rng: np.where(
        y & (rng.random(len(y)) < 0.4), 20, rng.choice([*range(1, 20), *range(21, 40)], len(y))
    ),
}


@pytest.mark.parametrize("place", ["static", "event"])
@pytest.mark.parametrize("codes", CODES)
def test_a_code_that_gives_the_label_away_is_a_leak(study, codes, place):
    cohort, rng = pl.read_csv(study / "cohort.csv"), np.random.default_rng(0)
    values = CODES[codes](cohort["label"].to_numpy(), rng)
    rows = cohort.select(
        "subject_id", time=40, to=pl.Series(values), noise=pl.Series(rng.permutation(values))
    )
    if place == "static":
        cohort.hstack(rows["to", "noise"]).write_csv(study / "cohort.csv")
        edit_file(study / "dal.toml", '"sex"]', '"sex", "to", "noise"]')
    else:
        rows.write_csv(study / "more.csv")
        edit_file(
            study / "dal.toml",
            "[cohort]",
            '[[events]]\npath = "more.csv"\ncolumns = ["to", "noise"]\n[cohort]',
        )
    assert [(leak.variable, leak.likely) for leak in Study.open(study).check().leaks] == [("to", True)]


@pytest.mark.parametrize(
    ("top", "code", "kept"),
    [(70, -1, False), (3, -1, False), (70, 999, False), (24, 99, False), (70, -9, False), (70, 0, True)],
)
def test_a_comparators_code_for_not_scored_is_no_score(study, top, code, kept):
    scores = np.where(np.arange(400) < 60, code, np.arange(400) % (top + 1))
    edit_table(study / "cohort.csv", lambda rows: rows.with_columns(score=scores))
    edit_file(study / "dal.toml", "[cohort]", '[cohort]\ncomparator = "score"')
    assert inputs(study).cohort["comparator"].null_count() == (0 if kept else 60)


def test_a_model_at_chance_says_so_first_and_waits_for_a_person(study):
    # Risk runs the other way in the holdout, so the estimate is below chance whatever the luck.
    found = inputs(study)
    held = found.cohort.filter(pl.col("sample").is_in(found.split.holdout.implode()))["subject"]
    mirrored = pl.when(SUBJECT.is_in(held.implode())).then(100 - pl.col("value")).otherwise("value")
    edit_table(study / "events.csv", lambda rows: rows.with_columns(value=mirrored))
    lines = [line for line in run(study, *START).splitlines() if " | " not in line]
    assert lines[0].startswith("This model is no better than chance")
    assert lines[1].startswith("Release 1 is staged")
    with Study.open(study) as opened:
        with pytest.raises(InputError, match="dal releases use 1"):
            opened.predict()
        opened.use(1)
        edit_table(study / "cohort.csv", lambda rows: rows[:-1])
        assert opened.retrain().status == "staged"


def test_a_model_above_chance_does_not_mention_it(released):
    assert Study.open(released).releases()[0].summary.chance is None


@pytest.mark.parametrize(
    ("unseen", "same_folds", "promoted"),
    [
        ((-0.01, -0.04, 0.02), 0.01, True),
        ((0.03, 0.01, 0.05), -0.01, False),
        ((-0.03, -0.05, -0.01), 0.01, False),
    ],
)
def test_the_holdout_can_veto_a_promotion_but_never_chooses(unseen, same_folds, promoted):
    gains = (Interval.of(np.array(each)) for each in (unseen, [same_folds] * 3))
    comparison = Comparison(live=1, **dict(zip(("unseen", "same_folds"), gains, strict=True)))
    assert (not objections(comparison, "auto")) == promoted


def test_looks_are_those_that_could_guide_a_choice(study):
    with Study.open(study) as opened:
        assert opened.optimize(backend="none", steps=0).holdout_looks == 1
        edit_table(study / "cohort.csv", lambda rows: rows[:-1])
        assert opened.retrain().holdout_looks == 1
        for everyone in (False, True):
            opened.validate(backend="none", steps=0, folds=2, everyone=everyone)
        assert opened.optimize(backend="none", steps=0).holdout_looks == 3


def test_a_holdout_of_the_latest_patients_moves_on_and_takes_nobody_back(tmp_path):
    source = write_study(tmp_path / "source", subjects=1000, more=f'{ONE_MODEL}[holdout]\nby = "latest"\n')
    cohort = pl.read_csv(source / "cohort.csv").with_columns(prediction_time=48 + pl.int_range(1000) / 100)
    study, store = shutil.copytree(source, tmp_path / "study"), Store(tmp_path / "study")

    def held(subjects):
        cohort[:subjects].write_csv(study / "cohort.csv")
        found = inputs(study)
        with store.connect() as db:
            found.split.save(db)
        assert len(found.split.development) + len(found.split.holdout) == subjects
        return sorted(int(each[1:]) for each in found.samples.take(found.split.holdout).cohort["subject"])

    for subjects in range(500, 1001, 50):
        assert held(subjects) == list(range(subjects * 4 // 5, subjects))
    assert held(900) == list(range(800, 900))
