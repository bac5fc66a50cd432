"""All data here is synthetic, but for the tests that take `real_data`."""

import json
import shutil

import numpy as np
import polars as pl
import pytest

from doctoragents_local import HeldBack, InputError, Study
from doctoragents_local.checks.inputs import read_inputs
from doctoragents_local.data.config import load_config
from doctoragents_local.data.store import Store
from doctoragents_local.evaluation.outcomes import Multiclass, Regression, Survival, regression, survival
from doctoragents_local.evaluation.outcomes.binary import riley
from tests.support import (
    Scripted,
    changed,
    dal_here,
    dal_json,
    edit_file,
    edit_table,
    snapshot,
    write_study,
)

SURVIVAL = 'outcome = "survival"\nhorizon = "100h"', 'label = "event"\nfollowup = "followup"'
OUTCOMES = {
    "binary": ("", ""),
    "multiclass": ('outcome = "multiclass"', 'label = "grade"'),
    "regression": ('outcome = "regression"', 'label = "amount"'),
    "survival": SURVIVAL,
}
CASE = pl.col("label") == 1


def with_outcome(folder, task, keys):
    edit_file(folder / "dal.toml", "[task]\n", f"[task]\n{task}\n")
    edit_file(folder / "dal.toml", "[cohort]\n", f"[cohort]\n{keys}\n")
    return folder


def add(folder, who=True, *, code="extra", value=None, time=40.0):
    """An event for each cohort row that `who` selects. `u` is uniform noise and `z` normal noise."""
    cohort = pl.read_csv(folder / "cohort.csv")
    rng = np.random.default_rng(1)
    cohort = cohort.with_columns(u=rng.random(cohort.height), z=rng.normal(size=cohort.height))
    rows = cohort.filter(who).select("subject_id", time=time, code=pl.lit(code), value=value)
    with (folder / "events.csv").open("a") as file:
        rows.write_csv(file, include_header=False)


def likely(folder):
    return {leak.variable: leak.evidence for leak in Study.open(folder).check().leaks if leak.likely}


def test_rileys_examples():
    assert riley(24, 0.174, 0.288) == (662, 0.288)
    assert riley(1, 0.5, 0.5)[0] == 385  # the overall risk to within 0.05
    assert Regression(metric="rmse").needed(np.zeros((1, 1)), 1)[0] == 235


@pytest.mark.parametrize(("r2", "parameters", "needed"), [(0.2, 25, 918), (0.5, 100, 1264), (0.89, 30, 264)])
def test_regression_agrees_with_pmsampsize(monkeypatch, r2, parameters, needed):
    monkeypatch.setattr(regression, "EXPLAINED", r2)
    assert Regression(metric="rmse").needed(np.zeros((1, 1)), parameters)[0] == needed


@pytest.mark.parametrize(
    ("r2", "parameters", "events", "followup", "needed"),
    [(0.051, 25, 1346, 2.07, 4286), (0.3, 80, 1500, 5, 2272)],
)
def test_survival_agrees_with_pmsampsize(monkeypatch, r2, parameters, events, followup, needed):
    target = np.column_stack([np.arange(10_000) < events, np.full(10_000, followup)])
    outcome = Survival(metric="auroc", horizon=1)
    greatest = outcome.needed(target, parameters)[1] / survival.EXPLAINED
    monkeypatch.setattr(survival, "EXPLAINED", r2 / greatest)
    assert outcome.needed(target, parameters)[0] == needed


def test_other_outcomes_need_more_as_events_get_rarer():
    def needed(events):
        target = np.column_stack([np.arange(1000) < events, np.ones(1000)])
        return Survival(metric="auroc", horizon=1).needed(target, 20)[0]

    assert needed(50) > needed(200)
    classes = Multiclass(metric="auroc", classes=("a", "b", "c"))
    assert classes.needed(np.array([[0], [1], [2], [2]]), 10)[0] == 2 * riley(10, 0.5)[0]


def test_check_tells_what_was_read_and_writes_nothing(study):
    with (study / "events.csv").open("a") as file:
        file.write("P0001,,v0,1\nstranger,1,v0,1\n")
    add(study, pl.col("u") < 0.02, code="v0", value=7000400)
    before = snapshot(study)
    found = dal_json(study, "check")
    assert snapshot(study) == before
    assert found["tables"]["events.csv"]["left_out"] == {"no time": 1}
    assert found["left_out"]["events of subjects outside the cohort"] == 1
    assert sum(found["labels"].values()) == found["counts"]["labelled"] == 400
    assert found["sample_size"]["parameters"] == 6
    warnings = " ".join(found["warnings"])
    assert "ignored: v0." in warnings and "time: age, sex." in warnings and "verify: events.csv." in warnings
    assert "1 left out: no time" in dal_here(study, "check").stdout


def test_check_leaves_a_used_study_as_it_is(released):
    before = snapshot(released)
    assert not Study.open(released).check().leaks
    assert changed(released, before) == {"audit.jsonl"}


@pytest.mark.parametrize(
    ("events", "how"),
    [
        ([{"value": CASE + pl.col("z") / 5}], "value"),
        ([{"value": CASE ^ (pl.col("u") < 0.02)}], "the value"),
        ([{"who": pl.col("u") < 0.25, "value": CASE + pl.col("z") / 10}], "value"),
        (
            [
                {
                    "value": pl.when(CASE & (pl.col("u") < 0.4))
                    .then(pl.lit("hospice"))
                    .otherwise(pl.lit("ward"))
                }
            ],
            "hospice",
        ),
        (
            [
                {
                    "value": pl.format(
                        "Seen {}, and {}.",
                        "subject_id",
                        pl.when(CASE).then(pl.lit("died")).otherwise(pl.lit("fed")),
                    )
                }
            ],
            "word",
        ),
        ([{"who": CASE}], "presence"),
        ([{"who": ~CASE}], "presence"),
        ([{"who": CASE & (pl.col("u") < 0.3)}], "presence"),
        ([{"who": CASE & (pl.col("u") < 0.15), "time": 48.0}], "presence"),
        ([{}, {"who": CASE}], "count"),
        ([{"time": 20 + 10 * CASE + pl.col("z")}], "time"),
    ],
)
def test_leaks_are_found(study, events, how):
    for each in events:
        add(study, **each)
    found = likely(study)
    assert list(found) == ["extra"] and how in found["extra"]


@pytest.mark.parametrize(
    ("outcome", "column"),
    [
        ("multiclass", "amount"),
        ("regression", "label"),
        ("regression", "amount"),
        ("survival", "event"),
        ("survival", "followup"),
    ],
)
def test_leaks_are_found_for_every_outcome(study, outcome, column):
    with_outcome(study, *OUTCOMES[outcome])
    assert not likely(study)
    edit_table(study / "cohort.csv", lambda rows: rows.with_columns(age=column))
    assert list(likely(study)) == ["age"]


@pytest.mark.parametrize("outcome", ["binary", "regression"])
@pytest.mark.parametrize("subjects", [100, 2000])
def test_a_strong_predictor_is_no_leak(tmp_path, outcome, subjects):
    study = with_outcome(write_study(tmp_path, subjects=subjects), *OUTCOMES[outcome])
    add(study, value=pl.col("amount") + 13 * pl.col("z"))  # a correlation of about 0.9
    assert not likely(study)


@pytest.mark.parametrize("subjects", [100, 2000])
def test_chance_among_20000_rare_codes_is_no_leak(tmp_path, subjects):
    study, rng = write_study(tmp_path, subjects=subjects), np.random.default_rng(0)
    rows = zip(rng.integers(subjects, size=160_000), rng.integers(20_000, size=160_000), strict=True)
    with (study / "events.csv").open("a") as file:
        file.writelines(f"P{who:04d},48,c{code},\n" for who, code in rows)
    found = Study.open(study).check()
    assert len(found.variables) > 19_000 and not found.leaks


def test_the_holdout_is_never_looked_at(study):
    inputs = read_inputs(study, load_config(study), Store(study))
    locked = inputs.samples.take(inputs.split.holdout).cohort["subject"].to_list()
    assert locked
    before = Study.open(study).check()
    add(study, pl.col("subject_id").is_in(locked) & CASE, time=48.0)
    add(study, pl.col("subject_id").is_in(locked), code="v0", value=7000400)
    after = Study.open(study).check()
    assert (after.variables, after.leaks, after.warnings) == (before.variables, [], before.warnings)


def test_a_leak_stops_optimize_until_it_is_named(study):
    add(study, CASE, code="death", time=48.0)
    before, llm = snapshot(study), Scripted()
    with pytest.raises(HeldBack, match=r'exclude = \["death"\]'):
        Study.open(study).optimize(llm=llm, steps=1)
    assert changed(study, before) == {"audit.jsonl"} and not llm.requests
    assert json.loads(dal_here(study, "check", "--json", code=3).stdout)["leaks"][0]["variable"] == "death"

    edit_file(study / "dal.toml", "[cohort]", '[variables]\nexclude = ["death"]\n[cohort]')
    assert not Study.open(study).check().leaks
    edit_file(study / "dal.toml", "exclude", "allow")
    assert "looks like a leak: death" in Study.open(study).optimize(backend="none", steps=0).warnings[0]


def test_loss_to_follow_up(study):
    def warning():
        return " ".join(each for each in Study.open(study).check().warnings if "follow-up" in each)

    assert not warning()
    died, time = pl.col("event") == 1, pl.col("followup")
    label = pl.when(died & (time <= 100)).then(1).when(time >= 100).then(0)
    edit_table(study / "cohort.csv", lambda rows: rows.with_columns(label=label))
    assert "labels are blank" in warning()
    # Patients whose outcome is still to come are not lost.
    later = pl.when(pl.col("label").is_null()).then(50).otherwise(48)
    edit_table(study / "cohort.csv", lambda rows: rows.with_columns(prediction_time=later))
    assert not warning()
    edit_table(study / "cohort.csv", lambda rows: rows.with_columns(prediction_time=48))
    with_outcome(study, "", 'followup = "followup"')
    with pytest.raises(InputError, match="horizon"):
        warning()
    with_outcome(study, 'horizon = "100h"', "")
    assert not warning()
    assert Study.open(study).check().counts.labelled == 400


@pytest.mark.parametrize(
    ("name", "task", "keys", "warned"),
    [
        ("icu_mortality", "", "", ""),
        ("icu_mortality", "", 'label = "long_stay"', ""),
        ("icu_mortality", 'outcome = "regression"', 'label = "stay_days"', ""),
        ("sepsis", "", "", ""),
        ("pbc", "", "", "47 of 278 labels are blank"),
        ("nafld", 'horizon = "5y"', 'followup = "followup"', ""),
        ("pbc", 'outcome = "survival"\nhorizon = "5y"', SURVIVAL[1], ""),
        ("nafld", 'outcome = "survival"\nhorizon = "5y"', SURVIVAL[1], ""),
    ],
)
def test_real_studies_have_no_leak(real_data, tmp_path, name, task, keys, warned):
    study = shutil.copytree(real_data / "studies" / name, tmp_path / name, copy_function=shutil.copyfile)
    edit_file(study / "dal.toml", "metric =", "# metric =")
    found = Study.open(with_outcome(study, task, keys)).check()
    lost = [warning for warning in found.warnings if "follow-up" in warning]
    assert not found.leaks and len(lost) == bool(warned) and warned in "".join(lost)


def test_slips_are_named(study):
    add(study, code="V0", value=1)
    with (study / "cohort.csv").open("a") as file:
        file.write("007" + "," + (study / "cohort.csv").read_text().splitlines()[1].partition(",")[2] + "\n")
    with (study / "events.csv").open("a") as file:
        file.write("7,1,v0,1\n")
    edit_file(study / "dal.toml", "[cohort]\n", '[cohort]\nindex = { offset = "1h" }\n')
    warnings = " ".join(Study.open(study).check().warnings)
    assert all(words in warnings for words in ("leading zeros", "several letter cases", "within the offset"))


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ('[variables]\nrequire = ["extra"]', 'no sample has "extra"'),
        ('[[events]]\npath = "other.csv"\ncode = "code"', "other.csv.*none of its subjects"),
    ],
)
def test_what_cannot_be_meant_is_refused(study, more, message):
    add(study, value=1, time=1000.0)
    (study / "other.csv").write_text("subject_id,time,code\n17,1,x\n")
    with (study / "dal.toml").open("a") as file:
        file.write(f"\n{more}\n")
    with pytest.raises(InputError, match=message):
        Study.open(study).check()


def test_a_static_column_that_is_blank_is_named(study):
    edit_table(study / "cohort.csv", lambda table: table.with_columns(age=None))
    assert "blank in every development sample: age." in " ".join(Study.open(study).check().warnings)


def test_matching_gives_no_risks_until_the_population_is_known(study):
    edit_file(study / "dal.toml", "[task]\n", '[task]\nhorizon = "100h"\n')
    edit_table(study / "cohort.csv", lambda table: table.with_columns(died=pl.when(CASE).then(60)))
    keys = 'outcome = { time = "died", complete = true }\nmatch = { controls = 1 }\n'
    edit_file(study / "dal.toml", "[cohort]\n", f"[cohort]\n{keys}")
    for job in (Study.check, lambda opened: opened.optimize(backend="none")):
        with pytest.raises(InputError, match="prevalence = "):
            job(Study.open(study))
    edit_file(study / "dal.toml", "[task]\n", "[task]\nprevalence = 0.01\n")
    assert Study.open(study).check().counts.labelled > 300
