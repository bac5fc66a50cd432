import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

from doctoragents_local import DalError, InputError, Study
from doctoragents_local.llm.protocol import LLMError
from tests.support import Scripted, dal_here, dal_here_json, edit_file, sql, write_study

pytestmark = pytest.mark.usefixtures("no_report")


def test_validate_leaves_the_holdout_alone_unless_asked(study):
    result = dal_here_json(study, "validate", "--backend", "none", "--steps", 1, "--folds", 3)
    assert (result["estimate"]["method"], result["estimate"]["subjects"]) == ("outer_folds", 320)
    assert result["mean"] == pytest.approx(sum(result["folds"]) / 3)
    assert not (study / "releases").exists()
    assert sql(study, "SELECT count(*) FROM predictions JOIN splits USING (subject) WHERE locked") == [(0,)]
    labels, margins = zip(
        *sql(study, "SELECT label_number, margin[1] FROM predictions JOIN cohort USING (subject)"),
        strict=True,
    )
    assert result["estimate"]["value"] == pytest.approx(roc_auc_score(labels, margins))
    assert "Step 1" in dal_here(study, "history", "--fold", 3).stdout
    assert (
        Study.open(study).validate(backend="none", steps=0, folds=2, everyone=True).estimate.subjects == 400
    )


def test_a_resumed_validation_repeats_no_finished_fold(study):
    failing = Scripted()
    failing.scripts["Review"] = [{"lessons": "", "flaws": "", "next": ""}, LLMError("The server died.")]
    with pytest.raises(DalError, match="dal validate --resume"):
        Study.open(study).validate(llm=failing, steps=1, folds=2, agents="general")
    with pytest.raises(InputError, match="no unfinished run"):
        Study.open(study).optimize(resume=True)
    resumed = Scripted()
    assert len(Study.open(study).validate(llm=resumed, resume=True).folds) == 2
    assert (len(resumed.prompts("Advice")), len(resumed.prompts("Review"))) == (0, 1)


def test_evaluate_scores_the_releases_own_predictions_on_new_patients(released, tmp_path):
    other = write_study(tmp_path / "other", subjects=500, seed=1)
    assert "--shared-ids" in dal_here(released, "evaluate", "--data", other, code=2).stderr
    with Study.open(released) as study:
        assert study.evaluate(other, shared_ids="leave-out").estimate.subjects == 100
        with pytest.raises(InputError, match="No labelled patient"):
            study.evaluate(released, shared_ids="leave-out")
        for table in ("cohort.csv", "events.csv"):
            edit_file(other / table, "P0", "Q0")
        expected = roc_auc_score(
            pl.read_csv(other / "cohort.csv")["label"], study.predict(other)["prediction"]
        )
    estimate = dal_here_json(released, "evaluate", "--data", other)["estimate"]
    assert (estimate["method"], estimate["value"]) == ("external", pytest.approx(expected))


def test_the_search_without_an_llm_finds_a_planted_interaction(study):
    result = Study.open(study).optimize(backend="none")
    assert (result.search.backend, result.search.model, result.search.llm_calls) == ("none", None, 0)
    source = (result.path / "features.py").read_text()
    assert "slope v1 and slope v2" in source or "slope v2 and slope v1" in source


def test_a_case_control_release_is_not_assumed_right_about_a_consecutive_cohort(tmp_path):
    other = write_study(tmp_path / "other", seed=1)
    with Study.open(write_study(tmp_path / "study", task="prevalence = 0.02")) as study:
        assert "observed_to_expected" not in study.optimize(backend="none", steps=0).metrics
        with pytest.raises(InputError, match="--sampling"):
            study.evaluate(other, shared_ids="other-patients")
        found = study.evaluate(other, shared_ids="other-patients", sampling="consecutive")
    assert found.metrics["observed_to_expected"].low > 10
