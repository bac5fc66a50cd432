import json
import shutil

import polars as pl
import pytest

from doctoragents_local import DalError, HeldBack, InputError, Study
from doctoragents_local.llm.protocol import LLMError
from tests.checks.extracts import BROKEN, NEW, V1, VALUE, where
from tests.registry import FIRST, Registry
from tests.support import (
    Scripted,
    dal_here,
    dal_here_json,
    dal_json,
    edit_file,
    slopes,
    snapshot,
    spec,
    sql,
    write_study,
)

pytestmark = pytest.mark.usefixtures("no_report")

JOINT = spec("joint", slopes("v1", "v2"))


def stored(folder):
    return {
        path: data
        for path, data in snapshot(folder).items()
        if path.name not in ("audit.jsonl", "status.json")
    }


def status(folder):
    return json.loads((folder / "status.json").read_text())


def test_new_corrected_and_removed_rows_are_taken_in_and_the_refit_goes_live(registry, with_report):
    splits = set(sql(registry.folder, "SELECT subject, locked FROM splits"))
    kept, mended = pl.col("subject_id") != "P0003", pl.int_range(pl.len()) < 7
    registry.export(
        660,
        lambda table: table.filter(kept),
        lambda table: table.filter(kept).with_columns(pl.col("value") + mended),
    )
    night = dal_here_json(registry.folder, "retrain")
    assert night == status(registry.folder)
    assert (night["status"], night["live"], night["holdout_looks"]) == ("live", 2, 1)
    assert night["changes"]["cohort"] == {"stored": 600, "new": 60, "corrected": 0, "removed": 1}
    assert night["changes"]["events"] == {"stored": 14400, "new": 1440, "corrected": 7, "removed": 24}
    assert night["drift"] == {"samples": 60, "shifts": []}
    assert splits < set(sql(registry.folder, "SELECT subject, locked FROM splits"))
    assert sql(registry.folder, "SELECT count(*) FROM events") == [(659 * 24,)]

    from sklearn.metrics import roc_auc_score

    with Study.open(registry.folder) as study:
        old, new = (study.predict(release=number).tail(60)["prediction"] for number in (1, 2))
    labels = pl.read_csv(registry.folder / "cohort.csv").tail(60)["label"]
    assert night["new_outcomes"]["estimate"]["value"] == pytest.approx(roc_auc_score(labels, old))
    assert not old.equals(new)


def test_unchanged_data_is_a_no_op_however_it_is_written(registry):
    for change in (lambda table: table, pl.DataFrame.reverse):
        registry.export(FIRST, change, change)
        before = stored(registry.folder)
        assert registry.retrain().status == "unchanged"
        assert stored(registry.folder) == before


@pytest.mark.parametrize("fault", ["a column gone", "the last events", "new labels flipped"])
def test_a_broken_extract_is_held_back_and_nothing_stored_changes(registry, fault):
    """One for each stage that can stop a night. tests/checks has every sign."""
    change, reason = BROKEN[fault]
    registry.export(900 if fault == "new labels flipped" else 660, **change)
    before = stored(registry.folder)
    with pytest.raises(HeldBack):
        registry.retrain()
    assert stored(registry.folder) == before
    last = Study.open(registry.folder).audit().entries[-1]
    assert status(registry.folder)["status"] == last["outcome"] == "held_back"
    assert reason in " ".join(last["reasons"])


def test_what_is_held_back_exits_3_and_can_be_accepted_for_approval(registry):
    registry.export(660, **BROKEN["a code renamed"][0])
    assert '"v1" is gone' in dal_json(registry.folder, "retrain", code=3)["reasons"][-1]
    night = registry.retrain(accept=True)
    assert (night.status, night.live, night.staged) == ("staged", 1, 2)
    dal_here(registry.folder, "releases", "use", 2)
    registry.export(680, **BROKEN["a code renamed"][0])
    assert registry.retrain().live == 3


@pytest.mark.parametrize("fault", ["values misjoined", "labels flipped"])
def test_storing_a_broken_extract_neither_lets_it_in_nor_keeps_a_sound_one_out(registry, fault):
    change, reason = BROKEN[fault]
    registry.export(660, **change)
    if fault == "values misjoined":
        Study.open(registry.folder).validate(backend="none", steps=0, folds=2)
    else:
        registry.retrain(accept=True)
    with pytest.raises(HeldBack, match=reason):
        registry.retrain()
    registry.export(660)
    assert registry.retrain().status == "live"
    assert sql(registry.folder, "SELECT count(*) FROM events") == [(660 * 24,)]


def test_damage_that_creeps_in_is_held_back_until_a_person_approves_it(registry):
    with pytest.raises(HeldBack, match=r"Since release 1, .*labels have changed"):
        for night in range(1, 5):
            lost = where(pl.col("label").cum_sum() <= 25 * night, label=0)
            registry.export(FIRST + 5 * night, lost)
            registry.retrain()
    assert registry.live > 1
    Study.open(registry.folder).use(registry.retrain(accept=True).staged)
    for subjects in (630, 635):
        registry.export(subjects, lost)
        assert registry.retrain().status == "live"


def test_a_broken_extract_cannot_come_in_through_optimize(registry, with_report):
    edit_file(registry.folder / "dal.toml", "[cohort]", '[retrain]\npromote = "auto"\n[cohort]')
    registry.export(FIRST, **BROKEN["labels flipped"][0])
    result = Study.open(registry.folder).optimize(backend="none", steps=0)
    assert (registry.live, "flipped" in result.staged_because[0]) == (1, True)
    assert "Are they flipped?" in (result.path / "report.html").read_text()


def test_one_unusual_patient_holds_nothing_back_and_is_not_described(registry):
    def often(table):
        again = [table.tail(1).with_columns(pl.col("prediction_time") - hours) for hours in range(1, 12)]
        return where(NEW, age=120)(pl.concat([table, *again]))

    registry.export(FIRST + 1, often, lambda table: table.remove(V1 & NEW))
    night = registry.retrain()
    assert (night.status, night.new_outcomes, night.prospective) == ("live", None, None)
    Study.open(registry.folder).forget(f"P{FIRST:04d}")
    assert registry.retrain().refit.release == 3  # though release 1 had these very rows


def test_a_leaks_evidence_stays_out_of_the_records(registry):
    cases = pl.read_csv(registry.source / "cohort.csv").filter(pl.col("label") == 1).head(250)
    leak = cases.select("subject_id", time=47.0, code=pl.lit("dispo"), value=pl.lit("Dr Quill"))
    registry.export(FIRST, events=lambda table: pl.concat([table, leak], how="vertical_relaxed"))
    with pytest.raises(HeldBack, match="Likely leak"):
        registry.retrain()
    assert status(registry.folder)["reasons"] == Study.open(registry.folder).audit().entries[-1]["reasons"]
    assert "dispo" not in str(status(registry.folder)["reasons"])


def test_drift_is_reported_and_holds_nothing_back(registry):
    registry.export(800, events=where((pl.col("code") == "v3") & NEW, value=VALUE + 5))
    night = registry.retrain()
    assert night.status == "live"
    assert [(shift.variable, shift.higher > 0.6) for shift in night.drift.shifts] == [("v3", True)]
    manifests = [json.loads((registry.folder / f"releases/000{n}/manifest.json").read_text()) for n in (1, 2)]
    assert manifests[0]["ensemble"] != manifests[1]["ensemble"]  # a third more subjects: calibrated again


def test_steps_go_on_from_the_live_search_and_a_change_waits_for_approval(registry):
    noise = spec("noise", slopes("v0", "v3"))
    assert registry.retrain(steps=1, llm=Scripted(features=[noise])).status == "unchanged"
    assert registry.retrain(steps=1, llm=(idle := Scripted())).holdout_looks == 1
    assert not idle.requests

    registry.export(640)
    llm = Scripted(features=[noise, JOINT])
    night = registry.retrain(steps=2, llm=llm)
    assert "add noise" in llm.requests[0].user
    assert (night.status, night.live, night.staged) == ("staged", 2, 3)
    assert night.refined.comparison.unseen.low > 0
    steps = Study.open(registry.folder).history().steps
    verdicts = [trial.verdict for step in steps for trial in step.trials if trial.edit.stage == "features"]
    assert [step.step for step in steps] == [0, 1, 2, 3]
    assert verdicts[1:] == ["repeat", "accepted"]
    assert "which neither search saw" in dal_here(registry.folder, "releases", "list").stdout

    Study.open(registry.folder).use(3)
    registry.export(660)
    night = registry.retrain()
    assert (night.live, night.staged, night.prospective.estimate.samples) == (4, None, 60)
    assert "def joint" in (night.refit.path / "features.py").read_text()


def test_auto_promotes_a_gain_and_stages_a_loss(registry):
    edit_file(registry.folder / "dal.toml", "[cohort]", '[retrain]\npromote = "auto"\n[cohort]')
    study = Study.open(registry.folder)
    assert study.optimize(llm=Scripted(features=[JOINT]), steps=1).live
    plain = study.optimize(backend="none", steps=0)
    assert plain.comparison.unseen.high < 0
    assert (plain.staged_because, registry.live) == (("The comparison shows a loss.",), 2)


def test_another_question_is_never_promoted_or_refitted_unasked(registry):
    edit_file(
        registry.folder / "dal.toml", "[cohort]", '[retrain]\npromote = "auto"\n[cohort]\nlabel = "event"'
    )
    with pytest.raises(InputError, match="changed since release 1: cohort label"):
        registry.retrain()
    result = Study.open(registry.folder).optimize(backend="none", steps=0)
    assert (result.live, result.comparison) == (False, None)


def test_a_dead_llm_does_not_cost_the_nights_refit(registry):
    registry.export(620)
    with pytest.raises(DalError, match="gone"):
        registry.retrain(steps=1, llm=Scripted(features=[LLMError("The server is gone.")]))
    assert (status(registry.folder)["status"], registry.live) == ("failed", 2)
    assert registry.retrain(steps=1, llm=Scripted(features=[JOINT])).staged == 3


def test_pruning_spares_the_live_the_chosen_and_those_of_optimize(registry):
    edit_file(registry.folder / "dal.toml", "[cohort]", "[retrain]\nkeep = 1\n[cohort]")
    for subjects in (605, 610, 615, 620):
        registry.export(subjects)
        if registry.retrain().live == 2:
            Study.open(registry.folder).use(2)
    assert [each.release for each in Study.open(registry.folder).releases()] == [1, 2, 4, 5]


def test_a_rollback_stands_until_the_data_changes_and_wins_over_a_running_job(registry):
    registry.export(610)
    registry.retrain()
    Study.open(registry.folder).use(1)
    assert (registry.retrain().status, registry.live) == ("unchanged", 1)
    registry.export(620)

    def choose(progress):
        if progress.role == "Refitting on everyone":
            Study.open(registry.folder).use(2)

    night = registry.retrain(progress=choose)
    assert (night.live, night.staged) == (2, 3)


@pytest.mark.parametrize(
    ("task", "cohort"),
    [
        ('outcome = "survival"\nhorizon = "120h"', 'label = "event"\nfollowup = "followup"'),
        ('outcome = "regression"', 'label = "amount"'),
        ('outcome = "multiclass"', 'label = "grade"'),
    ],
)
def test_each_outcome_retrains(registry, tmp_path, task, cohort):
    other = Registry(write_study(tmp_path / "other", task=task), registry.source)
    edit_file(other.folder / "dal.toml", "[cohort]", f"[cohort]\n{cohort}")
    other.export(750)
    Study.open(other.folder).optimize(backend="none", steps=0)
    other.export(800)
    assert other.retrain().new_outcomes.estimate.value is not None


def test_a_small_cohorts_estimate_stays_nested(tmp_path):
    source = write_study(tmp_path / "source", subjects=180)
    small = Registry(shutil.copytree(source, tmp_path / "study"), source)
    small.export(120)
    Study.open(small.folder).optimize(backend="none", steps=0)
    small.export(130)
    shown = []
    assert small.retrain(progress=shown.append).refit.estimate.method == "outer_folds"
    folds = sql(small.folder, "SELECT DISTINCT subject, search FROM predictions WHERE search LIKE 'fold%'")
    assert len(folds) == 130
    # Weights are fitted again, in the main search and in each fold, only once the cohort has grown.
    assert not {each.fold for each in shown if each.role == "Harness"}
    for subjects, weighed in ((175, 6), (180, 0)):
        small.export(subjects)
        shown.clear()
        assert small.retrain(progress=shown.append).refit.estimate.method == "outer_folds"
        assert len({each.fold for each in shown if each.role == "Harness"}) == weighed


def test_a_comparison_leaves_the_live_searches_as_they_were(tmp_path):
    study = Study.open(write_study(tmp_path, subjects=80))
    study.optimize(backend="none", steps=0)
    states = "SELECT search, state FROM steps WHERE run = 1 ORDER BY search"
    before = sql(tmp_path, states)
    write_study(tmp_path, subjects=130, task='lookback = "40h"')  # grown enough for new weights
    assert study.optimize(backend="none", steps=0).comparison
    assert sql(tmp_path, states) == before
